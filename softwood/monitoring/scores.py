"""How good a model's answers are.

All that `softwood evaluate` reports, added up part by part in constant memory.
"""

from collections import Counter
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.labels import TargetSchema

# Keeps one confident mistake from making the log loss infinite.
_LEAST_PROBABILITY = 1e-15
_LEAST_MEAN = 1e-30


class RegressionScores:
    """RMSE, MAE and R², added up part by part. With a Tweedie `power`, also the mean deviance."""

    def __init__(self, power: float | None = None) -> None:
        self._power, self._weight = power, 0.0
        self._origin: Floats | None = None
        self._sums: dict[str, Any] = {}

    def add(self, labels: Floats, outputs: Floats, weights: Floats | None = None) -> None:
        """`labels` and `outputs` are (rows, targets)."""
        weights = np.ones(len(labels)) if weights is None else weights
        # Squares about zero would lose the spread of a target that is far from zero.
        self._origin = labels[0].copy() if self._origin is None else self._origin
        misses, moved = outputs - labels, labels - self._origin
        amounts = {"square": misses**2, "size": abs(misses), "sum": moved, "spread": moved**2}
        if self._power is not None:
            amounts["deviance"] = deviances(labels, outputs, self._power)
        self._weight += float(weights.sum())
        for name, amount in amounts.items():
            self._sums[name] = self._sums.get(name, 0) + weights @ amount

    def scores(self) -> dict[str, float | None]:
        """None for the R² of a constant target, and the deviance of labels outside its range."""
        means = {name: each / self._weight for name, each in self._sums.items()}
        square, variance = means["square"], means["spread"] - means["sum"] ** 2
        scores = {
            "rmse": float(np.sqrt(square.mean())),
            "mae": float(means["size"].mean()),
            "r2": float(1 - (square / variance).mean()) if (variance > 0).all() else None,
        }
        if "deviance" in means:
            deviance = float(means["deviance"].mean())
            scores["deviance"] = deviance if np.isfinite(deviance) else None
        return scores

    @property
    def rmse_by_target(self) -> list[float]:
        return list(np.sqrt(self._sums["square"] / self._weight).tolist())


def deviances(labels: Floats, means: Floats, power: float) -> Floats:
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


def headline_scores(
    data: Dataset, outputs: Floats, chosen: Ints | None = None, power: float | None = None
) -> dict[str, float]:
    """Error and log loss, or `RegressionScores`, of (rows, classes or targets) `outputs`."""
    weights = data.weights
    if not data.target_schema.classes:
        sums = RegressionScores(power)
        sums.add(data.labels, outputs, weights)
        scores = sums.scores()
        if scores["r2"] is None:  # a manifest has numbers only; this is scikit-learn's convention
            scores["r2"] = float(not scores["rmse"])
        return {name: score for name, score in scores.items() if score is not None}
    chosen = data.target_schema.choose(outputs) if chosen is None else chosen
    # A class that the model never saw comes after its own, and has no probability.
    known = data.labels < outputs.shape[1]
    truth = outputs[np.arange(len(data)), data.labels * known].astype(np.float64) * known
    losses = -np.log(np.maximum(truth, _LEAST_PROBABILITY))
    return {
        "error": float(np.average(chosen != data.labels, weights=weights)),
        "log_loss": float(np.average(losses, weights=weights)),
    }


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


EXACT_SCORES = 500_000
"""Rankings are exact up to this many distinct probabilities over all classes; then they round."""


