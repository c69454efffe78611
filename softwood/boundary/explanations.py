"""A boundary model's explanation of a row: its walks, and the lessons that overruled them."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.boundary.nodes import Answer, Neighbour, Nodes
from softwood.boundary.trees import NONE, BoundaryTrees
from softwood.boundary.walk import COMPARED, answering_node, walk
from softwood.labels import Label
from softwood.lessons.answering import Verdict
from softwood.lessons.explanations import Lesson, Similar, label_of, leading
from softwood.lessons.labels import RETIRED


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
    lessons: NotRequired[list[Lesson]]
    similar: NotRequired[list[Similar]]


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
    nodes: Nodes, queries: Floats, verdict: Verdict, target: Label | None, top: int
) -> list[BoundaryExplanation]:
    answers, explanations = verdict.answers, []
    asked = None if target is None else nodes.state.outcome.index(target)
    for row, prediction in enumerate(answers.listed()):
        chosen = None if answers.chosen is None else int(answers.chosen[row])
        walks = _Walks(nodes, queries, row, chosen)
        nearest = [walks.steps(tree, -1)[0] for tree in walks.ranked]
        paths = [TreePath(tree=tree, steps=walks.steps(tree, 0)) for tree in walks.ranked[:top]]
        rivals = [] if chosen is None else _rivals(nodes, walks.met(), verdict, queries, row)
        # A stable sort, so the rest stay nearest first.
        rivals.sort(key=lambda rival: rival[2] != asked)
        if deciding := _deciding_lesson(nodes, verdict, row, prediction):
            # It hangs from the first tree, and so speaks in that tree's place.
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
    nodes: Nodes, met: dict[int, tuple[float, int]], verdict: Verdict, queries: Floats, row: int
) -> list[tuple[float, int, int]]:
    """The distance, node and class of each other class's nearest: of those met, or a voter."""
    voters, chosen = nodes.state.voters, np.asarray(verdict.answers.chosen)[row]
    if voters and verdict.ballots:
        near = verdict.ballots.voters[row]
        for voter in near[near >= voters.remembered].tolist():
            code, at = int(voters.labels[voter, 0]), voter - voters.remembered
            found = nodes.distance(at, queries[row]), nodes.grown + at
            met[code] = min(met.get(code, found), found)
    return sorted((*found, code) for code, found in met.items() if code not in (chosen, RETIRED))


def _deciding_lesson(
    nodes: Nodes, verdict: Verdict, row: int, prediction: Answer
) -> tuple[int, float] | None:
    """The position and share of the lesson that did most to overrule the trees, if any did."""
    state, answers = nodes.state, verdict.answers
    lessons = [each[:2] for each in leading(state, verdict.ballots, row)]
    if not nodes.grown and not lessons:
        assert verdict.ballots is not None and state.voters is not None
        return max(0, int(verdict.ballots.voters[row].max()) - state.voters.remembered), 0.0
    overruled = not nodes.grown or sum(share for _, share in lessons[:1]) > 0.5
    if answers.chosen is not None:
        overruled |= verdict.trained[row].argmax() != answers.chosen[row]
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
        return np.asarray(self._nodes.state.fold(self._nodes.examples.outcome.classes)[trained])
