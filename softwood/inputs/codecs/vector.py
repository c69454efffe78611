"""What text and photos share: a cell is stored as a hash of it and an encoder's vector."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, Encoding
from softwood.inputs.codecs.base import Codec


class Vector(Codec):
    """The first slot is the hash, made negative if the encoder saw only part of the cell."""

    encoded = True
    strange = "more text than the encoder reads"

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        self.slots = 1 + column.dimensions

    def typical(self) -> Floats:
        """The mean vector, which no cell has."""
        mean = self.column.encoding.centre[: self.column.dimensions]
        return np.array([0.0, *(mean or [0.0] * self.column.dimensions)])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"dimensions": self.column.dimensions}

    def remark(self) -> str:
        return f"{self.column.dimensions} dimensions"

    def encoding(self, values: Floats) -> Encoding:
        gaps = bool(np.isnan(values[:, 0]).any())
        return Encoding(vector=self.column.dimensions, flag_missing=gaps)

    def usual(self) -> tuple[float, float]:
        return 0.0, math.inf
