"""Labelling the review queue against labelling at random, on banking77's sentence vectors.

    python -m benchmarks.loop.review VECTORS.npz [--draws 3] [--validation]

The file has `train_x`, `train_y`, `test_x` and `test_y`. A boundary model is trained on 5 rows of
each class. The other training rows are its traffic, and get their true labels 50 at a time.
`--validation` scores on 2,000 of those instead of the test rows, for choosing the queue's settings.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import report
from softwood.loading import open_bundle
from softwood.monitoring.review import review_queue
from softwood_training import BoundaryTreeClassifier

STEP, RANDOM_LABELS = 50, 2000
SHOWN = (0, 200, 400, 600, 800, 1000, 1200)


def one_draw(vectors: dict, seed: int, validation: bool) -> tuple[dict, dict]:
    """Accuracy by the number of labels: from the queue, and at random."""
    x, y = vectors["train_x"], vectors["train_y"]
    order = np.random.default_rng(seed).permutation(len(x))
    first = np.concatenate([order[y[order] == label][:5] for label in np.unique(y)])
    pool = order[~np.isin(order, first)]
    test_x, test_y = vectors["test_x"], vectors["test_y"]
    if validation:
        test_x, test_y, pool = x[pool[:2000]], y[pool[:2000]], pool[2000:]
    bundle = BoundaryTreeClassifier(seed=seed).fit(x[first], y[first]).bundle_

    def accuracy(model) -> float:
        return float(np.mean(model.predict(test_x) == test_y))

    model, taught, at_random = open_bundle(bundle), 0, {}
    for count in (*SHOWN, RANDOM_LABELS):
        if count:
            model.learn(x[pool[taught:count]], y[pool[taught:count]])
        at_random[count], taught = accuracy(model), count

    model, waiting = open_bundle(bundle), np.ones(len(pool), bool)
    values, queued = model.schema.parse(x[pool]), {0: at_random[0]}
    for count in range(STEP, SHOWN[-1] + 1, STEP):
        rows = [pick.row for pick in review_queue(model, values, waiting, STEP).picks]
        waiting[rows] = False
        model.learn(x[pool[rows]], y[pool[rows]])
        queued[count] = accuracy(model)
    return queued, at_random


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    vectors = dict(np.load(args.vectors))
    draws = [one_draw(vectors, seed, args.validation) for seed in range(args.draws)]

    def mean(way: int, count: int) -> str:
        found = [each[way][count] for each in draws if count in each[way]]
        return f"{np.mean(found):.1%}" if found else ""

    counts = (*SHOWN, RANDOM_LABELS)
    report.table(["labels", "queue", "random"], [(n, mean(0, n), mean(1, n)) for n in counts])
    needed = [
        next((n for n, each in queued.items() if each >= at_random[RANDOM_LABELS]), "over 1,200")
        for queued, at_random in draws
    ]
    print(f"Labels from the queue that match {RANDOM_LABELS:,} random ones, by draw: {needed}")


if __name__ == "__main__":
    main()
