"""A nearest-neighbour index of examples, which also finds the newest lesson on an identical row.

It is an inverted file: each example is kept in the cell of its nearest centroid, and a search reads
the nearest cells until it has compared enough examples. The centroids are the examples at fixed
positions, and all distances are whole numbers, so the index depends only on the examples and their
order, on any processor. To delete an example, the index is built again.

A *page* holds `LANES` vectors side by side, so that one pass gives the distances to them all. Pages
and vectors are int32, each item of which is two coordinates.

Successive revisions share the arrays, which are only appended to. Each has its own `size`,
`last_page` and `sizes`, and so reads nothing that a later revision wrote.
"""

from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel, release_fence
from softwood.simd import (
    LANES,
    aligned_matrix,
    first_below,
    load,
    shifted,
    squared_distances,
    store,
    where_greater,
)

UNIT = 16_000
"""The length of a vector of int16 that stands for one of length 1."""
NEIGHBOURS = 2 * LANES
"""How many examples vote on a row. With half as many, a stream of lessons teaches less."""
NEVER = np.iinfo(np.int32).max
COMPARED = 1024
"""A search ends with the cell in which it has compared this many examples."""

_EXACT_BELOW = 2 * COMPARED
_MOST_COUNTED = COMPARED // 4  # of one cell, so that a crowded cell never ends a search by itself
_AT_ONCE = 16  # pages whose distances are found together, so that the processor overlaps them
_CROWD = 2 * _EXACT_BELOW
_DUPLICATES = 1024  # how many times nearer than the centroid, squared, a near-duplicate is
_FAR = np.iinfo(np.int64).max


class Index(NamedTuple):
    size: int
    centroids: Ints  # as pages
    last_page: Ints  # (cells,)
    sizes: Ints  # (cells,)
    previous_page: Ints  # (pages,)
    pages: Ints  # (pages, dimensions / 2, LANES)
    examples: Ints  # (pages, LANES): the example in each lane
    vectors: Ints  # (capacity, dimensions / 2)
    cells: Ints  # (capacity,)
    keys: Array  # (capacity,) uint64: a hash of the row; 0 for one that need not be obeyed
    superseded: Ints  # (capacity,): the example that replaces this one, or NEVER
    newest: Ints  # (capacity,): a hash table of the examples by key; -1 for none
    older: Ints  # (capacity,): the next in the same bucket


class Neighbours(NamedTuple):
    """Each row's nearest examples, nearest first."""

    members: Ints  # (rows, NEIGHBOURS); -1 past the last
    squared: Floats  # (rows, NEIGHBOURS) distances, between vectors of length 1; inf past the last


