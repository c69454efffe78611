"""Explains a forest as it was trained, with its classes' trained names."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.forest.attribution import LinearGates
from softwood.forest.explaining.paths import RoutedRow
from softwood.forest.explanations import ForestExplanation, Method
from softwood.forest.graphs import ForestGraphs, Routing
from softwood.forest.permutation import Permutations
from softwood.forest.wavelets import contrast, gaps, node_values, reach_of, swings
from softwood.labels import Label
from softwood.summary.paths import SummaryPaths, answer_of
from softwood.summary.tree import SummaryTree


class Explainer:
    def __init__(
        self, bundle: Bundle, graphs: ForestGraphs, sources: Ints, summary: SummaryTree | None
    ) -> None:
        """`sources`, (features,), gives the part that each feature comes from."""
        self._bundle, self._schema, self._outcome = bundle, bundle.schema, bundle.outcome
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
        outcome = self._outcome
        if target is not None:
            return np.full(len(outputs), outcome.index(target))
        if len(outcome.classes) > 2:
            return outcome.choose(outputs)
        return np.full(len(outputs), outcome.positive_index if outcome.classes else 0)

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
            start = contrast(self._outcome, self._permutations.start)
        return np.asarray(start + self._link.offset + self._typical_exposure)

    def _explain(
        self, values: Floats, routing: Routing, targets: Ints, top: int
    ) -> Iterator[ForestExplanation]:
        classes, link, reach = (
            self._outcome.classes,
            self._link,
            reach_of(self._trees, routing.gates),
        )
        attributions = self._attribute(values, routing, reach, targets)
        own = contrast(self._outcome, routing.raw)[np.arange(len(values)), targets]
        outputs = own + link.offset[targets] + link.log_exposure(values)
        chosen = self._outcome.choose(routing.outputs) if classes else None
        predictions = Answers(routing.outputs, classes, chosen).listed()
        summaries = self._summary and self._summary(values, targets, own, chosen)
        for row, routed in enumerate(self._rows(values, routing, reach, targets)):
            at = int(targets[row])
            output, baseline = float(outputs[row]), float(self.baseline[at])
            yield ForestExplanation(
                prediction=predictions[row],
                target=(classes or self._outcome.targets)[at],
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
            self._outcome.index(target)  # an unknown one is refused even with no rows
        for rows in self._graphs.chunks(len(values)):
            routing = self._graphs.route(values[rows])
            yield rows, routing, self.targets(routing.outputs, target)

    def _attribute(self, values: Floats, routing: Routing, reach: Floats, targets: Ints) -> Floats:
        """(rows, parts)."""
        if self._linear and self.method == "wavelet":
            found = self._linear.attribute(routing, reach, self._fixed_gaps, targets)
        else:
            credits = np.stack([self._permutations.attribute(row) for row in values])
            found = contrast(self._outcome, credits)[np.arange(len(values)), :, targets]
        if self._link.exposure:
            part = self._schema.parts[self._link.slot]
            found[:, part] += self._link.log_exposure(values) - self._typical_exposure
        return found

    def _rows(
        self, values: Floats, routing: Routing, reach: Floats, targets: Ints
    ) -> Iterator[RoutedRow]:
        trees = self._trees
        if self._graphs.constant_leaves:
            nodes = self._fixed_values[targets]
        else:
            leaves = contrast(self._outcome, self._graphs.leaves(routing))
            leaves = leaves[np.arange(len(values)), :, targets, None]
            nodes = node_values(trees, leaves, self._share[None])[:, :, 0]
        terms = swings(reach, routing.gates, self._share) * gaps(trees, nodes)
        for row, own in enumerate(values):
            if self._linear:
                pushes = partial(self._linear.pushes, routing.features[row])
            else:
                pushes = partial(self._permutations.pushes, own)
            gates = routing.gates[row]
            yield RoutedRow(
                trees, self._schema, own, gates, reach[row], terms[row], nodes[row], pushes
            )

    @cached_property
    def _baseline_answers(self) -> list[float]:
        if count := len(self._outcome.classes):
            logits = self.baseline * (count - 1) / count  # which undoes the contrast
            return list(np.exp(logits - np.logaddexp.reduce(logits)).tolist())
        return [answer_of(each, self._link) for each in self.baseline.tolist()]

    @cached_property
    def _typical_exposure(self) -> float:
        return float(self._link.log_exposure(self._schema.typical()[None])[0])

    @cached_property
    def _fixed_values(self) -> Floats:
        """(outputs, nodes) averaged node values, where the leaves are constant."""
        leaves = contrast(self._outcome, self._bundle.arrays["leaves"])
        return np.ascontiguousarray(node_values(self._trees, leaves[None], self._share[None])[0].T)

    @cached_property
    def _fixed_gaps(self) -> Floats:
        return np.ascontiguousarray(gaps(self._trees, self._fixed_values), dtype=np.float32)

    @cached_property
    def _permutations(self) -> Permutations:
        return Permutations(self._schema, self._graphs)
