"""The features that a forest trains on: the standard ones, bins, and target encoding.

Bins let an oblique gate make a sharp turn. A one-dimensional regression tree on the labels says
where to cut a column. Each cut becomes a ramp that is as narrow as the labels ask for: a step at a
real jump, and a slope where they only drift.

A column of many categories gets *scores*: each category's mean label, shrunk toward the mean.
"""

import heapq
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood.columns import Encoding
from softwood.data.dataset import Dataset
from softwood.schema import Schema
from softwood_training.data.features import Features, centred, standard_features
from softwood_training.data.splitting import units
from softwood_training.forest.losses import Loss, relative_weights
from softwood_training.forest.settings import ForestSettings

Ramp = tuple[float, float]

_MAX_CUTS = 160
"""Over all columns. Those with the greatest gain are kept."""
_MAX_COLUMN_CUTS = 32
QUANTILE_RAMPS = 64
"""Shared among the columns, for those whose effect shows only in an interaction."""
_GROUPS = 1024
_LEAST_ROWS_IN_A_BIN = 8
# Gains are in units of the labels' variance, so that chance alone gives a chi-square of about 1.
_LEAST_GAIN = 8.0
_WIDTH_BONUS = 6.0

_MANY_CATEGORIES = 24
"""A column with more has indicators for at most this many, and scores for all."""
_LEAST_ROWS = 10  # of one among many categories, for it to have an indicator
_MAX_OUTPUTS = 32  # the classes or targets that bins and scores look at
_NARROWEST = 1e-300  # of ramps, whose slopes must be finite
_BIN_ROWS = 200_000  # the sample that cuts are found on
_FOLDS = 10  # for the scores of training rows


def features_for(part: Dataset, whole: Dataset, loss: Loss, settings: ForestSettings) -> Features:
    """The features for training on `part` of the rows."""
    if whole.schema.image or isinstance(settings.embedding, torch.nn.Module):
        # A user's backbone has a fixed width, so all parts must share one encoding.
        return Features(_without_features(standard_features(whole), settings.exposure), part.values)
    bins = settings.embedding == "none" if settings.bins is None else settings.bins
    return fitted_features(loss.per_unit(part), bins, settings.exposure)


def fitted_features(data: Dataset, bins: bool, exposure: str | None = None) -> Features:
    """A table's features. They depend on the labels, so fit them to training rows only."""
    weights = relative_weights(data)
    labels = _standard_labels(data, weights)
    order = np.random.default_rng(0).permutation(len(data))
    sample, by_column = order[:_BIN_ROWS], list(data.schema.by_column(data.values))
    ordered = {at: values for at, (codec, values) in enumerate(by_column) if codec.ordered}
    distinct = {at: np.unique(values[~np.isnan(values)]) for at, values in ordered.items()}
    numbers = {
        at: values[sample]
        for at, values in ordered.items()
        if bins and len(distinct[at]) > 2 and data.schema.columns[at].name != exposure
    }
    ramps = ramps_of(numbers, labels[sample], weights[sample])
    encodings, flags, scores, folds = [], set(), {}, None
    for at, (codec, values) in enumerate(by_column):
        gaps = bool(np.isnan(values).any())
        if codec.ordered and len(distinct[at]) == 2 and np.ptp(distinct[at]) > _NARROWEST:
            # Standardising would let a flag that is seldom set outweigh the other columns.
            encodings.append(Encoding(ramps=(distinct[at].tolist(),), flag_missing=gaps))
            flags.add(at)
        elif codec.ordered:
            plain = codec.encoding(values)
            more = (each for each in ramps.get(at, []) if each[1] - each[0] > _NARROWEST)
            encodings.append(plain.model_copy(update={"ramps": (*plain.ramps, *more)}))
        elif codec.has_order or len(codec.column.categories) <= _MANY_CATEGORIES:
            encodings.append(codec.encoding(values))
        else:
            folds = _folds(data, order) if folds is None else folds
            found = _scores_of(values, len(codec.column.categories), labels, weights, folds)
            scores[at] = found[:-1].astype(np.float32)
            encodings.append(_with_scores(values, found[-1], gaps))
    schema = _without_features(centred(data, encodings, unscaled=flags), exposure)
    return Features(schema, data.values, folds, scores)


