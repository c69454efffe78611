"""What one column of a training file holds, gathered table by table in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

import numpy as np

from softwood.arrays import Array
from softwood.files.matching import plain_numbers
from softwood.inputs.cells import MISSING_WORDS, text_of
from softwood.inputs.numerals import is_float
from softwood.inputs.times import read_moment, zone_of

MAX_CATEGORIES = 100_000
PADDED = re.compile(r"0\d+")
"""A code such as 007, which is text."""

_SAMPLE = 2500  # distinct cells; more than the most classes that a target may have


@dataclass
class Profile:
    categorical: bool = False
    """Whether every distinct number matters, because the user calls them categories."""
    counts: Counter[object] = field(default_factory=Counter)
    """The distinct cells, in the order first seen."""
    uncounted: int = 0
    """Cells that are numbers, and were left out of `counts` once it had a sample of them."""
    overflowed: bool = False
    """Whether there were too many words to keep, so that `counts` is only a sample."""
    first_rows: dict[str, list[int]] = field(default_factory=dict)
    """Where the first few words are, in case they turn out to be strays."""
    rows: int = 0
    separator: str | None = None
    """Between the file's fields, if it is delimited text."""
    literal: set[str] = field(default_factory=set)
    """Words such as NA that came typed as text, and so are no gaps among categories."""
    zones: set[str] = field(default_factory=set)
    """The time zones or offsets that dates came with."""

    @property
    def has_many_numbers(self) -> bool:
        return self.uncounted > 0

    def add(self, cells: Array, literal: bool = False) -> None:
        """`literal` says that the source has its own way to write a gap."""
        if cells.dtype == object:
            self.zones.update(filter(None, map(_zone, cells[:: 1 + len(cells) // 200])))
        # A long table starts with a short stretch, which is enough to show a column of numbers.
        for some in np.split(cells, [2 * _SAMPLE] if not self.rows else []):
            if self.has_many_numbers and plain_numbers(some) is not None:
                self.uncounted += len(some)
            elif not self.overflowed:
                self._count(some, literal)
            self.rows += len(some)

    def merge(self, other: "Profile") -> None:
        self.counts.update(other.counts)
        for word, rows in other.first_rows.items():
            self.first_rows.setdefault(word, [self.rows + row for row in rows])
        self.uncounted += other.uncounted
        self.rows += other.rows
        self.overflowed |= other.overflowed
        self.literal |= other.literal
        self.zones |= other.zones
        self._drop_numbers()
        self._drop_words()

    def texts(self) -> Counter[str]:
        texts: Counter[str] = Counter()
        for cell, count in self.counts.items():
            texts[text_of(cell)] += count
        return texts

    def _count(self, cells: Array, literal: bool) -> None:
        if cells.dtype.kind in "mM":  # nanoseconds would be listed as integers
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        elif cells.dtype.kind == "f" and cells.itemsize < 8:
            cells = cells.astype(str).astype(np.float64)  # 0.1, and not 0.10000000149
        # Each NaN is unequal to the others, and would be counted as a cell of its own.
        gaps = cells.dtype.kind == "f" and np.isnan(cells)
        counts = Counter(np.where(gaps, np.array(None), cells).tolist())
        self.counts.update(counts)
        if literal:
            short = (cell.strip() for cell in counts if isinstance(cell, str) and len(cell) < 9)
            self.literal.update(text for text in short if text and text.casefold() in MISSING_WORDS)
        self._drop_numbers()
        words = (cell for cell in self.counts if isinstance(cell, str) and not is_float(cell))
        for word in islice(words, 8):
            rows = self.first_rows.setdefault(word.strip(), [])
            if len(rows) < 5:
                rows.extend((self.rows + np.flatnonzero(cells == word)[:5]).tolist())
        self._drop_words()

    def _drop_numbers(self) -> None:
        numbers = [cell for cell in self.counts if _is_quantity(cell)]
        if not self.categorical and 2 * len(numbers) > len(self.counts):
            self.uncounted += sum(map(self.counts.pop, numbers[_SAMPLE:]))

    def _drop_words(self) -> None:
        if len(self.counts) > MAX_CATEGORIES:
            self.counts = Counter(dict(islice(self.counts.items(), _SAMPLE)))
            self.overflowed = True


def _zone(cell: object) -> str | None:
    try:
        moment = read_moment(cell.strip(), None) if isinstance(cell, str) else cell
    except ValueError:
        return None
    return zone_of(moment) if isinstance(moment, datetime) and moment.tzinfo else None


def _is_quantity(cell: object) -> bool:
    if isinstance(cell, str):
        return is_float(cell) and not PADDED.fullmatch(cell)
    return isinstance(cell, int | float)
