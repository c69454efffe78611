"""A file that comes after training, read by the model's own columns."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.data.files.labelled import LabelledReader, SideColumns, joined
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import Note, Source, naming, read_tables
from softwood.data.files.options import FileOptions
from softwood.data.files.table import Table
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema
from softwood.schema import Schema


def read_values(
    source: Source, schema: Schema, options: FileOptions, note: Note, as_text: bool = False
) -> Iterator[tuple[Table, Floats]]:
    """Each of the file's tables with its values, so that memory does not grow with the file.

    `as_text` keeps the tables' numbers as they were written, at some cost in speed.
    """
    matcher, strange = Matcher(schema, options), _Strange(schema)
    with naming(source):
        numeric = () if as_text else matcher.numeric
        for table in matcher.in_slices(_tables(source, matcher.names, options, note, numeric)):
            values = matcher.values(table)
            strange.add(table, values)
            yield table, values
    strange.report(note)


def labelled_parts(
    source: Source,
    schema: Schema,
    target_schema: TargetSchema,
    options: FileOptions,
    note: Note,
    weight: str | None = None,
) -> Iterator[tuple[Table, Dataset]]:
    """Each table with its rows that have a target. New labels come after the known classes."""
    reader = LabelledReader(schema, target_schema, options, SideColumns(weight))
    strange = _Strange(schema)
    with naming(source):
        names = [*reader.inputs.names, *target_schema.targets]
        tables = _tables(source, names, options, note, reader.inputs.numeric)
        for table, part in reader.parts(tables, note):
            strange.add(table, part.values)
            yield table, part
        reader.require_rows()
    strange.report(note)
    if new := reader.target_schema.classes[len(target_schema.classes) :]:
        note(f"Labels that training never saw: {len(new):,}, such as {quoted(new[0])}.")


def read_labelled(
    source: Source,
    schema: Schema,
    target_schema: TargetSchema,
    options: FileOptions,
    note: Note,
    weight: str | None = None,
) -> Dataset:
    """All of `labelled_parts` as one."""
    parts = labelled_parts(source, schema, target_schema, options, note, weight)
    return joined([part for _, part in parts])


def read_known(
    source: Source,
    schema: Schema,
    target_schema: TargetSchema,
    options: FileOptions,
    note: Note,
    weight: str | None = None,
) -> Dataset:
    """Only the rows of the known classes, since no fitting can help with the others."""
    data = read_labelled(source, schema, target_schema, options, note, weight)
    if data.target_schema.classes != target_schema.classes:
        data = replace(
            data.take(np.flatnonzero(data.labels < target_schema.width)),
            target_schema=target_schema,
        )
    if not len(data):
        raise DataError(f"{source!s}: none of its labels is one of the model's classes")
    return data


def _tables(
    source: Source, names: list[str], options: FileOptions, note: Note, numeric: Collection[str]
) -> Iterator[Table]:
    """With `--no-header`, the file's columns are `names` in that order."""
    # A model that was trained without a header has positions for names already.
    numbered = all(name.removeprefix("column").isdecimal() for name in names)
    for table in read_tables(source, options, names, note, numeric):
        if options.header is False and not numbered and not table.typed:
            renamed = [*names, *table.names[len(names) :]][: len(table.names)]
            yield replace(table, names=renamed)
        else:
            yield table


class _Strange:
    """How many of each column's cells are unlike training's, and the first of them."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._rows = schema, 0
        self._counts = np.zeros(len(schema.codecs), dtype=np.int64)
        self._first: dict[int, str] = {}

    def add(self, table: Table, values: Floats) -> None:
        """`values` may be those of only some of the table's rows."""
        schema, before, whole = self._schema, self._rows, len(values) == len(table)
        self._rows += len(table)
        if schema.bounds.hold(values):
            return
        strange = schema.bounds.strange(values)
        self._counts += strange.sum(axis=0)
        names = [column.name for column in schema.columns]
        cells = table.pick(names) if whole and not schema.pictures else None
        for at in set(np.flatnonzero(strange.any(axis=0)).tolist()) - set(self._first):
            row = int(strange[:, at].argmax())
            message = schema.bounds.message(values[row], at, cells[at][row] if cells else None)
            self._first[at] = f"row {before + row + 1}: {message}" if whole else f"one: {message}"

    def report(self, note: Note) -> None:
        for at, first in sorted(self._first.items()):
            codec, count = self._schema.codecs[at], int(self._counts[at])
            rows = "1 row has" if count == 1 else f"{count:,} rows have"
            note(f"Column {quoted(codec.column.name)}: {rows} {codec.strange}. In {first}")
