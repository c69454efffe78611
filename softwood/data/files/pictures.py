"""`.npz` arrays and folders of pictures, as tables. Pictures are the column `x`."""

import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from softwood.arrays import Array
from softwood.columns import ImageShape
from softwood.data.dataset import ID_COLUMN
from softwood.data.files.table import Table
from softwood.data.images import FORMATS, MAX_SIDE, fit_picture, open_picture
from softwood.errors import DataError, SettingError
from softwood.runtime import chunks

DEFAULT_SIDE = 64
"""Larger pictures in a folder are scaled down to this, unless `--image-size` says otherwise."""
PIXELS, LABELS, FILES = "x", "y", "file"


def holds_pictures(table: Table) -> bool:
    first = table.columns[0]
    return first.ndim > 1 or (len(first) > 0 and isinstance(first[0], Path))


def is_picture(file: Path) -> bool:
    """By its name, so that a damaged picture is an error. Without a known suffix, by its header."""
    if file.suffix.lower() in _picture_suffixes():
        return True
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            return bool(Image.open(stream, formats=FORMATS))
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


@cache
def _picture_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS}


def array_tables(file: BinaryIO) -> Iterator[Table]:
    """`x`, and `y` if it is there. A 2-D array's columns are x0, x1, ... or y0, y1, ..."""
    try:
        with np.load(file, allow_pickle=False) as stored:
            arrays = {key: stored[key] for key in (PIXELS, LABELS, ID_COLUMN) if key in stored}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DataError("it is not a readable .npz file of plain arrays") from None
    x = arrays.get(PIXELS)
    if x is None or not 2 <= x.ndim <= 4 or x.dtype.kind not in "fiub" or 0 in x.shape[1:]:
        raise DataError("it needs an array x of numbers, with 2 to 4 dimensions")
    columns: dict[str, Array] = {}
    for key, array in arrays.items():
        if array.shape[:1] != x.shape[:1] or (key != PIXELS and array.ndim > 2):
            raise DataError(f"x has {len(x)} rows, but {key} has the shape {array.shape}")
        array = array.astype(str).astype(object) if array.dtype.kind in "US" else array
        if array.ndim == 2 and (key == PIXELS or array.shape[1] > 1):
            columns |= {f"{key}{at}": each for at, each in enumerate(array.T)}
        else:
            columns[key] = array[:, 0] if array.ndim == 2 else array
    yield Table(list(columns), list(columns.values()), typed=True)


def picture_tables(root: Path, paths: Sequence[Path]) -> Iterator[Table]:
    """Pictures under the folder `root`. A picture's label is the subfolder that it is in."""
    files = [path.relative_to(root) for path in paths]
    for rows in chunks(len(files), 1000):
        some = files[rows]
        columns = {
            PIXELS: [root / file for file in some],
            LABELS: [file.parts[0] if len(file.parts) > 1 else "" for file in some],
            FILES: [file.as_posix() for file in some],
        }
        cells = [np.array(each, dtype=object) for each in columns.values()]
        yield Table(list(columns), cells, progress=min(1, rows.stop / len(files)))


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


def _picture(file: Path) -> Image.Image:
    try:
        return open_picture(file.read_bytes())
    except ValueError as error:
        raise DataError(f"{file}: {error}") from None
