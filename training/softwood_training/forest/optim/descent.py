"""Growing the members of one recipe by gradient descent, on either schedule."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Floats, Ints
from softwood.errors import SettingError
from softwood.runtime.graph import chunks
from softwood_training import networks
from softwood_training.checkpoints import State
from softwood_training.devices import denormals_flushed
from softwood_training.forest.features.fitting import Features
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.augmentation import augmentation
from softwood_training.forest.optim.fused import FusedStep
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.optim.steps import AutogradStep, StepSettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.tuning.recipes import Recipe, batch_size, epochs_of, shrink_of
from softwood_training.loops import Runner, Track
from softwood_training.ranks import Ranks

BACKBONE_WIDTH = 64
_BEHIND_BACKBONE = 0.15  # of the recipe's rate, for the trees
_SOLVER_ITERATIONS = 8
_CHUNK = 256
_ROUND = 16  # steps


@dataclass(frozen=True)
class Grown:
    """A forest, with any backbone, that gives an objective's outputs."""

    forest: SoftForest
    backbone: nn.Module | None
    features: Features

    def __call__(self, values: Floats) -> Tensor:
        """(rows, outputs), on the CPU."""
        return self._outputs(lambda rows: self.features.encoder(values[rows]), len(values))

    def of_rows(self, features: Features) -> Tensor:
        """The same for rows of the training table, with the features that they have in training."""
        return self._outputs(features.__getitem__, len(features))

    @torch.no_grad()
    def _outputs(self, inputs: Callable[[slice], Floats], count: int) -> Tensor:
        network = nn.Sequential(
            nn.Identity() if self.backbone is None else self.backbone, self.forest
        )
        parts = map(inputs, chunks(count, _CHUNK))
        return torch.cat([network(torch.from_numpy(part)) for part in parts])


def grow(
    features: Features,
    objective: Objective,
    recipe: Recipe,
    trees: int,
    members: int,
    settings: ForestSettings,
    runner: Runner,
    track: Track = iter,
) -> Grown:
    """`members` groups of `trees` trees, trained side by side, each to fit the labels by itself."""
    features = features if recipe.bins else features.plain
    backbone = _backbone(features, settings)

    random = np.random.default_rng(int(torch.randint(2**62, ())))
    sample = torch.from_numpy(features[random.permutation(len(features))[:_CHUNK]])
    embedded = sample if backbone is None else _embedded(backbone, sample)
    forest = SoftForest(
        embedded.shape[1],
        objective.outputs,
        trees * members,
        recipe.depth,
        gates=settings.gates,
        leaves=settings.leaves,
        gain=objective.loss.gain,
    )
    if backbone is None:
        _start_gates(forest, sample, torch.from_numpy(features.binned))

    monotone = None
    if settings.directions:
        monotone = Monotone.for_new(forest.trees, features.schema, settings.directions)
        monotone.project(forest)

    step = _step_settings(recipe, len(features), settings)
    epoch = len(features) // step.batch
    descent = DescentSettings(members, step, epoch, recipe.noise, settings.shift, monotone)
    module = nn.ModuleList([forest] if backbone is None else [forest, backbone])
    start = partial(Descent, forest, backbone, descent, random)
    name = f"{members} x {trees} trees of {recipe}"
    runner.train(name, module, start, TrainingRows(features, objective), settings, track)
    return Grown(forest, None if backbone is None else backbone.eval(), features)


@dataclass(frozen=True)
class TrainingRows:
    features: Features
    objective: Objective

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Ints) -> "TrainingRows":
        return TrainingRows(self.features.take(rows), self.objective.take(rows))


@dataclass(frozen=True)
class DescentSettings:
    """What is the same on every rank."""

    members: int
    step: StepSettings
    epoch: int
    """In steps."""
    noise: float
    shift: int
    monotone: Monotone | None


