"""Fitting the columns' encodings to training rows."""

from dataclasses import replace

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column, Encoding
from softwood.data.codecs import codec_for
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.schema import Schema


def standard_features(data: Dataset) -> Schema:
    """The schema with plain encodings: numbers standardised, categories one-hot, all centred."""
    if image := data.schema.image:
        sample = data.values[:: max(1, len(data) // 5000)]
        fitted = {"centre": float(sample.mean()), "scale": 1 / (float(sample.std()) or 1.0)}
        return replace(data.schema, image=image.model_copy(update=fitted))
    return data.schema.with_columns(
        centred(codec.column, codec.encoding(values), values)
        for codec, values in data.schema.by_column(data.values)
    )


def standard_encoding(column: Column, values: Floats) -> Encoding:
    return codec_for(column).encoding(values)


def centred(column: Column, encoding: Encoding, values: Floats) -> Column:
    """The column with this encoding, its features centred and its first ramp standardised.

    A vector's numbers share one scale, so that its distances keep their proportions.
    """
    width = encoding.width
    unit = encoding.model_copy(update={"centre": (0.0,) * width, "scale": (1.0,) * width})
    schema = Schema((column.model_copy(update={"encoding": unit}),))
    most = 10_000 if encoding.vector else 100_000
    sample = values[:: max(1, len(values) // most)].reshape(-1, schema.width)
    raw = Encoder(schema)(sample).astype(np.float64)
    centre, scale = raw.mean(axis=0), np.ones(width)
    present = raw[~np.isnan(sample[:, 0])]
    if (scaled := encoding.vector or len(encoding.ramps[:1])) and len(present):
        measured = width - encoding.flag_missing
        centre[:measured] = present[:, :measured].mean(axis=0)
        scale[:scaled] = 1 / (np.sqrt(present[:, :scaled].var(axis=0).mean()) or 1.0)
    fitted = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
    return column.model_copy(update={"encoding": encoding.model_copy(update=fitted)})
