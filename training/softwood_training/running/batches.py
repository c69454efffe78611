"""Which rows each step trains on."""

from collections.abc import Sequence

import numpy as np

from softwood.arrays import Ints


class Batches:
    """Goes through some parts of the rows in a new order each epoch, one part at a time.

    A step's batch follows from its number, so a checkpoint has nothing to keep.
    """

    def __init__(self, sizes: Sequence[int], batch: int, seed: int) -> None:
        self._sizes, self._batch, self._seed = sizes, batch, seed
        self._lengths = np.array([size and max(1, size // batch) for size in sizes])
        self._steps, self._part, self._rows = range(0), 0, np.empty((0, batch), dtype=np.int64)

    def __getitem__(self, step: int) -> tuple[int, Ints]:
        """The part, and the rows in it."""
        if step not in self._steps:
            epoch, into = divmod(step, int(self._lengths.sum()))
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._sizes))
            ends = self._lengths[order].cumsum()
            at = int(ends.searchsorted(into, side="right"))
            self._part = part = int(order[at])
            stop = step - into + int(ends[at])
            self._steps = range(stop - self._lengths[part], stop)
            rows = np.random.default_rng([self._seed, epoch, part]).permutation(self._sizes[part])
            self._rows = np.resize(rows, (len(self._steps), self._batch))
        return self._part, self._rows[step - self._steps.start]
