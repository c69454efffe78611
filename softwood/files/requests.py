"""CSV that comes in a request."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Floats
from softwood.columns import UNSEEN
from softwood.dataset import ID_COLUMN
from softwood.errors import CellError, LimitError
from softwood.files.formats.opening import naming, read_tables
from softwood.files.labelled import LabelledReader, texts_of
from softwood.files.matching import Matcher, pick
from softwood.files.options import FileOptions
from softwood.files.table import Table
from softwood.inputs.cells import text_of
from softwood.labels import Outcome
from softwood.schema import Schema


class Examples(NamedTuple):
    rows: list[Any]
    labels: list[Any]
    ids: list[str | None]
    sources: list[str | None]


def read_rows(content: bytes, schema: Schema, max_rows: float = math.inf) -> Floats:
    """The values of CSV text with a header, by the trained columns."""
    matcher = Matcher(schema, FileOptions())
    with naming(content):
        tables = _tables(content, matcher.names, max_rows)
        return np.concatenate([matcher.values(table) for table in tables])


def read_examples(
    content: bytes, schema: Schema, outcome: Outcome, max_rows: float = math.inf
) -> Examples:
    """Labelled rows as JSON would give them.

    The label is in the target's column or in `label`. The id is in `example_id`, as an export
    has it, and the source in `source`; both may be absent.
    """
    reader = LabelledReader(schema, outcome, FileOptions())
    names = reader.inputs.names
    examples = Examples([], [], [], [])
    with naming(content):
        for table in _tables(content, [*names, *outcome.targets, "label"], max_rows):
            if table.find(outcome.targets[0]) is None and "label" not in names:
                renamed = [outcome.targets[0] if each == "label" else each for each in table.names]
                table = Table(renamed, table.columns)
            start = reader.inputs.rows
            examples.rows.extend(_as_written(table, schema, reader.inputs.values(table)))
            examples.labels.extend(_labels(table, reader, start))
            for listed, name in ((examples.ids, ID_COLUMN), (examples.sources, "source")):
                texts = None if name in (*names, *outcome.targets) else texts_of(table, name)
                listed.extend([None] * len(table) if texts is None else (t or None for t in texts))
    return examples


def _tables(content: bytes, names: list[str], max_rows: float) -> Iterator[Table]:
    rows = 0
    for table in read_tables(content, FileOptions(), names, lambda _: None):
        rows += len(table)
        if rows > max_rows:
            raise LimitError(f"it has more than {max_rows:,} rows")
        yield table


def _as_written(table: Table, schema: Schema, values: Floats) -> list[Any]:
    """An unseen category keeps its text, since the next version of the model may learn it."""
    rows: list[Any] = schema.rows(values)
    for at, column in enumerate(schema.columns):
        if column.type == "category" and len(unseen := np.flatnonzero(values[:, at] == UNSEEN)):
            cells = pick(table, [each.name for each in schema.columns])[at]
            for row in unseen:
                rows[row][column.name] = text_of(cells[row])
    return rows


def _labels(table: Table, reader: LabelledReader, start: int) -> list[Any]:
    targets = reader.outcome.targets
    if reader.outcome.task == "classification":
        labels: list[Any] = list(map(text_of, pick(table, targets)[0]))
        absent = [row for row, label in enumerate(labels) if not label]
    else:
        numbers = reader.labels(table)
        labels = (numbers[:, 0] if len(targets) == 1 else numbers).tolist()
        absent = np.flatnonzero(np.isnan(numbers).any(axis=1)).tolist()
    if absent:
        raise CellError(start + absent[0], None, "the label is missing")
    return labels
