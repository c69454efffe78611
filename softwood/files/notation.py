"""How one file writes its numbers and dates. What its own cells cannot settle is an error."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import islice

from softwood.errors import DataError, quoted
from softwood.inputs.numerals import read_number
from softwood.inputs.times import read_date

FEW = 0.1
"""Words in at most this share of a column's cells are strays among its numbers or dates."""

_DAYS = [
    *(
        f"{a}{s}{b}{s}{y}"
        for y in ("%Y", "%y")
        for s in "/.-"
        for a, b in [("%d", "%m"), ("%m", "%d")]
    ),
    *(f"%Y{s}%m{s}%d" for s in "/.-"),
    *(f"%d{s}{m}{s}{y}" for y in ("%Y", "%y") for s in " -" for m in ("%b", "%B")),
    *(f"{m} %d{comma} %Y" for m in ("%b", "%B") for comma in (",", "")),
    "%Y-%m",
]
_TIMES = ["%H:%M", "%H:%M:%S", "%H.%M.%S", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DAYS, *_TIMES, *(f"{day} {time}" for day in _DAYS for time in _TIMES)]
_DATE_LIKE = re.compile(r"(?=.*\d)[\w,+]+(?:[-/.: ]+[\w,+]+){1,8}")


def is_few(some: int, cells: int) -> bool:
    """Whether this many of a column's cells are strays among the rest."""
    return some <= FEW * cells or some <= 2 < cells - some


def decimal_mark(counts: Mapping[str, int], cells: int, separator: str | None) -> str | None:
    """The mark that a column's texts show, by those that are a number with only one of the two.

    A few commas show nothing, unless the file avoids commas between its fields.
    """
    shown: Counter[str | None] = Counter()
    commas = any("," in text for text in counts)
    for text, count in counts.items():
        if (mark := _only_mark(text)) and not commas:
            return mark
        shown[mark] += count
    if shown[","] > shown["."] and not (separator in (",", None) and is_few(shown[","], cells)):
        return ","
    return "." if shown["."] else None


def common_mark(marks: Iterable[str | None]) -> str | None:
    """A file's decimal mark, from those of its columns."""
    return min(filter(None, marks), default=None)  # the comma, if any column shows it


def stray_commas(counts: Mapping[str, int], cells: int) -> dict[str, int]:
    """In a column without decimal commas, the few texts such as 2,2 that would need one."""
    strays = {text: n for text, n in counts.items() if "," in text and _only_mark(text) == ","}
    return strays if is_few(sum(strays.values()), cells) else {}


def _only_mark(text: str) -> str | None:
    if "," not in text and "." not in text:
        return None
    marks = [mark for mark in ".," if read_number(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def number_in(text: str, mark: str | None) -> float | None:
    """The number, using `mark` only where the text allows both. Raises ValueError without it."""
    point, comma = read_number(text, "."), read_number(text, ",")
    if point is None or comma is None or point == comma:
        return comma if point is None else point
    if mark is None and "," in text:
        advice = "settle it with --decimal . or --decimal ,"
        raise ValueError(f"{quoted(text)} may be {point:g} or {comma:g}; {advice}")
    return comma if mark == "," else point


def date_format(texts: Collection[str], order: str | None, usual: str | None) -> str | None:
    """The format that reads the most of these texts, apart from any in ISO 8601.

    Between day first and month first, `order` decides, and then `usual`, the trained format.
    """
    others = [text for text in texts if math.isnan(date_in(text, None))]
    hopeful = list(islice(filter(_DATE_LIKE.fullmatch, others), 5))
    # Trying a format is slow, so all are tried on a few texts and only the survivors on all.
    formats = [each for each in _FORMATS if any(_reads(text, each) for text in hopeful)]
    counts = {each: sum(_reads(text, each) for text in others) for each in formats}
    best = [each for each in formats if counts[each] == max(counts.values())]
    if order is not None:
        first = "%d" if order == "day-first" else "%m"
        best = [each for each in best if each.startswith(first)] or best
    if usual in best or not best:
        return usual
    for text in others:
        if len({date_in(text, each) for each in best if _reads(text, each)}) > 1:
            advice = "settle it with --dates day-first or --dates month-first"
            raise DataError(f"the date {quoted(text)} can be read in two ways; {advice}")
    return best[0]


def date_in(text: str, form: str | None) -> float:
    """Seconds for text in this format or in ISO 8601, or else NaN."""
    for each in dict.fromkeys([None, form]):
        try:
            return read_date(text, each)
        except ValueError:
            continue
    return math.nan


def _reads(text: str, form: str) -> bool:
    return _punctuation(form) == _marks(text) and not math.isnan(date_in(text, form))


@cache
def _punctuation(form: str) -> str:
    return _marks(form.replace("%", ""))


def _marks(text: str) -> str:
    return re.sub(r"[\w\s]+", "", text)
