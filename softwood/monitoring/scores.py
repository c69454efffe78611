"""Scoring a model's answers. Every command's scores come from `row_losses` and `Scorer`."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.labels import TargetSchema

# Keeps one confident mistake from making the log loss infinite.
_LEAST_PROBABILITY = 1e-15
_LEAST_MEAN = 1e-30
EXACT_SCORES = 500_000
"""Rankings are exact up to this many distinct probabilities over all classes; then they round."""


def row_losses(
    labels: Array, outputs: Floats, chosen: Ints | None, power: float | None = None
) -> dict[str, Floats]:
    """The losses whose means are scores: (rows,) for classes, and otherwise (rows, targets).

    A classifier has `chosen` classes, and its `labels` are positions among the `outputs`, or
    outside them for a class that it lacks. With a Tweedie `power`, a regression has a deviance.
    """
    outputs = outputs.astype(np.float64)
    if chosen is None:
        losses = {"squared_error": (outputs - labels) ** 2, "mae": np.abs(outputs - labels)}
        if power is not None:
            losses["deviance"] = _deviances(labels, outputs, power)
        return losses
    known = (labels >= 0) & (labels < outputs.shape[1])
    truth = outputs[np.arange(len(labels)), labels * known] * known
    return {
        "error": (chosen != labels).astype(np.float64),
        "log_loss": -np.log(np.maximum(truth, _LEAST_PROBABILITY)),
        "squared_error": np.einsum("rc,rc->r", outputs, outputs) - 2 * truth + 1,
    }


class Scorer:
    """Adds up scores part by part, in constant memory. They are defined as in scikit-learn.

    The exception is the RMSE of several targets, which is the root of their mean squared error.
    """

    def __init__(
        self,
        target_schema: TargetSchema,
        power: float | None = None,
        exact_scores: int = EXACT_SCORES,
    ) -> None:
        """With a Tweedie `power`, a regression also gets its deviance."""
        self._target_schema, self._power = target_schema, power
        self._rows, self._weight = 0, 0.0
        self._sums: dict[str, Any] = {}
        self._origin: Floats | None = None
        self._confusion: Counter[tuple[int, int]] = Counter()
        classes = len(target_schema.classes)
        ranked = [target_schema.positive_index] if classes == 2 else range(classes)
        self._rankings = {at: Ranking(exact_scores // len(ranked)) for at in ranked}

    def add(
        self, data: Dataset, outputs: Floats, chosen: Ints | None, intervals: Floats | None = None
    ) -> None:
        weights = self.add_losses(data, outputs, chosen)
        if intervals is not None:
            low, high = np.moveaxis(intervals.reshape(*data.labels.shape, 2), 2, 0)
            inside = (low <= data.labels) & (data.labels <= high)
            for name, amount in {"coverage": inside, "interval_width": high - low}.items():
                self._sums[name] = self._sums.get(name, 0) + weights @ amount.mean(axis=1)
        if chosen is not None and weights.any():
            self._count(data.labels, chosen, weights)
            for at, ranking in self._rankings.items():
                ranking.add(outputs[:, at], data.labels == at, weights)

    def add_losses(self, data: Dataset, outputs: Floats, chosen: Ints | None) -> Array:
        """The part of `add` that `mean_losses` needs. Returns the rows' weights."""
        self._target_schema = data.target_schema  # it gains the labels that the model lacks
        weights = np.ones(len(data), dtype=int) if data.weights is None else data.weights
        self._rows, self._weight = self._rows + len(data), self._weight + float(weights.sum())
        amounts = row_losses(data.labels, outputs, chosen, self._power)
        if chosen is None and len(data):
            # Squares about zero would lose the variance of a target that is far from zero.
            self._origin = data.labels[0].copy() if self._origin is None else self._origin
            centred = data.labels - self._origin
            amounts |= {"label": centred, "squared_label": centred**2}
        for name, amount in amounts.items():
            self._sums[name] = self._sums.get(name, 0) + weights @ amount
        return weights

    def mean_losses(self) -> dict[str, float | None]:
        """Error and log loss, or RMSE, MAE, R² and any deviance. None where rows define none."""
        means = {name: each / self._weight for name, each in self._sums.items()}
        if self._target_schema.classes:
            return {name: float(means[name]) for name in ("error", "log_loss")}
        square, variance = means["squared_error"], means["squared_label"] - means["label"] ** 2
        scores = {
            "rmse": float(np.sqrt(square.mean())),
            "mae": float(means["mae"].mean()),
            "r2": float(1 - (square / variance).mean()) if (variance > 0).all() else None,
        }
        if "deviance" in means:
            deviance = float(means["deviance"].mean())
            scores["deviance"] = deviance if np.isfinite(deviance) else None
        return scores

    def scores(self) -> dict[str, Any]:
        """All that `softwood evaluate` reports. A score that the rows cannot define is None."""
        scores: dict[str, Any] = {"rows": self._rows, **self.mean_losses()}
        if self._target_schema.classes:
            return scores | self._class_scores()
        for name in ("coverage", "interval_width") if "coverage" in self._sums else ():
            scores[name] = float(self._sums[name] / self._weight)
        if len(targets := self._target_schema.targets) > 1:
            rmse = np.sqrt(self._sums["squared_error"] / self._weight).tolist()
            scores["rmse_by_target"] = dict(zip(targets, rmse, strict=True))
        return scores

    def _count(self, labels: Ints, chosen: Ints, weights: Array) -> None:
        width = self._target_schema.width
        pairs, which = np.unique(labels * width + chosen, return_inverse=True)
        totals = np.bincount(which, weights).astype(weights.dtype)
        for pair, total in zip(pairs.tolist(), totals.tolist(), strict=True):
            self._confusion[divmod(pair, width)] += total

    def _class_scores(self) -> dict[str, Any]:
        classes = self._target_schema.classes
        positions = range(len(classes))
        matrix = np.array([[self._confusion[row, at] for at in positions] for row in positions])
        areas = [each for ranking in self._rankings.values() if (each := ranking.areas())]
        auc, precision = np.mean(areas, axis=0).tolist() if areas else (None, None)
        counts = zip(classes, matrix.diagonal(), matrix.sum(0), matrix.sum(1), strict=True)
        return {
            "roc_auc": auc,
            "average_precision": precision,
            "classes": list(classes),
            "per_class": [
                {
                    "class": label,
                    "precision": float(right / said) if said else None,
                    "recall": float(right / actual) if actual else None,
                    "rows": actual.item(),
                }
                for label, right, said, actual in counts
            ],
            "confusion_matrix": matrix.tolist(),
        }


