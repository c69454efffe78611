"""What either kind of model hands over to be trained, and what a checkpoint keeps of it.

Which rows each step trains on.

The learning rate's schedule: a linear warm-up, and then a linear fall to zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import nn

from softwood.arrays import Ints
from softwood_training.running.checkpoints import State
from softwood_training.running.devices import random_state, set_random_state
from softwood_training.running.ranks import Ranks


class Loop(Protocol):
    """Trains a module on one rank's rows, a few steps to a round."""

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
    """A module to train, which comes and goes on the CPU."""

    name: str
    module: nn.Module
    start: Callable[[Rows, Ranks], Loop]
    """Makes the loop. It must hold `module`, since another rank gets a copy of the job."""
    rows: Rows
    cost: float = 1.0
    """In any unit, by which jobs are shared among threads and ranks."""


class Run:
    """A job under way in this process."""

    def __init__(self, job: Job[Rows], device: str, ranks: Ranks) -> None:
        self._module, self._device = job.module.to(device), device
        self.loop, self.done = job.start(job.rows, ranks), 0

    def advance(self) -> float:
        """Take a round, and give the share of them that is done."""
        self.loop.advance(self.done)
        self.done += 1
        return self.done / self.loop.rounds

    def state(self) -> State:
        """On the CPU, or rank 0 would receive each rank's tensors on the GPU of that number."""
        parts = {"module": self._module.state_dict(), "loop": self.loop.state()}
        moved = {name: _on_cpu(part) for name, part in parts.items()}
        return {"rounds": self.done, **moved, "random": random_state(self._device)}

    def restore(self, state: State | None) -> None:
        if state:
            self.done = state["rounds"]
            self._module.load_state_dict(state["module"])
            self.loop.restore(state["loop"])
            set_random_state(state["random"])


def balanced(costs: Sequence[float], count: int) -> list[list[int]]:
    """The numbers of jobs with these costs, in `count` hands of about equal cost."""
    hands: list[list[int]] = [[] for _ in range(count)]
    for number in sorted(range(len(costs)), key=lambda at: -costs[at]):
        min(hands, key=lambda hand: sum(costs[at] for at in hand)).append(number)
    return hands


def _on_cpu(value: object) -> object:
    if isinstance(value, dict):
        return {key: _on_cpu(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value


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


def rate_share(step: int, steps: int, warm_up: float = 0.1) -> float:
    """The share of the full rate at this step, counted from 1. `warm_up` is a share of `steps`."""
    done = (step - 0.5) / steps
    return min(done / warm_up, (1 - done) / (1 - warm_up))
