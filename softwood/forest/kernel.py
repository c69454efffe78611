"""The fused kernel: from values to a forest's answers in one compiled call.

It gives what the encoder and `model.onnx` give together. It takes one row at a time, with the
gates side by side in vectors, so a row's answer is the same in any batch.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from softwood.arrays import Floats
from softwood.forest.links import Scale
from softwood.forest.lookups import BLOCK, Lookups
from softwood.runtime.graph import chunks
from softwood.runtime.jit import DOUBLE, FLOAT, INT, LANES, VECTOR, Code, Value

_THREAD_ROWS = 4096  # fewer are not worth starting a thread for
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
    return _Writer(scale).code.compiled()


class _Writer:
    """Its methods run once, and write the instructions that then run for each row."""

    def __init__(self, scale: Scale) -> None:
        self.code = code = Code(4)
        address, values, rows, answers = code.arguments
        layout = code.memory(address, INT)
        self._columns, self._slots, self._outputs = layout[0], layout[1], layout[2]
        kinds = {"firsts": INT, "halvings": INT, "sources": INT, "knots": DOUBLE}
        self._tables = {
            name: code.memory(layout[3 + at], kinds.get(name, FLOAT))
            for at, name in enumerate(Lookups._fields)
        }
        self._values, self._answers = code.array(values, DOUBLE), code.array(answers, FLOAT)
        self._lines = code.scratch(self._columns * 2, INT)
        self._shares = code.scratch(self._columns * 2, FLOAT)
        self._gates = code.scratch(self._slots, FLOAT)
        self._flows = code.scratch(self._slots * 2 + 1, FLOAT)
        self._sums = code.scratch(self._outputs + LANES, FLOAT)
        self._flows[self._slots * 2] = code.constant(1, FLOAT)

        def answer(row: Value) -> None:
            self._open_gates(self._look_up(row))
            code.loop(self._slots, LANES, self._flow)
            code.loop(self._outputs, 1, self._sum)
            self._link(row, scale)

        code.loop(rows, 1, answer)

    def _look_up(self, row: Value) -> Value:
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
                self._lines[count] = line * self._slots
                self._shares[count] = part = exact.cast(FLOAT)
                count = count + (part * tables["moves"][line]).where(">", 0, one, zero)
            return [count]

        return code.loop(self._columns, 1, column, zero)[0]

    def _open_gates(self, count: Value) -> None:
        offsets, pushes = range(0, BLOCK, LANES), self._tables["pushes"]

        def block(slot: Value) -> None:
            def add(at: Value, *logits: Value) -> list[Value]:
                share, start = self._shares[at].spread(), self._lines[at] + slot
                pairs = zip(logits, offsets, strict=True)
                return [each + share * pushes.vector(start + offset) for each, offset in pairs]

            typical = [self._tables["logits"].vector(slot + offset) for offset in offsets]
            for offset, logit in zip(offsets, self.code.loop(count, 1, add, *typical), strict=True):
                odds = (logit * -1).clipped(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()
                self._gates[slot + offset] = odds.like(1) / (odds + 1)

        self.code.loop(self._slots, BLOCK, block)

    def _flow(self, slot: Value) -> None:
        reach = self._flows.gathered(self._tables["sources"], slot)
        reach = reach.where(">", _LEAST_FLOW, reach, reach.like(0))
        self._flows[slot] = right = reach * self._gates.vector(slot)
        self._flows[self._slots + slot] = reach - right

    def _sum(self, output: Value) -> None:
        gains, start = self._tables["gains"], output * self._slots

        def add(slot: Value, *totals: Value) -> list[Value]:
            places = [slot + offset for offset in range(0, BLOCK, LANES)]
            pairs = zip(totals, places, strict=True)
            return [each + self._flows.vector(at) * gains.vector(start + at) for each, at in pairs]

        zeros = [self.code.constant(0, VECTOR)] * (BLOCK // LANES)
        first, *others = self.code.loop(self._slots, BLOCK, add, *zeros)
        total = sum(others, first).folded(Value.__add__)
        self._sums[output] = total + self._tables["base"][output]

    def _link(self, row: Value, scale: Scale) -> None:
        code, sums, outputs = self.code, self._sums, self._outputs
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
