"""Training a forest's members by gradient descent, and joining them into one forest."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Floats, Ints
from softwood.errors import SettingError
from softwood.runtime import chunks
from softwood_training import networks
from softwood_training.data.shards import Shards
from softwood_training.forest.features import Features
from softwood_training.forest.hyperparameters import (
    Hyperparameters,
    batch_size,
    epochs_of,
    learning_rate_of,
    member_sizes,
    shrink_of,
)
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.fused import FusedStep
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.optim.steps import Augmentation, AutogradStep, Batch, StepSettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import joined, on_features, used_features
from softwood_training.running.checkpoints import State
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.jobs import Batches, Job
from softwood_training.running.progress import Progress
from softwood_training.running.ranks import Ranks
from softwood_training.running.runner import Runner

_BACKBONE_WIDTH = 64
_RATE_BEHIND_BACKBONE = 0.15  # times the usual learning rate, for the trees
_SOLVER_ITERATIONS = 8
_CHUNK_ROWS = 256
_STEPS_PER_ROUND = 16
_GATE_STEP_COST = 60  # a gate's work in a step, apart from its product, counted in features


class Member(NamedTuple):
    """How to train one group of trees that fits the labels by itself."""

    hyperparameters: Hyperparameters
    factor: float = 1.0
    """The calibration factor of its trial, by which its outputs are multiplied."""


@dataclass(frozen=True)
class Predictor:
    """A forest with its features and any backbone: from values to an objective's outputs."""

    forest: SoftForest
    backbone: nn.Module | None
    features: Features

    def __call__(self, values: Floats) -> Tensor:
        """(rows, outputs), on the CPU."""
        return self._outputs(lambda rows: self.features.encoder(values[rows]), len(values))

    def of_rows(self, features: Features) -> Tensor:
        """The same for rows of the training table, with the features that they have in training."""
        return self._outputs(features.__getitem__, len(features))

    def without_unused_bins(self) -> "Predictor":
        """The same function, on fewer features."""
        if self.backbone is not None:
            return self
        if not (unused := self.features.binned & ~used_features(self.forest)).any():
            return self
        forest = on_features(self.forest, np.flatnonzero(~unused))
        return Predictor(forest, None, self.features.without(unused))

    @torch.no_grad()
    def _outputs(self, inputs: Callable[[slice], Floats], count: int) -> Tensor:
        backbone = nn.Identity() if self.backbone is None else self.backbone
        parts = map(inputs, chunks(count, _CHUNK_ROWS))
        return torch.cat([self.forest(backbone(torch.from_numpy(part))) for part in parts])


def train_members(
    members: Sequence[Member],
    features: Features,
    objective: Objective,
    settings: ForestSettings,
    progress: Progress,
    runner: Runner,
) -> Predictor:
    """Train the members, and give their mean, each times its factor."""
    width = int(np.sum(any(each.hyperparameters.bins for each in members) | ~features.binned))
    alike = Counter(
        (member, member_sizes(member.hyperparameters.depth, width, objective.outputs, settings)[at])
        for at, member in enumerate(members)
    )
    if settings.embedding != "none" and len(alike) > 1:
        # One backbone serves one job, so trees that do not divide evenly form a single member.
        alike = Counter([(members[0], sum(trees for _, trees in alike.elements()))])
    on_disk, plans, weights = runner.ranks.rows_on_disk, [], []
    for ((chosen, factor), trees), count in alike.items():
        # Threads gain from many jobs. A GPU, a backbone and several ranks gain from large ones.
        jobs = count if runner.threads and runner.ranks.count == 1 else 1
        plans += [
            plan_members(features, objective, chosen, trees, count // jobs, settings, on_disk)
            for _ in range(jobs)
        ]
        weights += [factor * count / jobs / alike.total()] * jobs
        epochs = epochs_of(chosen, len(features) + on_disk, settings)
        progress.note(
            f"{trees * count} tree{'s' * (trees * count > 1)}: depth {chosen.depth}, "
            f"sparsity {chosen.sparsity:g}, {epochs} epochs{', bins' * chosen.bins}"
        )
    track = partial(progress.track, description="Training")
    runner.train([job for _, job in plans], settings, track)

    forests = []
    for trained, _ in plans:
        if trained.backbone is not None:
            return replace(trained, forest=joined([trained.forest], weights))
        present = trained.features.binned.any() | ~features.binned
        forests.append(on_features(trained.forest, np.where(present, present.cumsum() - 1, -1)))
    return Predictor(joined(forests, weights), None, features)


def plan_members(
    features: Features,
    objective: Objective,
    hyperparameters: Hyperparameters,
    trees: int,
    members: int,
    settings: ForestSettings,
    rows_on_disk: int = 0,
) -> tuple[Predictor, "Job[TrainingRows]"]:
    """An untrained forest of `members` groups of `trees` trees, and the job that trains it."""
    features = features if hyperparameters.bins else features.plain
    backbone = _backbone(features, settings)

    random = np.random.default_rng(int(torch.randint(2**62, ())))
    sample = torch.from_numpy(features[random.permutation(len(features))[:_CHUNK_ROWS]])
    embedded = sample if backbone is None else _embedded(backbone, sample)
    forest = SoftForest(
        embedded.shape[1],
        objective.outputs,
        trees * members,
        hyperparameters.depth,
        gates=settings.gates,
        leaves=settings.leaves,
        gain=objective.loss.gain,
    )
    if backbone is None:
        _initialise_gates(forest, sample, torch.from_numpy(features.binned))

    monotone = None
    if settings.directions:
        monotone = Monotone.for_new(forest.trees, features.schema, settings.directions)
        monotone.project(forest)

    rows = len(features) + rows_on_disk
    step = _step_settings(hyperparameters, rows, settings)
    descent = _DescentSettings(
        members=members,
        step=step,
        steps_per_epoch=rows // step.batch,
        seed=int(random.integers(2**62)),
        noise=hyperparameters.noise,
        shift=settings.shift,
        monotone=monotone,
    )
    job = Job(
        f"{members} x {trees} trees of {hyperparameters}",
        nn.ModuleList([forest] if backbone is None else [forest, backbone]),
        partial(_Descent, forest, backbone, descent),
        TrainingRows(features, objective),
        cost=step.steps * forest.trees.gates * (_GATE_STEP_COST + forest.in_features),
    )
    return Predictor(forest, backbone, features), job


@dataclass(frozen=True)
class TrainingRows:
    features: Features
    objective: Objective

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Ints) -> "TrainingRows":
        return TrainingRows(self.features.take(rows), self.objective.take(rows))

    def part(self, shards: Shards | None, number: int) -> "TrainingRows":
        """These rows, which are part 0, or else a shard's, with the same features and loss."""
        if not (number and shards):
            return self
        data = shards.load(number - 1, self.features.schema)
        features = Features(data.schema, data.values, reused=False)
        return TrainingRows(features, self.objective.on(data))


