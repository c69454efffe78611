"""Numbers as people and spreadsheets write them: 1,234.5, 1.234,5, $12, 7% and (3)."""

import re

_CURRENCY = re.compile(r"^([-+(]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹](?=\)?$)")
_SPACES = " '\u00a0\u2009\u202f\u2019"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # Groups of two before the last are how India writes large numbers.
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{2,3}})*[{grouping}{_SPACES}]\d{{3}}"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def read_number(text: str, decimal: str) -> float | None:
    """The number that `text` spells with this decimal mark, or None."""
    if len(text) > 64:
        return None
    text = _CURRENCY.sub(r"\1", text.replace("\u2212", "-"))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%").rstrip()
    if not _PATTERNS[decimal].fullmatch(digits):
        return None
    value = float(digits.translate(_PLAIN[decimal]))
    return value / 100 if text.endswith("%") else value


def is_number(text: str) -> bool:
    """Whether `text` spells a number with either decimal mark."""
    return read_number(text, ".") is not None or read_number(text, ",") is not None


def is_float(text: str) -> bool:
    """Whether `text` is a number as programs write them."""
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text
