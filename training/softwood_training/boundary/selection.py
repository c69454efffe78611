"""Choosing the rows that become a boundary tree's nodes.

The published rule keeps every row that the tree gets wrong. On a learned embedding those are the
least typical rows of all, and each takes ground from its neighbours. So a selective tree starts
from *prototypes*, one typical row of each class or region, and adds only the rows that lower its
error on other rows.
"""

import warnings
from collections.abc import Callable
from typing import cast

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.growth import grow, join
from softwood.boundary.trees import NODE, NONE, BoundaryTrees, attach, differ, link
from softwood.boundary.walk import COMPARED, walk

_CLUSTERED_ROWS = 5000
_SCORED_ROWS = 10_000
_MAX_CANDIDATES = 2000
_ROWS_PER_CELL = 8
# The loss that a node must save on other rows: in errors, or in twice the mean squared error.
_LEAST_GAIN = 1.5


def clustering(points: Floats, count: int, rng: np.random.Generator) -> Callable[[Floats], Ints]:
    """Fit k-means with at most `count` cells to the points, and give its prediction function."""
    sample = points[rng.permutation(len(points))[:_CLUSTERED_ROWS]]
    means = KMeans(min(count, len(sample)), max_iter=30, random_state=rng.integers(2**31))
    # Too few distinct points leave some cells empty, which does no harm.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        means.fit(sample)
    return cast("Callable[[Floats], Ints]", means.predict)


def centroid_distances(points: Floats, groups: Ints) -> Floats:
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


def argmin_by_group(scores: Floats, groups: Ints) -> Ints:
    """The position of each group's lowest score, in the order of the groups."""
    order = np.lexsort((scores, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def prototype_tree(base: BoundaryTrees, prototypes: Ints) -> BoundaryTrees:
    """One tree over the examples of `base`: the first prototype, with the rest as its children.

    Inserted by the rule, they would hang below one another, and a walk that looks one level ahead
    would often miss the nearest. Only those for which the root has no room are inserted so.
    """
    nodes = np.zeros(min(len(prototypes), base.max_children), NODE)
    nodes["example"], nodes["guard"] = prototypes[: len(nodes)], np.inf
    nodes["parent"][0] = NONE
    return grow(join(base, [nodes]), prototypes[len(nodes) :], keep_all=True)


def weighted_shuffle(rows: Ints, weights: Floats | None, rng: np.random.Generator) -> Ints:
    """The rows shuffled, or as many drawn by `weights`, which is indexed by row."""
    if weights is None or not len(rows):
        return rng.permutation(rows)
    return rng.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())


@kernel()
def _loss(labels: Floats, predicted: int, row: int, scales: Floats) -> float:
    if not len(scales):
        return 1.0 if labels[predicted, 0] != labels[row, 0] else 0.0
    total = 0.0
    for target, scale in enumerate(scales):
        total += ((labels[predicted, target] - labels[row, target]) / scale) ** 2
    return total


@kernel()
def _passes(nodes: Array, final: int, place: int) -> bool:
    """Whether a walk that ended at `final` passed through `place`."""
    while place < final < NONE:
        final = nodes[final]["parent"]
    return final == place


@kernel()
def _select(trees: BoundaryTrees, rows: Ints, scales: Floats) -> int:
    """Try each of the rows that is predicted wrongly as a node, and keep those that help the rest.

    `scales` has each regression target's standard deviation, and is empty for classes.
    Returns the tree's new size.
    """
    nodes, labels, size = trees.nodes, trees.labels, trees.size
    trail = np.empty(len(nodes), COMPARED)
    finals, losses = np.empty(len(rows), np.int64), np.empty(len(rows))
    for at, row in enumerate(rows):
        finals[at] = walk(trees, size, 0, trees.vectors, row, trail)[0]
        losses[at] = _loss(labels, nodes[finals[at]]["example"], row, scales)
    new_finals, new_losses = finals.copy(), losses.copy()
    tried = 0
    for candidate, example in enumerate(rows):
        place, squared, _ = walk(trees, size, 0, trees.vectors, example, trail)
        wrong = differ(labels, nodes[place]["example"], labels, example, trees.tolerance)
        if not wrong or squared <= trees.resolution:
            continue
        if tried == _MAX_CANDIDATES or size == len(nodes):
            break
        tried += 1
        attach(trees, size, example, place, np.inf, False)
        gain = 0.0
        for at, row in enumerate(rows):
            new_finals[at], new_losses[at] = finals[at], losses[at]
            if _passes(nodes, finals[at], place):
                final = new_finals[at] = walk(trees, size + 1, 0, trees.vectors, row, trail)[0]
                new_losses[at] = _loss(labels, nodes[final]["example"], row, scales)
                gain += (losses[at] - new_losses[at]) * (at != candidate)
        if gain > _LEAST_GAIN * (2 * losses.mean() if len(scales) else 1.0):
            size += 1
            finals, new_finals, losses, new_losses = new_finals, finals, new_losses, losses
        else:
            link(nodes[:size])
    return size


def _first_level(
    base: BoundaryTrees, rows: Ints, regression: bool, rng: np.random.Generator
) -> BoundaryTrees:
    """A tree of the most typical of `rows`: one for each class, or each cell of the embedding."""
    vectors, labels = base.vectors[rows], base.labels[rows]
    if regression:
        cells = np.clip(len(rows) // _ROWS_PER_CELL, 2, max(2, base.max_children * 4 // 5))
        groups = clustering(vectors, int(cells), rng)(vectors)
        # A node answers with its own label, so that matters more than where in its cell it lies.
        scores: Floats = centroid_distances(vectors, groups)
        scores += 10 * centroid_distances(labels / deviations(labels), groups)
    else:
        groups = labels[:, 0].astype(np.int64)
        scores = centroid_distances(vectors, groups)
    return prototype_tree(base, rows[argmin_by_group(scores, groups)])


def select(
    base: BoundaryTrees, rows: Ints, regression: bool, rng: np.random.Generator
) -> BoundaryTrees:
    """One tree, chosen among `rows` of the examples of `base`."""
    tree = _first_level(base, rows, regression, rng)
    scored = rng.permutation(rows)[:_SCORED_ROWS]
    nodes = np.concatenate([tree.nodes, np.zeros(_MAX_CANDIDATES, tree.nodes.dtype)])
    scales = deviations(base.labels) if regression else np.empty(0)
    return join(base, [nodes[: _select(tree._replace(nodes=nodes), scored, scales)]])


def deviations(labels: Floats) -> Floats:
    """(targets,) standard deviations, with 1 for a constant."""
    found = labels.std(axis=0)
    return np.where(found > 0, found, 1.0)
