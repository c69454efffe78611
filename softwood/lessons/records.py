"""A lesson's record: all that one bundle needs to know of a row in order to learn it.

A store caches records, so that a restart runs no graph, and so that replicas agree although their
processors round differently. A record is these fields, packed and little-endian:

    key        uint64, a hash of the row's values
    outputs    the trained model's answer: its likeliest few classes' probabilities, or its values
    codes      int32, which classes those are
    vector     int16, the row's position in the lesson space
    embedding  float32, a boundary model's embedding

The lesson space is where a row's neighbours are found. A trained embedding squeezes each class to
a point, and so no longer tells rows apart. This space is wider: the row's features beside the
model's hidden layers or gates, whitened in training so that what varies within a class counts less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.bundle import Bundle
from softwood.labels import TargetSchema
from softwood.lessons.index import UNIT
from softwood.schema import Schema
from softwood.simd import LANES, Vector, aligned_matrix, load, multiply_add, store

RECORD_FORMAT = 3
"""Raise this whenever parsing, hashing or the lesson space changes what a record holds."""

_LIKELIEST = 8


def record_type(target_schema: TargetSchema, dimensions: int, embedded: int) -> np.dtype[Any]:
    classified = target_schema.task == "classification"
    width = min(len(target_schema.classes), _LIKELIEST) if classified else target_schema.width
    return np.dtype(
        [
            ("key", "<u8"),
            ("outputs", "<f4" if classified else "<f8", (width,)),
            ("codes", "<i4", (width,)),
            ("vector", "<i2", (dimensions,)),
            ("embedding", "<f4", (embedded,)),
        ]
    )


def likeliest(outputs: Floats, width: int) -> tuple[Floats, Ints]:
    """A record's `outputs` and `codes`."""
    if outputs.shape[1] == width:
        return outputs, np.arange(width)
    codes = np.argpartition(outputs, -width, axis=1)[:, -width:]
    return outputs[np.arange(len(outputs))[:, None], codes], codes


def trained_outputs(records: Array, width: int) -> Floats:
    """The reverse, (rows, width). The classes that were left out get nothing."""
    outputs = np.zeros((len(records), width), records["outputs"].dtype)
    outputs[np.arange(len(records))[:, None], records["codes"]] = records["outputs"]
    return outputs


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


_PROJECTED = 128
_PADDING = 32  # the number of dimensions is a multiple of this