@dataclass(frozen=True)
class _DescentSettings:
    """What is the same on every rank."""

    members: int
    step: StepSettings
    steps_per_epoch: int
    seed: int
    noise: float
    shift: int
    monotone: Monotone | None


class _Descent:
    """The forest's `jobs.Loop`."""

    def __init__(
        self,
        forest: SoftForest,
        backbone: nn.Module | None,
        settings: _DescentSettings,
        rows: TrainingRows,
        ranks: Ranks,
    ) -> None:
        self._forest, self._backbone, self._settings = forest, backbone, settings
        self._ranks, self._features = ranks, rows.features
        self._device = forest.leaves.value.device
        self._objective = rows.objective.to(self._device)
        step = replace(settings.step, batch=ranks.batch_share(settings.step.batch))
        kinds = forest.gate_kind, forest.leaf_kind, self._device.type
        fused = backbone is None and kinds == ("linear", "constant", "cpu")
        placed: Any = np.asarray if fused else partial(torch.as_tensor, device=self._device)
        self._step = (
            FusedStep(forest, settings.members, step, ranks)
            if fused
            else AutogradStep(forest, backbone, settings.members, step, ranks)
        )
        self._random = np.random.default_rng(settings.seed)
        self._augment = Augmentation(
            self._features, settings.noise, step.batch, settings.shift, self._random, placed
        )
        sizes = [len(rows), *(ranks.shards.sizes if ranks.shards else [])]
        self._batches = Batches(sizes, step.batch, settings.seed)
        device = self._device

        @lru_cache(maxsize=1)
        def part(number: int) -> tuple[Callable[[Ints], Batch], Objective]:
            found = rows.part(ranks.shards, number)
            return found.features.reader(placed), found.objective.to(device)

        self._part = part
        self.rounds = -(-step.steps // _STEPS_PER_ROUND)
        if backbone is not None:
            backbone.train()

    def advance(self, number: int) -> None:
        settings = self._settings
        with denormals_flushed(), torch.enable_grad():
            for step in range(settings.step.steps)[number * _STEPS_PER_ROUND :][:_STEPS_PER_ROUND]:
                if step % settings.steps_per_epoch == 0:
                    self._solve_leaves()
                at, rows = self._batches[step]
                read, objective = self._part(at)
                self._step(self._augment(read(rows)), objective, rows)
                if settings.monotone:
                    settings.monotone.project(self._forest)

    def finish(self) -> None:
        with denormals_flushed():
            self._solve_leaves()
        if self._backbone is not None:
            self._backbone.eval()

    def state(self) -> State:
        return {"step": self._step.state(), "random": self._random.bit_generator.state}

    def restore(self, state: State) -> None:
        self._step.restore(state["step"])
        self._random.bit_generator.state = state["random"]

    def _solve_leaves(self) -> None:
        if self._settings.step.train_leaves:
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
        return networks.mlp(len(features.binned), _BACKBONE_WIDTH, 256, dropout=0.1)
    if settings.embedding == "cnn" and (image := features.schema.image):
        shape = image.height, image.width, image.channels
        return networks.cnn(shape, _BACKBONE_WIDTH, dropout=0.1)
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
def _initialise_gates(forest: SoftForest, sample: Tensor, binned: Tensor) -> None:
    """Start smooth: no weight on a bin, and logits of about 1 that turn inside the data."""
    weight = forest.gates.weight.flatten(0, -2)
    weight[:, binned] = 0
    weight /= (sample @ weight.T).square().mean().sqrt().clamp(min=0.1)
    points = sample[torch.randint(len(sample), (len(weight),))]
    forest.gates.bias.view(-1).copy_((weight * points).sum(dim=1) / -2)


def _step_settings(chosen: Hyperparameters, rows: int, settings: ForestSettings) -> StepSettings:
    batch, rate = batch_size(rows, settings), learning_rate_of(chosen, rows)
    return StepSettings(
        steps=epochs_of(chosen, rows, settings) * (rows // batch),
        batch=batch,
        learning_rate=rate * (1 if settings.embedding == "none" else _RATE_BEHIND_BACKBONE),
        shrink=shrink_of(chosen.sparsity, rows, settings),
        train_leaves=settings.schedule == "joint",
    )
