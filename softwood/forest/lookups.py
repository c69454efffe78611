"""A forest as look-up tables, which the fused kernel reads.

A column's features are straight between a few *knots*: its ramps' ends, or its categories. So is
its push on each gate. A row's logits then take two lines of a table for each column, however many
features the column has.
"""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.forest.trees import Trees
from softwood.inputs.encoding import Encoder
from softwood.runtime.jit import LANES

BLOCK = 4 * LANES
"""The kernel sums this many logits at a time."""
_MOST_CELLS = 1 << 22  # in a table
_MOST_SCRATCH = 1 << 14  # of slots, columns or outputs, for each of which the stack holds numbers


class Lookups(NamedTuple):
    """Gates are in *slots*, where a level of the trees starts at a multiple of `LANES`."""

    firsts: Ints
    """(columns + 1,): where each column's lines begin: one for each knot, then one for a gap."""
    halvings: Ints
    """(columns,): the steps of a binary search among the knots."""
    knots: Floats
    """(lines,) float64."""
    pushes: Floats
    """(lines, slots): on the logits, beyond those of a typical row."""
    moves: Floats
    """(lines,): 0 for a line that pushes nothing, and otherwise 1."""
    logits: Floats
    """(slots,): a typical row's."""
    sources: Ints
    """(slots,): a gate's reach is the flow to the right of slot s, or at slots + s to its left,
    or for a root, at 2 * slots and the lanes after it, 1."""
    runs: Ints
    """(slots / LANES,): 1 where a vector's sources follow one another, so that one read has all."""
    gains: Floats
    """(outputs, slots): what the flow to a gate's right adds."""
    base: Floats
    """(outputs,): the sum of the trees for a row that always goes left."""


def lookups_of(bundle: Bundle, encoder: Encoder, trees: Trees) -> Lookups | None:
    """None for a forest that has no such tables, or whose tables would be large."""
    columns, arrays = bundle.schema.columns, bundle.arrays
    encodings = [column.encoding for column in columns]
    if (
        not (columns and trees.gates and {"gate_weights", "leaves"} <= set(arrays))
        or type(encoder) is not Encoder
        or bundle.settings.get("monotone")  # whose guarantee rests on a graph in float64
        or any(each.periods or each.vector or each.verbatim for each in encodings)
    ):
        return None
    slot, slots = _slots(trees)
    knots, outputs = list(map(_knots, columns)), bundle.outcome.width
    firsts = np.cumsum([0, *map(len, knots)], dtype=np.int64)
    cells = max(slots * max(firsts[-1], outputs), max(map(len, knots)) * encoder.width)
    if cells > _MOST_CELLS or max(slots, len(columns), outputs) > _MOST_SCRATCH:
        return None

    weights = np.zeros((encoder.width, slots))
    weights[:, slot] = arrays["gate_weights"].T
    typical = encoder(bundle.schema.typical()[None])[0].astype(np.float64)
    logits = typical @ weights
    logits[slot] += arrays["gate_bias"]
    pushes = _pushes(encoder, knots, typical, weights)

    parent = trees.parent[: trees.gates]
    lanes = np.arange(slots, dtype=np.int64) % LANES
    sources = 2 * slots + lanes
    is_left = trees.left[parent] == np.arange(trees.gates)
    sources[slot] = np.where(parent < 0, sources[slot], slot[parent] + slots * is_left)
    runs = (np.diff(sources.reshape(-1, LANES)) == 1).all(axis=1).astype(np.int64)

    leftmost = np.arange(trees.nodes)
    for level in reversed(trees.levels):
        gates = level[level < trees.gates]
        leftmost[gates] = leftmost[trees.left[gates]]
    values = arrays["leaves"].astype(np.float64)[leftmost - trees.gates]
    gains = np.zeros((outputs, slots))
    gains[:, slot] = (values[trees.right] - values[trees.left]).T
    return Lookups(
        firsts,
        np.array([(len(each) - 3).bit_length() for each in knots], dtype=np.int64),
        np.concatenate(knots),
        _aligned(pushes),
        _aligned(np.sign(np.abs(pushes).max(axis=1))),
        _aligned(logits),
        sources,
        runs,
        _aligned(gains),
        _aligned(values[trees.roots].sum(axis=0)),
    )


def _slots(trees: Trees) -> tuple[Ints, int]:
    slot, end = np.empty(trees.gates, dtype=np.int64), 0
    for level in trees.levels:
        gates = level[level < trees.gates]
        slot[gates] = end + np.arange(len(gates))
        end += -(-len(gates) // LANES) * LANES
    return slot, -(-end // BLOCK) * BLOCK


def _knots(column: Column) -> Floats:
    """At least two, rising, and then NaN. The typical value is one, so that its line is zero."""
    encoding = column.encoding
    codes = len(encoding.scores) or encoding.levels + 1
    straight = range(-1, codes) if encoding.levels or encoding.scores else np.ravel(encoding.ramps)
    return np.append(np.unique([column.typical, *(straight if len(straight) else (0, 1))]), np.nan)


def _pushes(encoder: Encoder, knots: list[Floats], typical: Floats, weights: Floats) -> Floats:
    longest = max(map(len, knots))
    features = encoder(np.stack([np.resize(each, longest) for each in knots], axis=1)) - typical
    owned = np.split(np.arange(encoder.width), encoder.sources.searchsorted(range(1, len(knots))))
    return np.concatenate(
        [features[: len(each), own] @ weights[own] for each, own in zip(knots, owned, strict=True)]
    )


def _aligned(array: Floats) -> Floats:
    """As float32, starting on a cache line: a vector across two lines takes twice as long."""
    room = np.empty(array.size + LANES, dtype=np.float32)
    start = -room.ctypes.data // 4 % LANES
    aligned = room[start : start + array.size].reshape(array.shape)
    aligned[:] = array
    return aligned
