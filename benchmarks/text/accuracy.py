"""Accuracy on banking77 from its CSV and on clothing from its folders, with the default encoders.

python -m benchmarks.text.accuracy --data DIR [--only banking77] [--bits 32]

Files are read as `softwood train` reads them, but once, for both kinds and for the peer.
"""

import argparse
import pickle
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import report
from softwood.data.dataset import Dataset
from softwood.data.encoders import CONFIG, shared
from softwood.data.files.options import FileOptions, Roles
from softwood.data.files.reading import read_known
from softwood.loading import open_bundle
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.data.reading import read_training
from softwood_training.encoders import DEFAULTS, convert
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest

SOURCES = {
    "banking77": ("train.csv", "test.csv", Roles(target=("category",), text=("text",))),
    "clothing": ("train", "test", Roles(photos=True)),
}
KINDS = {"forest": (train_forest, ForestSettings), "boundary": (train_boundary, BoundarySettings)}
PEER = "logistic regression"
KEPT = Path("build/text")


def embedded(folder: Path, name: str, keep: Path, bits: int = 8) -> tuple[Dataset, Dataset]:
    """The training and test rows. Empty `keep` after changing the encoders."""
    kept, (train, test, roles) = keep / f"{name}-{bits}.pickle", SOURCES[name]

    def encoder(_, kind, *more):
        files = shared(convert(DEFAULTS[kind], kind, rounding=bits == 8))
        return files, CONFIG, files.config.dimensions

    if not kept.exists():
        started = time.process_time()
        with patch("softwood_training.encoders.prepare_encoder", encoder):
            rows = read_training([folder / name / train], FileOptions(), roles, print).data
        held = read_known(
            folder / name / test, rows.schema, rows.target_schema, FileOptions(), print
        )
        print(f"{name}: {len(rows) + len(held):,} rows in {time.process_time() - started:.0f} s\n")
        keep.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps((rows, held)))
    return pickle.loads(kept.read_bytes())


def ten_a_class(rows: Dataset, seed: int) -> Dataset:
    """The same rows as the lessons' benchmarks start from."""
    order = np.random.default_rng(seed).permutation(len(rows))
    labels = pd.Series(rows.labels[order])
    return rows.take(order[labels.groupby(labels).cumcount() < 10])


def measured(kind: str, rows: Dataset, test: Dataset, seed: int) -> Iterator[tuple[str, float]]:
    started = time.process_time()
    if kind == PEER:
        peer = LogisticRegression(C=100, max_iter=1000).fit(rows.values[:, 1:], rows.labels)
        seconds, chosen = time.process_time() - started, peer.predict(test.values[:, 1:])
    else:
        train, settings = KINDS[kind]
        bundle = train(rows, None, settings(seed=seed))
        seconds = time.process_time() - started
        chosen = open_bundle(bundle).answer(test.values).chosen
    yield "accuracy, %", 100 * np.mean(chosen == test.labels)
    yield "processor seconds, after embedding", seconds


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", type=Path, required=True)
    flags.add_argument("--only", nargs="+", default=list(SOURCES), choices=SOURCES)
    flags.add_argument("--kinds", nargs="+", default=[*KINDS, PEER], choices=[*KINDS, PEER])
    flags.add_argument("--bits", type=int, default=8, choices=[8, 32], help="Of a text encoder.")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="For ten a class.")
    flags.add_argument("--keep", type=Path, default=KEPT, help="For the embedded rows.")
    options = flags.parse_args()
    figures = defaultdict(lambda: defaultdict(list))
    for name in options.only:
        rows, test = embedded(options.data, name, options.keep, options.bits)
        cases = [("all rows", rows, 0)]
        if name == "banking77":
            cases += [("ten a class", ten_a_class(rows, seed), seed) for seed in options.seeds]
        for size, some, seed in cases:
            for kind in options.kinds:
                for measure, figure in measured(kind, some, test, seed):
                    figures[name, size, kind][measure].append(figure)
    report.means("data", figures)


if __name__ == "__main__":
    main()
