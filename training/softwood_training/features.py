"""Fitting the columns' encodings to training rows."""

from dataclasses import replace

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, Encoding
from softwood.dataset import Dataset
from softwood.inputs.cells import DAY
from softwood.inputs.encoding import Encoder
from softwood.schema import Schema

CLIP = 6.0
"""Numbers are clipped this many standard deviations from their mean."""
MAX_LEVELS = 100
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)


def standard_features(data: Dataset) -> Schema:
    """The schema with plain encodings: numbers standardised, categories one-hot, all centred."""
    if image := data.schema.image:
        sample = data.values[:: max(1, len(data) // 5000)]
        fitted = {"centre": float(sample.mean()), "scale": 1 / (float(sample.std()) or 1.0)}
        return replace(data.schema, image=image.model_copy(update=fitted))
    columns = [
        centred(column, standard_encoding(column, values), values)
        for column, values in zip(data.schema.columns, data.values.T, strict=True)
    ]
    return Schema(tuple(columns))


def standard_encoding(column: Column, values: Floats) -> Encoding:
    present = values[~np.isnan(values)]
    gaps = len(present) < len(values)
    if column.type == "category":
        return Encoding(levels=min(len(column.categories), MAX_LEVELS), flag_missing=gaps)
    periods = []
    if column.type == "date" and len(present):
        # A cycle tells something only if the dates go most of the way round it, and vary in it.
        periods = [p for p in PERIODS if np.ptp(present) > p / 2 and np.ptp(present % p) > 0]
    return Encoding(ramps=(_bounds(present),), periods=tuple(periods), flag_missing=gaps)


def _bounds(numbers: Floats) -> tuple[float, float]:
    """Where to clip. A few wild values are tamed first, or they would flatten all the others."""
    if not len(numbers):
        return -CLIP, CLIP
    low, high = np.quantile(numbers, [0.01, 0.99], method="nearest")
    if low < high:
        numbers = np.clip(numbers, low - 3 * (high - low), high + 3 * (high - low))
    mean, deviation = numbers.mean(), numbers.std()
    reach = CLIP * (deviation or max(1.0, abs(mean)))
    return mean - reach, mean + reach


def centred(column: Column, encoding: Encoding, values: Floats) -> Column:
    """The column with this encoding, its features centred and its first ramp standardised."""
    width = encoding.width
    unit = encoding.model_copy(update={"centre": (0.0,) * width, "scale": (1.0,) * width})
    encoder = Encoder(Schema((column.model_copy(update={"encoding": unit}),)))
    sample = values[:: max(1, len(values) // 100_000), None]
    raw = encoder(sample).astype(np.float64)
    centre, scale = raw.mean(axis=0), np.ones(width)
    present = raw[~np.isnan(sample[:, 0])]
    if column.type != "category" and len(present):
        measured = width - encoding.flag_missing
        centre[:measured] = present[:, :measured].mean(axis=0)
        scale[0] = 1 / (present[:, 0].std() or 1.0)
    fitted = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
    return column.model_copy(update={"encoding": encoding.model_copy(update=fitted)})
