"""What retraining makes of adult's outcomes and lessons.

    python -m benchmarks.loop.absorbing --data DIR [--seeds 0 1 2] [--lessons 100000]

A forest of 2,000 rows gets 8,000 outcomes and one round, beside LightGBM on all 10,000. Another
is taught many lessons, which are adult's rows with their `fnlwgt` moved a little, and absorbs them.
Its batches are timed in process, and its worker is weighed after the swap and after a restart.
"""

import argparse
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import softwood
from benchmarks import report
from benchmarks.loop.harness import Loop, loop, with_state
from benchmarks.service import load
from softwood.cli.compare import as_served


def outcomes(running: Loop, train: pd.DataFrame, test: pd.DataFrame, seed: int) -> list[str]:
    rows = train.sample(10_000, random_state=seed)
    folder = running.serve(running.train(f"first-{seed}", rows[:2000], "--seed", seed), f"a{seed}")
    ids = running.client.answer(folder.name, rows[2000:].drop(columns="income"))["ids"]
    running.client.outcomes(folder.name, rows.income[2000:], ids=ids)
    running.retrainer(folder).run()
    answers = [softwood.load(each).predict(test) for each in (folder / "1", folder)]

    both = pd.concat([rows, test]).drop(columns="income")
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number").columns, "category"))
    x, y = both[: len(rows)], rows.income == ">50K"
    settings = {"learning_rate": 0.05, "random_state": seed, "verbose": -1, "n_jobs": 1}
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    trial = lightgbm.LGBMClassifier(n_estimators=2000, **settings)
    trial.fit(x[:8000], y[:8000], eval_X=x[8000:], eval_y=y[8000:], callbacks=stopping)
    peer = lightgbm.LGBMClassifier(n_estimators=trial.best_iteration_, **settings).fit(x, y)
    answers.append(np.where(peer.predict(both[len(rows) :]), ">50K", "<=50K"))
    return [str(seed), *(f"{np.mean(each != test.income):.2%}" for each in answers)]


def lessons(running: Loop, train: pd.DataFrame, test: pd.DataFrame, count: int) -> None:
    client, first = running.client, running.train("first", train[:2000], "--effort=quick")
    folder, rows = running.serve(first, "adult"), train.sample(count, replace=True, random_state=0)
    rows = rows.assign(fnlwgt=rows.fnlwgt + np.arange(count) % 997)
    for start in range(0, count, 5000):
        some = rows[start : start + 5000]
        client.teach("adult", some.drop(columns="income"), some.income)
    running.retrainer(folder, print).run()
    running.take_up(folder)

    untaught = [softwood.load(folder / number) for number in "12"]
    models = [*untaught, *as_served(untaught, client)]
    seconds = np.full(len(models), np.inf)
    for at, model in [*enumerate(models)] * 5:
        before = time.process_time()
        model.predict(test)
        seconds[at] = min(seconds[at], time.process_time() - before)
    megabytes = []
    for state in (running.scratch / "empty.db", running.scratch / "state.db"):
        with load.softwood(
            folder.parent, with_state(state), ready="/v2/models/adult/ready"
        ) as server:
            softwood.Client(server.url).predict("adult", test[:1000])
            megabytes.append(server.megabytes())
    client.predict("adult", test[:1000])
    extra = [f"{each - megabytes[0]:.0f}" for each in (running.server.megabytes(), megabytes[1])]
    speeds = [f"{seconds[0] / seconds[2]:.2f}", f"{seconds[1] / seconds[3]:.2f}"]
    header = ["lessons", "speed when they vote", "absorbed", "MB more than untaught", "restarted"]
    report.table(header, [[f"{count:,}", *speeds, *extra]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--lessons", type=int, default=100_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    train, test = (pd.read_csv(args.data / f"adult/{part}.csv") for part in ("train", "test"))
    with loop() as running:
        found = [outcomes(running, train, test, seed) for seed in args.seeds]
    report.table(["seed", "test error at first", "retrained", "LightGBM"], found)
    if args.lessons:
        with loop() as running:
            lessons(running, train, test, args.lessons)


if __name__ == "__main__":
    main()
