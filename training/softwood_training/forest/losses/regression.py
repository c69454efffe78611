"""Squared error on standardised targets.

The pinball loss of a lower and an upper quantile, from which intervals are made.

Tweedie deviance under a log link, for counts and costs. Poisson and gamma are its two ends.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.errors import DataError, quoted
from softwood.forest.links import Link
from softwood.monitoring.scores import headline_scores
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


@dataclass(frozen=True)
class Pinball(Loss):
    """Two outputs for each target, the lower first. With exposure, they bound the rate."""

    levels: Floats
    """(outputs, 1) float32."""

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        assert settings.interval is not None
        levels = [(1 - settings.interval) / 2, (1 + settings.interval) / 2]
        link = Link("value", np.zeros(data.target_schema.width)).exposed(
            data.schema, settings.exposure
        )
        rates, weights = data.labels / link.exposures(data.values)[:, None], relative_weights(data)
        bounds = np.quantile(rates, levels, axis=0, weights=weights, method="inverted_cdf")
        # Not the standard deviation, which a few wild labels would decide.
        spread = np.maximum(np.ptp(bounds, axis=0) / 3, np.abs(rates - bounds[0]).mean(axis=0) / 2)
        each = np.tile(np.array(levels, np.float32), data.target_schema.width)[:, None]
        return cls(link, spread.repeat(2), bounds.T.ravel(), each)

    def labels(self, data: Dataset) -> Array:
        rates = self.per_unit(data).labels.repeat(2, axis=1)
        return np.asarray((rates - self.shift) / np.where(self.scale, self.scale, 1), np.float32)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        short, levels = labels.T - outputs, outputs.new_tensor(self.levels)
        return torch.maximum(levels * short, (levels - 1) * short)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray((outputs > labels.T) - self.levels)


_FURTHEST = 20.0  # of a log rate from the mean's, so that a gradient's square stays finite


@dataclass(frozen=True)
class Tweedie(Loss):
    """The variance grows as the mean to this `power`. The trees give the logarithm of a rate.

    The deviance of a total is that of its rate, times its exposure to `2 - power`. So exposure
    only changes the labels and the weights.
    """

    power: float

    balanced = True

    @classmethod
    def power_of(cls, settings: ForestSettings) -> float:
        return settings.tweedie_power or 1.5

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        zeros = np.zeros(data.target_schema.width)
        link = Link("log", zeros).exposed(data.schema, settings.exposure)
        unfitted = cls(link, zeros + 1, zeros, cls.power_of(settings))
        mean = np.average(unfitted._rates(data), axis=0, weights=unfitted.weights(data))
        if not mean.all():
            target = quoted(data.target_schema.targets[mean.argmin()])
            raise DataError(f"--loss {settings.loss} needs a {target} above 0 in some row")
        return cls(link, zeros + 1, np.log(mean), unfitted.power)

    def labels(self, data: Dataset) -> Array:
        return np.asarray(self._rates(data) / np.exp(self.shift), dtype=np.float32)

    def weights(self, data: Dataset) -> Floats:
        weights = relative_weights(data) * self.link.exposures(data.values) ** (2 - self.power)
        return np.asarray(weights / weights.mean())

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return self._half_deviance(outputs.clamp(-_FURTHEST, _FURTHEST), labels.T)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        means = np.exp(outputs.clip(-_FURTHEST, _FURTHEST))
        return np.asarray((means - labels.T) * means ** (1 - self.power))

    def hessian(self, outputs: Floats) -> Floats:
        return np.asarray(np.exp(outputs.clip(-_FURTHEST, _FURTHEST) * (2 - self.power)))

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        shift = given.new_tensor(self.shift)
        return self.value((given - shift).T[None], (wanted - shift).exp(), 0).mean()

    def imbalance(self, outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        # A mean of logarithms, as of the members, falls short of the mean's logarithm.
        means = outputs.clamp(-_FURTHEST, _FURTHEST).exp()
        return ((weights @ labels).clamp(min=0.5) / (weights @ means)).log()

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        guesses = self.answers(torch.zeros(answers.shape), held.values)
        ours, guessed = (headline_scores(held, at, power=self.power) for at in (answers, guesses))
        scores = super().scores(trained, held, answers)
        if "deviance" not in ours:
            return scores
        return scores | {"deviance": ours["deviance"], "baseline_deviance": guessed["deviance"]}

    def details(self) -> dict[str, Any]:
        return {"deviance_power": self.power}

    def _half_deviance(self, outputs: Tensor, labels: Tensor) -> Tensor:
        low, high = 1 - self.power, 2 - self.power
        fitted = (high * outputs).exp() / high - labels * (low * outputs).exp() / low
        return fitted + labels**high / (low * high)

    def _rates(self, data: Dataset) -> Floats:
        lowest = data.labels.min(axis=0)
        target, least = quoted(data.target_schema.targets[lowest.argmin()]), lowest.min()
        if least < 0:
            raise DataError(f"this --loss needs targets of 0 or more, but {target} has {least:g}")
        if least == 0 and self.power == 2:
            raise DataError(f"--loss gamma needs targets above 0, but {target} has 0: use tweedie")
        return self.per_unit(data).labels


class Poisson(Tweedie):
    @classmethod
    def power_of(cls, settings: ForestSettings) -> float:
        return 1.0

    def _half_deviance(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs.exp() - labels * outputs + (labels.xlogy(labels) - labels)


class Gamma(Tweedie):
    @classmethod
    def power_of(cls, settings: ForestSettings) -> float:
        return 2.0

    def _half_deviance(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return labels * (-outputs).exp() + outputs - (labels.log() + 1)
