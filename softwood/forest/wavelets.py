"""A forest's trees, and its stochastic wavelet decomposition: its output as a sum over nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.errors import SettingError, quoted
from softwood.labels import TargetSchema

_LEAST_SHARE = 1e-6  # keeps logit(share) finite at a gate that always goes one way


@dataclass(frozen=True)
class Trees:
    """All nodes of all trees, in one numbering: first the gates, level by level, then the leaves.

    So a parent always comes before its children, and node `gates + i` is leaf `i`. A tree that
    was pruned away whole has a leaf as its root.
    """

    roots: Ints
    """(trees,) int64."""
    left: Ints
    """(gates,) int64."""
    right: Ints
    """(gates,) int64. A gate's probability is that of going here."""

    @classmethod
    def complete(cls, count: int, depth: int) -> "Trees":
        """Full trees. Each level lists all left children of the level above, then all right."""
        widths = count * 2 ** np.arange(depth)
        width = np.repeat(widths, widths)
        left = np.arange(len(width)) + width
        return cls(np.arange(count), left, left + width)

    @cached_property
    def gates(self) -> int:
        return len(self.left)

    @property
    def leaves(self) -> int:
        return self.gates + len(self.roots)

    @property
    def nodes(self) -> int:
        return self.gates + self.leaves

    @cached_property
    def levels(self) -> list[Ints]:
        """The nodes at each depth: the left children of the gates above, then the right."""
        levels = [self.roots]
        while len(gates := levels[-1][levels[-1] < self.gates]):
            levels.append(np.concatenate([self.left[gates], self.right[gates]]))
        return levels

    @cached_property
    def parent(self) -> Ints:
        """(nodes,); -1 for a root."""
        parent = np.full(self.nodes, -1)
        parent[self.left] = parent[self.right] = np.arange(self.gates)
        return parent

    @cached_property
    def depth(self) -> Ints:
        """(nodes,); 0 for a root."""
        depth = np.zeros(self.nodes, dtype=np.int64)
        for at, level in enumerate(self.levels):
            depth[level] = at
        return depth

    @cached_property
    def tree(self) -> Ints:
        """(nodes,): the tree that each node is in."""
        tree = np.zeros(self.nodes, dtype=np.int64)
        tree[self.roots] = np.arange(len(self.roots))
        for level in self.levels[1:]:
            tree[level] = tree[self.parent[level]]
        return tree

    @cached_property
    def number(self) -> Ints:
        """(nodes,): a root is 0 and the children of n are 2n + 1 and 2n + 2, pruned or not."""
        number = np.zeros(self.nodes, dtype=np.int64)
        for level in self.levels:
            gates = level[level < self.gates]
            number[self.left[gates]] = 2 * number[gates] + 1
            number[self.right[gates]] = 2 * number[gates] + 2
        return number

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to this one."""
        path = [node]
        while (node := int(self.parent[node])) >= 0:
            path.append(node)
        return path[::-1]

    def pruned(self, keep: Array) -> tuple["Trees", Ints]:
        """The trees with only these gates, (gates,) bool, among which are all their ancestors.

        Also gives each new node's number in these trees. Both gates and leaves of the result
        are in the order of its `levels`.
        """
        kept = np.concatenate([keep, np.zeros(self.leaves, dtype=bool)])
        order = np.concatenate(self.levels)
        order = order[(self.parent[order] < 0) | kept[self.parent[order]]]
        gates = order[kept[order]]
        old = np.concatenate([gates, order[~kept[order]]])
        new = np.empty(self.nodes, dtype=np.int64)
        new[old] = np.arange(len(old))
        return Trees(new[self.roots], new[self.left[gates]], new[self.right[gates]]), old


@dataclass(frozen=True)
class Wavelets:
    """A decomposition of some rows' raw outputs: logits, or values in the targets' units."""

    values: Floats
    """(rows, nodes, outputs): each node's value, as its tree's share of the forest's output."""
    wavelets: Floats
    """(rows, nodes, outputs): reach times (value - parent's value). They sum to the output."""
    reach: Floats
    """(rows, nodes)."""
    tree: Ints
    """(nodes,)."""
    node: Ints
    """(nodes,): the number within the tree, as explanations give it."""
    depth: Ints
    """(nodes,)."""

    def partial_sums(self) -> Floats:
        """(rows, levels, outputs): the sum of the wavelets down to each depth."""
        within = np.arange(self.depth.max() + 1)[:, None] >= self.depth
        return np.asarray(within @ self.wavelets)


