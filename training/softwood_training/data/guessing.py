"""What a training column holds: a profile of its cells, and the type that it shows."""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

import numpy as np

from softwood.arrays import Array, Ints
from softwood.columns import Column
from softwood.data.cells import MISSING_WORDS, NO_NUMBER_WORDS, TRUTHS, codes_among, text_of
from softwood.data.codecs.category import Category
from softwood.data.files.matching import (
    DECIMAL_ADVICE,
    FEW,
    date_format,
    date_in,
    decimal_mark,
    doubts_points,
    plain_numbers,
    stray_commas,
)
from softwood.data.files.options import FileOptions
from softwood.data.numbers import AmbiguousNumberError, is_float, is_number, read_number, spelled
from softwood.data.times import aware_moments, read_duration, zone_of
from softwood.errors import DataError, LimitError, SettingError, quoted

MAX_CATEGORIES = 100_000
_PADDED = re.compile(r"0\d+")
"""A code such as 007, which is text."""

_SAMPLE = 2500  # distinct cells; more than the most classes that a target may have
_WITH_UNIT = re.compile(r"\W{0,2}[\d.,]+ ?[^\d]{1,8}|[^\d\s]{1,3} [\d.,]+")  # 12 kg, 4.5M, USD 30
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|row|rowid|unnamed: \d+))$|[a-z]I[dD]$")


@dataclass
class Profile:
    """The cells of one column, gathered table by table in bounded memory."""

    categorical: bool = False
    """Whether every distinct number matters, because the user calls them categories."""
    counts: Counter[object] = field(default_factory=Counter)
    """The distinct cells, in the order first seen."""
    uncounted: int = 0
    """Cells that are numbers, and were left out of `counts` once it had a sample of them."""
    overflowed: bool = False
    """Whether there were too many words to keep, so that `counts` is only a sample."""
    first_rows: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    """The file and row of the first few words, in case they turn out to be strays."""
    rows: int = 0
    separator: str | None = None
    """Between the file's fields, if it is delimited text."""
    literal: set[str] = field(default_factory=set)
    """Words such as NA that came typed as text, and so are no gaps among categories."""
    moments: list[datetime] = field(default_factory=list)
    """A sample of the cells that are times with an offset from UTC."""

    def add(
        self, cells: Array, literal: bool = False, numbers: Ints | None = None, file: str = ""
    ) -> None:
        """`literal` says that the source has its own way to write a gap.

        Messages name the cells by their row `numbers`, and by any `file`.
        """
        numbers = self.rows + 1 + np.arange(len(cells)) if numbers is None else numbers
        if cells.dtype == object:
            self.moments += aware_moments(cells[:: 1 + len(cells) // 200])
        # A long table starts with a short stretch, which is enough to show a column of numbers.
        cuts = [] if self.rows else [2 * _SAMPLE]
        for some, rows in zip(np.split(cells, cuts), np.split(numbers, cuts), strict=True):
            if self.uncounted and plain_numbers(some) is not None:
                self.uncounted += len(some)
            elif not self.overflowed:
                self._count(some, literal)
                self._locate_words(some, rows, file)
                self._drop_words()
            self.rows += len(some)

    def merge(self, other: "Profile") -> None:
        self.counts.update(other.counts)
        self.first_rows = other.first_rows | self.first_rows
        self.uncounted += other.uncounted
        self.rows += other.rows
        self.overflowed |= other.overflowed
        self.literal |= other.literal
        self.moments += other.moments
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

    def _locate_words(self, cells: Array, numbers: Ints, file: str) -> None:
        words = (cell for cell in self.counts if isinstance(cell, str) and not is_float(cell))
        for word in islice(words, 8):
            rows = self.first_rows.setdefault(word.strip(), [])
            if len(rows) < 5 and cells.dtype == object:
                rows.extend((file, row) for row in numbers[cells == word][:5].tolist())

    def _drop_numbers(self) -> None:
        numbers = [cell for cell in self.counts if _is_quantity(cell)]
        if not self.categorical and 2 * len(numbers) > len(self.counts):
            self.uncounted += sum(map(self.counts.pop, numbers[_SAMPLE:]))

    def _drop_words(self) -> None:
        if len(self.counts) > MAX_CATEGORIES:
            self.counts = Counter(dict(islice(self.counts.items(), _SAMPLE)))
            self.overflowed = True


def _is_quantity(cell: object) -> bool:
    if isinstance(cell, str):
        return is_float(cell) and not _PADDED.fullmatch(cell)
    return isinstance(cell, int | float)


@dataclass(frozen=True)
class Guess:
    """How training reads a column, and what the user is told of that."""

    column: Column
    ignored: str | None = None
    """Why the column is best left out, if it is."""
    remark: str = ""

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [self.ignored, self.remark]))


class StrayCellsError(DataError):
    """A few cells do not fit their column. Its arguments are the problem and the advice."""

    def __str__(self) -> str:
        return ". ".join(self.args)


