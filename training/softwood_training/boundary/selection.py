"""Growing a small tree, by keeping only those examples that lower its error on other rows.

The plain rule keeps every row that the tree gets wrong, and on a learned embedding those are the
least typical rows of all. Each then claims ground from its neighbours.
"""

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.growth import join
from softwood.boundary.trees import NONE, BoundaryTrees, attach, differ, link
from softwood.boundary.walk import COMPARED, walk
from softwood_training.boundary.prototypes import clustering, crown, eccentricity, least_of_each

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
