"""Some rows of a data file, by column, with the numbers that a spreadsheet gives them."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from softwood.arrays import Array, Ints
from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN
from softwood.data.rows import absence
from softwood.errors import CellError, DataError, LimitError, choices, quoted

MAX_COLUMNS = 20_000
PIXELS, LABELS, FILES = "x", "y", "file"
"""The columns of an `.npz` file, and of a folder of pictures."""

_NO_HEADER = (
    "the file seems to have no header, so add one, or give --no-header for the model's order, or "
    "--header if its first row does name the columns"
)


class Nested(str):
    """The text of a list or an object, from a format that has those."""


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    columns: Sequence[Array]
    """Each (rows,), as `softwood.data.frames` describes. Pictures are a column."""
    typed: bool = False
    """Whether the format tells text from numbers, so that the label "7" was meant as text."""
    separator: str | None = None
    """Between fields, if the file is delimited text."""
    index: Collection[str] = ()
    """The columns that were a data frame's index."""
    progress: float = 1.0
    """The share of the file that has been read, with these rows."""
    span: range = range(0)
    """The rows of the file that this table covers, with those that were skipped."""
    numbers: Ints = field(default_factory=lambda: np.arange(0))
    """(rows,): each row's number in messages. A header, a title or an empty row counts too."""
    repeated: Collection[str] = ()
    """Names that the header had more than once. The later columns are NAME.1, NAME.2 and so on."""

    @property
    def exported(self) -> bool:
        """Whether these are taught examples, which softwood wrote itself."""
        return ID_COLUMN in self.names

    @property
    def pictures(self) -> bool:
        """Whether the first column holds pictures, as arrays or as files."""
        first = self.columns[0]
        return first.ndim > 1 or (len(first) > 0 and isinstance(first[0], Path))

    def export_columns(self) -> tuple[str, str]:
        """Where an export has each example's source and time. A model's own columns come first."""
        source, taught_at = (
            f"example_{name}" if f"example_{name}" in self.names else name
            for name in ("source", "taught_at")
        )
        return source, taught_at

    def starting_at(self, row: int) -> "Table":
        """The table with its rows numbered from `row`."""
        stop = row + len(self)
        return replace(self, span=range(row, stop), numbers=np.arange(row, stop))

    def standing_in(self, other: str, name: str) -> "Table":
        """The table with its column `other` called `name`, if it has none of that name."""
        if self.find(name) is not None or (at := self.find(other)) is None:
            return self
        return replace(self, names=[*self.names[:at], name, *self.names[at + 1 :]])

    def take(self, rows: Array | slice) -> "Table":
        """Some of the rows, which keep their numbers."""
        columns = [cells[rows] for cells in self.columns]
        return replace(self, columns=columns, numbers=self.numbers[rows])

    def error(self, row: int, column: str | None, problem: str) -> DataError:
        """About the row at this position in the table."""
        return _row_error(self.numbers[row], column, problem)

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, name: str, taken: Collection[str] = ()) -> int | None:
        """The position of the column of this name, or else of one that differs by case or spacing.

        `taken` are names that belong to other columns, and so are no other form of this one.
        """
        if name in self._by_name:
            return self._by_name[name]
        found = [at for at in self._by_key.get(name_key(name), ()) if self.names[at] not in taken]
        if len(found) > 1:
            raise named_twice(name)
        return found[0] if found else None

    def position(self, name: str) -> int:
        """The column that a flag means: by its name, or by its position counting from 1."""
        if (at := self.find(name)) is not None:
            return at
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        by_position = f"the file has no header, so give a position from 1 to {len(self.names)}"
        hint = self._misread(by_position) or choices(name, self.names)
        raise DataError(f"there is no column {quoted(name)}; {hint}")

    def positions(self, lists: Sequence[str]) -> list[int]:
        """The columns that a repeatable COL[,COL] flag means. A name may itself hold a comma."""
        names = [
            name.strip()
            for listed in lists
            for name in ([listed] if self.find(listed) is not None else listed.split(","))
        ]
        return list(dict.fromkeys(map(self.position, names)))

    def pick(self, names: Sequence[str]) -> list[Array]:
        """The columns of these names. Raises DataError, naming all that are absent."""
        taken = set(names)
        found = [self.find(name, taken) for name in names]
        if set(found) == {None} and all(name == f"x{at}" for at, name in enumerate(names)):
            found = [self.find(name[1:]) for name in names]  # a frame calls an array's x0 just 0
        if absent := [name for name, at in zip(names, found, strict=True) if at is None]:
            if hint := self._misread(_NO_HEADER):
                raise DataError(f"{absence(absent, ())}; {hint}")
            raise DataError(absence(absent, set(self.names) - taken))
        return [self.columns[at] for at in found if at is not None]

    def labels(self, name: str) -> Array:
        """The cells of a target column."""
        [cells] = self.pick([name])
        if self.typed and cells.dtype == object and Nested in (kinds := list(map(type, cells))):
            row = kinds.index(Nested)
            problem = f"a row has one label, and {quoted(cells[row])} is a list or an object"
            raise self.error(row, name, problem)
        return cells

    def _misread(self, without_header: str) -> str | None:
        """The advice for a column that is not found, if the whole file may have been misread."""
        cells = [*self.columns[0][:5]] or self.names
        if self.separator and len(self.names) == 1 and all(" " in text_of(c) for c in cells):
            return "the file has one column; if spaces separate its fields, give --separator spaces"
        return without_header if list(self.names) == numbered_names(len(self.names)) else None

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names)}

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(at)
        return places


@contextmanager
def numbering(numbers: Ints | Sequence[int]) -> Iterator[None]:
    """Give an error about a cell its row's number in the file, in place of its position."""
    try:
        yield
    except CellError as error:
        raise _row_error(numbers[error.row], error.column, error.problem) from None


def _row_error(number: int, column: str | None, problem: str) -> DataError:
    # No CellError, whose row a caller would take for a position.
    return DataError(str(CellError(number - 1, column, problem)))


def check_width(columns: int) -> int:
    if columns > MAX_COLUMNS:
        raise LimitError(f"it has more than {MAX_COLUMNS:,} columns")
    return columns


def named_twice(name: str) -> DataError:
    return DataError(f"more than one column is named {quoted(name)}; rename all but one")


def name_key(name: str) -> str:
    """A name without its case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"column{at + 1}" for at in range(count)]
