"""The flags that say how to read a data file, and what training does with each column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from softwood.data.times import zone_named
from softwood.errors import SettingError, quoted
from softwood.labels import Task

Note = Callable[[str], None]
"""Tells the user something that is no error, such as how many rows were skipped."""


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a file is written. Every command that reads one takes these."""

    encoding: str = "utf-8"
    """The text encoding, such as cp1252 or utf-16."""
    separator: str | None = None
    """The character between fields, or tab, or spaces for aligned columns. By default, the one of
    , ; | and tab that splits the header."""
    quotes: bool | None = None
    """Whether a quoted field may hold separators and line breaks. With --no-quotes, quote marks are
    text. By default they may, but in a tab-separated file only if its first rows need it."""
    header: bool | None = None
    """Whether a row names the columns. Without one they are column1, column2 and so on in training,
    and later the model's columns in order."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for 1,234 or 1.234 where neither the file's other numbers nor the trained
    column show it."""
    dates: Literal["day-first", "month-first"] | None = None
    """How to read 01/02/2024 where no other date shows the order."""
    time_zone: str | None = None
    """The clock of the date columns, such as Europe/Berlin. Times with an offset are converted to
    it, and times without one are taken to be on it."""
    sheet: str | None = None
    """The sheet of a workbook. By default, the first with a column that is needed."""
    missing: tuple[str, ...] = ()
    """A marker of missing values, such as -200. Repeatable."""
    not_missing: tuple[str, ...] = ()
    """A category or label that looks like such a marker, as NA does. Repeatable."""
    short_rows: bool | None = None
    """Whether rows may leave off their last, empty fields. Otherwise a short row is an error, since
    its cells may have slipped."""
    totals: bool | None = None
    """Whether the last row holds totals, and is skipped. By default it is if it has only numbers,
    perhaps after a word such as Total, and its sums or gaps agree."""

    def __post_init__(self) -> None:
        if self.time_zone is not None:
            zone_named(self.time_zone)
        try:
            "".encode(self.encoding)
        except LookupError:
            problem = f"--encoding {quoted(self.encoding)} is not a known encoding"
            raise SettingError(problem) from None


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What training is to do with each column. A column is named, or counted from 1."""

    target: tuple[str, ...] = ()
    """The column to predict: COL[,COL], or a position."""
    task: Task | None = None
    """Inferred from the target if not given."""
    weight: str | None = None
    """A column of row weights, 0 or more."""
    group: str | None = None
    """Validate on whole groups of this column, such as customers."""
    time: str | None = None
    """Validate on the latest rows by this column."""
    reference: str | None = None
    """The column that names the rows, such as a customer number. It is no feature. A served row
    that has it is logged under it."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out: COL[,COL]."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories."""
    ordered: tuple[str, ...] = ()
    """Categories that have an order: COL=LOW,...,HIGH. Repeatable."""
    numeric: tuple[str, ...] = ()
    """Columns to read as numbers, and their words as gaps."""
    text: tuple[str, ...] = ()
    """Columns of free text, to read with an encoder."""
    photos: bool | None = None
    """Read a folder of pictures with an encoder."""
    encoder: str | None = None
    """For text or photos: a Hugging Face model, or a folder."""
    image_size: int | None = None
    """A folder of pictures: resize them to this many pixels a side."""
