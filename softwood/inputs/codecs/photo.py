"""Photos of any size, read by a pretrained encoder."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from softwood.arrays import Floats
from softwood.columns import Column
from softwood.encoders.files import shared
from softwood.encoders.photo import PhotoEncoder
from softwood.encoders.vectors import content_hash
from softwood.errors import DataError, LimitError
from softwood.inputs.codecs.vector import Vector
from softwood.inputs.frames import cells_of, column_at, is_frame, labels_of
from softwood.inputs.images import (
    MAX_PIXELS,
    blaming_row,
    file_of,
    flattened,
    open_picture,
    upright,
)

THUMBNAIL_SIDE = 96
_WHITE = 255  # what shows through transparency, as it does on a page
_FORMS = "a photo is a PNG or JPEG file in base64, or rows of pixels from 0 to 255"


class Photo(Vector):
    """A cell is a file's bytes, their base64 text, a `Path`, a Pillow image or an array of pixels.

    A string is never a path, so no request can name a file on the server.
    """

    bare = True

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        self._files = shared(files)

    def read_column(self, cells: Any, max_pixels: int) -> Floats:
        encoder = cast("PhotoEncoder", self._files.load())
        cells = self._listed(cells)
        values = np.empty((len(cells), self.slots))
        for row, cell in enumerate(cells):
            with blaming_row(row, cell if isinstance(cell, Path) else None):
                file = self._file(cell, max_pixels)
                # At twice the size that is needed, the faster decoding hardly moves the vector.
                photo = open_picture(file, max_pixels, 2 * int(np.max(encoder.config.resize)))
            values[row] = content_hash(file), *encoder(flattened(photo, _WHITE))
        return values

    def rewrite(self, cell: Any) -> str:
        return base64.b64encode(self._file(cell)).decode()

    def shown(self, cell: Any) -> str:
        photo = flattened(open_picture(self._file(cell), side=2 * THUMBNAIL_SIDE), _WHITE)
        photo.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        file = io.BytesIO()
        # A new picture leaves the metadata behind, such as a comment or where it was taken.
        Image.fromarray(np.asarray(photo)).save(file, "JPEG", optimize=True)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"encoder": self._files.origin}

    def _listed(self, rows: Any) -> Any:
        name = self.column.name
        if is_frame(rows) and name in labels_of(rows):
            rows = cells_of(column_at(rows, labels_of(rows).index(name), name))
        elif isinstance(rows, Mapping):
            rows = rows.get(name)
        if isinstance(rows, str | bytes) or not hasattr(rows, "__len__") or is_frame(rows):
            raise DataError("rows must be a list of photos; put a single one in a list: [photo]")
        return rows

    def _file(self, cell: Any, max_pixels: int = MAX_PIXELS) -> bytes:
        """A cell as a picture file, which is what is hashed and exported. Raises ValueError."""
        if isinstance(cell, Mapping):
            cell = cell.get(self.column.name)
        elif isinstance(cell, list | tuple | np.ndarray) and len(cell) == 1:
            cell = cell[0] if isinstance(cell[0], str | bytes | Path) else cell
        if isinstance(cell, str | bytes):
            return file_of(cell)
        if isinstance(cell, Path):
            try:
                return cell.read_bytes()
            except OSError as error:
                raise ValueError(error.strerror) from None
        photo = upright(cell) if isinstance(cell, Image.Image) else _from_pixels(cell)
        if photo.width * photo.height > max_pixels:
            raise LimitError(f"the picture has more than {max_pixels:,} pixels")
        file = io.BytesIO()
        flattened(photo, _WHITE).save(file, "PNG", compress_level=1)
        return file.getvalue()


def _from_pixels(cell: Any) -> Image.Image:
    try:
        pixels = np.asarray(cell)
    except ValueError:
        raise ValueError(_FORMS) from None
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    shaped = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,)) and pixels.size
    if not (shaped and pixels.dtype.kind in "fiu" and 0 <= pixels.min() <= pixels.max() <= 255):
        raise ValueError(_FORMS)
    if pixels.dtype.kind == "f" and 0 < pixels.max() <= 1:
        raise ValueError("the pixels seem to run from 0 to 1; multiply them by 255")
    return Image.fromarray(pixels.round().astype(np.uint8))
