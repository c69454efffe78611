"""A boundary model's nodes as plain values, fit for JSON.

The trees' own nodes come first. A lesson that votes is a leaf of the first tree, below the node
that its walk ends at, and is numbered after them in the order taught.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from softwood.arrays import Floats, Ints
from softwood.boundary.examples import Examples
from softwood.boundary.finding import find
from softwood.boundary.neighbours import nearest_nodes
from softwood.boundary.storage import Details
from softwood.boundary.trees import NONE
from softwood.labels import Label
from softwood.lessons.explanations import label_of
from softwood.lessons.labels import decoded
from softwood.lessons.state import State
from softwood.schema import Row, Schema

Answer = Label | list[float]


class Example(TypedDict):
    id: str
    row: NotRequired[Any]


class Neighbour(TypedDict):
    node: int
    label: Answer
    distance: float
    example: Example


class ListedNode(TypedDict):
    node: int
    tree: int
    parent: int | None
    label: Answer
    radius: float | None
    example: Example


@dataclass(frozen=True)
class Nodes:
    examples: Examples
    state: State
    details: Details
    schema: Schema
    with_rows: bool = True

    def __len__(self) -> int:
        return self.grown + (len(self.state) if self.details.teaching == "vote" else 0)

    @property
    def grown(self) -> int:
        """How many are the trees' own."""
        return self.examples.trees.size

    def of_tree(self, tree: int) -> Ints:
        lessons = np.arange(self.grown, len(self) if tree == 0 else self.grown)
        return np.concatenate([np.flatnonzero(self.examples.owners == tree), lessons])

    def neighbour(self, node: int, distance: float) -> Neighbour:
        label, example = self._held_by(node)
        return Neighbour(node=node, label=label, distance=self._shown(distance), example=example)

    def distance(self, lesson: int, query: Floats) -> float:
        return float(np.linalg.norm(self._embeddings[lesson] - query))

    def listed(self, numbers: Sequence[int]) -> list[ListedNode]:
        nodes, listed = self.examples.trees.nodes, []
        parents = iter(self._parents([each - self.grown for each in numbers if each >= self.grown]))
        for node in map(int, numbers):
            tree, guard = 0, np.inf
            if node < self.grown:
                tree, parent = self.examples.owners[node], nodes["parent"][node]
                guard = nodes["guard"][node]
            else:
                parent = next(parents)
            label, example = self._held_by(node)
            listed.append(
                ListedNode(
                    node=node,
                    tree=int(tree),
                    parent=None if parent in (NONE, node) else int(parent),
                    label=label,
                    radius=None if guard == np.inf else self._shown(float(guard) ** 0.5),
                    example=example,
                )
            )
        return listed

    def nearest(self, queries: Floats, k: int, breadth: int, threads: int) -> list[list[Neighbour]]:
        """Among the trees' examples, by a search, and among all lessons that are not superseded."""
        found, distances = nearest_nodes(self.examples.trees, queries, k, breadth, threads)
        lessons = self.state.voting() if len(self) > self.grown else np.empty(0, np.int64)
        embeddings, results = self._embeddings[lessons], []
        for query, nodes, apart in zip(queries, found.tolist(), distances.tolist(), strict=True):
            lengths = np.linalg.norm(embeddings - query, axis=1)
            nearest = np.argsort(lengths, kind="stable")[: min(k, len(lengths))]
            pairs = [
                *zip(
                    (self.grown + lessons[nearest]).tolist(), lengths[nearest].tolist(), strict=True
                )
            ]
            pairs += [pair for pair in zip(nodes, apart, strict=True) if pair[0] != NONE]
            # A lesson that the bundle was also trained on is given once.
            by_id: dict[object, Neighbour] = {}
            for node, distance in sorted(pairs, key=lambda pair: pair[1]):
                each = self.neighbour(node, distance)
                is_lesson = len(lessons) and each["example"]["id"] in self.state.positions
                by_id.setdefault(each["example"]["id"] if is_lesson else node, each)
            results.append(list(by_id.values())[:k])
        return results

    def row(self, held: Any) -> Row | None:
        """An example's row, from any of the forms that `Examples` holds it in."""
        if isinstance(held, np.ndarray):
            return self.schema.rows(held[None].astype(np.float64))[0]
        return held  # type: ignore[no-any-return]

    @property
    def _embeddings(self) -> Floats:
        return self.state.lessons.records.array["embedding"]

    def _parents(self, lessons: list[int]) -> list[int]:
        if not self.grown:
            return [0] * len(lessons)  # the first lesson stands in for a root
        queries = np.ascontiguousarray(self._embeddings[lessons])
        return list(find(self.examples.trees, queries).nodes[:, 0].tolist())

    def _held_by(self, node: int) -> tuple[Answer, Example]:
        if node >= self.grown:
            at, lessons = node - self.grown, self.state.lessons
            id, held, label = (
                lessons.ids.array[at],
                lessons.rows.array[at],
                label_of(self.state, at),
            )
        else:
            examples = self.examples
            at = int(examples.trees.nodes["example"][node])
            id, held = examples.ids[at], examples.rows[at]
            label = decoded(examples.trees.labels[at : at + 1], examples.outcome)[0]
            if self.state.names and examples.outcome.classes:
                label = self.state.called(label)
        if held is None or not self.with_rows:
            return label, Example(id=id)
        return label, Example(id=id, row=self.row(held))

    def _shown(self, distance: float) -> float:
        # Between vectors of length 1, half the squared distance is one minus the cosine.
        return distance**2 / 2 if self.details.metric == "cosine" else distance
