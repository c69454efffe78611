"""Values to features: the one encoder that training and serving share."""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.columns import Encoding
from softwood.schema import Schema

_LARGEST = 1e15  # Its square is still a float32.


class _Line(NamedTuple):
    """A raw feature, `base + gain * |clip(value, low, high) - origin| * slope`, or `gap`.

    That one form is a ramp, a category's indicator or a flag, so that one loop makes them all.
    """

    low: float = 0.0
    high: float = 0.0
    origin: float = 0.0
    slope: float = 1.0
    gain: float = 1.0
    base: float = 0.0
    gap: float = math.nan
    """NaN stands for the feature's centre."""


def _lines(encoding: Encoding) -> list[_Line]:
    lines = [_Line(low, high, low, 1 / (high - low)) for low, high in encoding.ramps]
    lines += [_Line()] * 2 * len(encoding.periods)
    lines += [_Line(k - 1, k + 1, k, gain=-1, base=1, gap=0) for k in range(encoding.levels)]
    lines += [_Line()] * (encoding.width - len(lines) - encoding.flag_missing)
    return lines + [_Line(gap=1)] * encoding.flag_missing


class Encoder:
    """Applies the columns' encodings. `sources`, (features,), gives each feature's column.

    An image's features are its pixels, and their source is the position in the H x W grid.
    """

    def __init__(self, schema: Schema) -> None:
        self._image = schema.image
        if schema.image:
            self.sources: Ints = schema.parts
            self.width = schema.image.size
            return
        encodings = [column.encoding for column in schema.columns]
        widths = np.array([encoding.width for encoding in encodings], dtype=np.intp)
        self.sources = np.repeat(np.arange(len(encodings)), widths)
        firsts = np.array([slot.start for slot in schema.slots], dtype=np.intp)
        self._slots = np.repeat(firsts, widths).astype(np.uintp)
        self.width = len(self.sources)
        centre = np.array([each for encoding in encodings for each in encoding.centre])
        scale = np.array([each for encoding in encodings for each in encoding.scale])
        if not len(centre) == len(scale) == self.width:
            raise ValueError("each feature needs one centre and one scale")

        lines = [line for encoding in encodings for line in _lines(encoding)]
        *ramps, gain, base, gap = (
            np.fromiter(chain(*lines), float).reshape(-1, len(_Line._fields)).T
        )
        self._gap = np.nan_to_num((gap - centre) * scale).astype(np.float32)
        scaled = [gain * scale, (base - centre) * scale, self._gap]
        self._table = np.array(ramps, order="C"), np.array(scaled, np.float32, order="C")

        self._waves, self._lookups, self._vectors = [], [], []
        starts = np.cumsum(widths) - widths
        verbatim = np.flatnonzero([each.verbatim for each in encodings])
        self._verbatim = (firsts[verbatim], starts[verbatim]) if len(verbatim) else None
        for column, each, start in zip(firsts.tolist(), encodings, starts.tolist(), strict=True):
            if each.vector:
                at = slice(start, start + each.vector)
                slots = slice(column + 1, column + 1 + each.vector)
                self._vectors.append((slots, at, centre[at], scale[at]))
            if each.periods:
                first = start + len(each.ramps)
                at = slice(first, first + 2 * len(each.periods))
                speed = 2 * math.pi / np.repeat(each.periods, 2)
                phase = np.tile([0, math.pi / 2], len(each.periods))  # A sine, then a cosine.
                self._waves.append((column, at, speed, phase, centre[at], scale[at]))
            if each.scores:
                at = slice(start + each.levels, start + each.levels + len(each.scores[0]))
                # The last line is for unseen categories, whose value is -1, and for gaps.
                table = (np.array([*each.scores, centre[at]]) - centre[at]) * scale[at]
                self._lookups.append((column, at, table.astype(np.float32)))

    def __call__(self, values: Floats) -> Floats:
        """Features, (rows, features) float32."""
        if image := self._image:
            # Pixels far outside the training range would overflow inside the graph.
            span = image.high - image.low
            pixels: Floats = np.clip(values, image.low - span, image.high + span, dtype=np.float32)
            pixels -= np.float32(image.centre)
            pixels *= np.float32(image.scale)
            return pixels
        # numba would compile the kernel again for an array that is strided or read-only.
        values = np.require(values, np.float64, ["C", "W"])
        features = np.empty((len(values), self.width), dtype=np.float32)
        _fill_lines(values, self._slots, *self._table, features)
        for column, at, speed, phase, centre, scale in self._waves:
            features[:, at] = (np.sin(values[:, column, None] * speed + phase) - centre) * scale
        for slots, at, centre, scale in self._vectors:
            features[:, at] = (values[:, slots] - centre) * scale
        if self._verbatim:
            columns, positions = self._verbatim
            features[:, positions] = values[:, columns].clip(-_LARGEST, _LARGEST)
        if self._waves or self._vectors or self._verbatim:
            np.copyto(features, self._gap, where=np.isnan(features))
        for column, at, table in self._lookups:
            features[:, at] = table[np.fmax(values[:, column], -1).astype(np.intp)]
        return features


@kernel()
def _fill_lines(
    values: Floats, slots: Ints, ramps: Floats, lines: Floats, features: Floats
) -> None:
    """Write every feature as its `_Line` has it. `slots`, (features,), are those that they read."""
    low, high, origin, slope = ramps[0], ramps[1], ramps[2], ramps[3]
    gain, base, gap = lines[0], lines[1], lines[2]
    spread = np.empty(len(slots))
    for row in range(len(values)):
        given, made = values[row], features[row]
        for at in range(len(slots)):
            spread[at] = given[slots[at]]
        for at in range(len(slots)):
            value = spread[at]
            height = np.float32((min(max(value, low[at]), high[at]) - origin[at]) * slope[at])
            feature, otherwise = abs(height) * gain[at] + base[at], gap[at]
            made[at] = otherwise if np.isnan(value) else feature
