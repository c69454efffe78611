"""The features that a forest trains on: the standard ones, bins, and scores for many categories."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.columns import Column, Encoding
from softwood.dataset import Dataset
from softwood.schema import Schema
from softwood_training.features import centred, standard_encoding
from softwood_training.forest.features.bins import Ramp, ramps_of
from softwood_training.forest.features.categories import FOLDS, scores_of
from softwood_training.forest.features.encoder import CompiledEncoder
from softwood_training.forest.losses.base import relative_weights
from softwood_training.splitting import units

MANY_CATEGORIES = 24
"""A column with more has indicators for at most this many, and scores for all."""
_LEAST_ROWS = 10  # of one among many categories, for it to have an indicator
_MAX_OUTPUTS = 32  # the classes or targets that bins and scores look at
_NARROWEST = 1e-300  # of ramps, whose slopes must be finite
_BIN_ROWS = 200_000  # the sample that cuts are found on
_KEPT = 1 << 25  # up to this many features of all rows are kept, and more are encoded by the batch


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
    """Whether rows are asked for often enough to be worth keeping."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self._encoded(rows) if self._kept is None else self._kept[rows]

    def take(self, rows: Ints) -> "Features":
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, values=self.values[rows], folds=folds)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another rank encodes the rows sooner than it could be sent their features.
        return Features, (self.schema, self.values, self.folds, self.scores)

    @cached_property
    def encoder(self) -> CompiledEncoder:
        return CompiledEncoder(self.schema)

    @cached_property
    def binned(self) -> Array:
        """(features,) bool: the bins."""
        binned = np.zeros(self.encoder.width, dtype=bool)
        for start, column in zip(self._starts, self.schema.columns, strict=True):
            binned[start + 1 : start + len(column.encoding.ramps)] = True
        return binned

    @cached_property
    def measured(self) -> Array:
        """(features,) bool: pixels, vectors and standardised numbers, which may get noise."""
        measured = np.full(self.encoder.width, self.schema.image is not None)
        for start, column in zip(self._starts, self.schema.columns, strict=True):
            encoding = column.encoding
            if encoding.vector or (encoding.ramps and encoding.scale[0] != 1):
                measured[start : start + (encoding.vector or 1)] = True
        return measured

    @cached_property
    def plain(self) -> "Features":
        """The same without any bins."""
        return self.without(self.binned) if self.binned.any() else self

    def without(self, bins: Array) -> "Features":
        """The same without these bins, (features,) bool."""
        columns = []
        for start, column in zip(self._starts, self.schema.columns, strict=True):
            kept = ~bins[start : start + column.encoding.width]
            fewer = {
                name: tuple(compress(getattr(column.encoding, name), kept))
                for name in ("ramps", "centre", "scale")
            }
            columns.append(_changed(column, **fewer))
        return replace(self, schema=self.schema.with_columns(columns))

    @property
    def is_kept(self) -> bool:
        """Whether the rows are encoded once, and not for each batch."""
        return self.reused and len(self) * self.encoder.width <= _KEPT

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(each.encoding.width for each in self.schema.columns)][:-1]

    @cached_property
    def _kept(self) -> Floats | None:
        return self._encoded(slice(None)) if self.is_kept else None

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


def fitted_features(data: Dataset, bins: bool, exposure: str | None = None) -> Features:
    """A table's features. They depend on the labels, so fit them to training rows only."""
    weights = relative_weights(data)
    labels = _standard_labels(data, weights)
    order = np.random.default_rng(0).permutation(len(data))
    sample, by_column = order[:_BIN_ROWS], list(data.schema.by_column(data.values))
    numbers = {
        at: values[sample]
        for at, (codec, values) in enumerate(by_column)
        if bins and codec.ordered and codec.column.name != exposure
        if len(_distinct(values[sample])) > 2
    }
    ramps = ramps_of(numbers, labels[sample], weights[sample])
    columns, scores, folds = [], {}, None
    for at, (codec, values) in enumerate(by_column):
        column = codec.column
        if codec.ordered:
            columns.append(_with_ramps(column, values, ramps.get(at, [])))
        elif len(column.categories) <= MANY_CATEGORIES:
            columns.append(centred(column, codec.encoding(values), values))
        else:
            folds = _folds(data, order) if folds is None else folds
            found = scores_of(values, len(column.categories), labels, weights, folds)
            scores[at] = found[:-1].astype(np.float32)
            columns.append(_with_scores(column, values, found[-1]))
    schema = without_features(data.schema.with_columns(columns), exposure)
    return Features(schema, data.values, folds, scores)


def without_features(schema: Schema, name: str | None) -> Schema:
    """The schema, in which the column of this name, if any, is read but gives the trees nothing."""
    return schema.with_columns(
        each.model_copy(update={"encoding": Encoding()}) if each.name == name else each
        for each in schema.columns
    )


def _folds(data: Dataset, order: Ints) -> Ints:
    """A row's copies, or its group, would give its label away as the row itself would."""
    folds = order[units(data)] % FOLDS
    return folds if np.ptp(folds) else order % FOLDS


def _distinct(values: Floats) -> Floats:
    return np.unique(values[~np.isnan(values)])


def _standard_labels(data: Dataset, weights: Floats) -> Floats:
    """(rows, outputs): targets, or indicators of the commonest classes; centred, of variance 1."""
    if classes := len(data.outcome.classes):
        commonest = np.argsort(-np.bincount(data.labels, weights, classes), kind="stable")
        labels = data.labels[:, None] == commonest[: 1 if classes == 2 else _MAX_OUTPUTS]
    else:
        labels = data.labels[:, :_MAX_OUTPUTS]
        labels = labels / np.where(labels.std(axis=0) > 0, labels.std(axis=0), 1)
    labels = labels - np.average(labels, axis=0, weights=weights)
    return np.asarray(labels / (np.average((labels**2).sum(axis=1), weights=weights) ** 0.5 or 1))


def _with_ramps(column: Column, values: Floats, ramps: list[Ramp]) -> Column:
    encoding, distinct = standard_encoding(column, values), _distinct(values)
    if len(distinct) != 2 or np.ptp(distinct) < _NARROWEST:
        ramps = [*encoding.ramps, *(each for each in ramps if np.ptp(each) > _NARROWEST)]
        return centred(column, encoding.model_copy(update={"ramps": tuple(ramps)}), values)
    # Standardising would let a flag that is seldom set shout over the other columns.
    flag = Encoding(ramps=((distinct[0], distinct[1]),), flag_missing=encoding.flag_missing)
    return _changed(centred(column, flag, values), scale=(1.0,) * flag.width)


def _with_scores(column: Column, values: Floats, scores: Floats) -> Column:
    counts = np.bincount(values[values >= 0].astype(np.int64))
    encoding = Encoding(
        levels=int(np.sum(counts[:MANY_CATEGORIES] >= _LEAST_ROWS)),
        scores=scores.round(5).tolist(),
        flag_missing=bool(np.isnan(values).any()),
    )
    return centred(column, encoding, values)


def _changed(column: Column, **encoding: object) -> Column:
    return column.model_copy(update={"encoding": column.encoding.model_copy(update=encoding)})
