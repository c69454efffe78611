"""One step of gradient descent: Adam on a one-cycle schedule, then a pull toward sparse gates.

What is done to a batch before a step: noise on its numbers, and shifts of its pictures.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from softwood.arrays import Floats, Ints
from softwood_training import networks
from softwood_training.forest.features import Features
from softwood_training.forest.module import SoftForest, leaf_reach
from softwood_training.forest.objective import Objective
from softwood_training.running.checkpoints import State
from softwood_training.running.jobs import rate_share
from softwood_training.running.ranks import ALONE, Ranks

BETAS = (0.9, 0.99)
EPSILON = 1e-8
RELIEF = 3.0
"""A weight of 1 / RELIEF is shrunk half as hard as one near 0, so that gates can become sharp."""

_BACKBONE_RATE = 0.004
_BACKBONE_DECAY = 0.05
_SLOPE_DECAY = 0.1


@dataclass(frozen=True)
class StepSettings:
    steps: int
    batch: int
    rate: float
    shrink: float
    """Gate weights are pulled toward 0 by this times the rate. Adam's step is the rate times a
    gradient's mean over its spread, so a weight stays at 0 until that ratio passes `shrink`."""
    leaves: bool
    """Whether the leaves take steps too."""

    def share(self, step: int) -> float:
        """The share of the full rate at this step, counted from 1."""
        return rate_share(step, self.steps)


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
        plain = [*forest.gates.parameters(), *[forest.leaves.value] * settings.leaves]
        groups: list[dict[str, Any]] = [{"params": plain, "lr": settings.rate, "weight_decay": 0.0}]
        if settings.leaves and forest.leaves.degree:
            rate = settings.rate / math.sqrt(forest.in_features)
            slopes = [forest.leaves.weight]
            groups.append({"params": slopes, "lr": rate, "weight_decay": _SLOPE_DECAY})
        if backbone is not None:
            own = list(backbone.parameters())
            groups.append({"params": own, "lr": _BACKBONE_RATE, "weight_decay": _BACKBONE_DECAY})
        self._rates = [group["lr"] for group in groups]
        self._optimiser = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)

    def __call__(self, features: Floats, objective: Objective, rows: Ints) -> None:
        inputs = torch.from_numpy(features).to(objective.labels.device)
        self._optimiser.zero_grad()
        objective(self._network(inputs), rows).backward()

        self._taken += 1
        share = self._settings.share(self._taken)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        self._optimiser.step()
        if self._settings.shrink:
            weight = self._forest.gates.weight.detach()
            most = self._settings.shrink * self._settings.rate * share / (1 + RELIEF * weight.abs())
            weight -= weight.clamp(-most, most)

    def state(self) -> State:
        return {"taken": self._taken, "optimiser": self._optimiser.state_dict()}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        self._optimiser.load_state_dict(state["optimiser"])


_NOISE_CELLS = 1 << 18


class Augmentation:
    """Batches take windows on one `pool`, as fresh normal numbers can cost as much as a step."""

    def __init__(
        self, features: Features, noise: float, batch: int, shift: int, random: np.random.Generator
    ) -> None:
        self._image, self._shift = features.schema.image, shift
        self._batch, self._random, width = batch, random, features.encoder.width
        shape = 2 * batch + min(len(features), _NOISE_CELLS // width) if noise else 0, width
        normal = random.standard_normal(shape, dtype=np.float32)
        self.pool: Floats = normal * np.float32(noise) * features.measured
        """(rows, features), with no rows if there is no noise."""

    def __call__(self, inputs: Floats) -> Floats:
        """It may overwrite the batch that it is given."""
        if (image := self._image) and self._shift:
            sides = image.height, image.width, image.channels
            inputs = networks.shifted(torch.from_numpy(inputs), sides, self._shift).numpy()
        if len(self.pool):
            inputs += self.pool[self.windows(1)[0] :][: self._batch]
        return inputs

    def windows(self, count: int) -> Ints:
        """Where in the pool the noise of this many batches starts."""
        return self._random.integers(max(1, len(self.pool) - self._batch), size=count)
