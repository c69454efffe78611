"""Holding out validation rows: the latest, or else whole groups, or else rows with their copies."""

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.errors import DataError
from softwood.monitoring.drift import row_hashes

_UNLIKELY = 4.0  # times as many repeats of a row as chance would give
_FEW_REPEATS = 10


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Ints, Ints]:
    """Row numbers to train on and to validate on, each shuffled.

    Classes keep their proportions, and each keeps a row to train on. With very few rows, none
    may be left to validate on.
    """
    order = np.random.default_rng(seed).permutation(len(data))
    if not share:
        return order, order[:0]
    if data.times is not None:
        held = _ages(data.times) < share
        held[_first_of_each_class(data, np.argsort(held, kind="stable"))] = False
        return order[~held[order]], order[held[order]]
    unit = units(data)
    firsts = _representatives(data, unit, order)
    picked = np.diff(np.floor(np.arange(len(firsts) + 1) * share)) > 0
    free = ~np.isin(unit[firsts], unit[_first_of_each_class(data, order)])
    chosen = firsts[picked & free]
    if data.groups is not None and not len(chosen):  # a few groups may still be many rows
        chosen = firsts[free][-1:]
    held = np.isin(unit[order], unit[chosen])
    return order[~held], order[held]


def folds(data: Dataset, count: int, seed: int) -> list[tuple[Ints, Ints]]:
    """Up to `count` pairs of row numbers, none empty: to train on, and to validate on.

    Classes keep their proportions. A class's only row or group is always trained on. With times,
    the latest rows come first, and each fold trains only on what came before it.
    """
    everyone = np.arange(len(data))
    if data.times is not None:
        fold = np.floor(_ages(data.times) * count)
        made = [(everyone[fold > at], everyone[fold == at]) for at in np.unique(fold)[:-1]]
        # With few distinct times, an early fold may have next to nothing before it.
        return made[:1] + [each for each in made[1:] if len(each[0]) >= len(data) / 3]
    unit = units(data)
    firsts = _representatives(data, unit, np.random.default_rng(seed).permutation(len(data)))
    classes = _strata(data)
    some_unit = np.zeros(classes.max() + 1, dtype=np.int64)
    some_unit[classes] = unit
    in_one_unit = np.bincount(classes, unit != some_unit[classes]) == 0
    firsts = firsts[~np.isin(unit[firsts], unit[in_one_unit[classes]])]
    fold = np.full(len(data), -1)
    fold[unit[firsts]] = np.arange(len(firsts)) % count
    count = min(count, len(firsts)) if len(firsts) > 1 else 0
    return [(everyone[fold[unit] != at], everyone[fold[unit] == at]) for at in range(count)]


def sample(shuffled: Ints, classes: Array | None, count: int) -> Ints:
    """The first `count` of some rows, and a few more of each class that is rare among them."""
    if classes is None:
        return shuffled[:count]
    by_class = classes[shuffled].argsort(kind="stable")
    ordered = classes[shuffled[by_class]]
    rank = np.arange(len(shuffled)) - ordered.searchsorted(ordered)
    return shuffled[np.union1d(np.arange(min(count, len(shuffled))), by_class[rank < 5])]


def units(data: Dataset) -> Ints:
    """(rows,): the first of the rows that must stay with each, as its group or as its copies."""
    if data.groups is None:
        return _originals(data)
    _, first, group = np.unique(data.groups, return_index=True, return_inverse=True)
    return first[group]


def _originals(data: Dataset) -> Ints:
    """A row that only chance repeats, as in a table of a few flags, is no copy.

    New rows will repeat it just as often, so validation should know it too. The same goes for a
    row that comes many times with different labels, such as a shop's on each of its days.
    """
    everyone = np.arange(len(data))
    _, first, kind, counts = np.unique(row_hashes(data.schema, data.values), True, True, True)
    if len(first) == len(data):
        return everyone
    disagreeing = (data.labels != data.labels[first[kind]]).reshape(len(data), -1).any(axis=1)
    agreed = np.bincount(kind, disagreeing) == 0
    suspects = np.flatnonzero((counts > 1) & (agreed | (counts <= _FEW_REPEATS)))
    # The repeats that independent columns would give, over those that are seen.
    chance = len(data) * _UNLIKELY / (counts[suspects] - 1)
    for slot in data.schema.identity:
        if not (chance >= 1).any():
            break
        _, value, times = np.unique(data.values[:, slot], return_inverse=True, return_counts=True)
        chance *= times[value[first[suspects]]] / len(data)
    return np.where(np.isin(kind, suspects[chance < 1]), first[kind], everyone)


def _representatives(data: Dataset, unit: Ints, order: Ints) -> Ints:
    """The first row of each unit, in this order, but class by class."""
    if data.groups is not None and len(data) > 1 and not unit.any():
        raise DataError("all rows are in one group, so no group can be held out for validation")
    firsts: Ints = order[unit[order] == order]
    return firsts[np.argsort(_strata(data)[firsts], kind="stable")]


def _first_of_each_class(data: Dataset, order: Ints) -> Ints:
    return order[np.unique(_strata(data)[order], return_index=True)[1]]


def _strata(data: Dataset) -> Ints:
    return data.labels if data.target_schema.classes else np.zeros(len(data), dtype=np.int64)


def _ages(times: Floats) -> Floats:
    """(rows,): the share of the rows that are later. It is 1 for the earliest, and for gaps."""
    _, moment, counts = np.unique(np.nan_to_num(times, nan=-np.inf), False, True, True)
    if len(counts) == 1 < len(times):
        raise DataError("all rows have the same time, so none is later and can be validated on")
    ages = (len(times) - counts.cumsum()) / len(times)
    ages[0] = 1
    return np.asarray(ages[moment])
