"""The stored examples nearest to a query, by a best-first search of the trees."""

import heapq
from functools import partial
from typing import Any

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.boundary.distance import squared_distance
from softwood.boundary.finding import in_parallel
from softwood.boundary.trees import NONE, BoundaryTrees, differ
from softwood.boundary.walk import answering_node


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
    job = partial(_search, trees, breadth)
    in_parallel(job, [queries, found, distances], len(trees.roots) * breadth, threads)
    return found, distances
