"""Running training jobs: on threads, across ranks, and from a checkpoint."""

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
    run_concurrently,
    set_random_state,
)
from softwood_training.running.jobs import Job, Rows
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.settings import Settings

_MIN_ROWS_PER_RANK = 16  # with fewer, rank 0 trains alone

Keyed = Sequence[tuple[str, Job[Rows]]]
"""Jobs, each with its key in the checkpoint."""


@dataclass(frozen=True)
class Runner:
    """Where jobs run. By default in this process, with no checkpoints."""

    ranks: Ranks = ALONE
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    threads: int = 0
    """How many jobs may run at once. It is 0 for jobs that use torch's threads or random state."""

    def train(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train on the jobs' rows and on any shards. Several ranks divide each batch."""
        unfinished, ranks = self._unfinished(jobs, settings), self.ranks
        if ranks.count == 1:
            self._run_here(unfinished, settings, ranks, track)
        elif any(len(job.rows) < _MIN_ROWS_PER_RANK * ranks.count for job in jobs):
            self._run_here(unfinished, settings, ALONE, track)
        else:
            works = [
                Work(self._data_parallel(key, job, settings), job.cost) for key, job in unfinished
            ]
            run_concurrently(works, 1, track)

    def run_trials(self, jobs: Sequence[Job[Rows]], settings: Settings, track: Track) -> None:
        """Train without the shards. Several ranks each take whole jobs."""
        ranks, unfinished = self.ranks, self._unfinished(jobs, settings)
        if ranks.count == 1 or not self.threads:
            self._run_here(unfinished, settings, ALONE, track)
            return
        own, *others = _balanced(unfinished, ranks.count)
        for number, share in enumerate(others, 1):
            ranks.send_task(partial(_run_trials, [job for _, job in share], settings), number)
        self._run_here(own, settings, ALONE, track)
        trained: list[list[State]] = ranks.collect(list)
        for share, states in zip(others, trained[1:], strict=True):
            for (key, job), state in zip(share, states, strict=True):
                job.module.load_state_dict(state)
                _keep_result(key, job, settings, self.checkpoints)

    def _unfinished(self, jobs: Sequence[Job[Rows]], settings: Settings) -> Keyed[Rows]:
        """The jobs that still have to run. The others get their result from the checkpoint."""
        unfinished = []
        for job in jobs:
            key = self.checkpoints.begin(job.name)
            if "finished" in (saved := self.checkpoints.saved(key)):
                job.module.load_state_dict(saved["finished"])
                set_random_state(saved["random"])
            else:
                unfinished.append((key, job))
        return unfinished

    def _saved(self, key: str, rank: int = 0) -> State | None:
        saved = self.checkpoints.saved(key)
        return saved["ranks"][rank] if saved else None

    def _run_here(self, jobs: Keyed[Rows], settings: Settings, ranks: Ranks, track: Track) -> None:
        works = [
            Work(_rounds(key, job, settings, self._saved(key), ranks, self.checkpoints), job.cost)
            for key, job in jobs
        ]
        run_concurrently(works, self.threads, track)

    def _data_parallel(self, key: str, job: Job[Rows], settings: Settings) -> Iterator[float]:
        rows, ranks = job.rows, self.ranks
        # Shuffled, or a file whose rows repeat a pattern would give each rank rows of one sort.
        order = np.random.default_rng(settings.seed).permutation(len(rows))
        for number in range(1, ranks.count):
            share = replace(job, rows=rows.take(order[number :: ranks.count]))
            ranks.send_task(partial(_run_share, share, settings, self._saved(key, number)), number)
        job = replace(job, rows=rows.take(order[:: ranks.count]))
        yield from _rounds(key, job, settings, self._saved(key), ranks, self.checkpoints)


def _balanced(jobs: Keyed[Rows], count: int) -> Sequence[Keyed[Rows]]:
    """The jobs in `count` shares of about equal cost."""
    shares: list[list[tuple[str, Job[Rows]]]] = [[] for _ in range(count)]
    for keyed in sorted(jobs, key=lambda keyed: -keyed[1].cost):
        min(shares, key=lambda share: sum(job.cost for _, job in share)).append(keyed)
    return shares


def _run_trials(jobs: Sequence[Job[Rows]], settings: Settings, ranks: Ranks) -> None:
    with one_thread_each() as threads:
        Runner(threads=threads).run_trials(jobs, settings, iter)
    ranks.collect(lambda: [job.module.state_dict() for job in jobs])


def _run_share(job: Job[Rows], settings: Settings, saved: State | None, ranks: Ranks) -> None:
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
    """Run the job, and after each round yield the share of it that is done."""
    module = job.module.to(settings.device)
    loop = job.start(job.rows, ranks)
    if saved:
        module.load_state_dict(saved["module"])
        loop.restore(saved["loop"])
        set_random_state(saved["random"])
    for number in range(saved["rounds"] if saved else 0, loop.rounds):
        loop.advance(number)
        if ranks.broadcast(checkpoints.due(key)):
            state = {
                "rounds": number + 1,
                # On the CPU, or rank 0 would receive each rank's tensors on that rank's GPU.
                "module": _on_cpu(module.state_dict()),
                "loop": _on_cpu(loop.state()),
                "random": random_state(settings.device),
            }
            checkpoints.keep(key, {"ranks": ranks.gather(state)})
        yield (number + 1) / loop.rounds
    loop.finish()
    _keep_result(key, job, settings, checkpoints)


def _keep_result(key: str, job: Job[Rows], settings: Settings, checkpoints: Checkpoints) -> None:
    finished = job.module.cpu().state_dict()
    checkpoints.keep(key, {"finished": finished, "random": random_state(settings.device)})


def _on_cpu(value: object) -> object:
    if isinstance(value, dict):
        return {key: _on_cpu(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value
