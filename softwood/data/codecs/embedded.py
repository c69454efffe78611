"""Text and photos, each stored as a hash of the cell and a pretrained encoder's vector."""

import base64
import io
import math
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from softwood.arrays import Floats
from softwood.columns import Column, Encoding
from softwood.data.cells import text_of
from softwood.data.codecs import UNREADABLE, Codec
from softwood.data.encoders import PhotoEncoder, TextConfig, TextEncoder, content_hash, shared
from softwood.data.frames import cells_of, is_frame, labels_of
from softwood.data.images import MAX_PIXELS, blaming_row, file_of, flattened, open_picture, upright
from softwood.errors import CellError, DataError, LimitError

_SHOWN_BYTES = 400  # of a text in an explanation, which may hold some twenty of them
_THUMBNAIL_SIDE = 96
_WHITE = 255  # what shows through transparency, as it does on a page
_FORMS = "a photo is a PNG or JPEG file in base64, or rows of pixels from 0 to 255"


class _Embedded(Codec):
    """The first slot is the hash, made negative if the encoder saw only part of the cell."""

    encoded = True
    strange = "more text than the encoder reads"

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        self.slots = 1 + column.dimensions
        self._files = shared(files)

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


class Text(_Embedded):
    """There are no gaps: an absent cell is the empty text, which has a vector like any other."""

    @property
    def encoder(self) -> TextEncoder:
        return cast("TextEncoder", self._files.load())

    def read_column(self, cells: Any, max_pixels: int = 0) -> Floats:
        distinct: dict[str, int] = {}
        positions = []
        for row, cell in enumerate(cells):
            try:
                positions.append(distinct.setdefault(self.rewrite(cell), len(distinct)))
            except UNREADABLE as error:
                raise CellError(row, self.column.name, str(error)) from None
        encoder = self.encoder
        tokenised = [encoder.tokens(text) for text in distinct]
        values = np.empty((len(distinct), self.slots))
        values[:, 0] = [
            content_hash(text.encode()) * (-1 if tokens.cut else 1)
            for text, tokens in zip(distinct, tokenised, strict=True)
        ]
        known = self._files.known
        is_known = np.array([each in known for each in values[:, 0]], bool)
        values[~is_known, 1:] = encoder.embed(list(compress(tokenised, ~is_known)))
        for row in np.flatnonzero(is_known).tolist():
            values[row, 1:] = known[values[row, 0]]
        return values[positions]

    def rewrite(self, cell: Any) -> str:
        # The same text from a Windows file is the same text, and half an emoji is no error.
        text = text_of(cell).replace("\r\n", "\n")
        return text if text.isascii() else text.encode(errors="replace").decode()

    def shown(self, cell: Any) -> str:
        text = self.rewrite(cell)
        start = text[:_SHOWN_BYTES].encode()[:_SHOWN_BYTES].decode(errors="ignore")
        return text if start == text else f"{start}…"

    def describe(self) -> dict[str, Any]:
        facts = {"typical": "", "encoder": self._files.origin, "max_tokens": self._max_tokens}
        return super().describe() | facts

    def warning(self, value: float, cell: Any) -> str:
        return f"the text is cut: the encoder reads only its first {self._max_tokens:,} tokens"

    @property
    def _max_tokens(self) -> int:
        return cast("TextConfig", self._files.config).max_tokens


class Photo(_Embedded):
    """A cell is a file's bytes, their base64 text, a `Path`, a Pillow image or an array of pixels.

    A string is never a path, so no request can name a file on the server.
    """

    bare = True

    def read_column(self, cells: Any, max_pixels: int) -> Floats:
        encoder = cast("PhotoEncoder", self._files.load())
        cells = self._listed(cells)
        values = np.empty((len(cells), self.slots))
        for row, cell in enumerate(cells):
            with blaming_row(row, cell if isinstance(cell, Path) else None):
                file = self._file(cell, max_pixels)
                if (vector := self._files.known.get(hashed := content_hash(file))) is None:
                    # At twice the size that is needed, the faster decoding hardly moves the vector.
                    photo = open_picture(file, max_pixels, 2 * int(np.max(encoder.config.resize)))
                    vector = encoder(flattened(photo, _WHITE))
            values[row] = hashed, *vector
        return values

    def rewrite(self, cell: Any) -> str:
        return base64.b64encode(self._file(cell)).decode()

    def shown(self, cell: Any) -> str:
        photo = flattened(open_picture(self._file(cell), side=2 * _THUMBNAIL_SIDE), _WHITE)
        photo.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        file = io.BytesIO()
        # A new picture leaves the metadata behind, such as a comment or where it was taken.
        Image.fromarray(np.asarray(photo)).save(file, "JPEG", optimize=True)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"encoder": self._files.origin}

    def _listed(self, rows: Any) -> Any:
        name = self.column.name
        if is_frame(rows) and name in labels_of(rows):
            rows = cells_of(rows[name])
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
        photo = upright(cell.copy()) if isinstance(cell, Image.Image) else _from_pixels(cell)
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
