"""`model.predict` against LightGBM at its defaults, on one thread, encoding included.

Both start from the same rows. A batch is a data frame, or an array if all columns are numbers.
One row is timed twice. As a data frame, LightGBM gets it through its scikit-learn interface. Bare,
it is an array, or a list whose categories are coded by plain dictionaries, and LightGBM is called
through its Booster: its quickest way from Python.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
from benchmarks import datasets, report
from benchmarks.forest.peers import Peer

BATCH = 10_000
SINGLES = 300


def least_seconds(calls: Sequence[Callable[[], object]], repeats: int) -> np.ndarray:
    """Each call's best processor time. They take turns, so that both meet the same load."""
    seconds = np.empty((repeats, len(calls)))
    for repeat, at in np.ndindex(seconds.shape):
        start = time.process_time()
        calls[at]()
        seconds[repeat, at] = time.process_time() - start
    return seconds.min(axis=0)


def compare(table: str, options: argparse.Namespace) -> list[str]:
    rows, labels = datasets.table(options.data, table, "train")
    model = softwood.load(options.models / table, threads=1)
    peer = Peer("LightGBM", table in datasets.REGRESSION, seed=0, threads=1).fit(rows, labels)
    booster = peer.model.booster_
    frame = datasets.table(options.data, table, "test")[0].sample(
        BATCH, replace=True, random_state=0
    )
    known = {name: kind.categories for name, kind in peer.categories.items()}
    codes = [
        {category: code for code, category in enumerate(known[name])} if name in known else None
        for name in frame.columns
    ]

    def peer_batch(batch: pd.DataFrame | np.ndarray) -> object:
        if known:
            batch = batch.assign(**{name: known[name].get_indexer(batch[name]) for name in known})
        return booster.predict(np.asarray(batch, dtype=float), num_threads=1)

    def peer_single(single: list | np.ndarray) -> object:
        if known:
            cells = zip(single[0], codes, strict=True)
            single = np.array([[code.get(cell, -1) if code else cell for cell, code in cells]])
        return booster.predict(single, num_threads=1)

    batch = frame if known else frame.to_numpy(dtype=float)
    some = frame[:SINGLES].to_numpy().tolist()
    singles = [[row] if known else np.array([row], dtype=float) for row in some]
    many = least_seconds([lambda: model.predict(batch), lambda: peer_batch(batch)], options.repeats)
    one = least_seconds(
        [lambda: list(map(model.predict, singles)), lambda: list(map(peer_single, singles))],
        options.repeats,
    )
    frames = [frame[at : at + 1].astype(peer.categories) for at in range(SINGLES // 10)]
    framed = least_seconds(
        [lambda: list(map(model.predict, frames)), lambda: list(map(peer.model.predict, frames))],
        options.repeats,
    )
    cells = [table, f"{model.nodes:,}"]
    for ours, theirs in (many / BATCH, framed / len(frames), one / SINGLES):
        cells.append(f"{ours * 1e6:,.1f} against {theirs * 1e6:,.1f}: **{theirs / ours:.2f}x**")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True, help="from accuracy.py --save")
    parser.add_argument("--tables", nargs="+", default=datasets.TABLES)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print("Microseconds a row: softwood against LightGBM, and the speed-up\n")
    header = ["table", "nodes", "10,000 rows", "one row, data frame", "one row, bare"]
    report.table(header, (compare(table, options) for table in options.tables))


if __name__ == "__main__":
    main()
