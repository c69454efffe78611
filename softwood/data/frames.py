"""The columns of pandas, polars and Arrow as NumPy arrays that have lost nothing.

Such an array holds numbers, truth values, `datetime64` or `timedelta64`, or else objects with None
for a gap. Integers that a float would round and times that have a zone are objects.
"""

from typing import Any

import numpy as np

from softwood.arrays import Array
from softwood.data.cells import Cell, json_cell


def is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns")


def labels_of(frame: Any) -> list[Any]:
    """The columns' names, which in pandas need not be text."""
    return list(frame.column_names if hasattr(frame, "column_names") else frame.columns)


def column_at(frame: Any, at: int, label: Any) -> Any:
    """`label` must be the name of no other column."""
    return frame.column(at) if hasattr(frame, "column_names") else frame[label]


def is_categorical(column: Any) -> bool:
    """Whether its library declares that a column holds categories, even if they are numbers."""
    kind = str(getattr(column, "type", None) or column.dtype).lower()
    return kind.startswith(("categor", "dictionary", "enum"))


def cells_of(column: Any) -> Any:
    """A column of any library as an array. A list stays as it is."""
    if isinstance(column, list | tuple | np.ndarray):
        return column
    if hasattr(column, "to_arrow"):
        return _from_arrow(column.to_arrow())
    if hasattr(column, "to_pylist"):
        return _from_arrow(column)
    if not hasattr(column, "isna"):
        return np.asarray(column)
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _from_arrow(column.array.__arrow_array__())
    if column.dtype.kind == "f":
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", float), na_value=np.nan)
    if coded := coded_cells(column):
        return coded[0][coded[1]]
    return column.to_numpy(object, na_value=None)


def coded_cells(column: Any) -> tuple[Array, Array] | None:
    """A pandas column of categories or much text: its distinct cells, and each row's place.

    A Python object for each cell would take longer than all the rest of a prediction.
    """
    kind = str(column.dtype) if hasattr(column, "factorize") else ""
    if kind == "category":  # with a gap, pandas would turn its integers into floats
        distinct, codes = cells_of(column.array.categories).astype(object), column.array.codes
    elif kind.startswith("str") and len(column) > 500:
        codes, found = column.factorize()
        distinct = found.to_numpy(object)
    else:
        return None
    return np.append(distinct, [None]), codes


def records(frame: Any) -> list[dict[str, Cell]]:
    """A frame's rows, fit for JSON."""
    labels = labels_of(frame)
    columns = [map(json_cell, cells_of(column_at(frame, *each))) for each in enumerate(labels)]
    return [dict(zip(map(str, labels), row, strict=True)) for row in zip(*columns, strict=True)]


def _from_arrow(column: Any) -> Array:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):
        plain = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        return _from_arrow(column.cast(pa.dictionary(kind.index_type, plain)).cast(plain))
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("pandas."):
        return np.asarray(cells_of(column.to_pandas()))  # periods and intervals
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    elif pa.types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    elif (
        pa.types.is_floating(kind)
        or pa.types.is_temporal(kind)
        or pa.types.is_string(kind)
        or pa.types.is_large_string(kind)
        or ((pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not column.null_count)
    ):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return np.fromiter(column.to_pylist(), object, len(column))
