"""A trained soft forest."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.data.encoding import Encoder
from softwood.display import Section
from softwood.engine import Observed
from softwood.errors import SoftwoodError, UnsupportedError
from softwood.explain.examples import Comparable, comparable, similar_rows
from softwood.explain.forest import Explainer, ForestExplanation, targets_of
from softwood.explain.text import forest_in_words
from softwood.forest.graphs import ForestGraphs
from softwood.forest.summary import Gate, SummaryTree, is_distilled
from softwood.forest.wavelets import Wavelets, decompose
from softwood.labels import Label
from softwood.lessons.answering import Corrected
from softwood.lessons.memory import Memory, untuned_rule
from softwood.lessons.records import Space
from softwood.lessons.voting import NEARLY_SAME
from softwood.model import TOP, Model
from softwood.schema import Schema


class DecisionEncoder(Encoder):
    """A distilled model's features: the usual ones, for lessons, and then 0 or 1 for each gate.

    The conditions are worked out in float64 on the values themselves, so that the printed rules
    hold exactly. The graph's own arithmetic, in float32 on clipped features, would blur them.
    """

    def __init__(self, schema: Schema, gates: Sequence[Gate]) -> None:
        self._usual, self._gates = Encoder(schema), gates
        self.sources, self.width = self._usual.sources, self._usual.width + len(gates)

    def __call__(self, values: Floats) -> Floats:
        decisions = [gate.opens(values) for gate in self._gates]
        return np.column_stack([self._usual(values), *decisions]).astype(np.float32, copy=False)


def with_decisions(encoder: Encoder, bundle: Bundle) -> Encoder:
    """The encoder that this forest's graph needs."""
    tree = SummaryTree.of(bundle) if is_distilled(bundle) else None
    return DecisionEncoder(bundle.schema, tree.gates) if tree else encoder


