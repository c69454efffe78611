"""The fused kernel: from values to a forest's answers in one compiled call.

It gives what the encoder and `model.onnx` give together. The gates lie side by side in vectors.
A few rows go together, to share what is read of the tables, but each has the same arithmetic as
it would alone, so a row's answer is the same in any batch.

A forest as look-up tables, which the fused kernel reads.

A column's features are straight between a few *knots*: its ramps' ends, or its categories. So is
its push on each gate. A row's logits then take two lines of a table for each column, however many
features the column has.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.data.encoding import Encoder
from softwood.forest.links import Scale
from softwood.forest.wavelets import Trees
from softwood.jit import DOUBLE, FLOAT, INT, LANES, VECTOR, Code, Memory, Value
from softwood.machine_code import Written, machine_code
from softwood.runtime import chunks

BLOCK = 4 * LANES
"""The kernel sums this many logits at a time."""
_MOST_CELLS = 1 << 22  # in a table
_MOST_SCRATCH = 1 << 14  # of slots, columns or outputs, for each of which the stack holds numbers


class Lookups(NamedTuple):
    """Gates are in *slots*, where a level of the trees starts at a multiple of `LANES`."""

    firsts: Ints
    """(columns + 1,): where each column's lines begin: one for each knot, then one for a gap."""
    halvings: Ints
    """(columns,): the steps of a binary search among the knots."""
    knots: Floats
    """(lines,) float64."""
    pushes: Floats
    """(lines, slots): on the logits, beyond those of a typical row."""
    moves: Floats
    """(lines,): 0 for a line that pushes nothing, and otherwise 1."""
    logits: Floats
    """(slots,): a typical row's."""
    sources: Ints
    """(slots,): a gate's reach is the flow to the right of slot s, or at slots + s to its left,
    or for a root, at 2 * slots and the lanes after it, 1."""
    runs: Ints
    """(slots / LANES,): 1 where a vector's sources follow one another, so that one read has all."""
    gains: Floats
    """(outputs, slots): what the flow to a gate's right adds."""
    base: Floats
    """(outputs,): the sum of the trees for a row that always goes left."""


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
    firsts = np.cumsum([0, *map(len, knots)], dtype=np.int64)
    cells = max(slots * max(firsts[-1], outputs), max(map(len, knots)) * encoder.width)
    if cells > _MOST_CELLS or max(slots, len(columns), outputs) > _MOST_SCRATCH:
        return None

    weights = np.zeros((encoder.width, slots))
    weights[:, slot] = arrays["gate_weights"].T
    typical = encoder(bundle.schema.typical()[None])[0].astype(np.float64)
    logits = typical @ weights
    logits[slot] += arrays["gate_bias"]
    pushes = _pushes(encoder, knots, typical, weights)

    parent = trees.parent[: trees.gates]
    lanes = np.arange(slots, dtype=np.int64) % LANES
    sources = 2 * slots + lanes
    is_left = trees.left[parent] == np.arange(trees.gates)
    sources[slot] = np.where(parent < 0, sources[slot], slot[parent] + slots * is_left)
    runs = (np.diff(sources.reshape(-1, LANES)) == 1).all(axis=1).astype(np.int64)

    leftmost = np.arange(trees.nodes)
    for level in reversed(trees.levels):
        gates = level[level < trees.gates]
        leftmost[gates] = leftmost[trees.left[gates]]
    values = arrays["leaves"].astype(np.float64)[leftmost - trees.gates]
    gains = np.zeros((outputs, slots))
    gains[:, slot] = (values[trees.right] - values[trees.left]).T
    return Lookups(
        firsts,
        np.array([(len(each) - 3).bit_length() for each in knots], dtype=np.int64),
        np.concatenate(knots),
        _aligned(pushes),
        _aligned(np.sign(np.abs(pushes).max(axis=1))),
        _aligned(logits),
        sources,
        runs,
        _aligned(gains),
        _aligned(values[trees.roots].sum(axis=0)),
    )


