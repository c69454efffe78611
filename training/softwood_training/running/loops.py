"""Running either kind's training loops: on threads, over the ranks, and from a checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from softwood_training.running.checkpoints import Checkpoints, State
from softwood_training.running.devices import (
    Track,
    Work,
    one_thread_each,
    random_state,
    set_random_state,
    side_by_side,
)
from softwood_training.running.jobs import Job, Rows, Run, balanced
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.running.tours import lead_tour
from softwood_training.settings import Settings

_LEAST_SHARE = 16  # rows for each rank; with fewer, rank 0 trains alone

Keyed = Sequence[tuple[str, Job[Rows]]]
"""Jobs, each with its key in the checkpoint."""


@dataclass(frozen=True)
class Runner:
    """Where loops run. By default in this process, with no checkpoints."""

    ranks: Ranks = ALONE
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    threads: int = 0
    """For jobs side by side. With 0 they take turns, as those that draw on torch must."""

    def train(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train on the jobs' rows and on any shards.

        Jobs that can run side by side tour the ranks. Of the others, all ranks share each step.
        """
        left, ranks = self._unfinished(jobs, settings), self.ranks
        if ranks.count == 1:
            self._side_by_side(left, settings, ranks, track)
        elif any(len(job.rows) < _LEAST_SHARE * ranks.count for job in jobs):
            self._side_by_side(left, settings, ALONE, track)
        elif self.threads:
            side_by_side([Work(self._toured(left, settings))], 0, track)
        else:
            side_by_side([Work(self._divided(*each, settings)) for each in left], 0, track)

    def try_out(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train without the shards. Ranks take whole jobs."""
        ranks, left = self.ranks, self._unfinished(jobs, settings)
        if ranks.count == 1 or not self.threads:
            self._side_by_side(left, settings, ALONE, track)
            return
        shares = balanced([job.cost for _, job in left], ranks.count)
        own, *others = ([left[at] for at in share] for share in shares)
        for number, hand in enumerate(others, 1):
            ranks.hand(partial(_try_out, [job for _, job in hand], settings), number)
        self._side_by_side(own, settings, ALONE, track)
        trained: list[list[State]] = ranks.collected(list)
        for hand, states in zip(others, trained[1:], strict=True):
            for (key, job), state in zip(hand, states, strict=True):
                job.module.load_state_dict(state)
                _finished(key, job, settings, self.checkpoints)

    def _unfinished(self, jobs: Sequence[Job[Rows]], settings: Settings) -> Keyed[Rows]:
        """The others get the result that they had before."""
        left = []
        for job in jobs:
            key = self.checkpoints.begin(job.name)
            if "finished" in (saved := self.checkpoints.saved(key)):
                job.module.load_state_dict(saved["finished"])
                set_random_state(saved["random"])
            else:
                left.append((key, job))
        return left

    def _saved(self, key: str, rank: int = 0) -> State | None:
        saved = self.checkpoints.saved(key)
        return saved["ranks"][rank] if saved else None

    def _side_by_side(
        self, jobs: Keyed[Rows], settings: Settings, ranks: Ranks, track: Track
    ) -> None:
        works = [
            Work(_rounds(key, job, settings, self._saved(key), ranks, self.checkpoints), job.cost)
            for key, job in jobs
        ]
        side_by_side(works, self.threads, track)

    def _toured(self, left: Keyed[Rows], settings: Settings) -> Iterator[float]:
        def keep(number: int, run: Run) -> None:
            if self.checkpoints.due(key := left[number][0]):
                self.checkpoints.keep(key, {"ranks": [run.state()]})

        jobs, saved = [job for _, job in left], [self._saved(key) for key, _ in left]
        yield from lead_tour(jobs, saved, self.ranks, self.threads, keep)
        for key, job in left:
            _finished(key, job, settings, self.checkpoints)

    def _divided(self, key: str, job: Job[Rows], settings: Settings) -> Iterator[float]:
        rows, ranks = job.rows, self.ranks
        # Shuffled, or a file with a rhythm to its rows would give each rank rows of one sort.
        order = np.random.default_rng(settings.seed).permutation(len(rows))
        for number in range(1, ranks.count):
            share = replace(job, rows=rows.take(order[number :: ranks.count]))
            ranks.hand(partial(_take_part, share, settings, self._saved(key, number)), number)
        job = replace(job, rows=rows.take(order[:: ranks.count]))
        yield from _rounds(key, job, settings, self._saved(key), ranks, self.checkpoints)


def _try_out(jobs: Sequence[Job[Rows]], settings: Settings, ranks: Ranks) -> None:
    with one_thread_each() as threads:
        Runner(threads=threads).try_out(jobs, settings, iter)
    ranks.collected(lambda: [job.module.state_dict() for job in jobs])


def _take_part(job: Job[Rows], settings: Settings, saved: State | None, ranks: Ranks) -> None:
    torch.manual_seed(settings.seed + ranks.number)
    list(_rounds("", job, settings, saved, ranks, Checkpoints()))


def _rounds(
    key: str,
    job: Job[Rows],
    settings: Settings,
    saved: State | None,
    ranks: Ranks,
    checkpoints: Checkpoints,
) -> Iterator[float]:
    run = Run(job, settings.device, ranks)
    run.restore(saved)
    while run.done < run.loop.rounds:
        share = run.advance()
        if ranks.told(checkpoints.due(key)):
            checkpoints.keep(key, {"ranks": ranks.gathered(run.state())})
        yield share
    run.loop.finish()
    _finished(key, job, settings, checkpoints)


def _finished(key: str, job: Job[Rows], settings: Settings, checkpoints: Checkpoints) -> None:
    finished = job.module.cpu().state_dict()
    checkpoints.keep(key, {"finished": finished, "random": random_state(settings.device)})
