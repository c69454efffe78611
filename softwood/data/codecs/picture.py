"""Small pictures, stored as their pixels."""

from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, Encoding, ImageShape
from softwood.data.codecs.base import Codec
from softwood.data.images import parse_images


class Picture(Codec):
    """The manifest records such a model's `image` in place of columns."""

    bare = True
    datatype = "FP32"

    def __init__(self, image: ImageShape) -> None:
        super().__init__(Column(name="image", type="picture"), {})
        self.image, self.slots, self.shape = image, image.size, image.shape

    def read_column(self, cells: Any, max_pixels: int) -> Floats:
        return parse_images(cells, self.image, max_pixels)

    def write_column(self, values: Floats) -> list[Any]:
        whole = np.array_equal(values, np.rint(values)) and np.abs(values).max(initial=0) < 1e9
        pixels = values.astype(np.int64) if whole else values
        return list(pixels.reshape(len(values), *self.shape).tolist())

    def shown(self, cell: Any) -> Any:
        return self.write_column(parse_images([cell], self.image))[0]

    def typical(self) -> Floats:
        return np.full(self.slots, self.image.background, dtype=np.float32)

    def describe(self) -> dict[str, Any]:
        return self.image.model_dump(exclude={"centre", "scale"})

    def encoding(self, values: Floats) -> Encoding:
        return Encoding(vector=self.slots)

    def usual(self) -> tuple[float, float]:
        """Of every pixel."""
        margin = (self.image.high - self.image.low) / 2
        return self.image.low - margin, self.image.high + margin

    def warning(self, value: float, cell: Any) -> str:
        low, high = self.image.low, self.image.high
        return f"a pixel of {value:g} is far outside the training range, {low:g} to {high:g}"
