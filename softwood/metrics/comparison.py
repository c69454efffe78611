"""Two models on the same labelled rows: which is better, how surely, and where they disagree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.metrics.scores import deviances

SLACK = 0.05
"""A score that is worse by less than this share is level. Another seed moves it about as much."""
_Z = 1.96  # for 95% intervals
_LEAST_CHANGE = 0.1  # A number has changed if it has moved by this share of the first's RMSE.
_ARRAYS = ("rows", "labels", "predictions", "weights", "seen")


@dataclass(frozen=True)
class Scored:
    """One model's result for each row."""

    rows: Ints
    """Their numbers in the file, from 1."""
    labels: Array
    predictions: Array
    """Like `labels`: (rows,) objects for classes, and otherwise (rows, targets)."""
    losses: dict[str, Floats]
    weights: Floats
    seen: Array
    """(rows,): whether the model was trained on the row, or taught it."""

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        shared = [name for name in parts[0].losses if all(name in part.losses for part in parts)]
        losses = {name: np.concatenate([part.losses[name] for part in parts]) for name in shared}
        return cls(**arrays, losses=losses)

    def take(self, rows: Array) -> "Scored":
        losses = {name: each[rows] for name, each in self.losses.items()}
        return Scored(**{name: getattr(self, name)[rows] for name in _ARRAYS}, losses=losses)


class Difference(NamedTuple):
    """Of one measure, for which lower is better. The interval is about `b - a`."""

    measure: str
    a: float
    b: float
    low: float
    high: float

    def clearly_worse(self, slack: float) -> bool:
        return self.low > slack * self.a


def row_losses(answers: Answers, labels: Array, power: float | None) -> dict[str, Floats]:
    """Each measure's (rows,) losses, the headline first. That of `rmse` is the squared error.

    `labels` are (rows, targets) numbers, or positions in the classes with -1 for any other.
    `power` is that of the deviance, for a model of counts or amounts.
    """
    outputs = answers.outputs.astype(np.float64)
    if answers.chosen is None:
        losses = {"rmse": np.mean((outputs - labels) ** 2, axis=1)}
        if power is not None and np.isfinite(each := deviances(labels, outputs, power)).all():
            losses["deviance"] = each.mean(axis=1)
        return losses
    # Where one class is rare, a model that has learned nothing has a good error rate too. Only its
    # probabilities give it away.
    truth = outputs[np.arange(len(labels)), labels] * (labels >= 0)
    brier = (outputs**2).sum(axis=1) - 2 * truth + 1
    return {"error": (answers.chosen != labels).astype(np.float64), "brier": brier}


def differences(a: Scored, b: Scored) -> list[Difference]:
    weights = a.weights / a.weights.sum()
    shared = [name for name in a.losses if name in b.losses]
    return [_difference(name, a.losses[name], b.losses[name], weights) for name in shared]


def _difference(measure: str, a: Floats, b: Floats, weights: Floats) -> Difference:
    """The interval is the normal one for a mean of paired differences."""
    first, second, rows = float(weights @ a), float(weights @ b), 1 / float(weights @ weights)
    variance = float(weights**2 @ (b - a - second + first) ** 2) * rows / max(rows - 1, 1)
    if measure == "error":
        variance += 1 / (rows + 2) ** 2  # as if one more row differed: none may have, by luck
    if measure == "rmse":
        # A difference of roots is the difference of the squares over the sum of the roots.
        first, second = math.sqrt(first), math.sqrt(second)
        variance /= (first + second or 1) ** 2
    margin = _Z * math.sqrt(variance)
    return Difference(measure, first, second, second - first - margin, second - first + margin)


def changes(a: Scored, b: Scored) -> list[dict[str, Any]]:
    """The rows whose answers differ, those where the second model lost most first."""
    if a.predictions.ndim == 1:
        changed = a.predictions.astype(str) != b.predictions.astype(str)
    else:
        least = _LEAST_CHANGE * math.sqrt(np.average(a.losses["rmse"], weights=a.weights))
        changed = np.abs(b.predictions - a.predictions).max(axis=1) > least
    rows = np.flatnonzero(changed)
    gaps = [(b.losses[name] - a.losses[name])[rows] for name in a.losses if name in b.losses]
    order = np.lexsort(-np.array(gaps[::-1]))
    rows, lost = rows[order], gaps[0][order]
    columns = (a.rows, a.labels, a.predictions, b.predictions)
    listed = (
        (each[rows, 0] if each.shape[1:] == (1,) else each[rows]).tolist() for each in columns
    )
    better = ["a" if each > 0 else "b" if each < 0 else None for each in lost.tolist()]
    keys = ("row", "label", "a", "b", "better")
    return [dict(zip(keys, each, strict=True)) for each in zip(*listed, better, strict=True)]
