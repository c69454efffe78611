"""Boundary trees as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.boundary.model import BoundaryModel
from softwood.bundle import Bundle
from softwood.errors import DataError, quoted
from softwood.labels import Outcome
from softwood.runtime.threads import available_threads
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.estimator import Estimator


@dataclass(kw_only=True, eq=False, repr=False)
class _BoundaryEstimator(TransformerMixin, BoundarySettings, Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on an array or data frame, (rows, columns), or on images, (rows, H, W[, C])."""
        settings = self._settings(BoundarySettings)
        self._fitted(train_boundary(self._dataset(X, y, sample_weight), None, settings))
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

    def _answer(self, X: Any) -> Answers:
        values = self._values(X)
        return self.model_.answer(values)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeClassifier(ClassifierMixin, _BoundaryEstimator):  # type: ignore[misc]
    """A boundary tree for classes. Its parameters are those of `softwood train`."""

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Teach these rows as one batch, with the embedding frozen. A new label becomes a class.

        On an unfitted estimator this only fits, to `classes` if they are given.
        """
        if not self.__sklearn_is_fitted__():
            self._declared = classes
            try:
                return self.fit(X, y)
            finally:
                del self._declared
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        values, known = self._values(X), unique_labels(self.classes_, y)
        self.model_.learn_values(values, y.tolist())
        self.classes_ = known
        return self

    def predict(self, X: Any) -> Array:
        chosen = self._answer(X).chosen
        return np.asarray(self.classes_[self._sorting().argsort()[chosen]])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        return self._answer(X).outputs[:, self._sorting()]

    def _sorting(self) -> Array:
        # The model appends a new class, where scikit-learn keeps them sorted.
        return np.array(self.model_.classes).argsort()

    def _outcome(self, y: Any) -> tuple[Outcome, Array]:
        declared = getattr(self, "_declared", None)
        if declared is None:
            return super()._outcome(y)
        outcome, _ = super()._outcome(declared)
        y = column_or_1d(y)
        if len(strays := np.setdiff1d(y, self.classes_)):
            raise DataError(f"y holds {quoted(strays.tolist()[0])}, which is not among `classes`")
        return outcome, self.classes_.searchsorted(y)


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeRegressor(RegressorMixin, _BoundaryEstimator):  # type: ignore[misc]
    """A boundary tree for one or several numbers, with `softwood train`'s parameters."""

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Teach these rows as one batch, with the embedding frozen. Unfitted, it only fits."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        labels = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.model_.learn_values(self._values(X), labels.tolist())
        return self

    def predict(self, X: Any) -> Floats:
        """(rows,), or (rows, targets) where there are several targets."""
        return self._answer(X).predictions().astype(np.float64)
