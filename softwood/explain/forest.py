"""A forest's explanation of a row: its attributions, the shift from lessons, and its reasons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NotRequired, cast

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.data.cells import Cell
from softwood.display import abridged, cell_text, number, percent, plain
from softwood.explain.attribution import LinearGates, Permutations, largest
from softwood.explain.counterfactuals import Counterfactual
from softwood.explain.examples import Lesson, Similar
from softwood.explain.routes import Path, Routed, Routes, Term
from softwood.explain.summary import Explained, SummaryPath, SummaryPaths
from softwood.explain.words import Words
from softwood.forest.graphs import ForestGraphs, Routing, Scale
from softwood.forest.summary import SummaryTree
from softwood.forest.wavelets import (
    child_differences,
    contrast,
    flow_deviations,
    node_values,
    reach_of,
)
from softwood.labels import Label, TargetSchema
from softwood.schema import UNSEEN_TEXT, Schema

Method = Literal["wavelet", "permutation"]

_SURE = 1e-6  # a float32 probability nearer than this to 1 has lost its log-odds
_LEAST = 1e-30
MOST_REASONS = 4
_LEAST_SHARE = 0.1  # of the largest amount
_UNUSUAL = 0.4  # standard deviations from the median, for a number to be called low or high
_LESSONS = "What was taught since training"


class ForestExplanation(TypedDict):
    """`baseline`, the attributions and `remainder` add up to `output`."""

    prediction: Label | list[float]
    target: Label
    """The class or target that is explained: the predicted one, or of two classes the positive."""
    probability: float | None
    """Of `target`; null for regression."""
    interval: NotRequired[list[float]]
    """The bounds on `target`, if the forest has intervals."""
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
    """The baseline as a probability or a value. It is 0 for a class that was only taught."""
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
    """Only with `change`: the least change found that gives another class or `goal`, or null."""


class Explainer:
    """Splits a forest's trained output into parts. Lessons are one more part."""

    def __init__(
        self, bundle: Bundle, graphs: ForestGraphs, sources: Ints, summary: SummaryTree | None
    ) -> None:
        """`sources`, (features,), gives the part that each feature comes from."""
        self._bundle, self._schema = bundle, bundle.schema
        self._target_schema = bundle.target_schema
        self._graphs, self._trees, self._link = graphs, graphs.trees, graphs.link
        self._share = bundle.arrays["share"]
        self._summary = summary and SummaryPaths(summary, bundle)
        self._routes = Routes(bundle, graphs, len(sources))
        self._reasons = Reasons(bundle.schema, self._target_schema.targets[0], self._link.scale)
        linear = "gate_weights" in bundle.arrays
        self._linear = LinearGates(bundle, sources) if linear else None
        self.method: Method = "wavelet" if linear and graphs.constant_leaves else "permutation"

    def attribute(self, values: Floats, target: Label | None) -> Floats:
        """(rows, columns) or (rows, H, W)."""
        attributions = np.empty((len(values), *self._schema.part_shape), dtype=np.float32)
        if target is not None:
            self._target_schema.index(target)  # an unknown one is refused even with no rows
        for rows in self._graphs.chunks(len(values)):
            routing = self._graphs.route(values[rows])
            targets = targets_of(self._target_schema, routing.outputs, target)
            reach = reach_of(self._trees, routing.gates)
            found = self._attribute(values[rows], routing, reach, targets)
            attributions[rows] = found.reshape(-1, *self._schema.part_shape)
        return attributions

    def explain(
        self,
        values: Floats,
        target: Label | None,
        top: int,
        answers: Answers | None = None,
        names: Sequence[Label] = (),
    ) -> list[ForestExplanation]:
        """Why the rows get the trained answers, or else these `answers`, which lessons moved.

        `names` are what `answers` call the classes that the forest was trained on.
        """
        found, names = [], names or self._target_schema.classes
        for rows in self._graphs.chunks(len(values)):
            routing = self._graphs.route(some := values[rows])
            given = answers[rows] if answers else self._graphs.answers(routing.outputs, some)
            found += self._explain(some, routing, given, names, target, top)
        return found

    def by_part(self, amounts: Floats) -> dict[str, float] | list[list[float]]:
        if self._schema.image:
            return list(amounts.reshape(self._schema.part_shape).tolist())
        return dict(zip(self._schema.part_names, amounts.tolist(), strict=True))

    @cached_property
    def baseline(self) -> Floats:
        """(outputs,): the mean over the training rows, or else the typical row's output."""
        if self.method == "wavelet":
            start = self._fixed_values[:, self._trees.roots].sum(axis=1)
        else:
            start = contrast(self._target_schema, self._permutations.start)
        return np.asarray(start + self._link.offset + self._typical_exposure)

    def _explain(
        self,
        values: Floats,
        routing: Routing,
        answers: Answers,
        names: Sequence[Label],
        target: Label | None,
        top: int,
    ) -> list[ForestExplanation]:
        labels, explained = self._explained(values, routing, answers, names, target)
        known, targets = explained.targets >= 0, explained.targets.clip(0)
        reach, cells = reach_of(self._trees, routing.gates), self._schema.part_cells(values)
        attributions = self._attribute(values, routing, reach, targets)
        attributions[~known] = 0
        baselines = self.baseline[targets] * known
        remainders = explained.outputs - baselines - attributions.sum(axis=1, dtype=np.float64)
        routed = self._in_trees(values, cells, routing, reach, targets)
        nulls = [None] * len(values)
        columns: dict[str, Any] = {
            "prediction": explained.predictions,
            "target": labels,
            "probability": explained.answers.tolist() if names else nulls,
            "interval": None if explained.intervals is None else explained.intervals.tolist(),
            "reasons": self._reasons(values, cells, attributions, explained, labels),
            "summary": self._summary(values, explained, names) if self._summary else nulls,
            "method": [self.method] * len(values),
            "scale": [self._link.scale] * len(values),
            "output": explained.outputs.tolist(),
            "baseline": baselines.tolist(),
            "baseline_answer": (self._baseline_answers[targets] * known).tolist(),
            "remainder": remainders.tolist(),
            "lesson_shift": explained.shifts.tolist(),
            "attributions": map(self.by_part, attributions),
            "paths": self._routes.paths(routed, explained.outputs - explained.shifts, top),
            "wavelets": self._routes.largest_terms(routed, top),
        }
        columns = {key: each for key, each in columns.items() if each is not None}
        found = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        for row in np.flatnonzero(~known):  # the trees know nothing of a class that was only taught
            found[row] |= {"summary": None, "paths": [], "wavelets": []}
        return cast(list[ForestExplanation], found)

    def _explained(
        self,
        values: Floats,
        routing: Routing,
        answers: Answers,
        names: Sequence[Label],
        target: Label | None,
    ) -> tuple[list[Label], Explained]:
        """The class or target that each row's explanation is about, and its figures."""
        trained, link, rows = self._target_schema, self._link, np.arange(len(values))
        positive = names[trained.positive_index] if len(names) == 2 else None
        present = replace(trained, classes=answers.classes)
        present = replace(present, positive=positive if positive in answers.classes else None)
        asked = targets_of(present, answers.outputs, target, answers.chosen)
        labels, known = present.classes or present.targets, list(names or trained.targets)
        targets = np.array([known.index(each) if each in known else -1 for each in labels])[asked]

        outputs = contrast(trained, routing.raw)[rows, targets] + link.offset[targets]
        outputs = np.where(targets < 0, 0.0, outputs + link.log_exposure(values))
        before, after = routing.outputs[rows, targets], answers.outputs[rows, asked]
        if link.scale == "log":  # or rounding would print two answers for one row
            outputs = np.where(before > 0, _linked(before, "log"), outputs)
        # Of two classes the output is the log-odds itself, and has not been rounded to certainty.
        start = _linked(before, link.scale) if len(names) > 2 else outputs
        shifts = _linked(after, link.scale) - np.where(targets < 0, 0.0, start)
        unmoved = np.isclose(before, after, 1e-6, 1e-8) if names else before == after
        shifts[unmoved & (targets >= 0)] = 0
        if (intervals := answers.intervals) is not None:
            intervals = intervals.reshape(len(values), -1, 2)[rows, asked]
        explained = Explained(targets, outputs + shifts, shifts, after, answers.listed(), intervals)
        return [labels[at] for at in asked.tolist()], explained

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

    def _in_trees(
        self,
        values: Floats,
        cells: list[list[Cell]],
        routing: Routing,
        reach: Floats,
        targets: Ints,
    ) -> Routed:
        if self._graphs.constant_leaves:
            nodes, gaps, own = self._fixed_values, self._fixed_gaps, targets
        else:
            leaves = contrast(self._target_schema, self._graphs.leaves(routing.features))
            leaves = leaves[np.arange(len(values)), :, targets, None]
            nodes = node_values(self._trees, leaves, self._share[None])[:, :, 0]
            gaps, own = child_differences(self._trees, nodes), np.arange(len(values))
        terms = flow_deviations(reach, routing.gates, self._share.astype(np.float32))
        terms *= gaps[own]

        def pushes(rows: Ints, gates: Ints) -> Floats:
            if self._linear:
                return self._linear.pushes(routing.features[rows], gates)
            pushes = self._permutations.pushes
            return np.concatenate([pushes(values[at], gates[rows == at]) for at in np.unique(rows)])

        own = own[:, None]
        return Routed(cells, routing.gates, reach, terms, lambda at: nodes[own, at], pushes)

    @cached_property
    def _baseline_answers(self) -> Floats:
        if count := len(self._target_schema.classes):
            logits = self.baseline * (count - 1) / count  # which undoes the contrast
            return np.asarray(np.exp(logits - np.logaddexp.reduce(logits)))
        return self._link.values_of(self.baseline)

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
        gaps = child_differences(self._trees, self._fixed_values)
        return np.ascontiguousarray(gaps, np.float32)

    @cached_property
    def _permutations(self) -> Permutations:
        return Permutations(self._schema, self._graphs)


