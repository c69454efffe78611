"""A file's cells as values, by columns that are already decided. Nothing is guessed again."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import UNSEEN, Column
from softwood.dataset import ID_COLUMN
from softwood.errors import CellError, DataError, nearest, quoted
from softwood.files.formats.pictures import holds_pictures, pixels_of
from softwood.files.notation import date_format, decimal_mark, spelled_date, spelled_number
from softwood.files.options import FileOptions
from softwood.files.table import Table, numbered_names
from softwood.inputs.cells import NO_NUMBER_WORDS
from softwood.schema import Schema


class Matcher:
    """Reads the tables of one file in turn, and remembers how that file spells things."""

    def __init__(self, schema: Schema, options: FileOptions) -> None:
        columns = [
            column.model_copy(update={"missing": (*column.missing, *options.missing)})
            for column in schema.columns
        ]
        self.schema = Schema(tuple(columns), schema.image) if options.missing else schema
        self.names = [column.name for column in schema.columns]
        self.rows = 0
        self.unseen = np.zeros(len(columns), dtype=np.int64)
        """How many cells of each column held a category that training never saw."""
        self.numeric: set[str] = set()
        """Number columns whose text is not needed, once the file has shown no decimal comma."""
        self.mark: str | None = options.decimal
        """The file's decimal mark, once it is known."""
        self._options, self._asked = options, options.decimal
        self._formats = {column.name: column.date_format for column in columns}

    def values(self, table: Table) -> Floats:
        with self._counting_from_the_top():
            values = self._pictures(table) if self.schema.image else self._cells(table)
        self.rows += len(values)
        return values

    def _pictures(self, table: Table) -> Floats:
        assert self.schema.image
        if holds_pictures(table):
            return self.schema.parse(pixels_of(table.columns[0], self.schema.image))
        size = self.schema.width
        if list(table.names[:size]) != [f"x{at}" for at in range(size)]:
            raise DataError("the model takes pictures: PNG or JPEG files, or an .npz array of them")
        return self.schema.parse(np.column_stack(table.columns[:size]))

    def _cells(self, table: Table) -> Floats:
        if holds_pictures(table):
            raise DataError("it holds pictures, but the model takes a table")
        columns = self.schema.columns
        cells = pick(table, self.names)
        numeric = [at for at, column in enumerate(columns) if column.type == "number"]
        plain = {at: plain_numbers(cells[at]) for at in numeric}
        spelled = [at for at in numeric if plain[at] is None]
        commas = any(column.decimal == "," for column in columns)
        if exported := not self.rows and ID_COLUMN in table.names:
            # An export has decimal points, however the file that it joins is written.
            self.mark = self._asked = None
        if not self.mark and (spelled or commas or exported):
            shown = decimal_mark(text for at in spelled + numeric for text in _texts(cells[at]))
            self.mark = shown or ("." if exported else None)
        for at, column in enumerate(columns):
            if column.type == "date":
                cells[at] = self._dates(column, cells[at])
            elif at in spelled or (at in plain and "," in (self.mark, column.decimal)):
                cells[at] = self._numbers(column, cells[at])  # 3.750 may be thousands here
            elif (numbers := plain.get(at)) is not None:
                cells[at] = numbers
        if not self.rows and not commas and self.mark != ",":
            self.numeric.update(self.names[at] for at in numeric)
        values = self.schema.parse(dict(zip(self.names, cells, strict=True)))
        categories = [at for at, column in enumerate(columns) if column.type == "category"]
        self.unseen[categories] += (values[:, categories] == UNSEEN).sum(axis=0)
        return values

    def _numbers(self, column: Column, cells: Array) -> Array:
        texts = _texts(cells)
        trained = "," if column.decimal == "," else None
        mark = self._asked or decimal_mark(texts) or self.mark or trained
        read: dict[object, float] = {}
        for text in texts:
            try:
                number = math.nan if is_missing(text, column) else spelled_number(text, mark)
            except ValueError as error:
                row = next(at for at, cell in enumerate(cells) if str(cell).strip() == text)
                raise CellError(row, column.name, str(error)) from None
            if number is not None:
                read[text] = number
        return _replaced(cells, read)

    def _dates(self, column: Column, cells: Array) -> Array:
        texts = [text for text in _texts(cells) if not is_missing(text, column)]
        try:
            form = date_format(texts, self._options.dates, self._formats[column.name])
        except DataError as error:
            raise DataError(f"column {quoted(column.name)}: {error}") from None
        self._formats[column.name] = form
        seconds = {text: spelled_date(text, form) for text in texts}
        read: dict[object, object] = {
            text: str(np.datetime64(round(value * 1e6), "us"))
            for text, value in seconds.items()
            if not math.isnan(value)
        }
        return _replaced(cells, read)

    @contextmanager
    def _counting_from_the_top(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise CellError(self.rows + error.row, error.column, error.problem) from None


def is_missing(text: str, column: Column) -> bool:
    return text in column.missing or text.casefold() in NO_NUMBER_WORDS


def pick(table: Table, names: Sequence[str]) -> list[Array]:
    """The columns of these names. Raises DataError for the first that is absent."""
    exact = {name: at for at, name in enumerate(table.names)}
    distinct = len(exact) == len(table.names)
    picked = []
    for name in names:
        at = exact[name] if distinct and name in exact else table.find(name, names)
        if at is None:
            raise DataError(f"the column {quoted(name)} is missing{_hint(table, name, names)}")
        picked.append(table.columns[at])
    return picked


def _hint(table: Table, name: str, names: Sequence[str]) -> str:
    if list(table.names) == numbered_names(len(table.names)):
        return "; the file has no header, so add one, or give --no-header for the model's order"
    close = nearest(name, [each for each in table.names[:1000] if each not in names])
    return "" if close is None else f"; is {quoted(close)} meant to be it?"


def plain_numbers(cells: Array) -> Floats | None:
    """The cells as numbers, if each is plainly one or is empty."""
    try:
        filled = np.where(cells == "", "nan", cells) if cells.dtype == object else cells
        return np.asarray(filled, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        return None


def _texts(cells: Array) -> list[str]:
    distinct = dict.fromkeys(cells.tolist()) if cells.dtype == object else ()
    return [cell.strip() for cell in distinct if isinstance(cell, str)]


def _replaced(cells: Array, read: dict[object, float] | dict[object, object]) -> Array:
    """What was not read stays, for the parser to take as missing or to report."""
    if not read:
        return cells
    found = (read.get(cell.strip(), cell) if isinstance(cell, str) else cell for cell in cells)
    return np.fromiter(found, object, len(cells))
