"""The walk from a root to the node that answers a query, and what a batch of walks found."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.distance import squared_distance
from softwood.boundary.trees import NONE, BoundaryTrees

COMPARED = np.dtype([("node", np.int32), ("squared", np.float32)])
"""A trail lists the candidates of one walk. It needs room for as many as the tree has nodes."""

# Below this much work (rows x trees x dimensions) a thread costs more to start than it saves.
_WORK_PER_THREAD = 32_768
_FAR = 1e30
_UNMET: Any = np.float32(np.inf)  # a float64 would widen every distance that it meets


class Found(NamedTuple):
    """Where a batch of queries ended."""

    nodes: Ints  # (rows, trees): the node that answers; NONE in an empty tree
    distances: Floats  # (rows, trees)
    gaps: Floats  # (rows, classes): how much further each class's nearest compared node is


@kernel(inline=True)
def answering_node(nodes: Array, size: int, place: int, squared: float) -> int:
    """The node that answers at `place` for a query so far away: its newest twin, or itself."""
    twin: int = nodes[place]["twin"]
    while size <= twin < NONE:
        twin = nodes[twin]["sibling"]
    return twin if twin != NONE and squared <= nodes[twin]["guard"] else place


@kernel()
def walk(
    trees: BoundaryTrees, size: int, root: int, queries: Floats, row: int, trail: Array
) -> tuple[int, float, int]:
    """Walk queries[row] down from `root`, among the first `size` nodes.

    Returns the place where it stops, the squared distance to it, and the length of the trail.
    """
    nodes, vectors = trees.nodes, trees.vectors
    place = root
    here = squared_distance(vectors, nodes[place]["example"], queries, row)
    trail[0]["node"], trail[0]["squared"] = place, here
    length = 1
    while True:
        best, least, unguarded = NONE, _UNMET, 0
        child = nodes[place]["child"]
        while child < size:
            node = nodes[child]
            squared = squared_distance(vectors, node["example"], queries, row)
            if squared <= node["guard"]:
                trail[length]["node"], trail[length]["squared"] = child, squared
                length += 1
                unguarded += node["guard"] == np.inf
                if squared < least:
                    best, least = child, squared
            child = node["sibling"]
        # A full node still answers for its own example, which needs no room for a child.
        may_stop = unguarded < trees.max_children or here <= trees.resolution
        if best == NONE or (may_stop and here < least):
            return place, here, length
        place, here = best, least


@kernel()
def _find(
    trees: BoundaryTrees, queries: Floats, found: Ints, distances: Floats, gaps: Floats
) -> None:
    nodes, labels, size = trees.nodes, trees.labels, trees.size
    trail = np.empty(size, COMPARED)
    classes = gaps.shape[1]
    nearest = np.empty(classes, np.float32)
    standing = np.sum(trees.roots != NONE)
    # One tree at a time, so that its upper levels stay in the cache.
    for tree, root in enumerate(trees.roots):
        if root == NONE:
            found[:, tree], distances[:, tree] = NONE, np.inf
            continue
        for row in range(len(queries)):
            place, squared, length = walk(trees, size, root, queries, row, trail)
            distance = np.sqrt(squared)
            found[row, tree], distances[row, tree] = (
                answering_node(nodes, size, place, squared),
                distance,
            )
            if classes == 0:
                continue
            nearest[:] = np.inf
            furthest = squared
            for step in range(length):
                other = trail[step]["squared"]
                node = answering_node(nodes, size, trail[step]["node"], other)
                code = int(labels[nodes[node]["example"], 0])
                nearest[code] = min(nearest[code], other)
                furthest = max(furthest, other)
            # A class that the walk never met counts as twice as far as all that it did meet.
            for code in range(classes):
                gap = np.sqrt(min(nearest[code], 4 * furthest)) - distance
                gaps[row, code] += (_FAR if furthest == 0 < nearest[code] else gap) / standing


def in_parallel(job: Callable[..., None], arrays: list[Array], effort: int, threads: int) -> None:
    """Share the rows of `arrays`, the queries first, among threads. `effort` counts walks a row."""
    queries = arrays[0]
    threads = min(threads, len(queries), queries.size * effort // _WORK_PER_THREAD)
    if threads <= 1:
        job(*arrays)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, *(np.array_split(array, threads) for array in arrays)))


def find(trees: BoundaryTrees, queries: Floats, classes: int = 0, threads: int = 1) -> Found:
    """Walk every query down every tree, on up to `threads` threads."""
    rows, count = len(queries), len(trees.roots)
    found = Found(
        np.empty((rows, count), np.int64), np.empty((rows, count)), np.zeros((rows, classes))
    )
    in_parallel(partial(_find, trees), [queries, *found], count, threads)
    return found


@kernel()
def vote(trees: BoundaryTrees, found: Ints, distances: Floats, classes: int) -> Floats:
    """Each row's label, (rows, targets): the trees' answers weighted by 1 / distance.

    With `classes` that is the heaviest class's code, and with none the mean. NaN without any tree.
    """
    nodes, labels = trees.nodes, trees.labels
    answers = np.full((len(found), labels.shape[1]), np.nan)
    tally = np.zeros(classes)
    for row in range(len(found)):
        total = heaviest = 0.0
        for tree in range(found.shape[1]):
            if found[row, tree] == NONE:
                continue
            example = nodes[found[row, tree]]["example"]
            weight = 1 / (distances[row, tree] + 1e-12)
            if classes:
                code = int(labels[example, 0])
                tally[code] += weight
                if tally[code] > heaviest:
                    heaviest, answers[row, 0] = tally[code], code
                continue
            # A running mean, so that trees that agree give back exactly their label.
            for target in range(labels.shape[1]):
                mean = answers[row, target] if total else labels[example, target]
                share = weight / (total + weight)
                answers[row, target] = mean + share * (labels[example, target] - mean)
            total += weight
        tally[:] = 0
    return answers


@kernel()
def trails(trees: BoundaryTrees, root: int, queries: Floats) -> tuple[Ints, Array]:
    """For a small tree: where each walk stops, and the (rows, nodes) mask of what it compared."""
    trail = np.empty(trees.size, COMPARED)
    places = np.empty(len(queries), np.int64)
    compared = np.zeros((len(queries), trees.size), np.bool_)
    for row in range(len(queries)):
        places[row], _, length = walk(trees, trees.size, root, queries, row, trail)
        for step in range(length):
            compared[row, trail[step]["node"]] = True
    return places, compared
