"""How the time of `model.predict` grows with the number of columns, on seeded tables."""

import argparse
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

import softwood
from benchmarks import report
from softwood_training import SoftForestClassifier

WIDTHS = (200, 2000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--effort", default="quick")
    args = parser.parse_args()
    random, times = np.random.default_rng(0), {}
    for width in WIDTHS:
        frame = pd.DataFrame(random.normal(size=(args.rows, width))).add_prefix("c")
        labels = frame["c0"] * frame["c1"] + frame.iloc[:, 2:12].sum(axis=1) > 0
        forest = SoftForestClassifier(effort=args.effort, random_state=0)
        fitted = forest.fit(frame[:2000], labels[:2000]).model_
        model = softwood.loads(fitted.snapshot().to_bytes(), threads=1)
        ways = {
            "a data frame": frame,
            "an array": frame.to_numpy(),
            "one row": frame[:1].to_dict("records"),
        }
        for name, rows in ways.items():
            call = partial(model.predict, rows)
            seconds = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=7))
            times.setdefault(name, []).append(1e6 * seconds / len(rows))
    lines = [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}"] for name, (a, b) in times.items()]
    report.table(["microseconds a row", *(f"{each:,} columns" for each in WIDTHS), "ratio"], lines)


if __name__ == "__main__":
    main()
