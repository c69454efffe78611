"""Finding the voters nearest to a row, and the newest lesson on that very row.

Each voter is filed in the cell of its nearest pivot, and a search reads the nearest cells until it
has compared enough voters. The pivots are voters at fixed positions, and all distances are whole
numbers, so the index is a function of the voters in their order, on any processor. Deleting a
voter is building the index again, which needs no search.

Successive revisions share the arrays, which are only appended to. Each has its own `size`,
`last_page` and `sizes`, and so reads past nothing that a later revision wrote.

The space in which a lesson is near to a row, and the key that says it is on that very row.

A trained embedding squeezes each class to a point, and so no longer tells rows apart. This space
is wider: the row's features beside the model's hidden layers or gates, whitened in training so
that what varies within a class counts less, and then frozen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, intrinsic, kernel, release_fence

LANES = 32
"""Vectors are padded to a multiple of this many int16."""
NEVER = np.iinfo(np.int32).max

_PAGE = 16  # a cell's vectors lie together in pages of this many, for the processor to read ahead
_EXACT_BELOW = 2048
_COMPARED = 1024
_MOST_COMPARED = 4 * _COMPARED  # rows taught in sorted order can crowd into one cell
_FAR = np.iinfo(np.int64).max


class Index(NamedTuple):
    size: int
    pivots: Ints  # (cells, dimensions) int16
    last_page: Ints  # (cells,)
    sizes: Ints  # (cells,)
    previous_page: Ints  # (pages,)
    vectors: Ints  # (pages * _PAGE, dimensions) int16
    voters: Ints  # (pages * _PAGE,): the voter in each slot
    slots: Ints  # (room,): the reverse
    keys: Array  # (room,) uint64: a hash of the row; 0 for one that need not be obeyed
    superseded: Ints  # (room,): the voter from which on this one no longer votes, or NEVER
    newest: Ints  # (room,): a hash table of the voters by key; -1 for none
    older: Ints  # (room,): the next in the same bucket


@intrinsic
def squared_distance(typing_context: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """Sum (a[i] - b[j])² in int32. numba would widen to int64, at a quarter of the speed."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    vectors = types.Array(types.int16, 2, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), LANES) for bits in (16, 32))

        def folded(block: Any, first: range, second: range) -> Any:
            picks = ir.VectorType(ir.IntType(32), len(first))
            halves = (builder.shuffle_vector(block, block, picks(list(r))) for r in (first, second))
            return builder.add(*halves)

        starts = []
        for array, row in (arguments[:2], arguments[2:]):
            matrix = context.make_array(vectors)(context, builder, array)
            width = builder.extract_value(matrix.shape, 1)
            starts.append(builder.gep(matrix.data, [builder.mul(row, width)]))
        sums = cgutils.alloca_once_value(builder, ir.VectorType(wide.element, LANES // 2)(None))
        with cgutils.for_range(builder, builder.udiv(width, width.type(LANES))) as loop:
            column = builder.mul(loop.index, width.type(LANES))
            places = [
                builder.bitcast(builder.gep(s, [column]), narrow.as_pointer()) for s in starts
            ]
            apart = builder.sext(builder.sub(*(builder.load(at, align=2) for at in places)), wide)
            # Squares added in neighbouring pairs are one instruction on x86 and on Arm.
            pairs = folded(builder.mul(apart, apart), range(0, LANES, 2), range(1, LANES, 2))
            builder.store(builder.add(builder.load(sums), pairs), sums)
        total = builder.load(sums)
        while (half := total.type.count // 2) > 0:
            total = folded(total, range(half), range(half, 2 * half))
        return builder.zext(builder.extract_element(total, wide.element(0)), ir.IntType(64))

    return types.int64(vectors, types.intp, vectors, types.intp), generate


@kernel(inline=True)
def same_row(index: Index, count: int, key: Any) -> int:
    """The newest of the first `count` voters with this key, or -1."""
    voter: int = index.newest[key % np.uint64(len(index.newest))]
    while voter >= count or (voter >= 0 and index.keys[voter] != key):
        voter = index.older[voter]
    return voter


@kernel()
def same_rows(index: Index, keys: Array) -> Ints:
    found = np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        found[row] = same_row(index, index.size, key)
    return found


@kernel()
def _file(index: Index, vectors: Ints, keys: Array, voting: Array) -> None:
    pages = index.last_page.max() + 1
    for row in range(len(vectors)):
        least = _FAR
        for pivot in range(len(index.pivots)):
            least = min(least, squared_distance(index.pivots, pivot, vectors, row) << 32 | pivot)
        cell, voter = least & NEVER, index.size + row
        if index.sizes[cell] % _PAGE == 0:
            index.previous_page[pages], index.last_page[cell] = index.last_page[cell], pages
            pages += 1
        slot = index.last_page[cell] * _PAGE + index.sizes[cell] % _PAGE
        index.sizes[cell] += 1
        for column in range(vectors.shape[1]):
            index.vectors[slot, column] = vectors[row, column]
        index.voters[slot], index.slots[voter], index.keys[voter] = voter, slot, keys[row]
        index.superseded[voter] = NEVER if voting[row] else 0
        if keys[row] and voting[row]:
            earlier = same_row(index, voter, keys[row])
            if earlier >= 0:
                index.superseded[earlier] = voter
            bucket = keys[row] % np.uint64(len(index.newest))
            index.older[voter] = index.newest[bucket]
            # Readers of earlier revisions pass through this voter on their way to older ones.
            release_fence()
            index.newest[bucket] = voter


@kernel()
def nearest_voters(
    index: Index, queries: Ints, row: int, but: int, found: Ints, cells: Ints
) -> int:
    """Fill `found` with the voters nearest to queries[row], except `but`, and return how many.

    Each is `squared distance << 32 | voter`, in rising order, so that ties go to the older.
    `cells` is room to work in.
    """
    vectors, voters, superseded = index.vectors, index.voters, index.superseded
    for cell in range(len(cells)):
        cells[cell] = squared_distance(index.pivots, cell, queries, row) << 32 | cell
    found[:] = _FAR
    compared, worst = 0, _FAR
    for _ in range(len(cells)):
        nearest = _FAR
        for cell in range(len(cells)):
            nearest = min(nearest, cells[cell])
        cell = nearest & NEVER
        cells[cell] = _FAR
        page, used = index.last_page[cell], (index.sizes[cell] - 1) % _PAGE + 1
        while page >= 0 and compared < _MOST_COMPARED:
            for slot in range(page * _PAGE, page * _PAGE + used):
                voter = voters[slot]
                entry = squared_distance(vectors, slot, queries, row) << 32 | voter
                if entry < worst:
                    if superseded[voter] < index.size or voter == but:
                        compared -= 1
                        continue
                    at = len(found) - 1
                    while at and found[at - 1] > entry:
                        found[at] = found[at - 1]
                        at -= 1
                    found[at] = entry
                    worst = found[-1]
            compared += used
            page, used = index.previous_page[page], _PAGE
        if compared >= _COMPARED:
            break
    return int(np.sum(found < _FAR))


def has_room(index: Index, more: int) -> bool:
    return index.size + more < len(index.slots)


def build(vectors: Ints, keys: Array, voting: Array) -> Index:
    """An index with room for up to twice as many, at which point it is built again."""
    room, width = max(_EXACT_BELOW, 1 << len(vectors).bit_length()), vectors.shape[1]
    pivots: Ints = np.zeros((1, width), np.int16)
    if room > _EXACT_BELOW:
        cells = int((2 * room) ** 0.5)
        pivots = vectors[np.arange(cells) * (room // 2) // cells]
    pages = room // _PAGE + len(pivots)
    empty = Index(
        size=0,
        pivots=pivots,
        last_page=np.full(len(pivots), -1, np.int32),
        sizes=np.zeros(len(pivots), np.int32),
        previous_page=np.empty(pages, np.int32),
        vectors=np.empty((pages * _PAGE, width), np.int16),
        voters=np.empty(pages * _PAGE, np.int32),
        slots=np.empty(room, np.int32),
        keys=np.empty(room, np.uint64),
        superseded=np.empty(room, np.int32),
        newest=np.full(room, -1, np.int32),
        older=np.empty(room, np.int32),
    )
    return extended(empty, vectors, keys, voting)


def extended(index: Index, vectors: Ints, keys: Array, voting: Array) -> Index:
    """The index with more voters. It must have room, and nothing else may have extended it."""
    index = index._replace(last_page=index.last_page.copy(), sizes=index.sizes.copy())
    # Copies, because an array that is read-only or strided would be compiled for anew.
    _file(index, *(np.array(each, order="C") for each in (vectors, keys, voting)))
    return index._replace(size=index.size + len(vectors))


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
