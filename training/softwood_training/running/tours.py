"""Training independent jobs on rows that are spread over the ranks, by moving the jobs.

A small step costs no more than summing its gradient over the ranks would. So each job takes whole
steps on one rank's rows for a while, and then moves on to the next rank. This is the model hopping
of Nakandala, Zhang and Kumar's Cerebro (2020).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from softwood_training.running.checkpoints import State
from softwood_training.running.jobs import Job, Rows, Run, balanced
from softwood_training.running.ranks import Ranks, Tour
from softwood_training.running.side_by_side import Work, one_thread_each, side_by_side


def lead_tour(
    jobs: Sequence[Job[Rows]],
    saved: Sequence[State | None],
    ranks: Ranks,
    threads: int,
    keep: Callable[[int, Run], None],
) -> Iterator[float]:
    """For rank 0, whose modules end up trained. `keep` gets each job's number and run, each leg."""
    for number in range(1, ranks.count):
        ranks.hand(partial(_follow, jobs, saved), number)
    runs = _started(jobs, saved, ranks)
    for share in _legs(jobs, runs, ranks, threads):
        for number, run in enumerate(runs):
            keep(number, run)
        yield share
    for run in runs:
        run.loop.finish()


def _follow(jobs: Sequence[Job[Rows]], saved: Sequence[State | None], ranks: Ranks) -> None:
    with one_thread_each() as threads:
        list(_legs(jobs, _started(jobs, saved, ranks), ranks, threads))


def _started(jobs: Sequence[Job[Rows]], saved: Sequence[State | None], ranks: Ranks) -> list[Run]:
    stop = Ranks(shards=ranks.shards, tour=Tour(ranks.number, ranks.count))
    runs = [Run(job, "cpu", stop) for job in jobs]
    for run, state in zip(runs, saved, strict=True):
        run.restore(state)
    return runs


def _legs(
    jobs: Sequence[Job[Rows]], runs: Sequence[Run], ranks: Ranks, threads: int
) -> Iterator[float]:
    """After each, every rank has every run as it stands."""
    tour, hands = Tour(ranks.number, ranks.count), balanced(jobs, ranks.count)

    def ends(run: Run, leg: int) -> int:
        return min(run.loop.rounds, (leg + 1) * tour.stay(run.loop.rounds))

    def rounds(run: Run, leg: int) -> Iterator[float]:
        while run.done < ends(run, leg):
            run.advance()
            yield 1 - (ends(run, leg) - run.done) / tour.stay(run.loop.rounds)

    def states(here: list[int]) -> dict[int, State]:
        return {at: runs[at].state() for at in here}

    for leg in range(tour.legs):
        if all(run.done >= ends(run, leg) for run in runs):
            continue
        here = hands[(ranks.number - leg) % ranks.count]
        side_by_side([Work(rounds(runs[at], leg), jobs[at].cost) for at in here], threads, iter)
        for number, theirs in enumerate(ranks.shared(partial(states, here))):
            for at, state in theirs.items() if number != ranks.number else []:
                runs[at].restore(state)
        yield (leg + 1) / tour.legs
