"""A table model's rows, in any of the forms that callers hold them, as values."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column
from softwood.errors import CellError, DataError, nearest, quoted
from softwood.inputs.cells import cell_reader, text_of
from softwood.inputs.numerals import read_number

# Under this many rows, taking a data frame apart by column costs more than reading its cells.
SMALL_FRAME = 64
_UNREADABLE = (ValueError, TypeError, OverflowError)


class RowParser:
    """Reads rows by the trained columns. Every method returns values: (rows, columns) float64."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.names = [column.name for column in columns]
        self._wanted = frozenset(self.names)
        self._readers = [cell_reader(column) for column in columns]
        self._textual = [at for at, column in enumerate(columns) if column.type != "number"]
        self._pick = itemgetter(*self.names) if len(columns) > 1 else self._pick_only
        self._markers = [
            (at, marker)
            for at, column in enumerate(columns)
            for text in column.missing
            if column.type == "number" and (marker := read_number(text, ".")) is not None
        ]

    def __call__(self, rows: Any) -> Floats:
        """From a list of rows, a 2-D array, a data frame, or a mapping of names to columns."""
        if isinstance(rows, list | tuple):
            return self._from_rows(rows)
        if isinstance(rows, Mapping):
            self._require(rows, None)
            return self.from_columns([rows[name] for name in self.names])
        if hasattr(rows, "columns"):
            return self._from_frame(rows)
        if hasattr(rows, "__array__"):
            return self._from_array(np.asarray(rows))
        raise DataError(f"rows must be a list, an array or a data frame, not {type(rows).__name__}")

    def from_columns(self, cells: Sequence[Any]) -> Floats:
        """From one sequence of cells for each column."""
        if any(isinstance(each, str) or not hasattr(each, "__len__") for each in cells):
            raise DataError("expected a list of rows; put a single row in a list: [row]")
        if len({len(each) for each in cells}) > 1:
            raise DataError("the columns have different numbers of rows")
        values = np.empty((len(cells), len(cells[0])))
        for at, each in enumerate(cells):
            values[at] = self._column(at, each)
        return self._checked(values.T)

    def _from_rows(self, rows: Sequence[Any]) -> Floats:
        if not rows:
            return np.empty((0, len(self.names)))
        listed = self._listed(rows) if len(rows) > 1 else [self._cells(0, rows[0])]
        try:
            if not self._textual:
                values = np.array(listed, dtype=np.float64)
            elif len(listed) == 1:  # the commonest request, which turning about would slow
                row = list(listed[0])
                for at in self._textual:
                    row[at] = self._readers[at](row[at])
                values = np.array([row], dtype=np.float64)
            else:
                cells: list[Any] = list(zip(*listed, strict=True))
                for at in self._textual:
                    cells[at] = list(map(self._readers[at], cells[at]))
                values = np.array(cells, dtype=np.float64).T
        except _UNREADABLE:
            values = np.empty(0)
        if values.ndim == 2:
            return self._checked(values)
        return self.from_columns(list(zip(*listed, strict=True)))

    def _listed(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Each row as its cells in the order of the columns."""
        kinds = set(map(type, rows))
        if kinds == {list} and set(map(len, rows)) == {len(self.names)}:
            return rows
        if kinds == {dict}:
            try:
                return list(map(self._pick, rows))
            except KeyError:
                pass  # the row-by-row pass says which row lacks what
        return [self._cells(at, row) for at, row in enumerate(rows)]

    def _cells(self, at: int, row: Any) -> Any:
        if hasattr(row, "keys"):
            if not self._wanted.issubset(row.keys()):
                self._require(row.keys(), at)
            return self._pick(row)
        if not isinstance(row, list | tuple | np.ndarray):
            problem = f"a row is an object keyed by column name or an array, not {quoted(row)}"
            raise CellError(at, None, problem)
        if len(row) != len(self.names):
            raise CellError(at, None, self._wrong_width(len(row)))
        return row

    def _pick_only(self, row: Any) -> tuple[Any]:
        return (row[self.names[0]],)

    def _from_frame(self, frame: Any) -> Floats:
        labels = list(frame.columns)
        if labels != self.names:
            if labels == list(range(len(labels))):  # made from an array, so it has no names
                return self._from_array(frame.to_numpy())
            by_name = {str(label).strip(): label for label in labels}
            self._require(by_name, None)
            frame = frame[[by_name[name] for name in self.names]]
        if len(frame) < SMALL_FRAME or not self._textual:
            return self._from_array(frame.to_numpy())
        return self.from_columns([frame[label] for label in frame.columns])

    def _from_array(self, array: Array) -> Floats:
        if array.ndim == 1 and array.dtype == object:
            return self._from_rows(array.tolist())
        if array.ndim != 2:
            raise DataError(f"expected an array of rows by columns, not of shape {array.shape}")
        if array.shape[1] != len(self.names):
            raise DataError(f"each row {self._wrong_width(array.shape[1])}")
        if array.dtype.kind in "fiub" and not self._textual:
            return self._checked(array.astype(np.float64, order="C"))
        if array.dtype.kind == "M":
            array = array.astype("datetime64[us]")  # nanoseconds would be listed as integers
        return self._from_rows(array.tolist())

    def _column(self, at: int, cells: Any) -> Floats:
        read = self._readers[at]
        is_number = self.columns[at].type == "number"
        try:
            if is_number:
                values = np.asarray(cells, dtype=np.float64)
            elif hasattr(cells, "factorize"):
                codes, distinct = cells.factorize()  # a gap has the code -1
                values = np.array([*map(read, distinct), math.nan])[codes]
            else:
                values = np.fromiter(map(read, _as_list(cells)), np.float64, len(cells))
            if values.ndim == 1:
                return values
        except _UNREADABLE:
            pass  # a marker of missing values, or a cell to report
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = read(cell if is_number else text_of(cell))
            except _UNREADABLE as error:
                raise CellError(row, self.names[at], str(error)) from None
        return values

    def _checked(self, values: Floats) -> Floats:
        infinite = np.isinf(values)
        if np.count_nonzero(infinite):
            row, at = np.argwhere(infinite)[0].tolist()
            raise CellError(row, self.names[at], "infinity is not allowed; use null for a gap")
        for at, marker in self._markers:
            values[values[:, at] == marker, at] = math.nan
        return np.ascontiguousarray(values)

    def _require(self, keys: Any, row: int | None) -> None:
        for name in self.names:
            if name not in keys:
                others = (key for key in keys if key not in self._wanted)
                close = nearest(name, islice(others, 1000))
                hint = "" if close is None else f"; is {quoted(close)} meant to be it?"
                problem = f"the column {quoted(name)} is missing{hint}"
                raise DataError(problem) if row is None else CellError(row, None, problem)

    def _wrong_width(self, width: int) -> str:
        names = ", ".join(self.names[:12]) + (", ..." if len(self.names) > 12 else "")
        return f"has {width} values, but the model takes {len(self.names)}: {names}"


def _as_list(cells: Any) -> Any:
    """Going through a list is several times faster than through an array of objects."""
    return cells.tolist() if isinstance(cells, np.ndarray) and cells.dtype == object else cells
