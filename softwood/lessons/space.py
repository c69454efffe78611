"""The space in which a lesson is near to a row, and the key that says it is on that very row.

A trained embedding squeezes each class to a point, and so no longer tells rows apart. This space
is wider: the row's features beside the model's hidden layers or gates, whitened in training so
that what varies within a class counts less, and then frozen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.lessons.index import LANES

UNIT = 16_000
"""A vector's length as int16. Two are then less than 2³⁰ apart, squared."""

_PROJECTED = 128


@dataclass(frozen=True)
class Space:
    centre: Floats
    """(layers' width,)."""
    projection: Floats
    """(layers' width, dimensions), or (layers' width,) to scale each and no more."""
    anchor: float
    """One more coordinate, the same for all, so that scaling to length 1 loses no direction."""

    @classmethod
    def unfitted(cls, centre: Floats, scale: Floats, anchor: float, widest: int = 1024) -> "Space":
        """Where there are too few rows to whiten by. Past `widest`, the layers are projected."""
        if len(centre) <= widest:
            return cls(centre.astype(np.float32), scale.astype(np.float32), anchor)
        # Only the legacy generator promises the same numbers in every release of NumPy.
        signs = np.random.RandomState(0).choice([-1, 1], (len(centre), _PROJECTED - 1))
        projection = signs * scale[:, None] / np.sqrt(_PROJECTED - 1)
        return cls(centre.astype(np.float32), projection.astype(np.float32), anchor)

    @property
    def dimensions(self) -> int:
        return -(-(int(self.projection.shape[-1]) + 1) // LANES) * LANES

    @cached_property
    def _matrix(self) -> Floats:
        return np.array(self.projection, np.float32, order="C")

    def __call__(self, layers: Sequence[Floats]) -> Ints:
        """(rows, dimensions) int16."""
        centred, projection = np.concatenate(layers, axis=1) - self.centre, self.projection
        placed = np.zeros((len(centred), self.dimensions))
        if projection.ndim == 2:
            projected = _projected(np.ascontiguousarray(centred, np.float32), self._matrix)
        else:
            projected = centred * projection
        placed[:, 0], placed[:, 1 : 1 + projected.shape[1]] = self.anchor, projected
        placed *= UNIT / np.sqrt(np.einsum("rd,rd->r", placed, placed))[:, None]
        return np.rint(placed).astype(np.int16)


@kernel()
def _projected(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`. BLAS would wake threads, which then spin on a server's other cores."""
    projected = np.zeros((len(rows), matrix.shape[1]), np.float32)
    whole = len(matrix) // 4 * 4
    for row in range(len(rows)):
        given, sums = rows[row], projected[row]
        for at in range(0, whole, 4):
            a, b, c, d = given[at], given[at + 1], given[at + 2], given[at + 3]
            for to in range(len(sums)):
                sums[to] += (a * matrix[at, to] + b * matrix[at + 1, to]) + (
                    c * matrix[at + 2, to] + d * matrix[at + 3, to]
                )
        for at in range(whole, len(matrix)):
            for to in range(len(sums)):
                sums[to] += given[at] * matrix[at, to]
    return projected


def row_keys(values: Floats) -> Array:
    """(rows,) uint64, never 0: equal for rows with equal values, whatever a model makes of them."""
    return _hashed(np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64))  # -0 is 0


@kernel()
def _hashed(bits: Array) -> Array:
    keys, infinity = np.zeros(len(bits), np.uint64), np.uint64(0x7FF0000000000000)
    for row in range(len(bits)):
        for each in bits[row]:
            is_gap = each & np.uint64(0x7FFFFFFFFFFFFFFF) > infinity  # any NaN
            # The mixing is SplitMix64's.
            key = keys[row] + (infinity + np.uint64(1) if is_gap else each)
            key += np.uint64(0x9E3779B97F4A7C15)
            key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            keys[row] = key ^ key >> np.uint64(31)
        keys[row] = max(keys[row], np.uint64(1))
    return keys
