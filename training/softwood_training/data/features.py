"""The training rows' features, and fitting the columns' plain encodings to them."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, compress, islice
from operator import getitem
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.columns import Column, Encoding
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.runtime import chunks
from softwood.schema import Schema

_SAMPLE_ROWS, _CHUNK_ROWS = 10_000, 256
_MAX_CACHED = 1 << 25  # rows times features; a larger table is encoded batch by batch
_ROUNDING = 1e-12  # a variance below this is that of a constant


@dataclass(frozen=True)
class Features:
    """The training rows' features: `features[rows]` is (rows, features) float32."""

    schema: Schema
    values: Floats
    folds: Ints | None = None
    """(rows,): which of `scores` each row gets."""
    scores: Mapping[int, Floats] = field(default_factory=dict)
    """By column, what stands in for its scores in training: (folds, categories, outputs)."""
    reused: bool = True
    """Whether rows are asked for often enough to be worth caching."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self._encoded(rows) if self._cached is None else self._cached[rows]

    def reader(self, placed: Callable[[Floats], Any]) -> Callable[[Ints], Any]:
        """What gives `placed(self[rows])`. Cached rows are placed, as on a GPU, only once."""
        if self._cached is None:
            return lambda rows: placed(self._encoded(rows))
        if isinstance(cached := placed(self._cached), np.ndarray):
            return partial(cached.take, axis=0)  # a third quicker than indexing
        return partial(getitem, cached)

    def take(self, rows: Ints) -> "Features":
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, values=self.values[rows], folds=folds)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another rank encodes the rows sooner than it could be sent their features.
        return Features, (self.schema, self.values, self.folds, self.scores)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema)

    @cached_property
    def binned(self) -> Array:
        """(features,) bool: the bins."""
        binned = np.zeros(self.encoder.width, dtype=bool)
        for start, column in zip(self._starts, self.schema.columns, strict=True):
            binned[start + 1 : start + len(column.encoding.ramps)] = True
        return binned

    @cached_property
    def continuous(self) -> Array:
        """(features,) bool: pixels, vectors and standardised numbers, which may get noise."""
        continuous = np.full(self.encoder.width, self.schema.image is not None)
        for start, column in zip(self._starts, self.schema.columns, strict=True):
            encoding = column.encoding
            if encoding.vector or (encoding.ramps and encoding.scale[0] != 1):
                continuous[start : start + (encoding.vector or 1)] = True
        return continuous

    @cached_property
    def plain(self) -> "Features":
        """The same without any bins."""
        return self.without(self.binned)

    def without(self, bins: Array) -> "Features":
        """The same without these bins, (features,) bool."""
        columns = list(self.schema.columns)
        for at in np.unique(self.encoder.sources[bins]):
            encoding, kept = columns[at].encoding, ~bins[self.encoder.sources == at]
            names = "ramps", "centre", "scale"
            fewer = {name: tuple(compress(getattr(encoding, name), kept)) for name in names}
            columns[at] = _with_encoding(columns[at], encoding, **fewer)
        return replace(self, schema=self.schema.with_columns(columns)) if bins.any() else self

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(each.encoding.width for each in self.schema.columns)][:-1]

    @cached_property
    def _cached(self) -> Floats | None:
        fits = len(self) * self.encoder.width <= _MAX_CACHED
        return self._encoded(slice(None)) if self.reused and fits else None

    def _encoded(self, rows: Ints | slice) -> Floats:
        values = self.values[rows]
        features = self.encoder(values)
        for at, scores in self.scores.items():
            assert self.folds is not None
            codes = values[:, self.schema.slots[at].start]
            encoding, known = self.schema.columns[at].encoding, codes >= 0
            first, width = encoding.levels, scores.shape[2]
            found = scores[self.folds[rows][known], codes[known].astype(np.int64)]
            start = self._starts[at] + first
            features[known, start : start + width] = found - encoding.centre[first : first + width]
        return features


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
        columns.append(_with_encoding(column, encoding, **own))
    return schema.with_columns(columns)


def _with_encoding(column: Column, encoding: Encoding, **changes: Any) -> Column:
    return column.model_copy(update={"encoding": encoding.model_copy(update=changes)})
