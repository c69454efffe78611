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


class Memory(NamedTuple):
    """Training rows that taught nodes must keep clear of. With none, nodes are not guarded."""

    vectors: Floats  # (rows, dimensions)
    labels: Floats  # (rows, targets)


@kernel()
def squared_radius(
    trees: Trees, size: int, memory: Memory, example: int, classified: bool, trail: Array
) -> float:
    """The guard for a new node that holds `example`, whose walk left `trail`.

    Rows at the example's own place do not hold it back: it supersedes them.
    """
    nodes, labels, tolerance = trees.nodes, trees.labels, trees.tolerance
    nearest = np.inf
    wide = classified
    for row in range(len(memory.vectors)):
        wide = wide and memory.labels[row, 0] != labels[example, 0]
        squared = squared_distance(memory.vectors, row, trees.vectors, example)
        near = trees.resolution < squared < nearest
        if near and differ(memory.labels, row, labels, example, tolerance):
            nearest = squared
    # Where no training row has been, as among a new class, only earlier lessons can hold it back.
    for step in trail:
        node = nodes[speaker(nodes, size, step["node"], step["squared"])]
        taught = node["guard"] < np.inf and step["squared"] > trees.resolution
        if taught and differ(labels, node["example"], labels, example, tolerance):
            nearest = min(nearest, step["squared"])
    # The floor keeps the example's own row inside, however its embedding is rounded next time.
    return max(nearest * (1.0 if wide else TIGHT * TIGHT), 16 * trees.resolution)
