"""Holding out validation rows."""

import numpy as np

from softwood.arrays import Ints
from softwood.dataset import Dataset


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Ints, Ints]:
    """Row numbers to train on and to validate on, each shuffled.

    Classes keep their proportions, and each keeps a row to train on. With very few rows, none
    may be left to validate on.
    """
    order = np.random.default_rng(seed).permutation(len(data))
    strata = data.labels[order] if data.outcome.classes else np.zeros(len(data), dtype=np.int64)
    by_stratum = np.argsort(strata, kind="stable")
    marks = np.floor(np.arange(len(data) + 1) * share)
    first = np.diff(strata[by_stratum], prepend=-1) != 0
    held = np.empty(len(data), dtype=bool)
    held[by_stratum] = (np.diff(marks) > 0) & ~first
    return order[~held], order[held]


def folds(data: Dataset, count: int, seed: int) -> list[Ints]:
    """Row numbers in up to `count` folds, none empty, to validate on in turn.

    Classes keep their proportions. A class's only row is in no fold, so it is always trained on.
    """
    order = np.random.default_rng(seed).permutation(len(data))
    if data.outcome.classes:
        order = order[np.argsort(data.labels[order], kind="stable")]
        order = order[np.bincount(data.labels)[data.labels[order]] > 1]
    return [order[at::count] for at in range(min(count, len(order)))] if len(order) > 1 else []
