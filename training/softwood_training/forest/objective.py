"""What training minimises: squared error on standardised targets, or negative log likelihood."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset


@dataclass(frozen=True)
class Objective:
    """The loss on a set of rows. Outputs of 0 stand for the mean, or for the classes' shares.

    Values or logits are `outputs * scale + shift`. Two classes have one logit, the second's.
    """

    labels: Tensor
    """(rows,) classes, or (rows, outputs) standardised targets or, for two classes, 0 and 1."""
    weights: Tensor
    """(rows,), with a mean of 1."""
    classes: int
    scale: Floats
    shift: Floats
    prior: Tensor
    """`shift` as (outputs, 1), on the device."""

    @classmethod
    def of(cls, data: Dataset) -> "Objective":
        weights = relative_weights(data)
        if classes := len(data.outcome.classes):
            shift = np.log(np.bincount(data.labels, weights, classes) + 0.1)
            shift = np.diff(shift) if classes == 2 else shift - shift.mean()
            scale = np.ones(len(shift))
        else:
            shift = np.average(data.labels, axis=0, weights=weights)
            scale = np.sqrt(np.average((data.labels - shift) ** 2, axis=0, weights=weights))
        prior = torch.tensor(shift[:, None], dtype=torch.float32)
        return cls(torch.empty(0), torch.empty(0), classes, scale, shift, prior).on(data)

    def on(self, data: Dataset) -> "Objective":
        """The loss on other rows, with outputs that mean the same."""
        if not self.classes:
            labels = (data.labels - self.shift) / np.where(self.scale > 0, self.scale, 1)
        else:
            labels = data.labels[:, None] if self.classes == 2 else data.labels
        kind = torch.int64 if self.classes > 2 else torch.float32
        return replace(
            self,
            labels=torch.tensor(labels, dtype=kind),
            weights=torch.tensor(relative_weights(data), dtype=torch.float32),
        )

    def to(self, device: torch.device) -> "Objective":
        labels, weights, prior = (at.to(device) for at in (self.labels, self.weights, self.prior))
        return replace(self, labels=labels, weights=weights, prior=prior)

    @property
    def outputs(self) -> int:
        return len(self.shift)

    def __call__(self, outputs: Tensor, rows: Ints | slice, smoothing: float = 0) -> Tensor:
        """The loss of (members, outputs, rows), summed over members and rows.

        `smoothing` is the share of each class label that is spread over all classes.
        """
        labels, members = self.labels[rows], len(outputs)
        if not self.classes:
            losses = (outputs - labels.T).square() / 2
        elif self.classes == 2:
            labels = labels + smoothing * (0.5 - labels) if smoothing else labels
            losses = functional.binary_cross_entropy_with_logits(
                outputs + self.prior, labels.T.expand(members, -1, -1), reduction="none"
            )
        else:
            losses = functional.cross_entropy(
                outputs + self.prior,
                labels.expand(members, -1),
                reduction="none",
                label_smoothing=smoothing,
            )
        return (losses * self.weights[rows]).sum()


def relative_weights(data: Dataset) -> Floats:
    """(rows,), with a mean of 1, so that only the ratios between users' weights matter."""
    return np.ones(len(data)) if data.weights is None else data.weights / data.weights.mean()
