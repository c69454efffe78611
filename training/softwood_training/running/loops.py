"""Running either kind's training loops: on threads, over the ranks, and from a checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import nn

from softwood.arrays import Ints
from softwood_training.running.checkpoints import Checkpoints, State
from softwood_training.running.devices import random_state, set_random_state
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.running.side_by_side import Track, Work, one_thread_each, side_by_side
from softwood_training.settings import Settings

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
class Job(Generic[Rows]):
    """A module to train, which comes and goes on the CPU."""

    name: str
    module: nn.Module
    start: Callable[[Rows, Ranks], Loop]
    """Makes the loop. It must hold `module`, since another rank gets a copy of the job."""
    rows: Rows
    cost: float = 1.0
    """In any unit. Side by side, the dearest jobs start first."""


@dataclass(frozen=True)
class Runner:
    """Where loops run. By default in this process, with no checkpoints."""

    ranks: Ranks = ALONE
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    threads: int = 0
    """For jobs side by side. With 0 they take turns, as those that draw on torch must."""

    def train(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train on the jobs' rows and on any shards. All ranks share each step."""
        if self.ranks.count == 1:
            self._side_by_side(self._unfinished(jobs, settings), settings, self.ranks, track)
        else:
            works = [self._divided(*each, settings) for each in self._unfinished(jobs, settings)]
            side_by_side(works, 0, track)

    def try_out(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train without the shards. Such steps are too small to share, so ranks take whole jobs."""
        ranks, hands = self.ranks, [self._unfinished(jobs, settings)]
        if ranks.count > 1 and self.threads:
            hands = _balanced(hands[0], ranks.count)
        for number, hand in enumerate(hands[1:], 1):
            ranks.hand(partial(_try_out, [job for _, job in hand], settings), number)
        self._side_by_side(hands[0], settings, ALONE, track)
        if len(hands) > 1:
            trained: list[list[State]] = ranks.exchanged(lambda: [[]] * ranks.count)
            for hand, states in zip(hands[1:], trained[1:], strict=True):
                for (key, job), state in zip(hand, states, strict=True):
                    job.module.load_state_dict(state)
                    _finished(key, job, settings, self.checkpoints)

    def _unfinished(
        self, jobs: Sequence[Job[Rows]], settings: Settings
    ) -> list[tuple[str, Job[Rows]]]:
        """With their checkpoints' keys. The others get the result that they had before."""
        left = []
        for job in jobs:
            key = self.checkpoints.begin(job.name)
            if "finished" in (saved := self.checkpoints.saved(key)):
                job.module.load_state_dict(saved["finished"])
                set_random_state(saved["random"])
            else:
                left.append((key, job))
        return sorted(left, key=lambda each: -each[1].cost) if self.threads else left

    def _side_by_side(
        self, jobs: Sequence[tuple[str, Job[Rows]]], settings: Settings, ranks: Ranks, track: Track
    ) -> None:
        works = []
        for key, job in jobs:
            [state] = self.checkpoints.saved(key).get("ranks", [None])
            works.append(_rounds(key, job, settings, state, ranks, self.checkpoints))
        side_by_side(works, self.threads, track)

    def _divided(self, key: str, job: Job[Rows], settings: Settings) -> Work:
        rows = job.rows
        ranks = self.ranks if len(rows) >= _LEAST_SHARE * self.ranks.count else ALONE
        states = self.checkpoints.saved(key).get("ranks", [None] * ranks.count)
        if ranks.count > 1:
            # Shuffled, or a file with a rhythm to its rows would give each rank rows of one sort.
            order = np.random.default_rng(settings.seed).permutation(len(rows))
            for number in range(1, ranks.count):
                share = replace(job, rows=rows.take(order[number :: ranks.count]))
                ranks.hand(partial(_take_part, share, settings, states[number]), number)
            job = replace(job, rows=rows.take(order[:: ranks.count]))
        yield from _rounds(key, job, settings, states[0], ranks, self.checkpoints)


def _balanced(
    jobs: Sequence[tuple[str, Job[Rows]]], count: int
) -> list[list[tuple[str, Job[Rows]]]]:
    hands: list[list[tuple[str, Job[Rows]]]] = [[] for _ in range(count)]
    for each in jobs:
        min(hands, key=lambda hand: sum(job.cost for _, job in hand)).append(each)
    return hands


def _try_out(jobs: Sequence[Job[Rows]], settings: Settings, ranks: Ranks) -> None:
    with one_thread_each() as threads:
        Runner(threads=threads).try_out(jobs, settings, iter)
    ranks.exchanged(lambda: [[job.module.state_dict() for job in jobs], *[[]] * (ranks.count - 1)])


def _take_part(job: Job[Rows], settings: Settings, saved: State | None, ranks: Ranks) -> None:
    torch.manual_seed(settings.seed + ranks.number)
    side_by_side([_rounds("", job, settings, saved, ranks, Checkpoints())], 0, iter)


def _rounds(
    key: str,
    job: Job[Rows],
    settings: Settings,
    saved: State | None,
    ranks: Ranks,
    checkpoints: Checkpoints,
) -> Work:
    module = job.module.to(settings.device)
    loop = job.start(job.rows, ranks)
    if saved:
        module.load_state_dict(saved["module"])
        loop.restore(saved["loop"])
        set_random_state(saved["random"])
    for number in range(saved["rounds"] if saved else 0, loop.rounds):
        loop.advance(number)
        if ranks.told(checkpoints.due(key)):
            state = {"rounds": number + 1, "module": module.state_dict(), "loop": loop.state()}
            state["random"] = random_state(settings.device)
            checkpoints.keep(key, {"ranks": ranks.gathered(_on_cpu(state))})
        yield (number + 1) / loop.rounds
    loop.finish()
    _finished(key, job, settings, checkpoints)


def _finished(key: str, job: Job[Rows], settings: Settings, checkpoints: Checkpoints) -> None:
    finished = job.module.cpu().state_dict()
    checkpoints.keep(key, {"finished": finished, "random": random_state(settings.device)})


def _on_cpu(state: State) -> State:
    """Or rank 0 would receive each rank's tensors on the GPU of that number."""

    def moved(value: object) -> object:
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        return value.cpu() if isinstance(value, torch.Tensor) else value

    return {key: moved(value) for key, value in state.items()}
