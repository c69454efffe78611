"""How well a model predicted its taught examples, each before it was learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import ne
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.labels import Outcome

RECENT = 1000


@dataclass(frozen=True)
class Losses:
    """A loss is 1 for a wrong class and 0 for the right one, or each target's squared error."""

    outcome: Outcome
    count: int
    total: Floats  # (targets,)
    recent: Array  # (up to RECENT, targets)

    @classmethod
    def none(cls, outcome: Outcome) -> "Losses":
        width = len(outcome.targets)
        return cls(outcome, 0, np.zeros(width), np.zeros((0, width)))

    def after(self, labels: Sequence[Any], predicted: Sequence[Any]) -> "Losses":
        losses: Array
        if self.outcome.task == "classification":
            losses = np.frombuffer(bytes(map(ne, labels, predicted)), np.uint8)[:, None]
        else:
            if None in predicted:  # the model had lost every example, and so predicted nothing
                made = [each is not None for each in predicted]
                labels, predicted = list(compress(labels, made)), list(compress(predicted, made))
            errors = np.array(labels, float) - np.array(predicted, float)
            losses = errors.reshape(len(labels), len(self.total)) ** 2
        recent = np.concatenate([self.recent, losses[-RECENT:]])[-RECENT:]
        return Losses(self.outcome, self.count + len(losses), self.total + losses.sum(0), recent)

    @property
    def measure(self) -> str:
        return "accuracy" if self.outcome.task == "classification" else "rmse"

    def scores(self) -> dict[str, list[float] | None]:
        """Accuracy or RMSE for each target, over all examples and over the latest."""
        if not self.count:
            return {"running": None, "recent": None}
        means = {"running": self.total / self.count, "recent": self.recent.mean(axis=0)}
        return {
            span: (1 - mean if self.measure == "accuracy" else np.sqrt(mean)).tolist()
            for span, mean in means.items()
        }
