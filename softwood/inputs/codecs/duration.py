"""Lengths of time, stored as seconds."""

import math

import numpy as np

from softwood.arrays import Array, Floats
from softwood.errors import quoted
from softwood.inputs.cells import Cell, is_real, text_of
from softwood.inputs.codecs.base import Quantity
from softwood.inputs.times import read_duration, write_duration


class Duration(Quantity):
    def read(self, cell: object) -> float:
        text = text_of(cell)
        if self.is_gap(text):
            return math.nan
        try:
            return read_duration(text)
        except ValueError:
            # Programs count durations in days, seconds, milliseconds or nanoseconds.
            unit = "has no unit, so it " if is_real(cell) else ""
            example = self.write(self.column.typical)
            raise ValueError(f"{quoted(cell)} {unit}is not a duration such as {example}") from None

    def write(self, value: float) -> Cell:
        return None if math.isnan(value) else write_duration(value)

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind != "m":
            return super()._read_array(cells)
        return np.asarray(cells.astype("timedelta64[us]") / np.timedelta64(1, "s"))
