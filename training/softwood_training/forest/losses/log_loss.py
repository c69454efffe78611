"""The negative log likelihood of classes."""

from typing import Self

import numpy as np
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.forest.links import Link
from softwood_training.forest.losses.base import Loss, raw_outputs, relative_weights
from softwood_training.forest.module import GAIN
from softwood_training.forest.settings import ForestSettings


class Softmax(Loss):
    """A logit for each class."""

    gain = GAIN
    variance = 64.0
    curvature = 0.05

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        classes = len(data.target_schema.classes)
        shift = cls._logits(np.log(np.bincount(data.labels, relative_weights(data), classes) + 0.1))
        return cls(Link("log-odds", np.zeros(classes)), np.ones(len(shift)), shift)

    @staticmethod
    def _logits(log_counts: Floats) -> Floats:
        return np.asarray(log_counts - log_counts.mean())

    @property
    def prior(self) -> Floats:
        return self.shift

    def labels(self, data: Dataset) -> Array:
        return data.labels.astype(np.int64)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        labels = labels.expand(len(outputs), -1)
        return functional.cross_entropy(
            outputs, labels, reduction="none", label_smoothing=smoothing
        )

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        slopes: Floats = np.exp(outputs - outputs.max(axis=0))
        slopes /= slopes.sum(axis=0)
        slopes[labels, np.arange(len(labels))] -= 1
        return slopes

    def hessian(self, outputs: Floats) -> Floats:
        chances: Floats = softmax(outputs, axis=0)
        return chances * (1 - chances)

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        given, wanted = (raw_outputs(each, self.link.scale) for each in (given, wanted))
        return functional.cross_entropy(given, wanted.softmax(dim=1))


class Logistic(Softmax):
    """Two classes have one logit, the second's."""

    @staticmethod
    def _logits(log_counts: Floats) -> Floats:
        return np.diff(log_counts)

    def labels(self, data: Dataset) -> Array:
        return data.labels[:, None].astype(np.float32)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        labels = labels + smoothing * (0.5 - labels) if smoothing else labels
        return functional.binary_cross_entropy_with_logits(
            outputs, labels.T.expand(len(outputs), -1, -1), reduction="none"
        )

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray(np.tanh(outputs / 2) / 2 + (0.5 - labels.T))

    def hessian(self, outputs: Floats) -> Floats:
        return np.asarray((1 - np.tanh(outputs / 2) ** 2) / 4)
