"""Training jobs, their schedules, and running them: on threads, over ranks, from a checkpoint."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from softwood.arrays import Ints
from softwood_training.running import devices
from softwood_training.running.checkpoints import Checkpoints, State
from softwood_training.running.progress import Progress
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.settings import Settings

_MIN_ROWS_PER_RANK = 16  # with fewer, rank 0 trains alone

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


@dataclass(frozen=True)
class Runner:
    """Where jobs run. By default in this process, silently and with no checkpoints."""

    ranks: Ranks = ALONE
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    progress: Progress = field(default_factory=Progress)
    threads: int = 1
    """How many jobs may run at once. Jobs that use torch's threads or random state need 1."""

    def train(self, jobs: Sequence[Job], description: str) -> None:
        """Train on the jobs' rows and on any shards. Several ranks divide each batch."""
        few_rows = min(len(job.rows) for job in jobs) < _MIN_ROWS_PER_RANK * self.ranks.count
        ranks = ALONE if few_rows and self.ranks.count > 1 else self.ranks
        self._run_all(self._unfinished(jobs), ranks, description)

    def run_trials(self, jobs: Sequence[Job], description: str, shared: bool = False) -> None:
        """Train without the shards. If they are `shared`, several ranks each take whole jobs."""
        unfinished, ranks = self._unfinished(jobs), self.ranks if shared else ALONE
        own, *others = (unfinished[number :: ranks.count] for number in range(ranks.count))
        questions: list[Callable[[], Any]] = [partial(self._run_all, own, ALONE, description)]
        questions += [partial(_trained_states, [job for _, job in share]) for share in others]
        _, *answers = ranks.ask_each(questions)
        for (key, job), state in zip(chain(*others), chain(*answers), strict=True):
            job.module.load_state_dict(state)
            self._keep_result(key, job)

    def _unfinished(self, jobs: Sequence[Job]) -> list[tuple[str, Job]]:
        """The jobs that still have to run, the longest first, each with its key in the checkpoint.

        The others get their result from the checkpoint.
        """
        unfinished = []
        for job in sorted(jobs, key=lambda job: -job.cost):
            key = self.checkpoints.begin(job.name)
            if "finished" in (saved := self.checkpoints.saved(key)):
                job.module.load_state_dict(saved["finished"])
                devices.set_random_state(saved["random"])
            else:
                unfinished.append((key, job))
        return unfinished

    def _run_all(self, jobs: list[tuple[str, Job]], ranks: Ranks, description: str) -> None:
        """An error or Ctrl-C stops them all within a round."""
        fresh: list[State] = [{}] * ranks.count
        saved = {key: self.checkpoints.saved(key).get("ranks", fresh) for key, _ in jobs}
        left = sum(job.rounds - saved[key][0].get("rounds", 0) for key, job in jobs)
        bar = self.progress.track(range(left), description)
        lock, stop = threading.Lock(), threading.Event()

        def tick() -> None:
            if stop.is_set():
                raise CancelledError
            with lock:
                next(bar)

        def run(key: str, job: Job) -> None:
            self._run(key, _shared_out(job, saved[key], ranks), saved[key][0], ranks, tick)

        threads = self.threads if ranks.count == 1 else 1
        devices.call_all([partial(run, key, job) for key, job in jobs], threads, stop)
        list(bar)  # which ends its line

    def _run(
        self, key: str, job: Job, saved: State, ranks: Ranks, tick: Callable[[], None]
    ) -> None:
        def after_round(done: int, loop: Callable[[], State]) -> None:
            tick()
            if ranks.broadcast(self.checkpoints.due(key)):
                # On the CPU, or rank 0 would receive each rank's tensors on that rank's GPU.
                state = _on_cpu({"module": job.module.state_dict(), "loop": loop()})
                state |= {"rounds": done, "random": devices.random_state(job.settings.device)}
                states = ranks.collect(lambda: state)
                self.checkpoints.keep(key, lambda: {"ranks": states})

        job.module.to(job.settings.device)
        if saved:
            job.module.load_state_dict(saved["module"])
            devices.set_random_state(saved["random"])
        job.run(ranks, saved.get("rounds", 0), saved.get("loop", {}), after_round)
        self._keep_result(key, job)

    def _keep_result(self, key: str, job: Job) -> None:
        module, random = job.module.cpu(), partial(devices.random_state, job.settings.device)
        self.checkpoints.keep(key, lambda: {"finished": module.state_dict(), "random": random()})


def _shared_out(job: Job, saved: list[State], ranks: Ranks) -> Job:
    """Start each other rank on its share of the job's rows, and give rank 0's."""
    if ranks.count == 1:
        return job
    # Shuffled, or a file whose rows repeat a pattern would give each rank rows of one sort.
    order = np.random.default_rng(job.settings.seed).permutation(len(job.rows))
    shares = [copy.copy(job) for _ in range(ranks.count)]
    for number, share in enumerate(shares):
        share.rows = job.rows.take(order[number :: ranks.count])
        if number:
            ranks.send_task(partial(_run_share, share, saved[number]), number)
    return shares[0]


def _run_share(job: Job, saved: State, ranks: Ranks) -> None:
    torch.manual_seed(job.settings.seed + ranks.number)
    Runner()._run("", job, saved, ranks, tick=lambda: None)


def _trained_states(jobs: Sequence[Job]) -> list[State]:
    with devices.one_thread_each() as threads:
        Runner(threads=threads).run_trials(jobs, "")
    return [job.module.state_dict() for job in jobs]


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value
