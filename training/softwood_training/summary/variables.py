"""What a summary tree may ask about a row: its printable columns, and parts of its dates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.inputs.codecs.base import Codec
from softwood.inputs.times import DAY, YEAR
from softwood.schema import Schema
from softwood.summary.tree import Cycle, Term

BINS = 128
MAX_VARIABLES = 64
"""Of more columns or pixels, only the most important are looked at."""
MAX_LEVELS = 32
"""A condition names only a column's commonest categories."""

_CYCLES: dict[float, Cycle] = {DAY: "hour", 7 * DAY: "weekday", YEAR: "month"}


@dataclass(frozen=True)
class Variable:
    """One reading of the training rows, cut into at most `BINS` bins."""

    term: Term
    bins: Ints
    """(rows,)."""
    cuts: Floats | None = None
    """If it has an order: the largest value of each bin but the last, and the next value."""
    levels: tuple[int | None, ...] = ()
    """If not: each bin's category. One more bin holds the rest, which cannot be named."""
    linear: bool = False
    """Whether it may be added to other numbers, as a date may not."""

    def step(self, cut: int) -> Term:
        assert self.cuts is not None
        low, high = self.cuts[cut]
        return self.term.model_copy(update={"above": roundest(low, high, self.linear)})

    def subset(self, chosen: Ints) -> tuple[Term, bool]:
        """The test for these bins, or, if that is shorter to say, for the others (then False)."""
        inside = np.isin(np.arange(len(self.levels) + 1), chosen)
        rest = (self.bins == len(self.levels)).any()
        same = not inside[-1] if rest else 2 * inside[:-1].sum() <= len(self.levels)
        among = tuple(self.levels[at] for at in np.flatnonzero(inside[:-1] == same))
        return self.term.model_copy(update={"among": among}), bool(same)


def variables_of(schema: Schema, values: Floats, importance: Floats) -> list[Variable]:
    """`importance` is (parts,). A text or photo column has no variable."""
    if schema.image:
        slots = np.argsort(-importance[schema.parts], kind="stable")[:MAX_VARIABLES].tolist()
        found = [_ordered(Term(slot=slot), values, True) for slot in slots]
    else:
        found = []
        for at in np.argsort(-importance, kind="stable"):
            if len(found) < MAX_VARIABLES:
                found += _of_column(schema.codecs[at], schema.slots[at].start, values)
    return [each for each in found if np.ptp(each.bins)]


def roundest(low: float, high: float, decimal: bool = True) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    if not decimal or not low < high:
        return float(low)
    if low <= 0 < high:
        return 0.0
    digits = -int(np.log10(max(abs(low), abs(high)))) - 1
    for places in range(digits, digits + 18):
        for each in (round(float(low + high) / 2, places), round(float(low), places)):
            if low <= each < high:
                return each
    return float(low)


def _of_column(codec: Codec, slot: int, values: Floats) -> Iterator[Variable]:
    column = codec.column
    if codec.encoded:
        return
    if not codec.ordered:
        yield _unordered(Term(slot=slot), values)
        return
    term = Term(slot=slot, fill=column.typical)
    yield _ordered(term, values, linear=codec.datatype == "FP64")
    for period in column.encoding.periods:
        part = term.model_copy(update={"cycle": _CYCLES[period]})
        yield _ordered(part, values, False) if part.cycle == "hour" else _unordered(part, values)
    gaps = np.isnan(values[:, slot])
    yield Variable(Term(slot=slot), np.where(gaps, 0, 1), levels=(None,))


def _ordered(term: Term, values: Floats, linear: bool) -> Variable:
    numbers = term.read(values)
    distinct = np.unique(numbers)
    # Half of the cuts follow the rows and half the distinct values, which reaches into long tails.
    shares = np.linspace(0, 1, BINS // 2, endpoint=False)
    tops = np.concatenate([np.quantile(of, shares, method="lower") for of in (numbers, distinct)])
    tops = np.unique(tops[tops < distinct[-1]])
    cuts = np.stack([tops, distinct[np.searchsorted(distinct, tops) + 1]], axis=1)
    return Variable(term, np.searchsorted(tops, numbers), cuts, (), linear and len(distinct) > 2)


def _unordered(term: Term, values: Floats) -> Variable:
    codes = np.nan_to_num(term.read(values), nan=-2).astype(np.int64)
    seen, counts = np.unique(codes[codes != -1], return_counts=True)
    seen = seen[np.argsort(-counts, kind="stable")[:MAX_LEVELS]].tolist()
    levels = sorted(seen, key=lambda code: (code < 0, code))
    bins = np.full(len(codes), len(levels))
    for at, code in enumerate(levels):
        bins[codes == code] = at
    return Variable(term, bins, levels=tuple(None if code < 0 else code for code in levels))
