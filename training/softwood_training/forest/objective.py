"""What training minimises, a loss on some rows, and the same loss as a validation score."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.errors import SettingError
from softwood_training.forest.losses import Loss, loss_type
from softwood_training.forest.settings import ForestSettings

_LOG_FACTOR_BOUNDS = (-3.0, 1.5)


@dataclass(frozen=True)
class Objective:
    """A loss with its rows' labels and weights, on a device."""

    loss: Loss
    labels: Tensor
    weights: Tensor
    """(rows,), with a mean of 1."""
    prior: Tensor
    """`Loss.prior`, as (outputs, 1)."""

    @classmethod
    def of(cls, data: Dataset, settings: ForestSettings) -> "Objective":
        """The loss that the settings ask for, on the training rows."""
        loss = loss_type(data.target_schema, settings.loss).fit(data, settings)
        if settings.exposure != loss.link.exposure:
            raise SettingError("--exposure needs a --loss with a log link, such as poisson")
        return cls.on_rows(loss, data)

    @classmethod
    def on_rows(cls, loss: Loss, data: Dataset) -> "Objective":
        weights = torch.tensor(loss.weights(data), dtype=torch.float32)
        prior = torch.tensor(loss.prior[:, None], dtype=torch.float32)
        return cls(loss, torch.from_numpy(loss.labels(data)), weights, prior)

    def on(self, data: Dataset) -> "Objective":
        """The loss on other rows, with outputs that mean the same."""
        return self.on_rows(self.loss, data)

    def take(self, rows: Ints) -> "Objective":
        return replace(self, labels=self.labels[rows], weights=self.weights[rows])

    def to(self, device: torch.device) -> "Objective":
        labels, weights, prior = (at.to(device) for at in (self.labels, self.weights, self.prior))
        return replace(self, labels=labels, weights=weights, prior=prior)

    @property
    def outputs(self) -> int:
        return len(self.prior)

    def __call__(self, outputs: Tensor, rows: Ints | slice) -> Tensor:
        """The loss of (members, outputs, rows), summed over members and rows."""
        losses = self.loss.value(outputs + self.prior, self.labels[rows], 0)
        return (losses * self.weights[rows]).sum()

    def intercept_correction(self, outputs: Tensor) -> Tensor:
        """`Loss.intercept_correction` of (rows, outputs), for all the rows."""
        return self.loss.intercept_correction(outputs, self.labels, self.weights)

    @cached_property
    def arrays(self) -> tuple[Array, Floats, Floats]:
        """The labels, the weights and the prior, for `Loss.gradient`. For the CPU only."""
        return self.labels.numpy(), self.weights.numpy(), self.prior.numpy()


def validation_losses(outputs: Tensor, objective: Objective) -> Tensor:
    """(rows,): the weighted losses of (rows, outputs).

    Labels are smoothed by one row's worth, as in Platt scaling: a few rows that are all
    classified rightly do not justify certainty.
    """
    rows, outputs = len(outputs), outputs + objective.intercept_correction(outputs)
    losses = objective.loss.value(
        outputs.T[None] + objective.prior, objective.labels, 1 / (rows + 1)
    )
    return losses.reshape(-1, rows).sum(dim=0) * objective.weights


def validation_loss(outputs: Tensor, objective: Objective) -> float:
    return float(validation_losses(outputs, objective).mean())


def calibration_factor(outputs: Tensor, objective: Objective) -> float:
    """The inverse temperature. Below 1 it draws answers toward the mean or the classes' shares."""

    def cost(log_factor: float) -> float:
        loss = validation_loss(outputs * math.exp(log_factor), objective)
        # The second term keeps the factor near 1 where there are only a few rows.
        return math.log(loss + 1e-12) + 2 * log_factor**2 / len(outputs)

    return math.exp(minimize_scalar(cost, bounds=_LOG_FACTOR_BOUNDS, options={"xatol": 1e-3}).x)
