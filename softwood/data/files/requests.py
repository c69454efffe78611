"""CSV that comes in a request, as values or as the rows that JSON would give."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Floats
from softwood.columns import UNSEEN
from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import MemoryFile, naming, read_tables
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import LabelledReader, verbatim
from softwood.data.files.table import Table, name_key
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema
from softwood.schema import Schema

# A reply has no place for a note, so no row that holds anything may be left out.
_OPTIONS = FileOptions(totals=False)
_NAME = "the CSV body"


class Examples(NamedTuple):
    rows: list[Any]
    labels: list[Any]
    ids: list[str | None]
    sources: list[str | None]
    numbers: list[int]
    """Each example's row in the file, for messages."""


class Sheet(NamedTuple):
    """All the columns of the rows that are predicted, as they were written."""

    names: list[str]
    cells: list[tuple[str | None, ...]]
    numbers: list[int]
    """Each row's number in a spreadsheet."""
    positions: list[int | None]
    """Where each of the model's columns is."""
    separator: str
    decimal: str


def read_rows(content: bytes, schema: Schema, max_rows: int | None = None) -> Floats:
    """The values of CSV text with a header, by the trained columns."""
    matcher = Matcher(schema, _OPTIONS)
    with naming(_NAME):
        tables = _tables(content, matcher.names, max_rows)
        return np.concatenate([matcher.values(table) for table in tables])


def read_cells(content: bytes, schema: Schema, max_rows: int | None = None) -> list[Any]:
    """The rows of CSV text as JSON would give them: checked, but with nothing embedded."""
    matcher = Matcher(_unencoded(schema), _OPTIONS)
    rows: list[Any] = []
    with naming(_NAME):
        for table in _tables(content, schema.names, max_rows):
            rows += (some := _as_written(table, schema, matcher))
            if not schema.pictures:
                _add_others(some, table, set(map(name_key, schema.names)), schema.reference)
    return rows


def read_sheet(content: bytes, schema: Schema, max_rows: int | None = None) -> Sheet:
    names, matcher = schema.names, Matcher(_unencoded(schema), _OPTIONS)
    cells: list[tuple[str | None, ...]] = []
    numbers: list[int] = []
    with naming(_NAME):
        for table in _tables(content, names, max_rows):
            cells += zip(*(column.tolist() for column in table.columns), strict=True)
            numbers += table.numbers.tolist()
            if matcher.names:
                with suppress(DataError):  # Only the decimal mark is wanted here.
                    matcher.values(table)
        positions = [table.find(name, names) for name in names]
    separator = table.separator or ","
    decimal = matcher.mark or ("," if separator == ";" else ".")
    return Sheet(list(table.names), cells, numbers, positions, separator, decimal)


def read_examples(
    content: bytes, schema: Schema, target_schema: TargetSchema, max_rows: int | None = None
) -> Examples:
    """Labelled rows as JSON would give them, with the file's other columns as further keys.

    The label is in the target's column or in `label`. The id is in `example_id`, as an export
    has it, and the source in `example_source` or `source`; both may be absent.
    """
    reader = LabelledReader(_unencoded(schema), target_schema, _OPTIONS)
    names = schema.names
    used = set(map(name_key, [*names, *target_schema.targets]))
    examples = Examples([], [], [], [], [])
    with naming(_NAME):
        for table in _tables(content, [*names, *target_schema.targets, "label"], max_rows):
            if "label" not in names:
                table = table.standing_in("label", target_schema.targets[0])
            rows = _as_written(table, schema, reader.inputs)
            examples.labels.extend(_labels(table, reader))
            source, taught_at = table.export_columns()
            for listed, name in ((examples.ids, ID_COLUMN), (examples.sources, source)):
                texts = None if name_key(name) in used else verbatim(table, name)
                listed.extend([None] * len(table) if texts is None else (t or None for t in texts))
            if not schema.pictures:
                own = used | set(map(name_key, [ID_COLUMN, source, taught_at]))
                _add_others(rows, table, own, schema.reference)
            examples.rows.extend(rows)
            examples.numbers.extend(table.numbers.tolist())
    return examples


