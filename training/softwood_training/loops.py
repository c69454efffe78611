"""Running either kind's training loop: on its device, over the ranks, and from a checkpoint."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self, TypeVar

import numpy as np
import torch
from torch import nn

from softwood.arrays import Ints
from softwood_training.checkpoints import Checkpoints, State
from softwood_training.devices import random_state, set_random_state
from softwood_training.ranks import ALONE, Ranks
from softwood_training.settings import Settings

Track = Callable[[range], Iterator[int]]

_LEAST_SHARE = 16  # rows for each rank; with fewer, rank 0 trains alone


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
class Runner:
    """Where loops run. By default in this process, with no checkpoints."""

    ranks: Ranks = ALONE
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    @property
    def alone(self) -> "Runner":
        return replace(self, ranks=ALONE)

    def train(
        self,
        name: str,
        module: nn.Module,
        start: Callable[[Rows, Ranks], Loop],
        rows: Rows,
        settings: Settings,
        track: Track,
    ) -> None:
        """Train `module`, which comes and goes on the CPU, with the loop that `start` makes.

        Each rank gets its share of `rows` and a copy of `start`, which must hold `module`.
        """
        saved = self.checkpoints.begin(name) or {}
        if "finished" in saved:
            module.load_state_dict(saved["finished"])
            set_random_state(saved["random"])
            return
        ranks = self.ranks if len(rows) >= _LEAST_SHARE * self.ranks.count else ALONE
        states = saved.get("ranks", [None] * ranks.count)
        if ranks.count > 1:
            # Shuffled, or a file with a rhythm to its rows would give each rank rows of one sort.
            order = np.random.default_rng(settings.seed).permutation(len(rows))
            for number in range(1, ranks.count):
                begin = partial(start, rows.take(order[number :: ranks.count]))
                ranks.hand(partial(_work, module, begin, settings, states[number]), number)
            rows = rows.take(order[:: ranks.count])
        _go(module, partial(start, rows), settings, states[0], ranks, self.checkpoints, track)
        finished = copy.deepcopy(module.cpu().state_dict())
        self.checkpoints.keep({"finished": finished, "random": random_state(settings.device)})


def _work(
    module: nn.Module,
    start: Callable[[Ranks], Loop],
    settings: Settings,
    saved: State | None,
    ranks: Ranks,
) -> None:
    torch.manual_seed(settings.seed + ranks.number)
    _go(module, start, settings, saved, ranks, Checkpoints(), iter)


def _go(
    module: nn.Module,
    start: Callable[[Ranks], Loop],
    settings: Settings,
    saved: State | None,
    ranks: Ranks,
    checkpoints: Checkpoints,
    track: Track,
) -> None:
    module.to(settings.device)
    loop = start(ranks)
    if saved:
        module.load_state_dict(saved["module"])
        loop.restore(saved["loop"])
        set_random_state(saved["random"])
    for number in track(range(saved["rounds"] if saved else 0, loop.rounds)):
        loop.advance(number)
        if ranks.told(checkpoints.due()):
            state = {"rounds": number + 1, "module": module.state_dict(), "loop": loop.state()}
            state["random"] = random_state(settings.device)
            checkpoints.keep({"ranks": ranks.gathered(_on_cpu(state))})
    loop.finish()


def _on_cpu(state: State) -> State:
    """Or rank 0 would receive each rank's tensors on the GPU of that number."""

    def moved(value: object) -> object:
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return value.cpu() if isinstance(value, torch.Tensor) else value

    return {key: moved(value) for key, value in state.items()}
