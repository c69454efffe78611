"""Where to cut numeric columns, so that an oblique gate can still make a sharp turn.

A one-dimensional regression tree on the labels gives the cuts. Each becomes a ramp that is as
narrow as the labels ask for: a step at a real jump, and a slope where they only drift.
"""

import heapq
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from softwood.arrays import Floats

Ramp = tuple[float, float]

MAX_CUTS = 160
"""Over all columns; the most telling are kept."""
MAX_COLUMN_CUTS = 32
QUANTILE_RAMPS = 64
"""Shared among the columns, for those that matter only together with others."""
_GROUPS = 1024
_LEAST_ROWS = 8
# Gains are in units of the labels' variance, so that chance alone gives a chi-square of about 1.
_LEAST_GAIN = 8.0
_WIDTH_BONUS = 6.0


def ramps_of(
    columns: Mapping[int, Floats], labels: Floats, weights: Floats
) -> dict[int, list[Ramp]]:
    """Ramps for each of these (rows,) columns. `labels` is (rows, outputs), of total variance 1."""
    profiles = {at: _Profile(values, labels, weights) for at, values in columns.items()}
    ramps: dict[int, list[Ramp]] = {at: [] for at in columns}
    waiting = [(*each.best_cut(0, len(each.low)), at) for at, each in profiles.items()]
    heapq.heapify(waiting)
    made = 0
    while waiting and made < MAX_CUTS and -waiting[0][0] >= _LEAST_GAIN:
        _, start, cut, stop, at = heapq.heappop(waiting)
        if len(ramps[at]) < MAX_COLUMN_CUTS:
            made += 1
            ramps[at].append(profiles[at].ramp(start, cut, stop))
            heapq.heappush(waiting, (*profiles[at].best_cut(start, cut), at))
            heapq.heappush(waiting, (*profiles[at].best_cut(cut, stop), at))
    pieces = min(8, QUANTILE_RAMPS // max(1, len(columns)))
    for at, values in columns.items():
        if pieces > 1:
            edges = np.unique(np.nanquantile(values, np.linspace(0, 1, pieces + 1))).tolist()
            ramps[at] += pairwise(edges)
    return {at: sorted(set(found)) for at, found in ramps.items()}


class _Profile:
    """A column's rows in sorted groups, each with its bounds, its mass and its sum of labels."""

    def __init__(self, values: Floats, labels: Floats, weights: Floats) -> None:
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values = values[order]
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
        if len(starts) > _GROUPS:
            starts = starts[np.diff(starts * _GROUPS // len(values), prepend=-1) > 0]
        self.low, self.high = values[starts], values[np.append(starts[1:], len(values)) - 1]
        self.mass = np.add.reduceat(weights[order], starts)
        self.sums = np.add.reduceat(labels[order] * weights[order, None], starts)

    def best_cut(self, start: int, stop: int) -> tuple[float, int, int, int]:
        """Minus the gain, so that a heap gives the best first; then `start`, the cut and `stop`."""
        mass, sums = self.mass[start:stop].cumsum(), self._centred(start, stop).cumsum(axis=0)
        cuts = np.flatnonzero((mass >= _LEAST_ROWS) & (mass[-1] - mass >= _LEAST_ROWS))
        if not len(cuts):
            return 0.0, start, start, stop
        gains = (sums[cuts] ** 2).sum(axis=1) / (mass[cuts] * (1 - mass[cuts] / mass[-1]))
        return -float(gains.max()), start, start + 1 + int(cuts[gains.argmax()]), stop

    def ramp(self, start: int, cut: int, stop: int) -> Ramp:
        """The ramp across `cut` that best explains the labels of the groups on either side."""
        mass, sums = self.mass[start:stop], self._centred(start, stop)
        middles = (self.low[start:stop] + self.high[start:stop]) / 2
        ranks = np.append(0, mass.cumsum())
        below, above = ranks[cut - start], ranks[-1] - ranks[cut - start]
        options = []
        for width in (0, 0.25, 0.5, 1):
            first = start + np.searchsorted(ranks, below * (1 - width), side="right") - 1
            last = start + np.searchsorted(ranks, below + above * width) - 1
            low, high = self.high[min(first, cut - 1)], self.low[np.clip(last, cut, stop - 1)]
            heights = np.clip((middles - low) / (high - low), 0, 1)
            heights -= np.average(heights, weights=mass)
            gain = ((heights @ sums) ** 2).sum() / (mass @ heights**2)
            options.append((gain + _WIDTH_BONUS * width, float(low), float(high)))
        return max(options)[1:]

    def _centred(self, start: int, stop: int) -> Floats:
        mass, sums = self.mass[start:stop], self.sums[start:stop]
        return np.asarray(sums - mass[:, None] * sums.sum(axis=0) / mass.sum())