@dataclass(frozen=True)
class Space:
    """The projection from a model's layers into the lesson space."""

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
        return -(-(int(self.projection.shape[-1]) + 1) // _PADDING) * _PADDING

    @cached_property
    def _matrix(self) -> Floats:
        """The projection, after a column for the anchor, and padded for `_project`."""
        rows, columns = self.projection.shape
        matrix = aligned_matrix(rows, -(-self.dimensions // _BLOCK) * _BLOCK)
        matrix[:], matrix[:, 1 : 1 + columns] = 0, self.projection
        return matrix

    @cached_property
    def _centre(self) -> Floats:
        """A copy, because numba would compile anew for an array that is read-only."""
        return np.array(self.centre, np.float32)

    def __call__(self, layers: Sequence[Floats]) -> Ints:
        """(rows, dimensions) int16."""
        placed = np.zeros((len(layers[0]), -(-self.dimensions // _BLOCK) * _BLOCK), np.float32)
        first = 0
        for layer in layers:
            own = slice(first, first := first + layer.shape[1])
            if self.projection.ndim == 2:
                rows = np.require(layer, np.float32, ["C", "W"])
                _project(rows, self._centre[own], self._matrix[own], placed)
            else:
                centred = layer.astype(np.float32) - self.centre[own]
                placed[:, 1:][:, own] = centred * self.projection[own]
        return _of_unit_length(placed, float(self.anchor), self.dimensions)


@kernel(reorder=True)
def _of_unit_length(placed: Floats, anchor: float, dimensions: int) -> Ints:
    """The anchor becomes the first coordinate."""
    vectors = np.empty((len(placed), dimensions), np.int16)
    for row in range(len(placed)):
        squared = anchor**2
        for at in range(dimensions):
            squared += np.float64(placed[row, at]) ** 2
        scale = UNIT / np.sqrt(squared)
        for at in range(dimensions):
            vectors[row, at] = np.rint(placed[row, at] * scale)
        vectors[row, 0] = np.rint(anchor * scale)
    return vectors


_BLOCK = 4 * LANES
_Block = tuple[Vector, Vector, Vector, Vector]


@kernel()
def _project(rows: Floats, centre: Floats, matrix: Floats, placed: Floats) -> None:
    """`placed += (rows - centre) @ matrix`. BLAS's threads would spin on a server's other cores.

    Four rows go together, to share what is read of the matrix. The last may stand in for several.
    """
    last = len(rows) - 1
    for row in range(0, len(rows), 4):
        four = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
        for first in range(0, matrix.shape[1], _BLOCK):
            a, b = _block(placed, four[0], first), _block(placed, four[1], first)
            c, d = _block(placed, four[2], first), _block(placed, four[3], first)
            for at in range(len(matrix)):
                line = _block(matrix, at, first)
                a = _accumulated(a, rows[four[0], at] - centre[at], line)
                b = _accumulated(b, rows[four[1], at] - centre[at], line)
                c = _accumulated(c, rows[four[2], at] - centre[at], line)
                d = _accumulated(d, rows[four[3], at] - centre[at], line)
            for each, sums in enumerate((a, b, c, d)):
                for part, vector in enumerate(sums):
                    store(placed, four[each], first + part * LANES, vector)


@kernel(inline=True)
def _block(matrix: Floats, row: int, first: int) -> _Block:
    a, b = load(matrix, row, first), load(matrix, row, first + LANES)
    return a, b, load(matrix, row, first + 2 * LANES), load(matrix, row, first + 3 * LANES)


@kernel(inline=True)
def _accumulated(sums: _Block, factor: float, line: _Block) -> _Block:
    a, b = multiply_add(factor, line[0], sums[0]), multiply_add(factor, line[1], sums[1])
    return a, b, multiply_add(factor, line[2], sums[2]), multiply_add(factor, line[3], sums[3])


_PROBES = 128  # made-up rows on which a column's influence is measured
_PROBED_CATEGORIES = 32
_LEAST_OFFSET = 0.03
_FURTHEST = 1.4  # times UNIT; squared distances between such vectors still fit in 31 bits

Probe = Callable[[Floats], tuple[Floats, Ints]]
"""From values to the trained model's outputs and the rows' positions in the lesson space."""


class UnseenCategories:
    """Gives each category that training never saw a place of its own in the lesson space.

    The model has the same features for them all. So a row that holds one is moved toward a point
    that the category's hash picks. The more of the model's answers the column explains, the further
    the row moves: all rows of a new merchant gather at one point if the merchant decides the class,
    and a new value of a column that hardly matters stays near the rows that are otherwise like it.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._schema, self._slots = bundle.schema, bundle.schema.category_slots
        scores, targets = bundle.scores, len(bundle.target_schema.targets)
        variance = scores.get("baseline_error") or targets * scores.get("baseline_rmse", 0) ** 2
        # Made-up rows can vary less than real ones, which would inflate a column's share.
        self._least_variance = max(variance / 2, 1e-30)
        self._moves: dict[int, tuple[float, float]] = {}

    def moved(self, values: Floats, vectors: Ints, probe: Probe) -> Ints:
        """`vectors`, (rows, dimensions), with the rows that hold an unseen category moved."""
        if not self._slots or not (unseen := values[:, self._slots] < 0).any():
            return vectors
        slots = [self._slots[at] for at in np.flatnonzero(unseen.any(axis=0))]
        for slot in set(slots).difference(self._moves):
            self._moves[slot] = self._measure(slot, probe)
        # The most influential column goes last, so that it also shrinks the others' offsets.
        for slot in sorted(slots, key=self._moves.__getitem__):
            (share, offset), rows = self._moves[slot], values[:, slot] < 0
            towards = _directions(values[rows, slot], slot, vectors.shape[1])
            moved = (1 - offset**2) ** 0.5 * vectors[rows] + offset * UNIT * towards
            # Outside the sphere of known rows, two new categories are further from each other
            # than from any of those, so a lesson on one is no neighbour of the other.
            length = UNIT * (1 + (_FURTHEST - 1) * share)
            vectors[rows] = np.rint(moved * length / np.linalg.norm(moved, axis=1, keepdims=True))
        return vectors

    def _measure(self, slot: int, probe: Probe) -> tuple[float, float]:
        """A column's share of the variance of the answers, and how far its new values move a row.

        The share is Sobol's total index, from pairs of rows that differ in this column alone.
        """
        first, second = _made_up_rows(self._schema)
        changed = first.copy()
        changed[:, slot] = second[:, slot]
        (outputs, vectors), (other_outputs, other_vectors) = probe(first), probe(changed)
        effect = np.square(outputs - other_outputs, dtype=np.float64).sum(axis=1).mean() / 2
        variance = np.concatenate([outputs, other_outputs]).var(axis=0, dtype=np.float64).sum()
        share = min(float(effect / max(variance, self._least_variance)), 1.0)
        # New values are at least as far apart as known ones usually are.
        apart = np.linalg.norm(vectors / UNIT - other_vectors / UNIT, axis=1)
        spacing = float(np.median(apart[apart > 0])) if apart.any() else 1.0
        offset = max((1 - (1 - share) ** 2) ** 0.5, spacing / 2**0.5, _LEAST_OFFSET)
        return share, min(offset, 1.0)


def has_own_place(vectors: Ints) -> Array:
    """(rows,): whether each holds an unseen category that explains most of the answers."""
    return np.asarray(np.linalg.norm(vectors / UNIT, axis=1) > (1 + _FURTHEST) / 2)


def _made_up_rows(schema: Schema) -> Floats:
    """(2, _PROBES, width) values: common categories, and numbers that are mostly near typical."""
    random = np.random.RandomState(0)
    values = np.tile(schema.typical(), (2, _PROBES, 1))
    for column, slot in zip(schema.columns, schema.slots, strict=True):
        cells = values[:, :, slot.start]
        if column.categories:
            cells[:] = random.randint(len(column.categories[:_PROBED_CATEGORIES]), size=cells.shape)
        elif column.low is not None and column.high is not None:
            anywhere = random.uniform(column.low, column.high, cells.shape)
            cells += (anywhere - cells) * random.random_sample(cells.shape)
    return values


def _directions(values: Floats, slot: int, dimensions: int) -> Floats:
    """(rows, dimensions) of length 1, nearly orthogonal for two different values."""
    words = np.broadcast_arrays(values[:, None], slot, np.arange(-(-dimensions // 64)))
    hashes = row_keys(np.stack(words, axis=2).reshape(-1, 3)).astype("<u8")
    bits = np.unpackbits(hashes.view(np.uint8).reshape(len(values), -1), axis=1)
    return np.asarray((2.0 * bits[:, :dimensions] - 1) / dimensions**0.5)
