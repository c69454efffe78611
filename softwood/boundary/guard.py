"""How far a taught node may reach, so that one wrong lesson cannot spoil a small tree."""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, kernel
from softwood.boundary.distance import squared_distance
from softwood.boundary.trees import Trees, differ
from softwood.boundary.walk import speaker

TIGHT = 0.75
"""A node of a trained class reaches this share of the way to the nearest row of another label."""
WIDE = 3
"""A node of a new class has more ground to cover: it reaches to the third nearest such row."""


class Memory(NamedTuple):
    """Training rows that taught nodes must keep clear of. With none, nodes are not guarded."""

    vectors: Floats  # (rows, dimensions)
    labels: Floats  # (rows, targets)


@kernel()
def _note(nearest: Floats, squared: float) -> None:
    """Keep the smallest distances in order."""
    for rank in range(len(nearest)):
        if squared < nearest[rank]:
            nearest[rank], squared = squared, nearest[rank]


@kernel()
def squared_radius(
    trees: Trees, size: int, memory: Memory, example: int, wide: bool, trail: Array
) -> float:
    """The guard for a new node that holds `example`, whose walk left `trail`.

    Rows at the example's own place do not hold it back: it supersedes them.
    """
    nodes, labels, tolerance = trees.nodes, trees.labels, trees.tolerance
    nearest = np.full(WIDE, np.inf)
    for row in range(len(memory.vectors)):
        squared = squared_distance(memory.vectors, row, trees.vectors, example)
        near = trees.resolution < squared < nearest[-1]
        if near and differ(memory.labels, row, labels, example, tolerance):
            _note(nearest, squared)
    # Where no training row has been, as among a new class, only earlier lessons can hold it back.
    for step in trail:
        node = nodes[speaker(nodes, size, step["node"], step["squared"])]
        taught = node["guard"] < np.inf and step["squared"] > trees.resolution
        if taught and differ(labels, node["example"], labels, example, tolerance):
            _note(nearest, step["squared"])
    rank = WIDE - 1 if wide else 0
    while rank > 0 and nearest[rank] == np.inf:
        rank -= 1
    # The floor keeps the example's own row inside, however its embedding is rounded next time.
    radius: float = max(nearest[rank] * (1.0 if wide else TIGHT * TIGHT), 16 * trees.resolution)
    return radius
