"""`softwood train --effort quick` against a script that does the same with pandas and LightGBM.

python -m benchmarks.forest.command FILE.csv    its last column holds the classes
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks import report

SCRIPT = """
import sys, lightgbm, pandas
table = pandas.read_csv(sys.argv[1])
labels = table.pop(table.columns[-1])
table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(table, labels).booster_.save_model(sys.argv[2])
"""


def processor_seconds(*arguments: object) -> float:
    before = os.times()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=environment, capture_output=True, check=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    table = pd.read_csv(options.file, nrows=options.rows)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "rows.csv"), index=False)
        flags = "--target", table.columns[-1], "--effort", "quick", "--out", Path(folder, "forest")
        ours = "-m", "softwood", "train", file, *flags
        theirs = "-c", SCRIPT, file, Path(folder, "booster.txt")
        turns = [
            (processor_seconds(*ours), processor_seconds(*theirs)) for _ in range(1 + options.turns)
        ][1:]  # the first compiles kernels
    seconds = list(map(median, zip(*turns, strict=True)))
    figures = [f"{each:.2f}" for each in (*seconds, seconds[0] / seconds[1])]
    report.table(["softwood, seconds", "script", "ratio"], [figures])


if __name__ == "__main__":
    main()
