"""Fitting the columns' encodings to training rows."""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Encoding
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.runtime import chunks
from softwood.schema import Schema

_SAMPLE_ROWS, _CHUNK_ROWS = 10_000, 256
_ROUNDING = 1e-12  # a variance below this is that of a constant


def standard_features(data: Dataset) -> Schema:
    """The schema with plain encodings: numbers standardised, categories one-hot, all centred."""
    if image := data.schema.image:
        sample = data.values[:: max(1, len(data) // 5000)]
        fitted = {"centre": float(sample.mean()), "scale": 1 / (float(sample.std()) or 1.0)}
        return replace(data.schema, image=image.model_copy(update=fitted))
    encodings = [codec.encoding(values) for codec, values in data.schema.by_column(data.values)]
    return centred(data, encodings)


def centred(data: Dataset, encodings: Sequence[Encoding], unscaled: Container[int] = ()) -> Schema:
    """The schema with these encodings, their features centred and each first ramp standardised.

    A vector's numbers share one scale, so that its distances keep their proportions. The columns at
    the `unscaled` positions are only centred.
    """
    widths = [each.width for each in encodings]
    unit = _encoded(data.schema, encodings, np.zeros(sum(widths)), np.ones(sum(widths)))
    encoder, sample = Encoder(unit), data.values[:: max(1, len(data) // _SAMPLE_ROWS)]
    sums, squares = np.zeros((2, encoder.width))
    for rows in chunks(len(sample), _CHUNK_ROWS):
        raw = encoder(sample[rows]).astype(np.float64)
        sums += raw.sum(axis=0)
        squares += np.einsum("rf,rf->f", raw, raw)

    centre, scale = sums / len(sample), np.ones(encoder.width)
    present = np.count_nonzero(~np.isnan(sample), axis=0)
    for at, (encoding, end) in enumerate(zip(encodings, accumulate(widths), strict=True)):
        count = present[unit.slots[at].start]
        if (size := encoding.vector or len(encoding.ramps[:1])) and count:
            # A gap gives these features 0, and is left out of their means.
            measured = slice(end - widths[at], end - encoding.flag_missing)
            centre[measured] = sums[measured] / count
            scaled = slice(measured.start, measured.start + size)
            variance = np.mean(squares[scaled] / count - centre[scaled] ** 2)
            if at not in unscaled and variance > _ROUNDING:
                scale[scaled] = variance**-0.5
    return _encoded(data.schema, encodings, centre, scale)


def _encoded(
    schema: Schema, encodings: Sequence[Encoding], centre: Floats, scale: Floats
) -> Schema:
    """The schema with these encodings, among which the two (features,) arrays are shared out."""
    centres, scales, columns = iter(centre.tolist()), iter(scale.tolist()), []
    for column, encoding in zip(schema.columns, encodings, strict=True):
        width = encoding.width
        own = {"centre": tuple(islice(centres, width)), "scale": tuple(islice(scales, width))}
        columns.append(column.model_copy(update={"encoding": encoding.model_copy(update=own)}))
    return schema.with_columns(columns)
