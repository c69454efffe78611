"""The flags that settle what a data file leaves ambiguous."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from softwood.data.times import zone_named
from softwood.labels import Task


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a file is written. Every command that reads one takes these."""

    encoding: Annotated[str, Field(description="The text encoding, such as cp1252.")] = "utf-8"
    separator: Annotated[
        str | None, Field(description="The character between fields, or tab, or spaces.")
    ] = None
    header: Annotated[bool | None, Field(description="Whether a row names the columns.")] = None
    decimal: Annotated[Literal[".", ","] | None, Field(description="The decimal mark.")] = None
    dates: Annotated[
        Literal["day-first", "month-first"] | None, Field(description="How to read 01/02/2024.")
    ] = None
    time_zone: Annotated[
        str | None,
        Field(
            description="The clock of the date columns, such as Europe/Berlin. Times with an "
            "offset are converted to it, and times without one are taken to be on it."
        ),
    ] = None
    sheet: Annotated[str | None, Field(description="The sheet of a workbook.")] = None
    missing: Annotated[
        tuple[str, ...], Field(description="A marker of missing values, such as -200. Repeatable.")
    ] = ()
    not_missing: Annotated[
        tuple[str, ...], Field(description="A category or label such as NA. Repeatable.")
    ] = ()
    short_rows: Annotated[
        bool | None, Field(description="Whether rows may leave off their last, empty fields.")
    ] = None
    totals: Annotated[
        bool | None, Field(description="Whether the last row holds totals, and is no data.")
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
    weight: Annotated[str | None, Field(description="A column of row weights.")] = None
    group: Annotated[
        str | None, Field(description="Validate on whole groups of this column, such as customers.")
    ] = None
    time: Annotated[
        str | None, Field(description="Validate on the latest rows by this column.")
    ] = None
    ignore: Annotated[tuple[str, ...], Field(description="Columns to leave out: COL[,COL].")] = ()
    categorical: Annotated[
        tuple[str, ...], Field(description="Columns to read as categories.")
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


def recorded(options: FileOptions | Roles) -> dict[str, Any]:
    """The fields that differ from the defaults, fit for JSON."""
    defaults = asdict(type(options)())
    given = {name: value for name, value in asdict(options).items() if value != defaults[name]}
    return {name: list(each) if isinstance(each, tuple) else each for name, each in given.items()}


def restored(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What was `recorded`, as arguments for its class."""
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
