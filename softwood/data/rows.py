"""Parsing a table's rows, in any form that callers hold them, and finding their strange values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import gt, itemgetter, lt
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.codecs import UNREADABLE, Codec, Scalar
from softwood.data.codecs.quantities import Number
from softwood.data.frames import cells_of, coded_cells, is_frame, is_positional, labels_of, name_of
from softwood.display import abridged
from softwood.errors import CellError, DataError, RowWarning, listed, nearest, quoted

MAX_WARNINGS = 100
"""For one call. The last of them counts those that were left out."""
_LISTED = 20  # names, in a message


class RowParser:
    """Reads rows by the trained columns, into values: (rows, slots) float64."""

    def __init__(self, codecs: Sequence[Codec], slots: Sequence[slice], order: list[int]) -> None:
        """`order` gives the codec of each cell of an array row."""
        self._codecs, self._slots = codecs, slots
        self.names = [codec.column.name for codec in codecs]
        self._array_names = [self.names[at] for at in order]
        self._array_places = None if order == sorted(order) else np.argsort(order).tolist()
        self._unnamed = self.names == [f"x{at}" for at in range(len(codecs))]
        self._width = slots[-1].stop if slots else 0
        scalars = [(at, each) for at, each in enumerate(codecs) if isinstance(each, Scalar)]
        self._scalar = len(scalars) == len(codecs)
        # NumPy reads plain numbers by itself, many times faster than a call for each.
        self._readers = [
            (at, each.read) for at, each in scalars if not (isinstance(each, Number) and each.plain)
        ]
        self._numeric = self._scalar and not self._readers
        self._pick = itemgetter(*self.names) if len(codecs) > 1 else self._pick_only
        self._markers = [(slots[at].start, m) for at, each in scalars for m in each.markers]

    def __call__(self, rows: Any, max_pixels: int) -> Floats:
        """From a list of rows, a 2-D array, a data frame, or a mapping of names to columns."""
        if isinstance(rows, np.ndarray) and hasattr(rows, "mask"):
            rows = rows.tolist()  # gives None for what is masked, which NumPy's casts would unmask
        if (values := self._quickly(rows)) is None:
            cells = self._of_frame(rows) if is_frame(rows) else self.columns(rows)
            values = np.empty((self._width, len(cells[0])))
            for codec, slot, each in zip(self._codecs, self._slots, cells, strict=True):
                values[slot] = _read(codec, each, max_pixels).T
            values = values.T
        for slot, marker in self._markers:
            values[values[:, slot] == marker, slot] = math.nan
        infinite = np.isinf(values)
        if np.count_nonzero(infinite):
            row, slot = np.argwhere(infinite)[0].tolist()
            name = self.names[sum(each.stop <= slot for each in self._slots)]
            raise CellError(row, name, "infinity is not allowed; use null for a gap")
        return np.ascontiguousarray(values)

    def columns(self, rows: Any) -> Sequence[Any]:
        """The rows' cells, as a list or an array for each of the model's columns."""
        if isinstance(rows, list | tuple):
            return list(zip(*self._listed(rows), strict=True)) or [()] * len(self.names)
        if isinstance(rows, Mapping):
            cells = [rows[key] for key in self._keys(rows, None)]
            if any(isinstance(each, str) or not hasattr(each, "__len__") for each in cells):
                raise DataError("expected a list of rows; put a single row in a list: [row]")
            if len({len(each) for each in cells}) > 1:
                raise DataError("the columns have different numbers of rows")
            return list(map(cells_of, cells))
        if is_frame(rows):
            return list(map(cells_of, self._of_frame(rows)))
        if hasattr(rows, "__array__"):
            return self._of_array(np.asarray(rows))
        raise DataError(f"rows must be a list, an array or a data frame, not {type(rows).__name__}")

    def cells_if_any(self, row: Any) -> Sequence[Any]:
        """One row's cells in the order of the columns, and None for those that it lacks."""
        try:
            cells: Sequence[Any] = self._cells(0, row)
        except CellError:
            return [row.get(name) if isinstance(row, Mapping) else None for name in self.names]
        return cells

    def _quickly(self, rows: Any) -> Floats | None:
        """The commonest requests, which turning rows into columns would slow."""
        if isinstance(rows, list | tuple):
            if not (self._numeric or (self._scalar and len(rows) == 1)):
                return None
            cells = self._listed(rows) if len(rows) != 1 else [list(self._cells(0, rows[0]))]
            try:
                for at, read in self._readers:
                    cells[0][at] = read(cells[0][at])
                values = np.array(cells, dtype=np.float64)
            except UNREADABLE:
                return None
            return values if values.ndim == 2 else None
        if not self._numeric or self._array_places:
            return None
        if is_frame(rows):
            # Only pandas: polars would turn dates beside numbers into numbers.
            if not hasattr(rows, "iloc") or labels_of(rows) != self.names:
                return None
            rows = rows.to_numpy()
        fits = isinstance(rows, np.ndarray) and rows.shape[1:] == (self._width,)
        return np.array(rows, np.float64, order="C") if fits and rows.dtype.kind in "fiub" else None

    def _listed(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Each row as its cells in the order of the columns."""
        kinds = set(map(type, rows))
        if kinds == {list} and set(map(len, rows)) == {len(self.names)}:
            return list(map(self._reordered, rows)) if self._array_places else rows
        if kinds == {dict}:
            try:
                return list(map(self._pick, rows))
            except KeyError:
                pass  # the row-by-row pass says which row lacks what
        return [self._cells(at, row) for at, row in enumerate(rows)]

    def _cells(self, at: int, row: Any) -> Any:
        if hasattr(row, "keys"):
            try:
                return self._pick(row)
            except KeyError:
                return [row[key] for key in self._keys(row.keys(), at)]
        if not isinstance(row, list | tuple | np.ndarray):
            if isinstance(row, str) and len(self._codecs) == 1 and self._codecs[0].encoded:
                return (row,)
            problem = f"a row is an object keyed by column name or an array, not {quoted(row)}"
            raise CellError(at, None, problem)
        if len(row) != len(self.names):
            raise CellError(at, None, self._wrong_width(len(row)))
        return self._reordered(row) if self._array_places else row

    def _reordered(self, cells: Any) -> Any:
        """An array row's cells in the order of the codecs."""
        return [cells[at] for at in self._array_places] if self._array_places else cells

    def _pick_only(self, row: Any) -> tuple[Any]:
        return (row[self.names[0]],)

    def _of_frame(self, frame: Any) -> Sequence[Any]:
        labels = labels_of(frame)
        if is_positional(labels, self.names):
            if len(labels) != len(self.names):
                raise DataError(f"each row {self._wrong_width(len(labels))}")
            keys = self._reordered(labels)
        else:
            keys = self._keys(labels, None)
        if len(set(labels)) < len(labels):
            for key in (key for key in keys if labels.count(key) > 1):
                raise DataError(f"two columns are named {quoted(key)}; rename one")
        return [frame[key] for key in keys]

    def _of_array(self, array: Array) -> Sequence[Any]:
        if array.dtype.names:
            return self.columns({name: array[name] for name in array.dtype.names})
        if array.ndim == 1 and array.dtype.kind in "OU":
            return self.columns(array.tolist())
        if array.ndim != 2:
            raise DataError(f"expected an array of rows by columns, not of shape {array.shape}")
        if array.shape[1] != len(self.names):
            raise DataError(f"each row {self._wrong_width(array.shape[1])}")
        return list(self._reordered(array.T))

    def _keys(self, keys: Iterable[Any], row: int | None) -> list[Any]:
        """The key of each column. Training strips names, composes accents, and calls 0 `x0`."""
        given = {key: key for key in keys}
        if not all(name in given for name in self.names):
            given = {name_of(key): key for key in given} | given
            if self._unnamed:
                given = {f"x{name}": key for name, key in given.items()} | given
        if absent := [name for name in self.names if name not in given]:
            problem = absence(absent, set(given) - set(self.names))
            raise DataError(problem) if row is None else CellError(row, None, problem)
        return [given[name] for name in self.names]

    def _wrong_width(self, width: int) -> str:
        names = abridged(self._array_names, 12)
        return f"has {width} values, but the model takes {len(self.names)}: {names}"


def _read(codec: Codec, column: Any, max_pixels: int) -> Floats:
    coded = coded_cells(column) if isinstance(codec, Scalar) else None
    if coded and len(coded[0]) < len(column):
        with suppress(CellError):  # which would name the wrong row
            return codec.read_column(coded[0], max_pixels)[coded[1]]
    return codec.read_column(cells_of(column), max_pixels)


class Bounds:
    """The usual values of each slot, checked cheaply enough for every prediction."""

    def __init__(self, codecs: Sequence[Codec], slots: Sequence[slice]) -> None:
        self._codecs = codecs
        self._starts = np.array([each.start for each in slots], dtype=np.intp)
        width = slots[-1].stop if slots else 0
        self._low, self._high = np.full(width, -math.inf), np.full(width, math.inf)
        self._no_gaps = np.zeros(width, dtype=bool)
        for codec, slot in zip(codecs, slots, strict=True):
            self._no_gaps[slot] = codec.suspects_gaps()
            checked = slot.start if codec.encoded else slot
            self._low[checked], self._high[checked] = codec.usual()
        self._checks_gaps = bool(self._no_gaps.any())
        self._lows, self._highs = self._low.tolist(), self._high.tolist()

    def hold(self, values: Floats) -> bool:
        """Whether every value is usual."""
        if len(values) == 1 and len(self._lows) <= 32:  # faster than NumPy's calls
            row = values[0].tolist()
            if not math.isnan(sum(row)):
                return not (any(map(lt, row, self._lows)) or any(map(gt, row, self._highs)))
        return not np.count_nonzero(self._outside(values))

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
        outside: Array = values < self._low
        outside |= values > self._high
        return outside | (np.isnan(values) & self._no_gaps) if self._checks_gaps else outside


def absence(names: Sequence[str], others: Iterable[object]) -> str:
    """The message for columns that are missing, with any of the `others` that look like them."""
    others, first = sorted(map(str, islice(others, 1000))), names[:_LISTED]
    close = {name: found for name in first if (found := nearest(name, others)) is not None}
    if len(names) == 1:
        hint = f"; is {quoted(close[names[0]])} meant to be it?" if close else ""
        return f"the column {quoted(names[0])} is missing{hint}"
    hints = " ".join(f"Is {quoted(b)} meant to be {quoted(a)}?" for a, b in close.items())
    return f"the columns {listed(names, _LISTED)} are missing{hints and '. '}{hints}"
