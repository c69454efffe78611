"""A forest's explanation of a row: its attributions, its routes, and the shift from lessons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NotRequired

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.data.cells import Cell
from softwood.explain.attribution import LinearGates, Permutations
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.examples import Lesson, Similar
from softwood.explain.summary import Explained, SummaryPath, SummaryPaths
from softwood.explain.words import Words
from softwood.forest.graphs import ForestGraphs, Routing, Scale
from softwood.forest.summary import SummaryTree
from softwood.forest.wavelets import (
    Trees,
    child_differences,
    contrast,
    flow_deviations,
    node_values,
    reach_of,
)
from softwood.labels import Label
from softwood.lessons.answering import Corrected
from softwood.lessons.state import State
from softwood.schema import Schema

REASONS = 3
"""A step names at most this many columns."""
LEAST_PUSH = 0.05
"""In log-odds. Less moves a gate by about a point at most."""
LEAST_SHARE = 1 / 3
"""Of a step's strongest push, for another column to be named beside it."""

Method = Literal["wavelet", "permutation"]

UNSEEN_TEXT = "(unseen category)"


class Reason(TypedDict):
    """A column's push on a gate, in log-odds: positive is to the right."""

    column: str
    value: Cell
    push: float


class Step(TypedDict):
    node: int
    """The root is node 0, and the children of node n are 2n + 1 and 2n + 2."""
    direction: Literal["left", "right"]
    probability: float
    because: list[Reason]
    """Up to three columns that push the gate, with this row's values."""


class Path(TypedDict):
    """The likeliest route through a tree, which `adds` this much to `output` beyond its average.

    `value` is what the leaf says on the scale of `output`, where every tree has the same average.
    """

    tree: int
    adds: float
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
    """The class or target that is explained: the predicted one, or of two classes the positive."""
    probability: float | None
    """Of `target`; null for regression."""
    reasons: list[str]
    """Up to four sentences, the weightiest first. The last names any unexpected gap."""
    summary: SummaryPath | None
    """The row's path through the summary tree; null if the forest has none."""
    method: Method
    """How the attributions were found: in closed form, or estimated by permuting the columns."""
    scale: Scale
    """What the outputs add up on. It is `log` for a Poisson, gamma or Tweedie loss."""
    output: float
    """The value or its logarithm, or `target`'s log probability less the mean of the others'."""
    baseline: float
    """The mean output of the training rows, or with `permutation` that of the typical row."""
    baseline_answer: float
    """The baseline as a probability or a value."""
    remainder: float
    """What rounding and lessons add."""
    lesson_shift: float
    """The part of `remainder` that lessons add."""
    lessons: NotRequired[list[Lesson]]
    """Up to eight that moved the answer, largest share first."""
    similar: NotRequired[list[Similar]]
    """For text and photos: the `top` nearest training rows."""
    attributions: dict[str, float] | list[list[float]]
    """One for each column, however it was encoded, or an H x W array for an image."""
    paths: list[Path]
    """Through the `top` trees that add most in the direction that the output moved."""
    wavelets: list[Term]
    """The `top` largest terms. All gates' terms add up to the output less its training mean."""
    words: NotRequired[list[Words]]
    """For text: up to 12 words that mattered, the weightiest first."""
    counterfactual: NotRequired[Counterfactual | None]
    """Only with `change`: the least change that gives another class, or null if none is found."""


@dataclass(frozen=True)
class _RoutedRow:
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


