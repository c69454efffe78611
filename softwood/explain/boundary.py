"""A boundary model's nodes, neighbours and explanations, as plain values that JSON can hold.

The trees' own nodes come first. A lesson that votes is a leaf of the first tree, below the node
that its walk ends at, and is numbered after them in the order taught.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.growth import Examples
from softwood.boundary.storage import Details
from softwood.boundary.trees import NONE, BoundaryTrees
from softwood.boundary.walk import COMPARED, answering_node, find, nearest_nodes, walk
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.examples import Example, Lesson, Privacy, Similar, label_of, leading
from softwood.explain.words import Words
from softwood.labels import RETIRED, Label, decoded
from softwood.lessons.answering import Corrected
from softwood.lessons.state import State
from softwood.schema import Row, Schema

Answer = Label | list[float]


class Neighbour(TypedDict):
    node: int
    """Its number, as the `nodes` route lists it."""
    label: Answer
    distance: float
    """From the row, between their embeddings."""
    example: Example


class ListedNode(TypedDict):
    node: int
    tree: int
    parent: int | None
    label: Answer
    radius: float | None
    """The node answers only within this distance; null for no limit."""
    example: Example


@dataclass(frozen=True)
class Nodes:
    examples: Examples
    state: State
    details: Details
    schema: Schema
    privacy: Privacy
    with_rows: bool = True
    # By node. The rows of one call mostly meet the same few nodes.
    _written: dict[int, Row | None] = field(default_factory=dict, init=False)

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
            numbers = self.grown + lessons[nearest]
            pairs = list(zip(numbers.tolist(), lengths[nearest].tolist(), strict=True))
            pairs += [pair for pair in zip(nodes, apart, strict=True) if pair[0] != NONE]
            # A lesson that the bundle was also trained on is given once.
            distinct: dict[object, tuple[int, float]] = {}
            for node, distance in sorted(pairs, key=lambda pair: pair[1]):
                id = self._id(node)
                key = id if len(lessons) and id in self.state.positions else node
                distinct.setdefault(key, (node, distance))
            results.append([self.neighbour(*pair) for pair in list(distinct.values())[:k]])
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

    def _id(self, node: int) -> str:
        if node >= self.grown:
            return str(self.state.lessons.ids.array[node - self.grown])
        return self.examples.ids[int(self.examples.trees.nodes["example"][node])]

    def _held_by(self, node: int) -> tuple[Answer, Example]:
        id, examples = self._id(node), self.examples
        if node >= self.grown:
            at = node - self.grown
            held, label = self.state.lessons.rows.array[at], label_of(self.state, at)
        else:
            at = int(examples.trees.nodes["example"][node])
            held = examples.rows[at]
            label = decoded(examples.trees.labels[at : at + 1], examples.target_schema)[0]
            if self.state.names and examples.target_schema.classes:
                label = self.state.called(label)
        if node not in self._written and self.with_rows and self.privacy.shows(id):
            self._written[node] = self.row(held)
        return label, self.privacy.example(id, copy.copy(self._written.get(node)))

    def _shown(self, distance: float) -> float:
        # Between vectors of length 1, half the squared distance is one minus the cosine.
        return distance**2 / 2 if self.details.metric == "cosine" else distance


class Step(Neighbour):
    probability: float
    """The softmax of this step among its candidates, or a lesson's share of the vote."""


class TreePath(TypedDict):
    tree: int
    steps: list[Step]


class BoundaryExplanation(TypedDict):
    prediction: Answer
    probability: float | None
    """Of the prediction; null for regression."""
    unusual: float
    """From 0 to 100: the share of ordinary rows that lie nearer to an example than this row."""
    nearest: list[Step]
    """Each tree's final node: first those that voted for the answer, nearest first."""
    rivals: list[Neighbour]
    """The nearest compared node or lesson of up to `top` other classes, with `target`'s first."""
    paths: list[TreePath]
    """The steps from the root down, for the first `top` trees of `nearest`."""
    lessons: NotRequired[list[Lesson]]
    """Up to eight that moved the answer. One that overrules the trees also ends the first path."""
    similar: NotRequired[list[Similar]]
    """For text and photos: the `top` nearest training rows."""
    words: NotRequired[list[Words]]
    """For text: up to 12 words that mattered, the weightiest first."""
    counterfactual: NotRequired[Counterfactual | None]
    """Only with `change`: the least change that gives another class, or null if none is found."""


@kernel()
def _route(
    trees: BoundaryTrees, root: int, queries: Floats, row: int, temperature: float
) -> tuple[Ints, Floats, Floats, Array]:
    """One walk's nodes from the root down, their distances and probabilities, and its trail."""
    nodes = trees.nodes
    trail = np.empty(trees.size, COMPARED)
    place, squared, length = walk(trees, trees.size, root, queries, row, trail)
    upwards = [np.int64(answering_node(nodes, trees.size, place, squared))]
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
        step["node"] = answering_node(nodes, trees.size, step["node"], step["squared"])
    return path, distances, chances, trail[:length].copy()


