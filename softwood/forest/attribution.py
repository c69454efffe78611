"""Exact attribution to columns, for gates that are linear in the features.

A gate's averaged term is `reach * (h - share) * gap`. Its score `z` differs from
`logit(share)` by a sum of pushes, one a column, and the term is split in their proportion.
"""

import math

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.bundle import Bundle
from softwood.forest.graphs import Routing

# Closer than this to `logit(share)`, the ratio below is rounding noise, and its limit is used.
_NEAR = 3e-3


class LinearGates:
    def __init__(self, bundle: Bundle, sources: Ints) -> None:
        arrays = bundle.arrays
        self._sources = sources
        self._weights = arrays["gate_weights"].astype(np.float32, copy=False)
        self._offsets = arrays["gate_offsets"]
        self._share = arrays["share"].astype(np.float32)
        self._level = self._offsets.sum(axis=1, dtype=np.float64).astype(np.float32)

    def pushes(self, features: Floats, gates: Ints) -> Floats:
        """(gates, columns): how far each column of one row moves these gates to the right."""
        moved = by_column(self._weights[gates] * features, self._sources, self._offsets.shape[1])
        return np.asarray(moved - self._offsets[gates])

    def attribute(self, routing: Routing, reach: Floats, gaps: Floats, targets: Ints) -> Floats:
        """(rows, columns), where `gaps` is (outputs, gates) and `targets` picks each row's."""
        rates = routing.features @ self._weights.T
        _rates(rates, routing.gates, reach, self._level, self._share, gaps, targets)
        moved = (rates @ self._weights) * routing.features
        columns = self._offsets.shape[1]
        return np.asarray(by_column(moved, self._sources, columns) - rates @ self._offsets)


def gate_offsets(bundle: Bundle, share: Floats, means: Floats, sources: Ints) -> Floats:
    """(gates, columns): each column's part of a gate's score at the gate's reference point.

    That point is on the line through the children's mean features, `means` (nodes, features),
    where the gate's probability equals its `share`.
    """
    arrays = bundle.arrays
    weights = arrays["gate_weights"].astype(np.float64)
    start = means[arrays["left"]]
    line = means[arrays["right"]] - start
    # Where training's rows all look alike to a gate, the means coincide: follow its weights.
    flat = (weights * line).sum(axis=1) < 1e-6 * np.abs(weights).sum(axis=1)
    line[flat] = weights[flat]
    slope = (weights * line).sum(axis=1)
    short = np.log(share / (1 - share)) - arrays["gate_bias"] - (weights * start).sum(axis=1)
    along = np.divide(short, slope, out=np.zeros_like(short), where=slope > 0)
    reference = start + along[:, None] * line
    parts = math.prod(bundle.schema.part_shape)
    return by_column(weights * reference, sources, parts).astype(np.float32)


def by_column(amounts: Floats, sources: Ints, columns: int) -> Floats:
    """(n, features) added up to (n, columns)."""
    sums = np.zeros((len(amounts), columns), dtype=amounts.dtype)
    _add_by_column(amounts, sources, sums)
    return sums


@kernel()
def _add_by_column(amounts: Floats, sources: Ints, sums: Floats) -> None:
    for row in range(len(amounts)):
        for feature in range(len(sources)):
            sums[row, np.uint64(sources[feature])] += amounts[row, feature]


@kernel(reorder=True)
def _rates(
    scores: Floats,
    gates: Floats,
    reach: Floats,
    level: Floats,
    share: Floats,
    gaps: Floats,
    targets: Ints,
) -> None:
    """Turn each gate's score, in place, into the output that one unit of push is worth."""
    for row in range(len(scores)):
        score, gate, arrives, gap = scores[row], gates[row], reach[row], gaps[targets[row]]
        for at in range(len(level)):
            push = score[at] - level[at]
            limit = share[at] * (np.float32(1) - share[at])
            ratio = (gate[at] - share[at]) / push
            rate = arrives[at] * gap[at] * (limit if abs(push) < np.float32(_NEAR) else ratio)
            # Denormal numbers would slow the matrix products that follow many times over.
            score[at] = rate if abs(rate) > np.float32(1e-25) else np.float32(0)
