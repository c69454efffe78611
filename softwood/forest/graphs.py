"""From values to a forest's answers: its ONNX graphs or the fused kernel, and then its link."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.bundle import GRAPH, Bundle
from softwood.data.encoding import Encoder
from softwood.forest.kernel import Kernel, lookups_of
from softwood.forest.wavelets import Trees
from softwood.runtime import Graph, chunks
from softwood.schema import Schema

Scale = Literal["log-odds", "log", "value"]

LEAF_GRAPH = "leaves.onnx"
INTERVAL_GRAPH = "intervals.onnx"

# A chunk of about this many (row, gate) pairs keeps the graph's tensors in a core's cache.
_PAIRS = 100_000
# An answer must stay finite, and so must the logarithm of an exposure of 0.
_LEAST_EXPOSURE, _MOST_EXPOSURE = 1e-30, 1e30


@dataclass(frozen=True)
class Link:
    """How the sum of a forest's trees becomes its answer.

    The graph applies a softmax, an exponential or nothing, in float32. The offset and the exposure,
    which float32 would spoil, are applied here.
    """

    scale: Scale
    """What the trees, and so the explanations, add up on."""
    offset: Floats
    """(outputs,) float64, added to the graph's answer. Zero unless a target is far from zero."""
    exposure: str | None = None
    """The column that multiplies the graph's answer, which is then a rate."""
    slot: int = 0
    """Where that column is in a row's values."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Link":
        scale = bundle.details.get("link", "log-odds" if bundle.target_schema.classes else "value")
        offset = bundle.arrays.get("offset", np.zeros(bundle.target_schema.width))
        return cls(scale, offset).exposed(bundle.schema, bundle.details.get("exposure"))

    def exposed(self, schema: Schema, column: str | None) -> "Link":
        """The link with this column, if any, as its exposure."""
        if column is None:
            return self
        at = [each.name for each in schema.columns].index(column)
        return replace(self, exposure=column, slot=schema.slots[at].start)

    def recorded_in(self, bundle: Bundle) -> Bundle:
        """The bundle, with what `of` reads."""
        details = {**bundle.details, "link": self.scale}
        details |= {"exposure": self.exposure} if self.exposure else {}
        arrays = {**bundle.arrays, "offset": self.offset} if self._shifted else bundle.arrays
        return replace(bundle, details=details, arrays=arrays)

    def answers(self, outputs: Floats, values: Floats) -> Floats:
        """From the graph's (rows, outputs) for these rows. float64, if there is anything to do."""
        if self._shifted:
            outputs = outputs + self.offset
        return outputs * self.exposures(values)[:, None] if self.exposure else outputs

    def values_of(self, outputs: Floats) -> Floats:
        """Regression outputs on the explanations' scale, in the targets' own units."""
        return np.exp(outputs.clip(max=700.0)) if self.scale == "log" else outputs

    def exposures(self, values: Floats) -> Floats:
        """(rows,). A gap counts as 1, and so asks for the rate."""
        if not self.exposure:
            return np.ones(len(values))
        return np.nan_to_num(values[:, self.slot], nan=1.0).clip(0, _MOST_EXPOSURE)

    def log_exposure(self, values: Floats) -> Floats:
        """(rows,): what exposure adds to the sum of the trees."""
        return np.log(np.maximum(self.exposures(values), _LEAST_EXPOSURE))

    @cached_property
    def _shifted(self) -> bool:
        return bool(self.offset.any())


@dataclass(frozen=True)
class Routing:
    """One chunk of rows on its way through the forest."""

    features: Floats
    """(rows, features)."""
    outputs: Floats
    """(rows, outputs): probabilities or values."""
    raw: Floats
    """(rows, outputs): the sum of the trees, without the link's offset and exposure."""
    gates: Floats
    """(rows, gates): the probability of going right."""


def trees_of(bundle: Bundle) -> Trees:
    return Trees(bundle.arrays["roots"], bundle.arrays["left"], bundle.arrays["right"])


