"""Scaling and blending outputs so that they do best on held-out rows."""

import math
from collections.abc import Sequence

from scipy.optimize import minimize_scalar
from torch import Tensor

from softwood_training.forest.objective import Objective

_LOG_FACTORS = (-3.0, 1.5)


def held_losses(outputs: Tensor, objective: Objective) -> Tensor:
    """(rows,): the weighted losses of (rows, outputs).

    Labels are smoothed by one row's worth, as in Platt scaling: a few rows that are all
    classified rightly do not justify certainty.
    """
    rows, outputs = len(outputs), outputs + objective.imbalance(outputs)
    losses = objective.loss.value(
        outputs.T[None] + objective.prior, objective.labels, 1 / (rows + 1)
    )
    return losses.reshape(-1, rows).sum(dim=0) * objective.weights


def held_loss(outputs: Tensor, objective: Objective) -> float:
    return float(held_losses(outputs, objective).mean())


def calibrating_factor(outputs: Tensor, objective: Objective) -> float:
    """The inverse temperature. Below 1 it draws answers toward the mean or the classes' shares."""

    def cost(log_factor: float) -> float:
        loss = held_loss(outputs * math.exp(log_factor), objective)
        # The second term keeps the factor near 1 where a handful of rows is all that speaks.
        return math.log(loss + 1e-12) + 2 * log_factor**2 / len(outputs)

    return math.exp(minimize_scalar(cost, bounds=_LOG_FACTORS, options={"xatol": 1e-3}).x)


def blend(candidates: Sequence[Tensor], count: int, objective: Objective) -> list[int]:
    """Pick `count` candidates, with repeats, each the one that most improves the mean so far.

    This is the ensemble selection of Caruana, Niculescu-Mizil, Crew and Ksikes (2004).
    """
    picked: list[int] = []
    total = candidates[0] * 0
    for size in range(1, count + 1):
        losses = [held_loss((total + each) / size, objective) for each in candidates]
        picked.append(losses.index(min(losses)))
        total = total + candidates[picked[-1]]
    return picked
