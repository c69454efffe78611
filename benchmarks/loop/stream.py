"""A stream that drifts: elec, predicted through a server 1,000 rows at a time.

    python -m benchmarks.loop.stream --data DIR [--seeds 0 1 2] [--batches 43] [--effort quick]

Each batch's outcomes follow it, while `softwood retrain --after 1000` runs beside the server. The
next batch waits for its decision. The peers get the same labels at the same times. LightGBM is
trained again on each of several windows, and the best is reported. Every fifth round is timed
beside a quick fit of the same rows.
"""

import argparse
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import psutil
from river.forest import ARFClassifier

import softwood
from benchmarks import report
from benchmarks.loop.harness import loop
from softwood_training import SoftForestClassifier

BATCH = 1000
WINDOWS = (1000, 2000, 3000, 6000, 50_000)


@contextmanager
def schedule(folder: Path, url: str) -> Iterator[psutil.Popen]:
    command = ["-m", "softwood", "retrain", str(folder), "--from", url, "--after", str(BATCH)]
    with psutil.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def next_decision(process: psutil.Popen) -> str:
    """That of the next round, and not of a version with more columns that followed the last."""
    next(line for line in process.stdout if line.startswith("Retraining at"))
    return next(line for line in process.stdout if line.startswith(("Promoted", "Did not promote")))


def retrained(rows: pd.DataFrame, starts: range, seed: int, args: argparse.Namespace) -> list:
    right, seconds, ratios, promoted = 0, 0.0, [], 0
    x, y = rows.iloc[:, :-1], rows.iloc[:, -1]
    with loop() as running:
        first = running.train("first", rows[: starts[0]], "--seed", seed, "--effort", args.effort)
        folder, client = running.serve(first, "elec"), running.client
        with schedule(folder, running.server.url) as process:
            for number, start in enumerate(starts, 1):
                stop = start + BATCH
                reply = client.answer("elec", x[start:stop])
                right += int(np.sum(reply["predictions"] == y[start:stop]))
                if start == starts[-1]:
                    break
                client.outcomes("elec", y[start:stop], ids=reply["ids"])
                decision = next_decision(process)
                before, seconds = seconds, sum(process.cpu_times()[:2])
                running.take_up(folder)
                promoted += decision.startswith("Promoted")
                if number % 5 == 0:
                    quick = SoftForestClassifier(effort="quick")
                    same = x[softwood.load(folder).columns][:stop], y[:stop]
                    ratios.append((seconds - before) / processor_seconds(quick.fit, *same))
                if args.verbose:
                    print(f"{seconds - before:.1f} s: {decision}", end="", flush=True)
    cost = (
        f"{statistics.median(ratios or [0]):.1f} quick fits, and at most {max(ratios or [0]):.1f}"
    )
    return [right, seconds, f"{promoted} promoted; a round is {cost}"]


def processor_seconds(work, *arguments) -> float:
    before = time.process_time()
    work(*arguments)
    return time.process_time() - before


def adaptive_forest(rows: pd.DataFrame, starts: range, seed: int) -> list:
    forest, right, before = ARFClassifier(seed=seed), 0, time.process_time()
    pairs = list(zip(rows.iloc[:, :-1].to_dict("records"), rows.iloc[:, -1], strict=True))
    for earlier, start in zip([0, *starts], starts, strict=False):
        for row, label in pairs[earlier:start]:
            forest.learn_one(row, label)
        right += sum(forest.predict_one(x) == y for x, y in pairs[start : start + BATCH])
    return [right, time.process_time() - before, ""]


def boosted(rows: pd.DataFrame, starts: range, seed: int, window: int) -> list:
    x, y, right, before = rows.iloc[:, :-1], rows.iloc[:, -1], 0, time.process_time()
    for start in starts:
        recent, batch = slice(max(start - window, 0), start), slice(start, start + BATCH)
        model = lightgbm.LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1)
        right += int(np.sum(model.fit(x[recent], y[recent]).predict(x[batch]) == y[batch]))
    return [right, time.process_time() - before, f"the last {window:,} rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--batches", type=int, default=43)
    parser.add_argument("--effort", default="normal", help="of the first version")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    first, later = (pd.read_csv(args.data / f"elec/{part}.csv") for part in ("train", "test"))
    rows = pd.concat([first, later[: args.batches * BATCH]], ignore_index=True)
    starts = range(len(first), len(rows), BATCH)
    found = [
        (f"softwood, seed {seed}", *retrained(rows, starts, seed, args)) for seed in args.seeds
    ]
    if args.peers:
        found.append(("river's ARFClassifier", *adaptive_forest(rows, starts, 0)))
        found.append(("LightGBM", *max(boosted(rows, starts, 0, each) for each in WINDOWS)))
    total = len(rows) - len(first)
    lines = [(name, f"{right / total:.1%}", f"{s:.0f}", note) for name, right, s, note in found]
    report.table(["model", f"accuracy on {total:,} rows", "processor seconds", ""], lines)


if __name__ == "__main__":
    main()
