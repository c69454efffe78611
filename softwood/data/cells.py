"""A cell's text, which is the same whichever program wrote the cell, and which texts are gaps."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from datetime import timedelta
from numbers import Real
from typing import SupportsFloat, TypeGuard

import numpy as np

from softwood.data.times import write_duration

Cell = str | int | float | bool | None

MISSING_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"])
"""Missing in any column and letter case, unless it is a trained category or `codes_among` them."""
NO_NUMBER_WORDS = MISSING_WORDS | {"none", "-", "--", ".", "\u2013", "\u2014"}
"""Missing among numbers and dates. Among categories, "None" and "-" are often real answers."""
TRUTHS = {"false": 0, "true": 1}

_CODES = ("NA", "Na", "na", "NAN", "NAT")
_SHARE_OF_CODES = 0.75
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


def text_of(cell: object) -> str:
    """A scalar as text, such that 7, 7.0 and "7" agree, and "" for a gap of any library.

    Raises ValueError for a cell that is no scalar.
    """
    if isinstance(cell, str):
        # macOS writes an accent as a second character, and it is the same text.
        return unicodedata.normalize("NFC", cell).strip()
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        whole = cell.is_integer() and -1e16 < cell < 1e16
        return str(int(cell)) if whole else "" if math.isnan(cell) else str(cell)
    if isinstance(cell, bytes):
        return text_of(cell.decode())
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        raise ValueError(f"expected one value, not a {type(cell).__name__}")
    if cell is None or ((cell != cell) is not False and str(cell).casefold() in MISSING_WORDS):
        return ""  # NaT and pandas' NA are not equal to themselves
    if isinstance(cell, np.timedelta64):
        return write_duration(cell.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if isinstance(cell, timedelta):
        return write_duration(cell.total_seconds())
    return str(cell)


def json_cell(cell: object) -> Cell:
    """A cell of any library as JSON can hold it, with the same meaning."""
    if isinstance(cell, np.float32 | np.float16):
        cell = float(str(cell))  # as a wider float, it would gain digits that mean nothing
    elif isinstance(cell, np.generic) and cell.dtype.kind in "fiub":
        cell = cell.item()
    elif isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else text_of(cell) or None
    if isinstance(cell, int) and not -(2**63) <= cell < 2**64:
        return str(cell)  # JSON libraries refuse such a number, or round it
    return cell if isinstance(cell, str | int) else text_of(cell) or None


def is_real(cell: object) -> TypeGuard[SupportsFloat]:
    """NumPy counts a duration as an integer, and a truth value as none."""
    return isinstance(cell, Real | np.bool_) and not isinstance(cell, np.timedelta64)


def codes_among(texts: Collection[str]) -> set[str]:
    """The markers of a missing value that are real codes beside these categories or labels.

    Among codes of two capitals, NA is Namibia or North America. Among those of three, NAN and NAT
    are airports. So a marker is a code if nearly all the texts have its length and letter case.
    """
    real = [text for text in texts if text.casefold() not in MISSING_WORDS]
    shapes = Counter(_shape(text) for text in real if len(text) <= 3)
    least = max(1, _SHARE_OF_CODES * len(real))
    return {code for code in _CODES if shapes[_shape(code)] >= least}


def _shape(text: str) -> str:
    return "".join("A" if each.isupper() else "a" if each.islower() else "?" for each in text)


def folded(text: str) -> str:
    """Text without the differences that saving a file again brings: case, spacing, "1.0"."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
