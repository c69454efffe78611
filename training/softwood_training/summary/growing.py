"""The summary tree's gates: CART, grown best first on columns that are cut at round numbers.

scikit-learn's could not keep paths short, and takes longer to import than this takes to run.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise, starmap

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.data.codecs import Codec
from softwood.data.times import DAY, YEAR
from softwood.forest.summary import Cycle, Gate, Term
from softwood.schema import Schema

BINS = 128
MAX_VARIABLES = 64
"""Of more columns or pixels, only the most important are looked at."""
MAX_LEVELS = 32
"""A condition names only a column's commonest categories."""
SHORT_PATH, LONGEST_PATH = 6, 8
"""The most columns on most rows' paths, and on any."""

_LEAST_GAIN = 1e-4  # of the variance, for a gate
_LONG_PATHS = 0.42  # the share of rows that may have more: under half, with room for chance
_MAX_DEPTH = 14
_ORDERS = 3  # in how many ways categories are sorted, where there are several outputs
_CYCLES: dict[float, Cycle] = {DAY: "hour", 7 * DAY: "weekday", YEAR: "month"}


@dataclass(frozen=True)
class _Variable:
    """One reading of a column, cut into at most `BINS` bins."""

    term: Term
    bins: Ints
    """(rows,)."""
    cuts: Floats | None = None
    """If it is a number: the bound above each bin but the last."""
    levels: tuple[int | None, ...] = ()
    """If not: each bin's category. -1 stands for all those that cannot be named."""
    in_order: bool = True

    def test(self, low: list[int], high: list[int]) -> Term:
        """A test that tells these two sets of bins apart."""
        if self.cuts is not None:
            above = float(self.cuts[(low[-1] + high[0] - 1) // 2])
            return self.term.model_copy(update={"above": above})
        if self.in_order:  # a category that no row here has still lies on one side
            low, high = list(range(high[0])), list(range(high[0], len(self.levels)))
        sides = ([self.levels[at] for at in side] for side in (high, low))
        among = min((side for side in sides if -1 not in side), key=len)
        among.sort(key=lambda code: (code is None, code))
        return self.term.model_copy(update={"among": tuple(among)})


@dataclass(eq=False)
class _Node:
    rows: Ints
    depth: int = 0
    slots: frozenset[int] = frozenset()
    """Of the columns on the way here."""
    children: list["_Node"] = field(default_factory=list)


def grow(
    schema: Schema, values: Floats, outputs: Floats, importance: Floats, gates: int, short: bool
) -> tuple[tuple[Gate, ...], tuple[int, ...], tuple[int, ...]]:
    """At most this many gates, the best first, and their left and right children.

    `outputs`, (rows, components), are of total variance 1, the largest first. `importance` is
    (parts,). With `short`, most paths are kept to `SHORT_PATH` columns.
    """
    if not (variables := _variables(schema, values, importance)):
        return (), (), ()
    bins = np.array([each.bins for each in variables], np.uint8)
    in_order = np.array([each.in_order for each in variables])
    slots = np.array([each.term.slot for each in variables])
    least_rows, serial = int(np.clip(len(values) // 40, 3, 5)), count()
    waiting: list[tuple[float, int, _Node, Term]] = []

    def offer(node: _Node, allowed: Ints) -> None:
        gain, at, order, cut = _best_split(bins, in_order, allowed, outputs, node.rows, least_rows)
        if gain > _LEAST_GAIN * len(values) and node.depth < _MAX_DEPTH:
            term = variables[at].test(order[:cut].tolist(), order[cut:].tolist())
            heapq.heappush(waiting, (-gain, next(serial), node, term))

    offer(_Node(np.arange(len(values))), np.arange(len(variables)))
    grown: dict[_Node, Gate] = {}
    long_rows = _LONG_PATHS * len(values)
    while waiting and len(grown) < gates:
        _, _, node, term = heapq.heappop(waiting)
        if short and term.slot not in node.slots:
            lengthened = len(node.rows) if len(node.slots) == SHORT_PATH else 0
            if lengthened > long_rows or len(node.slots) == LONGEST_PATH:
                offer(node, np.flatnonzero(np.isin(slots, list(node.slots))))
                continue
            long_rows -= lengthened
        grown[node] = gate = Gate(terms=(term,))
        right = gate.opens(values, node.rows)
        for rows in (node.rows[~right], node.rows[right]):
            node.children.append(_Node(rows, node.depth + 1, node.slots | {term.slot}))
            offer(node.children[-1], np.arange(len(variables)))
    leaves = [child for node in grown for child in node.children if not child.children]
    number = {node: at for at, node in enumerate([*grown, *leaves])}
    lefts, rights = (tuple(number[node.children[side]] for node in grown) for side in (0, 1))
    return tuple(grown.values()), lefts, rights


@kernel()
def _best_split(
    bins: Array, in_order: Array, allowed: Ints, outputs: Floats, rows: Ints, least_rows: int
) -> tuple[float, int, Ints, int]:
    """The fall in squared error; the variable; its bins in order; and how many go to one side.

    Categories are tried in the order of their means, for each of the first components.
    """
    width = outputs.shape[1]
    centred, sums = np.empty((len(rows), width)), np.empty((BINS, width))
    for output in range(width):
        mean = 0.0
        for row in rows:
            mean += outputs[row, output] / len(rows)
        for at, row in enumerate(rows):
            centred[at, output] = outputs[row, output] - mean
    best = 0.0, 0, np.zeros(0, np.int64), 0
    for variable in allowed:
        counts, sums[:] = np.zeros(BINS, np.int64), 0.0
        for at, row in enumerate(rows):
            own = bins[variable, row]
            counts[own] += 1
            for output in range(width):
                sums[own, output] += centred[at, output]
        order = np.flatnonzero(counts)
        for component in range(1 if in_order[variable] else min(width, _ORDERS)):
            if not in_order[variable]:
                order = order[np.argsort(sums[:, component][order] / counts[order])]
            below, running = 0, np.zeros(width)
            for at, own in enumerate(order):
                below, gain = below + counts[own], 0.0
                for output in range(width):
                    running[output] += sums[own, output]
                    gain += running[output] ** 2
                if least_rows <= below <= len(rows) - least_rows:
                    gain *= len(rows) / (below * (len(rows) - below))
                    if gain > best[0]:
                        best = gain, variable, order, at + 1
    return best


def _variables(schema: Schema, values: Floats, importance: Floats) -> list[_Variable]:
    """A text or photo column has none."""
    if schema.image:
        slots = np.argsort(-importance[schema.parts], kind="stable")[:MAX_VARIABLES].tolist()
        found = [_of_numbers(Term(slot=slot), values, decimal=True) for slot in slots]
    else:
        found = []
        for at in np.argsort(-importance, kind="stable")[:MAX_VARIABLES]:
            found += _of_column(schema.codecs[at], schema.slots[at].start, values)
    return [each for each in found if np.ptp(each.bins)]


def _of_column(codec: Codec, slot: int, values: Floats) -> Iterator[_Variable]:
    if codec.encoded:
        return
    if not codec.ordered:
        in_order = codec.has_order and len(codec.column.categories) <= MAX_LEVELS
        yield _of_categories(Term(slot=slot), values, len(codec.column.categories) * in_order)
        return
    term = Term(slot=slot, fill=codec.column.typical)
    yield _of_numbers(term, values, decimal=codec.datatype == "FP64")
    for period in codec.column.encoding.periods:
        part = term.model_copy(update={"cycle": _CYCLES[period]})
        hours = part.cycle == "hour"
        yield _of_numbers(part, values, decimal=False) if hours else _of_categories(part, values)
    if (gaps := np.isnan(values[:, slot])).any():
        yield _Variable(Term(slot=slot), gaps.astype(np.intp), levels=(-1, None))


def _of_numbers(term: Term, values: Floats, decimal: bool) -> _Variable:
    numbers = term.read(values[:, term.slot])
    distinct, positions, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    # Half of the bins follow the rows and half the distinct values, which reaches into long tails.
    shares = np.arange(BINS // 2) / (BINS // 2 - 1)
    by_rows = np.searchsorted(counts.cumsum(), shares * len(numbers))
    edges = distinct[np.union1d(by_rows, (shares * (len(distinct) - 1)).astype(np.intp))]
    cuts = np.array(list(starmap(roundest, pairwise(edges.tolist())))) if decimal else edges[:-1]
    return _Variable(term, np.searchsorted(cuts, distinct)[positions], cuts)


def _of_categories(term: Term, values: Floats, in_order: int = 0) -> _Variable:
    """`in_order` is the number of categories, if they have an order. A gap then comes first."""
    codes = np.nan_to_num(term.read(values[:, term.slot]), nan=-2).astype(np.intp) + 2
    counts = np.bincount(codes, minlength=in_order + 2)
    named = np.isin(np.arange(len(counts)), np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    named &= counts > 0
    named[2 : 2 + in_order] = True
    named[1] = counts[1] or counts[~named].any()  # the bin of all the others
    bins = np.where(named, named.cumsum() - 1, named[0])[codes]
    levels = tuple(code - 2 if code else None for code in np.flatnonzero(named).tolist())
    return _Variable(term, bins, levels=levels, in_order=bool(in_order))


@kernel()
def roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    if low <= 0 < high:
        return 0.0
    fewest = -int(np.log10(max(-low, high, 1e-200))) - 1
    for places in range(fewest, fewest + 18):
        for each in (round((low + high) / 2, places), round(low, places)):
            if low <= each < high:
                return each
    return low
