"""A summary tree, its format in a bundle, and rows' paths through it.

The manifest's `details.summary` has the fields of `_Stored`. Arrays:

    summary_means   (groups, 1 + outputs + classes): see `SummaryTree.means`
    summary_steps   (leaves, most steps) int32: see `SummaryTree.steps`

Format 2 kept nested nodes under `details.summary.root`, and a gate there may add up three terms.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import ManifestPart
from softwood.data.times import DAY
from softwood.forest.wavelets import Trees

Cycle = Literal["hour", "weekday", "month"]

TIE = 1e-12
"""A sum this close to its threshold, for the size of its terms, equals it as it does on paper."""
RULE_GATES = 15
"""The rules that are printed whole are the tree's first gates."""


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

    def read(self, cells: Floats) -> Array:
        """From this slot's (rows,) values: numbers, or for a test bools, before the weight."""
        cells = cells.astype(np.float64)
        if self.fill is not None:
            cells[np.isnan(cells)] = self.fill
        if self.cycle:
            span, table = calendar(self.cycle)
            cells = table[(cells // span % len(table)).astype(np.intp)].astype(np.float64)
        if self.among is not None:
            found = np.zeros(len(cells), dtype=bool)
            for each in self.among:
                found |= np.isnan(cells) if each is None else cells == each
            return found
        return cells if self.above is None else cells > self.above


class Gate(ManifestPart):
    """A row goes right if the sum of the terms is above the threshold. Training makes one test."""

    terms: tuple[Term, ...]
    threshold: float = 0.5

    def opens(self, values: Floats, rows: Ints | slice = slice(None)) -> Array:
        """(rows,) bool."""
        first = self.terms[0]
        if len(self.terms) == 1 and first.is_test and first.weight > self.threshold >= 0:
            return first.read(values[rows, first.slot])
        with np.errstate(over="ignore", invalid="ignore"):
            amounts = np.array([t.weight * t.read(values[rows, t.slot]) for t in self.terms])
            size = np.minimum(np.abs(amounts).sum(axis=0), 1e300)
            return np.asarray(amounts.sum(axis=0) - self.threshold > TIE * size)


class Turn(NamedTuple):
    """One side of a gate, which is given by its number."""

    gate: int
    right: bool


class _Stored(ManifestPart):
    gates: tuple[Gate, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    fidelity: float
    rules_fidelity: float
    spread: tuple[float, ...]
    whole: bool = False


@dataclass(frozen=True)
class SummaryTree:
    """Nodes are numbered as `Trees` has them. The gates are in the order in which they grew."""

    gates: tuple[Gate, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    means: Floats
    """For each group of training rows: its share, its mean outputs and its mean probabilities.

    The first groups are the nodes. An output is on the explanations' scale, less the link's offset.
    """
    steps: Ints | None
    """For each leaf, the groups that meet its first one, two or more `conditions`, and then -1.

    None for a tree of format 2, where each gate is a step.
    """
    spread: tuple[float, ...]
    """The standard deviation of each of the forest's outputs."""
    fidelity: float = 1.0
    """The share of the forest's variance that the leaves explain, on rows that did not fit them."""
    rules_fidelity: float = 1.0
    """The same for the first `RULE_GATES` gates alone."""
    whole: bool = False
    """Whether the model is nothing but this tree."""

    @classmethod
    def of(cls, bundle: Bundle) -> "SummaryTree | None":
        if (stored := bundle.details.get("summary")) is None:
            return None
        if "root" in stored:
            stored, means = _from_format_2(stored)
            return cls(**dict(_Stored.model_validate(stored)), means=means, steps=None)
        means, steps = bundle.arrays["summary_means"], bundle.arrays["summary_steps"]
        return cls(**dict(_Stored.model_validate(stored)), means=means, steps=steps)

    def recorded_in(self, bundle: Bundle) -> Bundle:
        assert self.steps is not None
        stored = _Stored(**{name: getattr(self, name) for name in _Stored.model_fields})
        details = {"summary": stored.model_dump(mode="json", exclude_defaults=True)}
        arrays = {"summary_means": self.means, "summary_steps": self.steps}
        return replace(
            bundle, details={**bundle.details, **details}, arrays={**bundle.arrays, **arrays}
        )

    @cached_property
    def trees(self) -> Trees:
        return Trees(np.array([0]), np.array(self.left, np.int64), np.array(self.right, np.int64))

    @property
    def shares(self) -> Floats:
        return self.means[:, 0]

    @property
    def outputs(self) -> Floats:
        return self.means[:, 1 : 1 + len(self.spread)]

    @property
    def probabilities(self) -> Floats:
        """(groups, classes), of which regression has none."""
        return self.means[:, 1 + len(self.spread) :]

    def ends(self, values: Floats, gates: int | None = None) -> Ints:
        """(rows,): the leaf that each row reaches, or its last node under the first `gates`."""
        count = len(self.gates[:gates])
        ends, waiting = np.empty(len(values), np.int64), [(0, np.arange(len(values)))]
        while waiting:
            node, rows = waiting.pop()
            if node >= count:
                ends[rows] = node
            elif len(rows):
                right = self.gates[node].opens(values, rows)
                waiting += [(self.left[node], rows[~right]), (self.right[node], rows[right])]
        return ends

    def conditions(self, node: int) -> list[list[Turn]]:
        """The turns on the way to a node, with those on the same column put together."""
        merged: dict[int, list[Turn]] = {}
        for gate, child in pairwise(self.trees.path(node)):
            key = gate if self.steps is None else self.gates[gate].terms[0].slot
            merged.setdefault(key, []).append(Turn(gate, child == self.right[gate]))
        return list(merged.values())

    def groups(self, leaf: int) -> list[int]:
        """For each of a leaf's `conditions`, the group that meets it and those before it."""
        if self.steps is None:
            return self.trees.path(leaf)[1:]
        return [each for each in self.steps[leaf - len(self.gates)].tolist() if each >= 0]


def is_distilled(bundle: Bundle) -> bool:
    return bool(bundle.details.get("summary", {}).get("whole"))


def _from_format_2(stored: dict[str, Any]) -> tuple[dict[str, Any], Floats]:
    """The fields of `_Stored`, and the means. A distilled graph needs the gates in preorder."""

    def below(node: dict[str, Any]) -> list[dict[str, Any]]:
        return [node, *(each for child in node.get("children", ()) for each in below(child))]

    fields = dict(stored, rules_fidelity=stored["fidelity"])
    nodes = sorted(below(fields.pop("root")), key=lambda node: "gate" not in node)
    number = {id(node): at for at, node in enumerate(nodes)}
    gates = [node for node in nodes if "gate" in node]
    fields["gates"] = [node["gate"] for node in gates]
    for side, name in enumerate(("left", "right")):
        fields[name] = [number[id(node["children"][side])] for node in gates]
    means = [[node["share"], *node["output"], *node.get("probabilities", ())] for node in nodes]
    return fields, np.array(means)
