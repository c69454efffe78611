"""The pinball loss of a lower and an upper quantile, from which intervals are made."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Array, Floats
from softwood.dataset import Dataset
from softwood.forest.links import Link
from softwood_training.forest.losses.base import Loss, relative_weights
from softwood_training.forest.settings import ForestSettings


@dataclass(frozen=True)
class Pinball(Loss):
    """Two outputs for each target, the lower first. With exposure, they bound the rate."""

    levels: Floats
    """(outputs, 1) float32."""

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        assert settings.interval is not None
        levels = [(1 - settings.interval) / 2, (1 + settings.interval) / 2]
        link = Link("value", np.zeros(data.outcome.width)).exposed(data.schema, settings.exposure)
        rates, weights = data.labels / link.exposures(data.values)[:, None], relative_weights(data)
        bounds = np.quantile(rates, levels, axis=0, weights=weights, method="inverted_cdf")
        # Not the standard deviation, which a few wild labels would decide.
        spread = np.maximum(np.ptp(bounds, axis=0) / 3, np.abs(rates - bounds[0]).mean(axis=0) / 2)
        each = np.tile(np.array(levels, np.float32), data.outcome.width)[:, None]
        return cls(link, spread.repeat(2), bounds.T.ravel(), each)

    def labels(self, data: Dataset) -> Array:
        rates = self.per_unit(data).labels.repeat(2, axis=1)
        return np.asarray((rates - self.shift) / np.where(self.scale, self.scale, 1), np.float32)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        short, levels = labels.T - outputs, outputs.new_tensor(self.levels)
        return torch.maximum(levels * short, (levels - 1) * short)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray((outputs > labels.T) - self.levels)
