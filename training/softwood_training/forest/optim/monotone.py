"""Monotone constraints: the form that guarantees them, and the projection onto that form.

A node's value is `(1 - h) * left + h * right`. So it rises in a feature, for every input, if both
children do and its gate ignores the feature. It also rises if no gate from it down has a negative
weight on the feature, and its leaves rise from left to right. We call such a subtree *sorted*.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse

from softwood.arrays import Array, Floats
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
        top = np.arange(trees.nodes)  # the root of each node's sorted subtree
        for level in trees.levels[1:]:
            parent = trees.parent[level]
            top[level] = np.where(using[parent] | (top[parent] != parent), top[parent], level)
        from_left, top = ((trees.number + 1) / 2**trees.depth)[trees.gates :], top[trees.gates :]
        # The leaves subtree by subtree, each from left to right, and their subtrees.
        self._leaves = np.lexsort((from_left, top))
        self._subtrees = top[self._leaves]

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
        reads = forest.gates.weight.numpy(force=True)[:, np.isfinite(bounds).any(axis=0)]
        return cls(forest.trees, bounds, np.asarray(reads.any(axis=1)))

    def project(self, forest: SoftForest) -> None:
        """Give the forest the form, in place."""
        weight, value = forest.gates.weight.detach(), forest.leaves.value.detach()
        self._bounds = self._bounds.to(weight.device)
        weight.clamp_(*self._bounds)
        leaves = value.numpy(force=True)
        for output in leaves.T:
            ordered = output[self._leaves]
            output[self._leaves] = ordered[np.lexsort((ordered, self._subtrees))]
        value.copy_(torch.from_numpy(leaves))

    def holds(self, forest: SoftForest) -> bool:
        weight = forest.gates.weight
        return weight.equal(weight.clamp(*self._bounds)) and bool(np.all(self.steps(forest) >= 0))

    def steps(self, forest: SoftForest) -> Floats:
        """(leaves, outputs): each sorted subtree's rises from leaf to leaf, after an infinity."""
        steps = np.diff(forest.leaves.value.numpy(force=True)[self._leaves], axis=0, prepend=0)
        steps[np.diff(self._subtrees, prepend=-1) > 0] = np.inf
        return steps

    def running_sums(self, outputs: int) -> Any:
        """The sparse matrix that turns a change of the flat `steps` into one of the flat leaves."""
        sizes = np.unique(self._subtrees, return_counts=True)[1]
        sums = sparse.block_diag([np.tri(each) for each in sizes], "csr")[self._leaves.argsort()]
        return sparse.kron(sums, sparse.identity(outputs), "csr")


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