def explain(
    nodes: Nodes, queries: Floats, corrected: Corrected, target: Label | None, top: int
) -> list[BoundaryExplanation]:
    answers, explanations = corrected.answers, []
    asked = None if target is None else nodes.state.target_schema.index(target)
    for row, prediction in enumerate(answers.listed()):
        chosen = None if answers.chosen is None else int(answers.chosen[row])
        walks = _Walks(nodes, queries, row, chosen)
        nearest = [walks.steps(tree, -1)[0] for tree in walks.ranked]
        paths = [TreePath(tree=tree, steps=walks.steps(tree, 0)) for tree in walks.ranked[:top]]
        rivals = [] if chosen is None else _rivals(nodes, walks.met(), corrected, queries, row)
        # A stable sort, so the rest stay nearest first.
        rivals.sort(key=lambda rival: rival[2] != asked)
        if deciding := _deciding_lesson(nodes, corrected, row, prediction):
            # A lesson is a leaf of the first tree, so it replaces that tree's final node.
            at, share = deciding
            lesson = nodes.neighbour(nodes.grown + at, nodes.distance(at, queries[row]))
            step = Step(**lesson, probability=share)
            nearest = [step, *(walks.steps(tree, -1)[0] for tree in walks.ranked if tree)]
            first = TreePath(tree=0, steps=[*(walks.steps(0, 0) if walks.ranked else []), step])
            paths = [first, *(path for path in paths if path["tree"])][:top]
        explanations.append(
            BoundaryExplanation(
                prediction=prediction,
                probability=None if chosen is None else float(answers.outputs[row, chosen]),
                unusual=float(np.asarray(answers.unusual)[row]),
                nearest=nearest,
                rivals=[nodes.neighbour(node, distance) for distance, node, _ in rivals[:top]],
                paths=paths,
            )
        )
    return explanations


def _rivals(
    nodes: Nodes, met: dict[int, tuple[float, int]], corrected: Corrected, queries: Floats, row: int
) -> list[tuple[float, int, int]]:
    """The distance, node and class of each other class's nearest compared node or lesson."""
    labelled, chosen = nodes.state.examples, np.asarray(corrected.answers.chosen)[row]
    if labelled and corrected.votes:
        near = corrected.votes.members[row]
        for member in near[near >= labelled.remembered].tolist():
            code, at = int(labelled.labels[member, 0]), member - labelled.remembered
            found = nodes.distance(at, queries[row]), nodes.grown + at
            met[code] = min(met.get(code, found), found)
    return sorted((*found, code) for code, found in met.items() if code not in (chosen, RETIRED))


def _deciding_lesson(
    nodes: Nodes, corrected: Corrected, row: int, prediction: Answer
) -> tuple[int, float] | None:
    """The position and share of the lesson that did most to overrule the trees, if any did."""
    state, answers = nodes.state, corrected.answers
    lessons = [each[:2] for each in leading(state, corrected.votes, row)]
    if not nodes.grown and not lessons:
        assert corrected.votes is not None and state.examples is not None
        return max(0, int(corrected.votes.members[row].max()) - state.examples.remembered), 0.0
    overruled = not nodes.grown or sum(share for _, share in lessons[:1]) > 0.5
    if answers.chosen is not None:
        overruled |= corrected.trained[row].argmax() != answers.chosen[row]
        agreeing = [each for each in lessons if label_of(state, each[0]) == prediction]
        lessons = agreeing if agreeing or nodes.grown else lessons
    return lessons[0] if overruled and lessons else None


class _Walks:
    """One row's walk down each tree. Those that ended at the chosen class rank first."""

    def __init__(self, nodes: Nodes, queries: Floats, row: int, chosen: int | None) -> None:
        self._nodes, self._trees, self._chosen = nodes, nodes.examples.trees, chosen
        self._routes = {
            tree: _route(self._trees, root, queries, row, nodes.details.temperature)
            for tree, root in enumerate(self._trees.roots.tolist())
            if root != NONE
        }
        self.ranked = sorted(self._routes, key=self._rank)

    def steps(self, tree: int, first: int) -> list[Step]:
        parts = (part[first:].tolist() for part in self._routes[tree][:3])
        return [
            Step(**self._nodes.neighbour(node, distance), probability=chance)
            for node, distance, chance in zip(*parts, strict=True)
        ]

    def met(self) -> dict[int, tuple[float, int]]:
        """The distance and number of each class's nearest node, among those that were compared."""
        if not self._routes:
            return {}
        met = np.concatenate([route[3] for route in self._routes.values()])
        met = met[met["squared"].argsort(kind="stable")]
        codes, firsts = np.unique(self._codes(met["node"]), return_index=True)
        pairs = zip(codes.tolist(), met[firsts].tolist(), strict=True)
        return {code: (squared**0.5, node) for code, (node, squared) in pairs}

    def _rank(self, tree: int) -> tuple[bool, float]:
        path, distances, *_ = self._routes[tree]
        return self._chosen is not None and self._codes(path[-1]) != self._chosen, distances[-1]

    def _codes(self, nodes: Array) -> Array:
        """Of the classes as they are now."""
        trained = self._trees.labels[self._trees.nodes["example"][nodes], 0].astype(np.int64)
        return np.asarray(
            self._nodes.state.fold(self._nodes.examples.target_schema.classes)[trained]
        )