def _without_features(schema: Schema, name: str | None) -> Schema:
    """The schema, in which the column of this name, if any, is read but gives the trees nothing."""
    return schema.with_columns(
        each.model_copy(update={"encoding": Encoding()}) if each.name == name else each
        for each in schema.columns
    )


def _folds(data: Dataset, order: Ints) -> Ints:
    """A row's copies, or its group, would give its label away as the row itself would."""
    folds = order[units(data)] % _FOLDS
    return folds if np.ptp(folds) else order % _FOLDS


def _standard_labels(data: Dataset, weights: Floats) -> Floats:
    """(rows, outputs): targets, or indicators of the commonest classes; centred, of variance 1."""
    if classes := len(data.target_schema.classes):
        commonest = np.argsort(-np.bincount(data.labels, weights, classes), kind="stable")
        labels = data.labels[:, None] == commonest[: 1 if classes == 2 else _MAX_OUTPUTS]
    else:
        labels = data.labels[:, :_MAX_OUTPUTS]
        labels = labels / np.where(labels.std(axis=0) > 0, labels.std(axis=0), 1)
    labels = labels - np.average(labels, axis=0, weights=weights)
    return np.asarray(labels / (np.average((labels**2).sum(axis=1), weights=weights) ** 0.5 or 1))


def _with_scores(values: Floats, scores: Floats, gaps: bool) -> Encoding:
    counts = np.bincount(values[values >= 0].astype(np.int64))
    levels = int(np.sum(counts[:_MANY_CATEGORIES] >= _LEAST_ROWS))
    return Encoding(levels=levels, scores=scores.round(5).tolist(), flag_missing=gaps)


