"""From the file's inputs to features: `Encoder`, with the same roundings, as operators."""

import math

import numpy as np
import onnx

from softwood.columns import UNSEEN, Column, ImageShape
from softwood.inputs.cells import NO_NUMBER_WORDS
from softwood.inputs.codecs.base import Codec
from softwood.inputs.encoding import Encoder
from softwood.schema import Schema
from softwood.summary.tree import TIE, Gate, Term, calendar
from softwood_training.portable.builder import Builder, Tensor, typed

IMAGE = "image"
ROWS = "rows"
_LARGEST = 1e15


class Inputs:
    def __init__(self, graph: Builder, schema: Schema) -> None:
        self._graph, self._schema = graph, schema
        self.declared: list[onnx.ValueInfoProto] = []
        if image := schema.image:
            self.declared.append(typed(IMAGE, np.float32, [ROWS, *image.shape]))
            pixels = graph.Flatten(IMAGE)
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
        self.declared.append(typed(column.name, np.float64 if codec.ordered else object, [ROWS, 1]))
        if codec.ordered:
            value = column.name
            for marker in getattr(codec, "markers", ()):
                value = g.Where(g.Equal(value, float(marker)), math.nan, value)
            return value
        gaps = [
            form for word in sorted(NO_NUMBER_WORDS) for form in (word, word.upper(), word.title())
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