def guess(
    name: str,
    profile: Profile,
    options: FileOptions,
    wanted: str | None = None,
    mark: str | None = None,
) -> Guess:
    """Raises DataError for stray words, which are for the user to rule on.

    `wanted` is "number" or "category", if the user asked. `mark` is the file's decimal mark.
    """
    texts = profile.texts()
    present = {
        text: count
        for text, count in texts.items()
        if not _is_missing(text, options) and text.casefold() not in NO_NUMBER_WORDS
    }
    markers = (*options.missing, *sorted(set(texts) - set(present) - set(options.missing) - {""}))
    remark = ""
    if wanted != "category" and (present or wanted):
        words = {text: n for text, n in present.items() if not (is_float(text) or is_number(text))}
        column = Column(name=name, type="number", missing=markers)
        if wanted and all(text.casefold() in TRUTHS for text in words):
            words = {}
        if wanted or _are_numbers(present, words, profile.uncounted):
            return _as_numbers(column, profile, present, words, options.decimal, mark, bool(wanted))
        if len(words) == len(present) and (
            found := _as_flags_or_times(column, profile, present, options)
        ):
            return found
        if 0 < 2 * sum(words.values()) < sum(present.values()):
            remark = f"mixes numbers with words such as {quoted(next(iter(words)))}"
        elif len(measures := list(filter(_WITH_UNIT.fullmatch, words))) > max(20, len(words) / 2):
            remark = f"numbers with units, such as {quoted(measures[0])}, are not read as numbers"
    if profile.overflowed and wanted:
        raise LimitError(f"the column {quoted(name)} has more than {MAX_CATEGORIES:,} categories")
    return _as_categories(name, profile, options, bool(wanted), remark)


def shown_mark(profile: Profile) -> str | None:
    """The decimal mark that a column shows, if it is mostly numbers written as text."""
    texts = {cell.strip(): n for cell, n in profile.counts.items() if isinstance(cell, str)}
    if not any("," in text or "." in text for text in texts):
        return None
    if 2 * sum(map(is_number, islice(texts, 200))) <= min(len(texts), 200):
        return None
    return decimal_mark(texts, profile.rows, profile.separator)


def refuse_ambiguous_numbers(name: str, profile: Profile) -> None:
    """For delimited text in which no column shows the decimal mark."""
    texts = profile.texts()
    doubt = doubts_points(texts, profile.separator)
    try:
        for text in texts:
            read_number(text, doubt_point=doubt)
    except AmbiguousNumberError as error:
        raise DataError(f"column {quoted(name)}: {error}; {DECIMAL_ADVICE}") from None


def with_categories(column: Column, more: Collection[str]) -> Column:
    """The column, with those of these categories that it lacks after its own."""
    if column.in_order:  # Only the user can say where a new one belongs, so it stays unseen.
        return column
    categories = tuple(dict.fromkeys([*column.categories, *filter(None, more)]))
    missing = tuple(each for each in column.missing if each not in more)
    return column.model_copy(update={"categories": categories, "missing": missing})


def why_useless(column: Column, profile: Profile, leads: bool) -> str | None:
    """Why a column has nothing to teach, if so. Row numbers tend to be the one that `leads`."""
    texts = profile.texts()
    present = [text for text in texts if text and text not in column.missing]
    if not present:
        return "empty"
    if len(texts) == 1:
        return "constant"
    if column.type != "number" or len(present) < 20 or not all(map(str.isdecimal, present)):
        return None
    start = int(present[0] != "0")
    counting = all(text == str(number) for number, text in enumerate(present, start))
    distinct = len(present) > 0.9 * texts.total()
    return "ids" if distinct and (_ID_NAME.search(column.name) or (leads and counting)) else None


def _is_missing(text: str, options: FileOptions) -> bool:
    if text.casefold() in MISSING_WORDS or text in options.missing:
        return True
    numbers = [spelled(marker, ".") for marker in options.missing]
    return any(n is not None and n in (spelled(text, m) for m in ".,") for n in numbers)


def _are_numbers(present: dict[str, int], words: dict[str, int], uncounted: int) -> bool:
    if (
        not uncounted
        and any(map(_PADDED.fullmatch, present))
        and all(text.isdecimal() for text in present)
    ):
        return False  # codes such as 007
    long = {text for text in present if len(text) > 15 and text.isdecimal()}
    if not uncounted and len(set(map(float, long))) < 0.99 * len(long):
        return False  # codes that differ only in digits that a float lacks
    numbers, strays = len(present) - len(words), sum(words.values())
    if words and numbers <= 10 and min(words.values()) >= 5:
        return False  # levels such as 1, 2 and "3+"
    return numbers > 0 and (
        strays <= FEW * (sum(present.values()) + uncounted) or strays <= 2 < numbers
    )


