"""Loops that are written with LLVM's builder, for `machine_code` to compile.

numba would do the same from plain Python, but takes ten times as long to load and doubles the
memory. This is for the two kernels that a process needs just to predict.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from softwood.machine_code import Written

LANES = 16
INT, INT32, FLOAT, DOUBLE = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.DoubleType()
VECTOR = ir.VectorType(FLOAT, LANES)
_CASTS = {
    (DOUBLE, FLOAT): "fptrunc",
    (FLOAT, DOUBLE): "fpext",
    (DOUBLE, INT): "fptosi",
    (INT32, INT): "sext",
}


@dataclass(frozen=True)
class Value:
    """An integer, a float or a vector in the code. Its operators add instructions."""

    code: "Code"
    ir: Any

    def __add__(self, other: "Value | float") -> "Value":
        return self._with("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._with("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._with("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._with("sdiv" if self.ir.type == INT else "div", other)

    def like(self, other: "Value | float") -> "Value":
        """A number as a constant of this type."""
        return other if isinstance(other, Value) else self.code.constant(other, self.ir.type)

    def where(self, test: str, other: "Value | float", yes: "Value", no: "Value") -> "Value":
        """`yes if self <test> other else no`. No test holds for NaN."""
        compare = self.builder.icmp_signed if self.ir.type == INT else self.builder.fcmp_ordered
        holds = compare(test, self.ir, self.like(other).ir)
        return Value(self.code, self.builder.select(holds, yes.ir, no.ir))

    def clipped(self, low: float, high: float) -> "Value":
        """NaN becomes `low`."""
        raised = self.where(">", low, self, self.like(low))
        return raised.where("<", high, raised, self.like(high))

    def cast(self, kind: Any) -> "Value":
        return Value(self.code, getattr(self.builder, _CASTS[self.ir.type, kind])(self.ir, kind))

    def root(self) -> "Value":
        root = self.builder.module.declare_intrinsic("llvm.sqrt", [self.ir.type])
        return Value(self.code, self.builder.call(root, [self.ir]))

    def spread(self) -> "Value":
        """A vector with this float in every lane."""
        first = self.builder.insert_element(VECTOR(None), self.ir, INT32(0))
        lanes = ir.VectorType(INT32, LANES)(None)
        return Value(self.code, self.builder.shuffle_vector(first, first, lanes))

    def folded(self, join: Callable[["Value", "Value"], "Value"]) -> "Value":
        """A vector's lanes, joined into one float."""
        vector, step = self, LANES
        while step := step // 2:
            turned = ir.VectorType(INT32, LANES)([lane ^ step for lane in range(LANES)])
            other = self.builder.shuffle_vector(vector.ir, vector.ir, turned)
            vector = join(vector, Value(self.code, other))
        return Value(self.code, self.builder.extract_element(vector.ir, INT32(0)))

    def exp(self) -> "Value":
        """Of a vector, as a power of 2 times a short series. It stays a normal float32."""
        builder, whole, x = self.builder, ir.VectorType(INT32, LANES), self.clipped(-87, 87)
        biased = builder.fptosi((x * 1.442695 + 127.5).ir, whole)
        power = Value(self.code, builder.sitofp(biased, VECTOR)) - 127
        rest = x - power * 0.693359375 + power * 2.1219444e-4  # ln 2, in two parts
        series = self.like(1 / 720)
        for term in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
            series = series * rest + term
        bits = builder.shl(biased, whole([23] * LANES))
        return series * Value(self.code, builder.bitcast(bits, VECTOR))

    @property
    def builder(self) -> Any:
        return self.code.builder

    def _with(self, name: str, other: "Value | float") -> "Value":
        operands = self.ir, self.like(other).ir
        if self.ir.type == INT:
            return Value(self.code, getattr(self.builder, name)(*operands))
        return Value(self.code, getattr(self.builder, f"f{name}")(*operands, flags=self.code.flags))


