"""A vector of sixteen floats, for use inside kernels.

LLVM vectorises a plain loop only if it may reorder sums, and then the order depends on the
processor and on the loop's length. With an explicit vector the kernel fixes the order, and LLVM
maps the vector onto whatever registers the processor has.

Vectors support `+`, `-`, `*` and `/`. A number may stand in for any operand, and fills every lane.
Arrays are two-dimensional, C-contiguous and float32, and nothing checks their bounds.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from softwood.arrays import Floats, intrinsic, kernel

LANES = 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_MATRIX = types.Array(types.float32, 2, "C", readonly=True)

Vector = Any


class VectorType(types.Type):
    """numba's type for a vector."""


_VECTOR = VectorType("float32x16")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


@kernel()
def aligned_matrix(rows: int, columns: int) -> Floats:
    """An uninitialised matrix that starts on a cache line. A vector across two is twice as slow."""
    room = np.empty(rows * columns + LANES, np.float32)
    start = LANES - np.int64(room.ctypes.data) // room.itemsize % LANES
    return room[start : start + rows * columns].reshape(rows, columns)


@intrinsic
def load(typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, *arguments)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _VECTOR(_MATRIX, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """array[row, column : column + LANES] = vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, *arguments[:3])
        builder.store(arguments[3], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(_MATRIX, types.intp, types.intp, _VECTOR), generate


@intrinsic
def gather(typing_context: Any, array: Any, row: Any, columns: Any, start: Any) -> Any:
    """array[row, columns[start : start + LANES]], where `columns` is contiguous int64."""
    indices = types.Array(types.int64, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, row, columns, start = arguments
        data = cgutils.create_struct_proxy(indices)(context, builder, columns).data
        vector = _FLOATS(None)
        for lane in range(LANES):
            column = builder.load(builder.gep(data, [builder.add(start, start.type(lane))]))
            value = builder.load(_address(context, builder, array, row, column))
            vector = builder.insert_element(vector, value, _INTS.element(lane))
        return vector

    return _VECTOR(_MATRIX, types.intp, indices, types.intp), generate


@intrinsic
def total(typing_context: Any, vector: Any) -> Any:
    """The sum of the lanes. The upper half is added to the lower, until one lane is left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [sums] = arguments
        while half := sums.type.count // 2:
            lanes = ir.VectorType(_INTS.element, half)
            lower = builder.shuffle_vector(sums, sums, lanes(list(range(half))))
            upper = builder.shuffle_vector(sums, sums, lanes(list(range(half, 2 * half))))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, _INTS.element(0))

    return types.float32(_VECTOR), generate


@intrinsic
def squared_distances(typing_context: Any, pages: Any, page: Any, vectors: Any, row: Any) -> Any:
    """From vectors[row] to each of the LANES vectors in pages[page], summed exactly.

    Both arrays are C-contiguous int32, and each item holds two int16 coordinates. `vectors` is
    (rows, pairs) and `pages` is (pages, pairs, LANES), where `pairs` is a multiple of four.
    """
    kinds = [types.Array(types.int32, rank, "C", readonly=True) for rank in (3, 2)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pages = cgutils.create_struct_proxy(kinds[0])(context, builder, arguments[0])
        vectors = cgutils.create_struct_proxy(kinds[1])(context, builder, arguments[2])
        pairs = builder.extract_value(vectors.shape, 1)
        lines = builder.bitcast(pages.data, _INTS.as_pointer())
        # Four sums, so that no addition waits for the one before.
        sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(4)]
        with cgutils.for_range_slice(builder, pairs.type(0), pairs, pairs.type(4)) as (first, _):
            for step, each in enumerate(sums):
                pair = builder.add(first, pairs.type(step))
                line, item = (builder.add(builder.mul(at, pairs), pair) for at in arguments[1::2])
                many = builder.load(builder.gep(lines, [line], source_etype=_INTS), align=4)
                one = _broadcast(builder, builder.load(builder.gep(vectors.data, [item])))
                builder.store(builder.add(builder.load(each), _squares(builder, many, one)), each)
        return builder.sitofp(reduce(builder.add, map(builder.load, sums)), _FLOATS)

    return _VECTOR(kinds[0], types.intp, kinds[1], types.intp), generate


