"""Growing trees from examples, and growing them again without some."""

from collections.abc import Sequence

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.trees import NODE, NONE, BoundaryTrees, attach, differ, link, tree_of_each
from softwood.boundary.walk import COMPARED, answering_node, walk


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
def _levels(nodes: Array) -> Ints:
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
    order = _levels(tree.nodes[: tree.size])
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
    uprooted = gone.copy()
    _mark_descendants(nodes, uprooted)
    parts = []
    for tree in range(len(trees.roots)):
        staying = (owners == tree) & ~uprooted
        stump = nodes[staying]
        stump["parent"][1:] = (np.cumsum(staying) - 1)[stump["parent"][1:]]
        rest = join(trees, [stump])
        orphans = nodes[(owners == tree) & uprooted & ~gone]
        guards = orphans["guard"].copy()
        regrown = grow(rest, orphans["example"], keep_all=True, guards=guards)
        parts.append(regrown.nodes)
    return join(trees, parts)
