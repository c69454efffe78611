"""`predict` and `partial_fit`, for the estimators of both kinds."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_array, column_or_1d

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.errors import DataError, quoted
from softwood.labels import Outcome
from softwood_training.estimator import Estimator


class _Teachable(Estimator):
    def _answer(self, X: Any) -> Answers:
        values = self._values(X)
        return self.model_.answer(values)

    def _learn(self, X: Any, labels: Array) -> None:
        self.model_.learn(self._rows(X, self.model_.schema), labels)


class TeachableClassifier(ClassifierMixin, _Teachable):  # type: ignore[misc]
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Teach these rows as one batch of lessons. A new label becomes a class.

        On an unfitted estimator this only fits, to `classes` if they are given.
        """
        if not self.__sklearn_is_fitted__():
            self._declared = classes
            try:
                self.fit(X, y)
            finally:
                del self._declared
            return self
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        known = unique_labels(self.classes_, y)
        self._learn(X, y)
        self.classes_ = known
        return self

    def predict(self, X: Any) -> Array:
        """(rows,) labels: the likeliest, unless a threshold says otherwise."""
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


class TeachableRegressor(RegressorMixin, _Teachable):  # type: ignore[misc]
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Teach these rows as one batch of lessons. On an unfitted estimator this only fits."""
        if self.__sklearn_is_fitted__():
            self._learn(X, check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        else:
            self.fit(X, y)
        return self

    def predict(self, X: Any) -> Floats:
        """(rows,), or (rows, targets) where there are several targets."""
        return self._answer(X).predictions().astype(np.float64)
