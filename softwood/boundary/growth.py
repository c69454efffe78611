"""Changing boundary trees: growing them from examples, inserting lessons, removing examples."""

import hashlib
import json
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.trees import (
    NODE,
    NONE,
    STORED_FIELDS,
    BoundaryTrees,
    attach,
    compact,
    differ,
    link,
    tree_of_each,
    with_room,
)
from softwood.boundary.walk import COMPARED, answering_node, walk
from softwood.labels import ClassNames, TargetSchema, coded
from softwood.lessons.state import Lessons


def empty_tree(
    vectors: Floats, labels: Array, max_children: int, tolerance: Floats, resolution: float = 0.0
) -> BoundaryTrees:
    """One empty tree, over the examples that it may grow from."""
    return BoundaryTrees(
        vectors=np.ascontiguousarray(vectors, np.float32),
        labels=np.array(labels, np.float64, order="C").reshape(len(vectors), len(tolerance)),
        nodes=np.empty(0, NODE),
        roots=np.full(1, NONE, np.int64),
        examples=len(vectors),
        size=0,
        max_children=max_children,
        tolerance=np.array(tolerance, np.float64),
        resolution=resolution,
    )


def join(base: BoundaryTrees, parts: Sequence[Array]) -> BoundaryTrees:
    """A forest over the examples of `base`, from single trees' nodes, each numbered from 0."""
    sizes = np.array([len(part) for part in parts], np.int64)
    starts = np.cumsum(sizes) - sizes
    nodes = np.concatenate(parts)
    below = nodes["parent"] != NONE
    nodes["parent"][below] += np.repeat(starts, sizes)[below]
    link(nodes)
    return base._replace(nodes=nodes, roots=np.where(sizes > 0, starts, NONE), size=len(nodes))


@kernel()
def _insert(tree: BoundaryTrees, order: Ints, guards: Floats, keep_all: bool) -> int:
    """Offer examples to a single tree until its array of nodes is full. Returns the new size."""
    nodes, labels, size = tree.nodes, tree.labels, tree.size
    trail = np.empty(len(nodes), COMPARED)
    for position, example in enumerate(order):
        if size == len(nodes):
            break
        place, is_twin = NONE, False
        if size:
            place, squared, _ = walk(tree, size, 0, tree.vectors, example, trail)
            answer = nodes[answering_node(nodes, size, place, squared)]["example"]
            if not (keep_all or differ(labels, answer, labels, example, tree.tolerance)):
                continue
            is_twin = squared <= tree.resolution
        attach(tree, size, example, place, guards[position] if size else np.inf, is_twin)
        size += 1
    return size


def grow(
    tree: BoundaryTrees,
    order: Ints,
    *,
    keep_all: bool = False,
    room: int = NONE,
    guards: Floats | None = None,
) -> BoundaryTrees:
    """A single tree after the examples in `order` are offered to it, by the plain rule.

    An example stays where the tree's answer disagrees with its label, or always with `keep_all`.
    The tree stops growing after `room` new nodes.
    """
    nodes = np.concatenate([tree.nodes[: tree.size], np.empty(min(room, len(order)), NODE)])
    guards = np.full(len(order), np.inf, np.float32) if guards is None else guards
    size = _insert(tree._replace(nodes=nodes), np.array(order, np.int64), guards, keep_all)
    return join(tree, [nodes[:size]])


@kernel()
def _level_order(nodes: Array) -> Ints:
    order, count = np.zeros(len(nodes), np.int64), 1
    at = 0
    while at < count:
        child = nodes[order[at]]["child"]
        while child != NONE:
            order[count], count = child, count + 1
            child = nodes[child]["sibling"]
        at += 1
    for index, node in enumerate(nodes):
        if node["is_twin"]:
            order[count], count = index, count + 1
    return order


def breadth_first(tree: BoundaryTrees) -> Array:
    """A single tree's nodes, renumbered so that a walk finds siblings side by side in memory."""
    order = _level_order(tree.nodes[: tree.size])
    nodes = tree.nodes[order]
    nodes["parent"][1:] = order.argsort()[nodes["parent"][1:]]
    return nodes


