"""Leaf reach from gate logits in one compiled pass each way, for training on a CPU.

It computes what `module.leaf_reach` does after a sigmoid, which autograd would spread over a
dozen passes through memory.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints, kernel
from softwood.forest.trees import Trees
from softwood_training.forest.module import leaf_reach


def reach_from_logits(trees: Trees, logits: Tensor) -> Tensor:
    """(leaves, rows) from (gates, rows)."""
    if logits.device.type != "cpu":
        return leaf_reach(trees, logits.sigmoid())
    reach: Tensor = _Reach.apply(logits, trees)
    return reach


class _Reach(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, trees: Trees) -> Tensor:
        flat = logits.detach().contiguous().numpy()
        gates = np.empty_like(flat)
        reach = np.empty((trees.nodes, flat.shape[1]), dtype=np.float32)
        reach[trees.roots] = 1
        _sigmoid(flat.reshape(-1), gates.reshape(-1))
        _descend(trees.left, trees.right, gates, reach)
        context.kept = trees, gates, reach
        return torch.from_numpy(reach[trees.gates :])

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        trees, gates, reach = context.kept
        found, inner = np.empty_like(gates), np.empty_like(gates)
        _ascend(trees.left, trees.right, gates, reach, slopes.contiguous().numpy(), inner, found)
        return torch.from_numpy(found), None


@kernel(reorder=True)
def _sigmoid(logits: Floats, gates: Floats) -> None:
    # exp(x) as exp(x / 32) ** 32 by its series, since a call to exp would not be vectorised.
    one, limit = np.float32(1), np.float32(16)
    for at in range(len(logits)):
        x = min(max(logits[at], -limit), limit) * np.float32(-1 / 32)
        tail = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
        power = one + x * (one + x * (np.float32(1 / 2) + x * tail))
        for _ in range(5):
            power *= power
        gates[at] = one / (one + power)


@kernel(reorder=True)
def _descend(left: Ints, right: Ints, gates: Floats, reach: Floats) -> None:
    for gate in range(len(gates)):
        here, turn = reach[gate], gates[gate]
        low, high = reach[left[gate]], reach[right[gate]]
        for row in range(len(here)):
            high[row] = here[row] * turn[row]
            low[row] = here[row] - high[row]


@kernel(reorder=True)
def _ascend(
    left: Ints,
    right: Ints,
    gates: Floats,
    reach: Floats,
    leaves: Floats,
    inner: Floats,
    found: Floats,
) -> None:
    """Average the leaves' slopes up into `inner`, as pointwise node values are."""
    count = len(gates)
    for gate in range(count - 1, -1, -1):
        low = inner[left[gate]] if left[gate] < count else leaves[left[gate] - count]
        high = inner[right[gate]] if right[gate] < count else leaves[right[gate] - count]
        turn, mass, here, slope = gates[gate], reach[right[gate]], inner[gate], found[gate]
        for row in range(len(here)):
            here[row] = low[row] + turn[row] * (high[row] - low[row])
        for row in range(len(here)):
            slope[row] = mass[row] * (high[row] - here[row])
