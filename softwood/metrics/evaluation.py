"""All that `softwood evaluate` reports, added up part by part in constant memory."""

from collections import Counter
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.dataset import Dataset
from softwood.labels import Outcome
from softwood.metrics.scores import RegressionScores, headline_scores

EXACT_SCORES = 500_000
"""Rankings are exact up to this many distinct probabilities over all classes; then they round."""


class Evaluation:
    def __init__(self, outcome: Outcome, power: float | None = None) -> None:
        """With a Tweedie `power`, a regression also gets its deviance."""
        self._outcome = outcome
        self._rows, self._weight = 0, 0.0
        self._sums: dict[str, float] = {}
        self._confusion: Counter[tuple[int, int]] = Counter()
        self._regression = RegressionScores(power)
        classes = len(outcome.classes)
        ranked = [outcome.positive_index] if classes == 2 else range(classes)
        self._rankings = {at: _Ranking(EXACT_SCORES // len(ranked)) for at in ranked}

    def add(self, data: Dataset, answers: Answers) -> None:
        self._outcome = data.outcome  # it gains the labels that the model lacks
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
        found = self._of_classes() if self._outcome.classes else self._of_targets()
        return {"rows": self._rows, **found}

    def _count(self, labels: Ints, chosen: Ints, weights: Array) -> None:
        width = self._outcome.width
        pairs, which = np.unique(labels * width + chosen, return_inverse=True)
        totals = np.bincount(which, weights).astype(weights.dtype)
        for pair, total in zip(pairs.tolist(), totals.tolist(), strict=True):
            self._confusion[divmod(pair, width)] += total

    def _of_targets(self) -> dict[str, Any]:
        scores: dict[str, Any] = self._regression.scores()
        if len(each := self._regression.rmse_by_target) > 1:
            scores["rmse_by_target"] = dict(zip(self._outcome.targets, each, strict=True))
        return scores

    def _of_classes(self) -> dict[str, Any]:
        classes = self._outcome.classes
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
