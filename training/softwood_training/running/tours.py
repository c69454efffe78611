"""Training independent jobs on rows that are spread over the ranks, by moving the jobs.

A small step costs no more than summing its gradient over the ranks would. So each job takes whole
steps on one rank's rows for a while, and then moves on to the next rank. This is the model hopping
of Nakandala, Zhang and Kumar's Cerebro (2020).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from softwood_training.running.checkpoints import State
from softwood_training.running.devices import Work, one_thread_each, side_by_side
from softwood_training.running.jobs import Job, Rows, Run, balanced
from softwood_training.running.ranks import Ranks

_LEGS = 64  # about; so that a job does not dwell long on one rank's rows

Leg = list[dict[int, int]]
"""For each rank, the jobs that it has, and the round that it takes each up to."""


def itinerary(costs: Sequence[float], rounds: Sequence[int], stops: int) -> Iterator[Leg]:
    """Legs that give every rank about the same work, and every job about as much of each rank."""
    done, served = [0] * len(costs), np.zeros((len(costs), stops))
    work = sum(costs) / min(stops, len(costs)) / max(_LEGS, 2 * stops)
    while any(left := [c * (1 - at / r) for c, at, r in zip(costs, done, rounds, strict=True)]):
        leg: Leg = [{} for _ in range(stops)]
        hands = [[job for job in hand if left[job]] for hand in balanced(left, stops)]
        for hand, stop in zip(
            *linear_sum_assignment([served[at].sum(0) for at in hands]), strict=True
        ):
            share = min(1, work / (sum(left[job] for job in hands[hand]) or 1))
            for job in hands[hand]:
                taken = math.ceil(share * (rounds[job] - done[job]))
                served[job, stop] += taken / rounds[job]
                leg[stop][job] = done[job] = done[job] + taken
        yield leg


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
    stop = Ranks(shards=ranks.shards, stop=ranks.number, stops=ranks.count)
    runs = [Run(job, "cpu", stop) for job in jobs]
    for run, state in zip(runs, saved, strict=True):
        run.restore(state)
    return runs


def _legs(
    jobs: Sequence[Job[Rows]], runs: Sequence[Run], ranks: Ranks, threads: int
) -> Iterator[float]:
    """After each, every rank has every run as it stands."""

    def rounds(run: Run, until: int) -> Iterator[float]:
        while run.done < until:
            yield run.advance()

    def states(here: Iterable[int]) -> dict[int, State]:
        return {at: runs[at].state() for at in here}

    costs, lengths = [job.cost for job in jobs], [run.loop.rounds for run in runs]
    for leg in itinerary(costs, lengths, ranks.count) if jobs else []:
        if all(runs[at].done >= until for hand in leg for at, until in hand.items()):
            continue  # before the checkpoint
        here = leg[ranks.number]
        side_by_side([Work(rounds(runs[at], here[at]), costs[at]) for at in here], threads, iter)
        for number, theirs in enumerate(ranks.shared(partial(states, here))):
            for at, state in theirs.items() if number != ranks.number else []:
                runs[at].restore(state)
        yield sum(run.done for run in runs) / sum(lengths)
