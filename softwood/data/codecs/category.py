"""Categories, each stored as its position among the column's."""

import hashlib
import math
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import UNSEEN, Column, Encoding
from softwood.data.cells import MISSING_WORDS, TRUTHS, Cell, codes_among, folded, text_of
from softwood.data.codecs import NEVER_MISSING, Scalar
from softwood.data.times import in_zone, read_duration, read_moment, seconds_of
from softwood.errors import CellError, quoted

MAX_LEVELS = 100
_STAND_INS = 16
_MAX_STEPS = 24
_RANK_SPAN = 3.0  # about what a standardised number spans
_NUMBER = re.compile(r"[-+]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[-+]?\d{1,3})?", re.ASCII)
_INTERVAL = re.compile(r"[(\[][-\d.]+, [-\d.]+[)\]]")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:")


def meaning(text: str) -> Hashable:
    """What is left of a category once another program has read it and saved it again.

    `01` becomes 1, true becomes `TRUE` or 1, a date gains a time of midnight, and a time
    with an offset moves to UTC.
    """
    key = folded(text).lstrip("'")  # spreadsheets mark text with an apostrophe
    if key in TRUTHS:
        return Decimal(TRUTHS[key])
    if _NUMBER.fullmatch(key):
        return Decimal(key)
    if _INTERVAL.fullmatch(key):  # beside a gap, pandas writes the bin (1, 2] as (1.0, 2.0]
        return re.sub(r"\.0\b", "", key)
    with suppress(ValueError, OverflowError):
        if _ISO_TIME.match(text):
            if (moment := read_moment(text, None)).tzinfo:
                return "instant", seconds_of(in_zone(moment, UTC))
            return "date", seconds_of(moment)
        if "day" in key or text.startswith(("P", "-P")):
            return "duration", read_duration(text)
    return key


def _unseen_value(text: str) -> float:
    """Between -1.5 and -1, and equal for two texts with the same `meaning`."""
    key = meaning(text)
    exact = key.as_integer_ratio() if isinstance(key, Decimal) else key
    digest = hashlib.blake2b(repr(exact).encode(), digest_size=6).digest()
    return UNSEEN - int.from_bytes(digest) / 2**49


