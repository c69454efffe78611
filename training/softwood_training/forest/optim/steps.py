"""One step of gradient descent: augment a batch, take an Adam step, and shrink gate weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Ints
from softwood_training import networks
from softwood_training.forest.features import Features
from softwood_training.forest.module import SoftForest, leaf_reach
from softwood_training.forest.objective import Objective
from softwood_training.running.checkpoints import State
from softwood_training.running.jobs import learning_rate_factor
from softwood_training.running.ranks import ALONE, Ranks

BETAS = (0.9, 0.99)
EPSILON = 1e-8
SHRINK_FALLOFF = 3.0
"""A weight of 1 / SHRINK_FALLOFF is shrunk half as hard as one near 0, so gates can get sharp."""

Batch = Any
"""(rows, features): an array for the fused step, and otherwise a tensor on the device."""

_BACKBONE_RATE = 0.004
_BACKBONE_DECAY = 0.05
_LEAF_WEIGHT_DECAY = 0.1
_NOISE_CELLS = 1 << 18


@dataclass(frozen=True)
class StepSettings:
    steps: int
    batch: int
    learning_rate: float
    shrink: float
    """Gate weights are pulled toward 0 by this times the rate. Adam's step is the rate times a
    gradient's mean over its spread, so a weight stays at 0 until that ratio passes `shrink`."""
    train_leaves: bool
    """False where the leaves are solved for instead."""


class _Members(nn.Module):
    """From features to each member's outputs, (members, outputs, rows)."""

    def __init__(self, forest: SoftForest, backbone: nn.Module | None, members: int) -> None:
        super().__init__()
        self.forest, self.backbone, self.members = forest, backbone, members

    def forward(self, inputs: Tensor) -> Tensor:
        forest, members = self.forest, self.members
        routed = inputs if self.backbone is None else self.backbone(inputs)
        reach = leaf_reach(forest.trees, forest.gates(routed).sigmoid())
        outputs = forest.leaves.mixed_by_member(reach, routed, members)
        return outputs * (forest.tree_weight * members)


class AutogradStep:
    """For any forest and backbone, on any device and any number of ranks."""

    def __init__(
        self,
        forest: SoftForest,
        backbone: nn.Module | None,
        members: int,
        settings: StepSettings,
        ranks: Ranks = ALONE,
    ) -> None:
        self._forest, self._settings, self._taken = forest, settings, 0
        # Ranks average their gradients. Adam does not mind the scale, so that serves as their sum.
        self._network = ranks.parallel(_Members(forest, backbone, members))
        plain = [*forest.gates.parameters(), *[forest.leaves.value] * settings.train_leaves]
        rate = settings.learning_rate
        groups: list[dict[str, Any]] = [{"params": plain, "lr": rate, "weight_decay": 0.0}]
        if settings.train_leaves and forest.leaves.degree:
            rate /= math.sqrt(forest.in_features)
            weights = [forest.leaves.weight]
            groups.append({"params": weights, "lr": rate, "weight_decay": _LEAF_WEIGHT_DECAY})
        if backbone is not None:
            own = list(backbone.parameters())
            groups.append({"params": own, "lr": _BACKBONE_RATE, "weight_decay": _BACKBONE_DECAY})
        self._rates = [group["lr"] for group in groups]
        self._optimiser = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)

    def __call__(self, features: Batch, objective: Objective, rows: Ints) -> None:
        inputs = torch.as_tensor(features, device=objective.labels.device)
        self._optimiser.zero_grad()
        objective(self._network(inputs), rows).backward()

        self._taken += 1
        factor = learning_rate_factor(self._taken, self._settings.steps)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        self._optimiser.step()
        if self._settings.shrink:
            weight = self._forest.gates.weight.detach()
            shrink = self._settings.shrink * self._settings.learning_rate * factor
            most = shrink / (1 + SHRINK_FALLOFF * weight.abs())
            weight -= weight.clamp(-most, most)

    def state(self) -> State:
        return {"taken": self._taken, "optimiser": self._optimiser.state_dict()}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        self._optimiser.load_state_dict(state["optimiser"])


class Augmentation:
    """Adds noise to a batch's numbers, and shifts its images.

    The noise is a random window on one pool, since drawing it afresh can cost as much as a step.
    """

    def __init__(
        self,
        features: Features,
        noise: float,
        batch: int,
        shift: int,
        random: np.random.Generator,
        placed: Callable[[Any], Batch],
    ) -> None:
        self._image, self._shift, self._placed = features.schema.image, shift, placed
        self._batch, self._random, width = batch, random, features.encoder.width
        shape = 2 * batch + min(len(features), _NOISE_CELLS // width) if noise else 0, width
        normal = random.standard_normal(shape, dtype=np.float32)
        self._pool = placed(normal * np.float32(noise) * features.continuous)

    def __call__(self, inputs: Batch) -> Batch:
        """It may overwrite the batch that it is given."""
        if (image := self._image) and self._shift:
            sides = image.height, image.width, image.channels
            inputs = self._placed(networks.shifted(torch.as_tensor(inputs), sides, self._shift))
        if len(self._pool):
            start = self._random.integers(max(1, len(self._pool) - self._batch))
            inputs += self._pool[start : start + self._batch]
        return inputs
