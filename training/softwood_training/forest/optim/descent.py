"""Training a forest's members by gradient descent, and joining them into one forest."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Floats, Ints
from softwood.runtime import chunks
from softwood_training import networks
from softwood_training.data.features import Features
from softwood_training.forest.hyperparameters import (
    Hyperparameters,
    batch_size,
    epochs_of,
    learning_rate_of,
    member_sizes,
    shrink_of,
)
from softwood_training.forest.losses import Objective
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.fused import FusedStep
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.optim.steps import AutogradStep, Members, StepSettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import joined
from softwood_training.running.checkpoints import State
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.ranks import Ranks
from softwood_training.running.runner import AfterRound, Job, Runner, batches

_BACKBONE_WIDTH = 64
_RATE_BEHIND_BACKBONE = 0.15  # times the usual learning rate, for the trees
_SOLVER_ITERATIONS = 8
_CHUNK_ROWS = 256
_STEPS_PER_ROUND = 16
_GATE_STEP_COST = 60  # a gate's work in a step, apart from its product, counted in features
_NOISE_CELLS = 1 << 18
_NOISE_STRIDE = 104_729  # a prime, so that the steps' windows on the noise begin at every row


class Member(NamedTuple):
    """How to train one group of trees that fits the labels by itself."""

    hyperparameters: Hyperparameters
    factor: float = 1.0
    """The calibration factor of its trial, by which its outputs are multiplied."""


@dataclass(frozen=True)
class TrainingRows:
    features: Features
    objective: Objective

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Ints) -> "TrainingRows":
        return TrainingRows(self.features.take(rows), self.objective.take(rows))


@dataclass(frozen=True)
class Predictor:
    """A forest with its features and any backbone: from values to an objective's outputs."""

    forest: SoftForest
    backbone: nn.Module | None
    features: Features

    def __call__(self, values: Floats) -> Tensor:
        """(rows, outputs), on the CPU."""
        parts = (self.features.encoder(values[rows]) for rows in chunks(len(values), _CHUNK_ROWS))
        return torch.cat([self.of_features(each) for each in parts])

    @torch.no_grad()
    def of_features(self, features: Floats) -> Tensor:
        inputs = torch.from_numpy(features)
        return self.forest.forward(inputs if self.backbone is None else self.backbone(inputs))


