"""The distance between two vectors, with the same bits on every processor.

Replicas grow their trees separately and must agree on every comparison. A compiler that is free to
vectorise a sum picks its order by the width of the processor's registers, and one that is not is
several times slower. So the order is spelled out here: sixteen running sums, folded in halves.
"""

from typing import Any

import numpy as np

from softwood.arrays import Floats, intrinsic, kernel

LANES = 16


@intrinsic
def _whole_blocks(typing_context: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """Sum (a[i] - b[j])² over as many columns as fill whole blocks of LANES."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    vectors = types.Array(types.float32, 2, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = ir.VectorType(ir.FloatType(), LANES)
        starts = []
        for array, row in (arguments[:2], arguments[2:]):
            matrix = context.make_array(vectors)(context, builder, array)
            width = builder.extract_value(matrix.shape, 1)
            starts.append(builder.gep(matrix.data, [builder.mul(row, width)]))
        sums = cgutils.alloca_once_value(builder, ir.Constant(block, [0.0] * LANES))
        with cgutils.for_range(builder, builder.udiv(width, width.type(LANES))) as loop:
            column = builder.mul(loop.index, width.type(LANES))
            places = [builder.bitcast(builder.gep(s, [column]), block.as_pointer()) for s in starts]
            difference = builder.fsub(*(builder.load(place, align=4) for place in places))
            square = builder.fmul(difference, difference)
            builder.store(builder.fadd(builder.load(sums), square), sums)
        total = builder.load(sums)
        while (half := total.type.count // 2) > 0:
            picks = ir.VectorType(ir.IntType(32), half)
            low, high = (
                builder.shuffle_vector(total, total, picks(list(range(start, start + half))))
                for start in (0, half)
            )
            total = builder.fadd(low, high)
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(vectors, types.intp, vectors, types.intp), generate


@kernel(inline=True)
def squared_distance(a: Floats, i: int, b: Floats, j: int) -> float:
    """The squared Euclidean distance between a[i] and b[j]. Both are C-contiguous float32."""
    total: float = _whole_blocks(a, i, b, j)
    for column in range(a.shape[1] // LANES * LANES, a.shape[1]):
        difference = a[i, column] - b[j, column]
        total += difference * difference
    return total


@kernel()
def unit_length(vectors: Floats) -> Floats:
    """Scale each row to length 1, after which Euclidean distance ranks as cosine distance does."""
    scaled = np.zeros_like(vectors)
    for row in range(len(vectors)):
        length = np.sqrt(squared_distance(vectors, row, scaled, row))
        if length > 0:
            for column in range(vectors.shape[1]):
                scaled[row, column] = vectors[row, column] / length
    return scaled
