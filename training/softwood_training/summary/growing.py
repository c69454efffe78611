"""A tree of one column a gate, grown best first as CART is: where the descent starts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.data.codecs.base import Codec
from softwood.data.times import DAY, YEAR
from softwood.forest.summary import Cycle, Gate, Term
from softwood.schema import Schema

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


MAX_DEPTH = 12
LEAST_ROWS = 3


@dataclass(eq=False)
class Draft:
    """A node of a tree that is being fitted."""

    rows: Ints
    gate: Gate | None = None
    children: list["Draft"] = field(default_factory=list)

    def nodes(self) -> Iterator["Draft"]:
        yield self
        for child in self.children:
            yield from child.nodes()

    def send(self, rows: Ints, values: Floats) -> None:
        """Give every node from here down those of these rows that reach it."""
        self.rows = rows
        if self.gate:
            right = self.gate.opens(values[rows])
            self.children[0].send(rows[~right], values)
            self.children[1].send(rows[right], values)

    def error(self, outputs: Floats) -> float:
        """The squared error that is left by the leaves' means."""
        leaves = [outputs[each.rows] for each in self.nodes() if not each.gate and len(each.rows)]
        return float(sum(len(some) * some.var(axis=0).sum() for some in leaves))

    def copy(self) -> "Draft":
        return Draft(self.rows, self.gate, [child.copy() for child in self.children])


def grow(
    root: Draft,
    variables: list[Variable],
    values: Floats,
    outputs: Floats,
    gates: int,
    least: float,
) -> None:
    """Split leaves until the tree has this many gates, or no split lowers the error by `least`."""
    bins = np.stack([each.bins + at * BINS for at, each in enumerate(variables)], axis=1)
    depths = {root: 0}
    for node in root.nodes():
        depths |= dict.fromkeys(node.children, depths[node] + 1)
    splits: dict[Draft, tuple[float, Term | None]] = {}
    for _ in range(gates - len(depths) // 2):
        for node, depth in depths.items():
            if not node.gate and node not in splits and depth < MAX_DEPTH:
                splits[node] = _best_split(variables, bins[node.rows], outputs[node.rows])
        node = max(splits, key=lambda each: splits[each][0], default=root)
        gain, term = splits.pop(node, (0.0, None))
        if term is None or gain <= least:
            return
        node.gate = Gate(terms=(term,), threshold=0.5)
        node.children = [Draft(node.rows), Draft(node.rows)]
        node.send(node.rows, values)
        depths |= dict.fromkeys(node.children, depths[node] + 1)


def _best_split(
    variables: list[Variable], bins: Ints, outputs: Floats
) -> tuple[float, Term | None]:
    rows, count = bins.shape
    if rows < 2 * LEAST_ROWS:
        return 0.0, None
    outputs, flat = outputs - outputs.mean(axis=0), bins.ravel()
    mass = np.bincount(flat, minlength=count * BINS).reshape(count, BINS)
    sums = np.stack([np.bincount(flat, each.repeat(count), count * BINS) for each in outputs.T], 1)
    sums = sums.reshape(count, BINS, -1)
    # Categories are put in the order of their means along the outputs' main direction.
    means = sums @ np.linalg.eigh(outputs.T @ outputs)[1][:, -1] / np.maximum(mass, 1)
    ordered = np.array([each.cuts is not None for each in variables])
    order = np.where(ordered[:, None], np.arange(BINS), np.argsort(means, axis=1, kind="stable"))
    below = np.take_along_axis(mass, order, 1).cumsum(axis=1)
    squares = (np.take_along_axis(sums, order[:, :, None], 1).cumsum(axis=1) ** 2).sum(axis=2)
    allowed = np.minimum(below, rows - below) >= LEAST_ROWS
    gains = allowed * squares * rows / np.maximum(below * (rows - below), 1)
    at, cut = divmod(int(gains.argmax()), BINS)
    if not gains[at, cut]:
        return 0.0, None
    if ordered[at]:
        return float(gains[at, cut]), variables[at].step(cut)
    # A category that no row here has goes with the larger side.
    few = order[at, : cut + 1] if 2 * below[at, cut] < rows else order[at, cut + 1 :]
    return float(gains[at, cut]), variables[at].subset(few[mass[at, few] > 0])[0]
