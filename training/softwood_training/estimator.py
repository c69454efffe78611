"""What the scikit-learn estimators share: arrays and data frames in, a bundle out.

`predict` and `partial_fit`, for the estimators of both kinds.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.cells import text_of
from softwood.data.dataset import Dataset
from softwood.data.frames import cells_of, is_frame, labels_of
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.schema import Schema
from softwood_training.data.frames import (
    by_position,
    encoded_cells,
    plain_labels,
    schema_of,
    times_of,
)
from softwood_training.data.leaks import leak_warnings
from softwood_training.data.reading import with_ranges
from softwood_training.settings import Settings

Kind = TypeVar("Kind", bound=Settings)


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    """Combine with a settings class, whose fields become the estimator's parameters.

    Every column of `X` is used. Fitting sets `bundle_`, and predictions come from the same
    model, `model_`, that the service would load.
    """

    random_state: int | np.random.RandomState | None = None
    """scikit-learn's name for `seed`, which it overrules."""
    text: str | Sequence[str | int] | None = None
    """The columns of free text, by name or position. If `X` is a list of texts, a name for it."""
    encoder: str | os.PathLike[str] | None = None
    """A Hugging Face model or a folder. Without `text`, it takes `X` to be photos."""

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the next version of the model in `folder`, and return its path."""
        check_is_fitted(self)
        return self.bundle_.save(folder)

    @property
    def model_(self) -> Model:
        """The fitted model, for `explain`, `attributions` and the rest."""
        return self._opened.model

    @property
    def bundle_(self) -> Bundle:
        return self._opened.model.snapshot()

    def _fitted(self, bundle: Bundle) -> None:
        self._opened = _Opened(bundle)

    def _settings(self, kind: type[Kind]) -> Kind:
        values = {each.name: getattr(self, each.name) for each in fields(kind)}
        if isinstance(self.random_state, int | np.integer):
            values["seed"] = int(self.random_state)
        elif self.random_state is not None:
            values["seed"] = int(check_random_state(self.random_state).randint(2**31))
        return kind.checked(**values)

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, times: Any = None
    ) -> Dataset:
        """Sets `n_features_in_`, `feature_names_in_` and, for a classifier, `classes_`."""
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        X = self._checked(X, reset=True)
        target_schema, labels = self._target_schema(y)
        check_consistent_length(X, labels, groups, times)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, labels, dtype=float, ensure_non_negative=True
            )
        schema = schema_of(X, self.text, self.encoder)
        X = X if hasattr(self, "feature_names_in_") else by_position(X, schema)
        data = Dataset(schema, target_schema, schema.parse(X), labels, weights)
        data = replace(data, cells=encoded_cells(X, schema))
        if groups is not None:
            names = np.array([text_of(each) for each in cells_of(groups)])
            data = replace(data, groups=np.unique(names, return_inverse=True)[1])
        data = with_ranges(data if times is None else replace(data, times=times_of(times)))
        for leak in leak_warnings(data):
            logging.getLogger("softwood").warning("%s.", leak)
        return data

    def _held(self, validation: Any, data: Dataset) -> Dataset | None:
        """The rows of `(X, y)`, but for those of a class that `data` lacks."""
        if validation is None:
            return None
        if not isinstance(validation, list | tuple) or len(validation) != 2:
            raise DataError("validation must be a pair, (X, y)")
        X, y = self._rows(validation[0], data.schema), plain_labels(validation[1])
        values = data.schema.parse(X)
        check_consistent_length(values, y)
        if data.target_schema.classes:
            positions = {label: at for at, label in enumerate(self.classes_.tolist())}
            labels = np.array([positions.get(each, -1) for each in column_or_1d(y).tolist()])
            kept = np.flatnonzero(labels >= 0)
        else:
            labels, kept = (
                data.target_schema.numbers(np.asarray(y).tolist()),
                np.arange(len(values)),
            )
        if not len(kept):
            raise DataError("validation has no row with a label like training's")
        cells = encoded_cells(X, data.schema)
        return Dataset(data.schema, data.target_schema, values, labels, cells=cells).take(kept)

    def _values(self, X: Any) -> Floats:
        """New rows, parsed for the fitted model."""
        check_is_fitted(self)
        schema = self.model_.schema
        return schema.parse_and_warn(self._rows(X, schema))

    def _rows(self, X: Any, schema: Schema) -> Any:
        if is_frame(X) and hasattr(self, "feature_names_in_"):
            return X
        return by_position(self._checked(X, reset=False), schema)

    def _checked(self, X: Any, reset: bool) -> Any:
        if (self.text is not None or self.encoder is not None) and not is_frame(X):
            X = cells_of(X)
            if self.text is None or all(
                not isinstance(row, list | tuple | np.ndarray) for row in X
            ):
                X = np.fromiter(X, object, len(X))[:, None]  # each row is one text or photo
            X = np.array(X, dtype=object)
        elif not is_frame(X):
            # A list of numbers and text would otherwise become all text.
            mixed = isinstance(X, list) and np.asarray(X).dtype.kind in "US"
            X = np.array(X, dtype=object) if mixed else X
            X = check_array(
                X, dtype=None, ensure_all_finite="allow-nan", allow_nd=True, estimator=self
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _target_schema(self, y: Any) -> tuple[TargetSchema, Array]:
        named = labels_of(y) if is_frame(y) else [getattr(y, "name", None)]
        y = plain_labels(y)
        if is_classifier(self):
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            self.classes_, labels = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2:
                raise DataError("y has only one class, and a classifier needs two or more")
            classes = tuple(_label(each) for each in self.classes_.tolist())
            return TargetSchema("classification", (text_of(named[0]) or "y",), classes), labels
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        labels = y.reshape(len(y), -1)
        if not all(isinstance(name, str) and name for name in named):
            named = ["y"] if labels.shape[1] == 1 else [f"y{at}" for at in range(labels.shape[1])]
        return TargetSchema("regression", tuple(map(text_of, named))), labels

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_opened")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


class _Opened:
    """A model, as the first release's pickles name it."""

    def __init__(self, bundle: Bundle) -> None:
        self.model = open_bundle(bundle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Opened, (self.model.snapshot(),)


def _label(label: Any) -> Any:
    return int(label) if isinstance(label, float) else label  # scikit-learn allows only whole ones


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

    def _target_schema(self, y: Any) -> tuple[TargetSchema, Array]:
        declared = getattr(self, "_declared", None)
        if declared is None:
            return super()._target_schema(y)
        target_schema, _ = super()._target_schema(declared)
        y = column_or_1d(y)
        if len(strays := np.setdiff1d(y, self.classes_)):
            raise DataError(f"y holds {quoted(strays.tolist()[0])}, which is not among `classes`")
        return target_schema, self.classes_.searchsorted(y)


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
