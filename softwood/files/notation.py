"""How one file spells its numbers and dates. What its own cells cannot settle is an error."""

import math
import re
from collections.abc import Collection, Iterable
from functools import cache
from itertools import islice

from softwood.errors import DataError, quoted
from softwood.inputs.numerals import read_number
from softwood.inputs.times import read_date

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


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that these texts show, by the first that is a number with only one of the two."""
    for text in texts:
        if "," in text or "." in text:
            marks = [mark for mark in ".," if read_number(text, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def spelled_number(text: str, mark: str | None) -> float | None:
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
    others = [text for text in texts if math.isnan(spelled_date(text, None))]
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
        if len({spelled_date(text, each) for each in best if _reads(text, each)}) > 1:
            advice = "settle it with --dates day-first or --dates month-first"
            raise DataError(f"the date {quoted(text)} can be read in two ways; {advice}")
    return best[0]


def spelled_date(text: str, form: str | None) -> float:
    """Seconds for text in this format or in ISO 8601, or else NaN."""
    for each in dict.fromkeys([form, None]):
        try:
            return read_date(text, each)
        except ValueError:
            continue
    return math.nan


def _reads(text: str, form: str) -> bool:
    return _punctuation(form) == _marks(text) and not math.isnan(spelled_date(text, form))


@cache
def _punctuation(form: str) -> str:
    return _marks(form.replace("%", ""))


def _marks(text: str) -> str:
    return re.sub(r"[\w\s]+", "", text)
