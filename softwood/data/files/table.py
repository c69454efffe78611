"""Some rows of a data file, by column, and the matching of columns to names."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from softwood.arrays import Array, Ints
from softwood.data.dataset import ID_COLUMN
from softwood.data.rows import absence
from softwood.errors import DataError, choices, quoted

_NO_HEADER = (
    "the file seems to have no header, so add one, or give --no-header for the model's order, or "
    "--header if its first row does name the columns"
)
_ALIGNED = "the file has one column; if spaces separate its fields, give --separator spaces"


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
    """The rows of the sheet that this table covers, empty ones too, numbered as the sheet does."""
    places: Ints | None = None
    """(rows,): each row's number, if some rows of `span` were left out."""

    @property
    def exported(self) -> bool:
        """Whether these are taught examples, which softwood wrote itself."""
        return ID_COLUMN in self.names

    def export_columns(self) -> tuple[str, str]:
        """Where an export has each example's source and time. A model's own columns come first."""
        source, taught_at = (
            f"example_{name}" if f"example_{name}" in self.names else name
            for name in ("source", "taught_at")
        )
        return source, taught_at

    def row_numbers(self) -> list[int]:
        return list(self.span if self.places is None else self.places.tolist())

    def without(self, rows: Ints | slice) -> "Table":
        """The other rows, which keep their numbers."""
        places = np.arange(self.span.start, self.span.stop) if self.places is None else self.places
        columns = [np.delete(cells, rows) for cells in self.columns]
        return replace(self, columns=columns, places=np.delete(places, rows))

    def slices(self, size: int, progress_before: float = 0.0) -> Iterator["Table"]:
        """The same rows, in tables of at most `size`."""
        if len(self) <= size:
            yield self
            return
        numbers, first = self.row_numbers(), self.span.start
        for start in range(0, len(self), size):
            stop = min(start + size, len(self))
            span = range(first, first := numbers[stop] if stop < len(self) else self.span.stop)
            yield replace(
                self,
                columns=[cells[start:stop] for cells in self.columns],
                progress=progress_before + (self.progress - progress_before) * stop / len(self),
                span=span,
                places=None if self.places is None else self.places[start:stop],
            )

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, name: str, taken: Sequence[str] = ()) -> int | None:
        """The position of the column of this name, or else of one that differs by case or spacing.

        `taken` are names that belong to other columns, and so are no other form of this one.
        """
        found = [at for at, each in enumerate(self.names) if each == name]
        if not found:
            key = name_key(name)
            loose = [at for at, each in enumerate(self.names) if name_key(each) == key]
            found = [at for at in loose if self.names[at] not in taken]
        if len(found) > 1:
            positions = " and ".join(str(at + 1) for at in found[:2])
            raise DataError(f"columns {positions} are both named {quoted(name)}; rename one")
        return found[0] if found else None

    def position(self, name: str) -> int:
        """The column that a flag means: by its name, or by its position counting from 1."""
        if (at := self.find(name)) is not None:
            return at
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if self._is_aligned:
            hint = _ALIGNED
        elif list(self.names) == numbered_names(len(self.names)):
            hint = f"the file has no header, so give a position from 1 to {len(self.names)}"
        else:
            hint = choices(name, self.names)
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
        exact = {name: at for at, name in enumerate(self.names)}
        distinct = len(exact) == len(self.names)
        found = [exact[n] if distinct and n in exact else self.find(n, names) for n in names]
        if absent := [name for name, at in zip(names, found, strict=True) if at is None]:
            if self._is_aligned:
                hint = _ALIGNED
            elif list(self.names) == numbered_names(len(self.names)):
                hint = _NO_HEADER
            else:
                raise DataError(absence(absent, set(self.names).difference(names)))
            raise DataError(f"{absence(absent, ())}; {hint}")
        return [self.columns[at] for at in found if at is not None]

    @property
    def _is_aligned(self) -> bool:
        if self.separator is None or len(self.names) > 1:
            return False
        return all(" " in str(cell).strip() for cell in [*self.columns[0][:5]] or self.names)


def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"column{at + 1}" for at in range(count)]
