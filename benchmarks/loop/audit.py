"""Whether a ticket desk's labels measure its model, on banking77's sentence vectors.

    python -m benchmarks.loop.audit VECTORS.npz [--seeds 200] [--tickets 2000] [--at-a-time 200]

The file has `train_x`, `train_y`, `test_x` and `test_y`. A boundary model is trained on 5 rows of
each class. For each seed it answers a draw of the other rows, and a desk labels 600 items of the
review queue, each of which is taught. The figure to find is the accuracy of all those answers.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks import report
from softwood.loading import open_bundle
from softwood.monitoring.quality import Quality
from softwood.monitoring.review import is_audit, review_queue
from softwood_training import BoundaryTreeClassifier

LABELS = 600


def desk(bundle, x: np.ndarray, y: np.ndarray, seed: int, at_a_time: int) -> dict[str, tuple]:
    """By the labels used: their number, the error, whether the interval holds, and its width."""
    model = open_bundle(bundle, 1)
    values, waiting = model.schema.parse(x), np.ones(len(x), bool)
    answers, labels = model.answer(values), np.searchsorted(model.classes, y)
    ids = [f"p{seed:020x}-{at}" for at in range(len(x))]
    for _ in range(LABELS // at_a_time):
        rows = [pick.row for pick in review_queue(model, values, waiting, at_a_time, ids).picks]
        waiting[rows] = False
        model.learn(x[rows], y[rows])
    right, results = answers.chosen == labels, {}
    for name, used in {"audit rows": ~waiting & list(map(is_audit, ids)), "all": ~waiting}.items():
        (quality := Quality(model.target_schema)).add(answers, used, labels[used])
        figures = quality.figures()
        low, high = figures["intervals"]["accuracy"]
        wilson = binomtest(right[used].sum(), used.sum()).proportion_ci(method="wilson")
        error, width = figures["accuracy"] - right.mean(), (high - low) / (wilson.high - wilson.low)
        results[name] = used.sum(), error, low <= right.mean() <= high, width
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--tickets", type=int, default=2000)
    parser.add_argument("--at-a-time", type=int, default=200)
    args = parser.parse_args()
    with np.load(args.vectors) as vectors:
        x, y = vectors["train_x"], vectors["train_y"]
    order = np.random.default_rng(0).permutation(len(x))
    first = np.concatenate([order[y[order] == label][:5] for label in np.unique(y)])
    bundle = BoundaryTreeClassifier(random_state=0).fit(x[first], y[first]).bundle_
    runs = []
    for seed in range(args.seeds):
        rows = np.random.default_rng(seed).permutation(np.setdiff1d(order, first))[: args.tickets]
        runs.append(desk(bundle, x[rows], y[rows], seed, args.at_a_time))
    lines = []
    for name in runs[0]:
        used, error, held, width = np.mean([each[name] for each in runs], axis=0)
        lines.append([name, f"{used:.0f}", f"{100 * error:+.1f}", f"{held:.1%}", f"{width:.2f}"])
    header = ["labels", "how many", "mean error, points", "interval holds", "width, to Wilson's"]
    report.table(header, lines)


if __name__ == "__main__":
    main()
