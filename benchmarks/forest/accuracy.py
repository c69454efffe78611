"""Soft forests with no flags against four peers and a tuned LightGBM: scores and training time.

python -m benchmarks.forest.accuracy --data DIR    the six tables in DIR
python -m benchmarks.forest.accuracy               other tables, which packages carry
"""

import argparse
import gc
import json
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks import datasets, other_tables, report
from benchmarks.forest.peers import PEERS, Peer
from benchmarks.forest.tuned import Tuned
from softwood_training import SoftForestClassifier, SoftForestRegressor

REGRESSION = datasets.REGRESSION | other_tables.REGRESSION
TUNED = "LightGBM, tuned"
OURS = {
    "softwood": {},
    "quick": {"effort": "quick"},
    "best": {"effort": "best"},
    "alternating": {"schedule": "alternating"},
}


def measure(table: str, name: str, seed: int, options: argparse.Namespace, done: dict) -> dict:
    """`done` has the earlier results, from which the tuned LightGBM takes its time."""
    if options.data:
        rows, labels = datasets.table(options.data, table, "train")
        test, truth = datasets.table(options.data, table, "test")
    else:
        rows, test, labels, truth = other_tables.split(table, seed)
    regression = table in REGRESSION
    if name in PEERS:
        model = Peer(name, regression, seed, options.threads)
    elif name == TUNED:
        seconds = done[table, "softwood", seed]["seconds"]
        model = Tuned(regression, seed, options.threads, seconds * options.threads)
    else:
        kind = SoftForestRegressor if regression else SoftForestClassifier
        model = kind(seed=seed, **OURS[name])

    # With one thread, processor time is wall time less what other processes took.
    clock = time.process_time if options.threads == 1 else time.perf_counter
    gc.collect()  # or one fit in a few would pay for searching all that was imported
    start = clock()
    model.fit(rows, labels)
    seconds = clock() - start
    found = {"table": table, "model": name, "seed": seed, "rows": len(rows), "seconds": seconds}
    found |= {"trials": model.trials} if name == TUNED else {}
    if options.save and name == "softwood" and seed == 0:
        model.save(options.save / table)
    if regression:
        return found | {"error": root_mean_squared_error(truth, model.predict(test))}
    probabilities = model.predict_proba(test)
    return found | {
        "error": 100 * np.mean(model.classes_[probabilities.argmax(axis=1)] != truth),
        "log loss": log_loss(truth, probabilities, labels=model.classes_),
    }


def show(title: str, results: pd.DataFrame, measure: str) -> None:
    results = results.dropna(subset=measure)
    means = results.pivot_table(measure, ["table", "rows"], "model", sort=False)
    lines = [
        [table, f"{rows:,}", *(written(each, each == line.min()) for each in line)]
        for (table, rows), line in means.iterrows()
    ]
    if measure == "seconds":
        ratios = means.rdiv(means.iloc[:, 0], axis=0).iloc[:, 1:]
        spans = [
            f"{at.median():.2g} ({at.min():.2g} to {at.max():.2g})" for _, at in ratios.items()
        ]
        lines.append([f"{means.columns[0]} over it: median (range)", "", "", *spans])
    else:
        ours = means.iloc[:, 0]
        counts = [f"{(ours <= means[name]).sum()} of {len(means)}" for name in means.columns[1:]]
        lines.append([f"{ours.name} is no worse on", "", "", *counts])
        if peers := means.columns.intersection(PEERS).tolist():
            wins = (ours <= means[peers].min(axis=1)).sum()
            title += f". {ours.name} is no worse than every untuned peer on {wins}"
    print(f"{title}\n")
    report.table(["table", "training rows", *means.columns], lines)


def written(number: float, best: bool) -> str:
    text = f"{number:,.0f}" if number >= 100 else f"{number:.{2 if number >= 1 else 3}f}"
    return f"**{text}**" if best else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, help="fewer seeds for the peers, with --data")
    parser.add_argument("--threads", type=int, default=1)
    names = ["softwood", TUNED, *PEERS]
    parser.add_argument("--models", nargs="+", default=names, choices=[*OURS, TUNED, *PEERS])
    parser.add_argument("--save", type=Path, help="keep seed 0's forests, for speed.py")
    parser.add_argument("--keep", type=Path, help="a file of results to go on from, and add to")
    options = parser.parse_args()
    if TUNED in options.models and options.models[0] != "softwood":
        parser.error(
            "the tuned LightGBM gets softwood's time, so --models must begin with softwood"
        )
    torch.set_num_threads(options.threads)

    tables = options.tables or (datasets.TABLES if options.data else other_tables.NAMES)
    runs = [
        (table, name, seed)
        for seed, table, name in product(range(options.seeds), tables, options.models)
        if name not in PEERS or seed < (options.peer_seeds or options.seeds)
    ]
    lines = options.keep.read_text().splitlines() if options.keep and options.keep.exists() else []
    results = {
        (each["table"], each["model"], each["seed"]): each for each in map(json.loads, lines)
    }
    with threadpool_limits(options.threads):
        # So that the first table does not pay for loading the compiled kernels.
        rows = np.random.default_rng(0).normal(size=(300, 4))
        SoftForestClassifier(effort="quick").fit(rows, rows[:, :3].argmax(axis=1))
        SoftForestRegressor(effort="quick").fit(rows, rows[:, 0])
        for run in runs:
            if run not in results:
                results[run] = measure(*run, options, results)
                print(line := json.dumps(results[run]), file=sys.stderr, flush=True)
                if options.keep:
                    with options.keep.open("a") as file:
                        print(line, file=file)
    frame = pd.DataFrame([results[run] for run in runs])
    show("Test error in percent, or RMSE", frame, "error")
    if "log loss" in frame:
        show("Test log loss", frame, "log loss")
    show("Seconds to train", frame, "seconds")


if __name__ == "__main__":
    main()