def decompose(
    trees: Trees, gates: Floats, leaves: Floats, share: Floats, kind: str = "averaged"
) -> Wavelets:
    """A gate's right child is weighed by `share`, (gates,), or pointwise by the gate itself."""
    if kind not in ("averaged", "pointwise"):
        raise SettingError(f"kind must be 'averaged' or 'pointwise', not {quoted(kind)}")
    reach = reach_of(trees, gates)
    values = node_values(trees, leaves, np.atleast_2d(share) if kind == "averaged" else gates)
    steps = values - np.where(trees.parent[:, None] < 0, 0.0, values[:, trees.parent])
    wavelets = reach[:, :, None] * steps
    values = np.broadcast_to(values, wavelets.shape)
    return Wavelets(values, wavelets, reach, trees.tree, trees.number, trees.depth)


def reach_of(trees: Trees, gates: Floats) -> Floats:
    """(rows, nodes) probabilities of reaching each node, from (rows, gates)."""
    reach = np.empty((len(gates), trees.nodes), dtype=gates.dtype)
    _fill_reach(gates, trees.roots, trees.left, trees.right, reach)
    return reach


def right_shares(trees: Trees, mass: Floats) -> Floats:
    """(gates,): each right child's share of its parent's mass, from (nodes,) sums of reach."""
    left, right = mass[trees.left] + 1e-30, mass[trees.right] + 1e-30
    return np.asarray(np.clip(right / (left + right), _LEAST_SHARE, 1 - _LEAST_SHARE))


def node_values(trees: Trees, leaves: Floats, share: Floats) -> Floats:
    """(rows, nodes, outputs) from (rows, leaves, outputs) and (rows, gates). Rows broadcast."""
    rows = len(share) if len(leaves) == 1 else len(leaves)
    values = np.empty((rows, trees.nodes, leaves.shape[2]))
    values[:, trees.gates :] = leaves
    for level in reversed(trees.levels):
        gates = level[level < trees.gates]
        left, right = values[:, trees.left[gates]], values[:, trees.right[gates]]
        values[:, gates] = left + share[:, gates, None] * (right - left)
    return values


def child_differences(trees: Trees, values: Floats) -> Floats:
    """(rows, gates, outputs): the value of each gate's right child, less that of its left."""
    return np.asarray(values[:, trees.right] - values[:, trees.left])


def flow_deviations(reach: Floats, gates: Floats, share: Floats) -> Floats:
    """(rows, gates): how much more of a row goes right at each gate than the average share would.

    Times the children's difference, that is the sum of their averaged wavelets.
    """
    return np.asarray(reach[:, : len(share)] * (gates - share))


def gate_terms(trees: Trees, gates: Floats, leaves: Floats, share: Floats) -> tuple[Floats, Floats]:
    """The two factors of each gate's term: `flow_deviations` and `child_differences`."""
    deviations = flow_deviations(reach_of(trees, gates), gates, share.astype(gates.dtype))
    return deviations, child_differences(trees, node_values(trees, leaves, share[None]))


def squared_terms(deviations: Floats, differences: Floats) -> Floats:
    """(rows, gates): the square of each gate's term. Its mean is the gate's importance."""
    return np.asarray(deviations**2 * (differences**2).sum(axis=2))


def contrast(target_schema: TargetSchema, raw: Floats) -> Floats:
    """The outputs that explanations are about, from (..., outputs) raw ones; linear in `raw`.

    For a class it is its logit less the mean of the others', which softmax's shift cannot move.
    """
    raw = raw.astype(np.float64)
    if not target_schema.classes:
        return raw
    return np.asarray(raw - (raw.sum(axis=-1, keepdims=True) - raw) / (target_schema.width - 1))


def ranking(trees: Trees, importance: Floats) -> Ints:
    """The gates from most to least important, each lifted so as to precede its descendants."""
    lifted = np.concatenate([importance, np.zeros(trees.leaves)])
    for level in reversed(trees.levels[1:]):
        np.maximum.at(lifted, trees.parent[level], lifted[level])
    return np.argsort(-lifted[: trees.gates], kind="stable")


def most_important(trees: Trees, importance: Floats, fraction: float) -> Array:
    """(gates,) bool: this share of the gates, and at least one, with all their ancestors."""
    keep = np.zeros(trees.gates, dtype=bool)
    keep[ranking(trees, importance)[: max(1, round(fraction * trees.gates))]] = True
    return keep


@kernel()
def _fill_reach(gates: Floats, roots: Ints, left: Ints, right: Ints, reach: Floats) -> None:
    for row in range(len(gates)):
        out = reach[row]
        for root in roots:
            out[root] = 1.0
        for gate in range(len(left)):
            # Unsigned indices spare the check for negative ones, which doubles the cost.
            onward = out[gate] * gates[row, gate]
            out[np.uint64(right[gate])] = onward
            out[np.uint64(left[gate])] = out[gate] - onward
