"""The lessons' streams on banking77, sent as raw text to a server.

python -m benchmarks.text.streams --data DIR [--seeds 0]
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
from benchmarks import report
from benchmarks.lessons.cases import Rows, mislabelled, table
from benchmarks.text.servers import softwood_server
from softwood_training import BoundaryTreeClassifier
from softwood_training.cli.new import blank_bundle, encoded_schema
from softwood_training.encoders import prepare_encoder

BATCH = 100
STREAMS = ["all taught", "a tenth wrong", "only mistakes", "new classes", "from nothing"]


class Served:
    """One model on the server."""

    def __init__(self, client: softwood.Client, name: str) -> None:
        self._client, self._name = client, name

    def right(self, rows: Rows) -> np.ndarray:
        parts = [self._client.predict(self._name, each.x) for each in _batches(rows, 1000)]
        return np.concatenate(parts) == rows.y

    def teach(self, rows: Rows, only_mistakes: bool = False) -> None:
        for batch in _batches(rows, BATCH):
            if len(batch := batch[~self.right(batch)] if only_mistakes else batch):
                self._client.teach(self._name, batch.x, batch.y)


def _batches(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _rank(rows: Rows) -> np.ndarray:
    return pd.Series(rows.y).groupby(rows.y).cumcount().to_numpy()


def figures(folder: Path, seed: int, wanted: list[str]) -> Iterator[tuple[str, float]]:
    rows, test = (table(folder, "banking77", part) for part in ("train", "test"))
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    first, stream = rows[_rank(rows) < 10], rows[_rank(rows) >= 10][:3000]
    late = np.random.default_rng(seed).choice(np.unique(first.y), 10, replace=False)
    is_late, is_new = np.isin(first.y, late), np.isin(test.y, late)
    with tempfile.TemporaryDirectory() as scratch:
        models = Path(scratch)
        blank = blank_bundle(encoded_schema(["text"], "text", *prepare_encoder(None, "text")), "y")
        fresh = BoundaryTreeClassifier(text="text", encoder=blank.save(models / "4"), seed=seed)
        fresh.fit(first.x, first.y)
        for name in "012":
            fresh.save(models / name)
        if "new classes" in wanted:
            fresh.fit(first[~is_late].x, first[~is_late].y).save(models / "3")
        with softwood_server(models) as server, softwood.Client(server.url) as client:
            for name in wanted:
                model = Served(client, str(STREAMS.index(name)))
                if name == "new classes":
                    lessons = first[is_late]
                    for before, count in [(0, 1), (1, 5), (5, 10)]:
                        model.teach(lessons[(before <= _rank(lessons)) & (_rank(lessons) < count)])
                        yield f"new classes, {count} each", model.right(test[is_new]).mean()
                    continue
                if name == "from nothing":
                    model.teach(first)
                    yield "from nothing, 770", model.right(test).mean()
                noisy = name == "a tenth wrong"
                taught = mislabelled(stream, 0.1, first.y, seed)[0] if noisy else stream
                model.teach(taught, only_mistakes=name == "only mistakes")
                yield name, model.right(test).mean()


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", type=Path, required=True)
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags.add_argument("--only", nargs="+", default=STREAMS, choices=STREAMS)
    options = flags.parse_args()
    found = defaultdict(lambda: defaultdict(list))
    for seed in options.seeds:
        for name, share in figures(options.data, seed, options.only):
            found[name,]["accuracy, %"].append(100 * share)
    report.means("stream", found)


if __name__ == "__main__":
    main()
