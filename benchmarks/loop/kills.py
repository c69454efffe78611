"""Kill a round of retraining at random moments, and see that the next one finishes the work.

    python -m benchmarks.loop.kills [--kills 50]

A round spends little of its time writing, so every other kill waits until it has begun to. Each
round runs in a fork of a process that has done the imports.
"""

import argparse
import multiprocessing
import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
from benchmarks import report
from benchmarks.loop.harness import loop
from softwood_training.retraining.plan import Request
from softwood_training.retraining.rounds import Retrainer


def one_round(folder: Path, url: str, started) -> None:
    retrainer = Retrainer(Request(folder=folder), softwood.Client(url), len, len)
    started.set()
    retrainer.run()


def table(seed: int, sign: int) -> pd.DataFrame:
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(400, 2)), columns=["a", "b"])
    return rows.assign(y=np.where(sign * rows.a > 0, "yes", "no"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    args = parser.parse_args()
    forks, random = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    forks.set_forkserver_preload(["benchmarks.loop.harness", "softwood_training.forest.training"])
    left, faults = Counter(), 0
    with loop() as running:
        first = running.train("first", table(0, 1), "--effort=quick")
        folder, rows = running.serve(first, "m"), table(1, -1)
        running.client.outcomes(
            "m", rows.y, ids=running.client.answer("m", rows[["a", "b"]])["ids"]
        )
        duration = 0.0
        for kill in range(-1, args.kills):
            for path in set(folder.iterdir()) - {folder / "1"}:
                shutil.rmtree(path)
            started = forks.Event()
            child = forks.Process(target=one_round, args=(folder, running.server.url, started))
            child.start()
            started.wait()
            if kill < 0:
                since = time.monotonic()
                child.join()
                duration = time.monotonic() - since
                continue
            while kill % 2 and child.is_alive() and len(list(folder.iterdir())) == 1:
                time.sleep(0.0005)
            time.sleep(random.uniform(0, 0.03 if kill % 2 else duration))
            child.kill()
            child.join()

            serving = softwood.load(folder)
            faults += serving.version != 1 and not serving.describe()["retraining"]["promoted"]
            state = "a staged version" if (folder / "2").exists() else "nothing"
            state = "a draft" if list(folder.glob("**/.draft-*")) else state
            left["a promoted version" if serving.version > 1 else state] += 1
            running.retrainer(folder).run()
            faults += softwood.load(folder).version == 1 or bool(list(folder.glob("**/.draft-*")))
    report.table(["the kill left", "times"], left.most_common())
    print(f"Faults: {faults}")


if __name__ == "__main__":
    main()
