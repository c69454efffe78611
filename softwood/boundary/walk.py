"""Querying boundary trees: the walk from a root, the trees' vote, and the nearest examples."""

import heapq
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.trees import NONE, BoundaryTrees, differ, squared_distance
from softwood.runtime import in_parallel

COMPARED = np.dtype([("node", np.int32), ("squared", np.float32)])
"""A trail lists the candidates of one walk. It needs room for as many as the tree has nodes."""

_INFINITY: Any = np.float32(np.inf)  # a float64 would widen every distance that it meets
_FAR = 1e30
# Below this much work (rows x trees x dimensions) a thread costs more to start than it saves.
_WORK_PER_THREAD = 32_768
# Bounds on the log odds against the predicted class: it ranks first, and no class is impossible.
_LEAST_MARGIN, _MOST_MARGIN = 1e-4, 30.0


class Found(NamedTuple):
    """Where the walks of a batch of queries ended."""

    nodes: Ints  # (rows, trees): the node that answers; NONE in an empty tree
    distances: Floats  # (rows, trees)
    to_classes: Floats  # (rows, classes): how far the nearest node is that any walk compared


@kernel(inline=True)
def answering_node(nodes: Array, size: int, place: int, squared: float) -> int:
    """The node that answers at `place` for a query so far away: its newest twin, or itself."""
    twin: int = nodes[place]["twin"]
    while size <= twin < NONE:
        twin = nodes[twin]["sibling"]
    return twin if twin != NONE and squared <= nodes[twin]["guard"] else place


@kernel(inline=True)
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
        best, least, unguarded = NONE, _INFINITY, 0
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


def find(trees: BoundaryTrees, queries: Floats, classes: int = 0, threads: int = 1) -> Found:
    """Walk every query down every tree, on up to `threads` threads."""
    (rows, width), count = queries.shape, len(trees.roots)
    if width != trees.vectors.shape[1]:
        raise ValueError(f"a query has {trees.vectors.shape[1]} numbers, not {width}")
    found = Found(
        np.empty((rows, count), np.int64), np.empty((rows, count)), np.full((rows, classes), _FAR)
    )
    queries = np.ascontiguousarray(queries, np.float32)
    in_parallel(partial(_find, trees), [queries, *found], _useful_threads(queries, count, threads))
    return found


@kernel()
def _find(
    trees: BoundaryTrees, queries: Floats, found: Ints, distances: Floats, to_classes: Floats
) -> None:
    nodes, size, classes = trees.nodes, trees.size, to_classes.shape[1]
    trail, nearest = np.empty(size, COMPARED), np.empty(classes)
    # One tree at a time, so that its upper levels stay in the processor's cache.
    for tree, root in enumerate(trees.roots):
        for row in range(len(queries)):
            if root == NONE:
                found[row, tree], distances[row, tree] = NONE, np.inf
                continue
            place, squared, length = walk(trees, size, root, queries, row, trail)
            found[row, tree] = answering_node(nodes, size, place, squared)
            distances[row, tree] = np.sqrt(squared)
            if not classes:
                continue
            nearest[:], furthest = np.inf, 0.0
            for step in range(length):
                squared = trail[step]["squared"]
                node = answering_node(nodes, size, trail[step]["node"], squared)
                code = int(trees.labels[nodes[node]["example"], 0])
                nearest[code], furthest = min(nearest[code], squared), max(furthest, squared)
            for code in range(classes):
                # A class that the walk never met counts as twice as far as all that it did meet.
                if furthest > 0 or nearest[code] == 0:
                    distance = np.sqrt(min(nearest[code], 4 * furthest))
                    to_classes[row, code] = min(to_classes[row, code], distance)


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


def probabilities(to_classes: Floats, chosen: Ints, temperature: float) -> Floats:
    """(rows, classes) float32: a softmax of how much further than the nearest class each is.

    The chosen class counts as the nearest, also where the trees outvote a nearer one.
    """
    winners = np.arange(len(to_classes)), chosen
    odds = (to_classes.min(axis=1, keepdims=True) - to_classes) / temperature
    np.maximum(np.minimum(odds, -_LEAST_MARGIN, out=odds), -_MOST_MARGIN, out=odds)
    odds[winners] = 0
    np.exp(odds, out=odds)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def unusualness(nearest: Floats, usual: Floats) -> Floats:
    """The percentage of the sorted `usual` distances that are below each of `nearest`."""
    return (usual.searchsorted(nearest) * 100 / len(usual)).astype(np.float32)


@kernel()
def _nearest_places(
    trees: BoundaryTrees, root: int, queries: Floats, row: int, breadth: int
) -> list[tuple[float, int]]:
    """Up to `breadth` pairs of (-squared distance, place) in one tree.

    The search opens the nearest unopened node for as long as that is among the `breadth` best.
    """
    nodes = trees.nodes
    squared: float = np.float64(
        squared_distance(trees.vectors, nodes[root]["example"], queries, row)
    )
    unopened, best = [(squared, root)], [(-squared, root)]
    while unopened:
        squared, place = heapq.heappop(unopened)
        if squared > -best[0][0]:
            break
        child: Any = np.int64(nodes[place]["child"])
        while child < trees.size:
            example = nodes[child]["example"]
            squared = np.float64(squared_distance(trees.vectors, example, queries, row))
            if len(best) < breadth or squared < -best[0][0]:
                heapq.heappush(unopened, (squared, child))
                heapq.heappush(best, (-squared, child))
                if len(best) > breadth:
                    heapq.heappop(best)
            child = np.int64(nodes[child]["sibling"])
    return best


@kernel()
def _search(
    trees: BoundaryTrees, breadth: int, queries: Floats, found: Ints, distances: Floats
) -> None:
    nodes, labels, k = trees.nodes, trees.labels, found.shape[1]
    given_for = np.zeros(trees.examples, np.int64)  # the last row, from 1, to get each example
    for row in range(len(queries)):
        places = [(np.inf, NONE)]
        for root in trees.roots:
            if root != NONE:
                for negated, place in _nearest_places(trees, root, queries, row, breadth):
                    heapq.heappush(places, (-negated, place))
        count = 0
        while count < k and len(places) > 1:
            squared, place = heapq.heappop(places)
            node = answering_node(nodes, trees.size, place, 0.0)
            newest = nodes[node]["example"]
            while count < k:
                example = nodes[node]["example"]
                if differ(labels, example, labels, newest, trees.tolerance):
                    break
                if given_for[example] != row + 1:
                    given_for[example] = row + 1
                    found[row, count], distances[row, count] = node, np.sqrt(squared)
                    count += 1
                if node == place:
                    break
                node = nodes[node]["sibling"] if nodes[node]["sibling"] != NONE else place


def nearest_nodes(
    trees: BoundaryTrees, queries: Floats, k: int, breadth: int, threads: int
) -> tuple[Ints, Floats]:
    """Nodes of distinct examples and their distances, each (rows, at most k), nearest first.

    Where too few are found, the rest are NONE. A superseded label is never given.
    """
    k, breadth = min(int(k), trees.examples), min(int(max(breadth, k)), trees.size)
    found, distances = np.full((len(queries), k), NONE, np.int64), np.zeros((len(queries), k))
    threads = _useful_threads(queries, len(trees.roots) * breadth, threads)
    in_parallel(partial(_search, trees, breadth), [queries, found, distances], threads)
    return found, distances


def _useful_threads(queries: Floats, walks_per_row: int, threads: int) -> int:
    return min(threads, len(queries), queries.size * walks_per_row // _WORK_PER_THREAD)
