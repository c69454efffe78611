"""Finding values that training saw nothing like, cheaply enough for every prediction."""

import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import gt, lt
from typing import Any, TypedDict

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.codecs.base import Codec
from softwood.errors import listed, quoted

MAX_WARNINGS = 100
"""For one call. The last of them counts those that were left out."""


class DataWarning(UserWarning):
    """A row was answered, but it holds a value that training saw nothing like."""


class RowWarning(TypedDict):
    row: int
    """Counted from 0."""
    column: str | None
    message: str


class Bounds:
    """The usual values of each slot."""

    def __init__(self, codecs: Sequence[Codec], slots: Sequence[slice]) -> None:
        self._codecs = codecs
        self._starts = np.array([each.start for each in slots], dtype=np.intp)
        width = slots[-1].stop if slots else 0
        self._low, self._high = np.full(width, -math.inf), np.full(width, math.inf)
        for codec, slot in zip(codecs, slots, strict=True):
            checked = slot.start if codec.encoded else slot
            self._low[checked], self._high[checked] = codec.usual()
        self._filled = [s.start for c, s in zip(codecs, slots, strict=True) if c.suspects_gaps()]
        self._lows, self._highs = self._low.tolist(), self._high.tolist()

    def hold(self, values: Floats) -> bool:
        """Whether every value is usual."""
        if self._filled and np.isnan(values[:, self._filled]).any():
            return False
        if len(values) == 1 and len(self._lows) <= 32:  # faster than NumPy's calls
            row = values[0].tolist()
            return not (any(map(lt, row, self._lows)) or any(map(gt, row, self._highs)))
        return not (np.count_nonzero(values < self._low) or np.count_nonzero(values > self._high))

    def strange(self, values: Floats) -> Array:
        """(rows, columns) bool."""
        return np.logical_or.reduceat(self._outside(values), self._starts, axis=1)

    def warnings(self, values: Floats, cell: Callable[[int, int], Any]) -> list[RowWarning]:
        """`cell` gives what the user wrote in a row and column, or None."""
        found = np.argwhere(self.strange(values))
        # Each column's first is kept, so that one column's many cannot hide another's.
        firsts = np.unique(found[:, 1], return_index=True)[1].tolist()
        kept = list(dict.fromkeys([*firsts, *range(min(len(found), MAX_WARNINGS))]))
        shown: list[RowWarning] = []
        for row, at in found[sorted(kept[:MAX_WARNINGS])].tolist():
            codec = self._codecs[at]
            message = self.message(values[row], at, None if codec.ordered else cell(row, at))
            name = None if codec.bare else codec.column.name
            shown.append({"row": row, "column": name, "message": message})
        if len(found) > MAX_WARNINGS:
            shown[-1]["message"] += f" ({len(found) - MAX_WARNINGS:,} more values are strange)"
        return shown

    def message(self, row: Floats, at: int, cell: Any) -> str:
        """What is strange in one column of a (width,) row."""
        codec = self._codecs[at]
        slot = (
            self._starts[at] if codec.encoded or codec.slots == 1 else self._outside(row).argmax()
        )
        return codec.warning(float(row[slot]), cell)

    def _outside(self, values: Floats) -> Array:
        outside: Array = (values < self._low) | (values > self._high)
        outside[..., self._filled] |= np.isnan(values[..., self._filled])
        return outside


def warning_text(warning: RowWarning, rows_before: int = 0) -> str:
    """As errors do, the text counts rows from 1."""
    where = "" if warning["column"] is None else f", column {quoted(warning['column'])}"
    return f"row {rows_before + warning['row'] + 1}{where}: {warning['message']}"


def warn(found: Sequence[RowWarning]) -> None:
    """One Python warning for them all, given at the first caller outside softwood."""
    if not found:
        return
    frames = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    level = 1 + len(list(takewhile(lambda module: module.startswith("softwood"), frames)))
    first, *others = found
    text = warning_text(first)
    if others:
        names = list(dict.fromkeys(each["column"] for each in others if each["column"] is not None))
        where = f", in {listed(names, 8)}" if names else ""
        text += f"{'' if text.endswith('?') else '.'} There are more strange values{where}."
    warnings.warn(text, DataWarning, stacklevel=level)
