"""What a model takes in, and the way between users' rows and values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, ImageShape
from softwood.inputs.cells import Cell, cell_of
from softwood.inputs.images import MAX_PIXELS, parse_images
from softwood.inputs.rows import RowParser

Row = dict[str, Cell] | list[Any]


@dataclass(frozen=True)
class Schema:
    """A table's columns, or an image's shape.

    *Values* are rows in compact form, checked but not yet encoded. A table's are (rows, columns)
    float64: a number as it is, a category as its position, a date as seconds, NaN for a gap.
    An image's are (rows, H * W * C) float32.
    """

    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None

    @property
    def width(self) -> int:
        return self.image.size if self.image else len(self.columns)

    def parse(self, rows: Any, max_pixels: int = MAX_PIXELS) -> Floats:
        """Values from rows. Raises DataError, naming the row and column at fault."""
        return parse_images(rows, self.image, max_pixels) if self.image else self._parser(rows)

    def rows(self, values: Floats) -> list[Row]:
        """Rows from values, fit for JSON: objects keyed by column, or nested lists of pixels."""
        if self.image:
            whole = np.array_equal(values, np.rint(values)) and np.abs(values).max(initial=0) < 1e9
            pixels = values.astype(np.int64) if whole else values
            return list(pixels.reshape(len(values), *self.image.shape).tolist())
        return [
            {each.name: cell_of(value, each) for value, each in zip(row, self.columns, strict=True)}
            for row in values.tolist()
        ]

    def typical(self) -> Floats:
        """The values of an unremarkable row, (width,): medians and modes, or a blank picture."""
        if self.image:
            return np.full(self.image.size, self.image.background, dtype=np.float32)
        return np.array([column.typical for column in self.columns])

    @cached_property
    def _parser(self) -> RowParser:
        return RowParser(self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached parser holds closures, and scikit-learn pickles fitted estimators.
        return Schema, (self.columns, self.image)
