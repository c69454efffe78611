"""What a codec does, and which one reads each type of column. A new type is named in `CODECS`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column, Encoding
from softwood.data.cells import NO_NUMBER_WORDS, Cell
from softwood.errors import BundleError, CellError, quoted

# By name, so that a model without text or photos never imports what their encoders need.
CODECS = {
    "number": "quantities:Number",
    "flag": "quantities:Flag",
    "category": "category:Category",
    "date": "quantities:Date",
    "duration": "quantities:Duration",
    "text": "embedded:Text",
    "photo": "embedded:Photo",
}
_resolved = cache(resolve_name)
_TEXTS = str, bytes
UNREADABLE = (ValueError, TypeError, OverflowError)
NEVER_MISSING = "the value is missing, which it never was in training, so the answer is less sure"


class Codec(ABC):
    """Reads one column's cells from any source, stores them as values, and writes them back.

    A column's values are (rows,) if it takes one slot of a row, and otherwise (rows, slots).
    """

    slots = 1
    ordered = False
    """Whether a larger value means more of something, so that ramps and thresholds apply."""
    encoded = False
    """Whether a pretrained encoder makes the values, so that they cannot give the cell back."""
    bare = False
    """Whether a row is this one cell, as a picture is, and not an object keyed by column."""
    datatype = "BYTES"
    """The Open Inference Protocol's name for a tensor of these cells."""
    shape: tuple[int, ...] = ()
    """Of one cell in such a tensor."""
    strange = "a value far outside the training range"
    """What a cell that is not `usual` holds, if it is no gap."""

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        self.column, self.files = column, files

    @property
    def has_order(self) -> bool:
        """Whether it is `ordered`, or holds categories that were given an order."""
        return self.ordered or self.column.in_order

    @abstractmethod
    def read_column(self, cells: Any, max_pixels: int) -> Floats:
        """The values of a list or an array of cells; NaN for a gap. Raises CellError."""

    def write(self, value: float) -> Cell:
        """The cell whose first slot has this value; None for a gap or what cannot be told."""
        return None

    def write_column(self, values: Floats) -> list[Any]:
        """The cells of these values, fit for JSON."""
        return list(map(self.write, values.reshape(len(values), self.slots)[:, 0].tolist()))

    def rewrite(self, cell: Any) -> Any:
        """A user's cell in the form that trains with the same meaning. Raises ValueError."""
        return cell

    def shown(self, cell: Any) -> Any:
        """A user's cell as an explanation or a list shows it."""
        return self.rewrite(cell)

    def typical(self) -> Floats:
        """An unremarkable cell's values, (slots,)."""
        return np.array([self.column.typical])

    def describe(self) -> dict[str, Any]:
        """The column, as `Model.describe` lists it."""
        column = self.column
        return {"name": column.name, "type": column.type, "typical": self.write(column.typical)}

    def remark(self) -> str:
        """What a user should check about how training read the column."""
        return ""

    def summarised(self, values: Floats) -> Column:
        """The column, with what it records about these training values."""
        return self.column

    @abstractmethod
    def encoding(self, values: Floats) -> Encoding:
        """The plain features for these training values, not yet centred or scaled."""

    def usual(self) -> tuple[float, float]:
        """A first slot outside these bounds gets a `warning`."""
        return -math.inf, math.inf

    def suspects_gaps(self) -> bool:
        """Whether a gap gets a `warning` too."""
        return False

    def stand_ins(self) -> list[float]:
        """A few values that span what a gap may hide."""
        return []

    def warning(self, value: float, cell: Any) -> str:
        """What is strange about a value. `cell` is what the user wrote, or None if unknown."""
        return f"{quoted(cell)} is unlike the training rows"


class Scalar(Codec):
    """A codec whose cells are read one at a time, each into one slot."""

    markers: tuple[float, ...] = ()
    """Values that stand for a gap, such as -200."""

    @abstractmethod
    def read(self, cell: object) -> float:
        """One cell's value. Raises ValueError with the problem."""

    def read_column(self, cells: Any, max_pixels: int = 0) -> Floats:
        try:
            if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
                values = self._read_array(cells)
            else:  # going through a list is several times faster than through an array
                values = self._read_list(cells.tolist() if isinstance(cells, np.ndarray) else cells)
            if values.ndim == 1:
                return values
        except CellError:
            raise
        except UNREADABLE:
            pass  # a marker of missing values, or a cell to report
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = self.read(cell)
            except UNREADABLE as error:
                raise CellError(row, self.column.name, str(error)) from None
        return values

    def rewrite(self, cell: Any) -> Any:
        return self.write(self.read(cell))

    def summarised(self, values: Floats) -> Column:
        return self.column.model_copy(update={"gaps": bool(np.isnan(values).any())})

    def suspects_gaps(self) -> bool:
        return self.column.never_missing

    def is_gap(self, text: str) -> bool:
        return text in self.column.missing or text.casefold() in NO_NUMBER_WORDS

    def _read_array(self, cells: Array) -> Floats:
        distinct, positions = np.unique(cells, return_inverse=True)
        return np.fromiter(map(self.read, distinct), np.float64, len(distinct))[positions]

    def _read_list(self, cells: Any) -> Floats:
        # Only text is remembered: the same instant in two time zones is equal, but reads apart.
        read_text = cache(self.read) if len(cells) > 16 else self.read
        values = [(read_text if type(cell) in _TEXTS else self.read)(cell) for cell in cells]
        return np.array(values, dtype=np.float64)


def codec_for(column: Column, files: Mapping[str, bytes] | None = None) -> Codec:
    """`files` are the bundle's encoder files, which only text and photos need."""
    if column.type not in CODECS:
        name, kind = quoted(column.name), quoted(column.type)
        raise BundleError(f"the column {name} has the unknown type {kind}: upgrade softwood")
    codec: Codec = _resolved(f"{__name__}.{CODECS[column.type]}")(column, files or {})
    return codec