class Descent:
    """The forest's `loops.Loop`."""

    def __init__(
        self,
        forest: SoftForest,
        backbone: nn.Module | None,
        settings: DescentSettings,
        random: np.random.Generator,
        rows: TrainingRows,
        ranks: Ranks,
    ) -> None:
        self._forest, self._backbone, self._settings = forest, backbone, settings
        self._random, self._ranks, self._features = random, ranks, rows.features
        self._device = forest.leaves.value.device
        self._objective = objective = rows.objective.to(self._device)
        kinds = forest.gate_kind, forest.leaf_kind, self._device.type, ranks.count
        self._step = (
            FusedStep(forest, objective, settings.members, settings.step)
            if backbone is None and kinds == ("linear", "constant", "cpu", 1)
            else AutogradStep(forest, backbone, objective, settings.members, settings.step, ranks)
        )
        batch = ranks.part(settings.step.batch)
        self._augment = augmentation(self._features, settings.noise, batch, settings.shift, random)
        self._batches = np.empty((settings.epoch, batch), dtype=np.int64)
        self.rounds = -(-settings.step.steps // _ROUND)
        if backbone is not None:
            backbone.train()

    def advance(self, number: int) -> None:
        settings = self._settings
        with denormals_flushed(), torch.enable_grad():
            for taken in range(settings.step.steps)[number * _ROUND :][:_ROUND]:
                if taken % settings.epoch == 0:
                    self._solve()
                    order = self._random.permutation(len(self._features))
                    self._batches = np.resize(order, self._batches.shape)
                rows = self._batches[taken % settings.epoch]
                self._step(self._augment(self._features[rows]), rows)
                if settings.monotone:
                    settings.monotone.project(self._forest)

    def finish(self) -> None:
        with denormals_flushed():
            self._solve()

    def state(self) -> State:
        return {
            "step": self._step.state(),
            "batches": torch.from_numpy(self._batches),
            "random": self._random.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self._step.restore(state["step"])
        self._batches = state["batches"].numpy()
        self._random.bit_generator.state = state["random"]

    def _solve(self) -> None:
        if self._settings.step.leaves:
            return
        backbone = nn.Identity() if self._backbone is None else self._backbone

        def routed(rows: slice) -> Tensor:
            inputs: Tensor = backbone(torch.from_numpy(self._features[rows]).to(self._device))
            return inputs

        backbone.eval()
        solve_leaves(
            self._forest,
            routed,
            self._objective,
            _SOLVER_ITERATIONS,
            self._settings.members,
            self._ranks,
            self._settings.monotone,
        )
        backbone.train()


def _backbone(features: Features, settings: ForestSettings) -> nn.Module | None:
    if isinstance(settings.embedding, nn.Module):
        return copy.deepcopy(settings.embedding)
    if settings.embedding == "mlp":
        return networks.mlp(len(features.binned), BACKBONE_WIDTH, 256, dropout=0.1)
    if settings.embedding == "cnn" and (image := features.schema.image):
        shape = image.height, image.width, image.channels
        return networks.cnn(shape, BACKBONE_WIDTH, dropout=0.1)
    return None


def _embedded(backbone: nn.Module, sample: Tensor) -> Tensor:
    wanted = f"the backbone must turn (rows, {sample.shape[1]}) features into (rows, width)"
    try:
        with torch.no_grad():
            embedded = backbone.eval()(sample[:2])
    except (RuntimeError, ValueError, TypeError) as error:
        raise SettingError(f"{wanted}, but it failed: {error}") from None
    if not isinstance(embedded, Tensor) or embedded.ndim != 2:
        raise SettingError(f"{wanted}, as one tensor with two axes")
    return embedded


@torch.no_grad()
def _start_gates(forest: SoftForest, sample: Tensor, binned: Tensor) -> None:
    """Start smooth: no weight on a bin, and logits of about 1 that turn inside the data."""
    weight = forest.gates.weight.flatten(0, -2)
    weight[:, binned] = 0
    weight /= (sample @ weight.T).square().mean().sqrt().clamp(min=0.1)
    points = sample[torch.randint(len(sample), (len(weight),))]
    forest.gates.bias.view(-1).copy_((weight * points).sum(dim=1) / -2)


def _step_settings(recipe: Recipe, rows: int, settings: ForestSettings) -> StepSettings:
    batch = batch_size(rows, settings)
    return StepSettings(
        steps=epochs_of(recipe, rows, settings) * (rows // batch),
        batch=batch,
        rate=recipe.rate * (1 if settings.embedding == "none" else _BEHIND_BACKBONE),
        shrink=shrink_of(recipe.sparsity, rows, settings),
        leaves=settings.schedule == "joint",
    )
