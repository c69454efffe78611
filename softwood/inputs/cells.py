"""One cell as a user wrote it, to and from its value. See `Schema` for what values are."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from numbers import Real

import numpy as np

from softwood.columns import UNSEEN, Column
from softwood.errors import quoted
from softwood.inputs.numerals import read_number

Cell = str | int | float | None

MISSING_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"])
"""Missing in any column, in any letter case."""
NO_NUMBER_WORDS = MISSING_WORDS | {"none", "-", "--", ".", "\u2013", "\u2014"}
"""Missing among numbers and dates. Among categories, "None" and "-" are often real answers."""

EPOCH = datetime(1970, 1, 1)
DAY = 86_400.0
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


def text_of(cell: object) -> str:
    """A scalar as text, such that 7, 7.0 and "7" agree. Raises ValueError for any other cell."""
    if isinstance(cell, str):
        # macOS writes an accent as a second character, and it is the same text.
        return unicodedata.normalize("NFC", cell).strip()
    if cell is None:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating) and cell.is_integer() and -1e16 < cell < 1e16:
        return str(int(cell))
    if isinstance(cell, bytes):
        return cell.decode().strip()
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        raise ValueError(f"expected one value, not a {type(cell).__name__}")
    return str(cell)


def folded(text: str) -> str:
    """Text without the differences that saving a file again brings: case, spacing, "1.0"."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def is_missing(text: str, column: Column) -> bool:
    return text in column.missing or text.casefold() in NO_NUMBER_WORDS


def seconds_of(moment: datetime | date | time) -> float:
    """Seconds since 1970 on the clock as written, since the local hour is what carries meaning."""
    if isinstance(moment, time):
        moment = datetime.combine(EPOCH, moment)
    elif not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return (moment.replace(tzinfo=None) - EPOCH).total_seconds()


def read_date(text: str, date_format: str | None) -> float:
    """Seconds for text in a `strptime` format, or in ISO 8601 for None. Raises ValueError."""
    if date_format is None:
        is_time = text[2:3] == ":"
        return seconds_of(time.fromisoformat(text) if is_time else datetime.fromisoformat(text))
    moment = datetime.strptime(text, date_format)
    return seconds_of(moment if "%y" in date_format.lower() else moment.time())


class Categories(dict[object, float]):
    """A category's value by its cell. Known text is found at the speed of a dictionary."""

    def __init__(self, column: Column) -> None:
        super().__init__({text: float(code) for code, text in enumerate(column.categories)})
        self.column = column
        spellings = Counter(map(folded, column.categories))
        # Categories that differ only by case stay distinct, so neither claims a third spelling.
        self.loose = {
            folded(text): self[text] for text in column.categories if spellings[folded(text)] == 1
        }

    def __missing__(self, cell: object) -> float:
        # Nothing is remembered here: requests could otherwise grow the dictionary without end.
        text = text_of(cell)
        if text in self:
            return self[text]
        if (code := self.loose.get(folded(text))) is not None:
            return code
        return math.nan if is_missing(text, self.column) else UNSEEN


def cell_reader(column: Column) -> Callable[[object], float]:
    """The function from a cell to its value, which raises ValueError with the problem."""

    def number(cell: object) -> float:
        if isinstance(cell, Real | np.bool_):
            return float(cell)
        text = text_of(cell)
        if is_missing(text, column):
            return math.nan
        try:
            return float(text)
        except ValueError:
            value = read_number(text, ",") if column.decimal == "," else None
        if value is None:
            raise ValueError(f"{quoted(cell)} is not a number")
        return value

    def moment(cell: object) -> float:
        text = text_of(cell)
        if is_missing(text, column):
            return math.nan
        for date_format in (column.date_format, None):
            try:
                return read_date(text, date_format)
            except ValueError:
                continue
        example = cell_of(column.typical, column)
        raise ValueError(f"{quoted(cell)} is not a date or time such as {example}")

    if column.type == "category":
        return Categories(column).__getitem__
    return number if column.type == "number" else moment


def cell_of(value: float, column: Column) -> Cell:
    """A value in the user's terms. Missing values and unseen categories give None."""
    if math.isnan(value):
        return None
    if column.type == "category":
        return None if value == UNSEEN else column.categories[int(value)]
    if column.type == "number":
        return int(value) if value.is_integer() and abs(value) < 1e16 else value
    moment = EPOCH + timedelta(seconds=value)
    if 0 <= (column.low or 0) <= (column.high or 0) < DAY and 0 <= value < DAY:
        return moment.time().isoformat()
    return moment.isoformat().removesuffix("T00:00:00")
