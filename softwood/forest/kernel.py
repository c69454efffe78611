"""The fused kernel: from values to a forest's answers in one compiled call.

It gives what the encoder and `model.onnx` give together, from look-up tables. A column's features
are linear between a few *knots*: its ramps' ends, or its categories. So is its contribution to each
gate's logit. A row's logits then take two lines of a table for each column, however many features
the column has.

The gates lie side by side in vectors. Rows go in tiles, to share what is read of the tables, but
each has the same arithmetic as it would alone, so a row's answer is the same in any batch.
"""

from functools import partial
from itertools import chain, pairwise, starmap
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.data.encoding import Encoder
from softwood.forest.wavelets import Trees
from softwood.runtime import in_parallel
from softwood.simd import (
    LANES,
    Vector,
    aligned_matrix,
    exp,
    filled,
    gather,
    load,
    multiply_add,
    store,
    total,
    where_greater,
)

_BLOCK = 4 * LANES  # logits that are summed at a time
_TILE = 48  # rows that use one block of the table of logits while it is in the cache
_GROUP = 3  # rows whose leaves are summed together; with more, AVX2 runs out of registers
_MAX_TABLE_CELLS = 1 << 22
_ROWS_PER_THREAD = 4096  # fewer are not worth starting a thread for
_LARGEST_LOG = 80.0  # as in the graph
# Flows are cut to 0 below this, since products of denormal numbers are many times slower.
_LEAST_FLOW, _LARGEST_LOGIT = 1e-15, 30.0

Pair = tuple[Vector, Vector]


class Lookups(NamedTuple):
    """Gates are in *slots*, where a level of the trees starts at a multiple of `LANES`."""

    first_lines: Ints
    """(columns + 1,): where each column's lines begin: one for each knot, then one for a gap."""
    knots: Floats
    """(lines,) float64."""
    typical: Floats
    """(columns,) float64: a typical row."""
    logits: Floats
    """(blocks, lines + 1, _BLOCK): what each line adds to that row's logits, which are the last."""
    nonzero: Ints
    """(lines,): whether a line adds anything."""
    gates: Ints
    """(gates,) uint32: each one's slot."""
    sources: Ints
    """(slots,): where a gate's reach is among a row's flows. The flow to the right of slot s is at
    s, and that to its left at slots + s. For a root it is 1, in the lanes from 2 * slots on."""
    contiguous: Ints
    """(slots / LANES,): whether a vector's sources follow one another, so that one load has all."""
    gains: Floats
    """(outputs, slots): what the flow to a gate's right adds."""
    base: Floats
    """(outputs,): the sum of the trees for a row that always goes left."""