class Evaluation:
    def __init__(self, target_schema: TargetSchema, power: float | None = None) -> None:
        """With a Tweedie `power`, a regression also gets its deviance."""
        self._target_schema = target_schema
        self._rows, self._weight = 0, 0.0
        self._sums: dict[str, float] = {}
        self._confusion: Counter[tuple[int, int]] = Counter()
        self._regression = RegressionScores(power)
        classes = len(target_schema.classes)
        ranked = [target_schema.positive_index] if classes == 2 else range(classes)
        self._rankings = {at: _Ranking(EXACT_SCORES // len(ranked)) for at in ranked}

    def add(self, data: Dataset, answers: Answers) -> None:
        self._target_schema = data.target_schema  # it gains the labels that the model lacks
        self._rows += len(data)
        weights = np.ones(len(data), dtype=int) if data.weights is None else data.weights
        if not weights.any():
            return
        self._weight += float(weights.sum())
        if answers.chosen is None:
            self._regression.add(data.labels, answers.outputs, data.weights)
            return
        for name, mean in headline_scores(data, answers.outputs, answers.chosen).items():
            self._sums[name] = self._sums.get(name, 0) + mean * weights.sum()
        self._count(data.labels, answers.chosen, weights)
        for at, ranking in self._rankings.items():
            ranking.add(answers.outputs[:, at], data.labels == at, weights)

    def scores(self) -> dict[str, Any]:
        """A score that the rows cannot define is None."""
        found = self._of_classes() if self._target_schema.classes else self._of_targets()
        return {"rows": self._rows, **found}

    def _count(self, labels: Ints, chosen: Ints, weights: Array) -> None:
        width = self._target_schema.width
        pairs, which = np.unique(labels * width + chosen, return_inverse=True)
        totals = np.bincount(which, weights).astype(weights.dtype)
        for pair, total in zip(pairs.tolist(), totals.tolist(), strict=True):
            self._confusion[divmod(pair, width)] += total

    def _of_targets(self) -> dict[str, Any]:
        scores: dict[str, Any] = self._regression.scores()
        if len(each := self._regression.rmse_by_target) > 1:
            scores["rmse_by_target"] = dict(zip(self._target_schema.targets, each, strict=True))
        return scores

    def _of_classes(self) -> dict[str, Any]:
        classes = self._target_schema.classes
        positions = range(len(classes))
        matrix = np.array([[self._confusion[row, at] for at in positions] for row in positions])
        areas = [each for ranking in self._rankings.values() if (each := ranking.areas())]
        auc, precision = np.mean(areas, axis=0).tolist() if areas else (None, None)
        counts = zip(classes, matrix.diagonal(), matrix.sum(0), matrix.sum(1), strict=True)
        return {
            **{name: float(total / self._weight) for name, total in self._sums.items()},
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


class _Ranking:
    """One class against the rest: the weight of its rows, and of the others, at each score."""

    def __init__(self, most: int) -> None:
        self._most, self._step = most, 0.0
        self._scores: Array = np.empty(0)
        self._hits: Array = np.empty(0)
        self._misses: Array = np.empty(0)

    def add(self, probabilities: Floats, truth: Array, weights: Array) -> None:
        # Log-odds keep the order, and spread out the probabilities near 0 and 1 for rounding.
        chance = probabilities.astype(np.float64)
        scores = np.append(self._scores, np.log((1 - chance + 1e-16) / (chance + 1e-46)))
        if len(self._scores) > self._most:
            self._step = 150 / self._most  # the log-odds span less than 150
        if self._step:
            scores = np.rint(scores / self._step) * self._step
        self._scores, group = np.unique(scores, return_inverse=True)
        self._hits = np.bincount(group, np.append(self._hits, weights * truth))
        self._misses = np.bincount(group, np.append(self._misses, weights * ~truth))

    def areas(self) -> tuple[float, float] | None:
        """ROC AUC and average precision. The likeliest come first, and ties share a threshold."""
        hits, misses = self._hits, self._misses
        if not hits.sum() or not misses.sum():
            return None
        found, raised = hits.cumsum(), (hits + misses).cumsum()
        auc = misses @ (found - hits / 2) / (hits.sum() * misses.sum())
        precision = np.divide(found, raised, out=np.zeros_like(found), where=raised > 0)
        return float(auc), float(hits @ precision / hits.sum())