def headline_scores(
    data: Dataset, outputs: Floats, chosen: Ints | None = None, power: float | None = None
) -> dict[str, float]:
    """`Scorer.mean_losses` of (rows, classes or targets) `outputs`, as numbers only."""
    if not data.target_schema.classes:
        chosen = None
    elif chosen is None:
        chosen = data.target_schema.choose(outputs)
    scorer = Scorer(data.target_schema, power)
    scorer.add_losses(data, outputs, chosen)
    scores = scorer.mean_losses()
    if scores.get("r2", 0) is None:  # scikit-learn's convention for a constant target
        scores["r2"] = float(not scores["rmse"])
    return {name: score for name, score in scores.items() if score is not None}


def validation_scores(
    trained: Dataset, held: Dataset, outputs: Floats, chosen: Ints | None = None
) -> dict[str, float]:
    """A manifest's scores on `held`, beside those of guessing the commonest class or the mean."""
    if trained.target_schema.classes:
        counts = np.bincount(trained.labels, trained.weights, trained.target_schema.width)
        guess, name = counts / counts.sum(), "error"
    else:
        guess, name = np.average(trained.labels, axis=0, weights=trained.weights), "rmse"
    guesses = np.broadcast_to(guess, (len(held), len(guess)))
    baseline = headline_scores(held, guesses, np.full(len(held), guess.argmax()))
    scores = headline_scores(held, outputs, chosen)
    return {"rows": len(held), **scores, f"baseline_{name}": baseline[name]}


