"""Scores for a column of many categories: each one's mean label, as far as it can be trusted."""

import numpy as np

from softwood.arrays import Floats, Ints

FOLDS = 10


def scores_of(values: Floats, count: int, labels: Floats, weights: Floats, folds: Ints) -> Floats:
    """(FOLDS + 1, count, outputs): from all rows but one fold's, in turn, and then from all.

    A training row must get scores that lack its own fold, or a rare category would give its label
    away. `labels` is (rows, outputs), centred and of total variance 1.
    """
    known = values >= 0
    cells = folds[known].astype(np.int64) * count + values[known].astype(np.int64)

    def totals(amounts: Floats) -> Floats:
        each = np.bincount(cells, amounts[known], FOLDS * count).reshape(FOLDS, count)
        return np.asarray(each.sum(axis=0) - np.pad(each, [(0, 1), (0, 0)]))

    mass = totals(weights)
    sums = np.stack([totals(weights * each) for each in labels.T], axis=2)
    # The share of the labels' variance that lies between categories sets how far means shrink.
    seen = mass[-1] > 0
    explained = ((sums[-1, seen] ** 2).sum(axis=1) / mass[-1, seen]).sum()
    between = np.clip((explained - seen.sum()) / max(mass[-1].sum() - seen.sum(), 1), 0.01, 0.9)
    return np.asarray(2 * sums / (mass[:, :, None] + (1 - between) / between))
