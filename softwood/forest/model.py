"""A trained soft forest."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.errors import SettingError, SoftwoodError, quoted
from softwood.forest.attribution import LinearGates, part_count
from softwood.forest.explanations import ForestExplanation, Journey, Method, named_part
from softwood.forest.graphs import ForestGraphs, Routing
from softwood.forest.lessons import explain_taught, unprepared_memory
from softwood.forest.permutation import Permutations
from softwood.forest.text import in_words
from softwood.forest.wavelets import (
    Wavelets,
    contrast,
    decompose,
    gaps,
    node_values,
    reach_of,
    swings,
)
from softwood.labels import Label
from softwood.lessons.answering import Verdict
from softwood.lessons.learner import Observed
from softwood.lessons.memory import Memory
from softwood.model import Model


class ForestModel(Model):
    def __init__(self, bundle: Bundle, threads: int) -> None:
        super().__init__(bundle, threads)
        self.graphs = ForestGraphs(bundle, self.encoder, threads)
        self.trees = self.graphs.trees
        self._share = bundle.arrays["share"]
        linear = "gate_weights" in bundle.arrays
        self._linear = LinearGates(bundle, self.encoder.sources) if linear else None
        self.method: Method = "wavelet" if linear and self.graphs.constant_leaves else "permutation"
        self._least = 0.0 if self.graphs.link.scale == "log" else -np.inf
        self._open_lessons(Memory.read(bundle) or unprepared_memory(bundle, self.encoder.width))

    @property
    def nodes(self) -> int:
        return self.trees.nodes

    def observe(self, values: Floats) -> Observed:
        routing = self.graphs.route(values)
        layers = [routing.features, routing.gates]
        return Observed(self._answers(routing.outputs, values), layers, np.empty((len(values), 0)))

    def _trained_answers(self, values: Floats) -> Answers:
        return self._answers(self.graphs.run(values), values)

    def staged(self, values: Floats) -> Callable[[], Answers]:
        if not self.state.as_trained:
            return super().staged(values)
        run = self.graphs.staged(values)
        return lambda: self._answers(run(), values)

    def attributions(self, rows: Any, target: Label | None = None) -> Floats:
        """Each column's share of the trained output, (rows, columns) or (rows, H, W)."""
        return self.attribute_values(self.schema.parse(rows), target)

    def attribute_values(self, values: Floats, target: Label | None) -> Floats:
        attributions = np.empty((len(values), part_count(self.bundle)), dtype=np.float32)
        for rows, routing, targets in self._routed(values, target):
            reach = reach_of(self.trees, routing.gates)
            attributions[rows] = self._attribute(values[rows], routing, reach, targets)
        return attributions.reshape(len(values), *self._part_shape)

    def _explain(
        self, values: Floats, target: Label | None, top: int, verdict: Verdict | None
    ) -> list[ForestExplanation]:
        if verdict is None:
            return self._explain_trained(values, target, top)
        explain = partial(self._explain_trained, top=top)
        return explain_taught(explain, self.state, self.graphs.link.scale, values, target, verdict)

    def _explain_trained(
        self, values: Floats, target: Label | None, top: int
    ) -> list[ForestExplanation]:
        names = self.bundle.outcome.classes or self.bundle.outcome.targets
        explanations = []
        for rows, routing, targets in self._routed(values, target):
            reach = reach_of(self.trees, routing.gates)
            attributions = self._attribute(values[rows], routing, reach, targets)
            outputs = contrast(self.bundle.outcome, routing.raw)
            predictions = self._answers(routing.outputs, values[rows]).listed()
            journeys = self._journeys(values[rows], routing, reach, targets)
            for row, (at, journey) in enumerate(zip(targets.tolist(), journeys, strict=True)):
                output, baseline = float(outputs[row, at]), float(self._baseline[at])
                explanations.append(
                    ForestExplanation(
                        prediction=predictions[row],
                        target=names[at],
                        probability=float(routing.outputs[row, at])
                        if self.bundle.outcome.classes
                        else None,
                        method=self.method,
                        output=output,
                        baseline=baseline,
                        remainder=output - baseline - float(attributions[row].sum(dtype=float)),
                        lesson_shift=0.0,
                        attributions=self._by_part(attributions[row]),
                        paths=journey.paths(top),
                        wavelets=journey.largest_terms(top),
                    )
                )
        return explanations

    def explanation_text(self, explanation: Any, values: Floats) -> str:
        return in_words(explanation, self.schema, values)

    def wavelets(self, rows: Any, kind: Literal["averaged", "pointwise"] = "averaged") -> Wavelets:
        if kind not in ("averaged", "pointwise"):
            raise SettingError(f"kind must be 'averaged' or 'pointwise', not {quoted(kind)}")
        routing = self.graphs.route(self.schema.parse(rows))
        share = self._share[None] if kind == "averaged" else routing.gates
        return decompose(self.trees, routing.gates, self.graphs.leaves(routing), share)

    def to_shap(self, rows: Any, target: Label | None = None) -> Any:
        try:
            import shap
        except ImportError:
            raise SoftwoodError("to_shap needs the shap package: pip install shap") from None
        values = self.schema.parse(rows)
        attributions = self.attribute_values(values, target).astype(np.float64)
        baselines = self._baseline[self._targets(self.graphs.run(values), target)]
        if image := self.schema.image:
            return shap.Explanation(attributions, baselines, values.reshape(-1, *image.shape))
        parts = range(self.schema.width)
        shown = [[named_part(self.schema, row, part)[1] for part in parts] for row in values]
        return shap.Explanation(
            attributions,
            baselines,
            values,
            display_data=np.array(shown, dtype=object),
            feature_names=self.columns,
        )

    def importance(self) -> dict[str, Any]:
        importance = self._by_part(self.bundle.arrays["column_importance"])
        if isinstance(importance, dict):
            importance = dict(sorted(importance.items(), key=lambda each: -each[1]))
        return {"importance": importance, "smoothness": self.bundle.details.get("smoothness")}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "trees": len(self.trees.roots), "method": self.method}

    def _answers(self, outputs: Floats, values: Floats) -> Answers:
        outcome = self.bundle.outcome
        chosen = outcome.choose(outputs) if outcome.classes else None
        return Answers(
            outputs, outcome.classes, chosen, None, self.graphs.intervals(values, outputs)
        )

    def _targets(self, outputs: Floats, target: Label | None) -> Ints:
        """(rows,) positions of the class or target that each row's explanation is about."""
        if target is not None:
            return np.full(len(outputs), self.bundle.outcome.index(target))
        if len(self.bundle.outcome.classes) > 2:
            return self.bundle.outcome.choose(outputs)
        return np.full(
            len(outputs), self.bundle.outcome.positive_index if self.bundle.outcome.classes else 0
        )

    def _routed(
        self, values: Floats, target: Label | None
    ) -> Iterator[tuple[slice, Routing, Ints]]:
        if target is not None:
            self.bundle.outcome.index(target)  # an unknown one is refused even with no rows
        for rows in self.graphs.chunks(len(values)):
            routing = self.graphs.route(values[rows])
            yield rows, routing, self._targets(routing.outputs, target)

    def _attribute(self, values: Floats, routing: Routing, reach: Floats, targets: Ints) -> Floats:
        """(rows, parts)."""
        if self._linear and self.method == "wavelet":
            return self._linear.attribute(routing, reach, self._fixed_gaps, targets)
        credits = np.stack([self._permutations.attribute(row) for row in values])
        return contrast(self.bundle.outcome, credits)[np.arange(len(values)), :, targets]

    def _journeys(
        self, values: Floats, routing: Routing, reach: Floats, targets: Ints
    ) -> Iterator[Journey]:
        trees = self.trees
        if self.graphs.constant_leaves:
            nodes = self._fixed_values[targets]
        else:
            leaves = contrast(self.bundle.outcome, self.graphs.leaves(routing))
            leaves = leaves[np.arange(len(values)), :, targets, None]
            nodes = node_values(trees, leaves, self._share[None])[:, :, 0]
        terms = swings(reach, routing.gates, self._share) * gaps(trees, nodes)
        for row, own in enumerate(values):
            if self._linear:
                pushes = partial(self._linear.pushes, routing.features[row])
            else:
                pushes = partial(self._permutations.pushes, own)
            gates, leaves = routing.gates[row], nodes[row, trees.gates :]
            yield Journey(trees, self.schema, own, gates, reach[row], terms[row], leaves, pushes)

    def _by_part(self, amounts: Floats) -> dict[str, float] | list[list[float]]:
        if self.schema.image:
            return list(amounts.reshape(self._part_shape).tolist())
        return dict(zip(self.columns, amounts.tolist(), strict=True))

    @property
    def _part_shape(self) -> tuple[int, ...]:
        return self.schema.image.shape[:2] if self.schema.image else (self.schema.width,)

    @cached_property
    def _fixed_values(self) -> Floats:
        """(outputs, nodes) averaged node values, where the leaves are constant."""
        leaves = contrast(self.bundle.outcome, self.bundle.arrays["leaves"])
        return np.ascontiguousarray(node_values(self.trees, leaves[None], self._share[None])[0].T)

    @cached_property
    def _fixed_gaps(self) -> Floats:
        return np.ascontiguousarray(gaps(self.trees, self._fixed_values), dtype=np.float32)

    @cached_property
    def _baseline(self) -> Floats:
        """(outputs,): the mean over the training rows, or else the typical row's output."""
        if self.method == "wavelet":
            return np.asarray(self._fixed_values[:, self.trees.roots].sum(axis=1))
        return contrast(self.bundle.outcome, self._permutations.start)

    @cached_property
    def _permutations(self) -> Permutations:
        return Permutations(self.schema, self.graphs)
