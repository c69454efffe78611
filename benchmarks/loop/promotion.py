"""How often unattended retraining promotes a worse version, or passes over a better one.

    python -m benchmarks.loop.promotion --data DIR [--rounds 200] [--first-seed 0]

Each round starts from a forest of 1,000 rows, of adult or of a made-up table with little noise. A
server gets 1,000 or 2,000 more under one of the conditions below, and one round of retraining runs.
Both versions are then scored on 10,000 fresh rows, as they would serve.
"""

import argparse
import itertools
import shutil
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
from benchmarks import report
from benchmarks.loop.harness import Loop, loop
from softwood.cli.compare import as_served
from softwood.monitoring.judgement import SLACK

CONDITIONS = [
    "steady",
    "only mistakes taught",
    "a tenth wrong, taught",
    "a tenth wrong",
    "a third wrong, taught",
    "a third wrong",
    "one-sided outcomes",
    "mostly one-sided",
    "rare class",
    "drift",
]
FIRST, FRESH, THRESHOLD = 1000, 10_000, 0.1


@cache
def adult(data: Path) -> pd.DataFrame:
    return pd.concat(pd.read_csv(data / "adult" / f"{part}.csv") for part in ("train", "test"))


def table(data: Path, name: str, condition: str, seed: int, drifted: bool) -> pd.DataFrame:
    """The same rows for a seed, with a target `y` of 0 or 1 that follows the condition."""
    random, count = np.random.default_rng(seed), FIRST + 2000 + FRESH
    if name == "adult":
        rows = adult(data).copy()
        y = (rows.pop("income") == ">50K").to_numpy()
        rows = rows.assign(y=(y ^ (drifted & (rows.hours_per_week > 45))).astype(int))
    else:
        x = random.normal(size=(50_000, 6)).round(4)
        odds = x[:, 0] + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) - 1.3 + drifted * x[:, 4]
        y = odds + random.logistic(0, 0.15, len(x)) > 0
        rows = pd.DataFrame(x, columns=list("abcdef")).assign(y=y.astype(int))
    if condition == "rare class":
        rows = rows[(rows.y == 0) | (random.random(len(rows)) < 0.12)]
    return rows.iloc[random.permutation(len(rows))[:count]].reset_index(drop=True)


def send(running: Loop, folder: Path, rows: pd.DataFrame, condition: str, seed: int) -> None:
    random, client = np.random.default_rng(seed), running.client
    cells, labels = rows.drop(columns="y"), rows.y.to_numpy()
    wrong = 0.1 if "tenth" in condition else 1 / 3 if "third" in condition else 0
    labels = np.where(random.random(len(rows)) < wrong, 1 - labels, labels)
    reply = client.answer(folder.name, cells)
    heard = np.ones(len(rows), bool)
    if condition == "only mistakes taught":
        heard = np.array(reply["predictions"]) != labels
    elif "one-sided" in condition:
        heard = (labels == 1) | (random.random(len(rows)) < 0.1 * ("mostly" in condition))
    if "taught" in condition:
        client.teach(folder.name, cells[heard], labels[heard])
    else:
        client.outcomes(folder.name, labels[heard], ids=np.array(reply["ids"])[heard])


def loss(running: Loop, version: Path, fresh: pd.DataFrame) -> float:
    """The error, or with a threshold the cost that it stands for."""
    [model] = as_served([softwood.load(version)], running.client)
    wrong = model.predict(fresh) != fresh.y
    at = model.target_schema.threshold or 0.5
    return float(np.mean(wrong * 2 * np.where(fresh.y == 1, 1 - at, at)))


def one_round(running: Loop, data: Path, name: str, condition: str, seed: int) -> dict:
    rare = condition == "rare class"
    if not (base := running.scratch / f"{name}-{rare}-{seed}").exists():
        first = table(data, name, condition, seed, False)[:FIRST]
        flags = ["--effort=quick", f"--seed={seed}", *[f"--threshold={THRESHOLD}"] * rare]
        running.train(base.name, first, *flags)
    folder = running.serve(base, f"{name}-{seed}-{CONDITIONS.index(condition)}")
    rows = table(data, name, condition, seed, condition == "drift")
    send(running, folder, rows[FIRST:][: 1000 * (1 + seed % 2)], condition, seed)
    running.retrainer(folder).run()
    decision = softwood.load(folder / "2").describe()["retraining"]
    old, new = (loss(running, folder / number, rows[-FRESH:]) for number in "12")
    shutil.rmtree(folder)
    low, high = decision["interval"] or (np.nan, np.nan)
    found = {"change": new / old - 1, "covered": low <= new - old <= high}
    return {"table": name, "condition": condition, "seed": seed, **decision, **found}


def summary(rounds: pd.DataFrame) -> list[object]:
    promoted, better = rounds[rounds.promoted], rounds[rounds.change < -2 * SLACK]
    worse = [(promoted.change > times * SLACK).sum() for times in (1, 3)]
    return [len(rounds), len(promoted), *worse, f"{better.promoted.sum()} of {len(better)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--conditions", nargs="+", default=CONDITIONS)
    parser.add_argument("--out", type=Path, help="a CSV file that gains a line for each round")
    args = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    seeds = range(args.first_seed, args.first_seed + args.rounds)
    cases = itertools.islice(
        itertools.product(seeds, ["adult", "made-up"], args.conditions), args.rounds
    )
    found = []
    with loop() as running:
        for seed, name, condition in cases:
            found.append(one_round(running, args.data, name, condition, seed))
            if args.out:
                line = pd.DataFrame(found[-1:])
                line.to_csv(args.out, mode="a", header=not args.out.exists(), index=False)
    rounds = pd.DataFrame(found)
    listed = [[name, *summary(some)] for name, some in rounds.groupby("condition", sort=False)]
    header = ["condition", "rounds", "promoted", "worse by 5%", "by 15%", "promoted if 10% better"]
    report.table(header, [*listed, ["all", *summary(rounds)]])
    steady = rounds[rounds.condition.isin(["steady", "rare class"])]
    print(f"On steady streams the interval held in {steady.covered.sum()} of {len(steady)} rounds.")


if __name__ == "__main__":
    main()
