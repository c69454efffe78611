"""An estimator's arrays and data frames: what their columns hold, as a file's would be read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_array, check_consistent_length

from softwood.arrays import Array, Floats
from softwood.columns import Column
from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.options import FileOptions
from softwood.data.frames import cells_of, is_categorical, is_frame, labels_of, name_of
from softwood.data.images import shape_of
from softwood.errors import CellError, DataError, SettingError, choices, quoted
from softwood.labels import TargetSchema
from softwood.model import Model
from softwood.references import read_references
from softwood.schema import Schema
from softwood_training.data.guessing import Profile, StrayCellsError, guess, put_in_order
from softwood_training.data.survey import PHOTO, with_encoder

Columns = str | int | Sequence[str | int] | None
"""By name or position."""
Orders = Mapping[str | int, Sequence[Any]] | None


def schema_of(
    X: Any,
    text: Columns,
    encoder: str | os.PathLike[str] | None,
    time_zone: str | None = None,
    categorical: Columns = None,
    ordered: Orders = None,
) -> Schema:
    """`X` is a data frame or an array. The others are the estimator's parameters."""
    pictures = not is_frame(X) and (X.ndim > 2 or (encoder and not text))
    if pictures and (categorical is not None or ordered is not None):
        raise SettingError("categorical and ordered need a table, not pictures")
    name = None if encoder is None else os.fspath(encoder)
    if name is not None and text is None:
        if is_frame(X):
            raise SettingError("encoder needs text, to say which columns it is to read")
        return with_encoder([Column(name=PHOTO, type="photo")], name)
    if not is_frame(X) and X.ndim > 2:
        return Schema(image=shape_of(X))
    names = [f"x{at}" for at in range(X.shape[1])]
    if is_frame(X) and labels_of(X) != list(range(len(names))):
        names = list(map(name_of, labels_of(X)))
        if len(set(names)) < len(names):
            raise DataError("X has two columns of the same name")
        if ID_COLUMN in names:
            raise DataError(
                f"exports keep lessons' ids in {ID_COLUMN!r}; drop or rename that column"
            )
    elif isinstance(text, str) and len(names) == 1:
        names = [text]
    texts, options = _positions(text, names), FileOptions(time_zone=time_zone)
    given = _columns(X)
    orders = _orders(ordered, given, names, texts)
    coded = _positions(categorical, names) | orders.keys()
    if both := texts & coded:
        raise SettingError(f"{quoted(names[min(both)])} cannot be both text and categorical")
    columns = [
        Column(name=name, type="text")
        if at in texts
        else _column(name, cells, options, at in coded)
        for at, (name, cells) in enumerate(zip(names, given, strict=True))
    ]
    for at, order in orders.items():
        columns[at] = put_in_order(columns[at], order)
    return with_encoder(columns, name)


def without_references(X: Any, column: str | None) -> tuple[Any, list[str | None] | None]:
    """The other columns, and the references that were in this one."""
    if column is None:
        return X, None
    if not is_frame(X):
        raise SettingError("reference names a column, so X must be a data frame")
    if column not in (labels := labels_of(X)):
        raise SettingError(f"X has no column {quoted(column)}; {choices(column, labels)}")
    others = nw.from_native(X, eager_only=True).drop(column).to_native()
    return others, read_references(cells_of(X[column]))


def by_position(X: Any, schema: Schema) -> Any:
    """Rows that the schema reads by the order of their columns, unless they have its names."""
    if schema.pictures and schema.encoded:
        return X[:, 0]
    names = [column.name for column in schema.columns]
    if is_frame(X) and not schema.pictures and set(map(name_of, labels_of(X))) != set(names):
        return dict(zip(names, _columns(X), strict=True))
    return X


def apart_from_columns(target_schema: TargetSchema, schema: Schema) -> TargetSchema:
    """With no target named as a column is, since a file of labelled rows must hold both."""
    taken, targets = {column.name for column in schema.columns}, []
    for name in target_schema.targets:
        while name in taken:
            name += "_target"
        taken.add(name)
        targets.append(name)
    return replace(target_schema, targets=tuple(targets))


def encoded_cells(X: Any, schema: Schema) -> dict[str, Array]:
    """For `Dataset.cells`."""
    if not schema.encoded:
        return {}
    columns = [X] if schema.pictures else schema.cells(X)
    return {
        codec.column.name: np.fromiter(cells, object, len(cells))
        for codec, cells in zip(schema.codecs, columns, strict=True)
        if codec.encoded
    }


