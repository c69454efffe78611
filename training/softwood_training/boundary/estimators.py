"""Boundary trees as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from softwood.arrays import Array, Floats
from softwood.boundary.model import BoundaryModel
from softwood.bundle import Bundle
from softwood.runtime import available_threads
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.estimator import Estimator, TeachableClassifier, TeachableRegressor


@dataclass(kw_only=True, eq=False, repr=False)
class _BoundaryEstimator(TransformerMixin, BoundarySettings, Estimator):  # type: ignore[misc]
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        validation: Any = None,
    ) -> Self:
        """Train on an array or data frame, (rows, columns), or on images, (rows, H, W[, C]).

        Validation rows are the pair `validation`, or else whole `groups`, or the latest `times`.
        """
        settings = self._settings(BoundarySettings)
        data = self._dataset(X, y, sample_weight, groups, times)
        self._fitted(train_boundary(data, self._held(validation, data), settings))
        return self

    def transform(self, X: Any) -> Floats:
        """The rows' embeddings, (rows, dimensions)."""
        values = self._values(X)
        return self.model_.embed(values)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        count = self.model_.embed.dimensions
        return np.array([f"embedding{at}" for at in range(count)], dtype=object)

    @property
    def model_(self) -> BoundaryModel:
        """The fitted model, for `explain`, `neighbours` and the rest."""
        return self._model

    @property
    def bundle_(self) -> Bundle:
        return self._model.snapshot()

    def _fitted(self, bundle: Bundle) -> None:
        self._model = BoundaryModel(bundle, available_threads())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeClassifier(TeachableClassifier, _BoundaryEstimator):
    """A boundary tree for classes. Its parameters are those of `softwood train`."""


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeRegressor(TeachableRegressor, _BoundaryEstimator):
    """A boundary tree for one or several numbers, with `softwood train`'s parameters."""
