"""Splitting a forest's output among the columns, in closed form or by permutation."""

import math

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.bundle import Bundle
from softwood.forest.graphs import ForestGraphs, Routing
from softwood.schema import Schema

# Closer than this to `logit(share)`, the ratio below is rounding noise, and its limit is used.
_NEAR = 3e-3
_FEW = 8  # to find more of the largest, sorting is quicker


class LinearGates:
    """Exact attribution, for gates that are linear in the features.

    A gate's averaged term is `reach * (h - share) * gap`. Its score `z` differs from
    `logit(share)` by a sum of pushes, one a column, and the term is split in their proportion.
    """

    def __init__(self, bundle: Bundle, sources: Ints) -> None:
        arrays = bundle.arrays
        self._sources = sources
        self._weights = arrays["gate_weights"].astype(np.float32, copy=False)
        self._offsets = arrays["gate_offsets"]
        self._share = arrays["share"].astype(np.float32)
        self._level = self._offsets.sum(axis=1, dtype=np.float64).astype(np.float32)

    def pushes(self, features: Floats, gates: Ints) -> Floats:
        """(gates, columns): how far each column moves each gate to the right, for a row each."""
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


def largest(amounts: Floats, top: int) -> Ints:
    """(rows, top or fewer): where the largest of each row's amounts are, the largest first."""
    if top > _FEW:
        return np.argsort(-amounts, axis=1, kind="stable")[:, :top]
    found = np.empty((len(amounts), min(top, amounts.shape[1])), np.intp)
    rows, left = np.arange(len(amounts)), amounts.copy()
    for at in range(found.shape[1]):
        found[:, at] = left.argmax(axis=1)
        left[rows, found[:, at]] = -np.inf
    return found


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


MAX_TILES = 1024
"""A larger picture is switched in square tiles, whose pixels share the tile's credit."""
_SWITCHES = 512  # about this many graph rows are spent on one explanation
_MAX_ORDERS = 8


class Permutations:
    """Attribution without a closed form: for backbones, network gates and leaves that vary.

    Start from the typical row and switch one column at a time to this row's value, crediting each
    with the change in the output. The credits add up exactly, whatever the order; they are
    averaged over a few fixed orders, each taken forwards and backwards.
    """

    def __init__(self, schema: Schema, graphs: ForestGraphs) -> None:
        self._graphs = graphs
        self._typical = schema.typical()
        if image := schema.image:
            side = math.ceil(math.sqrt(image.height * image.width / MAX_TILES))
            down, across = np.indices((image.height, image.width)) // side
            self._tiles = (down * image.width + across).ravel()  # (parts,)
        else:
            self._tiles = np.arange(len(schema.columns))
        self._groups = self._tiles[schema.parts]  # (width,)
        self._sizes = np.bincount(self._tiles)[self._tiles]
        self.start = graphs.raw(self._typical[None])[0]
        """(outputs,): the typical row's raw output."""

    def attribute(self, row: Floats) -> Floats:
        """(parts, outputs) for one row of values. They sum to its raw output less `start`."""
        changed = self._changed(row)
        credit = np.zeros((self._tiles.max() + 1, len(self.start)))
        orders = min(max(_SWITCHES // (2 * len(changed) + 1), 1), _MAX_ORDERS)
        generator = np.random.default_rng(0)
        for _ in range(orders if len(changed) else 0):
            order = generator.permutation(changed)
            for walk in (order, order[::-1]):
                credit[walk] += np.diff(self._walk(row, walk), axis=0) / (2 * orders)
        return np.asarray(credit[self._tiles] / self._sizes[:, None])

    def pushes(self, row: Floats, gates: Ints) -> Floats:
        """(gates, parts): how much further right each gate leans than with that part typical."""
        changed = self._changed(row)
        removed = np.concatenate([[-1], changed])
        lean = np.empty((len(removed), len(gates)))
        for rows in self._graphs.chunks(len(removed)):
            values = self._mixed(row, self._groups != removed[rows, None])
            right = self._graphs.route(values).gates[:, gates].astype(np.float64)
            lean[rows] = np.log((right + 1e-7) / (1 - right + 1e-7))
        pushes = np.zeros((self._tiles.max() + 1, len(gates)))
        pushes[changed] = lean[0] - lean[1:]
        return np.asarray(pushes[self._tiles].T / self._sizes)

    def _changed(self, row: Floats) -> Ints:
        return np.unique(self._groups[row != self._typical])

    def _walk(self, row: Floats, order: Ints) -> Floats:
        """(len(order) + 1, outputs): the raw output before each switch, and after the last."""
        turn = np.zeros(self._groups.max() + 1, dtype=np.int64)
        turn[order] = np.arange(len(order))
        steps = np.arange(len(order) + 1)[:, None]
        raw = [
            self._graphs.raw(self._mixed(row, turn[self._groups] < steps[rows]))
            for rows in self._graphs.chunks(len(steps))
        ]
        return np.concatenate(raw, dtype=np.float64)

    def _mixed(self, row: Floats, own: Array) -> Floats:
        return np.where(own, row, self._typical)