class Explainer:
    """Explains a forest as it was trained, under its classes' trained names."""

    def __init__(
        self, bundle: Bundle, graphs: ForestGraphs, sources: Ints, summary: SummaryTree | None
    ) -> None:
        """`sources`, (features,), gives the part that each feature comes from."""
        self._bundle, self._schema = bundle, bundle.schema
        self._target_schema = bundle.target_schema
        self._graphs, self._trees, self._link = graphs, graphs.trees, graphs.link
        self._share = bundle.arrays["share"]
        self._summary = summary and SummaryPaths(summary, bundle)
        linear = "gate_weights" in bundle.arrays
        self._linear = LinearGates(bundle, sources) if linear else None
        self.method: Method = "wavelet" if linear and graphs.constant_leaves else "permutation"

    def attribute(self, values: Floats, target: Label | None) -> Floats:
        """(rows, columns) or (rows, H, W)."""
        attributions = np.empty((len(values), *self._schema.part_shape), dtype=np.float32)
        for rows, routing, targets in self._routed(values, target):
            reach = reach_of(self._trees, routing.gates)
            found = self._attribute(values[rows], routing, reach, targets)
            attributions[rows] = found.reshape(-1, *self._schema.part_shape)
        return attributions

    def explain(self, values: Floats, target: Label | None, top: int) -> list[ForestExplanation]:
        """They have no `reasons` yet, since those must also tell of lessons."""
        return [
            each
            for rows, routing, targets in self._routed(values, target)
            for each in self._explain(values[rows], routing, targets, top)
        ]

    def targets(self, outputs: Floats, target: Label | None) -> Ints:
        """(rows,) positions of the class or target that each row's explanation is about."""
        target_schema = self._target_schema
        if target is not None:
            return np.full(len(outputs), target_schema.index(target))
        if len(target_schema.classes) > 2:
            return target_schema.choose(outputs)
        return np.full(len(outputs), target_schema.positive_index if target_schema.classes else 0)

    def by_part(self, amounts: Floats) -> dict[str, float] | list[list[float]]:
        if self._schema.image:
            return list(amounts.reshape(self._schema.part_shape).tolist())
        names = [column.name for column in self._schema.columns]
        return dict(zip(names, amounts.tolist(), strict=True))

    @cached_property
    def baseline(self) -> Floats:
        """(outputs,): the mean over the training rows, or else the typical row's output."""
        if self.method == "wavelet":
            start = self._fixed_values[:, self._trees.roots].sum(axis=1)
        else:
            start = contrast(self._target_schema, self._permutations.start)
        return np.asarray(start + self._link.offset + self._typical_exposure)

    def _explain(
        self, values: Floats, routing: Routing, targets: Ints, top: int
    ) -> Iterator[ForestExplanation]:
        classes, link = self._target_schema.classes, self._link
        reach = reach_of(self._trees, routing.gates)
        attributions = self._attribute(values, routing, reach, targets)
        own = contrast(self._target_schema, routing.raw)[np.arange(len(values)), targets]
        outputs = own + link.offset[targets] + link.log_exposure(values)
        chosen = self._target_schema.choose(routing.outputs) if classes else None
        predictions = Answers(routing.outputs, classes, chosen).listed()
        picked = np.arange(len(values)), targets
        if (intervals := self._graphs.intervals(values, routing.outputs)) is not None:
            intervals = intervals.reshape(len(values), -1, 2)[picked]
        shifts, answers = np.zeros(len(values)), routing.outputs[picked]
        explained = Explained(targets, outputs, shifts, answers, predictions, intervals)
        summaries = self._summary and self._summary(values, explained, classes)
        for row, routed in enumerate(self._rows(values, routing, reach, targets)):
            at = int(targets[row])
            output, baseline = float(outputs[row]), float(self.baseline[at])
            yield ForestExplanation(
                prediction=predictions[row],
                target=(classes or self._target_schema.targets)[at],
                probability=float(routing.outputs[row, at]) if classes else None,
                reasons=[],
                summary=summaries[row] if summaries else None,
                method=self.method,
                scale=link.scale,
                output=output,
                baseline=baseline,
                baseline_answer=self._baseline_answers[at],
                remainder=output - baseline - float(attributions[row].sum(dtype=float)),
                lesson_shift=0.0,
                attributions=self.by_part(attributions[row]),
                paths=routed.paths(top, output),
                wavelets=routed.largest_terms(top),
            )

    def _routed(
        self, values: Floats, target: Label | None
    ) -> Iterator[tuple[slice, Routing, Ints]]:
        if target is not None:
            self._target_schema.index(target)  # an unknown one is refused even with no rows
        for rows in self._graphs.chunks(len(values)):
            routing = self._graphs.route(values[rows])
            yield rows, routing, self.targets(routing.outputs, target)

    def _attribute(self, values: Floats, routing: Routing, reach: Floats, targets: Ints) -> Floats:
        """(rows, parts)."""
        if self._linear and self.method == "wavelet":
            found = self._linear.attribute(routing, reach, self._fixed_gaps, targets)
        else:
            credits = np.stack([self._permutations.attribute(row) for row in values])
            found = contrast(self._target_schema, credits)[np.arange(len(values)), :, targets]
        if self._link.exposure:
            part = self._schema.parts[self._link.slot]
            found[:, part] += self._link.log_exposure(values) - self._typical_exposure
        return found

    def _rows(
        self, values: Floats, routing: Routing, reach: Floats, targets: Ints
    ) -> Iterator[_RoutedRow]:
        trees = self._trees
        if self._graphs.constant_leaves:
            nodes = self._fixed_values[targets]
        else:
            leaves = contrast(self._target_schema, self._graphs.leaves(routing))
            leaves = leaves[np.arange(len(values)), :, targets, None]
            nodes = node_values(trees, leaves, self._share[None])[:, :, 0]
        terms = flow_deviations(reach, routing.gates, self._share) * child_differences(trees, nodes)
        for row, own in enumerate(values):
            if self._linear:
                pushes = partial(self._linear.pushes, routing.features[row])
            else:
                pushes = partial(self._permutations.pushes, own)
            gates = routing.gates[row]
            yield _RoutedRow(
                trees, self._schema, own, gates, reach[row], terms[row], nodes[row], pushes
            )

    @cached_property
    def _baseline_answers(self) -> list[float]:
        if count := len(self._target_schema.classes):
            logits = self.baseline * (count - 1) / count  # which undoes the contrast
            return list(np.exp(logits - np.logaddexp.reduce(logits)).tolist())
        return list(self._link.values_of(self.baseline).tolist())

    @cached_property
    def _typical_exposure(self) -> float:
        return float(self._link.log_exposure(self._schema.typical()[None])[0])

    @cached_property
    def _fixed_values(self) -> Floats:
        """(outputs, nodes) averaged node values, where the leaves are constant."""
        leaves = contrast(self._target_schema, self._bundle.arrays["leaves"])
        return np.ascontiguousarray(node_values(self._trees, leaves[None], self._share[None])[0].T)

    @cached_property
    def _fixed_gaps(self) -> Floats:
        return np.ascontiguousarray(
            child_differences(self._trees, self._fixed_values), dtype=np.float32
        )

    @cached_property
    def _permutations(self) -> Permutations:
        return Permutations(self._schema, self._graphs)


