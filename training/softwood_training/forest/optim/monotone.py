"""Monotone constraints: the form that guarantees them, and the way back to it after a step.

A node's value is `(1 - h) * left + h * right`. So a tree rises in a feature, for every input, if
its leaves rise from left to right and no gate has a negative weight on that feature.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.forest.trees import Trees
from softwood.labels import Outcome
from softwood.schema import Schema
from softwood_training.forest.module import SoftForest


def oriented(monotone: Mapping[str, int], outcome: Outcome) -> dict[str, int]:
    """Users' directions are about the positive class, but two classes' logit is the second's."""
    sign = -1 if outcome.classes and outcome.positive_index == 0 else 1
    return {name: sign * direction for name, direction in monotone.items()}


class Monotone:
    """The constraints on a forest with these trees, linear gates and constant leaves."""

    def __init__(self, trees: Trees, schema: Schema, directions: Mapping[str, int]) -> None:
        """`directions` says by column, with 1 or -1, how the outputs go as the column rises."""
        bounds = []
        for column in schema.columns:
            encoding = column.encoding
            own = np.tile([-np.inf, np.inf], (encoding.width, 1))
            if direction := directions.get(column.name):
                own[: len(encoding.ramps), int(direction < 0)] = 0
                # A date's seasons rise and fall. The flag of a gap has no order, and stays free.
                own[len(encoding.ramps) : encoding.width - encoding.flag_missing] = 0
            bounds.append(own)
        self._bounds = torch.tensor(np.concatenate(bounds).T, dtype=torch.float32)
        table = _left_to_right(trees)
        self._table, self._present = torch.from_numpy(table), torch.from_numpy(table >= 0)
        self._leaves = self._table[self._present]

    @classmethod
    def of(cls, bundle: Bundle, trees: Trees) -> "Monotone | None":
        """What the bundle promises, for these trees."""
        promised = bundle.settings.get("monotone")
        return cls(trees, bundle.schema, oriented(promised, bundle.outcome)) if promised else None

    @torch.no_grad()
    def project(self, forest: SoftForest) -> None:
        """Give the forest the form, in place."""
        weight, value = forest.gates.weight, forest.leaves.value
        weight.clamp_(*self._bounds.to(weight.device))
        value.copy_(self.in_order(value))

    def in_order(self, leaves: Tensor) -> Tensor:
        """(leaves, outputs), sorted within each tree."""
        return self._by_leaf(self._by_tree(leaves, torch.inf).sort(dim=1).values)

    def holds(self, forest: SoftForest) -> bool:
        if (forest.gate_kind, forest.leaf_kind) != ("linear", "constant"):
            return False
        weight, value = forest.gates.weight, forest.leaves.value
        return weight.equal(weight.clamp(*self._bounds)) and value.equal(self.in_order(value))

    def steps(self, leaves: Tensor) -> Tensor:
        """How far each of (leaves, outputs) is above the one to its left, or else above 0."""
        table = self._by_tree(leaves, 0)
        return self._by_leaf(table.diff(dim=1, prepend=torch.zeros_like(table[:, :1])))

    def climbed(self, steps: Tensor) -> Tensor:
        """The leaves that have these `steps`."""
        return self._by_leaf(self._by_tree(steps, 0).cumsum(dim=1))

    def above(self, amounts: Tensor) -> Tensor:
        """Each leaf's amount with those to its right: the transpose of `climbed`."""
        return self._by_leaf(self._by_tree(amounts, 0).flip(1).cumsum(dim=1).flip(1))

    def least_steps(self, outputs: int) -> Floats:
        """The lower bounds of `steps`, flat: 0, but none for a tree's leftmost leaf."""
        least = np.zeros((len(self._leaves), outputs))
        least[self._table[:, 0].numpy()] = -np.inf
        return least.ravel()

    def _by_tree(self, leaves: Tensor, padding: float) -> Tensor:
        return torch.cat([leaves, torch.full_like(leaves[:1], padding)])[self._table]

    def _by_leaf(self, table: Tensor) -> Tensor:
        leaves = table.new_empty(len(self._leaves), table.shape[2])
        leaves[self._leaves] = table[self._present]
        return leaves


def _left_to_right(trees: Trees) -> Ints:
    """(trees, the most leaves of one): each tree's leaves in order, and then -1."""
    gates = [level[level < trees.gates] for level in trees.levels]
    size, place = np.ones(trees.nodes, dtype=np.int64), np.zeros(trees.nodes, dtype=np.int64)
    for level in reversed(gates):
        size[level] = size[trees.left[level]] + size[trees.right[level]]
    for level in gates:
        place[trees.left[level]] = place[level]
        place[trees.right[level]] = place[level] + size[trees.left[level]]
    table = np.full((len(trees.roots), size.max()), -1)
    table[trees.tree[trees.gates :], place[trees.gates :]] = np.arange(trees.leaves)
    return table