@dataclass(frozen=True)
class Memory:
    """An array in the code. Nothing checks its bounds."""

    code: "Code"
    pointer: Any

    @property
    def builder(self) -> Any:
        return self.code.builder

    def __getitem__(self, at: Value | int) -> Value:
        return Value(self.code, self.builder.load(self._at(at)))

    def __setitem__(self, at: Value | int, value: Value) -> None:
        """A vector is stored in as many floats as it has lanes."""
        pointer = self.builder.bitcast(self._at(at), value.ir.type.as_pointer())
        self.builder.store(value.ir, pointer, align=4)

    def vector(self, at: Value) -> Value:
        pointer = self.builder.bitcast(self._at(at), VECTOR.as_pointer())
        return Value(self.code, self.builder.load(pointer, align=4))

    def gathered(self, places: Sequence[Value]) -> Value:
        """A vector of the floats at these places."""
        vector = VECTOR(None)
        for lane, place in enumerate(places):
            vector = self.builder.insert_element(vector, self[place].ir, INT32(lane))
        return Value(self.code, vector)

    def _at(self, at: Value | int) -> Any:
        return self.builder.gep(self.pointer, [at.ir if isinstance(at, Value) else INT(at)])


class Code:
    """A function of some integers, which may be addresses, as it is being written."""

    def __init__(self, arguments: int, exact: bool = False) -> None:
        """`exact` forbids fused multiply-adds, so that every processor gives the same bits."""
        self._module, self.flags = ir.Module(), [] if exact else ["contract"]
        kind = ir.FunctionType(ir.VoidType(), [INT] * (1 + arguments))
        function = ir.Function(self._module, kind, "run")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._table, *self.arguments = [Value(self, each) for each in function.args]
        self._constants = bytearray()

    def constant(self, number: float, kind: Any = INT) -> Value:
        """Floats are read from a table. Left to LLVM, they would make code that must be linked."""
        if kind == INT or not number:
            return Value(self, kind(int(number) if kind == INT else None))
        if kind == VECTOR:
            return self.constant(number, FLOAT).spread()
        place = self.memory(self._table + len(self._constants), kind)
        self._constants += np.array(number, "f8" if kind == DOUBLE else "f4").tobytes().ljust(8)
        return place[0]

    def memory(self, address: Value, kind: Any) -> Memory:
        return Memory(self, self.builder.inttoptr(address.ir, kind.as_pointer()))

    def array(self, identity: Value, kind: Any) -> Memory:
        """The data of the NumPy array with this `id`, which `PyArray_DATA` finds in the same way.

        Asking an array for its address takes as long as a small forest takes for a row.
        """
        return self.memory(self.memory(identity + object.__basicsize__, INT)[0], kind)

    def scratch(self, size: Value, kind: Any) -> Memory:
        """On the stack, so keep it small, and outside any loop."""
        pointer = self.builder.alloca(kind, size.ir)
        pointer.align = 4 * LANES
        return Memory(self, pointer)

    def loop(self, stop: Value, step: int, body: Callable[..., Any], *first: Value) -> list[Value]:
        """`for at in range(0, stop, step): carried = body(at, *carried)`; gives what is carried."""

        def onward(at: Value, *carried: Value) -> list[Value]:
            return [at + step, *(body(at, *carried) or [])]

        return self.below(stop, onward, self.constant(0), *first)[1:]

    def below(self, stop: Value, body: Callable[..., list[Value]], *first: Value) -> list[Value]:
        """`while carried[0] < stop: carried = body(*carried)`; gives what is carried."""
        builder, before = self.builder, self.builder.block
        head, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        carried = [Value(self, builder.phi(each.ir.type)) for each in first]
        builder.cbranch(builder.icmp_signed("<", carried[0].ir, stop.ir), inside, after)
        builder.position_at_end(inside)
        for join, start, end in zip(carried, first, body(*carried), strict=True):
            join.ir.add_incoming(start.ir, before)
            join.ir.add_incoming(end.ir, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        return carried

    def written(self) -> Written:
        self.builder.ret_void()
        return Written(str(self._module), bytes(self._constants), len(self.arguments))
