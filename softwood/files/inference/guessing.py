"""What a training column holds: numbers, categories or dates, or nothing to learn from."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from softwood.columns import Column
from softwood.errors import DataError, LimitError, quoted
from softwood.files.inference.profile import MAX_CATEGORIES, PADDED, Profile, is_float
from softwood.files.notation import date_format, decimal_mark, spelled_date
from softwood.files.options import FileOptions
from softwood.inputs.cells import MISSING_WORDS, NO_NUMBER_WORDS
from softwood.inputs.numerals import is_number, read_number

FEW = 0.1
"""Words in at most this share of a column's cells are strays among its numbers or dates."""

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|row|rowid|unnamed: \d+))$|[a-z]I[dD]$")

Wanted = Literal["number", "category"] | None


@dataclass(frozen=True)
class Guess:
    column: Column
    ignored: str | None = None
    """Why the column is best left out, if it is."""
    remark: str = ""

    @classmethod
    def left_out(cls, name: str, reason: str) -> "Guess":
        return cls(Column(name=name, type="category"), reason)


def guess(name: str, profile: Profile, options: FileOptions, wanted: Wanted = None) -> Guess:
    """Raises DataError for stray words, which are for the user to rule on."""
    texts = profile.texts()
    marked = {text for text in texts if _is_marked(text, options)}
    present = Counter({text: count for text, count in texts.items() if text not in marked})
    solid = {text: n for text, n in present.items() if text.casefold() not in NO_NUMBER_WORDS}
    markers = (*options.missing, *sorted(set(texts) - set(solid) - set(options.missing) - {""}))
    remark = ""
    if wanted != "category" and (solid or wanted):
        words = {text: n for text, n in solid.items() if not (is_float(text) or is_number(text))}
        column = Column(name=name, type="number", missing=markers)
        if wanted == "number" or _are_numbers(solid, words, profile.uncounted):
            mark = options.decimal or decimal_mark(solid) or "."
            column = column.model_copy(update={"decimal": mark})
            return _without_strays(column, profile, words, wanted == "number")
        if len(words) == len(solid) and (dates := _as_dates(column, solid, options)):
            return _without_strays(dates[0], profile, dates[1], allowed=False)
        if 0 < 2 * sum(words.values()) < sum(solid.values()):
            remark = f"mixes numbers with words such as {quoted(next(iter(words)))}"

    if profile.overflowed and wanted:
        raise LimitError(f"the column {quoted(name)} has more than {MAX_CATEGORIES:,} categories")
    categories = tuple(sorted(present, key=lambda text: (-present[text], text)))
    markers = (*options.missing, *sorted(marked - set(options.missing) - {""}))
    column = Column(name=name, type="category", categories=categories, missing=markers)
    unique = (
        profile.overflowed
        or profile.has_many_numbers
        or len(present) > max(20, present.total() / 2)
    )
    return Guess(column, "ids or free text" if unique and not wanted else None, remark)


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
    numbers, strays = len(solid) - len(words), sum(words.values())
    if words and numbers <= 10 and min(words.values()) >= 5:
        return False  # levels such as 1, 2 and "3+"
    return numbers > 0 and (
        strays <= FEW * (sum(solid.values()) + uncounted) or strays <= 2 < numbers
    )


def _as_dates(
    column: Column, solid: dict[str, int], options: FileOptions
) -> tuple[Column, dict[str, int]] | None:
    """The column as dates, with its strays, if nearly all of its cells are dates."""
    if sum(any(map(str.isdigit, text)) * n for text, n in solid.items()) < sum(solid.values()) / 2:
        return None
    try:
        form = date_format(solid, options.dates, None)
    except DataError as error:
        raise DataError(f"column {quoted(column.name)}: {error}") from None
    strays = {text: n for text, n in solid.items() if math.isnan(spelled_date(text, form))}
    if sum(strays.values()) > FEW * sum(solid.values()):
        return None
    return column.model_copy(update={"type": "date", "date_format": form}), strays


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
    raise DataError(
        f"the column {name} holds {column.type}s, except for {where}. Correct them, read them as "
        f"missing with --missing {word}, or give --categorical {name} or --ignore {name}"
    )