def plain_labels(y: Any) -> Any:
    """Labels of any library as scikit-learn takes them. It would turn nullable truths into 1.0."""
    if is_frame(y):
        return np.column_stack([plain_labels(each) for each in _columns(y)])
    if not any(hasattr(y, name) for name in ("isna", "to_arrow", "to_pylist")):
        return y
    cells = cells_of(y)
    if cells.dtype.kind not in "OmM":
        return cells
    for row, cell in enumerate(cells):
        if isinstance(cell, list | tuple | dict | set | np.ndarray):
            raise CellError(row, None, f"a row has one label, not {quoted(cell)}")
    texts = list(map(text_of, cells))
    if "" in texts:
        raise DataError(f"y has no label in row {texts.index('') + 1}; drop such rows")
    if all(isinstance(cell, str) for cell in cells):
        return cells
    numbers = np.array(cells.tolist())
    return numbers if numbers.dtype.kind in "fiub" and cells.dtype == object else np.array(texts)


def row_weights(sample_weight: Any, rows: int) -> Floats:
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Floats = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise DataError(f"sample_weight must have the shape {(rows,)}, not {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise DataError("sample_weight must have no negative weight, and one that is above zero")
    return weights


def labelled_rows(model: Model, given: Sequence[Any]) -> Dataset:
    """`(X, y)` or `(X, y, sample_weight)`, read by a trained model's columns and classes."""
    if not isinstance(given, list | tuple) or len(given) not in (2, 3):
        raise DataError("give labelled rows as (X, y) or (X, y, sample_weight)")
    X, y, *weights = given
    values, labels = model.schema.parse(X), np.asarray(plain_labels(y)).tolist()
    check_consistent_length(values, labels)
    codes, target_schema = model.state.coded(labels)
    return Dataset(
        model.schema,
        target_schema,
        values,
        codes[:, 0].astype(np.int64) if target_schema.classes else codes,
        row_weights(weights[0], len(values)) if weights else None,
        cells=encoded_cells(X, model.schema),
    )


def times_of(times: Any) -> Floats:
    """Dates or numbers, as numbers in the same order."""
    schema = Schema((_column("times", times, FileOptions()),))
    if not schema.codecs[0].ordered:
        raise DataError("times must be dates or numbers")
    return schema.parse({"times": times})[:, 0]


def _columns(X: Any) -> list[Any]:
    return [X[label] for label in labels_of(X)] if is_frame(X) else list(X.T)


def _positions(given: Columns, names: list[str]) -> set[int]:
    positions = set()
    for each in [given] if isinstance(given, str | int) else [] if given is None else given:
        if isinstance(each, bool | np.bool_):
            raise SettingError("give columns by name or position, not as a mask")
        if isinstance(each, str) and text_of(each) in names:
            positions.add(names.index(text_of(each)))
        elif not isinstance(each, str) and each in range(len(names)):
            positions.add(each)
        else:
            raise SettingError(f"X has no column {quoted(each)}; {choices(str(each), names)}")
    return positions


def _orders(
    given: Orders, columns: list[Any], names: list[str], texts: set[int]
) -> dict[int, Sequence[Any]]:
    """By position: those of pandas's ordered Categoricals, unless another is given."""
    orders: dict[int, Sequence[Any]] = {}
    for at, column in enumerate(columns):
        if getattr(getattr(column, "dtype", None), "ordered", False) and at not in texts:
            order = list(filter(None, map(text_of, cells_of(column.dtype.categories))))
            orders |= {at: order} if len(order) > 1 else {}
    if not isinstance(given, Mapping | None) or any(map(np.isscalar, (given or {}).values())):
        raise SettingError('ordered must list each column\'s categories: {"size": ["S", "M", "L"]}')
    return orders | {min(_positions(key, names)): order for key, order in (given or {}).items()}


def _column(name: str, column: Any, options: FileOptions, categorical: bool = False) -> Column:
    listed = isinstance(column, list | tuple)
    categorical = categorical or (not listed and is_categorical(column))
    cells = np.array(column, dtype=object) if listed else cells_of(column)
    kind = getattr(getattr(column, "dtype", None), "kind", cells.dtype.kind)
    # Whole numbers that a float would round may be codes.
    long = kind in "iu" and any(abs(int(cell)) > 2**53 for cell in _extremes(cells))
    if not categorical and kind in "fiub" and not long:
        return Column(name=name, type="flag" if kind == "b" else "number")
    profile = Profile(categorical)
    try:
        profile.add(cells, literal=True)
    except TypeError:
        raise DataError(f"the column {name!r} holds a cell that is no number or text") from None
    try:
        return guess(name, profile, options, "category" if categorical else None).column
    except StrayCellsError as error:
        advice = f"Correct them, make them missing, or give categorical=[{quoted(name)}]"
        raise DataError(f"{error.args[0]}. {advice}") from None


def _extremes(cells: Array) -> list[Any]:
    present = cells[np.not_equal(cells, np.array(None))] if cells.dtype == object else cells
    return [present.min(), present.max()] if len(present) else []
