"""A boundary model's nodes and walks as plain values, fit for JSON."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.lessons import decoded
from softwood.boundary.state import State
from softwood.boundary.storage import Details
from softwood.boundary.trees import NONE, Trees
from softwood.boundary.walk import COMPARED, speaker, walk
from softwood.labels import Label
from softwood.schema import Row

Answer = Label | list[float]


class Example(TypedDict):
    id: str
    row: NotRequired[Any]


class Neighbour(TypedDict):
    node: int
    label: Answer
    distance: float
    example: Example


class Step(Neighbour):
    probability: float


class TreePath(TypedDict):
    tree: int
    steps: list[Step]


class BoundaryExplanation(TypedDict):
    prediction: Answer
    probability: float | None
    unusual: float
    nearest: list[Step]
    rivals: list[Neighbour]
    paths: list[TreePath]


class ListedNode(TypedDict):
    node: int
    tree: int
    parent: int | None
    label: Answer
    radius: float | None
    example: Example


@kernel()
def _route(
    trees: Trees, root: int, queries: Floats, row: int, temperature: float
) -> tuple[Ints, Floats, Floats, Array]:
    """One walk's nodes from the root down, their distances and probabilities, and its trail."""
    nodes = trees.nodes
    trail = np.empty(trees.size, COMPARED)
    place, squared, length = walk(trees, trees.size, root, queries, row, trail)
    upwards = [np.int64(speaker(nodes, trees.size, place, squared))]
    while upwards[-1] != root:
        upwards.append(np.int64(nodes[upwards[-1]]["parent"]))
    path = np.array(upwards[::-1])
    distances = np.full(len(path), np.float64(np.sqrt(squared)))
    chances = np.ones(len(path))
    distances[0] = np.sqrt(trail[0]["squared"])
    end = 1
    for depth in range(1, len(path) - nodes[path[-1]]["is_twin"]):
        start, unguarded = end, 0
        while end < length and nodes[trail[end]["node"]]["parent"] == path[depth - 1]:
            unguarded += nodes[trail[end]["node"]]["guard"] == np.inf
            if trail[end]["node"] == path[depth]:
                distances[depth] = np.sqrt(trail[end]["squared"])
            end += 1
        total = 0.0
        if unguarded < trees.max_children:
            total = np.exp((distances[depth] - distances[depth - 1]) / temperature)
        for step in trail[start:end]:
            total += np.exp((distances[depth] - np.sqrt(step["squared"])) / temperature)
        chances[depth] = 1 / total
    for step in trail[:length]:
        step["node"] = speaker(nodes, trees.size, step["node"], step["squared"])
    return path, distances, chances, trail[:length].copy()


class Narrator:
    """Describes one state's nodes. `row_of` gives an example's row, where that is known."""

    def __init__(self, state: State, details: Details, row_of: Callable[[int], Row | None]) -> None:
        self._state, self._trees, self._details = state, state.trees, details
        self._row_of = cache(row_of)

    def neighbour(self, node: int, distance: float) -> Neighbour:
        label, example = self._held_by(node)
        return Neighbour(node=node, label=label, distance=self._shown(distance), example=example)

    def listed(self, numbers: Sequence[int]) -> list[ListedNode]:
        nodes, owners = self._trees.nodes[: self._trees.size], self._state.owners
        listed = []
        for node in map(int, numbers):
            label, example = self._held_by(node)
            parent, guard = int(nodes[node]["parent"]), float(nodes[node]["guard"])
            listed.append(
                ListedNode(
                    node=node,
                    tree=int(owners[node]),
                    parent=None if parent == NONE else parent,
                    label=label,
                    radius=None if guard == np.inf else self._shown(guard**0.5),
                    example=example,
                )
            )
        return listed

    def walks(
        self, queries: Floats, row: int, chosen: int | None, target: int | None, top: int
    ) -> tuple[list[Step], list[Neighbour], list[TreePath]]:
        """One row's deciding nodes, their rivals of other classes, and its `top` paths."""
        trees, temperature = self._trees, self._details.temperature
        routes = {
            tree: _route(trees, root, queries, row, temperature)
            for tree, root in enumerate(trees.roots.tolist())
            if root != NONE
        }

        def rank(tree: int) -> tuple[bool, float]:
            path, distances, *_ = routes[tree]
            return chosen is not None and self._codes(path[-1]) != chosen, distances[-1]

        def steps(tree: int, first: int) -> list[Step]:
            parts = (part[first:].tolist() for part in routes[tree][:3])
            return [
                Step(**self.neighbour(node, distance), probability=chance)
                for node, distance, chance in zip(*parts, strict=True)
            ]

        ranked = sorted(routes, key=rank)
        nearest = [steps(tree, -1)[0] for tree in ranked]
        paths = [TreePath(tree=tree, steps=steps(tree, 0)) for tree in ranked[:top]]
        if chosen is None:
            return nearest, [], paths
        met = np.concatenate([route[3] for route in routes.values()])
        return nearest, self._rivals(met, chosen, target, top), paths

    def _rivals(self, met: Array, chosen: int, target: int | None, top: int) -> list[Neighbour]:
        """The nearest node of each other class among those met, the target's first."""
        met = met[met["squared"].argsort(kind="stable")]
        codes, firsts = np.unique(self._codes(met["node"]), return_index=True)
        order = np.lexsort((firsts, codes != target))
        rivals = met[firsts[order][codes[order] != chosen][:top]]
        return [self.neighbour(node, squared**0.5) for node, squared in rivals.tolist()]

    def _codes(self, nodes: Any) -> Any:
        return self._trees.labels[self._trees.nodes["example"][nodes], 0]

    def _held_by(self, node: int) -> tuple[Answer, Example]:
        at = int(self._trees.nodes["example"][node])
        example = Example(id=self._state.ids[at])
        if (row := self._row_of(at)) is not None:
            example["row"] = row
        return decoded(self._trees.labels[at : at + 1], self._state.outcome)[0], example

    def _shown(self, distance: float) -> float:
        # Between vectors of length 1, half the squared distance is one minus the cosine.
        return distance**2 / 2 if self._details.metric == "cosine" else distance
