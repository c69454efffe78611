"""What the scikit-learn estimators share: arrays and data frames in, a bundle out."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.dataset import Dataset
from softwood.errors import DataError
from softwood.files.inference.guessing import guess
from softwood.files.inference.profile import Profile
from softwood.files.options import FileOptions
from softwood.files.training import with_ranges
from softwood.inputs.images import shape_of
from softwood.labels import Outcome
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.schema import Schema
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
        return self._opened.bundle

    def _fitted(self, bundle: Bundle) -> None:
        self._opened = _Opened(bundle)

    def _settings(self, kind: type[Kind]) -> Kind:
        values = {each.name: getattr(self, each.name) for each in fields(kind)}
        if isinstance(self.random_state, int | np.integer):
            values["seed"] = int(self.random_state)
        elif self.random_state is not None:
            values["seed"] = int(check_random_state(self.random_state).randint(2**31))
        return kind.checked(**values)

    def _dataset(self, X: Any, y: Any, sample_weight: Any = None) -> Dataset:
        """Sets `n_features_in_`, `feature_names_in_` and, for a classifier, `classes_`."""
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        X = self._checked(X, reset=True)
        outcome, labels = self._outcome(y)
        check_consistent_length(X, labels)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, labels, dtype=float, ensure_non_negative=True
            )
        schema = Schema(image=shape_of(X)) if len(X.shape) > 2 else Schema(_columns(X))
        return with_ranges(Dataset(schema, outcome, schema.parse(X), labels, weights))

    def _values(self, X: Any) -> Floats:
        """New rows, parsed for the fitted model."""
        check_is_fitted(self)
        if not (hasattr(X, "columns") and hasattr(self, "feature_names_in_")):
            X = np.asarray(self._checked(X, reset=False))
        return self.model_.schema.parse(X)

    def _checked(self, X: Any, reset: bool) -> Any:
        if not hasattr(X, "columns"):
            # A list of numbers and text would otherwise become all text.
            mixed = isinstance(X, list) and np.asarray(X).dtype.kind in "US"
            X = np.array(X, dtype=object) if mixed else X
            X = check_array(
                X, dtype=None, ensure_all_finite="allow-nan", allow_nd=True, estimator=self
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _outcome(self, y: Any) -> tuple[Outcome, Array]:
        named = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
        if is_classifier(self):
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            self.classes_, labels = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2:
                raise DataError("y has only one class, and a classifier needs two or more")
            classes = tuple(_label(each) for each in self.classes_.tolist())
            return Outcome("classification", (str(named[0] or "y"),), classes), labels
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        labels = y.reshape(len(y), -1)
        if not all(isinstance(name, str) for name in named):
            named = ["y"] if labels.shape[1] == 1 else [f"y{at}" for at in range(labels.shape[1])]
        return Outcome("regression", tuple(map(str, named))), labels

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_opened")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


class _Opened:
    """A bundle with its model, which is opened again after pickling."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.model = bundle, open_bundle(bundle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Opened, (self.bundle,)


def _label(label: Any) -> Any:
    return int(label) if isinstance(label, float) else label  # scikit-learn allows only whole ones


def _columns(X: Any) -> tuple[Column, ...]:
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        named = {name.strip(): X[name] for name in X.columns}
        if len(named) < len(X.columns):
            raise DataError("X has two columns of the same name")
    else:
        named = {f"x{at}": cells for at, cells in enumerate(np.asarray(X).T)}
    return tuple(_column(name, cells) for name, cells in named.items())


def _column(name: str, cells: Any) -> Column:
    categorical = str(cells.dtype).lower().startswith("categor")
    if not categorical and getattr(cells.dtype, "kind", "O") in "fiub":
        return Column(name=name, type="number")
    listed = np.asarray(cells)
    profile = Profile(categorical)
    try:
        profile.add(listed.astype(str) if listed.dtype.kind == "M" else listed)
    except TypeError:
        raise DataError(f"the column {name!r} holds a cell that is no number or text") from None
    return guess(name, profile, FileOptions(), "category" if categorical else None).column
