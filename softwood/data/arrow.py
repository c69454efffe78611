"""Arrow as the client and the server exchange it. Import this on use, since pyarrow is large."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from softwood.answers import Answers
from softwood.data.cells import json_cell, text_of
from softwood.data.frames import cells_of, labels_of
from softwood.labels import Label

OPTIONS, FACTS = b"softwood.options", b"softwood"
"""Keys of a body's and of a reply's metadata. They hold what JSON has beside rows and answers."""


def as_table(rows: Any) -> pa.Table | None:
    """A data frame or a 2-D array of numbers, or None if Arrow cannot hold it."""
    if isinstance(rows, np.ndarray):
        labels, columns = list(range(rows.shape[1])), list(np.asfortranarray(rows).T)
    else:
        labels = labels_of(rows)
        columns = [rows[label] for label in labels]
    names = list(map(str, labels))
    if not names or len(set(names)) < len(names):
        return None
    try:
        return pa.table([_column(each) for each in columns], names)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None


def _column(column: Any) -> Any:
    if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype != object:
        cells = np.asarray(column)
        if cells.dtype.kind == "i" and len(cells):  # Most such columns fit in a byte or two.
            cells = cells.astype(np.min_scalar_type(min(cells.min(), ~cells.max())))
        return pa.array(cells)
    with suppress(pa.ArrowException, TypeError, ValueError):
        series = nw.from_native(column, series_only=True)
        if series.dtype not in (nw.Object, nw.Unknown) and _is_plain(
            (array := series.to_arrow()).type
        ):
            # A slice of views would be sent with all the column's text.
            return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array
    # Left to itself, Arrow would make one type of Python objects, such as dates of times.
    listed = [each if type(each) is bytes else json_cell(each) for each in cells_of(column)]
    if len(kinds := set(map(type, listed)) - {type(None)}) > 1 and kinds != {int, float}:
        raise TypeError("the cells are of several types")
    return pa.array(listed)


def _is_plain(kind: pa.DataType) -> bool:
    return not (
        kind.num_fields or isinstance(getattr(kind, "value_type", kind), pa.BaseExtensionType)
    )


def compact(table: pa.Table) -> pa.Table:
    """With each distinct text once. Moving the bytes is most of what a batch costs."""
    texts = pa.string(), pa.large_string()
    columns = [each.dictionary_encode() if each.type in texts else each for each in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def detached(table: pa.Table) -> pa.Table:
    """A copy of a slice. Written as it is, a slice would bring along some cells of other rows."""
    columns = [pa.concat_arrays(each.chunks) for each in table.columns]
    for at, column in enumerate(columns):
        if pa.types.is_dictionary(column.type):
            used = column.indices.dictionary_encode()
            texts = column.dictionary.take(used.dictionary)
            columns[at] = pa.DictionaryArray.from_arrays(used.indices, texts)
    return pa.Table.from_arrays(columns, table.column_names)


def to_stream(table: pa.Table) -> bytes:
    """The IPC stream format, uncompressed: compressing takes longer than predicting."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def label_array(classes: Sequence[Label]) -> pa.Array:
    """In their own type, or as text if no one type holds them all."""
    try:
        return pa.array(classes)
    except (pa.ArrowException, OverflowError):
        return pa.array(list(map(text_of, classes)))


def read_reply(content: bytes) -> dict[str, Any]:
    """The keys that are not for each row, and `tables`, which has the rest."""
    table = pa.ipc.open_stream(content).read_all()
    return {**orjson.loads(table.schema.metadata[FACTS]), "tables": [table]}


def answers_in(tables: Sequence[pa.Table], classes: tuple[Label, ...]) -> Answers:
    """The predictions in these replies, and any probabilities."""
    table = pa.concat_tables(tables)
    start = "probability_" if classes else "prediction"
    places = [at for at, name in enumerate(table.column_names) if name.startswith(start)]
    outputs = np.empty((len(places), len(table)), np.float32 if classes else np.float64)
    for output, at in zip(outputs, places, strict=True):
        output[:] = table[at].to_numpy()
    if not classes:
        return Answers(outputs.T)
    chosen = pc.index_in(table["prediction"], label_array(classes)).to_numpy()
    return Answers(outputs.T, classes, chosen)
