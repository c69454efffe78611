"""A model as one ONNX graph, from its columns to its answers.

The features are those of `Encoder`, with the same roundings.
"""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from softwood.boundary.model import BoundaryModel
from softwood.bundle import GRAPH
from softwood.columns import UNSEEN, Column, ImageShape
from softwood.data.cells import MISSING_WORDS
from softwood.data.codecs import Codec
from softwood.data.encoding import Encoder
from softwood.errors import UnsupportedError, quoted
from softwood.forest.graphs import INTERVAL_GRAPH
from softwood.forest.model import ForestModel
from softwood.forest.summary import TIE, Gate, Term, calendar
from softwood.labels import Label
from softwood.model import Model
from softwood.schema import Schema
from softwood_training.export import boundary
from softwood_training.export.builder import Builder, Tensor, typed

_IMAGE = "image"
_ROWS = "rows"
_MOST_BYTES = 2**31 - 2**24
_LARGEST = 1e15


class _Inputs:
    """The file's inputs, and the operators that make values and features of them."""

    def __init__(self, graph: Builder, schema: Schema) -> None:
        self._graph, self._schema = graph, schema
        self.declared: list[onnx.ValueInfoProto] = []
        if image := schema.image:
            self.declared.append(typed(_IMAGE, np.float32, [_ROWS, *image.shape]))
            pixels = graph.Flatten(_IMAGE)
            self._pixels = graph.Where(graph.IsNaN(pixels), np.float32(image.background), pixels)
        else:
            self._values = [self._read(codec) for codec in schema.codecs]

    def value(self, slot: int) -> Tensor:
        """(rows, 1) double: that slot of the rows' values."""
        if self._schema.image:
            return self._graph.cast(self._graph.cut(self._pixels, slot, slot + 1, 1), np.float64)
        return self._values[slot]

    def features(self) -> Tensor:
        """(rows, features) float32."""
        if image := self._schema.image:
            return self._of_pixels(image)
        parts = [
            (self._of_quantity if codec.ordered else self._of_category)(codec.column, value)
            for codec, value in zip(self._schema.codecs, self._values, strict=True)
            if codec.column.encoding.width
        ]
        return self._graph.Concat(*parts, axis=1)

    def decision(self, gate: Gate) -> Tensor:
        """(rows, 1) float32: `Gate.opens`."""
        g = self._graph
        amounts = g.Concat(*(g.Mul(self._term(term), term.weight) for term in gate.terms), axis=1)
        total, size = g.ReduceSum(amounts, [1]), g.ReduceSum(g.Abs(amounts), [1])
        return g.cast(g.Greater(g.Sub(total, gate.threshold), g.Mul(size, TIE)), np.float32)

    def _read(self, codec: Codec) -> Tensor:
        g, column = self._graph, codec.column
        self.declared.append(
            typed(column.name, np.float64 if codec.ordered else object, [_ROWS, 1])
        )
        if codec.ordered:
            value = column.name
            for marker in getattr(codec, "markers", ()):
                value = g.Where(g.Equal(value, float(marker)), math.nan, value)
            return value
        gaps = [
            form for word in sorted(MISSING_WORDS) for form in (word, word.upper(), word.title())
        ]
        keys = list(dict.fromkeys([*column.categories, *column.missing, *gaps, "NaN"]))
        codes = np.nan_to_num(codec.read_column(keys, 0), nan=-2).astype(np.int64)
        found = g.LabelEncoder(
            column.name,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_int64s=codes.tolist(),
            default_int64=int(UNSEEN),
        )
        return g.Where(g.Equal(found, -2), math.nan, g.cast(found, np.float64))

    def _of_category(self, column: Column, value: Tensor) -> Tensor:
        g = self._graph
        # Negative positions count from the end, where a gap and an unseen category are.
        codes = np.array([*range(len(column.categories)), math.nan, UNSEEN])
        positions = g.cast(g.Reshape(g.Where(g.IsNaN(value), -2.0, value), [-1]), np.int64)
        return g.Gather(Encoder(Schema((column,)))(codes[:, None]), positions)

    def _of_quantity(self, column: Column, value: Tensor) -> Tensor:
        g, encoding = self._graph, column.encoding
        centre, scale, parts = np.array(encoding.centre), np.array(encoding.scale), []
        if encoding.verbatim:
            parts.append(g.cast(g.Min(g.Max(value, -_LARGEST), _LARGEST), np.float32))
        if ramps := len(encoding.ramps):
            low, high = np.array(encoding.ramps).T
            raw = g.Mul(g.Sub(g.Min(g.Max(value, low), high), low), 1 / (high - low))
            gain, base = (each[:ramps].astype(np.float32) for each in (scale, -centre * scale))
            parts.append(g.Add(g.Mul(g.cast(raw, np.float32), gain), base))
        if encoding.periods:
            at = slice(ramps, ramps + 2 * len(encoding.periods))
            phases = np.tile([0, math.pi / 2], len(encoding.periods))
            waves = g.Sin(g.Add(g.Mul(value, 2 * math.pi / np.repeat(encoding.periods, 2)), phases))
            parts.append(g.cast(g.Mul(g.Sub(waves, centre[at]), scale[at]), np.float32))
        present, gap = Encoder(Schema((column,)))(np.array([[column.typical], [math.nan]]))
        if encoding.flag_missing and not encoding.verbatim:
            parts.append(g.Expand(present[-1:], g.Shape(value)))
        return g.Where(g.IsNaN(value), gap, g.Concat(*parts, axis=1))

    def _of_pixels(self, image: ImageShape) -> Tensor:
        g, span = self._graph, image.high - image.low
        clipped = g.Clip(self._pixels, np.float32(image.low - span), np.float32(image.high + span))
        return g.Mul(g.Sub(clipped, np.float32(image.centre)), np.float32(image.scale))

    def _term(self, term: Term) -> Tensor:
        g, cells = self._graph, self.value(term.slot)
        if term.fill is not None:
            cells = g.Where(g.IsNaN(cells), term.fill, cells)
        if term.cycle:
            span, table = calendar(term.cycle)
            spans = g.cast(g.Floor(g.Div(cells, span)), np.int64)
            cells = g.cast(g.Gather(table, g.Mod(spans, len(table))), np.float64)
        if term.among is not None:
            codes = g.cast(g.Where(g.IsNaN(cells), -2.0, cells), np.int64)
            found = g.Equal(codes, [-2 if each is None else each for each in term.among])
            return g.ReduceSum(g.cast(found, np.float64), [1])
        return cells if term.above is None else g.cast(g.Greater(cells, term.above), np.float64)


