"""Drawing rows at random, by their weights and without losing a rare class."""

from functools import lru_cache

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.dataset import Dataset
from softwood.schema import Schema
from softwood_training.large.shards import Shards
from softwood_training.running.batches import Batches


def drawn(rows: Ints, weights: Floats | None, rng: np.random.Generator) -> Ints:
    """The rows shuffled, or as many drawn by `weights`, which is indexed by row."""
    if weights is None or not len(rows):
        return rng.permutation(rows)
    return rng.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())


def sample(shuffled: Ints, classes: Array | None, count: int) -> Ints:
    """The first `count` of some rows, and a few more of each class that is rare among them."""
    if classes is None:
        return shuffled[:count]
    by_class = classes[shuffled].argsort(kind="stable")
    ordered = classes[shuffled[by_class]]
    rank = np.arange(len(shuffled)) - ordered.searchsorted(ordered)
    return shuffled[np.union1d(np.arange(min(count, len(shuffled))), by_class[rank < 5])]


class ShardBatches:
    """Each step's rows from the shards."""

    def __init__(self, shards: Shards, schema: Schema, batch: int, seed: int) -> None:
        @lru_cache(maxsize=1)
        def part(number: int) -> Dataset:
            data, random = shards.load(number, schema), np.random.default_rng([seed, number])
            return data.take(drawn(np.arange(len(data)), data.weights, random))

        self._part, self._batches = part, Batches(shards.sizes, batch, seed)

    def __getitem__(self, step: int) -> Dataset:
        number, rows = self._batches[step]
        return self._part(number).take(rows)
