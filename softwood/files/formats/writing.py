"""CSV whose text a spreadsheet cannot run as a formula, and that softwood reads back unchanged."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import numpy as np

from softwood.arrays import Array

# Spreadsheets take a leading apostrophe to mean text. Text that already begins like a guarded
# formula gets one too, so that reading can always take exactly one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-+=@])")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?([eE][-+]?\d+)?")
GUARDED = re.compile(r"'(?:[\t\r]|\s{0,99}[-+=@])")


def write_csv(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8 CSV. None is an empty field."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header is not None:
        writer.writerow(map(guard, header))
    writer.writerows(map(guard, row) for row in rows)
    return text.getvalue().encode()


def guard(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def unguard(cells: Array) -> Array:
    if cells.dtype != object:
        return cells
    restored = (
        cell[1:] if cell and cell[0] == "'" and _FORMULA.match(cell, 1) else cell for cell in cells
    )
    return np.fromiter(restored, object, len(cells))
