"""The soft decision forest as a torch module.

Gates map (rows, features) to (rows, gates) logits of going right. Each of their parameters has the
gates on its first axis, and `weight` has the features on its last. Leaves are constant, linear or
diagonal quadratic functions of a row.
"""

from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from softwood.errors import SettingError, choices, quoted
from softwood.forest.wavelets import Trees
from softwood_training.forest.settings import MAX_DEPTH, GateKind, LeafKind

GAIN = 8.0
HIDDEN = 4
"""The hidden units of a network gate."""


class LinearGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates) / 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)


class NetworkGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, HIDDEN, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates, HIDDEN) / 2)
        self.output_weight = nn.Parameter(torch.randn(gates, HIDDEN) / HIDDEN**0.5)
        self.output_bias = nn.Parameter(torch.zeros(gates))

    def forward(self, inputs: Tensor) -> Tensor:
        # Units come before gates, so that the sum runs over whole rows of memory.
        weight, bias = self.weight.transpose(0, 1).flatten(0, 1), self.bias.T.flatten()
        hidden = functional.linear(inputs, weight, bias).relu()
        hidden = hidden.reshape(inputs.shape[0], HIDDEN, self.bias.shape[0])
        return (hidden * self.output_weight.T).sum(dim=1) + self.output_bias


class Leaves(nn.Module):
    """`value` is (leaves, outputs). `weight` is (leaves, outputs, degree, features), and multiplies
    the features' powers; constant leaves have none.
    """

    def __init__(self, leaves: int, features: int, outputs: int, degree: int) -> None:
        super().__init__()
        self.degree = degree
        # Sibling leaves that start equal would give their gate no gradient.
        self.value = nn.Parameter(torch.randn(leaves, outputs) / 10)
        if degree:
            self.weight = nn.Parameter(torch.zeros(leaves, outputs, degree, features))

    def forward(self, inputs: Tensor) -> Tensor:
        """What each leaf says, (rows, leaves, outputs), or (1, leaves, outputs) if constant."""
        if not self.degree:
            return self.value[None]
        varying = self._powers(inputs) @ self.weight.flatten(2).flatten(0, 1).T
        return self.value + varying.reshape(-1, *self.value.shape)

    def mixed(self, reach: Tensor, inputs: Tensor, members: int) -> Tensor:
        """The sum of every `members`-th leaf times its reach, as (members, outputs, rows)."""
        shares = reach.reshape(-1, members, reach.shape[1]).transpose(0, 1)

        def mix(parameter: Tensor) -> Tensor:
            return parameter.reshape(shares.shape[1], members, -1).permute(1, 2, 0) @ shares

        outputs = mix(self.value)
        if not self.degree:
            return outputs
        # Mixing the weights first avoids a (rows, leaves, outputs) tensor.
        weights = mix(self.weight).reshape(members, self.value.shape[1], -1, reach.shape[1])
        return outputs + (weights * self._powers(inputs).T).sum(dim=2)

    def _powers(self, inputs: Tensor) -> Tensor:
        return inputs if self.degree == 1 else torch.cat([inputs, inputs * inputs], dim=1)


class SoftForest(nn.Module):
    """From (..., in_features) to (..., out_features): `gain` times the mean of the trees.

    Users get it as `layers.SoftForest`, which adds the methods that need the rest of training.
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
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = self.by_member(self.reach(rows), rows, 1)[0].T
        return outputs.reshape(*inputs.shape[:-1], self.out_features)

    def reach(self, inputs: Tensor) -> Tensor:
        """The probability of reaching each leaf, (leaves, rows).

        Rows are on the last axis so that picking nodes copies whole runs of memory. Nothing
        divides by a reach or takes its logarithm, so one that underflows is harmless.
        """
        inner = [level < self.trees.gates for level in self.trees.levels[:-1]]
        gates = self.gates(inputs).sigmoid().T.contiguous()
        reach, leaves = gates.new_ones(len(self.trees.roots), inputs.shape[0]), []
        sizes = [int(each.sum()) for each in inner]
        for level, is_gate in zip(gates.split(sizes) if sizes else [], inner, strict=True):
            if not is_gate.all():
                leaves.append(reach[np.flatnonzero(~is_gate)])
                reach = reach[np.flatnonzero(is_gate)]
            right = reach * level
            reach = torch.cat([reach - right, right])
        return torch.cat([*leaves, reach]) if leaves else reach

    def by_member(self, reach: Tensor, inputs: Tensor, members: int) -> Tensor:
        """(members, outputs, rows), where a member is every `members`-th tree of a full forest."""
        return self.leaves.mixed(reach, inputs, members) * (self.tree_weight * members)

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}, trees={len(self.trees.roots)}"
        return f"{sizes}, gates={self.gate_kind!r}, leaves={self.leaf_kind!r}"
