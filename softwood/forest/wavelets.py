"""The stochastic wavelet decomposition: a forest's output as a sum over its nodes."""

from dataclasses import dataclass

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.forest.trees import Trees
from softwood.labels import Outcome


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


def decompose(trees: Trees, gates: Floats, leaves: Floats, share: Floats) -> Wavelets:
    """`share` weighs each gate's right child: the gates themselves give pointwise wavelets."""
    reach = reach_of(trees, gates)
    values = node_values(trees, leaves, share)
    steps = values - np.where(trees.parent[:, None] < 0, 0.0, values[:, trees.parent])
    wavelets = reach[:, :, None] * steps
    values = np.broadcast_to(values, wavelets.shape)
    return Wavelets(values, wavelets, reach, trees.tree, trees.number, trees.depth)


def reach_of(trees: Trees, gates: Floats) -> Floats:
    """(rows, nodes) probabilities of reaching each node, from (rows, gates)."""
    reach = np.empty((len(gates), trees.nodes), dtype=gates.dtype)
    _fill_reach(gates, trees.roots, trees.left, trees.right, reach)
    return reach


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


def gaps(trees: Trees, values: Floats) -> Floats:
    """(rows, gates, outputs): how much more each gate's right child says than its left."""
    return np.asarray(values[:, trees.right] - values[:, trees.left])


def swings(reach: Floats, gates: Floats, share: Floats) -> Floats:
    """(rows, gates): times its gap, a gate's averaged term, the sum of its children's wavelets."""
    return np.asarray(reach[:, : len(share)] * (gates - share))


def contrast(outcome: Outcome, raw: Floats) -> Floats:
    """The outputs that explanations are about, from (..., outputs) raw ones; linear in `raw`.

    For a class it is its logit less the mean of the others', which softmax's shift cannot move.
    """
    raw = raw.astype(np.float64)
    if not outcome.classes:
        return raw
    return np.asarray(raw - (raw.sum(axis=-1, keepdims=True) - raw) / (outcome.width - 1))


def ranking(trees: Trees, importance: Floats) -> Ints:
    """The gates from most to least important, each lifted so as to precede its descendants."""
    lifted = np.concatenate([importance, np.zeros(trees.leaves)])
    for level in reversed(trees.levels[1:]):
        np.maximum.at(lifted, trees.parent[level], lifted[level])
    return np.argsort(-lifted[: trees.gates], kind="stable")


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
