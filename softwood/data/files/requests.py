"""CSV that comes in a request: as values, as the rows that JSON would give, or with its answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.columns import UNSEEN
from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN
from softwood.data.files.delimited import csv_cells, write_csv
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import MemoryFile, naming, read_tables
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import LabelledReader, verbatim
from softwood.data.files.table import Table, name_key
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema, decoded, typed
from softwood.schema import Schema

# A reply has no place for a note, so no row that holds anything may be left out.
_OPTIONS = FileOptions(totals=False)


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

    def scored(self, targets: Sequence[str], answers: Answers, notes: list[str]) -> bytes:
        """The sheet again, in its own separator and decimal mark, with rows' numbers and answers.

        Its empty rows stay where they were. `notes` has each row's warnings, or "".
        """
        added = {}
        for name, column in answers.columns(targets, probabilities=True).items():
            added[name] = csv_cells(column)
            if column.dtype.kind == "f" and self.decimal == ",":
                added[name] = [str(each).replace(".", ",") for each in added[name]]
        if any(notes):
            added["warning"] = notes

        def unused(name: str) -> str:
            return unused(f"{name}_new") if name in self.names else name

        header = [unused("row"), *self.names, *map(unused, added)]
        lines = zip(self.numbers, self.cells, *added.values(), strict=True)
        filled = {number: [number, *cells, *answer] for number, cells, *answer in lines}
        numbers = range(min(filled, default=0), max(filled, default=-1) + 1)
        empty = [None] * len(header)
        return write_csv(header, (filled.get(number, empty) for number in numbers), self.separator)


def read_rows(content: bytes, schema: Schema, max_rows: int | None = None) -> Floats:
    """The values of CSV text with a header, by the trained columns."""
    matcher = Matcher(_OPTIONS)
    with _as_request():
        tables = _tables(content, schema.names, max_rows)
        return np.concatenate([matcher.values(table, schema) for table in tables])


def read_cells(content: bytes, schema: Schema, max_rows: int | None = None) -> list[Any]:
    """The rows of CSV text as JSON would give them: checked, but with nothing embedded."""
    with _as_request():
        table = _whole(content, schema.names, max_rows)
        return _as_written(table, schema, Matcher(_OPTIONS), schema.names)


def read_sheet(content: bytes, schema: Schema, max_rows: int | None = None) -> Sheet:
    matcher, plain = Matcher(_OPTIONS), _unencoded(schema)
    with _as_request():
        table = _whole(content, schema.names, max_rows)
        positions = [table.find(name, schema.names) for name in schema.names]
    if plain.columns:
        with suppress(DataError):  # Only the decimal mark is wanted here.
            matcher.values(table, plain)
    cells = list(zip(*(column.tolist() for column in table.columns), strict=True))
    separator = table.separator or ","
    decimal = matcher.mark or ("," if separator == ";" else ".")
    return Sheet(list(table.names), cells, table.numbers.tolist(), positions, separator, decimal)


def read_examples(
    content: bytes, schema: Schema, target_schema: TargetSchema, max_rows: int | None = None
) -> Examples:
    """Labelled rows as JSON would give them, with the file's other columns as further keys.

    The label is in the target's column or in `label`. The id is in `example_id`, as an export
    has it, and the source in `example_source` or `source`; both may be absent.
    """
    reader = LabelledReader(schema, target_schema, _OPTIONS)
    used = [*schema.names, *target_schema.targets]
    with _as_request():
        table = _whole(content, [*used, "label"], max_rows)
        if "label" not in schema.names:
            table = table.standing_in("label", target_schema.targets[0])
        source, taught_at = table.export_columns()
        rows = _as_written(table, schema, reader.matcher, [*used, ID_COLUMN, source, taught_at])
        ids, sources = (
            _texts(table, [] if name_key(name) in map(name_key, used) else [name])
            for name in (ID_COLUMN, source)
        )
        return Examples(rows, _labels(table, reader), ids, sources, table.numbers.tolist())


def read_outcomes(
    content: bytes | Table, schema: Schema, target_schema: TargetSchema, max_rows: int | None = None
) -> tuple[dict[str, list[Any]], list[int]]:
    """Columns under the keys that outcomes have in JSON, and each row's number in the file.

    The label and the reference may also be in the model's own columns for them.
    """
    references = ["reference", *filter(None, [schema.reference])]
    keys = [*references, "prediction"]
    expected = [*keys, "predicted_before", *target_schema.targets, "label"]
    with _as_request("the body"):
        table = content if isinstance(content, Table) else _whole(content, expected, max_rows)
        if all(table.find(name) is None for name in keys):
            wanted = " or ".join(map(quoted, keys))
            raise DataError(f"it needs a column {wanted}, to say whose outcomes these are")
        table = table.standing_in("label", target_schema.targets[0])
        columns: dict[str, list[Any]] = {
            key: [text and text.strip() for text in _texts(table, [key])]
            for key in ("prediction", "predicted_before")
        }
        columns["reference"] = _texts(table, references)
        columns["label"] = _labels(table, LabelledReader(schema, target_schema, _OPTIONS))
    return columns, table.numbers.tolist()


@contextmanager
def _as_request(name: str = "the CSV body") -> Iterator[None]:
    """Names the body in errors, whose advice is written for the command line."""
    with naming(name):
        try:
            yield
        except DataError as error:
            if " --" not in str(error):
                raise
            raise DataError(
                f"{error}. A request takes no flags: mend the file, or send JSON"
            ) from None


def _tables(content: bytes, names: list[str], max_rows: int | None) -> Iterator[Table]:
    return read_tables(MemoryFile("body", content, max_rows), _OPTIONS, names, lambda _: None)


def _whole(content: bytes, names: list[str], max_rows: int | None) -> Table:
    tables = list(_tables(content, names, max_rows))
    columns = list(map(np.concatenate, zip(*(each.columns for each in tables), strict=True)))
    return replace(tables[0], columns=columns, numbers=np.concatenate([t.numbers for t in tables]))


def _texts(table: Table, names: list[str]) -> list[str | None]:
    """The first of these columns that the table has, as it was written."""
    found = (cells for name in names if (cells := verbatim(table, name)) is not None)
    return [text or None for text in next(found, [""] * len(table))]


def _unencoded(schema: Schema) -> Schema:
    return schema.with_columns(c.column for c in schema.codecs if not c.encoded and not c.bare)


def _as_written(table: Table, schema: Schema, matcher: Matcher, used: list[str]) -> list[Any]:
    """With the cells of other columns than the `used` ones as further keys."""
    if schema.image:
        return schema.rows(matcher.values(table, schema))
    cells = dict(zip(schema.names, table.pick(schema.names), strict=True))
    columns = {name: each.tolist() for name, each in cells.items()}
    if schema.pictures:
        return list(columns[schema.names[0]])
    plain = _unencoded(schema)
    for codec, values in plain.by_column(matcher.values(table, plain)) if plain.columns else ():
        name = codec.column.name
        columns[name] = codec.write_column(values)
        # An unseen category keeps its text, since the next version of the model may learn it.
        for row in np.flatnonzero(values <= UNSEEN) if not codec.ordered else ():
            columns[name][row] = text_of(cells[name][row])
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    reference, keys = schema.reference, set(map(name_key, used))
    for name, others in zip(table.names, table.columns, strict=True):
        if reference and name_key(name) == name_key(reference):
            name = reference  # however the file spells it
        if name_key(name) not in keys and (name == reference or name not in table.index):
            for at in np.flatnonzero(others.astype(bool)).tolist():
                rows[at][name] = others[at]
    return rows


def _labels(table: Table, reader: LabelledReader) -> list[Any]:
    """As `evaluate` reads them, so that NA is no class, and YES is not one beside yes."""
    classes = reader.target_schema.classes
    labels = reader.labels(table)
    for row in np.flatnonzero(np.isnan(labels).any(axis=1))[:1]:
        raise table.error(row, None, "the label is missing")
    # An export's labels were taught as they stand, and a new model has no classes to go by.
    if reader.target_schema.task == "classification" and (table.exported or not classes):
        return list(map(text_of, table.labels(reader.target_schema.targets[0])))
    found = decoded(labels, reader.target_schema)
    # Beside classes that are words, a new 1 or TRUE is of another type, just as it is in JSON.
    if classes and not table.typed and all(isinstance(c, str) and typed(c) == c for c in classes):
        return list(map(typed, found))
    return found
