"""A row's routes through the forest's own trees, and what its gates add."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.forest.explanations import UNSEEN_TEXT, Path, Reason, Step, Term
from softwood.forest.trees import Trees
from softwood.schema import Schema

REASONS = 3
"""A step names at most this many columns."""
LEAST_PUSH = 0.05
"""In log-odds. Less moves a gate by about a point at most."""
LEAST_SHARE = 1 / 3
"""Of a step's strongest push, for another column to be named beside it."""


@dataclass(frozen=True)
class RoutedRow:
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
    nodes: Floats
    """(nodes,): each node's averaged value, as its tree's share of the output."""
    pushes: Callable[[Ints], Floats]
    """From gates to their (gates, parts) pushes."""

    def largest_terms(self, top: int) -> list[Term]:
        trees, largest = self.trees, _largest(np.abs(self.terms), top)
        listed = trees.tree[largest], trees.number[largest], self.terms[largest]
        return [
            Term(tree=tree, node=node, value=value)
            for tree, node, value in zip(*(each.tolist() for each in listed), strict=True)
        ]

    def paths(self, top: int, output: float) -> list[Path]:
        """The likeliest routes through the trees that do most to take the output where it went."""
        trees, first_leaf, count = self.trees, self.trees.gates, len(self.trees.roots)
        adds = np.bincount(trees.tree[:first_leaf], self.terms, count)
        moved = float(adds.sum())
        chosen = _largest(adds if moved >= 0 else -adds, top)
        within = trees.tree[first_leaf:] == chosen[:, None]
        ends = first_leaf + (within * self.reach[first_leaf:]).argmax(axis=1)
        routes = [trees.path(end) for end in ends.tolist()]
        reasons = iter(self._reasons([gate for route in routes for gate in route[:-1]]))
        # Training leaves each tree an arbitrary level, which other trees cancel.
        values = output - moved + count * (self.nodes[ends] - self.nodes[trees.roots[chosen]])
        return [
            Path(
                tree=tree,
                adds=float(adds[tree]),
                probability=float(self.reach[route[-1]]),
                value=value,
                leaf=int(trees.number[route[-1]]),
                steps=[
                    self._step(gate, route[at + 1], next(reasons))
                    for at, gate in enumerate(route[:-1])
                ],
            )
            for tree, route, value in zip(chosen.tolist(), routes, values.tolist(), strict=True)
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
            part: self.schema.named_part(self.values, part, UNSEEN_TEXT)
            for part in set(parts.ravel().tolist())
        }
        return [
            [
                Reason(column=named[part][0], value=named[part][1], push=push)
                for part, push in zip(some, theirs, strict=True)
                if abs(push) >= max(LEAST_PUSH, LEAST_SHARE * abs(theirs[0]))
            ]
            for some, theirs in zip(parts.tolist(), strongest.tolist(), strict=True)
        ]


def _largest(amounts: Array, top: int) -> Ints:
    some = np.argpartition(-amounts, top)[:top] if top < len(amounts) else np.arange(len(amounts))
    return some[np.argsort(-amounts[some], kind="stable")]
