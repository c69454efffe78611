"""Reading a file by columns that are already decided: as values, or as a labelled dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.columns import UNSEEN, Column
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.codecs.category import meaning
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.matching import Matcher, pictures_in
from softwood.data.files.opening import Source, naming, read_tables
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.table import LABELS, Table, numbering
from softwood.errors import DataError, quoted
from softwood.labels import MAX_TARGET, TargetSchema, known_label
from softwood.references import fingerprints, read_references
from softwood.schema import Schema

_EMBEDDED_TEXTS, _EMBEDDED_PHOTOS = 2048, 128  # at a time, so that progress can be shown


def read_values(
    source: Source, schema: Schema, options: FileOptions, note: Note, as_text: bool = False
) -> Iterator[tuple[Table, Floats]]:
    """Each of the file's tables with its values, so that memory does not grow with the file.

    `as_text` keeps the tables' numbers as they were written, at some cost in speed.
    """
    matcher, strange = Matcher(options), _StrangeCounts(schema)
    with naming(source):
        numeric = {} if as_text else matcher.numeric
        for table in _in_slices(_tables(source, schema.names, options, note, numeric), schema):
            values = matcher.values(table, schema)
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
    """The rows that have a target, table by table. New labels come after the known classes."""
    reader = LabelledReader(schema, target_schema, options, SideColumns(weight))
    strange = _StrangeCounts(schema)
    with naming(source):
        names = [*schema.names, *target_schema.targets]
        tables = _tables(source, names, options, note, reader.matcher.numeric)
        for table, part in reader.parts(tables, note):
            strange.add(table, part.values)
            yield table, part
        require_rows(reader.rows, reader.weight)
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
        raise DataError(f"{source}: none of its labels is one of the model's classes")
    return data


def require_rows(rows: int, weight: float) -> None:
    if not rows:
        raise DataError("it has no row with a target")
    if not weight:
        raise DataError("every row's weight is 0")


@dataclass
class SideColumns:
    """The columns that say how rows count and how they are split. An export may lack them."""

    weight: str | None = None
    group: str | None = None
    time: Column | None = None
    _groups: dict[object, int] = field(default_factory=dict)

    def groups(self, table: Table) -> Ints | None:
        """Numbers that hold across files. A row without a group is a group by itself."""
        if self.group is None:
            return None
        cells = [None] * len(table) if _lacks(table, self.group) else table.pick([self.group])[0]
        keys = (meaning(text) if text else object() for text in map(text_of, cells))
        known = self._groups
        return np.fromiter((known.setdefault(key, len(known)) for key in keys), np.int64)


class LabelledReader:
    """Reads the tables of one file. A label that is no class yet is appended to `target_schema`."""

    def __init__(
        self,
        schema: Schema,
        target_schema: TargetSchema,
        options: FileOptions,
        side: SideColumns | None = None,
    ) -> None:
        self.schema, self.target_schema, self.matcher = schema, target_schema, Matcher(options)
        self._options, self._side = options, side or SideColumns()
        kind = "category" if target_schema.task == "classification" else "number"
        categories = tuple(map(text_of, target_schema.classes))
        self._targets = Schema(
            tuple(Column(name=n, type=kind, categories=categories) for n in target_schema.targets)
        )
        self.rows, self.weight = 0, 0.0
        """Of the rows so far that have a target."""
        self._dropped: Counter[str] = Counter()

    def parts(self, tables: Iterable[Table], note: Note) -> Iterator[tuple[Table, Dataset]]:
        """The rows of each table that have a target, as cells and as a dataset."""
        dropped = 0
        for table in _in_slices(tables, self.schema):
            if table.pictures:  # An array or a folder has no place for the target's name.
                table = table.standing_in(LABELS, self.target_schema.targets[0])
            values, labels = self.matcher.values(table, self.schema), self.labels(table)
            labelled = ~np.isnan(labels.sum(axis=1))
            if not labelled.all():
                dropped += int((~labelled).sum())
                table, values, labels = table.take(labelled), values[labelled], labels[labelled]
            part = self._dataset(table, values, labels)
            self.rows, self.weight = self.rows + len(part), self.weight + part.weight
            yield table, part
        if dropped:
            note(f"Dropped {dropped:,} {'row' if dropped == 1 else 'rows'} without a target.")
        for word, rows in self._dropped.items():
            note(
                f"In {rows:,} of them the target is {quoted(word)}, which was read as missing. "
                f"If it is a class, give --not-missing {quoted(word)}."
            )

    def labels(self, table: Table) -> Floats:
        """(rows, targets) values or class positions; NaN where a row has none."""
        targets = self.target_schema.targets
        cells, *_ = map(table.labels, targets)
        labels = self.matcher.values(table, self._targets)
        if self.target_schema.task == "regression":
            for row, at in np.argwhere(np.abs(labels) > MAX_TARGET)[:1].tolist():
                raise table.error(row, targets[at], "the target is beyond 1e30")
            return labels
        for row in np.flatnonzero(np.isnan(labels[:, 0])):
            if (word := text_of(cells[row])) and word not in self._options.missing:
                if table.typed or table.exported or word in self._options.not_missing:
                    labels[row] = UNSEEN
                elif word.casefold() in MISSING_WORDS:
                    self._dropped[word] += 1
        positions = {label: at for at, label in enumerate(self.target_schema.classes)}
        as_class = cache(partial(known_label, classes=self.target_schema.classes))
        for row in np.flatnonzero(labels <= UNSEEN):
            labels[row] = positions.setdefault(as_class(cells[row]), len(positions))
        self.target_schema = replace(self.target_schema, classes=tuple(positions))
        return labels

    def _dataset(self, table: Table, values: Floats, labels: Floats) -> Dataset:
        weight, time, weights = self._side.weight, self._side.time, None
        if weight and not _lacks(table, weight):
            weights = self.matcher.column(table, Column(name=weight, type="number"))
            for row in np.flatnonzero(~(weights >= 0))[:1]:
                raise table.error(row, weight, "a weight must be a number, 0 or more")
        classified = self.target_schema.task == "classification"
        return Dataset(
            self.schema,
            self.target_schema,
            values,
            labels[:, 0].astype(np.int64) if classified else labels,
            weights=weights,
            ids=verbatim(table, ID_COLUMN),
            groups=self._side.groups(table),
            times=self.matcher.column(table, time)
            if time and not _lacks(table, time.name)
            else None,
            cells=self._encoded_cells(table),
            references=self._references(table),
        )

    def _references(self, table: Table) -> Ints | None:
        if not (column := self.schema.reference) or (at := table.find(column)) is None:
            return None
        with numbering(table.numbers):
            return fingerprints(read_references(table.columns[at]), self.target_schema)

    def _encoded_cells(self, table: Table) -> dict[str, Array]:
        names = [codec.column.name for codec in self.schema.codecs if codec.encoded]
        if names and self.schema.pictures:
            return {names[0]: np.fromiter(pictures_in(table, self.schema), object, len(table))}
        return dict(zip(names, table.pick(names), strict=True))


def verbatim(table: Table, name: str) -> Array | None:
    """A column's text just as it was written, as ids need, if the table has the column."""
    if (at := table.find(name)) is None:
        return None
    texts = (cell if type(cell) is str else text_of(cell) for cell in table.columns[at])
    return np.fromiter(texts, object, len(table))


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One dataset, with the classes of the last part, which include those of the others."""
    if len(parts) == 1:
        return parts[0]
    extras: dict[str, Any] = {}
    defaults = {"weights": 1.0, "ids": "", "groups": 0, "times": np.nan, "references": 0}
    for name, default in defaults.items():
        arrays = [(getattr(part, name), len(part)) for part in parts]
        if any(array is not None for array, _ in arrays):
            filled = [np.full(rows, default) if array is None else array for array, rows in arrays]
            extras[name] = np.concatenate(filled)
    return replace(
        parts[-1],
        values=np.concatenate([part.values for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        cells={
            name: np.concatenate([part.cells[name].astype(object) for part in parts])
            for name in parts[-1].cells
        },
        **extras,
    )


def _lacks(table: Table, name: str) -> bool:
    return table.exported and table.find(name) is None


def _tables(
    source: Source, names: list[str], options: FileOptions, note: Note, numeric: Mapping[str, str]
) -> Iterator[Table]:
    """With `--no-header`, the file's columns are `names` in that order."""
    # A model that was trained without a header has positions for names already.
    numbered = all(name.removeprefix("column").isdecimal() for name in names)
    for table in read_tables(source, options, names, note, numeric):
        if options.header is False and not numbered and not table.typed:
            table = replace(table, names=[*names, *table.names[len(names) :]][: len(table.names)])
        yield table