@kernel(inline=True)
def write_lane(pages: Ints, lane: int, vectors: Ints, row: int) -> None:
    """Put vectors[row] in a lane, counted over all the pages."""
    page, at = np.uint64(lane // LANES), np.uint64(lane % LANES)  # spares checks for negative ones
    for pair in range(vectors.shape[1]):
        pages[page, pair, at] = vectors[np.uint64(row), pair]


@kernel(inline=True)
def same_row(index: Index, count: int, key: Any) -> int:
    """The newest of the first `count` examples with this key, or -1."""
    example: int = index.newest[key % np.uint64(len(index.newest))]
    while example >= count or (example >= 0 and index.keys[example] != key):
        example = index.older[example]
    return example


@kernel()
def same_rows(index: Index, keys: Array) -> Ints:
    found = np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        found[row] = same_row(index, index.size, key)
    return found


@kernel(inline=True)
def _rank_cells(index: Index, vectors: Ints, row: int, squared: Floats, cells: Ints) -> None:
    """Fill `cells` with `squared distance << 32 | cell`. `squared` is scratch space."""
    for page in range(len(index.centroids)):
        store(squared, 0, page * LANES, squared_distances(index.centroids, page, vectors, row))
    for cell in range(len(cells)):
        cells[cell] = np.int64(squared[0, cell]) << 32 | cell


@kernel(inline=True)
def _least(entries: Ints) -> int:
    least = _FAR
    for at in range(len(entries)):
        least = min(least, entries[at])
    return least


@kernel()
def _add(index: Index, vectors: Ints, keys: Array, voting: Array) -> None:
    pages, cells = index.last_page.max() + 1, np.empty(len(index.sizes), np.int64)
    squared = aligned_matrix(1, len(index.centroids) * LANES)
    for row in range(len(vectors)):
        _rank_cells(index, vectors, row, squared, cells)
        cell, example = _least(cells) & NEVER, index.size + row
        lane = index.sizes[cell] % LANES
        if lane == 0:
            index.previous_page[pages], index.last_page[cell] = index.last_page[cell], pages
            pages += 1
        index.sizes[cell] += 1
        write_lane(index.pages, index.last_page[cell] * LANES + lane, vectors, row)
        for pair in range(vectors.shape[1]):
            index.vectors[example, pair] = vectors[row, pair]
        index.examples[index.last_page[cell], lane] = example
        index.cells[example], index.keys[example] = cell, keys[row]
        index.superseded[example] = NEVER if voting[row] else 0
        if keys[row] and voting[row]:
            earlier = same_row(index, example, keys[row])
            if earlier >= 0:
                index.superseded[earlier] = example
            bucket = keys[row] % np.uint64(len(index.newest))
            index.older[example] = index.newest[bucket]
            # Readers of earlier revisions pass through this example on their way to older ones.
            release_fence()
            index.newest[bucket] = example


def nearest(
    index: Index, queries: Ints, skipped: Ints | None = None, wanted: Array | None = None
) -> Neighbours:
    """For (rows, dimensions) int16 queries. `skipped` has an example to pass over for each.

    Rows that are not `wanted` get no neighbours.
    """
    rows = len(queries)
    near = Neighbours(np.full((rows, NEIGHBOURS), -1), np.full((rows, NEIGHBOURS), np.inf))
    asked = np.arange(rows) if wanted is None else np.flatnonzero(wanted)
    skipped = np.full(rows, -1) if skipped is None else skipped
    _nearest(index, _paired(queries), skipped, asked, near)
    return near


def within(index: Index, radii: Floats, queries: Ints) -> Array:
    """(rows,): whether any of the last examples, which have these squared radii, reaches each."""
    return _within(index.vectors[index.size - len(radii) : index.size], radii, _paired(queries))


@kernel()
def _within(vectors: Ints, radii: Floats, queries: Ints) -> Array:
    pages = np.zeros((-(-len(vectors) // LANES), vectors.shape[1], LANES), np.int32)
    bounds, found = np.full((len(pages), LANES), -1, np.float32), np.zeros(len(queries), np.bool_)
    for at in range(len(vectors)):
        write_lane(pages, at, vectors, at)
        bounds[at // LANES, at % LANES] = radii[at] * UNIT**2
    for row in range(len(queries)):
        for page in range(len(pages)):
            beyond = squared_distances(pages, page, queries, row) - load(bounds, page, 0)
            if first_below(beyond, 1, 0) < LANES:
                found[row] = True
                break
    return found


def nearest_others(index: Index, examples: Ints) -> Neighbours:
    return nearest(index, index.vectors[examples].view(np.int16), examples)


@kernel()
def _nearest(index: Index, queries: Ints, skipped: Ints, asked: Ints, near: Neighbours) -> None:
    cells, pages = np.empty(len(index.sizes), np.int64), np.empty(_AT_ONCE, np.int64)
    to_cells, squared = (
        aligned_matrix(1, len(index.centroids) * LANES),
        aligned_matrix(_AT_ONCE, LANES),
    )
    found = aligned_matrix(2, NEIGHBOURS)
    for row in asked:
        _rank_cells(index, queries, row, to_cells, cells)
        found[0], found[1], compared = np.inf, -1, 0
        for _ in range(len(cells)):
            cell = _least(cells) & NEVER
            cells[cell], read = _FAR, 0
            page, used = index.last_page[cell], (index.sizes[cell] - 1) % LANES + 1
            # A cell is read to its end, where its oldest examples are, however many came later.
            # Only a row that is among a crowd of near-duplicates has nothing to gain from the rest.
            while page >= 0 and (read < _CROWD or found[0, -1] * _DUPLICATES > to_cells[0, cell]):
                count = 0
                while page >= 0 and count < _AT_ONCE:
                    store(squared, count, 0, squared_distances(index.pages, page, queries, row))
                    pages[count], page, count = page, index.previous_page[page], count + 1
                for at in range(count):
                    distances, worst = load(squared, at, 0), found[0, -1]
                    lane = first_below(distances, worst, 0)
                    while lane < used:
                        example = index.examples[pages[at], lane]
                        if index.superseded[example] < index.size or example == skipped[row]:
                            read -= 1
                        else:
                            insert(found, squared[at, lane], example)
                        lane = first_below(distances, worst, lane + 1)
                    read, used = read + used, LANES
            compared += min(read, _MOST_COUNTED)
            if compared >= COMPARED:
                break
        for at in range(NEIGHBOURS):
            near.squared[row, at] = found[0, at] / UNIT**2
            near.members[row, at] = found[1, at]


@kernel(inline=True)
def insert(found: Floats, squared: float, example: int) -> None:
    """Without branches. The rows of `found` have distances, rising from 0, and their examples."""
    low, high = load(found, 0, 0), load(found, 0, LANES)
    for row, new in enumerate((np.float32(squared), np.float32(example))):
        lower, higher = load(found, row, 0), load(found, row, LANES)
        kept = where_greater(low, squared, new, lower)
        store(found, row, 0, where_greater(shifted(0, low), squared, shifted(0, lower), kept))
        kept, before = where_greater(high, squared, new, higher), shifted(low, high)
        store(found, row, LANES, where_greater(before, squared, shifted(lower, higher), kept))


def has_room(index: Index, more: int) -> bool:
    return index.size + more < len(index.keys)


def build(vectors: Ints, keys: Array, voting: Array) -> Index:
    """An index with room for up to twice as many, at which point it is built again."""
    capacity, pairs = max(_EXACT_BELOW, 1 << len(vectors).bit_length()), vectors.shape[1] // 2
    cells, centroids = 1, np.zeros((LANES, pairs), np.int32)
    if capacity > _EXACT_BELOW:
        cells = int((2 * capacity) ** 0.5) // LANES * LANES
        centroids = _paired(vectors[np.arange(cells) * (capacity // 2) // cells])
    pages = capacity // LANES + cells
    empty = Index(
        size=0,
        centroids=centroids.reshape(-1, LANES, pairs).transpose(0, 2, 1).copy(),
        last_page=np.full(cells, -1, np.int32),
        sizes=np.zeros(cells, np.int32),
        previous_page=np.empty(pages, np.int32),
        pages=aligned_matrix(pages * pairs, LANES).view(np.int32).reshape(pages, pairs, LANES),
        examples=np.empty((pages, LANES), np.int32),
        vectors=np.empty((capacity, pairs), np.int32),
        cells=np.empty(capacity, np.int32),
        keys=np.empty(capacity, np.uint64),
        superseded=np.empty(capacity, np.int32),
        newest=np.full(capacity, -1, np.int32),
        older=np.empty(capacity, np.int32),
    )
    return extended(empty, vectors, keys, voting)


def extended(index: Index, vectors: Ints, keys: Array, voting: Array) -> Index:
    """The index with more examples. It must have room, and nothing else may have extended it."""
    index = index._replace(last_page=index.last_page.copy(), sizes=index.sizes.copy())
    _add(index, _paired(vectors), np.array(keys), np.array(voting))
    return index._replace(size=index.size + len(vectors))


def _paired(vectors: Ints) -> Ints:
    """A copy, because numba would compile anew for an array that is read-only or strided."""
    return np.array(vectors, np.int16, order="C").view(np.int32)