def _as_numbers(
    column: Column,
    profile: Profile,
    present: dict[str, int],
    words: dict[str, int],
    asked: str | None,
    of_file: str | None,
    allow_strays: bool,
) -> Guess:
    marked = any("," in text or "." in text for text in present)
    shown = decimal_mark(present, profile.rows, profile.separator)
    typed = not any(isinstance(cell, str) and cell.strip() in present for cell in profile.counts)
    mark = asked or (None if typed else shown or (of_file if marked else None)) or "."
    strays = words if mark == "," else words | stray_commas(present, profile.rows)
    # Until the real range is known, that of the plain numbers tells what a text of 4,400 means.
    plain = [float(text) for text in present if is_float(text) and mark == "."]
    plain = list(filter(math.isfinite, plain))
    found = {"decimal": mark, "low": min(plain, default=None), "high": max(plain, default=None)}
    found["thousands"] = mark == "." and any("," in text for text in present if text not in strays)
    return _without_strays(column.model_copy(update=found), profile, strays, allow_strays)


def _as_flags_or_times(
    column: Column, profile: Profile, present: dict[str, int], options: FileOptions
) -> Guess | None:
    """The column as flags, durations or dates, if nearly all of its cells are those."""
    if all(text.casefold() in TRUTHS for text in present):
        return Guess(column.model_copy(update={"type": "flag"}))
    if (
        sum(any(map(str.isdigit, text)) * n for text, n in present.items())
        < sum(present.values()) / 2
    ):
        return None
    form = date_format(column.name, present, options.dates)
    strays = {text: n for text, n in present.items() if math.isnan(date_in(text, form))}
    # 09:30 is a time of day, unless the column also has the likes of 36:00.
    if strays and all(map(_is_duration, present)):
        return Guess(column.model_copy(update={"type": "duration"}))
    if sum(strays.values()) > FEW * sum(present.values()):
        return None
    # The sample may have missed a few offsets, which are then among the distinct cells.
    zone = options.time_zone or zone_of(profile.moments or aware_moments(present))
    found = {"type": "date", "date_format": form, "zone": zone}
    return _without_strays(column.model_copy(update=found), profile, strays, allowed=False)


def _is_duration(text: str) -> bool:
    try:
        read_duration(text)
    except ValueError:
        return False
    return True


def _as_categories(
    name: str, profile: Profile, options: FileOptions, wanted: bool, remark: str
) -> Guess:
    texts = profile.texts()
    kept = (profile.literal | set(options.not_missing) | codes_among(texts)) - set(options.missing)
    marked = {text for text in texts if _is_missing(text, options) and text not in kept} | {""}
    present = Counter({text: count for text, count in texts.items() if text not in marked})
    categories = tuple(sorted(present, key=lambda text: (-present[text], text)))
    words = sorted(marked - set(options.missing) - {""})
    missing = (*options.missing, *words)
    column = Column(name=name, type="category", categories=categories, missing=missing)
    many = profile.overflowed or profile.uncounted
    if wanted or not (many or len(present) > max(20, present.total() / 2)):
        return Guess(column, None, remark)
    return Guess(column, "ids or free text", remark or f"--text {quoted(name)} reads it as text")


def _without_strays(
    column: Column, profile: Profile, strays: dict[str, int], allowed: bool
) -> Guess:
    if not strays:
        return Guess(column)
    found = sorted((row, word) for word in strays for row in profile.first_rows.get(word, []))
    listed = [
        f"{quoted(word)} in row {row}{file and f' of {file}'}" for (file, row), word in found[:5]
    ]
    listed = listed or [quoted(next(iter(strays)))]
    more = sum(strays.values()) - len(listed)
    where = ", ".join(listed) + (f" and {more} more" if more else "")
    if allowed:
        column = column.model_copy(update={"missing": (*column.missing, *strays)})
        return Guess(column, remark=f"read as missing: {where}")
    name, word = quoted(column.name), quoted(next(iter(strays)))
    commas = ", or --decimal , for decimal commas" if any(map(is_number, strays)) else ""
    raise StrayCellsError(
        f"the column {name} holds {column.type}s, except for {where}",
        f"Correct them, read them as missing with --missing {word}, or give --categorical {name} "
        f"or --ignore {name}{commas}",
    )


def parsed_order(text: str) -> tuple[str, list[str]]:
    """The column and the categories of `--ordered COL=LOW,...,HIGH`, quoted as in a CSV file."""
    name, _, listed = text.partition("=")
    if not listed:
        raise SettingError(f"--ordered needs COL=LOW,...,HIGH, not {quoted(text)}")
    return name.strip(), next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True))


def put_in_order(column: Column, order: Iterable[object]) -> Column:
    """The column with these categories, which must include all that it has."""
    name, categories = quoted(column.name), tuple(map(text_of, order))
    if len(categories) < 2 or len(set(categories) - {""}) < len(categories):
        raise SettingError(f"the order of {name} must list two or more categories, each once")
    missing = tuple(each for each in column.missing if each not in categories)
    changes = {"categories": categories, "missing": missing, "in_order": True}
    codec = Category(column.model_copy(update=changes), {})
    if unlisted := [each for each in column.categories if codec.read(each) < 0]:
        others = f" and {len(unlisted) - 1:,} more" if unlisted[1:] else ""
        raise SettingError(f"the order of {name} lacks its category {quoted(unlisted[0])}{others}")
    return codec.column