class Category(Scalar):
    strange = "an unseen category"

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        self._exact: dict[object, float] = {None: math.nan, "": math.nan}
        self._exact |= {text: float(code) for code, text in enumerate(column.categories)}

    def read(self, cell: object) -> float:
        # Nothing is remembered here: requests could otherwise grow a dictionary without end.
        if type(cell) is not str or (value := self._exact.get(cell)) is None:
            value = self._exact.get(text := text_of(cell))
            if value is None:
                return self._read_loosely(text, cell)
        return value

    def write(self, value: float) -> Cell:
        return self.column.categories[int(value)] if value >= 0 else None

    def rewrite(self, cell: Any) -> Any:
        """An unseen category keeps its text, since the next version of the model may learn it."""
        value, text = self.read(cell), text_of(cell)
        # An earlier release took NA for a gap even among codes, and the next version will not.
        return text if value < 0 or text in self._codes else self.write(value)

    def describe(self) -> dict[str, Any]:
        described = super().describe() | {"categories": list(self.column.categories)}
        return described | {"ordered": True} if self.column.in_order else described

    def remark(self) -> str:
        count = len(self.column.categories)
        return "1 value" if count == 1 else f"{count:,} values{', in order' * self.column.in_order}"

    def summarised(self, values: Floats) -> Column:
        typical = 0.0 if self.column.categories else UNSEEN
        if self.column.in_order and (values >= 0).any():
            typical = float(np.quantile(values[values >= 0], 0.5, method="lower"))
        return super().summarised(values).model_copy(update={"typical": typical})

    def encoding(self, values: Floats) -> Encoding:
        count, gaps = len(self.column.categories), bool(np.isnan(values).any())
        if not self.column.in_order:
            return Encoding(levels=min(count, MAX_LEVELS), flag_missing=gaps)
        # The rank, and a step at each rank. All rise with the order, so that it can be monotone.
        ranks = np.arange(count)[:, None]
        steps = np.unique(np.linspace(1, count - 1, _MAX_STEPS).round())
        scores = np.hstack([_RANK_SPAN * ranks / max(1, count - 1), ranks >= steps])
        return Encoding(scores=scores.tolist(), flag_missing=gaps)

    def usual(self) -> tuple[float, float]:
        return 0.0, math.inf

    def stand_ins(self) -> list[float]:
        return [float(code) for code in range(min(len(self.column.categories), _STAND_INS))]

    def is_gap(self, text: str) -> bool:
        """Unlike among numbers, "None" and "-" are answers, and so is NA among codes."""
        return text.casefold() in MISSING_WORDS and text not in self._codes

    def warning(self, value: float, cell: Any) -> str:
        if math.isnan(value):
            if not self._like_gaps:
                return NEVER_MISSING
            return (
                f"{NEVER_MISSING}; pandas reads the category "
                f"{quoted(self._like_gaps[0])} as missing unless given keep_default_na=False"
            )
        if cell is None:
            return "an unseen category, one that training never saw"
        text = text_of(cell)
        start, commonest = text.casefold(), self.column.categories[:20]
        begun = [each for each in commonest if each.casefold().startswith(start)]
        hint = f"; did you mean {quoted(begun[0])}?" if len(begun) == 1 else ""
        return f"{quoted(text)} is an unseen category, one that training never saw{hint}"

    def _read_loosely(self, text: str, cell: object) -> float:
        if text in self.column.missing:
            return math.nan
        if isinstance(cell, float | np.floating):
            found = self._by_float.get(float(cell), [])
            if len(found) > 1 and abs(float(cell)) >= 2**53:
                raise ValueError(self._ambiguity(cell, found))
        else:
            # Categories that differ only by case stay distinct, so neither claims a third form.
            found = self._by_case.get(folded(text)) or self._by_meaning.get(meaning(text), [])
        if len(found) == 1:
            return self._exact[found[0]]
        return math.nan if self.is_gap(text) else _unseen_value(text)

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind in "fiu":
            # Whatever turned this column into numbers may have merged two categories.
            for number, found in self._merged[cells.dtype.kind == "f"].items():
                for row in np.flatnonzero(cells == number)[:1].tolist():
                    raise CellError(row, self.column.name, self._ambiguity(cells[row], found))
        return super()._read_array(cells)

    def _read_list(self, cells: Any) -> Floats:
        try:
            return np.fromiter(map(self._exact.__getitem__, cells), np.float64, len(cells))
        except KeyError:
            return super()._read_list(cells)

    @staticmethod
    def _ambiguity(number: object, found: list[str]) -> str:
        either = " or ".join(map(quoted, found[:2]))
        return f"the number {text_of(number)} may be {either}; give this column as text"

    @cached_property
    def _codes(self) -> set[str]:
        return codes_among(self.column.categories)

    @cached_property
    def _like_gaps(self) -> list[str]:
        words = (MISSING_WORDS | {"none"}) - {"?", "\\n"}
        return [text for text in self.column.categories if text.casefold() in words]

    @cached_property
    def _by_case(self) -> dict[Hashable, list[str]]:
        return _grouped((folded(text), text) for text in self.column.categories)

    @cached_property
    def _by_meaning(self) -> dict[Hashable, list[str]]:
        return _grouped((meaning(text), text) for text in self.column.categories)

    @cached_property
    def _numbers(self) -> list[tuple[Decimal, str]]:
        meanings = self._by_meaning.items()
        return [(key, text) for key, texts in meanings if type(key) is Decimal for text in texts]

    @cached_property
    def _by_float(self) -> dict[Hashable, list[str]]:
        # A float32 that has become a Python float is no longer the number that was written.
        fractions = [(key, text) for key, text in self._numbers if abs(key) < 2**24 and key % 1]
        single = _grouped((float(np.float32(float(key))), text) for key, text in fractions)
        return single | _grouped((float(key), text) for key, text in self._numbers)

    @cached_property
    def _merged(self) -> tuple[dict[Hashable, list[str]], ...]:
        """The categories that are one number as integers, and those that are as floats."""
        whole = [(int(key), text) for key, text in self._numbers if key == int(key)]
        floats = [(float(key), text) for key, text in self._numbers]
        return tuple(
            {number: texts for number, texts in _grouped(each).items() if len(texts) > 1}
            for each in (whole, floats)
        )


def _grouped(pairs: Any) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for key, text in pairs:
        groups.setdefault(key, []).append(text)
    return groups
