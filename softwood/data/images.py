"""An image model's rows, whether arrays of pixels or picture files, as values."""

import base64
import io
import math
import struct
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from softwood.arrays import Array, Floats
from softwood.columns import Column, Encoding, ImageShape
from softwood.data.codecs import Codec
from softwood.errors import CellError, DataError, LimitError, SettingError

MAX_PIXELS = 50_000_000
"""The largest picture file that is decoded, unless the caller sets another limit."""

MAX_SIDE = 512
"""The longest side of the images that a model can be trained on."""

DEFAULT_SIDE = 64
"""Larger pictures in a folder are scaled down to this, unless `--image-size` says otherwise."""

FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "TGA")
"""Pillow's names for the picture files that are read. Some of its others run outside programs."""

_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, struct.error)
_filtering = threading.Lock()  # The filters of warnings belong to the whole process.


class Picture(Codec):
    """The codec of small pictures, which are stored as their pixels.

    The manifest records such a model's `image` in place of columns.
    """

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


def shape_of(pictures: Array) -> ImageShape:
    """The shape and range of training pictures: (rows, H, W) or (rows, H, W, C)."""
    height, width, channels = (*pictures.shape[1:], 1)[:3]
    if channels not in (1, 3):
        raise DataError(
            f"images must be (rows, H, W) or (rows, H, W, C) with C of 1 or 3, not {pictures.shape}"
        )
    if max(height, width) > MAX_SIDE:
        raise LimitError(f"images of {height} x {width} pixels exceed {MAX_SIDE} a side")
    low, high = float(np.nanmin(pictures)), float(np.nanmax(pictures))
    if not np.isfinite(high - low) or low == high:
        raise DataError("the images' pixels must be finite and not all the same")
    # Data that nearly fills a usual range has that range, even if no pixel is quite white.
    for white in (1.0, 255.0):
        if low >= 0 and white / 2 < high <= white:
            low, high = 0.0, white
    sample = pictures[:: max(1, len(pictures) // 1000)]
    levels, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    background = float(levels[counts.argmax()])
    return ImageShape(
        height=height, width=width, channels=channels, low=low, high=high, background=background
    )


def common_shape(files: Sequence[Path], side: int | None) -> ImageShape:
    """The shape to train these files at: their commonest size, in colour if any has colour."""
    if side is not None and not 1 <= side <= MAX_SIDE:
        raise SettingError(f"--image-size must be from 1 to {MAX_SIDE}")
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for file in files[:: max(1, len(files) // 200)]:
        picture = _picture(file)
        sizes[picture.size] += 1
        colour = colour or bool(np.ptp(np.asarray(picture.convert("RGB")), axis=2).any())
    size = sizes.most_common(1)[0][0]
    shrink = min(1, DEFAULT_SIDE / max(size))
    width, height = (side or max(1, round(each * shrink)) for each in size)
    return ImageShape(height=height, width=width, channels=3 if colour else 1, low=0, high=255)


def pixels_of(cells: Array, shape: ImageShape) -> Array:
    """A column of pictures as arrays: those that are files are read at this shape."""
    if cells.ndim > 1:
        return cells
    return np.stack([fit_picture(_picture(file), shape) for file in cells])


def is_picture(file: Path) -> bool:
    """By its name, so that a damaged picture is an error. Without a known suffix, by its header."""
    if Image.registered_extensions().get(file.suffix.lower()) in FORMATS:
        return True
    try:
        with file.open("rb") as stream, _quiet():
            return bool(Image.open(stream, formats=FORMATS))
    except Image.DecompressionBombError:
        return True
    except _UNREADABLE:
        return False


def parse_images(rows: Any, shape: ImageShape, max_pixels: int = MAX_PIXELS) -> Floats:
    """Values, (rows, H * W * C) float32, from arrays, files' bytes or their base64 text."""
    if not isinstance(rows, list | tuple):
        rows = np.asarray(rows)
        if rows.ndim == 0:
            raise DataError("rows must be a list or an array of images")
    with np.errstate(over="ignore"):
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub":
            if problem := _misfit(rows.shape[1:], shape):
                raise DataError(f"each row {problem}")
            values = rows.reshape(len(rows), shape.size).astype(np.float32, order="C")
        else:
            values = np.empty((len(rows), shape.size), dtype=np.float32)
            for at, row in enumerate(rows):
                values[at] = _pixels(at, row, shape, max_pixels).ravel()
    if not np.isfinite(values).all():
        if len(infinite := np.flatnonzero(np.isinf(values).any(axis=1))):
            raise CellError(int(infinite[0]), None, "a pixel is infinite")
        values[np.isnan(values)] = shape.background
    return values


def file_of(cell: str | bytes) -> bytes:
    """A picture file, from its bytes or their base64 text. Raises ValueError with the problem."""
    if isinstance(cell, bytes):
        return cell
    try:
        return base64.b64decode(cell.rpartition("base64,")[2])  # a data URL has a prefix
    except ValueError:
        raise ValueError("text must be a PNG or JPEG file in base64") from None


def declared_pixels(cell: str | bytes) -> int:
    """The size that a picture file's header gives, or 0 if it is no picture."""
    try:
        return math.prod(_header(file_of(cell)).size)
    except Image.DecompressionBombError:
        return sys.maxsize
    except _UNREADABLE:
        return 0


def open_picture(file: bytes, max_pixels: int = MAX_PIXELS, side: int = 0) -> Image.Image:
    """A picture file, decoded and upright. Raises ValueError with the problem.

    With `side`, a large JPEG file is decoded faster, at a smaller size that is at least that.
    """
    try:
        picture = _header(file)
        if picture.width * picture.height <= max_pixels:
            if side:
                picture.draft(None, (side, side))
            picture.load()
            return upright(picture)
    except Image.DecompressionBombError:
        pass
    except _UNREADABLE:
        raise ValueError("not a readable PNG or JPEG file, nor another usual picture") from None
    raise LimitError(f"the picture has more than {max_pixels:,} pixels")


def upright(picture: Image.Image) -> Image.Image:
    """The picture, turned in place as its EXIF orientation says, unless that is damaged."""
    # Pillow's reader of EXIF lets through whatever goes wrong inside it.
    with suppress(Exception), _quiet():
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def flattened(picture: Image.Image, background: int) -> Image.Image:
    """An RGB picture of 8 bits, where this grey shows through any transparency."""
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        backdrop = Image.new("RGBA", picture.size, (background, background, background, 255))
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def fit_picture(picture: Image.Image, shape: ImageShape) -> Floats:
    """A picture's pixels at the model's size, colours and range."""
    span = shape.high - shape.low
    picture = flattened(picture, round(255 * (shape.background - shape.low) / span))
    picture = picture.convert("L") if shape.channels == 1 else picture
    picture = picture.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    return np.asarray(picture, dtype=np.float32) * np.float32(span / 255) + np.float32(shape.low)


@contextmanager
def blaming_row(at: int, file: object = None) -> Iterator[None]:
    """Names the row, and any `file`, in the error of a picture that cannot be read."""
    named = "" if file is None else f"{file}: "
    try:
        yield
    except LimitError as error:
        raise LimitError(f"row {at + 1}: {named}{error}") from None
    except ValueError as error:
        raise CellError(at, None, f"{named}{error}") from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Pillow warns of large sizes and damaged metadata, which are both dealt with here."""
    with _filtering, warnings.catch_warnings(action="ignore"):
        yield


def _picture(file: Path) -> Image.Image:
    try:
        return open_picture(file.read_bytes())
    except (ValueError, OSError) as error:
        raise DataError(f"{file}: {getattr(error, 'strerror', error)}") from None


def _header(file: bytes) -> Image.Image:
    with _quiet():
        return Image.open(io.BytesIO(file), formats=FORMATS)


def _pixels(at: int, row: Any, shape: ImageShape, max_pixels: int) -> Floats:
    if isinstance(row, str | bytes):
        with blaming_row(at):
            return fit_picture(open_picture(file_of(row), max_pixels), shape)
    try:
        pixels = np.asarray(row, dtype=np.float32)
    except (ValueError, TypeError, OverflowError):
        problem = "an image is a regular array of numbers, or a PNG or JPEG file in base64"
        raise CellError(at, None, problem) from None
    if misfit := _misfit(pixels.shape, shape):
        raise CellError(at, None, misfit)
    return pixels


def _misfit(given: tuple[int, ...], shape: ImageShape) -> str | None:
    if given in (shape.shape, (shape.height, shape.width, shape.channels), (shape.size,)):
        return None
    return f"has shape {given}, but the model takes {shape.shape} pixels, or {shape.size} flat"
