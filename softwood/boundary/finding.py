"""Walking a batch of queries down the trees, as prediction does.

It takes the same steps as `walk.walk`, by which trees grow, and sums distances in the same order.
It is written for LLVM directly, so that a server that only predicts never loads numba.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.trees import NODE, NONE, BoundaryTrees
from softwood.jit import DOUBLE, FLOAT, INT, INT32, LANES, VECTOR, Code, Value
from softwood.machine_code import Written, machine_code

# Below this much work (rows x trees x dimensions) a thread costs more to start than it saves.
_WORK_PER_THREAD = 32_768
_FAR = 1e30


class Found(NamedTuple):
    """Where a batch of queries ended."""

    nodes: Ints  # (rows, trees): the node that answers; NONE in an empty tree
    distances: Floats  # (rows, trees)
    gaps: Floats  # (rows, classes): how much further each class's nearest compared node is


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


def _find(trees: BoundaryTrees, queries: Floats, nodes: Ints, far: Floats, gaps: Floats) -> None:
    (rows, width), classes, roots = queries.shape, gaps.shape[1], trees.roots.tolist()
    if width != trees.vectors.shape[1]:
        raise ValueError(f"a query has {trees.vectors.shape[1]} numbers, not {width}")
    arrays = [
        np.ascontiguousarray(trees.nodes, NODE),
        np.ascontiguousarray(trees.vectors, np.float32),
        np.ascontiguousarray(trees.labels, np.float64),
        np.ascontiguousarray(queries, np.float32),
        np.array([trees.resolution, len(roots) - roots.count(NONE)], np.float64),
        *(np.empty(classes), nodes, far, gaps),
    ]
    sizes = rows, width, classes, len(roots), trees.size, trees.max_children
    run = partial(_compiled(), *map(id, arrays), *sizes)
    # One tree at a time, so that its upper levels stay in the cache.
    for tree, root in enumerate(roots):
        if root == NONE:
            nodes[:, tree], far[:, tree] = NONE, np.inf
        else:
            run(tree, root)


@cache
def _compiled() -> Callable[..., None]:
    return machine_code(_written)


def _written() -> Written:
    return _Writer().code.written()


class _Writer:
    """Its methods run once, and write the instructions that then run for each row."""

    def __init__(self) -> None:
        self.code = code = Code(17, exact=True)
        nodes, vectors, labels, queries, given, nearest, found, far, gaps, *sizes = code.arguments
        rows, self._width, self._classes, trees, self._size, self._most, tree, root = sizes
        self._links, self._guards = code.array(nodes, INT32), code.array(nodes, FLOAT)
        self._vectors, self._queries = code.array(vectors, FLOAT), code.array(queries, FLOAT)
        self._labels, self._gaps = code.array(labels, DOUBLE), code.array(gaps, DOUBLE)
        self._resolution, self._standing = (code.array(given, DOUBLE)[at] for at in (0, 1))
        self._nearest = code.array(nearest, DOUBLE)
        self._zero, self._one, self._none = map(code.constant, (0, 1, NONE))

        def answer(row: Value) -> None:
            unmet = code.constant(np.inf, DOUBLE)
            code.loop(self._classes, 1, lambda at: self._nearest.__setitem__(at, unmet))
            place, squared, furthest = self._walk(root, row)
            distance = squared.root().cast(DOUBLE)
            code.array(found, INT)[row * trees + tree] = self._answering(place, squared)
            code.array(far, DOUBLE)[row * trees + tree] = distance
            code.loop(self._classes, 1, partial(self._add_gap, row, distance, furthest))

        code.loop(rows, 1, answer)

    def _walk(self, root: Value, row: Value) -> list[Value]:
        """The place where it stops, and the squared distances to it and to the furthest met."""
        code, zero, one, unmet = self.code, self._zero, self._one, self.code.constant(np.inf, FLOAT)

        def compare(
            child: Value, best: Value, least: Value, free: Value, far: Value
        ) -> list[Value]:
            squared, guard = self._squared(child, row), self._guards[_field(child, "guard")]
            counted = squared.where("<=", guard, squared, unmet)
            self._meet(child, counted)
            return [
                self._link(child, "sibling"),
                counted.where("<", least, child, best),
                counted.where("<", least, counted, least),
                free + guard.where("==", unmet, one, zero),
                squared.where("<=", guard, squared.where(">", far, squared, far), far),
            ]

        def step(place: Value, _: Value, here: Value, far: Value) -> list[Value]:
            first = self._link(place, "child")
            _, best, least, free, far = code.below(
                self._size, compare, first, self._none, unmet, zero, far
            )
            # A full node still answers for its own example, which needs no room for a child.
            on_it = here.cast(DOUBLE).where("<=", self._resolution, one, zero)
            stays = free.where("<", self._most, one, on_it) * here.where("<", least, one, zero)
            onward = stays.where("==", 1, self._none, best)
            return [onward, place, onward.where("==", NONE, here, least), far]

        squared = self._squared(root, row)
        self._meet(root, squared)
        return code.below(self._none, step, root, root, squared, squared)[1:]

    def _meet(self, node: Value, squared: Value) -> None:
        """Note a compared node under its class, if there are classes."""

        def note(_: Value) -> None:
            example = self._link(self._answering(node, squared), "example")
            at, wide = self._labels[example].cast(INT), squared.cast(DOUBLE)
            self._nearest[at] = wide.where("<", self._nearest[at], wide, self._nearest[at])

        self.code.loop(self._classes.where(">", 0, self._one, self._zero), 1, note)

    def _add_gap(self, row: Value, distance: Value, furthest: Value, at: Value) -> None:
        # A class that the walk never met counts as twice as far as all that it did meet.
        nearest, most = self._nearest[at], furthest.cast(DOUBLE) * 4
        gap = nearest.where("<", most, nearest, most).root() - distance
        gap = most.where("==", 0, nearest.where(">", 0, gap.like(_FAR), gap), gap)
        at = row * self._classes + at
        self._gaps[at] = self._gaps[at] + gap / self._standing

    def _answering(self, place: Value, squared: Value) -> Value:
        """As `walk.answering_node`."""

        def unborn(twin: Value) -> list[Value]:
            """Below NONE only for a twin of a later revision."""
            return [twin.where("<", self._size, self._none, twin), twin]

        def older(twin: Value, _: Value) -> list[Value]:
            return unborn(self._link(twin, "sibling"))

        _, twin = self.code.below(self._none, older, *unborn(self._link(place, "twin")))
        twin = twin.where("==", NONE, place, twin)
        return squared.where("<=", self._guards[_field(twin, "guard")], twin, place)

    def _squared(self, node: Value, row: Value) -> Value:
        """As `distance.squared_distance`."""
        code, width, vectors, queries = self.code, self._width, self._vectors, self._queries
        one, other, whole = self._link(node, "example") * width, row * width, width / LANES * LANES

        def block(at: Value, sums: Value) -> list[Value]:
            apart = vectors.vector(one + at) - queries.vector(other + at)
            return [sums + apart * apart]

        def single(at: Value, total: Value) -> list[Value]:
            apart = vectors[one + whole + at] - queries[other + whole + at]
            return [total + apart * apart]

        [sums] = code.loop(whole, LANES, block, code.constant(0, VECTOR))
        return code.loop(width - whole, 1, single, sums.folded(Value.__add__))[0]

    def _link(self, node: Value, name: str) -> Value:
        return self._links[_field(node, name)].cast(INT)


def _field(node: Value, name: str) -> Value:
    """Its position among the nodes' words of four bytes."""
    return node * (NODE.itemsize // 4) + (NODE.names or ()).index(name)
