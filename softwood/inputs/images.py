"""An image model's rows, whether arrays of pixels or PNG and JPEG files, as values."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from softwood.arrays import Array, Floats
from softwood.columns import ImageShape
from softwood.errors import CellError, DataError, LimitError

MAX_PIXELS = 50_000_000
"""The largest picture file that is decoded, unless the caller sets another limit."""

MAX_SIDE = 512
"""The longest side of the images that a model can be trained on."""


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


def open_picture(file: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """A PNG or JPEG file, decoded and upright. Raises ValueError with the problem."""
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Image.open(io.BytesIO(file), formats=["PNG", "JPEG"])
            if picture.width * picture.height <= max_pixels:
                return ImageOps.exif_transpose(picture)
    except Image.DecompressionBombError:
        pass
    except (OSError, SyntaxError, ValueError):
        raise ValueError("not a readable PNG or JPEG file") from None
    raise LimitError(f"the picture has more than {max_pixels:,} pixels")


def fit_picture(picture: Image.Image, shape: ImageShape) -> Floats:
    """A picture's pixels at the model's size, colours and range."""
    span = shape.high - shape.low
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        grey = round(255 * (shape.background - shape.low) / span)
        backdrop = Image.new("RGBA", picture.size, (grey, grey, grey, 255))
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    picture = picture.convert("L" if shape.channels == 1 else "RGB")
    picture = picture.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    return np.asarray(picture, dtype=np.float32) * np.float32(span / 255) + np.float32(shape.low)


def _pixels(at: int, row: Any, shape: ImageShape, max_pixels: int) -> Floats:
    if isinstance(row, str):
        try:
            row = base64.b64decode(row.rpartition("base64,")[2])  # a data URL has a prefix
        except ValueError:
            raise CellError(at, None, "text must be a PNG or JPEG file in base64") from None
    if isinstance(row, bytes):
        try:
            return fit_picture(open_picture(row, max_pixels), shape)
        except LimitError as error:
            raise LimitError(f"row {at + 1}: {error}") from None
        except ValueError as error:
            raise CellError(at, None, str(error)) from None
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
