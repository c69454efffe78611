"""Growing a small tree, by keeping only those examples that lower its error on other rows.

The plain rule keeps every row that the tree gets wrong, and on a learned embedding those are the
least typical rows of all. Each then claims ground from its neighbours.

The top of a tree: one typical row of each class, or of each range of a regression target.

Drawing rows at random, by their weights and without losing a rare class.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.growth import grow, join
from softwood.boundary.trees import NODE, NONE, BoundaryTrees, attach, differ, link
from softwood.boundary.walk import COMPARED, walk
from softwood.data.dataset import Dataset
from softwood.schema import Schema
from softwood_training.data.shards import Shards
from softwood_training.running.jobs import Batches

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


class ShardBatches:
    """Each step's rows from the shards."""

    def __init__(self, shards: Shards, schema: Schema, batch: int, seed: int) -> None:
        @lru_cache(maxsize=1)
        def part(number: int) -> Dataset:
            data, random = shards.load(number, schema), np.random.default_rng([seed, number])
            return data.take(drawn(np.arange(len(data)), data.weights, random))

        self._part, self._batches = part, Batches(shards.sizes, batch, seed)

    def __getitem__(self, step: int) -> Dataset:
        number, rows = self._batches[step]
        return self._part(number).take(rows)


_JUDGES = 10_000
_TRIALS = 2000
_ROWS_PER_CELL = 8
# What a node must save, besides its own row: in rows put right, or in twice the mean squared error.
_LEAST_GAIN = 1.5


@kernel()
def _loss(labels: Floats, said: int, row: int, scales: Floats) -> float:
    if not len(scales):
        return 1.0 if labels[said, 0] != labels[row, 0] else 0.0
    total = 0.0
    for target, scale in enumerate(scales):
        total += ((labels[said, target] - labels[row, target]) / scale) ** 2
    return total


@kernel()
def _passes(nodes: Array, final: int, place: int) -> bool:
    """Whether a walk that ended at `final` came by `place`."""
    while place < final < NONE:
        final = nodes[final]["parent"]
    return final == place


@kernel()
def _select(trees: BoundaryTrees, judges: Ints, scales: Floats) -> int:
    """Try each judge that is answered wrongly as a node, for as long as there is room.

    `scales` has each regression target's spread, and is empty for classes. Returns the new size.
    """
    nodes, labels, size = trees.nodes, trees.labels, trees.size
    trail = np.empty(len(nodes), COMPARED)
    finals, losses = np.empty(len(judges), np.int64), np.empty(len(judges))
    for at, row in enumerate(judges):
        finals[at] = walk(trees, size, 0, trees.vectors, row, trail)[0]
        losses[at] = _loss(labels, nodes[finals[at]]["example"], row, scales)
    new_finals, new_losses = finals.copy(), losses.copy()
    trials = 0
    for candidate, example in enumerate(judges):
        place, squared, _ = walk(trees, size, 0, trees.vectors, example, trail)
        wrong = differ(labels, nodes[place]["example"], labels, example, trees.tolerance)
        if not wrong or squared <= trees.resolution:
            continue
        if trials == _TRIALS or size == len(nodes):
            break
        trials += 1
        attach(trees, size, example, place, np.inf, False)
        gain = 0.0
        for at, row in enumerate(judges):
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


def first_level(
    base: BoundaryTrees, rows: Ints, regression: bool, rng: np.random.Generator
) -> BoundaryTrees:
    """A tree of the most typical of `rows`: one for each class, or each cell of the embedding."""
    vectors, labels = base.vectors[rows], base.labels[rows]
    if regression:
        cells = np.clip(len(rows) // _ROWS_PER_CELL, 2, max(2, base.max_children * 4 // 5))
        groups = clustering(vectors, int(cells), rng)(vectors)
        # A node answers with its own label, so that matters more than where in its cell it lies.
        scores: Floats = eccentricity(vectors, groups)
        scores += 10 * eccentricity(labels / spread(labels), groups)
    else:
        groups = labels[:, 0].astype(np.int64)
        scores = eccentricity(vectors, groups)
    return crown(base, rows[least_of_each(scores, groups)])


def select(
    base: BoundaryTrees, rows: Ints, regression: bool, rng: np.random.Generator
) -> BoundaryTrees:
    """One tree, chosen among `rows` of the examples of `base`."""
    tree = first_level(base, rows, regression, rng)
    judges = rng.permutation(rows)[:_JUDGES]
    nodes = np.concatenate([tree.nodes, np.zeros(_TRIALS, tree.nodes.dtype)])
    scales = spread(base.labels) if regression else np.empty(0)
    return join(base, [nodes[: _select(tree._replace(nodes=nodes), judges, scales)]])


def spread(labels: Floats) -> Floats:
    """(targets,) standard deviations, with 1 for a constant."""
    deviations = labels.std(axis=0)
    return np.where(deviations > 0, deviations, 1.0)
