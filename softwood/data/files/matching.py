"""A file's cells as values, read by the trained columns and by how the file writes them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column
from softwood.data.cells import NO_NUMBER_WORDS
from softwood.data.files.options import FileOptions
from softwood.data.files.table import Table, name_key, named_twice, numbering
from softwood.data.images import pixels_of
from softwood.data.numbers import AmbiguousNumberError, fits, read_number, readings
from softwood.data.times import moment_of, read_moment, seconds_of
from softwood.errors import CellError, DataError, quoted
from softwood.schema import Schema

FEW = 0.1
"""Words in at most this share of a column's cells are strays among its numbers or dates."""
DECIMAL_ADVICE = "give --decimal . if the file has decimal points, or --decimal , if commas"
_DATE_ADVICE = "settle it with --dates day-first or --dates month-first"

_DAYS = [
    *(
        f"{a}{s}{b}{s}{y}"
        for y in ("%Y", "%y")
        for s in "/.-"
        for a, b in [("%d", "%m"), ("%m", "%d")]
    ),
    *(f"%Y{s}%m{s}%d" for s in "/.-"),
    *(f"%d{s}{m}{s}{y}" for y in ("%Y", "%y") for s in " -" for m in ("%b", "%B")),
    *(f"{m} %d{comma} %Y" for m in ("%b", "%B") for comma in (",", "")),
    "%Y-%m",
]
_TIMES = ["%H:%M", "%H:%M:%S", "%H.%M.%S", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DAYS, *_TIMES, *(f"{day} {time}" for day in _DAYS for time in _TIMES)]
_WORDS = re.compile(r"[\w\s%]+")
_PUNCTUATION = {form: _WORDS.sub("", form) for form in _FORMATS}
_DATE_LIKE = re.compile(r"(?=.*\d)[\w,+]+(?:[-/.: ]+[\w,+]+){1,8}")


def is_few(some: int, cells: int) -> bool:
    """Whether this many of a column's cells are strays among the rest."""
    return some <= FEW * cells or some <= 2 < cells - some


def decimal_mark(counts: Mapping[str, int], cells: int, separator: str | None) -> str | None:
    """The mark that a column's texts show, by those that are a number with only one of the two.

    A few commas show nothing, unless the file avoids commas between its fields.
    """
    shown: Counter[str | None] = Counter()
    commas = any("," in text for text in counts)
    for text, count in counts.items():
        if (mark := _only_mark(text)) and not commas:
            return mark
        shown[mark] += count
    if shown[","] > shown["."] and not (separator in (",", None) and is_few(shown[","], cells)):
        return ","
    return "." if shown["."] else None


def common_mark(marks: Iterable[str | None]) -> str | None:
    """A file's decimal mark, from those of its columns."""
    return min(filter(None, marks), default=None)  # the comma, if any column shows it


def stray_commas(counts: Mapping[str, int], cells: int) -> dict[str, int]:
    """In a column without decimal commas, the few texts such as 2,2 that would need one."""
    strays = {text: n for text, n in counts.items() if "," in text and _only_mark(text) == ","}
    return strays if is_few(sum(strays.values()), cells) else {}


def _only_mark(text: str) -> str | None:
    marks = list(readings(text)) if "," in text or "." in text else []
    return marks[0] if len(marks) == 1 else None


def doubts_points(texts: Iterable[str], separator: str | None, whole: bool = False) -> bool:
    """Whether a column's 7.688 may mean 7688.

    Spreadsheets use semicolons where the comma is the decimal mark. In a file with tabs or bars,
    it takes whole numbers beside it, or a column that was trained on `whole` ones.
    """
    if separator in (",", None):
        return False
    return separator == ";" or whole or any(text.removeprefix("-").isdecimal() for text in texts)


