"""Growing the members of one recipe by gradient descent, on either schedule."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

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
    Recipe,
    batch_size,
    epochs_of,
    rate_of,
    shrink_of,
)
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.fused import COMPILED, FusedStep
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.optim.steps import Augmentation, AutogradStep, StepSettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.checkpoints import State
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.jobs import Batches, Job
from softwood_training.running.ranks import Ranks

BACKBONE_WIDTH = 64
_BEHIND_BACKBONE = 0.15  # of the recipe's rate, for the trees
_SOLVER_ITERATIONS = 8
_CHUNK = 256
_ROUND = 16  # steps
_GATE_WORK = 60  # in a step, beside its product, in features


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


def planned(
    features: Features,
    objective: Objective,
    recipe: Recipe,
    trees: int,
    members: int,
    settings: ForestSettings,
    rows_on_disk: int = 0,
) -> tuple[Grown, "Job[TrainingRows]"]:
    """`members` groups of `trees` trees, and the job that trains each to fit the labels alone."""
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

    rows = len(features) + rows_on_disk
    step = _step_settings(recipe, rows, settings)
    seed, epoch = int(random.integers(2**62)), rows // step.batch
    descent = DescentSettings(members, step, epoch, seed, recipe.noise, settings.shift, monotone)
    job = Job(
        f"{members} x {trees} trees of {recipe}",
        nn.ModuleList([forest] if backbone is None else [forest, backbone]),
        partial(Descent, forest, backbone, descent),
        TrainingRows(features, objective),
        cost=step.steps * forest.trees.gates * (_GATE_WORK + forest.in_features),
    )
    return Grown(forest, backbone, features), job


@dataclass(frozen=True)
class TrainingRows:
    features: Features
    objective: Objective

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Ints) -> "TrainingRows":
        return TrainingRows(self.features.take(rows), self.objective.take(rows))

    def part(self, shards: Shards | None, device: torch.device, number: int) -> "TrainingRows":
        """These rows, which are part 0, or else a shard's, with the same features and loss."""
        if not (number and shards):
            return TrainingRows(self.features, self.objective.to(device))
        data = shards.load(number - 1, self.features.schema)
        features = Features(data.schema, data.values, reused=False)
        return TrainingRows(features, self.objective.on(data).to(device))


@dataclass(frozen=True)
class DescentSettings:
    """What is the same on every rank."""

    members: int
    step: StepSettings
    epoch: int
    """In steps."""
    seed: int
    noise: float
    shift: int
    monotone: Monotone | None


class Descent:
    """The forest's `jobs.Loop`."""

    def __init__(
        self,
        forest: SoftForest,
        backbone: nn.Module | None,
        settings: DescentSettings,
        rows: TrainingRows,
        ranks: Ranks,
    ) -> None:
        self._forest, self._backbone, self._settings = forest, backbone, settings
        self._ranks, self._features = ranks, rows.features
        self._device = forest.leaves.value.device
        self._objective = rows.objective.to(self._device)
        step = replace(settings.step, batch=ranks.part(settings.step.batch))
        kinds = forest.gate_kind, forest.leaf_kind, self._device.type
        self._step = (
            FusedStep(forest, settings.members, step)
            if backbone is None and kinds == ("linear", "constant", "cpu")
            else AutogradStep(forest, backbone, settings.members, step, ranks)
        )
        self._random = random = np.random.default_rng(settings.seed)
        noise, shift = settings.noise, settings.shift
        self._augment = Augmentation(self._features, noise, step.batch, shift, random)
        # On a tour every rank has the rows that are in memory, and serves its share of them.
        self._own = np.arange(len(rows))
        if ranks.stops > 1:
            order = np.random.default_rng(settings.seed).permutation(self._own)
            self._own = order[ranks.stop :: ranks.stops]
        sizes = [len(self._own), *(ranks.shards.sizes if ranks.shards else [])]
        self._batches = Batches(sizes, step.batch, settings.seed)
        self._drawn = [0] * ranks.stops  # batches, at each stop
        self._part = lru_cache(maxsize=1)(partial(rows.part, ranks.shards, self._device))
        self.rounds = -(-step.steps // _ROUND)
        # Whether nothing has to be done in Python between one step and the next.
        self._unbroken = (
            type(self._objective.loss) in COMPILED
            and (self._features.is_kept and step.leaves)
            and not (ranks.shards or settings.monotone or settings.shift)
        )
        if backbone is not None:
            backbone.train()

    def advance(self, number: int) -> None:
        settings = self._settings
        steps = range(settings.step.steps)[number * _ROUND :][:_ROUND]
        elsewhere = steps.start - self._drawn[self._ranks.stop]
        self._drawn[self._ranks.stop] += len(steps)
        with denormals_flushed(), torch.enable_grad():
            if self._unbroken and isinstance(self._step, FusedStep):
                batches = self._own[np.stack([self._batches[at - elsewhere][1] for at in steps])]
                self._step.several(self._features[:], self._objective, batches, self._augment)
                return
            for taken in steps:
                if taken % settings.epoch == 0:
                    self._solve()
                at, rows = self._batches[taken - elsewhere]
                part, rows = self._part(at), rows if at else self._own[rows]
                self._step(self._augment(part.features[rows]), part.objective, rows)
                if settings.monotone:
                    settings.monotone.project(self._forest)

    def finish(self) -> None:
        with denormals_flushed():
            self._solve()
        if self._backbone is not None:
            self._backbone.eval()

    def state(self) -> State:
        random = self._random.bit_generator.state
        return {"step": self._step.state(), "random": random, "drawn": list(self._drawn)}

    def restore(self, state: State) -> None:
        self._step.restore(state["step"])
        self._random.bit_generator.state = state["random"]
        self._drawn = list(state.get("drawn", [state["step"]["taken"]] * self._ranks.stops))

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
        rate=rate_of(recipe, rows) * (1 if settings.embedding == "none" else _BEHIND_BACKBONE),
        shrink=shrink_of(recipe.sparsity, rows, settings),
        leaves=settings.schedule == "joint",
    )
