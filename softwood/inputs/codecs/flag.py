"""True or false, stored as 1 or 0."""

import math
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Encoding
from softwood.errors import quoted
from softwood.inputs.cells import Cell, folded, text_of
from softwood.inputs.codecs.base import Quantity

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
