"""The columns of data frames, through narwhals, as NumPy arrays that have lost nothing.

Such an array holds numbers, truth values, `datetime64` or `timedelta64`, or else objects with None
for a gap. Integers that a float would round and times that have a zone are objects.

narwhals and Arrow are imported when a frame first needs them, since a server may never see one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softwood.arrays import Array
from softwood.data.cells import Cell, json_cell, text_of

_LONG = 500  # rows, from which finding a column's distinct cells saves time
_NESTED: Any = list, tuple, dict, np.ndarray


def is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns")


def labels_of(frame: Any) -> list[Any]:
    """The labels that select a frame's columns. In pandas they may repeat, and need not be text."""
    return list(frame.column_names if hasattr(frame, "column_names") else frame.columns)


def is_positional(labels: Sequence[Any], names: Sequence[str]) -> bool:
    """Whether a frame was made from an array, and so has a model's columns by their places."""
    texts = list(map(str, labels))  # Arrow has the labels 0, 1, 2... as text
    return texts == list(map(str, range(len(labels)))) and not set(names) <= set(texts)


def name_of(label: object) -> str:
    """What a model calls the column that has this label."""
    return text_of(str(label)) or "unnamed"


def is_categorical(column: Any) -> bool:
    """Whether its library declares that a column holds categories, even if they are numbers."""
    if _has_numpy_type(column):  # narwhals is slow to tell, over many columns
        return False
    import narwhals as nw

    series = _series(column)
    return series is not None and series.dtype in (nw.Categorical, nw.Enum)


def cells_of(column: Any) -> Any:
    """A column of any library as an array. A list stays as it is."""
    if isinstance(column, list | tuple | np.ndarray):
        return column
    if hasattr(column, "to_pylist"):
        column = _plain_arrow(column)
    # narwhals takes some 50 microseconds a column, which would be most of a one-row prediction.
    cells = column.to_numpy() if hasattr(column, "to_numpy") else np.asarray(column)
    if _is_whole(cells, column) or (series := _series(column)) is None:
        return cells
    import narwhals as nw

    kind: Any = series.dtype
    if kind.is_float() or (kind in (nw.Datetime, nw.Duration) and not _has_zone(kind)):
        return series.to_numpy()
    if kind == nw.Date and cells.dtype.kind == "M":
        return cells
    if cells.dtype != object or kind not in (nw.String, nw.Object):
        cells = np.fromiter(series.to_list(), object, len(series))
    return np.where(series.is_null().to_numpy(), np.array(None), cells)


def coded_cells(column: Any) -> tuple[Array, Array] | None:
    """A long column of text or categories as its distinct cells, and each row's position there.

    A Python object for each cell would take longer than all the rest of a prediction.
    """
    if len(column) <= _LONG or _has_numpy_type(column):
        return None
    import narwhals as nw
    import pyarrow as pa

    coded_types = nw.String, nw.Categorical, nw.Enum
    try:
        if hasattr(column, "factorize") and column.dtype.kind == "O":  # pandas is faster by itself
            codes, distinct = column.factorize()
        elif (series := _series(column)) is not None and series.dtype in coded_types:
            coded = pa.chunked_array(series.to_arrow()).dictionary_encode().combine_chunks()
            codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
            distinct = coded.dictionary
        else:
            return None
    except pa.ArrowException:  # such as a column of lists
        return None
    return np.append(cells_of(distinct).astype(object), [None]), codes


def records(frame: Any) -> list[dict[str, Cell]]:
    """A frame's rows, fit for JSON."""
    labels = labels_of(frame)
    names, columns = list(map(str, labels)), [_json_cells(frame[label]) for label in labels]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _json_cells(column: Any) -> list[Cell]:
    """With few calls of `json_cell`, where the column's type allows."""
    if coded := coded_cells(column):
        return list(np.array(list(map(json_cell, coded[0])), object)[coded[1]].tolist())
    cells = cells_of(column)
    if cells.dtype.kind not in "fiub":
        # A column of lists is left as it is, and does no harm unless a model needs it.
        return [each if isinstance(each, _NESTED) else json_cell(each) for each in cells]
    # A float32 keeps every digit that the model reads, or a lesson would be on another row.
    listed: list[Cell] = cells.tolist()
    for at in np.flatnonzero(~np.isfinite(cells)).tolist():
        listed[at] = json_cell(listed[at])
    return listed


def _series(column: Any) -> Any:
    """The column in narwhals, or None if no library that it knows holds the column."""
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _is_whole(cells: Array, column: Any) -> bool:
    """Whether an array plainly holds all that the column does: no gap or zone has changed it."""
    if cells.ndim > 1:
        return False
    if cells.dtype == object:
        return set(map(type, cells)) == {str}
    if cells.dtype.kind in "iub" or _has_numpy_type(column):
        return True
    return cells.dtype.kind == "f" and not np.count_nonzero(np.isnan(cells))


def _has_numpy_type(column: Any) -> bool:
    return isinstance(getattr(column, "dtype", None), np.dtype)


def _has_zone(kind: Any) -> bool:
    return getattr(kind, "time_zone", None) is not None


def _plain_arrow(column: Any) -> Any:
    """An Arrow column in a type that converts rightly. Python's times have no nanoseconds."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):  # Arrow gives NumPy a category in place of each gap
        plain = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        return _plain_arrow(column.cast(pa.dictionary(kind.index_type, plain)).cast(plain))
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("pandas."):
        return column.to_pandas()  # periods and intervals
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    elif pa.types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    return pa.chunked_array([column]) if isinstance(column, pa.Array) else column
