"""How good a model's answers turned out to be, with 95% intervals, added up part by part."""

import math
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.labels import TargetSchema
from softwood.monitoring.scores import EXACT_SCORES, Ranking, row_losses

Estimate = tuple[float, float, float]
"""A figure, and its lower and upper bound."""

_Z = 1.959963984540054
_BINS = 10
_CLASSIFIER_FIGURES = ("accuracy", "auc", "log_loss", "calibration_error")


class Quality:
    """The scores are defined as in scikit-learn. Its memory does not grow with the rows."""

    def __init__(self, target_schema: TargetSchema) -> None:
        self._target_schema = target_schema
        self._predictions = self._labelled = 0
        self._sums: dict[str, Any] = {}
        classes = len(target_schema.classes)
        ranked = [target_schema.positive_index] if classes == 2 else range(classes)
        self._rankings = {at: Ranking(EXACT_SCORES // len(ranked)) for at in ranked}

    def add(self, answers: Answers, labelled: Array, labels: Array) -> None:
        """`labelled` marks the rows that have an outcome, and `labels` has one for each of those.

        They are as `row_losses` takes them.
        """
        self._predictions += len(labelled)
        self._labelled += len(labels)
        outputs, chosen = answers.outputs, answers.chosen
        amounts: dict[str, Any] = {}
        if chosen is None:
            squares = row_losses(labels, outputs[labelled], None)["squared_error"]
            losses, amounts["squares"] = squares.mean(axis=1), squares.sum(axis=0)
        else:
            chances = outputs[np.arange(len(chosen)), chosen].astype(np.float64)
            amounts["chance"] = chances.sum()
            outputs, chosen, chances = outputs[labelled], chosen[labelled], chances[labelled]
            losses, right = row_losses(labels, outputs, chosen)["log_loss"], chosen == labels
            amounts["right"] = right.sum()
            if (sure := answers.confident) is not None:
                amounts["confident"] = np.array(
                    [sure.sum(), sure[labelled].sum(), right[sure[labelled]].sum()]
                )
            for at, ranking in self._rankings.items():
                ranking.add(outputs[:, at], labels == at, np.ones(len(labels)))
                if len(self._rankings) == 1:  # Of two classes, calibration is of the positive one.
                    chances, right = outputs[:, at].astype(np.float64), labels == at
            amounts["bins"] = _binned(chances, right)
        amounts |= {"loss": losses.sum(), "squared_loss": losses @ losses}
        for name, amount in amounts.items():
            self._sums[name] = self._sums.get(name, 0) + amount

    def figures(self) -> dict[str, Any]:
        """A figure that the rows cannot define is None, and so is its interval."""
        classified = self._target_schema.task == "classification"
        found = dict.fromkeys(_CLASSIFIER_FIGURES if classified else ["rmse"])
        if self._labelled:
            found = self._classifier_figures() if classified else {"rmse": self._rmse()}
        if (counts := self._sums.get("confident")) is not None:
            automated, labelled, right = counts.tolist()
            found["automated"] = wilson(automated, self._predictions) if self._predictions else None
            found["precision"] = wilson(right, labelled) if labelled else None
        figures: dict[str, Any] = {"predictions": self._predictions, "labelled": self._labelled}
        figures |= {name: each and each[0] for name, each in found.items()}
        if classified:
            chance = self._sums.get("chance")
            figures["estimated_accuracy"] = float(chance / self._predictions) if chance else None
        elif self._labelled and len(targets := self._target_schema.targets) > 1:
            errors = np.sqrt(self._sums["squares"] / self._labelled).tolist()
            figures["rmse_by_target"] = dict(zip(targets, errors, strict=True))
        return figures | {"intervals": {name: each and each[1:] for name, each in found.items()}}

    def _classifier_figures(self) -> dict[str, Estimate | None]:
        areas = [each for ranking in self._rankings.values() if (each := ranking.auc_variance())]
        auc = None
        if areas:
            # The classes' errors are taken to move together, which errs on the safe side.
            area, error = np.mean([(area, variance**0.5) for area, variance in areas], axis=0)
            auc = _around(area, _Z * error, highest=1)
        accuracy = wilson(int(self._sums["right"]), self._labelled)
        figures = accuracy, auc, self._mean_loss(), self._calibration_error()
        return dict(zip(_CLASSIFIER_FIGURES, figures, strict=True))

    def _mean_loss(self) -> Estimate:
        rows = self._labelled
        mean = self._sums["loss"] / rows
        variance = max(self._sums["squared_loss"] / rows - mean**2, 0) / max(rows - 1, 1)
        return _around(mean, _Z * variance**0.5)

    def _rmse(self) -> Estimate:
        figure, low, high = map(math.sqrt, self._mean_loss())
        return figure, low, high

    def _calibration_error(self) -> Estimate:
        """The mean gap between predicted and observed shares, in ten bins of probability."""
        bins, rows = self._sums["bins"], self._labelled
        estimates = []
        for count, expected, observed in bins[:, bins[0] > 0].T:
            share, low, high = wilson(observed, count)
            predicted = expected / count
            gaps = max(low - predicted, predicted - high, 0), max(high - predicted, predicted - low)
            estimates.append(np.multiply([abs(share - predicted), *gaps], count / rows))
        figure, low, high = np.sum(estimates, axis=0).tolist()
        return figure, low, high


def wilson(hits: float, trials: float) -> Estimate:
    """A share, with Wilson's score interval."""
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4) / (trials + _Z**2)
    return hits / trials, max(centre - margin, 0.0), min(centre + margin, 1.0)


def _around(figure: float, margin: float, highest: float = math.inf) -> Estimate:
    return float(figure), float(max(figure - margin, 0)), float(min(figure + margin, highest))


def _binned(chances: Floats, happened: Array) -> Floats:
    """(3, bins): the rows in each bin, the sum of their chances, and how many came true."""
    bins = np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], chances)
    return np.array([np.bincount(bins, weights, _BINS) for weights in (None, chances, happened)])