class ForestGraphs:
    def __init__(self, bundle: Bundle, encoder: Encoder, threads: int) -> None:
        arrays = bundle.arrays
        self.trees = trees_of(bundle)
        self.link = Link.of(bundle)
        self._encoder, self._stand_ins = encoder, bundle.schema.stand_ins
        self._target_schema, self._width = bundle.target_schema, bundle.target_schema.width
        self.constant_leaves = "leaves" in arrays
        if self.constant_leaves:
            self._leaves = arrays["leaves"][None]
        else:
            self._leaf_graph = Graph(bundle.graphs[LEAF_GRAPH], threads)
        bounds = bundle.graphs.get(INTERVAL_GRAPH)
        self._bounds = None if bounds is None else Graph(bounds, threads)
        self._chunk = threads * max(32, _PAIRS // max(self.trees.gates, encoder.width))
        self.kernel = None
        if (lookups := lookups_of(bundle, encoder, self.trees)) is None:
            self._graph = Graph(bundle.graphs[GRAPH], threads)
        else:
            scale = self.link.scale
            self.kernel = Kernel(lookups, scale != "value", scale == "log-odds", threads)

    def chunks(self, rows: int) -> Iterator[slice]:
        return chunks(rows, self._chunk)

    def run(self, values: Floats) -> Floats:
        """The answers for any number of rows: (rows, outputs)."""
        outputs = self.kernel(values) if self.kernel else self._from_graph(self._graph, values)
        return self.link.answers(outputs, values)

    def raw(self, values: Floats) -> Floats:
        """The sum of the trees: (rows, outputs)."""
        if self.kernel is None:
            return self._from_graph(self._graph, values, "raw")
        self.kernel(values, raw := np.empty((len(values), self._width), np.float32))
        return raw

    def _from_graph(self, graph: Graph, values: Floats, *output: str) -> Floats:
        width = self._width * (2 if graph is self._bounds else 1)
        parts = [graph(self._encoder(values[at]), *output)[0] for at in self.chunks(len(values))]
        return np.concatenate(parts or [np.empty((0, width))], dtype=np.float32)

    def answers(self, outputs: Floats, values: Floats) -> Answers:
        """From what `run` gives for these rows."""
        classes = self._target_schema.classes
        chosen = self._target_schema.choose(outputs) if classes else None
        return Answers(outputs, classes, chosen, None, self.intervals(values, outputs))

    def intervals(self, values: Floats, answers: Floats) -> Floats | None:
        """(rows, 2) bounds around these rows' answers, or (rows, targets, 2), or None."""
        if self._bounds is None:
            return None
        both = self._widened_bounds(self._bounds, values)
        if self.link.scale == "log":
            both = both.clip(min=0)
        low, high = (self.link.answers(both[:, side::2], values) for side in (0, 1))
        bounds = np.stack([np.minimum(low, answers), np.maximum(high, answers)], axis=2)
        return bounds[:, 0] if self._width == 1 else bounds

    def _widened_bounds(self, graph: Graph, values: Floats) -> Floats:
        """(rows, 2 * outputs): the graph's lower and upper bounds in turn, widened for gaps.

        The graph was not calibrated on a gap in a column that was never missing. So each such gap
        moves the bounds as far out as any of the values that it may hide would.
        """
        run = partial(self._from_graph, graph)
        both, gaps = run(values), np.isnan(values)
        widened, outwards = both.copy(), np.tile([-1, 1], self._width)
        for slot in self._stand_ins.keys() & np.flatnonzero(gaps.any(axis=0)).tolist():
            rows = np.flatnonzero(gaps[:, slot])
            filled, furthest = values[rows], np.zeros((len(rows), len(outwards)))
            for value in self._stand_ins[slot]:
                filled[:, slot] = value
                furthest = np.maximum(furthest, (run(filled) - both[rows]) * outwards)
            widened[rows] += furthest * outwards
        return widened

    def route(self, values: Floats) -> Routing:
        features = self._encoder(values)
        if self.kernel:
            raw = np.empty((len(values), self._width), np.float32)
            gates = np.empty((len(values), self.trees.gates), np.float32)
            outputs = self.kernel(values, raw, gates)
        else:
            outputs, raw, gates = self._graph(features, self._graph.outputs[0], "raw", "gates")
        return Routing(features, self.link.answers(outputs, values), raw, gates)

    def leaves(self, features: Floats) -> Floats:
        """What the leaves say: (rows, leaves, outputs), or (1, leaves, outputs) if constant."""
        return self._leaves if self.constant_leaves else self._leaf_graph(features)[0]