def standalone(model: Model) -> onnx.ModelProto:
    """Raises UnsupportedError, with the reason, for a model that one graph cannot stand for."""
    _check(model)
    prefix = "softwood/"
    while any(name.startswith(prefix) for name in model.columns):
        prefix = f"_{prefix}"
    g = Builder(prefix)
    inputs, width = _Inputs(g, model.schema), model.target_schema.width
    features, bounds = inputs.features(), None
    if isinstance(model, ForestModel):
        answers, chosen, bounds = _forest(g, model, inputs, features)
    else:
        assert isinstance(model, BoundaryModel)
        answers, chosen = boundary.answers(g, model, features)

    outputs: dict[str, tuple[Tensor, Any, list[int]]] = {}
    if chosen:
        labels = _labels(model.classes)
        outputs["label"] = g.Gather(labels, chosen), labels.dtype, []
        outputs["probabilities"] = answers, np.float32, [width]
    else:
        outputs["value"] = answers, np.float64, [width]
    if bounds:
        outputs["interval"] = bounds, np.float64, [width, 2]
    for name in outputs.keys() & set(model.columns):
        raise UnsupportedError(
            f"the column {quoted(name)} has the name of an output, and ONNX allows a name once: "
            "rename the column and train again"
        )
    declared = [
        typed(g.Identity(tensor, output=name), dtype, [_ROWS, *shape])
        for name, (tensor, dtype, shape) in outputs.items()
    ]
    exported = g.model(inputs.declared, declared)
    described = model.schema.describe()["columns"]
    zones = {each["name"]: each["time_zone"] for each in described if "time_zone" in each}
    facts = {"classes": model.classes, "targets": model.target_schema.targets, "time_zones": zones}
    notes = {name: json.dumps(each) for name, each in facts.items() if each}
    helper.set_model_props(exported, notes | {"digest": model.digest})
    onnx.checker.check_model(exported)
    return exported