def read_outcomes(
    content: bytes | Table, schema: Schema, target_schema: TargetSchema, max_rows: int | None = None
) -> tuple[dict[str, list[Any]], list[int]]:
    """Columns under the keys that outcomes have in JSON, and each row's number in the file.

    The label and the reference may also be in the model's own columns for them.
    """
    reader = LabelledReader(Schema(), target_schema, _OPTIONS)
    sources = {
        "prediction": ["prediction"],
        "reference": ["reference", *filter(None, [schema.reference])],
        "predicted_before": ["predicted_before"],
    }
    expected = [*sources, *sources["reference"], *target_schema.targets, "label"]
    columns: dict[str, list[Any]] = {key: [] for key in [*sources, "label"]}
    numbers: list[int] = []
    tables = [content] if isinstance(content, Table) else _tables(content, expected, max_rows)
    with naming("the body"):
        for table in tables:
            table = table.standing_in("label", target_schema.targets[0])
            found = {
                key: next((cells for n in names if (cells := verbatim(table, n)) is not None), None)
                for key, names in sources.items()
            }
            if found["prediction"] is None and found["reference"] is None:
                wanted = " or ".join(map(quoted, [*sources["reference"], "prediction"]))
                raise DataError(f"it needs a column {wanted}, to say whose outcomes these are")
            for key, cells in found.items():
                columns[key] += [None] * len(table) if cells is None else cells.tolist()
            columns["label"] += _labels(table, reader)
            numbers += table.numbers.tolist()
    return columns, numbers


def _tables(content: bytes, names: list[str], max_rows: int | None) -> Iterator[Table]:
    return read_tables(MemoryFile(_NAME, content, max_rows), _OPTIONS, names, lambda _: None)


def _unencoded(schema: Schema) -> Schema:
    return schema.with_columns(c.column for c in schema.codecs if not c.encoded and not c.bare)


def _as_written(table: Table, schema: Schema, matcher: Matcher) -> list[Any]:
    """An unseen category keeps its text, since the next version of the model may learn it."""
    if schema.image:
        return schema.rows(matcher.values(table))
    names = schema.names
    cells = dict(zip(names, table.pick(names), strict=True))
    columns = {name: each.tolist() for name, each in cells.items()}
    if schema.pictures:
        return list(columns[names[0]])
    for codec, values in matcher.schema.by_column(matcher.values(table)) if matcher.names else ():
        name = codec.column.name
        columns[name] = codec.write_column(values)
        for row in np.flatnonzero(values <= UNSEEN) if not codec.ordered else ():
            columns[name][row] = text_of(cells[name][row])
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _add_others(rows: list[Any], table: Table, used: set[str], reference: str | None) -> None:
    """The column of references gets its trained name, however the file spells it."""
    for name, cells in zip(table.names, table.columns, strict=True):
        if reference and name_key(name) == name_key(reference):
            name = reference
        if name_key(name) not in used and (name == reference or name not in table.index):
            for row, cell in zip(rows, cells.tolist(), strict=True):
                if cell:
                    row[name] = cell


def _labels(table: Table, reader: LabelledReader) -> list[Any]:
    targets = reader.target_schema.targets
    if reader.target_schema.task == "classification":
        labels: list[Any] = list(map(text_of, table.pick(targets)[0]))
        absent = [row for row, label in enumerate(labels) if not label]
    else:
        numbers = reader.labels(table)
        labels = (numbers[:, 0] if len(targets) == 1 else numbers).tolist()
        absent = np.flatnonzero(np.isnan(numbers).any(axis=1)).tolist()
    if absent:
        raise table.error(absent[0], None, "the label is missing")
    return labels