@kernel()
def _mark_descendants(nodes: Array, marked: Array) -> None:
    for index, node in enumerate(nodes):
        if node["parent"] != NONE and marked[node["parent"]]:
            marked[index] = True


def remove(trees: BoundaryTrees, examples: Array) -> BoundaryTrees:
    """The trees without the marked examples, whose descendants are inserted again in order."""
    nodes = trees.nodes[: trees.size]
    owners = tree_of_each(nodes, trees.roots)
    gone = examples[nodes["example"]]
    detached = gone.copy()
    _mark_descendants(nodes, detached)
    parts = []
    for tree in range(len(trees.roots)):
        staying = (owners == tree) & ~detached
        stump = nodes[staying]
        stump["parent"][1:] = (np.cumsum(staying) - 1)[stump["parent"][1:]]
        rest = join(trees, [stump])
        orphans = nodes[(owners == tree) & detached & ~gone]
        guards = orphans["guard"].copy()
        regrown = grow(rest, orphans["example"], keep_all=True, guards=guards)
        parts.append(regrown.nodes)
    return join(trees, parts)


_NO_ROOM = -1


@kernel()
def _insert_lesson(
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
        examples, size = _insert_lesson(target, vectors, labels, batches, keep, stayed)
        if size != _NO_ROOM:
            added = examples - trees.examples
            return target._replace(examples=examples, size=size), stayed[:added]
        in_place, room = False, 2 * room


@dataclass(frozen=True, eq=False)
class Examples:
    """A model's trees, with the ids and rows of the examples that they hold.

    It never changes, as far as its readers can tell, though its successor shares its arrays.
    """

    trees: BoundaryTrees
    target_schema: TargetSchema
    """With the classes as they were trained or taught, whatever they are called now."""
    ids: list[str]
    """Like the trees' arrays, it may run on into later revisions."""
    rows: list[Any]
    """Likewise. Each is an array of values, a row fit for JSON, or None if it is not known."""
    # Taken for good by the first successor, which alone may grow into the arrays' spare ends.
    _ends: threading.Lock = field(default_factory=threading.Lock, init=False)

    @cached_property
    def digest(self) -> str:
        trees = self.trees
        nodes = [trees.nodes[name][: trees.size].view(np.int32) for name in STORED_FIELDS]
        arrays = trees.vectors[: trees.examples], trees.labels[: trees.examples], np.stack(nodes, 1)
        parts = [hashlib.sha256(each.tobytes()).digest() for each in arrays]
        classes = json.dumps(self.target_schema.classes).encode()
        return hashlib.sha256(b"".join([*parts, trees.roots.tobytes(), classes])).hexdigest()

    @cached_property
    def owners(self) -> Ints:
        """(nodes,) the tree that each belongs to."""
        return tree_of_each(self.trees.nodes[: self.trees.size], self.trees.roots)

    def inserting(self, lessons: Lessons, start: int, keep: Collection[str]) -> "Examples":
        """With the lessons from `start` on, by the published rule. Those in `keep` stay anyway."""
        new_ids, batches, records, given, new_rows = (each.array[start:] for each in lessons)
        if not len(records):
            return self
        labels, target_schema = coded(
            given.tolist(), self.target_schema, ClassNames(), self.target_schema.classes
        )
        kept = np.array([each in keep for each in new_ids])
        in_place, count = self._ends.acquire(blocking=False), self.trees.examples
        trees, stayed = insert(self.trees, records["embedding"], labels, batches, kept, in_place)
        ids, rows = (self.ids, self.rows) if in_place else (self.ids[:count], self.rows[:count])
        ids += new_ids[stayed].tolist()
        rows += new_rows[stayed].tolist()
        return Examples(trees, target_schema, ids, rows)

    def without(self, ids: Collection[str]) -> "Examples":
        """With these gone, and their descendants inserted again."""
        gone = np.array([each in ids for each in self.ids[: self.trees.examples]], dtype=bool)
        if not gone.any():
            return self
        trees, kept = compact(remove(self.trees, gone))
        ids, rows = ([each[at] for at in kept.tolist()] for each in (self.ids, self.rows))
        return replace(self, trees=trees, ids=ids, rows=rows)
