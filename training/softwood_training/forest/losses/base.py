"""What a loss must say. Descent, the leaf solver, calibration, pruning and export ask only this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.forest.links import Link, Scale
from softwood.monitoring.scores import validation_scores
from softwood_training.forest.settings import ForestSettings

_LARGEST_LOG = 80.0  # its exponential is still a float32


@dataclass(frozen=True)
class Loss(ABC):
    """One loss, with the link and the intercept that it has on some training rows.

    A forest is trained to give *outputs* of about unit size, of which 0 stands for the best
    constant answer. The finished forest gives `outputs * scale + shift`, on the link's scale.
    """

    link: Link
    scale: Floats
    """(outputs,)."""
    shift: Floats
    """(outputs,): the intercept."""

    gain: ClassVar[float] = 2.0
    """What the mean of the trees is multiplied by, so that leaves need be no larger than 1."""
    variance: ClassVar[float] = 16.0
    """Of an output, under the leaf solver's prior."""
    curvature: ClassVar[float] = 1.0
    """The usual second derivative in an output, by which the leaf solver scales its steps."""
    balanced: ClassVar[bool] = False
    """Whether `imbalance` can be other than 0, and so is worth a pass over the training rows."""

    @classmethod
    @abstractmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        """The loss for these training rows. Raises DataError for labels that it cannot fit."""

    @abstractmethod
    def labels(self, data: Dataset) -> Array:
        """The labels as `value` and `gradient` take them: float32 or int64, by row."""

    @abstractmethod
    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """The losses of (members, outputs, rows), with the rows still last. None is negative.

        `smoothing` is the share of each class label that is spread over all classes.
        """

    @abstractmethod
    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        """The slope of `value` in one member's (outputs, rows), which may be overwritten."""

    def hessian(self, outputs: Floats) -> Floats:
        """The second derivative to expect in each of (outputs, rows), which scales boosting."""
        return np.full_like(outputs, self.curvature)

    @property
    def prior(self) -> Floats:
        """(outputs,): added to the outputs that `value` and `gradient` get."""
        return np.zeros_like(self.shift)

    def linked(self, link: Link) -> Self:
        """This loss for a forest that was trained on other rows, and has this link."""
        return replace(self, link=link)

    def units(self, sums: Tensor) -> Tensor:
        """What a finished forest's (rows, outputs) are divided by, to be of about unit size."""
        return torch.ones(1)

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        """How far one finished forest's (rows, outputs) are from another's, both in `units`."""
        return (given - wanted).square().mean()

    def imbalance(self, outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """(outputs,): what (rows, outputs) lack for the answers' total to be the labels'."""
        return outputs.new_zeros(outputs.shape[1])

    def weights(self, data: Dataset) -> Floats:
        return relative_weights(data)

    def per_unit(self, data: Dataset) -> Dataset:
        """The rows with rates for labels, for what knows nothing of exposure."""
        if self.link.exposure is None:
            return data
        rates = data.labels / self.link.exposures(data.values)[:, None]
        return replace(data, labels=rates, weights=self.weights(data))

    def answers(self, outputs: Tensor, values: Floats) -> Floats:
        """What the finished forest will answer for these rows, given (rows, outputs)."""
        raw = torch.from_numpy(outputs.numpy() * self.scale + self.shift)
        return self.link.answers(inverse_link(raw, self.link.scale)[0].numpy(), values)

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        """For the manifest."""
        return validation_scores(trained, held, answers)

    def details(self) -> dict[str, Any]:
        """What the manifest must hold, beside the link, for others to score the model."""
        return {}


def inverse_link(sums: Tensor, scale: Scale) -> tuple[Tensor, Tensor]:
    """The graph's answer and its raw outputs, from the (rows, outputs) sums of the trees."""
    raw = raw_outputs(sums, scale)
    if scale == "log-odds":
        return raw.softmax(dim=1), raw
    return raw.clamp(max=_LARGEST_LOG).exp() if scale == "log" else raw.clone(), raw


def raw_outputs(sums: Tensor, scale: Scale) -> Tensor:
    """Give two classes, whose forest has one logit, a logit each on the last axis."""
    return sums * sums.new_tensor([0, 1]) if scale == "log-odds" and sums.shape[-1] == 1 else sums


def relative_weights(data: Dataset) -> Floats:
    """(rows,), with a mean of 1, so that only the ratios between users' weights matter."""
    return np.ones(len(data)) if data.weights is None else data.weights / data.weights.mean()
