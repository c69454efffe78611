"""A job, which is a module with the loop that trains it, and the schedules that loops share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from softwood.arrays import Ints
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import Ranks
from softwood_training.settings import Settings

AfterRound = Callable[[int, Callable[[], State]], None]
"""Takes the number of finished rounds, and a function that gives the loop's state."""


@dataclass(eq=False)
class Job(ABC):
    """A module to train. Until it runs, it can be copied to another rank."""

    name: str
    module: nn.Module
    """It is on the CPU before and after."""
    rows: Any
    """They have a length, and `take` gives a rank its share."""
    settings: Settings
    rounds: int
    """A round is a few steps. A run can be stopped and resumed between two."""
    cost: float = 1.0
    """In any unit, by which jobs are shared among threads and ranks."""

    @abstractmethod
    def run(self, ranks: Ranks, done: int, state: State, after_round: AfterRound) -> None:
        """Train from the start, or else from the `state` that the loop had after `done` rounds.

        The state is all that changes, apart from the module and torch's random state.
        """


def batches(sizes: Sequence[int], batch: int, seed: int) -> Iterator[tuple[int, Ints]]:
    """Endless batches from parts of these sizes: the part's number, and the rows in it.

    Each epoch has a new order, and finishes one part before it begins the next.
    """
    random, parts = np.random.default_rng(seed), np.flatnonzero(sizes).tolist()
    while True:
        random.shuffle(parts)
        for part in parts:
            order = random.permutation(max(sizes[part], batch)) % sizes[part]
            for start in range(0, len(order) - batch + 1, batch):
                yield part, order[start : start + batch]


def learning_rate_factor(step: int, steps: int, warm_up: float = 0.1) -> float:
    """A linear rise to 1 over the first `warm_up` of the steps, then a linear fall to 0.

    `step` counts from 0.
    """
    done = (step + 0.5) / steps
    return min(done / warm_up, (1 - done) / (1 - warm_up))
