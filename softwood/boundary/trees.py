"""Boundary trees as flat arrays that only ever grow at the end.

Successive revisions of a model share these arrays. Each knows how many nodes it has (`size`) and
reads a link to any later node as no link, so a writer can append while readers walk.

A node is one example in one tree. An example that falls on the very place of a node does not
become a place of its own: it is a *twin*, which answers instead of that node. So teaching one row
again and again makes no walk longer.

A node with a finite *guard* answers only within that distance. Only format 1 has such nodes.
"""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel, release_fence
from softwood.simd import LANES, filled, load, total

NONE = np.iinfo(np.int32).max
"""No node. It is above every size, so one comparison also rules out nodes of later revisions."""

STORED_FIELDS = ("example", "parent", "guard", "is_twin")
NODE = np.dtype(
    [
        ("example", np.int32),
        ("parent", np.int32),  # always an earlier node; NONE for a root
        ("guard", np.float32),  # the squared radius within which it is a candidate; may be inf
        ("is_twin", np.int32),
        ("child", np.int32),  # the oldest
        ("sibling", np.int32),  # the next younger; of a twin, the next older
        ("twin", np.int32),  # the newest twin
    ]
)


class BoundaryTrees(NamedTuple):
    """One tree or a forest. The arrays may be longer than `examples` and `size`."""

    vectors: Floats  # (examples, dimensions)
    labels: Floats  # (examples, targets); a class is its code, in one column
    nodes: Array  # (size,) of NODE
    roots: Ints  # (trees,); NONE for a tree that has lost all its nodes
    examples: int
    size: int
    max_children: int
    tolerance: Floats  # (targets,): labels no further apart than this agree; 0 for classes
    resolution: float  # vectors no further apart than this, squared, are the same place


@kernel()
def attach(
    trees: BoundaryTrees, new: int, example: int, parent: int, guard: float, is_twin: bool
) -> None:
    """Write node `new`, which must be the next free one, and link it in."""
    nodes = trees.nodes
    node = nodes[new]
    node["example"], node["parent"] = example, parent
    node["guard"], node["is_twin"] = guard, is_twin
    node["child"] = node["sibling"] = node["twin"] = NONE
    if is_twin:
        node["sibling"] = nodes[parent]["twin"]
        # Readers of earlier revisions pass through this record on their way to older twins.
        release_fence()
        nodes[parent]["twin"] = new
        return
    if parent == NONE:
        return
    last = nodes[parent]["child"]
    if last == NONE:
        nodes[parent]["child"] = new
        return
    while nodes[last]["sibling"] != NONE:
        last = nodes[last]["sibling"]
    nodes[last]["sibling"] = new


@kernel()
def link(nodes: Array) -> None:
    """Fill in the links of nodes that have only their STORED_FIELDS."""
    for node in nodes:
        node["child"] = node["sibling"] = node["twin"] = NONE
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node["parent"] != NONE and not node["is_twin"]:
            node["sibling"] = nodes[node["parent"]]["child"]
            nodes[node["parent"]]["child"] = index
    for index, node in enumerate(nodes):
        if node["is_twin"]:
            node["sibling"] = nodes[node["parent"]]["twin"]
            nodes[node["parent"]]["twin"] = index


@kernel()
def tree_of_each(nodes: Array, roots: Ints) -> Ints:
    """The tree that each node belongs to."""
    tree = np.empty(len(nodes), np.int64)
    for number, root in enumerate(roots):
        if root != NONE:
            tree[root] = number
    for index, node in enumerate(nodes):
        if node["parent"] != NONE:
            tree[index] = tree[node["parent"]]
    return tree


@kernel(inline=True)
def differ(a: Floats, i: int, b: Floats, j: int, tolerance: Floats) -> bool:
    """Whether the labels a[i] and b[j] disagree."""
    apart = False
    for target in range(len(tolerance)):
        apart |= abs(a[i, target] - b[j, target]) > tolerance[target]
    return apart


def with_room(trees: BoundaryTrees, examples: int, nodes: int) -> BoundaryTrees:
    """A copy that shares nothing, in arrays of the given lengths."""

    def longer(array: Array, used: int, length: int) -> Array:
        copy = np.empty((length, *array.shape[1:]), array.dtype)
        copy[:used] = array[:used]
        return copy

    roomy = trees._replace(
        vectors=longer(trees.vectors, trees.examples, examples),
        labels=longer(trees.labels, trees.examples, examples),
        nodes=longer(trees.nodes, trees.size, nodes),
        roots=trees.roots.copy(),
    )
    link(roomy.nodes[: trees.size])
    return roomy


def compact(trees: BoundaryTrees) -> tuple[BoundaryTrees, Ints]:
    """Only the examples that nodes hold, in the nodes' order, and the former number of each."""
    nodes = trees.nodes[: trees.size].copy()
    held, firsts, inverse = np.unique(nodes["example"], return_index=True, return_inverse=True)
    order = firsts.argsort()
    kept, nodes["example"] = held[order].astype(np.int64), order.argsort()[inverse]
    link(nodes)
    smaller = trees._replace(
        vectors=trees.vectors[kept], labels=trees.labels[kept], nodes=nodes, examples=len(kept)
    )
    return smaller, kept


@kernel(inline=True)
def squared_distance(a: Floats, i: int, b: Floats, j: int) -> float:
    """The squared Euclidean distance between a[i] and b[j]. Both are C-contiguous float32.

    Replicas grow their trees separately and must agree on every comparison, so the result has the
    same bits on every processor: the order of the sum is fixed, and nothing is fused.
    """
    whole = a.shape[1] // LANES * LANES
    sums = filled(0)
    for column in range(0, whole, LANES):
        differences = load(a, i, column) - load(b, j, column)
        sums = sums + differences * differences
    squared: float = total(sums)
    for column in range(whole, a.shape[1]):
        difference = a[i, column] - b[j, column]
        squared += difference * difference
    return squared


@kernel()
def unit_length(vectors: Floats) -> Floats:
    """Scale each row to length 1, after which Euclidean distance ranks as cosine distance does."""
    scaled = np.zeros_like(vectors)
    for row in range(len(vectors)):
        length = np.sqrt(squared_distance(vectors, row, scaled, row))
        if length > 0:
            for column in range(vectors.shape[1]):
                scaled[row, column] = vectors[row, column] / length
    return scaled
