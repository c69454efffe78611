"""Soft forests as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.errors import SettingError, UnsupportedError
from softwood.forest.thresholds import with_threshold
from softwood.model import Model
from softwood_training.estimator import Estimator, TeachableClassifier, TeachableRegressor
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest


@dataclass(kw_only=True, eq=False, repr=False)
class _ForestEstimator(ForestSettings, Estimator):
    monotonic_cst: Mapping[str, int] | Sequence[int] | None = None
    """scikit-learn's form of `monotone`: 1, -1 or 0, by the columns' names or in their order."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        validation: tuple[Any, Any] | None = None,
    ) -> Self:
        """Train on an array or data frame, (rows, columns), or on images, (rows, H, W[, C]).

        Validation holds out whole `groups`, or the latest `times`, or is on the given `(X, y)`.
        """
        settings = self._settings(ForestSettings)
        data = self._dataset(X, y, sample_weight, groups, times)
        held = self._held(validation, data)
        data, held = self._weighted(data, data), held and self._weighted(held, data)
        self._fitted(train_forest(data, held, self._constrained(settings, data)))
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each column's or pixel's mean absolute attribution, as a share of the sum of them."""
        check_is_fitted(self)
        sizes = self.bundle_.arrays["column_importance"].astype(np.float64).ravel()
        return np.asarray(sizes / (sizes.sum() or 1))

    def _constrained(self, settings: ForestSettings, data: Dataset) -> ForestSettings:
        if (given := self.monotonic_cst) is None:
            return settings
        if settings.monotone is not None:
            raise SettingError("give monotonic_cst or monotone, not both")
        if not isinstance(given, Mapping):
            names = [column.name for column in data.schema.columns]
            if np.shape(given) != (len(names),):
                wanted = f"a dict by column, or a list of {len(names)} numbers"
                raise SettingError(f"monotonic_cst must be {wanted}")
            given = dict(zip(names, np.asarray(given).tolist(), strict=True))
        return replace(settings, monotone=ForestSettings.checked(monotone=given).monotone)

    def _weighted(self, data: Dataset, trained: Dataset) -> Dataset:
        return data


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(TeachableClassifier, _ForestEstimator):
    """A soft decision forest for classes. Its parameters are those of `softwood train`.

    `class_weight` is "balanced", or a weight for each class; it multiplies `sample_weight`.
    """

    class_weight: Literal["balanced"] | dict[Any, float] | None = None

    @property
    def model_(self) -> Model:
        self._follow_threshold()
        return super().model_

    @property
    def bundle_(self) -> Bundle:
        self._follow_threshold()
        return super().bundle_

    def _follow_threshold(self) -> None:
        """`threshold` and `positive` need no training, so they count even if set after `fit`."""
        model, asked = super().model_, {"threshold": self.threshold, "positive": self.positive}
        if any(model.bundle.settings.get(name) != value for name, value in asked.items()):
            checked = ForestSettings.checked(**asked)
            decision = checked.threshold, checked.positive
            if with_threshold(model.bundle, *decision) is not model.bundle:
                self._fitted(with_threshold(model.snapshot(), *decision))

    def _weighted(self, data: Dataset, trained: Dataset) -> Dataset:
        if self.class_weight is None:
            return data
        weights = np.ones(len(data)) if data.weights is None else data.weights
        if self.class_weight == "balanced":
            # scikit-learn 1.6.0 cannot weigh the rows here.
            totals = np.bincount(trained.labels, trained.weights, len(self.classes_))
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            factors = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_[trained.labels]
            )
        if not np.all(factors >= 0):
            raise SettingError("class_weight must give each class a weight of 0 or more")
        return replace(data, weights=weights * factors[data.labels])


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(TeachableRegressor, _ForestEstimator):
    """A soft decision forest for one or several numbers, with `softwood train`'s parameters."""

    def predict_interval(self, X: Any) -> Floats:
        """(rows, 2) lower and upper bounds, or (rows, targets, 2). It needs `interval`."""
        if (intervals := self._answer(X).intervals) is None:
            raise UnsupportedError("there are no intervals: fit with interval=0.9, for example")
        return intervals.astype(np.float64)
