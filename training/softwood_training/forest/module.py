"""The soft decision forest as a torch module."""

from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from softwood.errors import SettingError, choices, quoted
from softwood.forest.trees import Trees
from softwood_training.forest.gates import LinearGates, NetworkGates
from softwood_training.forest.leaves import Leaves
from softwood_training.forest.settings import MAX_DEPTH, GateKind, LeafKind

GAIN = 8.0


class SoftForest(nn.Module):
    """A layer from (..., in_features) to (..., out_features): `gain` times the mean of its trees.

    The outputs are logits or values; add your own softmax or loss. Without a gain, a mean of
    leaves would be slow to reach the size of a confident logit.

    >>> network = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), SoftForest(8, 3, trees=4, depth=2))
    >>> network(torch.zeros(5, 20)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        trees: int | Trees = 32,
        depth: int = 4,
        *,
        gates: GateKind = "linear",
        leaves: LeafKind = "constant",
        gain: float = GAIN,
    ) -> None:
        super().__init__()
        for name, kind, kinds in [("gates", gates, GateKind), ("leaves", leaves, LeafKind)]:
            if kind not in get_args(kinds):
                known = choices(str(kind), get_args(kinds))
                raise SettingError(f"{name} cannot be {quoted(kind)}; {known}")
        if not isinstance(trees, Trees):
            if min(in_features, out_features, trees, depth) < 1 or depth > MAX_DEPTH:
                raise SettingError(f"sizes must be 1 or more, and the depth at most {MAX_DEPTH}")
            trees = Trees.complete(trees, depth)
        self.in_features, self.out_features = in_features, out_features
        self.trees, self.gate_kind, self.leaf_kind = trees, gates, leaves
        self.tree_weight = gain / len(trees.roots)
        self.gates = (LinearGates if gates == "linear" else NetworkGates)(trees.gates, in_features)
        degree = get_args(LeafKind).index(leaves)
        self.leaves = Leaves(trees.leaves, in_features, out_features, degree)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs, _ = self.route(inputs.reshape(-1, inputs.shape[-1]))
        return outputs.reshape(*inputs.shape[:-1], self.out_features)

    def route(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, (rows, outputs), and the probabilities of going right, (rows, gates)."""
        gates = self.gates(inputs).sigmoid()
        outputs = self.leaves.mixed(leaf_reach(self.trees, gates), inputs) * self.tree_weight
        return outputs.T, gates

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}, trees={len(self.trees.roots)}"
        return f"{sizes}, gates={self.gate_kind!r}, leaves={self.leaf_kind!r}"


def leaf_reach(trees: Trees, gates: Tensor) -> Tensor:
    """The probability of reaching each leaf, (leaves, rows), from `gates`, (rows, gates).

    Rows are on the last axis so that picking nodes copies whole runs of memory. Nothing here
    divides by a reach or takes its logarithm, so one that underflows in a deep tree is harmless.
    """
    inner = [level < trees.gates for level in trees.levels]
    ends = [gates.new_ones(int(np.sum(~inner[0])), gates.shape[0])] if not inner[0].all() else []
    reach: Tensor | None = None
    sizes = [int(each.sum()) for each in inner[:-1]]
    levels = gates.T.contiguous().split(sizes) if sizes else []
    for level, goes_on in zip(levels, inner[1:], strict=True):
        right = level if reach is None else reach * level
        reach = torch.cat([(1 if reach is None else reach) - right, right])
        if not goes_on.any():
            ends.append(reach)
        elif not goes_on.all():
            ends.append(reach[torch.from_numpy(np.flatnonzero(~goes_on))])
            reach = reach[torch.from_numpy(np.flatnonzero(goes_on))]
    return ends[0] if len(ends) == 1 else torch.cat(ends)
