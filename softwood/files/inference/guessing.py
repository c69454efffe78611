"""What a training column holds: which type of cell, or nothing to learn from."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from softwood.columns import SEVERAL_ZONES, Column
from softwood.errors import DataError, LimitError, quoted
from softwood.files.inference.profile import MAX_CATEGORIES, PADDED, Profile
from softwood.files.notation import FEW, date_format, date_in, decimal_mark, stray_commas
from softwood.files.options import FileOptions
from softwood.inputs.cells import MISSING_WORDS, NO_NUMBER_WORDS, TRUTHS
from softwood.inputs.numerals import is_float, is_number, read_number
from softwood.inputs.times import read_duration

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|row|rowid|unnamed: \d+))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Guess:
    column: Column
    ignored: str | None = None
    """Why the column is best left out, if it is."""
    remark: str = ""

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [self.ignored, self.remark]))

    @classmethod
    def left_out(cls, name: str, reason: str) -> "Guess":
        return cls(Column(name=name, type="category"), reason)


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
    solid = {
        text: count
        for text, count in texts.items()
        if not _is_marked(text, options) and text.casefold() not in NO_NUMBER_WORDS
    }
    markers = (*options.missing, *sorted(set(texts) - set(solid) - set(options.missing) - {""}))
    remark = ""
    if wanted != "category" and (solid or wanted):
        words = {text: n for text, n in solid.items() if not (is_float(text) or is_number(text))}
        column = Column(name=name, type="number", missing=markers)
        if wanted and all(text.casefold() in TRUTHS for text in words):
            words = {}
        if wanted or _are_numbers(solid, words, profile.uncounted):
            return _as_numbers(column, profile, solid, words, options.decimal, mark, bool(wanted))
        if len(words) == len(solid) and (found := _as_others(column, profile, solid, options)):
            return found
        if 0 < 2 * sum(words.values()) < sum(solid.values()):
            remark = f"mixes numbers with words such as {quoted(next(iter(words)))}"
    if profile.overflowed and wanted:
        raise LimitError(f"the column {quoted(name)} has more than {MAX_CATEGORIES:,} categories")
    return _as_categories(name, profile, options, bool(wanted), remark)


def shows_commas(profile: Profile) -> bool:
    """Whether a column is mostly numbers, and has decimal commas."""
    if not any(isinstance(cell, str) and "," in cell for cell in profile.counts):
        return False
    texts = profile.texts()
    numbers = {text: count for text, count in texts.items() if is_number(text)}
    mostly = 2 * len(numbers) > len(texts)
    return mostly and decimal_mark(numbers, profile.rows, profile.separator) == ","


def with_categories(column: Column, more: Collection[str]) -> Column:
    """The column, with those of these categories that it lacks after its own."""
    categories = tuple(dict.fromkeys([*column.categories, *filter(None, more)]))
    missing = tuple(each for each in column.missing if each not in more)
    return column.model_copy(update={"categories": categories, "missing": missing})


def uselessness(column: Column, profile: Profile, leads: bool) -> str | None:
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


def _is_marked(text: str, options: FileOptions) -> bool:
    if text.casefold() in MISSING_WORDS or text in options.missing:
        return True
    numbers = [read_number(marker, ".") for marker in options.missing]
    return any(n is not None and n in (read_number(text, m) for m in ".,") for n in numbers)


def _are_numbers(solid: dict[str, int], words: dict[str, int], uncounted: int) -> bool:
    if (
        not uncounted
        and any(map(PADDED.fullmatch, solid))
        and all(text.isdecimal() for text in solid)
    ):
        return False  # codes such as 007
    long = {text for text in solid if len(text) > 15 and text.isdecimal()}
    if not uncounted and len(set(map(float, long))) < 0.99 * len(long):
        return False  # codes that differ only in digits that a float lacks
    numbers, strays = len(solid) - len(words), sum(words.values())
    if words and numbers <= 10 and min(words.values()) >= 5:
        return False  # levels such as 1, 2 and "3+"
    return numbers > 0 and (
        strays <= FEW * (sum(solid.values()) + uncounted) or strays <= 2 < numbers
    )


def _as_numbers(
    column: Column,
    profile: Profile,
    solid: dict[str, int],
    words: dict[str, int],
    asked: str | None,
    of_file: str | None,
    allow_strays: bool,
) -> Guess:
    marked = any("," in text or "." in text for text in solid)
    shown = decimal_mark(solid, profile.rows, profile.separator)
    typed = not any(isinstance(cell, str) and cell.strip() in solid for cell in profile.counts)
    mark = asked or (None if typed else shown or (of_file if marked else None)) or "."
    strays = words if mark == "," else words | stray_commas(solid, profile.rows)
    # Until the real range is known, that of the plain numbers tells what a text of 4,400 means.
    plain = [float(text) for text in solid if is_float(text) and mark == "."]
    plain = list(filter(math.isfinite, plain))
    found = {"decimal": mark, "low": min(plain, default=None), "high": max(plain, default=None)}
    return _without_strays(column.model_copy(update=found), profile, strays, allow_strays)


def _as_others(
    column: Column, profile: Profile, solid: dict[str, int], options: FileOptions
) -> Guess | None:
    """The column as flags, durations or dates, if nearly all of its cells are those."""
    if all(text.casefold() in TRUTHS for text in solid):
        return Guess(column.model_copy(update={"type": "flag"}))
    if sum(any(map(str.isdigit, text)) * n for text, n in solid.items()) < sum(solid.values()) / 2:
        return None
    try:
        form = date_format(solid, options.dates, None)
    except DataError as error:
        raise DataError(f"column {quoted(column.name)}: {error}") from None
    strays = {text: n for text, n in solid.items() if math.isnan(date_in(text, form))}
    # 09:30 is a time of day, unless the column also has the likes of 36:00.
    if strays and all(map(_is_duration, solid)):
        return Guess(column.model_copy(update={"type": "duration"}))
    if sum(strays.values()) > FEW * sum(solid.values()):
        return None
    found = {"type": "date", "date_format": form, "zone": _zone(profile.zones)}
    return _without_strays(column.model_copy(update=found), profile, strays, allowed=False)


def _is_duration(text: str) -> bool:
    try:
        read_duration(text)
    except ValueError:
        return False
    return True


def _zone(zones: set[str]) -> str | None:
    """Where UTC is one of several offsets, as in London, a time in UTC is a local time."""
    if len(zones) > 1:
        return None if "UTC" in zones else SEVERAL_ZONES
    return next(iter(zones), None)


def _as_categories(
    name: str, profile: Profile, options: FileOptions, wanted: bool, remark: str
) -> Guess:
    texts = profile.texts()
    kept = (profile.literal | set(options.not_missing)) - set(options.missing)
    marked = {text for text in texts if _is_marked(text, options) and text not in kept} | {""}
    present = Counter({text: count for text, count in texts.items() if text not in marked})
    categories = tuple(sorted(present, key=lambda text: (-present[text], text)))
    words = sorted(marked - set(options.missing) - {""})
    missing = (*options.missing, *words)
    column = Column(name=name, type="category", categories=categories, missing=missing)
    many = profile.overflowed or profile.has_many_numbers
    if wanted or not (many or len(present) > max(20, present.total() / 2)):
        return Guess(column, None, remark)
    return Guess(column, "ids or free text", f"--text {quoted(name)} reads it as text")


def _without_strays(
    column: Column, profile: Profile, strays: dict[str, int], allowed: bool
) -> Guess:
    if not strays:
        return Guess(column)
    found = sorted((row, word) for word in strays for row in profile.first_rows.get(word, []))
    listed = [f"{quoted(word)} in row {row + 1}" for row, word in found[:5]]
    listed = listed or [quoted(next(iter(strays)))]
    more = sum(strays.values()) - len(listed)
    where = ", ".join(listed) + (f" and {more} more" if more else "")
    if allowed:
        column = column.model_copy(update={"missing": (*column.missing, *strays)})
        return Guess(column, remark=f"read as missing: {where}")
    name, word = quoted(column.name), quoted(next(iter(strays)))
    commas = ", or --decimal , for decimal commas" if any(map(is_number, strays)) else ""
    raise DataError(
        f"the column {name} holds {column.type}s, except for {where}. Correct them, read them as "
        f"missing with --missing {word}, or give --categorical {name} or --ignore {name}{commas}"
    )
