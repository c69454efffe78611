"""A stream that drifts: elec, predicted and then labelled 1,000 rows at a time.

    python -m benchmarks.loop.stream --data DIR [--retrain-every 7] [--batches 43]

One server holds the same forest three times: frozen, taught, and taught and retrained. The labels
go back by prediction id. river's adaptive random forest gets the same labels at the same times.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from river.forest import ARFClassifier

import softwood
from benchmarks import datasets, report
from benchmarks.loop.log_cost import LOG_ON
from benchmarks.service import load

BATCH = 1000
SETTINGS = ["--trees=16", "--depth=4", "--epochs=20", "--sparsity=0.5", "--bins"]


def run(*arguments: object) -> str:
    command = [sys.executable, "-m", "softwood", *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    return ran.stdout


def river_right(first: tuple, batches: list[tuple]) -> int:
    forest, right = ARFClassifier(seed=0), 0
    for at, (x, y) in enumerate([first, *batches]):
        rows = x.to_dict("records")
        right += (
            sum(forest.predict_one(row) == label for row, label in zip(rows, y, strict=True))
            if at
            else 0
        )
        for row, label in zip(rows, y, strict=True):
            forest.learn_one(row, label)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--retrain-every", type=int, default=7, help="batches")
    parser.add_argument("--batches", type=int, default=43)
    args = parser.parse_args()
    file, (x, y) = args.data / "elec/train.csv", datasets.table(args.data, "elec", "test")
    batches = [(x[at : at + BATCH], y[at : at + BATCH]) for at in range(0, len(x), BATCH)]
    batches, right = batches[: args.batches], Counter()

    with tempfile.TemporaryDirectory() as scratch:
        models = Path(scratch)
        run("train", file, "--target", y.name, "--out", models / load.NAME, *SETTINGS)
        for name in ("frozen", "taught", "retrained"):
            shutil.copytree(models / load.NAME, models / name)
        with load.softwood(models, patch=LOG_ON) as server:
            client = softwood.Client(server.url)
            for done, (rows, labels) in enumerate(batches, 1):
                for name in ("frozen", "taught", "retrained"):
                    reply = client.answer(name, rows)
                    right[name] += int(np.sum(np.array(reply["predictions"]) == labels))
                    if name != "frozen":
                        client.feedback(name, reply["ids"], labels)
                if done % args.retrain_every == 0 and done < len(batches):
                    said = run("retrain", models / "retrained", file, "--from", server.url)
                    print(said.splitlines()[-1], flush=True)
                    wait_for(client, softwood.load(models / "retrained").version)
    right["river's ARFClassifier"] = river_right(
        datasets.table(args.data, "elec", "train"), batches
    )
    total = sum(len(labels) for _, labels in batches)
    print(f"\n{total:,} rows\n")
    report.table(["model", "accuracy"], [(name, f"{n / total:.1%}") for name, n in right.items()])


def wait_for(client: softwood.Client, version: int) -> None:
    deadline = time.monotonic() + 120
    while client.describe("retrained")["version"] != version:
        if time.monotonic() > deadline:
            raise SystemExit(f"the server did not take up version {version}")
        time.sleep(0.2)


if __name__ == "__main__":
    main()
