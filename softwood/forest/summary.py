"""A summary tree as the manifest keeps it, under `details.summary`, and rows' paths through it."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import ManifestPart
from softwood.data.times import DAY

Cycle = Literal["hour", "weekday", "month"]

TIE = 1e-12
"""A sum this close to its threshold, for the size of its terms, equals it as it does on paper."""


@cache
def calendar(cycle: Cycle) -> tuple[float, Array]:
    """A length in seconds, and the hour, weekday or month of each such span since 1970.

    The table repeats. Monday and January are 0.
    """
    if cycle == "hour":
        return DAY / 24, np.arange(24, dtype=np.int8)
    if cycle == "weekday":
        return DAY, np.roll(np.arange(7, dtype=np.int8), -3)
    days = np.arange(146_097).astype("datetime64[D]")  # 400 years
    return DAY, (days.astype("datetime64[M]").astype(np.int64) % 12).astype(np.int8)


class Term(ManifestPart):
    """`weight` times a number, or times whether a test holds."""

    slot: int
    """Where the cell is in a row's values."""
    weight: float = 1.0
    fill: float | None = None
    """What a gap counts as, if it is no value of its own."""
    cycle: Cycle | None = None
    """Dates: the part that is read, in place of the whole."""
    above: float | None = None
    """The test is whether the value is larger than this."""
    among: tuple[int | None, ...] | None = None
    """The test is whether the value is one of these. None stands for a gap."""

    @property
    def is_test(self) -> bool:
        return self.above is not None or self.among is not None

    def read(self, values: Floats) -> Floats:
        """(rows,) numbers, or ones and zeros, before the weight."""
        cells = values[:, self.slot].astype(np.float64)
        if self.fill is not None:
            cells[np.isnan(cells)] = self.fill
        if self.cycle:
            span, table = calendar(self.cycle)
            cells = table[(cells // span % len(table)).astype(np.intp)].astype(np.float64)
        if self.among is not None:
            found = np.zeros(len(cells), dtype=bool)
            for each in self.among:
                found |= np.isnan(cells) if each is None else cells == each
            return found.astype(np.float64)
        return cells if self.above is None else (cells > self.above).astype(np.float64)


class Gate(ManifestPart):
    """A row goes right if the sum of the terms is above the threshold."""

    terms: tuple[Term, ...]
    threshold: float

    def opens(self, values: Floats) -> Array:
        """(rows,) bool."""
        with np.errstate(over="ignore", invalid="ignore"):
            amounts = np.array([term.weight * term.read(values) for term in self.terms])
            size = np.minimum(np.abs(amounts).sum(axis=0), 1e300)
            return np.asarray(amounts.sum(axis=0) - self.threshold > TIE * size)


class Node(ManifestPart):
    """The training rows that get this far. A leaf has no gate and no children."""

    share: float
    output: tuple[float, ...]
    """Their mean, for each class or target, on the explanations' scale less the link's offset."""
    probabilities: tuple[float, ...] = ()
    gate: Gate | None = None
    children: tuple["Node", ...] = ()
    """Left and right."""

    def nodes(self) -> Iterator["Node"]:
        """This node and all below it, each before its children, and left before right."""
        yield self
        for child in self.children:
            yield from child.nodes()

    def routes(self, values: Floats) -> Iterator[tuple[list["Node"], Ints]]:
        """Each path from here to a leaf that some rows take, with those rows' numbers."""
        waiting = [([self], np.arange(len(values)))]
        while waiting:
            route, rows = waiting.pop()
            if (gate := route[-1].gate) is None:
                yield route, rows
                continue
            right = gate.opens(values[rows])
            for child, some in zip(route[-1].children, (rows[~right], rows[right]), strict=True):
                if len(some):
                    waiting.append(([*route, child], some))


class SummaryTree(ManifestPart):
    root: Node
    fidelity: float
    """The share of the forest's variance that the leaves explain, on rows that did not fit them."""
    spread: tuple[float, ...]
    """The standard deviation of each of the forest's outputs."""
    whole: bool = False
    """Whether the model is nothing but this tree."""

    @classmethod
    def of(cls, bundle: Bundle) -> "SummaryTree | None":
        stored = bundle.details.get("summary")
        return None if stored is None else cls.model_validate(stored)

    @property
    def gates(self) -> list[Gate]:
        return [node.gate for node in self.root.nodes() if node.gate]


def is_distilled(bundle: Bundle) -> bool:
    return bool(bundle.details.get("summary", {}).get("whole"))