class ForestModel(Model):
    def __init__(self, bundle: Bundle, threads: int) -> None:
        super().__init__(bundle, threads)
        self.summary = SummaryTree.of(bundle)
        self.encoder = with_decisions(self.encoder, bundle)
        self.graphs = ForestGraphs(bundle, self.encoder, threads)
        self.trees = self.graphs.trees
        self.explainer = Explainer(bundle, self.graphs, self.encoder.sources, self.summary)
        self.method = self.explainer.method
        self._lowest = 0.0 if self.graphs.link.scale == "log" else -np.inf
        self._open_lessons(Memory.read(bundle) or _unprepared_memory(bundle, self.encoder.width))

    @property
    def nodes(self) -> int:
        return self.trees.nodes

    def observe(self, values: Floats) -> Observed:
        routing = self.graphs.route(values)
        answers = self.graphs.answers(routing.outputs, values)
        return Observed(answers, [routing.features, routing.gates], np.empty((len(values), 0)))

    def attributions(self, rows: Any, target: Label | None = None) -> Floats:
        """Each column's share of the trained output, (rows, columns) or (rows, H, W)."""
        return self.attribute_values(self.schema.parse_and_warn(rows), target)

    def attribute_values(self, values: Floats, target: Label | None) -> Floats:
        attributions = self.explainer.attribute(values, target)
        return attributions[:, self.schema.positions] if self.schema.order else attributions

    def explain_answers(
        self, values: Floats, answers: Answers, target: Label | None = None, top: int = TOP
    ) -> list[ForestExplanation]:
        """Why parsed rows got these answers, now or in the past. No lesson is consulted.

        Whatever the trained forest does not account for is the `lesson_shift`.
        """
        trained = self.bundle.target_schema.classes
        pairs = zip(trained, map(self.state.called, trained), strict=True)
        names = [now if now in answers.classes else then for then, now in pairs]
        return self.explainer.explain(values, target, top, answers, names)

    def neighbour_values(self, values: Floats, k: int, breadth: int) -> list[list[Comparable]]:
        if not (state := self.state).memory.ids:
            raise UnsupportedError(
                "this forest keeps no training rows; train it again with --examples"
            )
        columns = [] if self.schema.image else list(self.importance()["importance"])
        found = similar_rows(state, self.schema, self.place(values), k, self._privacy)
        return [[comparable(each, columns) for each in some] for some in found]

    def in_words(self, values: Floats, explanation: Any) -> list[Section]:
        return forest_in_words(explanation, self.schema, values, self.bundle.settings)

    def wavelets(self, rows: Any, kind: Literal["averaged", "pointwise"] = "averaged") -> Wavelets:
        """The forest's output for these rows, split into one stochastic wavelet for each node.

        The result's `values` and `wavelets` are (rows, nodes, outputs), and the wavelets sum to the
        logits or the regression values. `partial_sums()` gives the sum down to each depth, and
        `reach`, `tree`, `node` and `depth` describe each node.
        """
        routing = self.graphs.route(self.schema.parse(rows))
        offset = self.graphs.link.offset / len(self.trees.roots)
        leaves = self.graphs.leaves(routing.features) + offset
        return decompose(self.trees, routing.gates, leaves, self.bundle.arrays["share"], kind)

    def to_shap(self, rows: Any, target: Label | None = None) -> Any:
        """`attributions` as a `shap.Explanation`, for shap's plots. It needs the shap package."""
        try:
            import shap
        except ImportError:
            raise SoftwoodError("to_shap needs the shap package: pip install shap") from None
        schema, explainer = self.schema, self.explainer
        values = schema.parse(rows)
        attributions = self.attribute_values(values, target).astype(np.float64)
        targets = targets_of(self.bundle.target_schema, self.graphs.run(values), target)
        baselines = explainer.baseline[targets]
        if image := schema.image:
            pictures = values.reshape(-1, *image.shape)
            if image.channels > 1:
                # shap's plots want a value for each channel, and colours from 0 to 1.
                attributions = np.stack([attributions / image.channels] * image.channels, axis=3)
                pictures = (pictures - image.low) / (image.high - image.low)
            return shap.Explanation(attributions, baselines, pictures)
        parts = schema.positions
        shown = [[cells[at] for at in parts] for cells in schema.part_cells(values)]
        return shap.Explanation(
            attributions,
            baselines,
            values[:, [schema.slots[at].start for at in parts]],
            display_data=np.array(shown, dtype=object),
            feature_names=self.columns,
        )

    def importance(self) -> dict[str, Any]:
        importance = self.explainer.by_part(self.bundle.arrays["column_importance"])
        if isinstance(importance, dict):
            importance = dict(sorted(importance.items(), key=lambda each: -each[1]))
        return {"importance": importance, "smoothness": self.bundle.details.get("smoothness")}

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "trees": len(self.trees.roots),
            "method": self.method,
            "fidelity": self.summary and self.summary.fidelity,
        }

    def _trained_answers(self, values: Floats) -> Answers:
        return self.graphs.answers(self.graphs.run(values), values)

    def _explain(
        self, values: Floats, target: Label | None, top: int, corrected: Corrected | None
    ) -> list[ForestExplanation]:
        if corrected is None:
            return self.explainer.explain(values, target, top)
        return self.explain_answers(values, corrected.answers, target, top)


def _unprepared_memory(bundle: Bundle, features: int) -> Memory:
    """For a forest that remembers no rows. Its features are standardised already."""
    share, width = bundle.arrays["share"], bundle.target_schema.width
    scale = [np.full(features, features**-0.5), np.full(len(share), 4 / max(1, len(share)) ** 0.5)]
    space = Space.unfitted(
        np.r_[np.zeros(features), share], np.concatenate(scale), anchor=1.0, widest=127
    )
    spread = [1.0] if bundle.target_schema.classes else [bundle.scores.get("rmse", np.inf)] * width
    # With no training row to contradict a lesson, it should reach little more than near copies.
    return Memory.blank(space, untuned_rule(spread)._replace(reach=NEARLY_SAME))
