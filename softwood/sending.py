"""The bodies that `Client` sends: rows and labels of any library, as JSON or as Arrow."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.data import frames
from softwood.data.cells import json_cell
from softwood.errors import DataError

JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"
_BATCH_BYTES = 8 << 20
_FEW_ROWS = 100  # Fewer are quicker as JSON.


class Body(NamedTuple):
    content: bytes
    kind: str = JSON


Batches = Iterator[tuple[int, Body]]
"""Parts that are well within a server's limits, each with the number of rows before it."""


def arrow_table(rows: Any) -> Any:
    """The rows as an Arrow table, or None if they are to go as JSON."""
    numbers = type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype.kind in "fiub"
    if not (numbers or frames.is_frame(rows)) or len(rows) < _FEW_ROWS:
        return None
    from softwood.data import arrow

    return arrow.as_table(rows)


def arrow_batches(table: Any, most: int, references: list[Any] | None = None) -> Batches:
    from softwood.data import arrow

    _check_references(references, len(table))
    start = 0
    while True:
        part = table.slice(start, most)
        while len(part) > 1 and part.nbytes > 2 * _BATCH_BYTES:
            part = part.slice(0, len(part) // 2)
        part = arrow.compact(part)
        if references is not None:
            options = {"references": references[start : start + len(part)]}
            part = part.replace_schema_metadata({arrow.OPTIONS: to_json(options)})
        yield start, Body(arrow.to_stream(part), ARROW)
        if (start := start + len(part)) >= len(table):
            return


def json_batches(
    rows: Any, most: int, options: Mapping[str, Any], references: list[Any] | None = None
) -> Batches:
    def body() -> Body:
        named = {} if references is None else {"references": references[start : start + len(batch)]}
        return Body(to_json({"rows": batch, **named, **options}))

    rows = rows_of(rows)
    _check_references(references, len(rows))
    start = size = 0
    batch: list[orjson.Fragment] = []
    for at, row in enumerate(rows):
        text = to_json(row)
        if batch and (len(batch) == most or size + len(text) > _BATCH_BYTES):
            yield start, body()
            start, size, batch = at, 0, []
        batch.append(orjson.Fragment(text))
        size += len(text)
    yield start, body()


def _check_references(references: list[Any] | None, rows: int) -> None:
    if references is not None and len(references) != rows:
        raise DataError(f"references must have one for each of the {rows} rows")


def rows_of(rows: Any) -> list[Any]:
    """From a list of rows, an array, a data frame, or a mapping of names to columns."""
    if frames.is_frame(rows):
        found = frames.records(rows)
        labels = frames.labels_of(rows)
        unnamed = labels == list(range(len(labels)))  # made from an array
        return [list(row.values()) for row in found] if unnamed else found
    if isinstance(rows, Mapping):
        if any(isinstance(each, str) or not hasattr(each, "__len__") for each in rows.values()):
            raise DataError("expected a list of rows; put a single row in a list: [row]")
        if len({len(each) for each in rows.values()}) > 1:
            raise DataError("the columns have different numbers of rows")
        columns = [listed(each, "columns") for each in rows.values()]
        return [dict(zip(rows, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return listed(rows, "rows")


def listed(items: Any, noun: str) -> list[Any]:
    """A list, an array or a column as a list. A frame, of several targets, gives one of objects."""
    if frames.is_frame(items):
        found = frames.records(items)
        return [next(iter(row.values())) if len(row) == 1 else row for row in found]
    if isinstance(items, str | bytes | Mapping) or not hasattr(items, "__iter__"):
        raise DataError(f"{noun} must be a list or an array, not {type(items).__name__}")
    if hasattr(items, "__array__"):
        items = frames.cells_of(items)
        # As a float32, JSON would have fewer digits than the model reads from the array.
        return list(items.tolist() if items.dtype.kind in "fiub" else items)
    return list(items)


def to_json(content: Any) -> bytes:
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATETIME
    try:
        return orjson.dumps(content, _plain, options)
    except orjson.JSONEncodeError as error:
        raise DataError(f"a row or label cannot be sent: {error.__cause__ or error}") from None


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    if isinstance(cell, np.ndarray):
        return listed(cell, "a row")
    return dict(cell) if hasattr(cell, "keys") else json_cell(cell)
