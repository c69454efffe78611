"""The wall time of training on one core, on two, and on two of which one is kept busy.

python -m benchmarks.forest.cores --data DIR [--tables satimage adult]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import datasets, report
from softwood_training import SoftForestClassifier, SoftForestRegressor


def seconds(table: str, data: Path, threads: int) -> float:
    rows, labels = datasets.table(data, table, "train")
    kind = SoftForestRegressor if table in datasets.REGRESSION else SoftForestClassifier
    torch.set_num_threads(threads)
    start = time.perf_counter()
    kind().fit(rows, labels)
    return time.perf_counter() - start


def compare(table: str, data: Path) -> list[str]:
    one, two = seconds(table, data, 1), seconds(table, data, 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            crowded = seconds(table, data, 2)
        finally:
            other.kill()
    return [table, f"{one:.1f}", *(f"{each:.1f} ({each / one:.2f})" for each in (two, crowded))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=datasets.TABLES)
    options = parser.parse_args()
    SoftForestClassifier(trees=4, epochs=1).fit(np.eye(40), np.arange(40) % 2)  # loads the kernels
    found = (compare(table, options.data) for table in options.tables)
    report.table(["table", "one core", "two", "two, one busy"], found)


if __name__ == "__main__":
    main()
