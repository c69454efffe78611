"""Numbers, stored as they are, and flags, stored as 1 or 0."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column, Encoding
from softwood.data.cells import TRUTHS, Cell, folded, is_real, text_of
from softwood.data.codecs.base import LARGEST, Quantity
from softwood.data.numbers import AmbiguousNumberError, is_float, read_number, spelled
from softwood.errors import quoted


class Number(Quantity):
    datatype = "FP64"

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        marks = (float(t) if is_float(t) else spelled(t, ".") for t in column.missing)
        numbers = [each for each in marks if each is not None and not math.isnan(each)]
        # In a float32 column, the marker -999.9 is a slightly different number.
        single = np.array([each for each in numbers if abs(each) < 3.4e38], np.float32)
        self.markers = tuple({*numbers, *single.tolist()})
        self.plain = column.decimal == "."
        """Whether NumPy's reading of a cell, where it has one, is this codec's too."""

    def read(self, cell: object) -> float:
        if is_real(cell):
            return float(cell)
        text = text_of(cell)
        if self.is_gap(text):
            return math.nan
        try:
            if (value := read_number(text, self.column)) is not None:
                return value
        except AmbiguousNumberError as error:
            raise ValueError(f"{error}; give it as a number, and not as text") from None
        try:
            return float(TRUTHS.get(text.casefold(), text))
        except ValueError:
            raise ValueError(f"{quoted(cell)} is not a number") from None

    def write(self, value: float) -> Cell:
        if math.isnan(value):
            return None
        return int(value) if value.is_integer() and abs(value) < 1e16 else value

    def write_column(self, values: Floats) -> list[Any]:
        numbers = values.ravel().astype(np.float64)
        whole = (np.abs(numbers) < 1e16) & (np.trunc(numbers) == numbers)
        if whole.all():
            return list(numbers.astype(np.int64).tolist())
        cells = numbers.astype(object)
        cells[whole], cells[np.isnan(numbers)] = numbers[whole].astype(np.int64), None
        return list(cells.tolist())

    def rewrite(self, cell: Any) -> Any:
        """A number that training would refuse was clipped by the model anyway."""
        value = self.read(cell)
        gap = value in self.markers or not math.isfinite(value)
        return None if gap else self.write(min(max(value, -LARGEST), LARGEST))

    def remark(self) -> str:
        return "" if self.plain else "decimal commas"

    def summarised(self, values: Floats) -> Column:
        whole = not (values % 1 > 0).any()
        return super().summarised(values).model_copy(update={"whole": whole})

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind in "fiub":
            return np.asarray(cells, dtype=np.float64)
        return super()._read_array(cells)

    def _read_list(self, cells: Any) -> Floats:
        if self.plain:
            try:
                return np.asarray(cells, dtype=np.float64)
            except ValueError:
                pass
        return super()._read_list(cells)


_WORDS = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], 0.0
)


class Flag(Quantity):
    datatype = "FP64"  # BOOL tensors are read too, but cannot hold a gap

    def read(self, cell: object) -> float:
        text = text_of(cell)
        if (value := _WORDS.get(text)) is not None:
            return value
        if self.is_gap(text):
            return math.nan
        if (value := _WORDS.get(folded(text))) is None:
            raise ValueError(f"{quoted(cell)} is neither true nor false")
        return value

    def write(self, value: float) -> Cell:
        return None if math.isnan(value) else value >= 0.5

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"categories": [False, True]}

    def encoding(self, values: Floats) -> Encoding:
        return Encoding(ramps=((0.0, 1.0),), flag_missing=bool(np.isnan(values).any()))

    def usual(self) -> tuple[float, float]:
        return 0.0, 1.0
