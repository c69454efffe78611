"""False alarms and misses of drift, on draws of a table's rows that training never saw.

    python -m benchmarks.loop.drift --data DIR --model MODEL [--table adult]

MODEL is trained on the table's `train.csv`. Each draw is tried as it is, and with each column in
turn changed: a number is scaled by 1.5, and the categories are given each other's names.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
from benchmarks import datasets, report
from softwood.monitoring.drift import drift


def changed(column: pd.Series, random: np.random.Generator) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column * 1.5
    names = shuffled = column.dropna().unique().tolist()
    while shuffled == names:
        shuffled = random.permutation(names).tolist()
    return column.map(dict(zip(names, shuffled, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--table", default="adult")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--draws", type=int, default=20)
    args = parser.parse_args()
    model, random = softwood.load(args.model), np.random.default_rng(0)
    rows, _ = datasets.table(args.data, args.table, "test")

    def measure(frame: pd.DataFrame) -> dict:
        values = model.schema.parse(frame)
        return drift(model, values, model.answer(values).listed())

    draws = [rows.sample(args.rows, random_state=random) for _ in range(args.draws)]
    clean = list(map(measure, draws))
    moves = [[*each["columns"].values(), each["predictions"]] for each in clean]
    quiet = sum(not any(moved["drifted"] for moved in each) for each in moves)
    print(f"As they are: no alarm in {quiet} of {args.draws} draws.\n")
    listed = []
    for name in model.columns:
        found = [measure(each.assign(**{name: changed(each[name], random)})) for each in draws]
        named = [{key for key, at in each["columns"].items() if at["drifted"]} for each in found]
        before, after = (
            np.median([each["columns"][name]["distance"] for each in some])
            for some in (clean, found)
        )
        counts = sum(name in each for each in named), sum(bool(each - {name}) for each in named)
        listed.append((name, *counts, f"{before:.3f}", f"{after:.3f}"))
    report.table(["changed", "named", "another named", "distance before", "after"], listed)


if __name__ == "__main__":
    main()
