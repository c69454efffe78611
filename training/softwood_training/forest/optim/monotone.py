"""Monotone constraints: the form that guarantees them, and the projection onto that form.

A node's value is `(1 - h) * left + h * right`. So it rises in a feature, for every input, if both
children do and its gate ignores the feature. It also rises if no gate from it down has a negative
weight on the feature, and its leaves rise from left to right. We call such a subtree *sorted*.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.forest.wavelets import Trees
from softwood.labels import TargetSchema
from softwood.schema import Schema
from softwood_training.forest.module import SoftForest

_SORTED_DEPTH = 2
"""The depth of the sorted subtrees. The gates above them read only unconstrained columns."""


def oriented(monotone: Mapping[str, int], target_schema: TargetSchema) -> dict[str, int]:
    """Users' directions are about the positive class, but two classes' logit is the second's."""
    sign = -1 if target_schema.classes and target_schema.positive_index == 0 else 1
    return {name: sign * direction for name, direction in monotone.items()}


class Monotone:
    """The constraints on a forest with linear gates and constant leaves."""

    def __init__(self, trees: Trees, bounds: Floats, using: Array) -> None:
        """`bounds`, (2, features), are on the weights of the gates `using` constrained columns."""
        free = np.isinf(bounds).all(axis=0)
        bounds = np.where(using[:, None] | free, bounds[:, None], 0)
        self._bounds = torch.tensor(bounds, dtype=torch.float32)
        table = _left_to_right(trees, using)
        self._table, self._present = torch.from_numpy(table), torch.from_numpy(table >= 0)
        self._leaves = self._table[self._present]

    @classmethod
    def for_new(cls, trees: Trees, schema: Schema, directions: Mapping[str, int]) -> "Monotone":
        """`directions` says by column, with 1 or -1, how the outputs go as the column rises."""
        low = trees.depth[: trees.gates] >= trees.depth.max() - _SORTED_DEPTH
        return cls(trees, _bounds(schema, directions), low)

    @classmethod
    def of(cls, bundle: Bundle, forest: SoftForest) -> "Monotone | None":
        """What the bundle promises, for a forest that is to take the place of its own."""
        if not (promised := bundle.settings.get("monotone")):
            return None
        bounds = _bounds(bundle.schema, oriented(promised, bundle.target_schema))
        weight = forest.gates.weight.detach().cpu().numpy()
        reads = weight[:, np.isfinite(bounds).any(axis=0)].any(axis=1)
        return cls(forest.trees, bounds, np.asarray(reads))

    @torch.no_grad()
    def project(self, forest: SoftForest) -> None:
        """Give the forest the form, in place."""
        weight, value = forest.gates.weight, forest.leaves.value
        self._bounds = self._bounds.to(weight.device)
        weight.clamp_(*self._bounds)
        value.copy_(self.in_order(value))

    def in_order(self, leaves: Tensor) -> Tensor:
        """(leaves, outputs), with each sorted subtree's put in order."""
        return self._by_leaf(self._by_subtree(leaves, torch.inf).sort(dim=1).values)

    def holds(self, forest: SoftForest) -> bool:
        weight, value = forest.gates.weight, forest.leaves.value
        return weight.equal(weight.clamp(*self._bounds)) and value.equal(self.in_order(value))

    def steps(self, leaves: Tensor) -> Tensor:
        """How far each of (leaves, outputs) is above the one to its left, or else above 0."""
        table = self._by_subtree(leaves, 0)
        return self._by_leaf(table.diff(dim=1, prepend=torch.zeros_like(table[:, :1])))

    def from_steps(self, steps: Tensor) -> Tensor:
        """The leaves that have these `steps`."""
        return self._by_leaf(self._by_subtree(steps, 0).cumsum(dim=1))

    def sum_to_right(self, amounts: Tensor) -> Tensor:
        """Each leaf's amount plus those to its right: the transpose of `from_steps`."""
        return self._by_leaf(self._by_subtree(amounts, 0).flip(1).cumsum(dim=1).flip(1))

    def least_steps(self, outputs: int) -> Floats:
        """The lower bounds of `steps`, flat: 0, but none for a subtree's leftmost leaf."""
        least = np.zeros((len(self._leaves), outputs))
        least[self._table[:, 0].numpy()] = -np.inf
        return least.ravel()

    def _by_subtree(self, leaves: Tensor, padding: float) -> Tensor:
        return torch.cat([leaves, torch.full_like(leaves[:1], padding)])[self._table]

    def _by_leaf(self, table: Tensor) -> Tensor:
        leaves = table.new_empty(len(self._leaves), table.shape[2])
        leaves[self._leaves] = table[self._present]
        return leaves


def _bounds(schema: Schema, directions: Mapping[str, int]) -> Floats:
    """(2, features): the least and the most that a weight may be."""
    bounds = []
    for column in schema.columns:
        encoding = column.encoding
        own = np.tile([-np.inf, np.inf], (encoding.width, 1))
        if direction := directions.get(column.name):
            rising = len(encoding.scores[0] if column.in_order else encoding.ramps)
            own[:rising, int(direction < 0)] = 0
            # A date's seasons rise and fall. The flag of a gap has no order, and stays free.
            own[rising : encoding.width - encoding.flag_missing] = 0
        bounds.append(own)
    return np.concatenate(bounds).T


def _left_to_right(trees: Trees, using: Array) -> Ints:
    """A row for each sorted subtree: its leaves in order, and then -1. A leaf may be one alone."""
    levels = [level[level < trees.gates] for level in trees.levels]
    size, place = np.ones(trees.nodes, dtype=np.int64), np.zeros(trees.nodes, dtype=np.int64)
    for gates in reversed(levels):
        size[gates] = size[trees.left[gates]] + size[trees.right[gates]]
    top = np.arange(trees.nodes)
    for gates in levels:
        inside = gates[using[gates] | (top[gates] != gates)]
        left, right = trees.left[inside], trees.right[inside]
        top[left] = top[right] = top[inside]
        place[left], place[right] = place[inside], place[inside] + size[left]
    tops, subtree = np.unique(top[trees.gates :], return_inverse=True)
    table = np.full((len(tops), size[tops].max()), -1)
    table[subtree, place[trees.gates :]] = np.arange(trees.leaves)
    return table