def date_format(
    column: str, texts: Collection[str], order: str | None, usual: str | None = None
) -> str | None:
    """The format that reads the most of a column's texts, apart from any in ISO 8601.

    Between day first and month first, `order` decides, and then `usual`, the trained format.
    """
    others = [text for text in texts if math.isnan(date_in(text, None))]
    hopeful = list(islice(filter(_DATE_LIKE.fullmatch, others), 5))
    # Trying a format is slow, so all are tried on a few texts and only the survivors on all.
    formats = [each for each in _FORMATS if any(_reads(text, each) for text in hopeful)]
    counts = {each: sum(_reads(text, each) for text in others) for each in formats}
    best = [each for each in formats if counts[each] == max(counts.values())]
    if order is not None:
        first = "%d" if order == "day-first" else "%m"
        best = [each for each in best if each.startswith(first)] or best
    if usual in best or not best:
        return usual
    for text in others:
        if len({date_in(text, each) for each in best if _reads(text, each)}) > 1:
            problem = f"the date {quoted(text)} can be read in two ways"
            raise DataError(f"column {quoted(column)}: {problem}; {_DATE_ADVICE}")
    return best[0]


def date_in(text: str, form: str | None) -> float:
    """Seconds for text in this format or in ISO 8601, or else NaN."""
    for each in dict.fromkeys([None, form]):
        with suppress(ValueError):
            return seconds_of(read_moment(text, each))
    return math.nan


def _reads(text: str, form: str) -> bool:
    """Comparing the punctuation first saves most calls of `strptime`, which is slow."""
    alike = _WORDS.sub("", text) == _PUNCTUATION[form]
    return alike and not math.isnan(date_in(text, form))


class Matcher:
    """Reads the tables of one file in turn, and remembers how that file writes things.

    Codecs read a cell by itself. What only a whole file can show, its decimal mark and the order
    of its dates, is settled here first.
    """

    def __init__(self, options: FileOptions) -> None:
        self.numeric: dict[str, str] = {}
        """For `read_tables`: the Arrow type in which a number column needs no look at its text."""
        self.mark: str | None = options.decimal
        """The file's decimal mark, once it is known."""
        self._options, self._asked = options, options.decimal
        self._formats: dict[str, str | None] = {}

    def values(self, table: Table, schema: Schema) -> Floats:
        options = self._options
        if options.missing or options.not_missing:
            schema = schema.with_columns(_marked(each, options) for each in schema.columns)
        if options.time_zone:
            schema = schema.in_time_zone(options.time_zone)
        with numbering(table.numbers):
            rows = pictures_in(table, schema) if schema.pictures else self._cells(table, schema)
            return schema.parse(rows)

    def column(self, table: Table, column: Column) -> Floats:
        """(rows,): the values of one column that is not the model's, such as the weights."""
        return self.values(table, Schema((column,)))[:, 0]

    def _cells(self, table: Table, schema: Schema) -> dict[str, Array]:
        if table.pictures and schema.names[0] not in table.names[1:]:  # not their labels
            raise DataError("it holds pictures, but the model takes a table")
        cells = dict(zip(schema.names, table.pick(schema.names), strict=True))
        if numbers := [column for column in schema.columns if column.type == "number"]:
            self._read_numbers(numbers, cells, table)
        repeated = set(map(name_key, table.repeated))
        for column in schema.columns:
            # A model that was trained on a data frame knows the repeats by pandas' names.
            known = column.repeated or f"{column.name}.1" in cells
            if repeated and not known and name_key(column.name) in repeated:
                raise named_twice(column.name)
            if column.type == "date":
                cells[column.name] = self._dates(column, cells[column.name], table)
        return cells

    def _read_numbers(self, numbers: list[Column], cells: dict[str, Array], table: Table) -> None:
        """Replace the text of these columns by numbers."""
        plain = {column.name: plain_numbers(cells[column.name]) for column in numbers}
        # An export has decimal points, however the file that it joins is written.
        if table.exported and table.separator in (",", None):
            self.mark, self._asked = ".", None
        doubted = table.separator not in (",", None) or any(
            each.decimal == ","
            or (each.whole and _has_fractions(cells[each.name], plain[each.name]))
            for each in numbers
        )
        if not self.mark and (doubted or any(each is None for each in plain.values())):
            shown = (decimal_mark(_texts(cells[n]), len(table), table.separator) for n in plain)
            self.mark = common_mark(shown)
        points = self.mark == "." or not (self.mark or doubted)  # whether 3.750 is what it seems
        for column in numbers:
            read = plain[column.name]
            if read is None or not points or column.decimal == ",":
                read = self._numbers(column, cells[column.name], table.separator)
            cells[column.name] = read
            self.numeric[column.name] = "float64" if points else "int64"

    def _numbers(self, column: Column, cells: Array, separator: str | None) -> Array:
        texts = _texts(cells, column)
        mark = self._asked or decimal_mark(texts, len(cells), separator) or self.mark
        strays = {} if "," in (mark, column.decimal) else stray_commas(texts, len(cells))
        doubt = doubts_points(texts, separator, column.whole)

        def refusal(text: str, problem: str) -> CellError:
            row = next(at for at, cell in enumerate(cells) if str(cell).strip() == text)
            return CellError(row, column.name, problem)

        read: dict[str, object] = {}
        for text in texts:
            if text in strays:
                advice = "correct it, or give --decimal , if the file has decimal commas"
                raise refusal(text, f"{quoted(text)} is not a number; {advice}")
            try:
                if column.whole and not (mark or doubt or column.decimal == ","):
                    _refuse_thousands(text, column)
                if (number := read_number(text, column, mark, doubt_point=doubt)) is not None:
                    read[text] = number
            except AmbiguousNumberError as error:
                raise refusal(text, f"{error}; {DECIMAL_ADVICE}") from None
        return _replaced(cells, read)

    def _dates(self, column: Column, cells: Array, table: Table) -> Array:
        texts = [text for text in _texts(cells, column) if math.isnan(date_in(text, None))]
        if not texts:
            return cells
        earlier = self._formats.get(column.name)
        form = date_format(column.name, texts, self._options.dates, earlier or column.date_format)
        if earlier and form and {earlier[:2], form[:2]} == {"%d", "%m"}:
            raise DataError(
                f"column {quoted(column.name)}: the dates from row {table.numbers[0]} on show that "
                f"those before were misread; {_DATE_ADVICE}"
            )
        self._formats[column.name] = form
        seconds = {text: date_in(text, form) for text in texts}
        return _replaced(cells, {t: moment_of(s) for t, s in seconds.items() if not math.isnan(s)})


