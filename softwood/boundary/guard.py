"""How far a taught node may reach, so that one wrong lesson cannot spoil a small tree."""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, kernel
from softwood.boundary.distance import squared_distance
from softwood.boundary.trees import Trees, differ
from softwood.boundary.walk import speaker

TIGHT = 0.7
"""A node of a trained class reaches this share of the way to the nearest row of another label.
One of a new class has more ground to cover, and reaches all the way."""

RECENT = 2000
"""A node also keeps clear of this many lessons before its own, inserted or not. All of them would
make the time to replay a history grow as its square."""


class Memory(NamedTuple):
    """Rows that taught nodes must keep clear of."""

    vectors: Floats  # (rows, dimensions)
    labels: Floats  # (rows, targets)

    def last(self, rows: int) -> "Memory":
        return Memory(*(each[max(0, len(each) - rows) :].copy() for each in self))


@kernel()
def _nearest_rival(trees: Trees, memory: Memory, example: int) -> float:
    """The squared distance to the nearest row of another label, away from the example's place."""
    nearest = np.inf
    for row in range(len(memory.vectors)):
        squared = squared_distance(memory.vectors, row, trees.vectors, example)
        near = trees.resolution < squared < nearest
        if near and differ(memory.labels, row, trees.labels, example, trees.tolerance):
            nearest = squared
    return nearest


@kernel()
def squared_radius(
    trees: Trees,
    size: int,
    memory: Memory,
    recent: Memory,
    example: int,
    classified: bool,
    trail: Array,
) -> float:
    """The guard for a new node that holds `example`, whose walk left `trail`.

    Rows at the example's own place do not hold it back: it supersedes them. Without training rows
    in `memory`, nodes are not guarded.
    """
    nodes, labels, tolerance = trees.nodes, trees.labels, trees.tolerance
    if not len(memory.vectors):
        return np.inf
    wide = classified
    for label in memory.labels[:, 0]:
        if not (wide := wide and label != labels[example, 0]):
            break
    nearest = min(_nearest_rival(trees, memory, example), _nearest_rival(trees, recent, example))
    # Taught nodes that cover the example hold it back too, however old they are.
    for step in trail:
        node = nodes[speaker(nodes, size, step["node"], step["squared"])]
        taught = node["guard"] < np.inf and step["squared"] > trees.resolution
        if taught and differ(labels, node["example"], labels, example, tolerance):
            nearest = min(nearest, step["squared"])
    # The floor keeps the example's own row inside, however its embedding is rounded next time.
    return max(nearest * (1.0 if wide else TIGHT * TIGHT), 16 * trees.resolution)