_SURE = 1e-6
_LEAST = 1e-30
_SLIGHT = 0.05
_TAUGHT = " Lessons have moved this answer since training, and the tree does not show them."


def explain_taught(
    explain: Callable[[Floats, Label | None], list[ForestExplanation]],
    state: State,
    scale: Scale,
    values: Floats,
    target: Label | None,
    corrected: Corrected,
) -> list[ForestExplanation]:
    """The trained explanations, with the answers as taught and the difference in `remainder`."""
    target_schema, answers = state.target_schema, corrected.answers
    if target is not None:
        targets = np.full(len(values), target_schema.index(target))
    elif answers.chosen is not None and len(target_schema.classes) != 2:
        targets = np.asarray(answers.chosen)
    else:
        targets = np.full(len(values), target_schema.positive_index if target_schema.classes else 0)
    names, trained = target_schema.classes or target_schema.targets, state.trained.classes
    fold = state.fold(trained) if trained else np.arange(len(names))
    predictions, votes, explained = answers.listed(), corrected.votes is not None, {}
    for at in np.unique(targets).tolist():
        rows, sources = np.flatnonzero(targets == at), np.flatnonzero(fold == at)
        source = (trained or names)[sources[0]] if len(sources) else None
        before, after = corrected.trained[rows, at], answers.outputs[rows, at]
        for row, each, *pair in zip(
            rows, explain(values[rows], source), before, after, strict=True
        ):
            if source is None:
                each = _of_a_new_class(each)
                pair[0] = 0.5
            elif trained:
                pair[0] = each["probability"]  # of this class alone, before any merging
            shift = _linked(float(pair[1]), scale) - _linked(float(pair[0]), scale)
            if abs(shift) > 1 and len(trained) == 2:  # `_linked` clips, and `output` does not
                shift = _linked(float(pair[1]), scale) - each["output"]
            each["prediction"], each["target"] = predictions[row], names[at]
            each["probability"] = float(pair[1]) if trained else None
            each["output"] += shift
            each["remainder"] += shift
            each["lesson_shift"] = shift
            if summary := each["summary"]:
                said = state.called(summary["prediction"]) if trained else summary["prediction"]
                moved = abs(shift) > _SLIGHT * abs(each["output"] - each["baseline"])
                summary["prediction"] = said
                summary["remainder"] += shift
                summary["agrees"] &= not trained or said == predictions[row]
                summary["note"] += _TAUGHT * bool(moved and votes)
            explained[int(row)] = each
    return [explained[row] for row in range(len(values))]


def _of_a_new_class(explanation: ForestExplanation) -> ForestExplanation:
    """The trees know nothing of it, so all of its output is the lessons'."""
    parts = explanation["attributions"]
    nothing = (
        dict.fromkeys(parts, 0.0) if isinstance(parts, dict) else np.zeros_like(parts).tolist()
    )
    explanation.update({"output": 0.0, "baseline": 0.0, "remainder": 0.0, "attributions": nothing})
    explanation.update({"baseline_answer": 0.5, "summary": None, "paths": [], "wavelets": []})
    return explanation


def _linked(answer: float, scale: Scale) -> float:
    if scale == "log-odds":
        answer = min(max(answer, _SURE), 1 - _SURE)
        return float(np.log(answer / (1 - answer)))
    return float(np.log(max(answer, _LEAST))) if scale == "log" else answer
