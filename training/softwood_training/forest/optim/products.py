"""The matrix products of a training step, on lines that are a whole number of vectors long.

BLAS copies both matrices before it multiplies them, and cannot skip a gate's many zero weights.
With these a step takes about half as long on AVX-512, and about as long on AVX2. The sums go in
blocks of 3 by 2 vectors, which fit the registers of either. A block at an edge repeats a line.
"""

import numpy as np

from softwood.arrays import Floats, kernel
from softwood.simd import LANES, filled, load, multiply_add, store, total


@kernel()
def transpose(matrix: Floats, out: Floats) -> None:
    """Write `matrix.T` into the start of each line of `out`."""
    for start in range(0, len(matrix), LANES):  # so as to fill one cache line at a time
        block = matrix[start : start + LANES]
        for column in range(matrix.shape[1]):
            for row in range(len(block)):
                out[column, np.uint64(start + row)] = block[row, column]


@kernel()
def combine_rows(weights: Floats, lines: Floats, out: Floats) -> None:
    """out = weights @ lines, in a time that grows with the weights that are not zero."""
    used = np.empty(len(lines), np.uint64)
    for a in range(0, len(weights), 3):
        b, c = min(a + 1, len(weights) - 1), min(a + 2, len(weights) - 1)
        of_a, of_b, of_c, count = weights[a], weights[b], weights[c], 0
        for line in range(len(lines)):
            used[count] = line
            count += (of_a[line] != 0) | (of_b[line] != 0) | (of_c[line] != 0)
        for x in range(0, lines.shape[1], 2 * LANES):
            y = min(x + LANES, lines.shape[1] - LANES)
            ax = bx = cx = ay = by = cy = filled(0)
            for each in range(count):
                at = used[each]
                of_x, of_y = load(lines, at, x), load(lines, at, y)
                ax, ay = multiply_add(of_a[at], of_x, ax), multiply_add(of_a[at], of_y, ay)
                bx, by = multiply_add(of_b[at], of_x, bx), multiply_add(of_b[at], of_y, by)
                cx, cy = multiply_add(of_c[at], of_x, cx), multiply_add(of_c[at], of_y, cy)
            for line, sums_x, sums_y in ((a, ax, ay), (b, bx, by), (c, cx, cy)):
                store(out, line, x, sums_x)
                store(out, line, y, sums_y)


@kernel()
def dot_rows(first: Floats, second: Floats, out: Floats) -> None:
    """out = first @ second.T."""
    for a in range(0, len(first), 3):
        b, c = min(a + 1, len(first) - 1), min(a + 2, len(first) - 1)
        for x in range(0, len(second), 2):
            y = min(x + 1, len(second) - 1)
            ax = bx = cx = ay = by = cy = filled(0)
            for at in range(0, first.shape[1], LANES):
                of_x, of_y = load(second, x, at), load(second, y, at)
                of_a, of_b, of_c = load(first, a, at), load(first, b, at), load(first, c, at)
                ax, ay = multiply_add(of_a, of_x, ax), multiply_add(of_a, of_y, ay)
                bx, by = multiply_add(of_b, of_x, bx), multiply_add(of_b, of_y, by)
                cx, cy = multiply_add(of_c, of_x, cx), multiply_add(of_c, of_y, cy)
            out[a, x], out[b, x], out[c, x] = total(ax), total(bx), total(cx)
            out[a, y], out[b, y], out[c, y] = total(ay), total(by), total(cy)
