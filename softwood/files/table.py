"""Some rows of a data file, by column, and the matching of columns to names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from softwood.arrays import Array
from softwood.errors import DataError, choices, quoted


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    columns: Sequence[Array]
    """Each (rows,): numbers, or objects that are text, numbers or None. Pictures are a column."""
    typed: bool = False
    """Whether the format tells text from numbers, so that the label "7" was meant as text."""
    progress: float = 1.0
    """The share of the file that has been read, with these rows."""

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, name: str, taken: Sequence[str] = ()) -> int | None:
        """The position of the column of this name, or else of one that differs by case or spacing.

        `taken` are names that belong to other columns, and so are no other spelling of this one.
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
        if list(self.names) == numbered_names(len(self.names)):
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


def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"column{at + 1}" for at in range(count)]
