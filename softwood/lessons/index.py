"""A nearest-neighbour index of examples, which also finds the newest lesson on an identical row.

It is an inverted file: each example is kept in the cell of its nearest centroid, and a search reads
the nearest cells until it has compared enough examples. The centroids are the examples at fixed
positions, and all distances are whole numbers, so the index depends only on the examples and their
order, on any processor. To delete an example, the index is built again.

Successive revisions share the arrays, which are only appended to. Each has its own `size`,
`last_page` and `sizes`, and so reads nothing that a later revision wrote.
"""

from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Ints, kernel, release_fence

UNIT = 16_000
"""The length of a vector of int16 that stands for one of length 1."""
LANES = 32
"""Vectors are padded to a multiple of this many int16."""
NEVER = np.iinfo(np.int32).max

_PAGE = 16  # a cell's vectors lie together in pages of this many, for the processor to read ahead
_EXACT_BELOW = 2048
_COMPARED = 1024
_MOST_COUNTED = _COMPARED // 4  # of one cell, so that a crowded cell never ends a search by itself
_CROWD = 2 * _EXACT_BELOW
_DUPLICATES = 1024  # how many times nearer than the centroid, squared, a near-duplicate is
_FAR = np.iinfo(np.int64).max


class Index(NamedTuple):
    size: int
    centroids: Ints  # (cells, dimensions) int16
    last_page: Ints  # (cells,)
    sizes: Ints  # (cells,)
    previous_page: Ints  # (pages,)
    vectors: Ints  # (pages * _PAGE, dimensions) int16
    examples: Ints  # (pages * _PAGE,): the example in each slot
    slots: Ints  # (capacity,): the reverse
    keys: Array  # (capacity,) uint64: a hash of the row; 0 for one that need not be obeyed
    superseded: Ints  # (capacity,): the example that replaces this one, or NEVER
    newest: Ints  # (capacity,): a hash table of the examples by key; -1 for none
    older: Ints  # (capacity,): the next in the same bucket


@kernel(inline=True)
def squared_distance(a: Ints, i: int, b: Ints, j: int) -> int:
    """Between a[i] and b[j]. Without the casts numba would sum in int64, several times slower."""
    first, second, total = a[i], b[j], np.int32(0)
    for column in range(len(first)):
        difference = np.int32(np.int16(first[column] - second[column]))
        total = np.int32(total + np.int32(difference * difference))
    return int(np.int64(total))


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


@kernel()
def _add(index: Index, vectors: Ints, keys: Array, voting: Array) -> None:
    pages = index.last_page.max() + 1
    for row in range(len(vectors)):
        least = _FAR
        for centroid in range(len(index.centroids)):
            squared = squared_distance(index.centroids, centroid, vectors, row)
            least = min(least, squared << 32 | centroid)
        cell, example = least & NEVER, index.size + row
        if index.sizes[cell] % _PAGE == 0:
            index.previous_page[pages], index.last_page[cell] = index.last_page[cell], pages
            pages += 1
        slot = index.last_page[cell] * _PAGE + index.sizes[cell] % _PAGE
        index.sizes[cell] += 1
        for column in range(vectors.shape[1]):
            index.vectors[slot, column] = vectors[row, column]
        index.examples[slot], index.slots[example], index.keys[example] = example, slot, keys[row]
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


@kernel()
def search(index: Index, queries: Ints, row: int, skipped: int, found: Ints, cells: Ints) -> int:
    """Fill `found` with the examples nearest to queries[row], but `skipped`. Returns how many.

    Each is `squared distance << 32 | example`, in rising order, so that ties go to the older.
    `cells` is scratch space, with an item for each centroid.
    """
    vectors, examples, superseded = index.vectors, index.examples, index.superseded
    for cell in range(len(cells)):
        cells[cell] = squared_distance(index.centroids, cell, queries, row) << 32 | cell
    found[:] = _FAR
    compared, worst = 0, _FAR
    for _ in range(len(cells)):
        nearest = _FAR
        for cell in range(len(cells)):
            nearest = min(nearest, cells[cell])
        cell = nearest & NEVER
        cells[cell] = _FAR
        page, used = index.last_page[cell], (index.sizes[cell] - 1) % _PAGE + 1
        read = 0
        # A cell is read to its end, where its oldest examples are, however many came later. Only a
        # row that is itself among a crowd of near-duplicates has nothing to gain from the rest.
        while page >= 0 and (read < _CROWD or worst >> 32 > (nearest >> 32) // _DUPLICATES):
            for slot in range(page * _PAGE, page * _PAGE + used):
                example = examples[slot]
                entry = squared_distance(vectors, slot, queries, row) << 32 | example
                if entry < worst:
                    if superseded[example] < index.size or example == skipped:
                        read -= 1
                        continue
                    at = len(found) - 1
                    while at and found[at - 1] > entry:
                        found[at] = found[at - 1]
                        at -= 1
                    found[at] = entry
                    worst = found[-1]
            read += used
            page, used = index.previous_page[page], _PAGE
        compared += min(read, _MOST_COUNTED)
        if compared >= _COMPARED:
            break
    return int(np.sum(found < _FAR))


def has_room(index: Index, more: int) -> bool:
    return index.size + more < len(index.slots)


def build(vectors: Ints, keys: Array, voting: Array) -> Index:
    """An index with room for up to twice as many, at which point it is built again."""
    capacity, width = max(_EXACT_BELOW, 1 << len(vectors).bit_length()), vectors.shape[1]
    centroids: Ints = np.zeros((1, width), np.int16)
    if capacity > _EXACT_BELOW:
        cells = int((2 * capacity) ** 0.5)
        centroids = vectors[np.arange(cells) * (capacity // 2) // cells]
    pages = capacity // _PAGE + len(centroids)
    empty = Index(
        size=0,
        centroids=centroids,
        last_page=np.full(len(centroids), -1, np.int32),
        sizes=np.zeros(len(centroids), np.int32),
        previous_page=np.empty(pages, np.int32),
        vectors=np.empty((pages * _PAGE, width), np.int16),
        examples=np.empty(pages * _PAGE, np.int32),
        slots=np.empty(capacity, np.int32),
        keys=np.empty(capacity, np.uint64),
        superseded=np.empty(capacity, np.int32),
        newest=np.full(capacity, -1, np.int32),
        older=np.empty(capacity, np.int32),
    )
    return extended(empty, vectors, keys, voting)


def extended(index: Index, vectors: Ints, keys: Array, voting: Array) -> Index:
    """The index with more examples. It must have room, and nothing else may have extended it."""
    index = index._replace(last_page=index.last_page.copy(), sizes=index.sizes.copy())
    # Copies, because an array that is read-only or strided would be compiled for anew.
    _add(index, *(np.array(each, order="C") for each in (vectors, keys, voting)))
    return index._replace(size=index.size + len(vectors))
