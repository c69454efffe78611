"""Parquet files as tables. Only Arrow's reader restores time zones, durations and the index."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from softwood.arrays import Array
from softwood.errors import DataError
from softwood.files.table import Table
from softwood.inputs.cells import text_of
from softwood.inputs.frames import cells_of

_ROWS = 100_000


def parquet_tables(path: Path) -> Iterator[Table]:
    with path.open("rb") as stream:
        try:
            yield from _tables(stream)
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            raise DataError(f"it is not a readable Parquet file ({error})") from None


def _tables(stream: Any) -> Iterator[Table]:
    schema = pq.read_schema(stream)
    extensions = ((field.metadata or {}).get(b"ARROW:extension:name", b"") for field in schema)
    if any(name.startswith(b"pandas.") for name in extensions):
        with suppress(ImportError):  # pandas' periods would otherwise be read as counts
            import_module("pandas.core.arrays.arrow.extension_types")
    file = pq.ParquetFile(stream, pre_buffer=False)
    names = list(map(text_of, schema.names))
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [text_of(name) for name in stored if isinstance(name, str)]
    rows, done = file.metadata.num_rows, 0
    for batch in file.iter_batches(_ROWS, use_threads=False) if rows else [schema.empty_table()]:
        span = range(done + 1, (done := done + batch.num_rows) + 1)
        columns = list(map(_cells, batch.columns))
        yield Table(names, columns, True, index=index, progress=done / (rows or 1), span=span)


def _cells(column: Any) -> Array:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # No model takes these, but a file may hold them beside the columns that it does.
        texts = (_text(cell) for cell in column.to_pylist())
        return np.fromiter(texts, object, len(column))
    return np.asarray(cells_of(column))


def _text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else str(cell)