def _slots(trees: Trees) -> tuple[Ints, int]:
    slot, end = np.empty(trees.gates, dtype=np.int64), 0
    for level in trees.levels:
        gates = level[level < trees.gates]
        slot[gates] = end + np.arange(len(gates))
        end += -(-len(gates) // LANES) * LANES
    return slot, -(-end // BLOCK) * BLOCK


def _knots(column: Column) -> Floats:
    """At least two, rising, and then NaN. The typical value is one, so that its line is zero."""
    encoding = column.encoding
    codes = len(encoding.scores) or encoding.levels + 1
    straight = range(-1, codes) if encoding.levels or encoding.scores else np.ravel(encoding.ramps)
    return np.append(np.unique([column.typical, *(straight if len(straight) else (0, 1))]), np.nan)


def _pushes(encoder: Encoder, knots: list[Floats], typical: Floats, weights: Floats) -> Floats:
    longest = max(map(len, knots))
    features = encoder(np.stack([np.resize(each, longest) for each in knots], axis=1)) - typical
    owned = np.split(np.arange(encoder.width), encoder.sources.searchsorted(range(1, len(knots))))
    return np.concatenate(
        [features[: len(each), own] @ weights[own] for each, own in zip(knots, owned, strict=True)]
    )


def _aligned(array: Floats) -> Floats:
    """As float32, starting on a cache line: a vector across two lines takes twice as long."""
    room = np.empty(array.size + LANES, dtype=np.float32)
    start = -room.ctypes.data // 4 % LANES
    aligned = room[start : start + array.size].reshape(array.shape)
    aligned[:] = array
    return aligned


_THREAD_ROWS = 4096  # fewer are not worth starting a thread for
_TOGETHER = 4  # rows
_LARGEST_LOG = 80  # as in the graph
# Flows are cut to 0 below this, since products of denormal numbers are many times slower.
_LEAST_FLOW, _LARGEST_LOGIT = 1e-15, 30


class Kernel:
    """It may be called from several threads at once."""

    def __init__(self, lookups: Lookups, scale: Scale, threads: int) -> None:
        """Raises OSError where a process may not run code that it made."""
        self._run, self._lookups, self._threads = _compiled(scale), lookups, threads
        self._columns, self._outputs = len(lookups.halvings), len(lookups.base)
        sizes = self._columns, len(lookups.logits), self._outputs
        self._layout = np.array([*sizes, *(each.ctypes.data for each in lookups)], dtype=np.int64)
        self._address = self._layout.ctypes.data

    def __call__(self, values: Floats) -> Floats:
        """(rows, outputs) float32, as the graph's first output."""
        values = np.ascontiguousarray(values, np.float64)
        rows, columns = values.shape
        if columns != self._columns:
            raise ValueError(f"a row has {self._columns} values, not {columns}")
        if self._threads > 1 and rows >= 2 * _THREAD_ROWS:
            with ThreadPoolExecutor(self._threads) as pool:
                parts = (values[some] for some in chunks(rows, _THREAD_ROWS))
                return np.concatenate(list(pool.map(self, parts)))
        answers = np.empty((rows, self._outputs), dtype=np.float32)
        self._run(self._address, id(values), rows, id(answers))
        return answers


@cache
def _compiled(scale: Scale) -> Callable[..., None]:
    return machine_code(_written, scale)


def _written(scale: Scale) -> Written:
    return _Writer(scale).code.written()


class _Room(NamedTuple):
    """What one row works in."""

    lines: Memory
    shares: Memory
    flows: Memory
    """As `Lookups.sources` has them. Until a gate's turn, its own slot holds its probability."""
    sums: Memory


class _Writer:
    """Its methods run once, and write the instructions that then run for each row."""

    def __init__(self, scale: Scale) -> None:
        self.code = code = Code(4)
        address, values, rows, answers = code.arguments
        layout = code.memory(address, INT)
        self._columns, self._slots, self._outputs = layout[0], layout[1], layout[2]
        kinds = {"firsts": INT, "halvings": INT, "sources": INT, "runs": INT, "knots": DOUBLE}
        self._tables = {
            name: code.memory(layout[3 + at], kinds.get(name, FLOAT))
            for at, name in enumerate(Lookups._fields)
        }
        self._values, self._answers = code.array(values, DOUBLE), code.array(answers, FLOAT)
        sizes = self._columns * 2, self._columns * 2, self._slots * 2 + LANES, self._outputs + LANES
        rooms = [
            _Room(*map(code.scratch, sizes, (INT, FLOAT, FLOAT, FLOAT))) for _ in range(_TOGETHER)
        ]
        for room in rooms:
            room.flows[self._slots * 2] = code.constant(1, VECTOR)

        def answer(rooms: list[_Room], first: Value) -> None:
            counts = [self._look_up(room, first + at) for at, room in enumerate(rooms)]
            code.loop(self._slots, BLOCK, partial(self._open_gates, rooms, counts))
            code.loop(self._slots, LANES, partial(self._flow, rooms))
            code.loop(self._outputs, 1, partial(self._sum, rooms))
            for at, room in enumerate(rooms):
                self._link(room.sums, first + at, scale)

        whole = rows / _TOGETHER * _TOGETHER
        code.loop(whole, _TOGETHER, partial(answer, rooms))
        code.loop(rows - whole, 1, lambda at: answer(rooms[:1], whole + at))

    def _look_up(self, room: _Room, row: Value) -> Value:
        """List the lines that this row takes a share of, and give their number."""
        code, tables, knots = self.code, self._tables, self._tables["knots"]
        zero, one = code.constant(0), code.constant(1)

        def column(at: Value, count: Value) -> list[Value]:
            value = self._values[row * self._columns + at]
            first, gap = tables["firsts"][at], tables["firsts"][at + 1] - 1

            def halve(_: Value, low: Value, left: Value) -> list[Value]:
                half = left / 2
                return [low + half * knots[low + half].where("<=", value, one, zero), left - half]

            low, _ = code.loop(tables["halvings"][at], 1, halve, first, gap - first - 1)
            share = ((value - knots[low]) / (knots[low + 1] - knots[low])).clipped(0, 1)
            lower = value.where("==", value, low, gap)
            for line, exact in [(lower, share.like(1) - share), (low + 1, share)]:
                room.lines[count] = line * self._slots
                room.shares[count] = part = exact.cast(FLOAT)
                count = count + (part * tables["moves"][line]).where(">", 0, one, zero)
            return [count]

        return code.loop(self._columns, 1, column, zero)[0]

    def _open_gates(self, rooms: list[_Room], counts: list[Value], slot: Value) -> None:
        offsets, pushes = range(0, BLOCK, LANES), self._tables["pushes"]

        def add(room: _Room, at: Value, *logits: Value) -> list[Value]:
            share, start = room.shares[at].spread(), room.lines[at] + slot
            pairs = zip(logits, offsets, strict=True)
            return [each + share * pushes.vector(start + offset) for each, offset in pairs]

        for room, count in zip(rooms, counts, strict=True):
            typical = [self._tables["logits"].vector(slot + offset) for offset in offsets]
            logits = self.code.loop(count, 1, partial(add, room), *typical)
            for offset, logit in zip(offsets, logits, strict=True):
                odds = (logit * -1).clipped(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()
                room.flows[slot + offset] = odds.like(1) / (odds + 1)

    def _flow(self, rooms: list[_Room], slot: Value) -> None:
        code, sources, whole = (
            self.code,
            self._tables["sources"],
            self._tables["runs"][slot / LANES],
        )

        def gather(*_: Value) -> list[Value]:
            places = [sources[slot + lane] for lane in range(LANES)]
            return [room.flows.gathered(places) for room in rooms]

        run = [room.flows.vector(sources[slot]) for room in rooms]
        reaches = code.loop(whole.like(1) - whole, 1, gather, *run)
        for (_, _, flows, _), reach in zip(rooms, reaches, strict=True):
            reach = reach.where(">", _LEAST_FLOW, reach, reach.like(0))
            flows[slot] = right = reach * flows.vector(slot)
            flows[self._slots + slot] = reach - right

    def _sum(self, rooms: list[_Room], output: Value) -> None:
        """Each row has two running sums, or each addition would wait for the one before."""
        gains, start = self._tables["gains"], output * self._slots

        def add(slot: Value, *totals: Value) -> list[Value]:
            halves = [(at, gains.vector(start + at)) for at in (slot, slot + LANES)]
            terms = [room.flows.vector(at) * gain for room in rooms for at, gain in halves]
            return list(map(Value.__add__, totals, terms))

        zeros = [self.code.constant(0, VECTOR)] * 2 * len(rooms)
        totals = self.code.loop(self._slots, 2 * LANES, add, *zeros)
        for room, one, other in zip(rooms, totals[::2], totals[1::2], strict=True):
            room.sums[output] = (one + other).folded(Value.__add__) + self._tables["base"][output]

    def _link(self, sums: Memory, row: Value, scale: Scale) -> None:
        code, outputs = self.code, self._outputs
        top, total = code.constant(0, FLOAT), code.constant(1, FLOAT)

        def larger(at: Value, most: Value) -> list[Value]:
            return [sums[at].where(">", most, sums[at], most)]

        def raise_e(at: Value) -> None:
            sums[at] = (sums.vector(at) - top.spread()).clipped(-np.inf, _LARGEST_LOG).exp()

        def store(at: Value) -> None:
            self._answers[row * outputs + at] = sums[at] / total

        if scale == "log-odds":
            [top] = code.loop(outputs, 1, larger, sums[0])
        if scale != "value":
            code.loop(outputs, LANES, raise_e)
        if scale == "log-odds":
            [total] = code.loop(outputs, 1, lambda at, some: [some + sums[at]], total.like(0))
        code.loop(outputs, 1, store)
