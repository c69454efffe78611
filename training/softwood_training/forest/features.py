"""The features that a forest trains on: the standard ones, bins, and scores for many categories."""

from dataclasses import dataclass, replace

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.columns import Column, Encoding
from softwood.dataset import Dataset
from softwood.encoding import Encoder
from softwood.schema import Schema
from softwood_training.features import centred, standard_encoding
from softwood_training.forest.bins import Ramp, ramps_of
from softwood_training.forest.objective import relative_weights

MANY_CATEGORIES = 24
"""A column with more has indicators for at most this many, and scores for all."""
_LEAST_ROWS = 10  # of one among many categories, for it to have an indicator
_MAX_OUTPUTS = 32  # the classes or targets that bins and scores look at
_FOLDS = 10


@dataclass(frozen=True)
class Features:
    schema: Schema
    inputs: Floats
    """(rows, features) of the rows that the schema was fitted to."""
    binned: Array
    """(features,) bool: the bins."""
    measured: Array
    """(features,) bool: standardised numbers, to which noise may be added."""


def plain_features(schema: Schema, data: Dataset) -> Features:
    """Features with no bins or scores: for pixels, and for a user's own backbone."""
    inputs = Encoder(schema)(data.values)
    everywhere = np.ones(inputs.shape[1], dtype=bool)
    return Features(schema, inputs, ~everywhere, everywhere)


def fitted_features(data: Dataset, bins: bool) -> Features:
    """A table's features. They depend on the labels, so fit them to training rows only."""
    weights = relative_weights(data)
    labels = _standard_labels(data, weights)
    numbers = {
        at: data.values[:, at]
        for at, column in enumerate(data.schema.columns)
        if column.type != "category" and len(_distinct(data.values[:, at])) > 2
    }
    ramps = ramps_of(numbers, labels, weights) if bins else {}
    columns = [
        _with_categories(column, values, labels, weights)
        if column.type == "category"
        else _with_ramps(column, values, ramps.get(at, []))
        for at, (column, values) in enumerate(zip(data.schema.columns, data.values.T, strict=True))
    ]
    schema = Schema(tuple(columns))
    encoder = Encoder(schema)
    inputs = encoder(data.values)
    binned, measured = np.zeros((2, encoder.width), dtype=bool)
    for at, (start, column) in enumerate(zip(_starts(schema), columns, strict=True)):
        encoding = column.encoding
        binned[start + 1 : start + len(encoding.ramps)] = True
        measured[start] = at in numbers
        if encoding.scores:
            own = slice(encoding.levels, encoding.levels + labels.shape[1])
            scores = _unbiased_scores(data.values[:, at], len(column.categories), labels, weights)
            scores = np.nan_to_num((scores - encoding.centre[own]) * encoding.scale[own])
            inputs[:, start + own.start : start + own.stop] = scores
    return Features(schema, inputs, binned, measured)


def without_bins(schema: Schema, unused: Array) -> tuple[Schema, Ints]:
    """The schema without these bins, (features,) bool, and the numbers of the features left."""
    columns = []
    for start, column in zip(_starts(schema), schema.columns, strict=True):
        encoding = column.encoding
        kept = ~unused[start : start + encoding.width]
        fewer = {
            name: tuple(each for each, stays in zip(values, kept, strict=False) if stays)
            for name in ("ramps", "centre", "scale")
            if (values := getattr(encoding, name))
        }
        columns.append(column.model_copy(update={"encoding": encoding.model_copy(update=fewer)}))
    return replace(schema, columns=tuple(columns)), np.flatnonzero(~unused)


def _starts(schema: Schema) -> list[int]:
    return list(np.cumsum([0, *(each.encoding.width for each in schema.columns)])[:-1].tolist())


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
    if len(distinct) != 2:
        ramps = [*encoding.ramps, *ramps]
        return centred(column, encoding.model_copy(update={"ramps": tuple(ramps)}), values)
    # Standardising would let a flag that is seldom set shout over the other columns.
    flag = Encoding(ramps=[distinct.tolist()], flag_missing=encoding.flag_missing)
    return _scaled(centred(column, flag, values), np.ones(flag.width))


def _with_categories(column: Column, values: Floats, labels: Floats, weights: Floats) -> Column:
    encoding, count = standard_encoding(column, values), len(column.categories)
    if count <= MANY_CATEGORIES:
        return centred(column, encoding, values)
    known = values >= 0
    codes = values[known].astype(np.int64)
    levels = int(np.sum(np.bincount(codes, minlength=count)[:MANY_CATEGORIES] >= _LEAST_ROWS))
    scores = _scores(codes, count, labels[known], weights[known]).round(5)
    encoding = Encoding(levels=levels, scores=scores.tolist(), flag_missing=encoding.flag_missing)
    return centred(column, encoding, values)


def _scaled(column: Column, scale: Floats) -> Column:
    encoding = column.encoding.model_copy(update={"scale": tuple(scale.tolist())})
    return column.model_copy(update={"encoding": encoding})


def _scores(codes: Ints, count: int, labels: Floats, weights: Floats) -> Floats:
    """Each category's mean label, (count, outputs), shrunk to 0 as far as chance explains it."""
    mass = np.bincount(codes, weights, count)
    sums = np.stack([np.bincount(codes, weights * each, count) for each in labels.T], axis=1)
    seen = mass > 0
    explained = ((sums[seen] ** 2).sum(axis=1) / mass[seen]).sum()
    between = np.clip((explained - seen.sum()) / max(mass.sum() - seen.sum(), 1), 0.01, 0.9)
    return np.asarray(2 * sums / (mass[:, None] + (1 - between) / between))


def _unbiased_scores(values: Floats, count: int, labels: Floats, weights: Floats) -> Floats:
    """Each row's scores from other rows only, or a rare category would give its label away."""
    scores = np.full(labels.shape, np.nan)
    known = np.flatnonzero(values >= 0)
    codes = values[known].astype(np.int64)
    folds = np.random.default_rng(0).permutation(len(known)) % _FOLDS
    for fold in range(_FOLDS):
        own, others = folds == fold, known[folds != fold]
        table = _scores(codes[~own], count, labels[others], weights[others])
        scores[known[own]] = table[codes[own]]
    return scores
