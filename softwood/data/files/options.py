"""The flags that say how to read a data file, and what training does with each column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from softwood.data.times import zone_named
from softwood.labels import Task

Note = Callable[[str], None]
"""Tells the user something that is no error, such as how many rows were skipped."""


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a file is written. Every command that reads one takes these."""

    encoding: Annotated[str, Field(description="The text encoding, such as cp1252 or utf-16.")] = (
        "utf-8"
    )
    separator: Annotated[
        str | None,
        Field(
            description="The character between fields, or tab, or spaces for aligned columns. By "
            "default, the one of , ; | and tab that splits the header."
        ),
    ] = None
    quotes: Annotated[
        bool | None,
        Field(
            description="Whether a quoted field may hold separators and line breaks. With "
            "--no-quotes, quote marks are text. By default they may, but in a tab-separated "
            "file only if its first rows need it."
        ),
    ] = None
    header: Annotated[
        bool | None,
        Field(
            description="Whether a row names the columns. Without one they are column1, "
            "column2 and so on in training, and later the model's columns in order."
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        Field(
            description="The decimal mark, for 1,234 or 1.234 where neither the file's other "
            "numbers nor the trained column show it."
        ),
    ] = None
    dates: Annotated[
        Literal["day-first", "month-first"] | None,
        Field(description="How to read 01/02/2024 where no other date shows the order."),
    ] = None
    time_zone: Annotated[
        str | None,
        Field(
            description="The clock of the date columns, such as Europe/Berlin. Times with an "
            "offset are converted to it, and times without one are taken to be on it."
        ),
    ] = None
    sheet: Annotated[
        str | None,
        Field(
            description="The sheet of a workbook. By default, the first with a column that is "
            "needed."
        ),
    ] = None
    missing: Annotated[
        tuple[str, ...], Field(description="A marker of missing values, such as -200. Repeatable.")
    ] = ()
    not_missing: Annotated[
        tuple[str, ...],
        Field(
            description="A category or label that looks like such a marker, as NA does. Repeatable."
        ),
    ] = ()
    short_rows: Annotated[
        bool | None,
        Field(
            description="Whether rows may leave off their last, empty fields. Otherwise a "
            "short row is an error, since its cells may have slipped."
        ),
    ] = None
    totals: Annotated[
        bool | None,
        Field(
            description="Whether the last row holds totals, and is skipped. By default it is if it "
            "has only numbers, perhaps after a word such as Total, and its sums or gaps "
            "agree."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.time_zone is not None:
            zone_named(self.time_zone)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What training is to do with each column. A column is named, or counted from 1."""

    target: Annotated[
        tuple[str, ...], Field(description="The column to predict: COL[,COL], or a position.")
    ] = ()
    task: Annotated[Task | None, Field(description="Inferred from the target if not given.")] = None
    weight: Annotated[str | None, Field(description="A column of row weights, 0 or more.")] = None
    group: Annotated[
        str | None, Field(description="Validate on whole groups of this column, such as customers.")
    ] = None
    time: Annotated[
        str | None, Field(description="Validate on the latest rows by this column.")
    ] = None
    reference: Annotated[
        str | None,
        Field(
            description="The column that names the rows, such as a customer number. It is no "
            "feature. A served row that has it is logged under it."
        ),
    ] = None
    ignore: Annotated[tuple[str, ...], Field(description="Columns to leave out: COL[,COL].")] = ()
    categorical: Annotated[
        tuple[str, ...], Field(description="Columns to read as categories.")
    ] = ()
    ordered: Annotated[
        tuple[str, ...],
        Field(description="Categories that have an order: COL=LOW,...,HIGH. Repeatable."),
    ] = ()
    numeric: Annotated[
        tuple[str, ...], Field(description="Columns to read as numbers, and their words as gaps.")
    ] = ()
    text: Annotated[
        tuple[str, ...], Field(description="Columns of free text, to read with an encoder.")
    ] = ()
    photos: Annotated[
        bool | None, Field(description="Read a folder of pictures with an encoder.")
    ] = None
    encoder: Annotated[
        str | None, Field(description="For text or photos: a Hugging Face model, or a folder.")
    ] = None
    image_size: Annotated[
        int | None,
        Field(description="A folder of pictures: resize them to this many pixels a side."),
    ] = None
