"""The fused kernel: from values to a forest's answers in one compiled call.

It gives what the encoder and `model.onnx` give together. The gates lie side by side in vectors.
A few rows go together, to share what is read of the tables, but each has the same arithmetic as
it would alone, so a row's answer is the same in any batch.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats
from softwood.forest.links import Scale
from softwood.forest.lookups import BLOCK, Lookups
from softwood.runtime.graph import chunks
from softwood.runtime.jit import DOUBLE, FLOAT, INT, LANES, VECTOR, Code, Memory, Value
from softwood.runtime.machine_code import Written, machine_code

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
