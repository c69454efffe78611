"""The wall time of training on one core, on two, and on two of which one is kept busy.

python -m benchmarks.forest.cores --data DIR [--tables satimage adult]

The last column is what the machine itself allows: two separate runs at once, each on its own
core, as a share of twice one run's time. Two cores that share their circuits give over 0.5.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from benchmarks import datasets, report
from softwood_training import SoftForestClassifier, SoftForestRegressor


def seconds(table: str, data: Path, cores: list[int]) -> float:
    rows, labels = datasets.table(data, table, "train")
    kind = SoftForestRegressor if table in datasets.REGRESSION else SoftForestClassifier
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)
    torch.set_num_threads(len(cores))
    start = time.perf_counter()
    kind().fit(rows, labels)
    return time.perf_counter() - start


def load_kernels() -> None:
    for classes in (2, 3):
        SoftForestClassifier(trees=4, epochs=1).fit(np.eye(40), np.arange(40) % classes)


def one_round(table: str, data: Path, pool: ProcessPoolExecutor) -> list[float]:
    """One core's seconds, and the others as shares of them."""
    both, timed = sorted(os.sched_getaffinity(0))[:2], partial(seconds, table, data)
    one, two = (pool.submit(timed, cores).result() for cores in (both[:1], both))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            os.sched_setaffinity(other.pid, both[1:])
            crowded = pool.submit(timed, both).result()
        finally:
            other.kill()
    apart = fmean(pool.map(timed, [both[:1], both[1:]])) / 2
    return [one, two / one, crowded / one, apart / one]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=datasets.TABLES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), load_kernels) as pool:
        list(pool.map(time.sleep, [10, 10]))  # so that both have started before anything is timed

        def line(table: str) -> list[str]:
            rounds = [one_round(table, options.data, pool) for _ in range(options.rounds)]
            one, *shares = map(median, zip(*rounds, strict=True))
            return [table, f"{one:.1f}", *(f"{each:.2f}" for each in shares)]

        header = ["table", "one core, seconds", "two", "two, one busy", "two runs at once"]
        report.table(header, map(line, options.tables))


if __name__ == "__main__":
    main()
