"""The losses that a forest can minimise, and the objective, which is a loss on some rows.

To add a regression loss, subclass `Loss`, and name it in `LOSSES` here and in `settings.LossName`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, quoted
from softwood.forest.graphs import Link
from softwood.monitoring.scores import headline_scores, validation_scores
from softwood_training.export.forest import LARGEST_LOG
from softwood_training.forest.module import GAIN
from softwood_training.forest.settings import ForestSettings, LossName

_LARGEST_LOG_RATIO = 20.0  # of a rate to the mean rate, so that a squared gradient stays finite
# A target whose mean is more standard deviations from zero than this keeps the mean outside the
# graph. Up to here, rounding to float32 costs under 1e-4 standard deviations.
_LARGEST_MEAN = 100.0
_LOG_FACTOR_BOUNDS = (-3.0, 1.5)


@dataclass(frozen=True)
class Loss(ABC):
    """One loss, with the link and the intercept that it has on some training rows.

    A forest is trained to give *outputs* of about unit size, of which 0 stands for the best
    constant answer. The finished forest gives `outputs * scale + shift`, on the link's scale.
    """

    link: Link
    scale: Floats
    """(outputs,)."""
    intercept: Floats
    """(outputs,): the best constant answer, on the link's scale."""
    details: dict[str, float] = field(default_factory=dict, kw_only=True)
    """What the manifest must hold, beside the link, for others to score the model."""

    gain: ClassVar[float] = 2.0
    """What the mean of the trees is multiplied by, so that leaves need be no larger than 1."""
    variance: ClassVar[float] = 16.0
    """The variance of an output under the leaf solver's prior."""
    curvature: ClassVar[float] = 1.0
    """The usual second derivative in an output, by which the leaf solver scales its steps."""

    @classmethod
    @abstractmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        """The loss for these training rows. Raises DataError for labels that it cannot fit."""

    @abstractmethod
    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """The losses of (members, outputs, rows), with the rows still last. None is negative.

        `smoothing` is the share of each class label that is spread over all classes.
        """

    @abstractmethod
    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        """The gradient of `value` for one member's (outputs, rows)."""

    def labels(self, data: Dataset) -> Array:
        """The labels as `value` and `gradient` take them. By default the outputs that they want."""
        rates = self.per_unit(data).labels.repeat(self.outputs // data.target_schema.width, axis=1)
        return np.asarray((rates - self.intercept) / np.where(self.scale, self.scale, 1), "float32")

    @property
    def outputs(self) -> int:
        return len(self.intercept)

    @property
    def shift(self) -> Floats:
        """(outputs,): the part of the intercept that the trees hold. The link adds the rest."""
        return self.intercept - np.resize(self.link.offset, self.outputs)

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
        raw = torch.from_numpy(outputs.numpy() * self.scale + self.shift)
        if self.link.scale == "log-odds":
            raw = class_logits(raw).softmax(dim=1)
        elif self.link.scale == "log":
            raw = raw.clamp(max=LARGEST_LOG).exp()
        return self.link.answers(raw.numpy(), values)

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        """The validation scores for the manifest."""
        return validation_scores(trained, held, answers)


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
        logs = np.log(np.bincount(data.labels, relative_weights(data), classes) + 0.1)
        logits = np.diff(logs) if cls is Logistic else logs - logs.mean()
        return cls(Link("log-odds", np.zeros(classes)), np.ones(len(logits)), logits)

    @cached_property
    def _prior(self) -> Floats:
        """(outputs, 1) float32: the logits that outputs of 0 stand for."""
        return self.intercept[:, None].astype(np.float32)

    def labels(self, data: Dataset) -> Array:
        return data.labels.astype(np.int64)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        logits, labels = outputs + outputs.new_tensor(self._prior), labels.expand(len(outputs), -1)
        return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        logits = outputs + self._prior
        gradient: Floats = np.exp(logits - logits.max(axis=0))
        gradient /= gradient.sum(axis=0)
        gradient[labels, np.arange(len(labels))] -= 1
        return gradient


class Logistic(Softmax):
    """Log loss for two classes, with one logit: that of the second class."""

    def labels(self, data: Dataset) -> Array:
        return data.labels[:, None].astype(np.float32)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        labels = labels + smoothing * (0.5 - labels) if smoothing else labels
        return functional.binary_cross_entropy_with_logits(
            outputs + self.intercept[0], labels.T.expand(len(outputs), -1, -1), reduction="none"
        )

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray(1 / (1 + np.exp(np.minimum(-self._prior - outputs, 80))) - labels.T)


class SquaredError(Loss):
    """Squared error on standardised targets."""

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        weights = relative_weights(data)
        mean = np.average(data.labels, axis=0, weights=weights)
        scale = np.sqrt(np.average((data.labels - mean) ** 2, axis=0, weights=weights))
        offset = np.where(np.abs(mean) > _LARGEST_MEAN * scale, mean, 0.0)
        return cls(Link("value", offset), scale, mean)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return (outputs - labels.T).square() / 2

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray(outputs - labels.T)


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
        targets = data.target_schema.width
        link = Link("value", np.zeros(targets)).exposed(data.schema, settings.exposure)
        rates, weights = data.labels / link.exposures(data.values)[:, None], relative_weights(data)
        bounds = np.quantile(rates, levels, axis=0, weights=weights, method="inverted_cdf")
        # Not the standard deviation, which a few wild labels would decide.
        spread = np.maximum(np.ptp(bounds, axis=0) / 3, np.abs(rates - bounds[0]).mean(axis=0) / 2)
        each = np.tile(np.array(levels, np.float32), targets)[:, None]
        return cls(link, spread.repeat(2), bounds.T.ravel(), each)

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        residuals, levels = labels.T - outputs, outputs.new_tensor(self.levels)
        return torch.maximum(levels * residuals, (levels - 1) * residuals)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        return np.asarray((outputs > labels.T) - self.levels)


class Tweedie(Loss):
    """Tweedie deviance with a log link, for counts and costs. The trees give the log of a rate.

    The deviance of a total is that of its rate, times its exposure to `2 - power`. So exposure
    only changes the labels and the weights.
    """

    @classmethod
    def fit(cls, data: Dataset, settings: ForestSettings) -> Self:
        zeros, powers = np.zeros(data.target_schema.width), {"poisson": 1.0, "gamma": 2.0}
        link = Link("log", zeros).exposed(data.schema, settings.exposure)
        power = powers.get(str(settings.loss), settings.tweedie_power or 1.5)
        unfitted = cls(link, zeros + 1, zeros, details={"deviance_power": power})
        mean = np.average(unfitted._rates(data), axis=0, weights=unfitted.weights(data))
        if not mean.all():
            target = quoted(data.target_schema.targets[mean.argmin()])
            raise DataError(f"--loss {settings.loss} needs a {target} above 0 in some row")
        return replace(unfitted, intercept=np.log(mean))

    @property
    def power(self) -> float:
        """The variance grows as the mean to this power: 1 is Poisson, and 2 is gamma."""
        return self.details["deviance_power"]

    def labels(self, data: Dataset) -> Array:
        return np.asarray(self._rates(data) / np.exp(self.intercept), dtype=np.float32)

    def weights(self, data: Dataset) -> Floats:
        weights = relative_weights(data) * self.link.exposures(data.values) ** (2 - self.power)
        return np.asarray(weights / weights.mean())

    def value(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Half of the deviance."""
        outputs, labels = outputs.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO), labels.T
        if self.power == 1:
            return outputs.exp() - labels * outputs + (labels.xlogy(labels) - labels)
        if self.power == 2:
            return labels * (-outputs).exp() + outputs - (labels.log() + 1)
        low, high = 1 - self.power, 2 - self.power
        fitted = (high * outputs).exp() / high - labels * (low * outputs).exp() / low
        return fitted + labels**high / (low * high)

    def gradient(self, outputs: Floats, labels: Array) -> Floats:
        means = np.exp(outputs.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))
        return np.asarray((means - labels.T) * means ** (1 - self.power))

    def scores(self, trained: Dataset, held: Dataset, answers: Floats) -> dict[str, float]:
        constant = self.answers(torch.zeros(answers.shape), held.values)
        ours, baseline = (headline_scores(held, at, power=self.power) for at in (answers, constant))
        scores = super().scores(trained, held, answers)
        if "deviance" not in ours:
            return scores
        return scores | {"deviance": ours["deviance"], "baseline_deviance": baseline["deviance"]}

    def _rates(self, data: Dataset) -> Floats:
        lowest = data.labels.min(axis=0)
        target, least = quoted(data.target_schema.targets[lowest.argmin()]), lowest.min()
        if least < 0:
            raise DataError(f"this --loss needs targets of 0 or more, but {target} has {least:g}")
        if least == 0 and self.power == 2:
            raise DataError(f"--loss gamma needs targets above 0, but {target} has 0: use tweedie")
        return self.per_unit(data).labels


LOSSES: dict[LossName, type[Loss]] = {
    "squared": SquaredError,
    "poisson": Tweedie,
    "gamma": Tweedie,
    "tweedie": Tweedie,
}


def fitted_loss(data: Dataset, settings: ForestSettings) -> Loss:
    """The loss that the settings ask for, or else the usual one for these training rows."""
    kind = LOSSES[settings.loss or "squared"]
    if classes := data.target_schema.classes:
        if settings.loss is not None:
            raise SettingError(
                f"--loss {settings.loss} is for numbers, not classes: add --task regression"
            )
        kind = Logistic if len(classes) == 2 else Softmax
    loss = kind.fit(data, settings)
    if settings.exposure != loss.link.exposure:
        raise SettingError("--exposure needs a --loss with a log link, such as poisson")
    return loss


@dataclass(frozen=True)
class Objective:
    """A loss with its rows' labels and weights, on a device."""

    loss: Loss
    labels: Tensor
    weights: Tensor
    """(rows,), with a mean of 1."""

    @classmethod
    def of(cls, loss: Loss, data: Dataset) -> "Objective":
        weights = torch.tensor(loss.weights(data), dtype=torch.float32)
        return cls(loss, torch.from_numpy(loss.labels(data)), weights)

    def take(self, rows: Ints | slice) -> "Objective":
        return Objective(self.loss, self.labels[rows], self.weights[rows])

    def to(self, device: torch.device | str) -> "Objective":
        return Objective(self.loss, self.labels.to(device), self.weights.to(device))

    def __call__(self, outputs: Tensor, rows: Ints | slice) -> Tensor:
        """The loss of (members, outputs, rows), summed over members and rows."""
        return (self.loss.value(outputs, self.labels[rows], 0) * self.weights[rows]).sum()

    def gradient(self, outputs: Floats, rows: Ints) -> Floats:
        """The gradient of that for one member's (outputs, rows), on the CPU."""
        labels, weights = self._arrays
        gradient = self.loss.gradient(outputs, labels.take(rows, axis=0))
        return gradient if weights is None else gradient * weights[rows]

    def intercept_correction(self, outputs: Tensor) -> Tensor:
        """(outputs,): what to add to (rows, outputs) so that predictions sum as the labels do.

        Only a log link needs any: members are averaged as logarithms, which is too low for a mean.
        """
        if self.loss.link.scale != "log":
            return outputs.new_zeros(outputs.shape[1])
        means = outputs.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO).exp()
        return ((self.weights @ self.labels).clamp(min=0.5) / (self.weights @ means)).log()

    def validation_losses(self, outputs: Tensor) -> Tensor:
        """(rows,): the weighted losses of (rows, outputs).

        Labels are smoothed by one row's worth, as in Platt scaling: a few rows that are all
        classified rightly do not justify certainty.
        """
        outputs = outputs + self.intercept_correction(outputs)
        losses = self.loss.value(outputs.T[None], self.labels, 1 / (len(outputs) + 1))
        return losses.reshape(-1, len(outputs)).sum(dim=0) * self.weights

    def validation_loss(self, outputs: Tensor) -> float:
        return float(self.validation_losses(outputs).mean())

    def calibration_factor(self, outputs: Tensor) -> float:
        """The inverse temperature. Below 1, it draws answers toward the best constant."""

        def cost(log_factor: float) -> float:
            loss = self.validation_loss(outputs * math.exp(log_factor))
            # The second term keeps the factor near 1 where there are only a few rows.
            return math.log(loss + 1e-12) + 2 * log_factor**2 / len(outputs)

        return math.exp(minimize_scalar(cost, bounds=_LOG_FACTOR_BOUNDS, options={"xatol": 1e-2}).x)

    @cached_property
    def _arrays(self) -> tuple[Array, Floats | None]:
        weights = self.weights.numpy()
        return self.labels.numpy(), None if (weights == 1).all() else weights
