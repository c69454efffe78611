"""Drawing rows at random, by their weights and without losing a rare class."""

import numpy as np

from softwood.arrays import Array, Floats, Ints


def drawn(rows: Ints, weights: Floats | None, rng: np.random.Generator) -> Ints:
    """The rows shuffled, or as many drawn by `weights`, which is indexed by row."""
    if weights is None or not len(rows):
        return rng.permutation(rows)
    return rng.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())


def sample(shuffled: Ints, classes: Array | None, count: int) -> Ints:
    """The first `count` of some rows, and a few more of each class that is rare among them."""
    if classes is None:
        return shuffled[:count]
    by_class = classes[shuffled].argsort(kind="stable")
    ordered = classes[shuffled[by_class]]
    rank = np.arange(len(shuffled)) - ordered.searchsorted(ordered)
    return shuffled[np.union1d(np.arange(min(count, len(shuffled))), by_class[rank < 5])]
