"""What training minimises: a loss on some rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset
from softwood.errors import SettingError
from softwood_training.forest.losses import loss_type
from softwood_training.forest.losses.base import Loss
from softwood_training.forest.settings import ForestSettings


@dataclass(frozen=True)
class Objective:
    """A loss with its rows' labels and weights, on a device."""

    loss: Loss
    labels: Tensor
    weights: Tensor
    """(rows,), with a mean of 1."""
    prior: Tensor
    """The loss's, as (outputs, 1)."""

    @classmethod
    def of(cls, data: Dataset, settings: ForestSettings) -> "Objective":
        """The loss that the settings ask for, on the training rows."""
        loss = loss_type(data.outcome, settings.loss).fit(data, settings)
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

    def __call__(self, outputs: Tensor, rows: Ints | slice, smoothing: float = 0) -> Tensor:
        """The loss of (members, outputs, rows), summed over members and rows."""
        losses = self.loss.value(outputs + self.prior, self.labels[rows], smoothing)
        return (losses * self.weights[rows]).sum()

    def imbalance(self, outputs: Tensor) -> Tensor:
        """(outputs,): see `Loss.imbalance`. `outputs` is (rows, outputs), for all the rows."""
        return self.loss.imbalance(outputs, self.labels, self.weights)

    def gradient(self, outputs: Floats, rows: Ints, gain: np.float32) -> Floats:
        """That sum's slope in one member's (outputs, rows), times `gain`. For the CPU only."""
        slopes = self.loss.gradient(outputs + self.prior.numpy(), self.labels.numpy()[rows])
        return np.asarray(slopes * (self.weights.numpy()[rows] * gain))