def _in_slices(tables: Iterable[Table], schema: Schema) -> Iterator[Table]:
    """The tables, cut smaller if an encoder has to read them."""
    size, done = _EMBEDDED_PHOTOS if schema.pictures else _EMBEDDED_TEXTS, 0.0
    for table in tables:
        if not schema.encoded:
            yield table
            continue
        edges = [table.span.start, *table.numbers[size::size].tolist(), table.span.stop]
        for at, progress in enumerate(np.linspace(done, table.progress, len(edges))[1:].tolist()):
            some = table.take(slice(at * size, (at + 1) * size))
            yield replace(some, span=range(edges[at], edges[at + 1]), progress=progress)
        done = table.progress


class _StrangeCounts:
    """How many of each column's cells are unlike training's, and the first of them."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._counts: Counter[tuple[int, str]] = Counter()  # by column and what is strange
        self._first: dict[tuple[int, str], str] = {}

    def add(self, table: Table, values: Floats) -> None:
        schema = self._schema
        if schema.bounds.hold(values):
            return
        strange = schema.bounds.strange(values)
        for at in np.flatnonzero(strange.any(axis=0)).tolist():
            codec, rows = schema.codecs[at], np.flatnonzero(strange[:, at])
            gaps = np.isnan(values[rows, schema.slots[at].start])
            for what, some in (codec.strange, rows[~gaps]), ("no value", rows[gaps]):
                self._counts[at, what] += len(some)
                if len(some) and (at, what) not in self._first:
                    row = some[0]
                    cell = None if schema.pictures else table.pick([codec.column.name])[0][row]
                    message = schema.bounds.message(values[row], at, cell)
                    self._first[at, what] = f"In row {table.numbers[row]}: {message}"

    def report(self, note: Note) -> None:
        for (at, what), first in sorted(self._first.items()):
            name, count = self._schema.codecs[at].column.name, self._counts[at, what]
            rows = "1 row has" if count == 1 else f"{count:,} rows have"
            note(f"Column {quoted(name)}: {rows} {what}. {first}")
