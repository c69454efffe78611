"""Photos to vectors."""

import numpy as np
from PIL import Image

from softwood.arrays import Floats
from softwood.encoders.config import PhotoConfig
from softwood.encoders.vectors import unit_length
from softwood.runtime.graph import Graph


class PhotoEncoder:
    """May be called from several threads at once."""

    def __init__(self, config: PhotoConfig, graph: Graph) -> None:
        self.config, self._graph = config, graph

    def __call__(self, photo: Image.Image) -> Floats:
        """An RGB picture's vector, of length 1. One is work enough, so there are no batches."""
        vector: Floats = unit_length(self._graph(pixels(photo, self.config)[None])[0])[0]
        return vector


def pixels(photo: Image.Image, config: PhotoConfig) -> Floats:
    """The graph's input for one RGB picture: (3, H, W) float32."""
    if isinstance(config.resize, int):
        height, width = (config.resize * side // min(photo.size) for side in photo.size[::-1])
    else:
        height, width = config.resize
    rows, columns = config.crop
    top, left = (height - rows) // 2, (width - columns) // 2
    # Only the part that the crop keeps is resized: a thin strip would grow to gigabytes.
    box = (
        left * photo.width / width,
        top * photo.height / height,
        (left + columns) * photo.width / width,
        (top + rows) * photo.height / height,
    )
    cropped = photo.resize((columns, rows), Image.Resampling(config.resample), box)
    standard = (np.asarray(cropped) - np.array(config.mean)) / np.array(config.deviation)
    return np.ascontiguousarray(standard.transpose(2, 0, 1), np.float32)