def targets_of(
    target_schema: TargetSchema, outputs: Floats, target: Label | None, chosen: Ints | None = None
) -> Ints:
    """(rows,) positions of the class or target that each row's explanation is about."""
    if target is not None:
        return np.full(len(outputs), target_schema.index(target))
    if len(target_schema.classes) in (0, 2):
        return np.full(len(outputs), target_schema.positive_index if target_schema.classes else 0)
    return target_schema.choose(outputs) if chosen is None else chosen


def _linked(answers: Floats, scale: Scale) -> Floats:
    """Probabilities or values on the scale that explanations add up on."""
    answers = answers.astype(np.float64)
    if scale == "log-odds":
        answers = answers.clip(_SURE, 1 - _SURE)
        return np.log(answers / (1 - answers))
    return np.log(answers.clip(_LEAST)) if scale == "log" else answers


class Reasons:
    """The largest attributions as sentences, each tied to the answer that was given."""

    def __init__(self, schema: Schema, target: str, scale: Scale) -> None:
        """`target` is the name of the column that holds the classes, if there are any."""
        self._schema, self._target, self._scale = schema, target, scale
        self._names = list(map(plain, schema.part_names))
        self._usual = [
            _usual_range(each.column) if each.column.type == "number" else None
            for each in schema.codecs
        ]

    def __call__(
        self,
        values: Floats,
        cells: list[list[Cell]],
        attributions: Floats,
        explained: Explained,
        targets: Sequence[Label],
    ) -> list[list[str]]:
        """`targets` are the rows' classes or targets. Lessons count as one more column."""
        amounts = np.column_stack([attributions, explained.shifts])
        parts = largest(np.abs(amounts), MOST_REASONS)
        amounts = np.take_along_axis(amounts, parts, axis=1)
        counts = (np.abs(amounts) > _LEAST_SHARE * np.abs(amounts[:, :1])).sum(axis=1)
        answers, others = self._figures(explained, amounts)
        shown = percent if self._scale == "log-odds" else number
        subjects = {each: self._subject(each) for each in set(targets)}
        found = []
        arrays = (each.tolist() for each in (counts, answers, parts, amounts > 0, others))
        for row, target, count, answer, *listed in zip(cells, targets, *arrays, strict=True):
            given, subject = shown(answer), subjects[target]
            reasons: list[str] = []
            for _, part, raises, other in zip(range(count), *listed, strict=False):
                cause = self._cause(part, row[part]) if part < len(row) else _LESSONS
                if self._scale == "value":
                    size = f" (by {number(other)}; the answer is {given})"
                elif (without := shown(other)) != given:
                    size = f" ({given}, against {without} without it)"
                else:
                    size = ""
                most = "" if reasons else " most"
                reasons.append(f"{cause} {'raises' if raises else 'lowers'} {subject}{most}{size}.")
            found.append(reasons)
        for row in np.flatnonzero(explained.targets < 0).tolist():
            found[row] = [f"{_LESSONS} is the only reason: training never saw this class."]
        gaps = np.isnan(values[:, list(self._schema.stand_ins)])
        for row in np.flatnonzero(gaps.any(axis=1)).tolist():
            found[row][MOST_REASONS - 1 :] = [self._unexpected_gaps(gaps[row])]
        return found

    def _figures(self, explained: Explained, amounts: Floats) -> tuple[Floats, Floats]:
        """The answers, and beside each of (rows, reasons) amounts the answer without it.

        On the scale of values, it is the size of the amount instead.
        """
        if self._scale == "value":
            return explained.outputs, np.abs(amounts)
        if self._scale == "log":
            return explained.answers, np.exp((explained.outputs[:, None] - amounts).clip(max=700))
        sure = explained.answers.astype(np.float64).clip(1e-12, 1 - 1e-7)
        odds = np.log(sure / (1 - sure))[:, None] - amounts
        return sure, 1 / (1 + np.exp(-odds.clip(-30, 30)))

    def _unexpected_gaps(self, gaps: Array) -> str:
        """Such a gap counts as an average value, so its attribution hides how much it matters."""
        parts = self._schema.parts[list(self._schema.stand_ins)][gaps]
        names = abridged([self._names[part] for part in parts], 5)
        said = (
            "are missing, as they never were" if parts[1:].size else "is missing, as it never was"
        )
        return f"{names} {said} in training: the answer may be far off."

    def _cause(self, part: int, cell: Cell) -> str:
        name, at = self._names[part], 0 if self._schema.image else part
        if cell is None:
            return f"{name} is missing: this"
        if (codec := self._schema.codecs[at]).encoded:
            said = "The text" if name.casefold() == "text" else f"What {name} says"
            return "The photo" if codec.bare else said
        if cell is UNSEEN_TEXT:
            return f"{name} is a category that training never saw: this"
        usual = self._usual[at]
        if usual and isinstance(cell, int | float) and not usual[0] <= cell <= usual[1]:
            return f"{name} is {'high' if cell > usual[1] else 'low'} ({plain(cell)}): this"
        return f"{name} is {cell_text(cell)}: this"

    def _subject(self, target: Label) -> str:
        if self._scale != "log-odds":
            return plain(target)
        if isinstance(target, str):
            return f"the chance of {plain(target)}"
        return f"the chance that {plain(self._target)} is {cell_text(target)}"


def _usual_range(column: Column) -> tuple[float, float] | None:
    encoding = column.encoding
    if not encoding.ramps or encoding.scale[0] == 1:  # it has two values, and is not standardised
        return None
    low, high = encoding.ramps[0]
    margin = _UNUSUAL * (high - low) / encoding.scale[0]
    return column.typical - margin, column.typical + margin
