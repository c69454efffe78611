"""CSV whose text a spreadsheet cannot run as a formula, and that softwood reads back unchanged."""

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np

from softwood.arrays import Array

# Spreadsheets take a leading apostrophe to mean text. Text that already begins like a guarded
# formula gets one too, so that reading can always take exactly one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-+=@])")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?([eE][-+]?\d+)?")
GUARDED = re.compile(r"'(?:[\t\r]|\s*+[-+=@])")


def write_csv(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8 CSV. None is an empty field."""
    lines: list[str] = []
    # The writer quotes the characters of its line ending, and a bare \r would start a new row.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    if header is not None:
        writer.writerow(map(guard, header))
    writer.writerows(map(guard, row) for row in rows)
    return "".join([f"{line[:-2]}\n" for line in lines]).encode()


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
