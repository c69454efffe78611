"""The papers' methods as torch modules, for networks that users train themselves."""

from dataclasses import replace
from typing import Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, quoted
from softwood.forest import wavelets
from softwood.labels import TargetSchema
from softwood.runtime import chunks
from softwood.schema import Schema
from softwood_training.boundary.fitting import TrainingTree
from softwood_training.boundary.losses import classification_loss, walk_batch
from softwood_training.forest import module, surgery
from softwood_training.forest.losses import Logistic, Objective, Softmax, SquaredError
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.settings import ForestSettings

_CHUNK_ROWS = 256


class SoftForest(module.SoftForest):
    """A layer from (..., in_features) to (..., out_features): `gain` times the mean of its trees.

    The outputs are logits or values; add your own softmax or loss. Without a gain, a mean of
    leaves would be slow to reach the size of a confident logit. Centre the inputs.

    >>> network = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), SoftForest(8, 3, trees=4, depth=2))
    >>> network(torch.zeros(5, 20)).shape
    torch.Size([5, 3])
    """

    def solve_leaves(self, inputs: Tensor, targets: Tensor, iterations: int = 100) -> None:
        """Fit all the leaves at once, in place, with the gates fixed and a small L2 penalty.

        `inputs` are (rows, in_features) float32. Integer `targets` are classes, for the log loss;
        with one output they are 0 or 1. Floats, (rows, out_features), are for the squared error.
        """
        inputs, labels, width = self._rows(inputs), targets.numpy(force=True), self.out_features
        if len(labels) != len(inputs) or not np.isfinite(labels).all():
            raise DataError(f"targets must be finite, and {len(inputs)} like the rows of inputs")
        if targets.is_floating_point():
            labels = labels.reshape(len(labels), -1).astype(np.float64)
            if labels.shape[1] != width:
                raise DataError(f"targets must be (rows, {width}) floats, or integer classes")
            schema = TargetSchema("regression", ("",) * width)
        else:
            labels, classes = labels.astype(np.int64), max(2, width)
            if labels.ndim != 1 or not 0 <= labels.min() <= labels.max() < classes:
                raise DataError(f"targets must be (rows,) classes below {classes}, or else floats")
            schema = TargetSchema("classification", ("",), tuple(range(classes)))
        data = Dataset(Schema(), schema, np.empty((len(labels), 0)), labels)
        kind = SquaredError if not schema.classes else Logistic if width == 1 else Softmax
        loss = kind.fit(data, ForestSettings())
        loss = replace(loss, link=replace(loss.link, offset=np.zeros(1)))  # a layer adds none
        objective = Objective.of(loss, data).to(inputs.device)
        with surgery.standardised(self, loss):
            solve_leaves(self, inputs.__getitem__, objective, iterations)

    def wavelets(
        self,
        inputs: Tensor,
        kind: Literal["averaged", "pointwise"] = "averaged",
        training: Tensor | None = None,
    ) -> wavelets.Wavelets:
        """The outputs split into a wavelet for each node, as a model's `wavelets` gives them.

        An averaged node's value is a mean over the `training` inputs, by default over `inputs`.
        """
        share = self._shares(self._rows(inputs if training is None else training))
        return wavelets.decompose(self.trees, *self._routed(self._rows(inputs)), share, kind)

    def pruned(self, inputs: Tensor, keep: float) -> "SoftForest":
        """A new layer with the share `keep` of the gates whose wavelets are largest on `inputs`.

        A node that becomes a leaf takes its averaged value. `solve_leaves` can then improve it.
        """
        if not 0 < keep <= 1:
            raise SettingError(f"keep must be above 0 and at most 1, not {quoted(keep)}")
        inputs, trees = self._rows(inputs), self.trees
        share, importance = self._shares(inputs), np.zeros(trees.gates)
        for rows in chunks(len(inputs), _CHUNK_ROWS):
            terms = wavelets.gate_terms(trees, *self._routed(inputs[rows]), share)
            importance += wavelets.squared_terms(*terms).sum(axis=0)
        small = surgery.pruned(self, wavelets.most_important(trees, importance, keep), share)
        return cast(SoftForest, small.to(self.leaves.value))

    def _rows(self, inputs: Tensor) -> Tensor:
        if inputs.shape[1:] != (self.in_features,) or not len(inputs):
            given = tuple(inputs.shape)
            raise DataError(f"inputs must be (rows, {self.in_features}), not {given}")
        return inputs.detach()

    @torch.no_grad()
    def _routed(self, inputs: Tensor) -> tuple[Floats, Floats]:
        """The gates, (rows, gates), and the leaves' parts of the output, as `Leaves` has them."""
        gates, leaves = self.gates(inputs).sigmoid(), self.leaves(inputs) * self.tree_weight
        return gates.numpy(force=True), leaves.numpy(force=True)

    def _shares(self, inputs: Tensor) -> Floats:
        mass = np.zeros(self.trees.nodes)
        for rows in chunks(len(inputs), _CHUNK_ROWS):
            mass += wavelets.reach_of(self.trees, self._routed(inputs[rows])[0]).sum(axis=0)
        return wavelets.right_shares(self.trees, mass)


class BoundaryTreeLoss(nn.Module):
    """The loss that shapes an embedding for a boundary tree, from (rows, width) vectors and labels.

    Each call grows a tree from half of the batch, and scores the other rows' walks down it. So
    shuffle the rows, and give a batch several of each class. `kind` is a boundary estimator's
    `loss`: "published" is that of Zoran, Lakshminarayanan and Blundell (2017).
    """

    def __init__(
        self, kind: Literal["compared", "published"] = "compared", max_children: int = 50
    ) -> None:
        super().__init__()
        if kind not in ("compared", "published"):
            raise SettingError(f"kind must be 'compared' or 'published', not {quoted(kind)}")
        if max_children < 2:
            raise SettingError(f"max_children must be 2 or more, not {max_children}")
        self.kind, self.max_children = kind, max_children

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        """The mean loss of the rows that walk. It is 0 if no class has two rows."""
        if vectors.ndim != 2 or labels.shape != vectors.shape[:1] or labels.is_floating_point():
            raise DataError("give vectors, (rows, width), and integer labels, (rows,)")
        vectors, classes = vectors.float(), labels.unique(return_inverse=True)[1]
        groups = classes.numpy(force=True)
        # Every other row of each class, so that each row that walks has its class in the tree.
        order = np.argsort(groups, kind="stable")
        walking = (np.arange(len(order)) - groups[order].searchsorted(groups[order])) % 2 == 1
        grown, walkers = np.sort(order[~walking]), order[walking]
        if not len(walkers):
            return vectors.sum() * 0
        published = self.kind == "published"
        grower = TrainingTree(groups, self.max_children, from_prototypes=not published)
        grower.add(grown, vectors[grown].numpy(force=True))
        tree, nodes = grower.rebuild(np.random.default_rng(0))
        rows = np.concatenate([nodes, walkers])
        walks = walk_batch(tree, vectors[nodes], vectors[walkers])
        return classification_loss(walks, vectors[rows], classes[rows], published).mean()
