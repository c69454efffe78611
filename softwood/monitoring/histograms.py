"""Histograms of one quantity: choosing their bins, and telling whether two of them differ."""

import math
from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints

_QUANTILES = 16
_ROWS_PER_BIN = 20
_HEAVY_SHARE = 0.1
_CATEGORIES = 40
_RARE_ROWS = 5


class Difference(NamedTuple):
    distance: float
    """Jensen-Shannon: 0 for equal shares, and 1 where no bin has rows of both."""
    significant: bool


def number_edges(numbers: Floats) -> Floats:
    """Quantiles, with a bin of its own for any value as common as the 0 of a sparse column."""
    numbers = numbers[~np.isnan(numbers)].astype(np.float64)
    distinct, counts = np.unique(numbers, return_counts=True)
    heavy = distinct[counts > max(_HEAVY_SHARE * len(numbers), _ROWS_PER_BIN)]
    rest = numbers[~np.isin(numbers, heavy)]
    bins = min(max(len(rest) // _ROWS_PER_BIN, 2), _QUANTILES)
    cuts = np.quantile(rest, np.linspace(0, 1, bins + 1)[:-1]) if len(rest) else rest
    starts, ends = np.append(cuts, heavy), np.append(heavy, distinct[-1:])
    # With a little slack, a value that has been through float32 stays in its bin.
    most = 1e-4 * np.ptp(distinct) if len(distinct) > 1 else np.inf
    lower, upper = (np.minimum(1e-7 * np.abs(each), most) for each in (starts, ends))
    return np.unique(np.append(starts - lower, np.nextafter(ends + upper, np.inf)))


def category_edges(codes: Floats) -> Floats:
    """A bin for each of the commonest categories. The rare share one with those never seen."""
    counts = np.bincount(codes.astype(np.int64))[:_CATEGORIES]  # codes count from the commonest
    return np.arange(1.0, np.flatnonzero(counts >= _RARE_ROWS).max(initial=-1) + 2)


def histogram(numbers: Floats, edges: Floats) -> Ints:
    """(edges + 2,) counts: below the first edge, from each edge on, and missing."""
    bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers, "right"))
    return np.bincount(bins, minlength=len(edges) + 2)


def difference(before: Floats | Ints, after: Floats | Ints, chance: float) -> Difference:
    """Two histograms of one source are significantly different with at most this `chance`."""
    counts = np.array([before, after], np.float64)
    counts = counts[:, counts.any(axis=0)]
    divergence = _information(counts / counts.sum(axis=1, keepdims=True)) / 2 / math.log(2)
    # The G statistic is near chi-squared, whose tail Laurent and Massart (2000) bound like this.
    freedom, surprise = counts.shape[1] - 1, -math.log(chance)
    bound = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
    return Difference(math.sqrt(min(max(divergence, 0), 1)), 2 * _information(counts) > bound)


def _information(table: Floats) -> float:
    """The table's total times the mutual information of its rows and columns, in nats."""
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    filled = table > 0
    return float(table[filled] @ np.log(table[filled] / expected[filled]))
