"""Attribution without a closed form: for backbones, network gates and leaves that vary.

Start from the typical row and switch one column at a time to this row's value, crediting each
with the change in the output. The credits add up exactly, whatever the order; they are
averaged over a few fixed orders, each taken forwards and backwards.
"""

import math

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.forest.graphs import ForestGraphs
from softwood.schema import Schema

MAX_TILES = 1024
"""A larger picture is switched in square tiles, whose pixels share the tile's credit."""
_SWITCHES = 512  # about this many graph rows are spent on one explanation
_MAX_ORDERS = 8


class Permutations:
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
        self.start = graphs.run(self._typical[None], "raw")[0]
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
            self._graphs.run(self._mixed(row, turn[self._groups] < steps[rows]), "raw")
            for rows in self._graphs.chunks(len(steps))
        ]
        return np.concatenate(raw, dtype=np.float64)

    def _mixed(self, row: Floats, own: Array) -> Floats:
        return np.where(own, row, self._typical)