def _check(model: Model) -> None:
    for codec in model.schema.codecs:
        if codec.encoded:
            raise UnsupportedError(
                f"the {codec.column.type} in {quoted(codec.column.name)} cannot be exported: ONNX "
                "has no standard operators for its tokenizer or its decoding; use softwood serve"
            )
    if not model.state.as_trained:
        raise UnsupportedError(
            "a model with saved lessons or changed classes cannot be exported, since the file "
            "would answer without them; train again with the lessons' rows, and export that"
        )
    if not model.nodes:
        raise UnsupportedError("this model has no examples, so there is nothing to export")
    if sum(each.nbytes for each in model.bundle.arrays.values()) > _MOST_BYTES:
        raise UnsupportedError("this model is past the 2 GB that one ONNX file can hold")


def _forest(
    g: Builder, model: ForestModel, inputs: _Inputs, features: Tensor
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The answers; the chosen classes, if there are classes; and any intervals."""
    graphs, target_schema, link = model.bundle.graphs, model.target_schema, model.graphs.link
    if model.summary and model.summary.whole:
        features = g.Concat(features, *map(inputs.decision, model.summary.gates), axis=1)
    answers = g.call(graphs[GRAPH], features)
    if target_schema.classes:
        if target_schema.threshold is None:
            return answers, g.ArgMax(answers, axis=1, keepdims=0), None
        at = target_schema.positive_index
        positive = g.GreaterOrEqual(
            g.Gather(answers, at, axis=1), np.float32(target_schema.threshold)
        )
        return answers, g.Where(positive, at, 1 - at), None

    def linked(outputs: Tensor) -> Tensor:
        outputs = g.Add(g.cast(outputs, np.float64), link.offset)
        if not link.exposure:
            return outputs
        exposure = inputs.value(link.slot)
        return g.Mul(outputs, g.Where(g.IsNaN(exposure), 1.0, g.Max(exposure, 0.0)))

    answers = linked(answers)
    if INTERVAL_GRAPH not in graphs:
        return answers, None, None
    both = _widened_bounds(g, model, inputs, features)
    both = g.Relu(both) if link.scale == "log" else both
    low, high = (
        linked(g.Slice(both, [side], [2 * target_schema.width], [1], [2])) for side in (0, 1)
    )
    sides = g.Min(low, answers), g.Max(high, answers)
    return answers, None, g.Concat(*(g.Unsqueeze(each, [2]) for each in sides), axis=2)


def _widened_bounds(g: Builder, model: ForestModel, inputs: _Inputs, features: Tensor) -> Tensor:
    """The intervals' graph, with its bounds widened for gaps as `ForestGraphs` widens them."""
    graph, stand_ins = model.bundle.graphs[INTERVAL_GRAPH], model.schema.stand_ins
    if not stand_ins:
        return g.call(graph, features)
    slots, count = list(stand_ins), max(map(len, stand_ins.values()))
    filled = np.tile(model.schema.typical(), (count, 1))
    filled[:, slots] = np.transpose([np.resize(each, count) for each in stand_ins.values()])
    outwards = np.tile(np.array([-1, 1], np.float32), model.target_schema.width)

    missing = g.IsNaN(g.Concat(*map(inputs.value, slots), axis=1))
    gaps = g.Transpose(g.NonZero(missing))  # (gaps, 2): a row, and a position among the slots
    rows, columns = g.cut(gaps, 0, 1, 1), g.Gather(slots, g.cut(gaps, 1, 2, 1))
    replaced = g.Equal(g.Unsqueeze(columns, [2]), model.encoder.sources.astype(np.int64))
    trials = g.Where(replaced, model.encoder(filled), g.Gather(features, rows))
    # One call for the rows and their trials, since there are often no trials.
    found = g.call(graph, g.Concat(features, g.Reshape(trials, [-1, model.encoder.width]), axis=0))
    length = g.Shape(features, end=1)
    both, tried = g.Slice(found, [0], length), g.Slice(found, length, g.Shape(found, end=1))
    moves = g.Sub(g.Reshape(tried, [-1, count, len(outwards)]), g.Gather(both, rows))
    furthest = g.Relu(g.ReduceMax(g.Mul(moves, outwards), axes=[1], keepdims=0))
    zeros = g.ConstantOfShape(g.Concat(g.Shape(missing), [len(outwards)], axis=0))
    total = g.ReduceSum(g.ScatterND(zeros, gaps, furthest), [1], keepdims=0)
    return g.Add(both, g.Mul(total, outwards))


def _labels(classes: tuple[Label, ...]) -> np.typing.NDArray[Any]:
    """The classes in their own type, or as text if they have several."""
    if any(isinstance(each, str) for each in classes):
        return np.array(list(map(str, classes)), dtype=object)
    return np.array(classes)
