"""A tree of one column a gate, grown best first as CART is: where the descent starts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.summary.tree import Gate, Term
from softwood_training.summary.variables import BINS, Variable

MAX_DEPTH = 12
LEAST_ROWS = 3


@dataclass(eq=False)
class Draft:
    """A node of a tree that is being fitted."""

    rows: Ints
    gate: Gate | None = None
    children: list["Draft"] = field(default_factory=list)

    def nodes(self) -> Iterator["Draft"]:
        yield self
        for child in self.children:
            yield from child.nodes()

    def send(self, rows: Ints, values: Floats) -> None:
        """Give every node from here down those of these rows that reach it."""
        self.rows = rows
        if self.gate:
            right = self.gate.opens(values[rows])
            self.children[0].send(rows[~right], values)
            self.children[1].send(rows[right], values)

    def error(self, outputs: Floats) -> float:
        """The squared error that is left by the leaves' means."""
        leaves = [outputs[each.rows] for each in self.nodes() if not each.gate and len(each.rows)]
        return float(sum(len(some) * some.var(axis=0).sum() for some in leaves))

    def copy(self) -> "Draft":
        return Draft(self.rows, self.gate, [child.copy() for child in self.children])


def grow(
    root: Draft,
    variables: list[Variable],
    values: Floats,
    outputs: Floats,
    gates: int,
    least: float,
) -> None:
    """Split leaves until the tree has this many gates, or no split lowers the error by `least`."""
    bins = np.stack([each.bins + at * BINS for at, each in enumerate(variables)], axis=1)
    depths = {root: 0}
    for node in root.nodes():
        depths |= dict.fromkeys(node.children, depths[node] + 1)
    splits: dict[Draft, tuple[float, Term | None]] = {}
    for _ in range(gates - len(depths) // 2):
        for node, depth in depths.items():
            if not node.gate and node not in splits and depth < MAX_DEPTH:
                splits[node] = _best_split(variables, bins[node.rows], outputs[node.rows])
        node = max(splits, key=lambda each: splits[each][0], default=root)
        gain, term = splits.pop(node, (0.0, None))
        if term is None or gain <= least:
            return
        node.gate = Gate(terms=(term,), threshold=0.5)
        node.children = [Draft(node.rows), Draft(node.rows)]
        node.send(node.rows, values)
        depths |= dict.fromkeys(node.children, depths[node] + 1)


def _best_split(
    variables: list[Variable], bins: Ints, outputs: Floats
) -> tuple[float, Term | None]:
    rows, count = bins.shape
    if rows < 2 * LEAST_ROWS:
        return 0.0, None
    outputs, flat = outputs - outputs.mean(axis=0), bins.ravel()
    mass = np.bincount(flat, minlength=count * BINS).reshape(count, BINS)
    sums = np.stack([np.bincount(flat, each.repeat(count), count * BINS) for each in outputs.T], 1)
    sums = sums.reshape(count, BINS, -1)
    # Categories are put in the order of their means along the outputs' main direction.
    means = sums @ np.linalg.eigh(outputs.T @ outputs)[1][:, -1] / np.maximum(mass, 1)
    ordered = np.array([each.cuts is not None for each in variables])
    order = np.where(ordered[:, None], np.arange(BINS), np.argsort(means, axis=1, kind="stable"))
    below = np.take_along_axis(mass, order, 1).cumsum(axis=1)
    squares = (np.take_along_axis(sums, order[:, :, None], 1).cumsum(axis=1) ** 2).sum(axis=2)
    allowed = np.minimum(below, rows - below) >= LEAST_ROWS
    gains = allowed * squares * rows / np.maximum(below * (rows - below), 1)
    at, cut = divmod(int(gains.argmax()), BINS)
    if not gains[at, cut]:
        return 0.0, None
    if ordered[at]:
        return float(gains[at, cut]), variables[at].step(cut)
    # A category that no row here has goes with the larger side.
    few = order[at, : cut + 1] if 2 * below[at, cut] < rows else order[at, cut + 1 :]
    return float(gains[at, cut]), variables[at].subset(few[mass[at, few] > 0])[0]
