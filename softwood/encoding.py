"""Values to features: the one encoder that training and serving share."""

import math

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.schema import Schema


class Encoder:
    """Applies the columns' encodings. `sources`, (features,), gives each feature's column.

    An image's features are its pixels, and their source is the position in the H x W grid.
    """

    def __init__(self, schema: Schema) -> None:
        self._image = schema.image
        if schema.image:
            self.sources: Ints = np.arange(schema.image.size) // schema.image.channels
            self.width = schema.image.size
            return
        encodings = [column.encoding for column in schema.columns]
        widths = [encoding.width for encoding in encodings]
        self.sources = np.repeat(np.arange(len(widths)), widths)
        self.width = sum(widths)
        centre = np.array([each for encoding in encodings for each in encoding.centre])
        scale = np.array([each for encoding in encodings for each in encoding.scale])
        if not len(centre) == len(scale) == self.width:
            raise ValueError("each feature needs one centre and one scale")

        offset, slope = np.zeros(self.width), np.zeros(self.width)
        blank = np.zeros(self.width, dtype=np.float32)
        layout = np.zeros((len(widths), 7), dtype=np.int64)
        scores: list[float] = []
        start = 0
        for at, each in enumerate(encodings):
            ramps, waves = len(each.ramps), 2 * len(each.periods)
            for feature, (low, high) in enumerate(each.ramps, start):
                offset[feature], slope[feature] = low, 1 / (high - low)
            slope[start + ramps : start + ramps + waves] = 2 * math.pi / np.repeat(each.periods, 2)
            flag = start + each.width - 1 if each.flag_missing else -1
            for feature in [*range(start, start + each.levels), *([flag] * each.flag_missing)]:
                blank[feature] = -centre[feature] * scale[feature]
            looked_up = len(each.scores[0]) if each.scores else 0
            layout[at] = start, ramps, waves, each.levels, looked_up, len(scores), flag
            scores.extend(score for category in each.scores for score in category)
            start += each.width
        self._tables = layout, offset, slope, centre, scale, blank, np.array(scores, dtype=float)

    def __call__(self, values: Floats) -> Floats:
        """Features, (rows, features) float32."""
        if image := self._image:
            # Pixels far outside the training range would overflow inside the graph.
            span = image.high - image.low
            pixels = np.clip(values, image.low - span, image.high + span, dtype=np.float32)
            pixels -= np.float32(image.centre)
            pixels *= np.float32(image.scale)
            return pixels
        features = np.empty((len(values), self.width), dtype=np.float32)
        _encode(np.ascontiguousarray(values, dtype=np.float64), features, *self._tables)
        return features


@kernel()
def _encode(
    values: Floats,
    features: Floats,
    layout: Ints,
    offset: Floats,
    slope: Floats,
    centre: Floats,
    scale: Floats,
    blank: Floats,
    scores: Floats,
) -> None:
    for row in range(len(values)):
        out = features[row]
        for at in range(len(out)):
            out[at] = blank[at]
        for column in range(len(layout)):
            value = values[row, column]
            start, ramps, waves = layout[column, 0], layout[column, 1], layout[column, 2]
            if math.isnan(value):
                flag = layout[column, 6]
                if flag >= 0:
                    out[flag] += scale[flag]
            elif ramps or waves:
                for at in range(start, start + ramps):
                    raw = min(max((value - offset[at]) * slope[at], 0.0), 1.0)
                    out[at] = (raw - centre[at]) * scale[at]
                for at in range(start + ramps, start + ramps + waves, 2):
                    angle = value * slope[at]
                    out[at] = (math.sin(angle) - centre[at]) * scale[at]
                    out[at + 1] = (math.cos(angle) - centre[at + 1]) * scale[at + 1]
            elif value >= 0:
                levels, looked_up = layout[column, 3], layout[column, 4]
                if value < levels:
                    out[start + int(value)] += scale[start + int(value)]
                for each in range(looked_up):
                    at = start + levels + each
                    raw = scores[layout[column, 5] + int(value) * looked_up + each]
                    out[at] = (raw - centre[at]) * scale[at]
