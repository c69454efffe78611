"""Soft forests as scikit-learn estimators."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.dataset import Dataset
from softwood.errors import SettingError
from softwood_training.estimator import Estimator
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest


@dataclass(kw_only=True, eq=False, repr=False)
class _ForestEstimator(ForestSettings, Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on an array or data frame, (rows, columns), or on images, (rows, H, W[, C])."""
        settings = self._settings(ForestSettings)
        data = self._weighted(self._dataset(X, y, sample_weight))
        self._fitted(train_forest(data, None, settings))
        return self

    def _weighted(self, data: Dataset) -> Dataset:
        return data

    def _answer(self, X: Any) -> Answers:
        values = self._values(X)
        return self.model_.answer(values)


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(ClassifierMixin, _ForestEstimator):  # type: ignore[misc]
    """A soft decision forest for classes. Its parameters are those of `softwood train`.

    `class_weight` is "balanced", or a weight for each class; it multiplies `sample_weight`.
    """

    class_weight: Literal["balanced"] | dict[Any, float] | None = None

    def predict(self, X: Any) -> Array:
        """(rows,) labels: the likeliest, unless `threshold` says otherwise."""
        chosen = self._answer(X).chosen
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        return self._answer(X).outputs

    def _weighted(self, data: Dataset) -> Dataset:
        if self.class_weight is None:
            return data
        weights = np.ones(len(data)) if data.weights is None else data.weights
        with np.errstate(divide="ignore"):  # a class whose rows all have no weight
            factors = compute_class_weight(
                self.class_weight,
                classes=self.classes_,
                y=self.classes_[data.labels],
                sample_weight=weights,
            )
        if not np.all(factors >= 0):
            raise SettingError("class_weight must give each class a weight of 0 or more")
        return replace(data, weights=weights * np.nan_to_num(factors, posinf=0)[data.labels])


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(RegressorMixin, _ForestEstimator):  # type: ignore[misc]
    """A soft decision forest for one or several numbers, with `softwood train`'s parameters."""

    def predict(self, X: Any) -> Floats:
        """(rows,), or (rows, targets) where there are several targets."""
        return self._answer(X).predictions().astype(np.float64)
