"""A job, which is a module with the loop that trains it, and the schedules that loops share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from torch import nn

from softwood.arrays import Ints
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import Ranks


class Loop(Protocol):
    """Trains a module on one rank's rows, a few steps at a time. Those make one round."""

    rounds: int

    def advance(self, number: int) -> None:
        """Take the steps of this round."""

    def finish(self) -> None: ...

    def state(self) -> State:
        """All that changes from round to round, but for the module and torch's random state."""

    def restore(self, state: State) -> None: ...


class Divisible(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> Self: ...


Rows = TypeVar("Rows", bound=Divisible)


@dataclass(frozen=True)
class Job(Generic[Rows]):
    """A module to train. It is on the CPU before and after."""

    name: str
    module: nn.Module
    start: Callable[[Rows, Ranks], Loop]
    """Makes the loop. It must hold `module`, since another rank gets a copy of the job."""
    rows: Rows
    cost: float = 1.0
    """In any unit, by which jobs are shared among threads and ranks."""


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
            order = np.arange(len(self._sizes))
            if len(order) > 1:  # making a generator takes as long as a small table's step
                np.random.default_rng([self._seed, epoch]).shuffle(order)
            ends = self._lengths[order].cumsum()
            at = int(ends.searchsorted(into, side="right"))
            self._part = part = int(order[at])
            stop = step - into + int(ends[at])
            self._steps = range(stop - self._lengths[part], stop)
            rows = np.random.default_rng([self._seed, epoch, part]).permutation(self._sizes[part])
            self._rows = np.resize(rows, (len(self._steps), self._batch))
        return self._part, self._rows[step - self._steps.start]


def learning_rate_factor(step: int, steps: int, warm_up: float = 0.1) -> float:
    """A linear rise to 1 over the first `warm_up` of the steps, then a linear fall to 0.

    `step` counts from 1.
    """
    done = (step - 0.5) / steps
    return min(done / warm_up, (1 - done) / (1 - warm_up))
