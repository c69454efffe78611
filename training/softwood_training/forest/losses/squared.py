"""Squared error on standardised targets."""

from dataclasses import replace
from typing import Self

import numpy as np
from torch import Tensor

from softwood.arrays import Array, Floats
from softwood.dataset import Dataset
from softwood.forest.links import Link
from softwood_training.forest.losses.base import Loss, relative_weights
from softwood_training.forest.settings import ForestSettings

_FAR = 100.0  # standard deviations from zero; out to here, float32 costs under 1e-4 of one


class SquaredError(Loss):
    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        weights = relative_weights(data)
        mean = np.average(data.labels, axis=0, weights=weights)
        scale = np.sqrt(np.average((data.labels - mean) ** 2, axis=0, weights=weights))
        offset = np.where(np.abs(mean) > _FAR * scale, mean, 0.0)
        return cls(Link("value", offset), scale, mean - offset)

    def linked(self, link: Link) -> Self:
        return replace(self, link=link, shift=self.shift + (self.link.offset - link.offset))

    def units(self, sums: Tensor) -> Tensor:
        return sums.std(dim=0, correction=0) + 1e-20

    def labels(self, data: Dataset) -> Array:
        centred = data.labels - self.link.offset - self.shift
        return np.asarray(centred / np.where(self.scale > 0, self.scale, 1), dtype=np.float32)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return (outputs - labels.T).square() / 2

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        outputs -= labels.T
        return outputs
