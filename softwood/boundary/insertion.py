"""The published way to teach: a lesson becomes a node of each tree that answers it wrongly."""

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.trees import NONE, BoundaryTrees, attach, differ, with_room
from softwood.boundary.walk import COMPARED, answering_node, walk

_NO_ROOM = -1


@kernel()
def _insert(
    trees: BoundaryTrees, queries: Floats, labels: Floats, batches: Ints, keep: Array, stayed: Ints
) -> tuple[int, int]:
    """Returns the new numbers of examples and nodes, or _NO_ROOM."""
    nodes, roots = trees.nodes, trees.roots
    examples, size = trees.examples, trees.size
    trail = np.empty(len(nodes), COMPARED)
    example_of = np.full(len(queries), NONE)
    start = 0
    for end in range(1, len(queries) + 1):
        if end < len(queries) and batches[end] == batches[start]:
            continue
        for tree in range(len(roots)):
            # A later row can divert an earlier one, so go round until a round inserts nothing.
            first, before = size, -1
            while size != before:
                is_first_round, before = size == first, size
                for row in range(start, end):
                    place, is_twin = NONE, False
                    if roots[tree] != NONE:
                        place, squared, _ = walk(trees, size, roots[tree], queries, row, trail)
                        answer = nodes[answering_node(nodes, size, place, squared)]["example"]
                        wrong = differ(trees.labels, answer, labels, row, trees.tolerance)
                        is_twin = squared <= trees.resolution
                        if is_twin and answer >= trees.examples:
                            # Of two lessons on one row, the later stands.
                            wrong &= stayed[answer - trees.examples] < row
                        if not (wrong or (keep[row] and is_first_round)):
                            continue
                    if size == len(nodes) or examples == len(trees.vectors):
                        return _NO_ROOM, _NO_ROOM
                    if example_of[row] == NONE:
                        example_of[row], stayed[examples - trees.examples] = examples, row
                        for column in range(queries.shape[1]):
                            trees.vectors[examples, column] = queries[row, column]
                        for target in range(labels.shape[1]):
                            trees.labels[examples, target] = labels[row, target]
                        examples += 1
                    if place == NONE:
                        roots[tree] = size
                    attach(trees, size, example_of[row], place, np.inf, is_twin)
                    size += 1
        start = end
    return examples, size


def insert(
    trees: BoundaryTrees,
    vectors: Floats,
    labels: Floats,
    batches: Ints,
    keep: Array,
    in_place: bool,
) -> tuple[BoundaryTrees, Ints]:
    """The trees after these lessons, and the lesson that each new example came from.

    `trees` itself still reads as it did. `keep` marks lessons that stay even if answered rightly.
    `in_place` says that the spare ends of the arrays are free to use: nothing has grown into them.
    """
    lessons, count = len(vectors), len(trees.roots)
    # Copies, because an array that is read-only or strided would be compiled for anew.
    vectors, labels = np.array(vectors, order="C"), np.array(labels, order="C")
    spare_examples, spare_nodes = len(trees.vectors) - trees.examples, len(trees.nodes) - trees.size
    # Memory that is never written costs nothing, so room is made for every lesson to stay.
    room = max(trees.size, lessons * count) + 1
    target = trees._replace(roots=trees.roots.copy())
    while True:
        if not (in_place and spare_examples > lessons and spare_nodes >= lessons * count):
            target = with_room(trees, 2 * (trees.examples + lessons) + 1, trees.size + 2 * room)
        stayed = np.empty(lessons, np.int64)
        examples, size = _insert(target, vectors, labels, batches, keep, stayed)
        if size != _NO_ROOM:
            return target._replace(examples=examples, size=size), stayed[
                : examples - trees.examples
            ]
        in_place, room = False, 2 * room
