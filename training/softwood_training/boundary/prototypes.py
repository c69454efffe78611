"""The top of a tree: one typical row of each class, or of each range of a regression target."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from softwood.arrays import Floats, Ints
from softwood.boundary.growth import grow, join
from softwood.boundary.trees import NODE, NONE, BoundaryTrees

_CLUSTERED_ROWS = 5000


def clustering(points: Floats, count: int, rng: np.random.Generator) -> Callable[[Floats], Ints]:
    """Gives any points their k-means cell, out of at most `count` that are fitted to these."""
    sample = points[rng.permutation(len(points))[:_CLUSTERED_ROWS]]
    means = KMeans(min(count, len(sample)), max_iter=30, random_state=rng.integers(2**31))
    # Too few distinct points leave some cells empty, which does no harm.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        means.fit(sample)
    return lambda some: np.asarray(means.predict(some), dtype=np.int64)


def eccentricity(points: Floats, groups: Ints) -> Floats:
    """(rows,) squared distances from each point to its group's mean, over the group's average."""
    order = groups.argsort(kind="stable")
    _, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)

    def group_mean(ordered: Floats) -> Floats:
        return np.repeat(np.add.reduceat(ordered, starts) / counts[:, None], counts, axis=0)

    ordered = points[order].astype(np.float64)
    squared = np.square(ordered - group_mean(ordered)).sum(axis=1, keepdims=True)
    result = np.empty(len(points))
    result[order] = (squared / (group_mean(squared) + 1e-30))[:, 0]
    return result


def least_of_each(scores: Floats, groups: Ints) -> Ints:
    """The position of each group's lowest score, in the order of the groups."""
    order = np.lexsort((scores, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def crown(base: BoundaryTrees, prototypes: Ints) -> BoundaryTrees:
    """One tree over the examples of `base`: the first prototype, with the rest as its children.

    Inserted by the rule, they would hang below one another, and a walk that looks one level ahead
    would often miss the nearest. Only those for which the root has no room are inserted so.
    """
    nodes = np.zeros(min(len(prototypes), base.max_children), NODE)
    nodes["example"], nodes["guard"] = prototypes[: len(nodes)], np.inf
    nodes["parent"][0] = NONE
    return grow(join(base, [nodes]), prototypes[len(nodes) :], keep_all=True)
