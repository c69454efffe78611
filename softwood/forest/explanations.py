"""A forest's explanation of one row, as JSON: its shape, and the paths and wavelets in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NotRequired

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Array, Floats, Ints
from softwood.columns import UNSEEN
from softwood.forest.trees import Trees
from softwood.inputs.cells import Cell, cell_of
from softwood.labels import Label
from softwood.lessons.explanations import Lesson, Similar
from softwood.schema import Schema

Method = Literal["wavelet", "permutation"]

REASONS = 3
"""How many columns a step names."""
UNSEEN_TEXT = "(unseen category)"


class Reason(TypedDict):
    """A column's push on a gate, in log-odds: positive is to the right."""

    column: str
    value: Cell
    push: float


class Step(TypedDict):
    node: int
    direction: Literal["left", "right"]
    probability: float
    because: list[Reason]


class Path(TypedDict):
    """The likeliest route through a tree. `value` is its leaf's, on the scale of `output`."""

    tree: int
    probability: float
    value: float
    leaf: int
    steps: list[Step]


class Term(TypedDict):
    """What one gate adds to `output`."""

    tree: int
    node: int
    value: float


class ForestExplanation(TypedDict):
    """`baseline`, the attributions and `remainder` add up to `output`."""

    prediction: Label | list[float]
    target: Label
    probability: float | None
    method: Method
    output: float
    baseline: float
    remainder: float
    lesson_shift: float
    lessons: NotRequired[list[Lesson]]
    similar: NotRequired[list[Similar]]
    attributions: dict[str, float] | list[list[float]]
    paths: list[Path]
    wavelets: list[Term]


@dataclass(frozen=True)
class Journey:
    """One row in the forest, seen from the class or target that is being explained."""

    trees: Trees
    schema: Schema
    values: Floats
    """(width,)."""
    gates: Floats
    """(gates,)."""
    reach: Floats
    """(nodes,)."""
    terms: Floats
    """(gates,): what each gate adds."""
    leaves: Floats
    """(leaves,): each leaf's share of the output."""
    pushes: Callable[[Ints], Floats]
    """From gates to their (gates, parts) pushes."""

    def largest_terms(self, top: int) -> list[Term]:
        trees, largest = self.trees, _largest(self.terms, top)
        listed = trees.tree[largest], trees.number[largest], self.terms[largest]
        return [
            Term(tree=tree, node=node, value=value)
            for tree, node, value in zip(*(each.tolist() for each in listed), strict=True)
        ]

    def paths(self, top: int) -> list[Path]:
        """The likeliest routes through the trees that move this row's output the most."""
        trees, first_leaf = self.trees, self.trees.gates
        influence = np.bincount(trees.tree[:first_leaf], self.terms, len(trees.roots))
        chosen = _largest(influence, top)
        within = trees.tree[first_leaf:] == chosen[:, None]
        ends = first_leaf + (within * self.reach[first_leaf:]).argmax(axis=1)
        routes = [trees.path(end) for end in ends.tolist()]
        reasons = iter(self._reasons([gate for route in routes for gate in route[:-1]]))
        return [
            Path(
                tree=tree,
                probability=float(self.reach[route[-1]]),
                value=float(self.leaves[route[-1] - first_leaf]) * len(trees.roots),
                leaf=int(trees.number[route[-1]]),
                steps=[
                    self._step(gate, route[at + 1], next(reasons))
                    for at, gate in enumerate(route[:-1])
                ],
            )
            for tree, route in zip(chosen.tolist(), routes, strict=True)
        ]

    def _step(self, gate: int, child: int, because: list[Reason]) -> Step:
        right, probability = child == self.trees.right[gate], float(self.gates[gate])
        return Step(
            node=int(self.trees.number[gate]),
            direction="right" if right else "left",
            probability=probability if right else 1 - probability,
            because=because,
        )

    def _reasons(self, gates: list[int]) -> list[list[Reason]]:
        if not gates:
            return []
        pushes = self.pushes(np.array(gates))
        parts = np.argsort(-np.abs(pushes), axis=1, kind="stable")[:, :REASONS]
        strongest = np.take_along_axis(pushes, parts, axis=1)
        named = {
            part: named_part(self.schema, self.values, part) for part in set(parts.ravel().tolist())
        }
        return [
            [
                Reason(column=named[part][0], value=named[part][1], push=push)
                for part, push in zip(some, theirs, strict=True)
                if push
            ]
            for some, theirs in zip(parts.tolist(), strongest.tolist(), strict=True)
        ]


def named_part(schema: Schema, values: Floats, part: int) -> tuple[str, Cell]:
    """The name of a column or pixel, and what one row holds there."""
    if image := schema.image:
        down, across = divmod(int(part), image.width)
        return f"pixel[{down}, {across}]", float(values.reshape(-1, image.channels)[part].mean())
    column, value = schema.columns[part], float(values[part])
    unseen = column.type == "category" and value == UNSEEN
    return column.name, UNSEEN_TEXT if unseen else cell_of(value, column)


def _largest(amounts: Array, top: int) -> Ints:
    sizes = -np.abs(amounts)
    some = np.argpartition(sizes, top)[:top] if top < len(sizes) else np.arange(len(sizes))
    return some[np.argsort(sizes[some], kind="stable")]
