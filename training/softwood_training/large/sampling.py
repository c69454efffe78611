"""Which rows of a large table stay in memory."""

import numpy as np

from softwood.arrays import Array
from softwood.dataset import Dataset
from softwood.files.plan import Plan
from softwood_training.large.shards import records_of

SAMPLE_CELLS, LEAST_SAMPLE = 1 << 23, 50_000
"""A table of more cells than the first, and more rows than the second, is sampled."""
_OF_EACH_CLASS = 20


def sampled_share(plan: Plan) -> float:
    return min(1.0, max(SAMPLE_CELLS / plan.schema.width, LEAST_SAMPLE) / plan.rows)


class Sampler:
    """Takes a random share of each block, and the rows that no sample may lack.

    Those are the first of each class, each column's least and greatest so far, taught examples,
    and rows whose `exposure` is not above 0. So checks of the sample are checks of the table.
    """

    def __init__(self, plan: Plan, exposure: str | None, random: np.random.Generator) -> None:
        self._share, self._random = sampled_share(plan), random
        self._exposure = exposure
        self._seen: dict[int, int] = {}
        self._records: Array | float = -np.inf

    def __call__(self, block: Dataset) -> Array:
        """(rows,) bool."""
        taken = self._random.random(len(block)) < self._share
        if not len(block):
            return taken
        if block.ids is not None:
            taken |= block.ids != ""
        for codec, values in block.schema.by_column(block.values):
            if codec.column.name == self._exposure:
                taken |= ~(values > 0)
        for label in np.unique(block.labels).tolist() if block.outcome.classes else []:
            if (seen := self._seen.get(label, 0)) < _OF_EACH_CLASS:
                rows = np.flatnonzero(block.labels == label)[: _OF_EACH_CLASS - seen]
                taken[rows], self._seen[label] = True, seen + len(rows)
        cells = records_of(block)
        extremes = np.stack([np.fmax.reduce(cells), -np.fmin.reduce(cells)])
        for side, column in np.argwhere(extremes > self._records):
            taken[np.argmax(cells[:, column] == extremes[side, column] * (1 - 2 * side))] = True
        self._records = np.fmax(self._records, extremes)
        return taken