def train_members(
    members: Sequence[Member],
    rows: TrainingRows,
    settings: ForestSettings,
    runner: Runner,
    drop_unused_bins: bool = True,
) -> Predictor:
    """Train the members, and give their mean, each times its factor."""
    binned, outputs = rows.features.binned, rows.objective.loss.outputs
    width = int(np.sum(any(each.hyperparameters.bins for each in members) | ~binned))
    alike = Counter(
        (member, member_sizes(member.hyperparameters.depth, width, outputs, settings)[at])
        for at, member in enumerate(members)
    )
    if settings.embedding != "none" and len(alike) > 1:
        # One backbone serves one job, so trees that do not divide evenly form a single member.
        alike = Counter([(members[0], sum(trees for _, trees in alike.elements()))])
    on_disk, jobs, weights = runner.ranks.rows_on_disk, [], []
    for ((chosen, factor), trees), count in alike.items():
        batched = 1 if settings.parallel_jobs else count
        for _ in range(count // batched):
            jobs.append(Descent(rows, chosen, trees, batched, settings, on_disk))
            weights.append(factor * batched / alike.total())
        epochs = epochs_of(chosen, len(rows) + on_disk, settings)
        runner.progress.note(
            f"{trees * count} tree{'s' * (trees * count > 1)}: depth {chosen.depth}, "
            f"sparsity {chosen.sparsity:g}, {epochs} epochs{', bins' * chosen.bins}"
        )
    runner.train(jobs, "Training")

    forests = [job.module.forest for job in jobs]
    if jobs[0].backbone is not None:
        every = np.ones(forests[0].in_features, dtype=bool)
        return replace(jobs[0].predictor, forest=joined(forests, weights, [every], every)[0])
    reads = [job.rows.features.binned.any() | ~binned for job in jobs]
    forest, used = joined(forests, weights, reads, ~(binned & drop_unused_bins))
    return Predictor(forest, None, rows.features.without(~used))


class Descent(Job):
    """Trains `members` groups of `trees` trees, each with a loss of its own, as one module."""

    module: Members
    rows: TrainingRows
    settings: ForestSettings

    def __init__(
        self,
        rows: TrainingRows,
        chosen: Hyperparameters,
        trees: int,
        members: int,
        settings: ForestSettings,
        rows_on_disk: int = 0,
    ) -> None:
        rows = rows if chosen.bins else replace(rows, features=rows.features.plain)
        features, count = rows.features, len(rows) + rows_on_disk
        self.backbone = backbone = _backbone(features, settings)
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        sample = torch.from_numpy(features[random.permutation(len(features))[:_CHUNK_ROWS]])
        width = sample.shape[1]
        forest = SoftForest(
            width if backbone is None else networks.output_width(backbone, width, str(width)),
            rows.objective.loss.outputs,
            trees * members,
            chosen.depth,
            gates=settings.gates,
            leaves=settings.leaves,
            gain=rows.objective.loss.gain,
        )
        if backbone is None:
            _initialise_gates(forest, sample, torch.from_numpy(features.binned))
        self._monotone = None
        if settings.directions:
            self._monotone = Monotone.for_new(forest.trees, features.schema, settings.directions)
            self._monotone.project(forest)

        batch, rate = batch_size(count, settings), learning_rate_of(chosen, count)
        self._noise, self._seed = chosen.noise, int(random.integers(2**62))
        self._steps_per_epoch = count // batch
        self._step = step = StepSettings(
            steps=epochs_of(chosen, count, settings) * self._steps_per_epoch,
            batch=batch,
            learning_rate=rate * (1 if backbone is None else _RATE_BEHIND_BACKBONE),
            shrink=shrink_of(chosen.sparsity, count, settings),
            train_leaves=settings.schedule == "joint",
        )
        name, module = f"{members} x {trees} trees of {chosen}", Members(forest, backbone, members)
        cost = step.steps * forest.trees.gates * (_GATE_STEP_COST + forest.in_features)
        super().__init__(name, module, rows, settings, step.steps // _STEPS_PER_ROUND, cost)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.module.forest, self.backbone, self.rows.features)

    @denormals_flushed()
    @torch.enable_grad()
    def run(self, ranks: Ranks, done: int, state: State, after_round: AfterRound) -> None:
        settings, forest = self.settings, self.module.train().forest
        sizes = replace(self._step, batch=ranks.batch_share(self._step.batch))
        fused = settings.parallel_jobs and forest.gate_kind == "linear" and not forest.leaves.degree
        step = FusedStep(forest, sizes, ranks) if fused else AutogradStep(self.module, sizes, ranks)
        if state:
            step.load_state_dict(state)
        placed = np.asarray if fused else partial(torch.as_tensor, device=settings.device)
        first = done * _STEPS_PER_ROUND
        for number, batch in enumerate(self._batches(ranks, sizes.batch, first, placed), first):
            if number % self._steps_per_epoch == 0:
                self._solve_leaves(ranks)
            step(number, *batch)
            if self._monotone:
                self._monotone.project(forest)
            if (number + 1) % _STEPS_PER_ROUND == 0:
                after_round((number + 1) // _STEPS_PER_ROUND, step.state_dict)
        self._solve_leaves(ranks)
        self.module.eval()

    def _batches(
        self, ranks: Ranks, size: int, first: int, placed: Callable[[Any], Any]
    ) -> Iterator[tuple[Any, Objective, Ints]]:
        """From step `first` on: the augmented features, `placed` on the device, and their labels.

        A batch follows from its step's number, so a checkpoint has nothing to keep of this.
        """
        features, shards, shift = self.rows.features, ranks.shards, self.settings.shift
        # Drawing noise for each batch can cost as much as its step, so all share one pool.
        width = features.encoder.width
        pooled = 2 * size + min(len(features), _NOISE_CELLS // width) if self._noise else 0
        normal = np.random.default_rng(self._seed).standard_normal((pooled, width), np.float32)
        noise = placed(normal * np.float32(self._noise) * features.continuous)

        drawn = batches([len(features), *(shards.sizes if shards else [])], size, self._seed)
        loaded = None
        for number, (part, rows) in islice(enumerate(drawn), first, self._step.steps):
            if part != loaded:  # part 0 is the rows in memory
                some, objective, loaded = features, self.rows.objective, part
                if part and shards:
                    data = shards.load(part - 1, features.schema)
                    some = Features(data.schema, data.values, reused=False)
                    objective = Objective.of(objective.loss, data)
                read, objective = some.reader(placed), objective.to(self.settings.device)
            inputs = read(rows)
            if shift and (image := features.schema.image):
                random = torch.Generator().manual_seed(self._seed + number)
                inputs = placed(networks.shifted(torch.as_tensor(inputs), image, shift, random))
            if pooled:
                start = number * _NOISE_STRIDE % (pooled - size)
                inputs += noise[start : start + size]
            yield inputs, objective, rows

    def _solve_leaves(self, ranks: Ranks) -> None:
        if self._step.train_leaves:
            return
        module, device = self.module.eval(), self.settings.device
        solve_leaves(
            module.forest,
            lambda rows: module.backbone(torch.as_tensor(self.rows.features[rows], device=device)),
            self.rows.objective.to(device),
            _SOLVER_ITERATIONS,
            module.count,
            ranks,
            self._monotone,
        )
        module.train()


def _backbone(features: Features, settings: ForestSettings) -> nn.Module | None:
    if isinstance(settings.embedding, nn.Module):
        return copy.deepcopy(settings.embedding)
    if settings.embedding == "mlp":
        return networks.mlp(len(features.binned), _BACKBONE_WIDTH, 256, dropout=0.1)
    if settings.embedding == "cnn" and (image := features.schema.image):
        return networks.cnn(image, _BACKBONE_WIDTH, dropout=0.1)
    return None


@torch.no_grad()
def _initialise_gates(forest: SoftForest, sample: Tensor, binned: Tensor) -> None:
    """Start smooth: no weight on a bin, and logits of about 1 that turn inside the data."""
    weight = forest.gates.weight.flatten(0, -2)
    weight[:, binned] = 0
    weight /= (sample @ weight.T).square().mean().sqrt().clamp(min=0.1)
    points = sample[torch.randint(len(sample), (len(weight),))]
    forest.gates.bias.view(-1).copy_((weight * points).sum(dim=1) / -2)
