"""One step of gradient descent with autograd: an Adam step, and then shrinking the gate weights."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from softwood.arrays import Ints
from softwood_training.forest.losses import Objective
from softwood_training.forest.module import SoftForest
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.running.runner import learning_rate_factor

BETAS = (0.9, 0.99)
EPSILON = 1e-8
SHRINK_FALLOFF = 3.0
"""A weight of 1 / SHRINK_FALLOFF is shrunk half as hard as one near 0, so gates can get sharp."""

_BACKBONE_RATE = 0.004
_BACKBONE_DECAY = 0.05
_LEAF_WEIGHT_DECAY = 0.1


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


class Members(nn.Module):
    """Several members as one batched module, from features to (members, outputs, rows)."""

    def __init__(self, forest: SoftForest, backbone: nn.Module | None, count: int) -> None:
        super().__init__()
        self.forest, self.backbone, self.count = forest, backbone or nn.Identity(), count

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.backbone(features)
        return self.forest.by_member(self.forest.reach(inputs), inputs, self.count)


class AutogradStep:
    """For any forest and backbone, on any device and any number of ranks."""

    def __init__(self, members: Members, settings: StepSettings, ranks: Ranks = ALONE) -> None:
        forest, rate = members.forest, settings.learning_rate
        self._gate_weights, self._settings = forest.gates.weight.detach(), settings
        # Ranks average their gradients. Adam does not mind the scale, so that serves as their sum.
        self._network = ranks.parallel(members)
        plain = [*forest.gates.parameters(), *[forest.leaves.value] * settings.train_leaves]
        groups: list[dict[str, Any]] = [{"params": plain, "lr": rate, "weight_decay": 0.0}]
        if settings.train_leaves and forest.leaves.degree:
            rate /= math.sqrt(forest.in_features)
            weights = [forest.leaves.weight]
            groups.append({"params": weights, "lr": rate, "weight_decay": _LEAF_WEIGHT_DECAY})
        if own := list(members.backbone.parameters()):
            groups.append({"params": own, "lr": _BACKBONE_RATE, "weight_decay": _BACKBONE_DECAY})
        self._rates = [group["lr"] for group in groups]
        self._optimiser = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)

    def __call__(self, number: int, features: Tensor, objective: Objective, rows: Ints) -> None:
        """Take the step of this number, on the features of these rows."""
        self._optimiser.zero_grad()
        objective(self._network(features), rows).backward()

        factor = learning_rate_factor(number, self._settings.steps)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        self._optimiser.step()
        if shrink := self._settings.shrink * self._settings.learning_rate * factor:
            most = shrink / (1 + SHRINK_FALLOFF * self._gate_weights.abs())
            self._gate_weights -= self._gate_weights.clamp(-most, most)

    def state_dict(self) -> State:
        return self._optimiser.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._optimiser.load_state_dict(state)
