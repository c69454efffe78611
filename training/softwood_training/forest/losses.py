"""The losses that a forest can minimise.

Descent, the leaf solver, calibration, pruning and export use only the interface of `Loss`. To add
a regression loss, subclass it, and add its name to `LOSSES` here and to `settings.LossName`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, quoted
from softwood.forest.graphs import Link
from softwood.labels import TargetSchema
from softwood.monitoring.scores import headline_scores, validation_scores
from softwood_training.export.forest import LARGEST_LOG
from softwood_training.forest.module import GAIN
from softwood_training.forest.settings import ForestSettings, LossName

_LARGEST_LOG_RATIO = 20.0  # of a rate to the mean rate, so that a squared gradient stays finite
# A target whose mean is more standard deviations from zero than this keeps the mean outside the
# graph. Up to here, rounding to float32 costs under 1e-4 standard deviations.
_LARGEST_MEAN = 100.0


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
    """The variance of an output under the leaf solver's prior."""
    curvature: ClassVar[float] = 1.0
    """The usual second derivative in an output, by which the leaf solver scales its steps."""
    corrects_intercept: ClassVar[bool] = False
    """Whether `intercept_correction` can be nonzero, which takes a pass over the training rows."""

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
        """The gradient of `value` for one member's (outputs, rows), which it may overwrite."""

    @property
    def prior(self) -> Floats:
        """(outputs,): added to the outputs that `value` and `gradient` get."""
        return np.zeros_like(self.shift)

    def with_link(self, link: Link) -> Self:
        """This loss for a forest that was trained on other rows, and has this link."""
        return replace(self, link=link)

    def units(self, sums: Tensor) -> Tensor:
        """What a finished forest's (rows, outputs) are divided by, to be of about unit size."""
        return torch.ones(1)

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        """How far one finished forest's (rows, outputs) are from another's, both in `units`."""
        return (given - wanted).square().mean()

    def intercept_correction(self, outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """(outputs,): what to add to (rows, outputs) so that predictions sum as the labels do."""
        return outputs.new_zeros(outputs.shape[1])

    def weights(self, data: Dataset) -> Floats:
        return relative_weights(data)

    def per_unit(self, data: Dataset) -> Dataset:
        """The rows with each label divided by its exposure."""
        if self.link.exposure is None:
            return data
        rates = data.labels / self.link.exposures(data.values)[:, None]
        return replace(data, labels=rates, weights=self.weights(data))

    def answers(self, outputs: Tensor, values: Floats) -> Floats:
        """What the finished forest will answer for these rows, given (rows, outputs)."""
        raw = outputs.numpy() * self.scale + self.shift
        return self.link.answers(self.inverse_link(raw), values)

    def inverse_link(self, raw: Floats) -> Floats:
        """What the graph makes of the (rows, outputs) sums of the trees."""
        return raw

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        """The validation scores for the manifest."""
        return validation_scores(trained, held, answers)

    def details(self) -> dict[str, Any]:
        """What the manifest must hold, beside the link, for others to score the model."""
        return {}


def class_logits(outputs: Tensor) -> Tensor:
    """(rows, classes). The forest of two classes has one output, and the first's logit is 0."""
    return functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


def relative_weights(data: Dataset) -> Floats:
    """(rows,), with a mean of 1, so that only the ratios between users' weights matter."""
    return np.ones(len(data)) if data.weights is None else data.weights / data.weights.mean()


class Softmax(Loss):
    """Log loss, with a logit for each class."""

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
        gradient: Floats = np.exp(outputs - outputs.max(axis=0))
        gradient /= gradient.sum(axis=0)
        gradient[labels, np.arange(len(labels))] -= 1
        return gradient

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        return functional.cross_entropy(class_logits(given), class_logits(wanted).softmax(dim=1))

    def inverse_link(self, raw: Floats) -> Floats:
        return class_logits(torch.from_numpy(raw)).softmax(dim=1).numpy()


class Logistic(Softmax):
    """Log loss for two classes, with one logit: that of the second class."""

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


class SquaredError(Loss):
    """Squared error on standardised targets."""

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        weights = relative_weights(data)
        mean = np.average(data.labels, axis=0, weights=weights)
        scale = np.sqrt(np.average((data.labels - mean) ** 2, axis=0, weights=weights))
        offset = np.where(np.abs(mean) > _LARGEST_MEAN * scale, mean, 0.0)
        return cls(Link("value", offset), scale, mean - offset)

    def with_link(self, link: Link) -> Self:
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
    """The quantile loss of an interval's bounds: two outputs for each target, the lower first.

    With an exposure, they bound the rate.
    """

    levels: Floats
    """(outputs, 1) float32: the quantile that each output estimates."""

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
        residuals, levels = labels.T - outputs, outputs.new_tensor(self.levels)
        return torch.maximum(levels * residuals, (levels - 1) * residuals)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray((outputs > labels.T) - self.levels)


@dataclass(frozen=True)
class Tweedie(Loss):
    """Tweedie deviance with a log link, for counts and costs. The trees give the log of a rate.

    The variance grows as the mean to this `power`: 1 is Poisson, and 2 is gamma.

    The deviance of a total is that of its rate, times its exposure to `2 - power`. So exposure
    only changes the labels and the weights.
    """

    power: float

    corrects_intercept = True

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
        return self._half_deviance(outputs.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO), labels.T)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        means = np.exp(outputs.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))
        return np.asarray((means - labels.T) * means ** (1 - self.power))

    def divergence(self, given: Tensor, wanted: Tensor) -> Tensor:
        shift = given.new_tensor(self.shift)
        return self.value((given - shift).T[None], (wanted - shift).exp(), 0).mean()

    def inverse_link(self, raw: Floats) -> Floats:
        return np.asarray(np.exp(raw.clip(max=LARGEST_LOG)))

    def intercept_correction(self, outputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        # Members are averaged as logarithms, which underestimates the mean.
        means = outputs.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO).exp()
        return ((weights @ labels).clamp(min=0.5) / (weights @ means)).log()

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        constant = self.answers(torch.zeros(answers.shape), held.values)
        ours, baseline = (headline_scores(held, at, power=self.power) for at in (answers, constant))
        scores = super().scores(trained, held, answers)
        if "deviance" not in ours:
            return scores
        return scores | {"deviance": ours["deviance"], "baseline_deviance": baseline["deviance"]}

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


LOSSES: dict[LossName, type[Loss]] = {
    "squared": SquaredError,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}


def loss_type(target_schema: TargetSchema, name: LossName | None) -> type[Loss]:
    """The loss of this name, or else the usual one for the task."""
    if not target_schema.classes:
        return LOSSES[name or "squared"]
    if name is not None:
        raise SettingError(f"--loss {name} is for numbers, not classes: add --task regression")
    return Logistic if len(target_schema.classes) == 2 else Softmax