class DecisionScores(NamedTuple):
    cost: float
    precision: float | None
    recall: float | None
    predicted_positive: float


def decision_scores(
    predicted: Array, actual: Array, weights: Floats, fp: float, fn: float
) -> DecisionScores:
    """Of rows `predicted` to be positive, given the costs of a false positive and negative."""
    right = float(weights @ (predicted & actual))
    flagged, positive = float(weights @ predicted), float(weights @ actual)
    return DecisionScores(
        cost=(fp * (flagged - right) + fn * (positive - right)) / weights.sum(),
        precision=right / flagged if flagged else None,
        recall=right / positive if positive else None,
        predicted_positive=flagged / weights.sum(),
    )


def _deviances(labels: Floats, means: Floats, power: float) -> Floats:
    """Tweedie's unit deviance, for a power from 1 (Poisson) to 2 (gamma)."""
    means = np.maximum(means, _LEAST_MEAN, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        if power == 1:
            half = labels * np.log(np.where(labels == 0, 1, labels / means)) - labels + means
        elif power == 2:
            half = labels / means - np.log(labels / means) - 1
        else:
            low, high = 1 - power, 2 - power
            half = labels**high / (low * high) - labels * means**low / low + means**high / high
    return np.asarray(2 * half)


class Ranking:
    """One class against the rest: the weight of its rows, and of the others, at each score."""

    def __init__(self, most: int) -> None:
        self._most, self._step = most, 0.0
        self._scores: Array = np.empty(0)
        self._positives: Array = np.empty(0)
        self._negatives: Array = np.empty(0)

    def add(self, probabilities: Floats, truth: Array, weights: Array) -> None:
        # Log-odds keep the order, and spread out the probabilities near 0 and 1 for rounding.
        chance = probabilities.astype(np.float64)
        scores = np.append(self._scores, np.log((1 - chance + 1e-16) / (chance + 1e-46)))
        if len(self._scores) > self._most:
            self._step = 150 / self._most  # the log-odds span less than 150
        if self._step:
            scores = np.rint(scores / self._step) * self._step
        self._scores, group = np.unique(scores, return_inverse=True)
        self._positives = np.bincount(group, np.append(self._positives, weights * truth))
        self._negatives = np.bincount(group, np.append(self._negatives, weights * ~truth))

    def auc_variance(self) -> tuple[float, float] | None:
        """ROC AUC, and the square of its standard error, after Hanley and McNeil."""
        if (areas := self.areas()) is None:
            return None
        positives, negatives = self._positives.sum(), self._negatives.sum()
        # Pulled in a little, so that a few rows in perfect order do not make it certain.
        fewest = min(positives, negatives)
        auc = (areas[0] * fewest + 0.5) / (fewest + 1)
        shared = (positives - 1) * (1 - auc) / (2 - auc) + (negatives - 1) * auc / (1 + auc)
        return areas[0], float(auc * (1 - auc) * (1 + shared) / (positives * negatives))

    def areas(self) -> tuple[float, float] | None:
        """ROC AUC and average precision. The likeliest come first, and ties share a threshold."""
        positives, negatives = self._positives, self._negatives
        if not positives.sum() or not negatives.sum():
            return None
        found, raised = positives.cumsum(), (positives + negatives).cumsum()
        auc = negatives @ (found - positives / 2) / (positives.sum() * negatives.sum())
        precision = np.divide(found, raised, out=np.zeros_like(found), where=raised > 0)
        return float(auc), float(positives @ precision / positives.sum())