def pictures_in(table: Table, schema: Schema) -> Array:
    """The rows of a model that takes pictures."""
    image, size = schema.image, schema.width
    if table.pictures:
        return pixels_of(table.columns[0], image) if image else table.columns[0]
    if (at := table.find(schema.codecs[0].column.name)) is not None:
        return table.columns[at]
    if not image or list(table.names[:size]) != [f"x{at}" for at in range(size)]:
        raise DataError("the model takes pictures: a file, a folder or an .npz array of them")
    return np.column_stack(table.columns[:size])


def plain_numbers(cells: Array) -> Floats | None:
    """The cells as numbers, if each is plainly one or is empty."""
    if cells.dtype.kind in "mM":
        return None
    try:
        filled = np.where(cells == "", "nan", cells) if cells.dtype == object else cells
        return np.asarray(filled, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        return None


def _has_fractions(cells: Array, plain: Floats | None) -> bool:
    return cells.dtype == object and plain is not None and bool((np.modf(plain)[0] > 0).any())


def _refuse_thousands(text: str, column: Column) -> None:
    """A program's 7.688 is a fraction, but a German sheet writes 7688 so, even between commas."""
    if "." in text and len(found := readings(text)) == 2:
        point, comma = found.values()
        if point != comma and fits(comma, column):
            raise AmbiguousNumberError(text, point, comma)


def _marked(column: Column, options: FileOptions) -> Column:
    markers = [each for each in column.missing if each not in options.not_missing]
    missing = (*(markers if column.categories else column.missing), *options.missing)
    return column.model_copy(update={"missing": missing})


def _texts(cells: Array, column: Column | None = None) -> Counter[str]:
    """The cells that are text, without those that are gaps in `column`."""
    texts: Counter[str] = Counter()
    for cell, count in Counter(cells.tolist() if cells.dtype == object else ()).items():
        if isinstance(cell, str):
            text = cell.strip()
            if not column or not (text in column.missing or text.casefold() in NO_NUMBER_WORDS):
                texts[text] += count
    return texts


def _replaced(cells: Array, read: Mapping[str, object]) -> Array:
    """What was not read stays, for the codec to take as missing or to report."""
    if not read:
        return cells
    found = (read.get(cell.strip(), cell) if isinstance(cell, str) else cell for cell in cells)
    return np.fromiter(found, object, len(cells))
