"""The one parser of numbers written as text: 1,234.5, 1.234,5, $12, $56.7M, 7%, (3) and 3.50-."""

import re

from softwood.columns import Column
from softwood.errors import quoted

_CURRENCY = re.compile(r"^([-+(]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹](?=\)?$)")
_SUFFIX = re.compile(r"\s*(k|m|bn?)$", re.IGNORECASE)
_FRACTION = re.compile(r"[.,]\d")
_POWERS = {"k": "e3", "m": "e6", "b": "e9", "bn": "e9"}
_SPACES = " '\u00a0\u2009\u202f\u2019"
_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c\uff05", "--+.,%")  # a minus, and full width
_RANGE_SLACK = 3.0
"""A plausible value is within this factor of the training range."""


class AmbiguousNumberError(ValueError):
    """Text such as 7.688 or 50,800, whose mark may be a decimal mark or separate thousands."""

    def __init__(self, text: str, point: float, comma: float) -> None:
        super().__init__(f"{quoted(text)} may be {point:.15g} or {comma:.15g}")


def read_number(
    text: str,
    column: Column | None = None,
    decimal: str | None = None,
    *,
    doubt_point: bool = False,
) -> float | None:
    """The number that `text` spells with either decimal mark, or None.

    Where both marks give a number, as in 50,800, the first of these settles it:

    1. `decimal`, the mark that the source is known to use;
    2. a point is a decimal point, as programs write it, unless training had decimal commas or
       the source may have them (`doubt_point`);
    3. the trained `column`, if only one reading fits its range and its whole numbers;
    4. the way that training wrote its numbers, if it had commas in them.

    Otherwise it raises AmbiguousNumberError.
    """
    point, comma = spelled(text, "."), spelled(text, ",")
    if point is None or comma is None or point == comma:
        return comma if point is None else point
    if decimal is not None:
        return comma if decimal == "," else point
    trained_commas = column is not None and column.decimal == ","
    if "," not in text and not (doubt_point or trained_commas):
        return point
    if column and len(fitting := [each for each in (point, comma) if fits(each, column)]) == 1:
        return fitting[0]
    if trained_commas:
        return comma
    # These currencies are written with a decimal point wherever the sign comes first.
    if "," in text and ((column and column.thousands) or text.lstrip("-+(")[0] in "$£¥₹"):
        return point
    raise AmbiguousNumberError(text, point, comma)


def spelled(text: str, decimal: str) -> float | None:
    """The number that `text` spells with this one decimal mark, or None."""
    if len(text) > 64:
        return None
    text, currencies = _CURRENCY.subn(r"\1", text.translate(_SIGNS))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-") and _FRACTION.search(text):  # a whole 65- may mean "and over"
        text = f"-{text[:-1]}"
    if currencies:  # without a currency, 5m may be metres or minutes
        text = _SUFFIX.sub(lambda found: _POWERS[found[1].lower()], text)
    digits = text.removesuffix("%").rstrip()
    if not _PATTERNS[decimal].fullmatch(digits):
        return None
    value = float(digits.translate(_PLAIN[decimal]))
    return value / 100 if text.endswith("%") else value


def readings(text: str) -> dict[str, float]:
    """By decimal mark, the numbers that `text` may spell."""
    return {mark: number for mark in ".," if (number := spelled(text, mark)) is not None}


def is_number(text: str) -> bool:
    """Whether `text` spells a number with either decimal mark."""
    return spelled(text, ".") is not None or spelled(text, ",") is not None


def is_float(text: str) -> bool:
    """Whether `text` is a number as programs write them."""
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text


def fits(value: float, column: Column) -> bool:
    """Whether the column was trained on numbers like this one."""
    low, high = column.low, column.high
    if low is None or high is None:
        return True
    low = min(low * _RANGE_SLACK, low / _RANGE_SLACK)
    high = max(high * _RANGE_SLACK, high / _RANGE_SLACK)
    return low <= value <= high and (value.is_integer() or not column.whole)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # Groups of two before the last are how India writes large numbers.
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{2,3}})*[{grouping}{_SPACES}]\d{{3}}"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