class Kernel:
    """Answers rows from a forest's tables. It may be called from several threads at once."""

    def __init__(self, lookups: Lookups, exponentiate: bool, normalise: bool, threads: int) -> None:
        """The sum of the trees is exponentiated for a count, and also normalised for classes."""
        self._predict = partial(_predict, lookups, exponentiate, normalise)
        self._columns, self._outputs = len(lookups.first_lines) - 1, len(lookups.base)
        self._threads = threads

    def __call__(
        self, values: Floats, raw: Floats | None = None, gates: Floats | None = None
    ) -> Floats:
        """(rows, outputs) float32, as the graph's first output. It can fill its others as well."""
        values = np.ascontiguousarray(values, np.float64)
        if not values.flags.writeable:  # numba would compile the kernel again for such an array
            values = values.copy()
        rows, columns = values.shape
        if columns != self._columns:
            raise ValueError(f"a row has {self._columns} values, not {columns}")
        answers = np.empty((rows, self._outputs), dtype=np.float32)
        unwanted = np.empty((rows, 0), np.float32)
        raw, gates = unwanted if raw is None else raw, unwanted if gates is None else gates
        threads = min(self._threads, rows // _ROWS_PER_THREAD)
        if threads > 1:
            in_parallel(self._predict, (values, answers, raw, gates), threads)
        else:
            self._predict(values, answers, raw, gates)
        return answers


def lookups_of(bundle: Bundle, encoder: Encoder, trees: Trees) -> Lookups | None:
    """None for a forest that has no such tables, or whose tables would be large."""
    columns, arrays = bundle.schema.columns, bundle.arrays
    encodings = [column.encoding for column in columns]
    if (
        not (columns and trees.gates and {"gate_weights", "leaves"} <= set(arrays))
        or type(encoder) is not Encoder
        or bundle.settings.get("monotone")  # whose guarantee rests on a graph in float64
        or any(each.periods or each.vector or each.verbatim for each in encodings)
    ):
        return None
    slot, slots = _slots(trees)
    knots, outputs = list(map(_knots, columns)), bundle.target_schema.width
    first_lines = np.cumsum([0, *map(len, knots)], dtype=np.int64)
    cells = max(slots * max(first_lines[-1], outputs), max(map(len, knots)) * encoder.width)
    if cells > _MAX_TABLE_CELLS:
        return None

    weights = np.zeros((encoder.width, slots))
    weights[:, slot] = arrays["gate_weights"].T
    typical = encoder(bundle.schema.typical()[None])[0].astype(np.float64)
    typical_logits = typical @ weights
    typical_logits[slot] += arrays["gate_bias"]
    contributions = _contributions(encoder, knots, typical, weights)
    blocks = np.hsplit(np.vstack([contributions, typical_logits]), slots // _BLOCK)

    parent = trees.parent[: trees.gates]
    lanes = np.arange(slots, dtype=np.int64) % LANES
    sources = 2 * slots + lanes
    is_left = trees.left[parent] == np.arange(trees.gates)
    sources[slot] = np.where(parent < 0, sources[slot], slot[parent] + slots * is_left)

    leftmost = np.arange(trees.nodes)
    for level in reversed(trees.levels):
        gates = level[level < trees.gates]
        leftmost[gates] = leftmost[trees.left[gates]]
    values = arrays["leaves"].astype(np.float64)[leftmost - trees.gates]
    gains = np.zeros((outputs, slots))
    gains[:, slot] = (values[trees.right] - values[trees.left]).T
    return Lookups(
        first_lines=first_lines,
        knots=np.concatenate(knots),
        typical=bundle.schema.typical(),
        logits=_aligned(np.stack(blocks)),
        nonzero=np.array(contributions.any(axis=1), np.int64),
        gates=slot.astype(np.uint32),
        sources=sources,
        contiguous=(np.diff(sources.reshape(-1, LANES)) == 1).all(axis=1).astype(np.int64),
        gains=_aligned(gains),
        base=values[trees.roots].sum(axis=0).astype(np.float32),
    )


def _slots(trees: Trees) -> tuple[Ints, int]:
    """Each gate's slot, and the number of slots."""
    slot, end = np.empty(trees.gates, dtype=np.int64), 0
    for level in trees.levels:
        gates = level[level < trees.gates]
        slot[gates] = end + np.arange(len(gates))
        end += -(-len(gates) // LANES) * LANES
    return slot, -(-end // _BLOCK) * _BLOCK


def _knots(column: Column) -> Floats:
    """At least two, rising, and then NaN. The typical value is one, so that its line is zero."""
    encoding = column.encoding
    # A code on either side of the trained ones stands for all unseen categories on that side.
    codes = max(len(encoding.scores), encoding.levels)
    knots = range(-1, codes + 1) if codes else list(chain(*encoding.ramps)) or (0, 1)
    return np.array([*sorted({column.typical, *knots}), np.nan])


def _contributions(
    encoder: Encoder, knots: list[Floats], typical: Floats, weights: Floats
) -> Floats:
    """(lines, slots): what each column adds to the logits at each of its knots."""
    values = np.zeros((max(map(len, knots)), len(knots)))
    for column, each in zip(values.T, knots, strict=True):
        column[: len(each)] = each
    features = encoder(values) - typical
    owned = starmap(slice, pairwise(encoder.sources.searchsorted(range(len(knots) + 1)).tolist()))
    return np.concatenate(
        [features[: len(each), own] @ weights[own] for each, own in zip(knots, owned, strict=True)]
    )


def _aligned(table: Floats) -> Floats:
    aligned = aligned_matrix(1, table.size).reshape(table.shape)
    aligned[:] = table
    return aligned


@kernel()
def _predict(
    lookups: Lookups,
    exponentiate: bool,
    normalise: bool,
    values: Floats,
    answers: Floats,
    raw: Floats,
    gates: Floats,
) -> None:
    outputs, slots = len(lookups.base), len(lookups.sources)
    most = min(_TILE, len(values))
    lines = np.empty((most, 2 * values.shape[1]), np.uint32)
    shares = np.empty(lines.shape, np.float32)
    counts = np.empty(most, np.uint64)
    chances = aligned_matrix(most, slots + LANES)  # padded, or rows would share cache sets
    flows = aligned_matrix(_GROUP, 2 * slots + LANES)
    sums = np.zeros((_GROUP, outputs + LANES), np.float32)
    for row in range(_GROUP):
        store(flows, row, 2 * slots, filled(1))
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        _look_up(lookups, tile, lines, shares, counts)
        for block in range(len(lookups.logits)):
            logits = lookups.logits[block]
            for row in range(len(tile)):
                _open_gates(logits, lines, shares, counts[row], chances, row, block * _BLOCK)
        for row in range(len(tile)):
            for gate in range(gates.shape[1]):
                gates[start + row, gate] = chances[row, lookups.gates[gate]]
        for first in range(0, len(tile), _GROUP):
            rows = min(_GROUP, len(tile) - first)
            _flow(lookups.sources, lookups.contiguous, chances, first, rows, flows)
            _sum_leaves(lookups.gains, flows, rows, sums)
            for row in range(rows):
                for output in range(outputs):
                    sums[row, output] += lookups.base[output]
                for output in range(raw.shape[1]):
                    raw[start + first + row, output] = sums[row, output]
                divisor = np.float32(1)
                if exponentiate:
                    divisor = _exponentiate(sums, row, outputs, normalise)
                for output in range(outputs):
                    answers[start + first + row, output] = sums[row, output] / divisor


@kernel(inline=True)
def _look_up(lookups: Lookups, tile: Floats, lines: Ints, shares: Floats, counts: Ints) -> None:
    """List the lines that each row takes a share of, and count them."""
    knots, one = lookups.knots, np.uint64(1)  # unsigned indices spare numba a check for negatives
    rows, lows = np.empty((2, len(tile)), np.uint64)
    values = np.empty(len(tile))
    counts[:] = 0
    for column, typical in enumerate(lookups.typical):
        first = np.uint64(lookups.first_lines[column])
        gap = np.uint64(lookups.first_lines[column + 1]) - one
        others = np.uint64(0)  # how many values are not the typical one, which adds nothing
        for row in range(len(tile)):
            rows[others], lows[others], values[others] = row, first, tile[row, column]
            others += np.uint64(tile[row, column] != typical)
        # The binary searches go in step. One at a time, they compile to unpredictable branches.
        left = gap - first - one
        while left > one:
            half = left >> one
            for at in range(others):
                lows[at] += half * np.uint64(knots[lows[at] + half] <= values[at])
            left -= half
        for at in range(others):
            owner, low, value = rows[at], lows[at], values[at]
            share = (value - knots[low]) / (knots[low + one] - knots[low])
            share = min(share, 1.0) if share > 0 else 0.0
            lower, count = gap if np.isnan(value) else low, counts[owner]
            for line, part in ((lower, np.float32(1 - share)), (low + one, np.float32(share))):
                lines[owner, count], shares[owner, count] = line, part
                count += np.uint64(lookups.nonzero[line] & (part > 0))
            counts[owner] = count


@kernel(inline=True)
def _open_gates(
    logits: Floats, lines: Ints, shares: Floats, count: int, chances: Floats, row: int, slot: int
) -> None:
    """Write the probabilities of a block of gates, whose logits stay in four vectors meanwhile."""
    typical = len(logits) - 1
    a, b = load(logits, typical, 0), load(logits, typical, LANES)
    c, d = load(logits, typical, 2 * LANES), load(logits, typical, 3 * LANES)
    for at in range(count):
        line, share = lines[row, at], shares[row, at]
        a = multiply_add(share, load(logits, line, 0), a)
        b = multiply_add(share, load(logits, line, LANES), b)
        c = multiply_add(share, load(logits, line, 2 * LANES), c)
        d = multiply_add(share, load(logits, line, 3 * LANES), d)
    store(chances, row, slot, _sigmoid(a))
    store(chances, row, slot + LANES, _sigmoid(b))
    store(chances, row, slot + 2 * LANES, _sigmoid(c))
    store(chances, row, slot + 3 * LANES, _sigmoid(d))


@kernel(inline=True)
def _sigmoid(logits: Vector) -> Vector:
    return 1 / (exp(logits * -1, -_LARGEST_LOGIT, _LARGEST_LOGIT) + 1)


@kernel(inline=True)
def _flow(
    sources: Ints, contiguous: Ints, chances: Floats, first: int, rows: int, flows: Floats
) -> None:
    """Split what reaches each gate between its children, from the roots down."""
    slots = len(sources)
    for block in range(len(contiguous)):
        slot = block * LANES
        for row in range(rows):
            if contiguous[block]:
                reach = load(flows, row, sources[slot])
            else:
                reach = gather(flows, row, sources, slot)
            reach = where_greater(reach, _LEAST_FLOW, reach, 0)
            right = reach * load(chances, first + row, slot)
            store(flows, row, slot, right)
            store(flows, row, slots + slot, reach - right)


@kernel(inline=True)
def _sum_leaves(gains: Floats, flows: Floats, rows: int, sums: Floats) -> None:
    """sums = flows @ gains.T, two outputs at a time. The last row or output fills spare places."""
    second, third = min(1, rows - 1), rows - 1
    for output in range(0, len(gains), 2):
        other = min(output + 1, len(gains) - 1)
        a = b = c = d = e = f = filled(0)
        for slot in range(0, gains.shape[1], LANES):
            gains_here = load(gains, output, slot), load(gains, other, slot)
            a, b = _added(load(flows, 0, slot), gains_here, a, b)
            c, d = _added(load(flows, second, slot), gains_here, c, d)
            e, f = _added(load(flows, third, slot), gains_here, e, f)
        sums[0, output], sums[1, output], sums[2, output] = total(a), total(c), total(e)
        sums[0, other], sums[1, other], sums[2, other] = total(b), total(d), total(f)


@kernel(inline=True)
def _added(flow: Vector, gains: Pair, first: Vector, second: Vector) -> Pair:
    return multiply_add(flow, gains[0], first), multiply_add(flow, gains[1], second)


@kernel(inline=True)
def _exponentiate(sums: Floats, row: int, outputs: int, normalise: bool) -> np.float32:
    """Raise e to sums[row] in place. Returns what to divide by: 1, unless it is for a softmax."""
    largest = sums[row, 0] if normalise else np.float32(0)
    if normalise:
        for output in range(outputs):
            largest = max(largest, sums[row, output])
    for output in range(0, outputs, LANES):
        store(sums, row, output, exp(load(sums, row, output) - largest, -87.0, _LARGEST_LOG))
    if not normalise:
        return np.float32(1)
    denominator = np.float32(0)
    for output in range(outputs):
        denominator += sums[row, output]
    return denominator
