"""Soft forests and boundary trees as scikit-learn estimators."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    RegressorMixin,
    TransformerMixin,
    is_classifier,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.boundary.model import BoundaryModel
from softwood.bundle import Bundle
from softwood.data.cells import text_of
from softwood.data.dataset import Dataset
from softwood.data.frames import cells_of, is_frame, labels_of
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.forest.thresholds import with_threshold
from softwood.labels import TargetSchema
from softwood.loading import loads, open_bundle
from softwood.model import Model
from softwood.pickles import upgraded_estimator
from softwood.recipe import Recipe
from softwood.references import fingerprints
from softwood.schema import Schema
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.frames import (
    Columns,
    Orders,
    apart_from_columns,
    by_position,
    encoded_cells,
    plain_labels,
    row_weights,
    schema_of,
    times_of,
    without_references,
)
from softwood_training.data.leaks import leak_warnings
from softwood_training.data.reading import with_ranges
from softwood_training.forest.settings import ForestSettings
from softwood_training.networks import Planes
from softwood_training.recipes import trained
from softwood_training.running.progress import python_progress
from softwood_training.settings import (
    Settings,
    errors_with_parameters,
    parameters_section,
    random_seed,
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Combine with a settings class, whose fields become the estimator's parameters.

    Every column of `X` is used. Fitting sets `bundle_`, and predictions come from the same
    model, `model_`, that the service would load.
    """

    _settings_type: ClassVar[type[Settings]]

    seed: Any = None
    """Another name for `random_state`."""
    random_state: int | np.random.RandomState | None = None
    """The same number gives the same model. With None, each fit differs."""
    categorical: Columns = None
    """Columns to read as categories, by name or position."""
    ordered: Orders = None
    """By column, its categories from lowest to highest. An ordered pandas Categorical needs no
    entry."""
    text: Columns = None
    """Columns of free text. If `X` is a list of texts, a name for it."""
    encoder: str | os.PathLike[str] | None = None
    """A Hugging Face model or a folder. Without `text`, `X` is photos."""
    time_zone: str | None = None
    """The clock of the date columns, such as Europe/Berlin. Times with an offset are converted to
    it, and others are taken to be on it. By default that of `X`."""
    reference: str | None = None
    """The column of a data frame that names the rows, such as a customer number. It is no feature.
    A served row that has it is logged under it."""
    verbose: bool | None = None
    """Show progress. By default, for long fits in a notebook or a terminal."""

    @errors_with_parameters()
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

        The model is validated on `validation`, a pair `(X, y)`. Without it, training holds out
        the rows with the latest `times`, or whole `groups`, or else random rows.
        """
        if groups is not None and times is not None:
            raise SettingError("give groups or times, not both: rows are held out by one of them")
        data = self._dataset(X, y, sample_weight, groups, times)
        held = self._validation_rows(validation, data)
        given = {"X": X, "sample_weight": sample_weight, "groups": groups, "times": times}
        given["validation"] = validation
        recipe = Recipe(unrecorded=tuple(name for name in given if given[name] is not None))
        settings, progress = self._settings(data.schema), python_progress(self.verbose)
        self._model = open_bundle(trained(data, held, settings, recipe, progress))
        self._backbone = progress.backbone
        return self

    def save(self, folder: str | os.PathLike[str], *, staged: bool = False) -> Path:
        """Write the next version of the model in `folder`, and return its path.

        A `staged` version does not serve until it is promoted. One that would change what
        existing requests or lessons mean is staged unasked, with a `StagedWarning`. Columns
        that it shares with the version that serves keep that version's order, for array rows.
        """
        check_is_fitted(self)
        return self.bundle_.save(folder, staged=staged)

    @property
    def model_(self) -> Model:
        """The fitted model, for `explain`, `attributions`, `neighbours` and the rest."""
        return self._model

    @property
    def bundle_(self) -> Bundle:
        """The fitted model's contents, such as its `settings` and validation `scores`."""
        return self.model_.snapshot()

    @property
    def backbone_(self) -> torch.nn.Module | None:
        """The trained `embedding`, in evaluation mode. None if no network was trained."""
        check_is_fitted(self)
        return getattr(self, "_backbone", None)  # earlier releases did not pickle it

    def backbone_inputs(self, X: Any) -> torch.Tensor:
        """The rows as `backbone_` takes them: standardised, with categories one-hot."""
        values = self._values(X)
        return torch.from_numpy(self.model_.encoder(values))

    def _settings(self, schema: Schema) -> Any:
        values = {each.name: getattr(self, each.name) for each in fields(self._settings_type)}
        if self.random_state is not None:
            if self.seed not in (None, Settings.seed, self.random_state):
                raise SettingError("give seed or random_state, not both: they are one setting")
            if isinstance(self.random_state, int | np.integer):
                values["seed"] = int(self.random_state)
            else:
                values["seed"] = int(check_random_state(self.random_state).randint(2**31))
        elif self.seed is None:
            values["seed"] = random_seed()
        return self._settings_type.checked(**values)

    def _dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any) -> Dataset:
        """Sets `n_features_in_`, `feature_names_in_` and, for a classifier, `classes_`."""
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        X, references = without_references(X, self.reference)
        X = self._checked(X, reset=True)
        target_schema, labels = self._target_schema(y)
        check_consistent_length(X, labels, groups, times)
        weights = None if sample_weight is None else row_weights(sample_weight, len(labels))
        schema = schema_of(
            X, self.text, self.encoder, self.time_zone, self.categorical, self.ordered
        )
        schema = replace(schema, reference=self.reference)
        target_schema = apart_from_columns(target_schema, schema)
        X = X if hasattr(self, "feature_names_in_") else by_position(X, schema)
        data = Dataset(schema, target_schema, schema.parse(X), labels, weights)
        data = replace(data, cells=encoded_cells(X, schema))
        if references is not None:
            data = replace(data, references=fingerprints(references, target_schema))
        if groups is not None:
            names = np.array([text_of(each) for each in cells_of(groups)])
            data = replace(data, groups=np.unique(names, return_inverse=True)[1])
        data = with_ranges(data if times is None else replace(data, times=times_of(times)))
        for leak in leak_warnings(data):
            logging.getLogger("softwood").warning("%s.", leak)
        return data

    def _validation_rows(self, validation: Any, data: Dataset) -> Dataset | None:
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
            labels = data.target_schema.numbers(np.asarray(y).tolist())
            kept = np.arange(len(values))
        if not len(kept):
            raise DataError("validation has no row with a label like training's")
        cells = encoded_cells(X, data.schema)
        return Dataset(data.schema, data.target_schema, values, labels, cells=cells).take(kept)

    def _answer(self, X: Any) -> Answers:
        values = self._values(X)
        return self.model_.answer(values)

    def _values(self, X: Any) -> Floats:
        """New rows, parsed for the fitted model."""
        check_is_fitted(self)
        schema = self.model_.schema
        return schema.parse_and_warn(self._rows(X, schema))

    def _rows(self, X: Any, schema: Schema) -> Any:
        """New rows, by name if they and training's had names, or else by position."""
        if is_frame(X) and hasattr(self, "feature_names_in_"):
            return X
        return by_position(self._checked(X, reset=False), schema)

    def _checked(self, X: Any, reset: bool) -> Any:
        """`X` as a frame or an array, after scikit-learn's checks of its width and names."""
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

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_model", None) is not None:
            state["bundle"] = self._model.snapshot().to_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "bundle" in state:
            state["_model"] = loads(state.pop("bundle"))
        super().__setstate__(upgraded_estimator(state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


def _label(label: Any) -> Any:
    return int(label) if isinstance(label, float) else label  # scikit-learn allows only whole ones


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Teach these rows as one batch of lessons. A new label becomes a class.

        On an unfitted estimator this only fits, to `classes` if they are given.
        """
        if not self.__sklearn_is_fitted__():
            self._declared = classes
            try:
                return self.fit(X, y)
            finally:
                del self._declared
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        known = unique_labels(self.classes_, y)
        if classes is not None and len(absent := np.setdiff1d(classes, known)):
            problem = f"`classes` holds {quoted(absent.tolist()[0])}, which the model lacks"
            raise SettingError(f"{problem}: once it is fitted, only a row in y adds a class")
        self.model_.learn(self._rows(X, self.model_.schema), y)
        self.classes_ = known
        return self

    def predict(self, X: Any) -> Array:
        """(rows,) labels: the likeliest, unless a threshold says otherwise."""
        chosen = self._answer(X).chosen
        return np.asarray(self.classes_[self._class_order().argsort()[chosen]])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        return self._answer(X).outputs[:, self._class_order()]

    def _class_order(self) -> Array:
        # The model appends a new class, where scikit-learn keeps them sorted.
        return np.array(self.model_.classes).argsort()

    def _target_schema(self, y: Any) -> tuple[TargetSchema, Array]:
        declared = getattr(self, "_declared", None)
        if declared is None:
            return super()._target_schema(y)
        target_schema, _ = super()._target_schema(declared)
        y = column_or_1d(y)
        if len(undeclared := np.setdiff1d(y, self.classes_)):
            raise DataError(
                f"y holds {quoted(undeclared.tolist()[0])}, which is not among `classes`"
            )
        return target_schema, self.classes_.searchsorted(y)


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Teach these rows as one batch of lessons. On an unfitted estimator this only fits."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.model_.learn(self._rows(X, self.model_.schema), y)
        return self

    def predict(self, X: Any) -> Floats:
        """(rows,), or (rows, targets) where there are several targets."""
        return self._answer(X).predictions().astype(np.float64)


@dataclass(kw_only=True, eq=False, repr=False)
class _ForestEstimator(_Estimator, ForestSettings):
    _settings_type = ForestSettings

    monotonic_cst: Mapping[str, int] | Sequence[int] | None = None
    """scikit-learn's form of `monotone`: 1, -1 or 0, by name or in order."""

    @property
    def feature_importances_(self) -> Floats:
        """Each column's or pixel's mean absolute attribution, as a share of the sum of them."""
        check_is_fitted(self)
        sizes = self.bundle_.arrays["column_importance"].astype(np.float64).ravel()
        return np.asarray(sizes / (sizes.sum() or 1))

    def _settings(self, schema: Schema) -> Any:
        settings = super()._settings(schema)
        if (given := self.monotonic_cst) is None:
            return settings
        if settings.monotone is not None:
            raise SettingError("give monotonic_cst or monotone, not both")
        if not isinstance(given, Mapping):
            names = [column.name for column in schema.columns]
            if np.shape(given) != (len(names),):
                wanted = f"a dict by column, or a list of {len(names)} numbers"
                raise SettingError(f"monotonic_cst must be {wanted}")
            given = dict(zip(names, np.asarray(given).tolist(), strict=True))
        return replace(settings, monotone=ForestSettings.checked(monotone=given).monotone)


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestClassifier(_Classifier, _ForestEstimator):
    """A soft decision forest for classes."""

    @property
    def model_(self) -> Model:
        """The fitted model. It follows `threshold` and `positive`, even if set after `fit`."""
        model, asked = self._model, {"threshold": self.threshold, "positive": self.positive}
        if any(model.bundle.settings.get(name) != value for name, value in asked.items()):
            with errors_with_parameters():
                checked = ForestSettings.checked(**asked)
                decision = checked.threshold, checked.positive
                changed = with_threshold(model.bundle, *decision) is not model.bundle
            if changed:
                self._model = open_bundle(with_threshold(model.snapshot(), *decision))
        return self._model


@dataclass(kw_only=True, eq=False, repr=False)
class SoftForestRegressor(_Regressor, _ForestEstimator):
    """A soft decision forest for one or several numbers."""

    def predict_interval(self, X: Any) -> Floats:
        """(rows, 2) lower and upper bounds, or (rows, targets, 2). It needs `interval`."""
        if (intervals := self._answer(X).intervals) is None:
            raise UnsupportedError("there are no intervals: fit with interval=0.9, for example")
        return intervals.astype(np.float64)


@dataclass(kw_only=True, eq=False, repr=False)
class _BoundaryEstimator(TransformerMixin, _Estimator, BoundarySettings):  # type: ignore[misc]
    _settings_type = BoundarySettings

    def transform(self, X: Any) -> Floats:
        """The rows' embeddings, (rows, dimensions)."""
        values = self._values(X)
        return cast(BoundaryModel, self.model_).embed(values)

    def backbone_inputs(self, X: Any) -> torch.Tensor:
        """The rows as `backbone_` takes them. A user's module gets images as (rows, C, H, W)."""
        inputs, image = super().backbone_inputs(X), self.model_.schema.image
        if image is None or isinstance(self.embedding, str | os.PathLike):
            return inputs
        return Planes(image).forward(inputs)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns."""
        check_is_fitted(self)
        count = cast(BoundaryModel, self.model_).embed.dimensions
        return np.array([f"embedding{at}" for at in range(count)], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeClassifier(_Classifier, _BoundaryEstimator):
    """A boundary tree for classes."""


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryTreeRegressor(_Regressor, _BoundaryEstimator):
    """A boundary tree for one or several numbers."""


for _public in (
    SoftForestClassifier,
    SoftForestRegressor,
    BoundaryTreeClassifier,
    BoundaryTreeRegressor,
):
    _public.__doc__ = f"{_public.__doc__}\n\n{parameters_section(_public)}"
    # Pickles hold these public names, and so outlive any move of this module.
    _public.__module__ = "softwood_training"