def ramps_of(
    columns: Mapping[int, Floats], labels: Floats, weights: Floats
) -> dict[int, list[Ramp]]:
    """Ramps for each of these (rows,) columns. `labels` is (rows, outputs), of total variance 1."""
    weighted = labels * weights[:, None]
    profiles = {at: _profile(values, weighted, weights) for at, values in columns.items()}
    ramps: dict[int, list[Ramp]] = {at: [] for at in columns}
    waiting = [(*_best_cut(each, 0, len(each.low)), at) for at, each in profiles.items()]
    heapq.heapify(waiting)
    made = 0
    while waiting and made < _MAX_CUTS and -waiting[0][0] >= _LEAST_GAIN:
        _, start, cut, stop, at = heapq.heappop(waiting)
        if len(ramps[at]) < _MAX_COLUMN_CUTS:
            made += 1
            ramps[at].append(_best_ramp(profiles[at], start, cut, stop))
            heapq.heappush(waiting, (*_best_cut(profiles[at], start, cut), at))
            heapq.heappush(waiting, (*_best_cut(profiles[at], cut, stop), at))
    pieces = min(8, QUANTILE_RAMPS // max(1, len(columns)))
    for at, each in profiles.items():
        if pieces > 1 and (count := len(each.values)):
            edges = np.interp(np.linspace(0, count - 1, pieces + 1), np.arange(count), each.values)
            ramps[at] += pairwise(np.unique(edges).tolist())
    return {at: sorted(set(found)) for at, found in ramps.items()}


class _Profile(NamedTuple):
    """A column's sorted values in groups, each with its bounds, its mass and its sum of labels."""

    values: Floats
    low: Floats
    high: Floats
    mass: Floats
    sums: Floats
    """(groups, outputs)."""


def _profile(values: Floats, weighted_labels: Floats, weights: Floats) -> _Profile:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values = values[order]
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    if len(starts) > _GROUPS:
        starts = starts[np.diff(starts * _GROUPS // len(values), prepend=-1) > 0]
    low, high = values[starts], values[np.append(starts[1:], len(values)) - 1]
    sums = np.add.reduceat(weighted_labels.take(order, axis=0), starts)
    return _Profile(values, low, high, np.add.reduceat(weights[order], starts), sums)


@kernel()
def _best_cut(profile: _Profile, start: int, stop: int) -> tuple[float, int, int, int]:
    """Minus the gain, so that a heap gives the best first; then `start`, the cut and `stop`."""
    whole, mean = _mass_and_mean(profile, start, stop)
    best, best_cut, below, sums = 0.0, start, 0.0, np.zeros(len(mean))
    for group in range(start, stop - 1):
        below += profile.mass[group]
        squares = 0.0
        for output in range(len(mean)):
            sums[output] += profile.sums[group, output] - profile.mass[group] * mean[output]
            squares += sums[output] ** 2
        gain = squares / (below * (1 - below / whole))
        if gain > best and min(below, whole - below) >= _LEAST_ROWS_IN_A_BIN:
            best, best_cut = gain, group + 1
    return -best, start, best_cut, stop


@kernel()
def _best_ramp(profile: _Profile, start: int, cut: int, stop: int) -> Ramp:
    """The ramp across `cut` that best explains the labels of the groups on either side."""
    whole, mean = _mass_and_mean(profile, start, stop)
    below = profile.mass[start:cut].sum()
    best, first, last = (-np.inf, 0.0, 0.0), cut - 1, cut
    left, right = profile.mass[first], profile.mass[last]  # the mass that the ramp spans
    for width in (0.0, 0.25, 0.5, 1.0):
        while first > start and left < width * below:
            first -= 1
            left += profile.mass[first]
        while last < stop - 1 and right < width * (whole - below):
            last += 1
            right += profile.mass[last]
        low, high = profile.high[first], profile.low[last]
        total, squares, sums = 0.0, 0.0, np.zeros(len(mean))
        for group in range(first + 1, stop):
            middle, mass = (profile.low[group] + profile.high[group]) / 2, profile.mass[group]
            height = min((middle - low) / (high - low), 1.0)
            total, squares = total + mass * height, squares + mass * height**2
            for output in range(len(mean)):
                sums[output] += height * (profile.sums[group, output] - mass * mean[output])
        gain = (sums**2).sum() / (squares - total**2 / whole)
        if gain + _WIDTH_BONUS * width > best[0]:
            best = gain + _WIDTH_BONUS * width, low, high
    return best[1], best[2]


@kernel()
def _mass_and_mean(profile: _Profile, start: int, stop: int) -> tuple[float, Floats]:
    mass, mean = profile.mass[start:stop].sum(), np.zeros(profile.sums.shape[1])
    for output in range(len(mean)):
        mean[output] = profile.sums[start:stop, output].sum() / mass
    return mass, mean


def _scores_of(values: Floats, count: int, labels: Floats, weights: Floats, folds: Ints) -> Floats:
    """(_FOLDS + 1, count, outputs): from all rows but one fold's, in turn, and then from all.

    A training row must get scores that lack its own fold, or a rare category would give its label
    away. `labels` is (rows, outputs), centred and of total variance 1.
    """
    known = values >= 0
    cells = folds[known].astype(np.int64) * count + values[known].astype(np.int64)

    def totals(amounts: Floats) -> Floats:
        each = np.bincount(cells, amounts[known], _FOLDS * count).reshape(_FOLDS, count)
        return np.asarray(each.sum(axis=0) - np.pad(each, [(0, 1), (0, 0)]))

    mass = totals(weights)
    sums = np.stack([totals(weights * each) for each in labels.T], axis=2)
    # The share of the labels' variance that lies between categories sets how far means shrink.
    seen = mass[-1] > 0
    explained = ((sums[-1, seen] ** 2).sum(axis=1) / mass[-1, seen]).sum()
    between = np.clip((explained - seen.sum()) / max(mass[-1].sum() - seen.sum(), 1), 0.01, 0.9)
    return np.asarray(2 * sums / (mass[:, :, None] + (1 - between) / between))
