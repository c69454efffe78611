"""Machine code for this processor, from loops that are written with LLVM's builder.

numba would do the same from plain Python, but takes ten times as long to load and twice the
memory. This is for the one kernel that a process needs just to predict.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

LANES = 16
INT, FLOAT, DOUBLE = ir.IntType(64), ir.FloatType(), ir.DoubleType()
VECTOR = ir.VectorType(FLOAT, LANES)
_LANE = ir.IntType(32)


@dataclass(frozen=True)
class Value:
    """An integer, a float or a vector in the code. Its operators add instructions."""

    builder: Any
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
        if isinstance(other, Value):
            return other
        return Value(self.builder, self.ir.type([other] * LANES if self._is_vector else other))

    def where(self, test: str, other: "Value | float", yes: "Value", no: "Value") -> "Value":
        """`yes if self <test> other else no`, for floats. No test holds for NaN."""
        holds = self.builder.fcmp_ordered(test, self.ir, self.like(other).ir)
        return Value(self.builder, self.builder.select(holds, yes.ir, no.ir))

    def clipped(self, low: float, high: float) -> "Value":
        """NaN becomes `low`."""
        raised = self.where(">", low, self, self.like(low))
        return raised.where("<", high, raised, self.like(high))

    def single(self) -> "Value":
        return Value(self.builder, self.builder.fptrunc(self.ir, FLOAT))

    def spread(self) -> "Value":
        """A vector with this float in every lane."""
        first = self.builder.insert_element(VECTOR(None), self.ir, _LANE(0))
        lanes = ir.VectorType(_LANE, LANES)(None)
        return Value(self.builder, self.builder.shuffle_vector(first, first, lanes))

    def folded(self, join: Callable[["Value", "Value"], "Value"]) -> "Value":
        """A vector's lanes, joined into one float."""
        vector, step = self, LANES
        while step := step // 2:
            turned = ir.VectorType(_LANE, LANES)([lane ^ step for lane in range(LANES)])
            other = self.builder.shuffle_vector(vector.ir, vector.ir, turned)
            vector = join(vector, Value(self.builder, other))
        return Value(self.builder, self.builder.extract_element(vector.ir, _LANE(0)))

    def exp(self) -> "Value":
        """Of a vector, as a power of 2 times a short series. It stays a normal float32."""
        builder, whole, x = self.builder, ir.VectorType(_LANE, LANES), self.clipped(-87, 87)
        biased = builder.fptosi((x * 1.442695 + 127.5).ir, whole)
        power = Value(builder, builder.sitofp(biased, VECTOR)) - 127
        rest = x - power * 0.693359375 + power * 2.1219444e-4  # ln 2, in two parts
        series = self.like(1 / 720)
        for term in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
            series = series * rest + term
        bits = builder.shl(biased, whole([23] * LANES))
        return series * Value(builder, builder.bitcast(bits, VECTOR))

    @property
    def _is_vector(self) -> bool:
        return bool(self.ir.type == VECTOR)

    def _with(self, name: str, other: "Value | float") -> "Value":
        operands = self.ir, self.like(other).ir
        if self.ir.type == INT:
            return Value(self.builder, getattr(self.builder, name)(*operands))
        return Value(self.builder, getattr(self.builder, f"f{name}")(*operands, flags=["contract"]))


@dataclass(frozen=True)
class Memory:
    """An array in the code. Nothing checks its bounds."""

    builder: Any
    pointer: Any

    def __getitem__(self, at: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._at(at)))

    def __setitem__(self, at: Value | int, value: Value) -> None:
        """A vector is stored in as many floats as it has lanes."""
        pointer = self.builder.bitcast(self._at(at), value.ir.type.as_pointer())
        self.builder.store(value.ir, pointer, align=4)

    def vector(self, at: Value) -> Value:
        pointer = self.builder.bitcast(self._at(at), VECTOR.as_pointer())
        return Value(self.builder, self.builder.load(pointer, align=4))

    def gathered(self, places: "Memory", at: Value) -> Value:
        """A vector of the floats that `places` names from `at` on."""
        vector = VECTOR(None)
        for lane in range(LANES):
            vector = self.builder.insert_element(vector, self[places[at + lane]].ir, _LANE(lane))
        return Value(self.builder, vector)

    def _at(self, at: Value | int) -> Any:
        return self.builder.gep(self.pointer, [at.ir if isinstance(at, Value) else INT(at)])


class Code:
    """A function of some integers, which may be addresses, as it is being written."""

    def __init__(self, arguments: int) -> None:
        self._module = ir.Module()
        kind = ir.FunctionType(ir.VoidType(), [INT] * arguments)
        function = ir.Function(self._module, kind, "run")
        self._builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self._builder, each) for each in function.args]

    def constant(self, number: float, kind: Any = INT) -> Value:
        return Value(self._builder, kind(None)).like(number)

    def memory(self, address: Value, kind: Any) -> Memory:
        return Memory(self._builder, self._builder.inttoptr(address.ir, kind.as_pointer()))

    def scratch(self, size: Value, kind: Any) -> Memory:
        """On the stack, so keep it small, and outside any loop."""
        pointer = self._builder.alloca(kind, size.ir)
        pointer.align = 4 * LANES
        return Memory(self._builder, pointer)

    def loop(self, stop: Value, step: int, body: Callable[..., Any], *first: Value) -> list[Value]:
        """`for at in range(0, stop, step): carried = body(at, *carried)`; gives what is carried."""
        builder, before = self._builder, self._builder.block
        head, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        starts = [self.constant(0), *first]
        at, *carried = joins = [Value(builder, builder.phi(each.ir.type)) for each in starts]
        builder.cbranch(builder.icmp_signed("<", at.ir, stop.ir), inside, after)
        builder.position_at_end(inside)
        ends = [at + step, *(body(at, *carried) or [])]
        for join, start, end in zip(joins, starts, ends, strict=True):
            join.ir.add_incoming(start.ir, before)
            join.ir.add_incoming(end.ir, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        return carried

    def compiled(self) -> Callable[..., None]:
        """It runs without the GIL. Raises OSError where a process may not run code that it made."""
        self._builder.ret_void()
        binding.check_jit_execution()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self._module)), machine)
        engine.finalize_object()
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.arguments))
        function: Any = kind(engine.get_function_address("run"))
        function.engine = engine  # which owns the machine code
        return function  # type: ignore[no-any-return]