def _squares(builder: Any, a: Any, b: Any) -> Any:
    """Each lane's squared distance between two pairs of int16. x86 has an instruction for it."""
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    difference = builder.sub(builder.bitcast(a, narrow), builder.bitcast(b, narrow))
    squares = builder.mul(*[builder.sext(difference, wide)] * 2)
    halves = (_INTS(list(range(at, 2 * LANES, 2))) for at in (0, 1))
    return builder.add(*(builder.shuffle_vector(squares, squares, each) for each in halves))


@intrinsic
def filled(typing_context: Any, value: Any) -> Any:
    """A vector with this number in every lane."""
    return _lanewise(lambda builder, vector: vector, value)


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once on processors that have such an instruction, and otherwise twice."""

    def instructions(builder: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        function = builder.module.declare_intrinsic(f"llvm.fmuladd.v{LANES}f32", fnty=kind)
        return builder.call(function, operands)

    return _lanewise(instructions, a, b, c)


@intrinsic
def where_greater(typing_context: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes if a > b else no`, in each lane."""

    def instructions(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _lanewise(instructions, a, b, yes, no)


@intrinsic
def shifted(typing_context: Any, before: Any, vector: Any) -> Any:
    """Each lane of `vector` moved up by one, after the last lane of `before`."""
    lanes = _INTS(list(range(LANES - 1, 2 * LANES - 1)))
    return _lanewise(lambda builder, a, b: builder.shuffle_vector(a, b, lanes), before, vector)


@intrinsic
def first_below(typing_context: Any, vector: Any, bound: Any, start: Any) -> Any:
    """The first lane from `start` on that is below `bound`. It is LANES or more if none is."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, bound, start = arguments
        below = builder.fcmp_ordered("<", vector, _broadcast(builder, bound))
        bits = builder.zext(builder.bitcast(below, ir.IntType(LANES)), start.type)
        return builder.add(start, builder.cttz(builder.lshr(bits, start), cgutils.false_bit))

    return types.intp(_VECTOR, types.float32, types.intp), generate


@intrinsic
def _truncate(typing_context: Any, vector: Any) -> Any:
    return _lanewise(lambda builder, x: builder.sitofp(builder.fptosi(x, _INTS), _FLOATS), vector)


@intrinsic
def _power_of_two(typing_context: Any, exponent: Any) -> Any:
    """2 ** (int(exponent) - 127), made by writing the exponent's bits of a float32."""

    def instructions(builder: Any, exponent: Any) -> Any:
        bits = builder.shl(builder.fptosi(exponent, _INTS), _INTS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return _lanewise(instructions, exponent)


@kernel(inline=True)
def exp(x: Vector, low: float, high: float) -> Vector:
    """e ** clip(x, low, high), as a power of two times a short series. Both must be within ±87."""
    x = where_greater(x, low, x, low)
    x = where_greater(high, x, x, high)
    exponent = multiply_add(x, 1.442695, 127.5)
    power = _truncate(exponent) - 127
    # ln 2 is subtracted in two parts, the first of which multiplies exactly.
    rest = multiply_add(power, 2.1219444e-4, multiply_add(power, -0.693359375, x))
    series = filled(1 / 720)
    for term in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, rest, term)
    return series * _power_of_two(exponent)


def _address(context: Any, builder: Any, array: Any, row: Any, column: Any) -> Any:
    matrix = cgutils.create_struct_proxy(_MATRIX)(context, builder, array)
    start = builder.mul(row, builder.extract_value(matrix.shape, 1))
    return builder.gep(matrix.data, [builder.add(start, column)])


def _lanewise(instructions: Callable[..., Any], *kinds: Any) -> Any:
    """An intrinsic's signature and generator, for `instructions(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return instructions(builder, *(_broadcast(builder, each) for each in arguments))

    return _VECTOR(*(kind if kind == _VECTOR else types.float32 for kind in kinds)), generate


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    first_lane = builder.insert_element(
        ir.VectorType(value.type, LANES)(None), value, _INTS.element(0)
    )
    return builder.shuffle_vector(first_lane, first_lane, _INTS(None))


def _define_operator(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing_context: Any, a: Any, b: Any) -> Any:
        return _lanewise(instruction, a, b)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
