"""How a row's nearest examples move its answer.

The true answer near a row is taken for a Gaussian process whose mean is the trained answer p, and
the row's nearest examples for noisy observations of it. The estimate is

    p + Σ w_i (y_i - p),    w = (K + noise)⁻¹ k

where K holds the examples' closeness to each other and k their closeness to the row. The examples
are the lessons and the remembered training rows. The model has learned the latter already, so they
have no more say than the lessons, and with no lesson near, the answer is the trained one. Where
the model is a better guide than neighbours are, `Rule.mixing` replaces a share of each y_i - p by
the example's own residual, so that a lesson which agrees with the model moves nothing.

A lesson is noisier the less *support* it has from the model and from its neighbours, and it has
no say once newer lessons have replaced its label. None of this is stored, so undoing one is exact.

Nine numbers were set by hand: the eight below, and `NEIGHBOURS`. benchmarks/lessons/ablation.py
measures what each part is worth.
"""

import math
from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.lessons.index import NEIGHBOURS, UNIT, Index, Neighbours, write_lane
from softwood.simd import (
    LANES,
    aligned_matrix,
    exp,
    filled,
    load,
    multiply_add,
    squared_distances,
    store,
    where_greater,
)

NEAR = 8
"""A row is near a lesson if it is no further from it than this many remembered rows are. While
lessons are few, only such rows are voted on. A vote would hardly move the others."""
ENOUGH_SUPPORT = 0.1
"""A lesson with less is suspect, and its noise grows. People give about one wrong label in ten."""
CONFLICTS = 7
"""A label is outdated once this many pairs of nearest neighbours set it against newer lessons.
Fewer come about by chance, and along the border of two classes that were taught in turn."""
NEARLY_SAME = 0.1
"""A row is a near copy of a lesson within this share of its squared distance to anything else."""
LEAST_NOISE = 1 / 8
"""That of clean labels, which a new class has, and a model that had no validation rows. With less,
one wrong lesson moves too many rows."""
NOISE_LIMIT = 2.0
"""Training's search for the noise stops at this many times the odds of unexplained variance.
Training rows add little to a model that has learned them, so validation would choose too much."""
CLASS_EXPONENT = 2
"""Of those odds, for a classifier. Its labels are mostly clean unless it explains under half."""
SHARPENING = 8
"""With this many times the classes, the power of voted probabilities is 1 higher. See `voted`."""

_TINY, _LEAST_LOG = 1e-6, -20.0  # keep the arithmetic finite, and clear of slow denormal numbers
_APART = 1024  # times class codes, so that two classes agree as good as not at all
_PLACE, _TIME, _STREAK, _NEAREST, _NEWEST, _BACKING, _SUPPORT, _OUTDATED = range(8)  # in `found`


class ExampleTable(NamedTuple):
    """All that can vote, by position: the remembered training rows, and then the lessons."""

    search_index: Index
    remembered: int
    labels: Floats  # (examples, targets); a class is its code
    # The label less the trained answer; 0 for a remembered row. A classifier keeps it only for the
    # label's class, which comes first, and for the likeliest few. `residual_classes` has the codes.
    residuals: Floats
    residual_classes: Ints
    times: Ints  # (examples,): 0 for a remembered row, and then one more for each batch of lessons
    streaks: Floats  # (examples,): see `streaks`
    class_sizes: Ints  # (classes,) in examples; empty for regression
    trained_classes: int  # how many of those, the first ones, training knew
    mistakes: int  # the lessons of those classes that the trained model got wrong


class Rule(NamedTuple):
    """The hyperparameters of the vote, which training chooses or measures on validation rows."""

    spread: Floats  # (targets,): the size of an ordinary residual in regression
    noise: float = LEAST_NOISE  # the larger, the more lessons it takes to move an answer
    reach: float = 2.0  # limits the kernel's width; 2 is the squared distance of unrelated rows
    mixing: float = 1.0  # at 0 a lesson passes on its residual and not its label
    error: float = 1.0  # the share of rows that the model gets wrong; 1 if that is not known
    rows: float = 1.0  # how many training rows are remembered, or would be


class Votes(NamedTuple):
    """Each row's nearest examples, and their weights in its answer."""

    members: Ints  # (rows, NEIGHBOURS), nearest first; -1 past the last
    squared: Floats  # (rows, NEIGHBOURS) distances, between vectors of length 1
    weights: Floats  # (rows, NEIGHBOURS)
    taught: Floats  # (rows,) from 0 to 1: the weight of the lessons together
    obeyed: Ints  # (rows,): the newest lesson on that very row, or -1


class _Scratch(NamedTuple):
    """What is worked out for one row's neighbours. Each last axis runs over them."""

    pages: Ints  # their vectors, as the index holds them
    labels: Floats  # (targets, neighbours), scaled so that closeness measures agreement
    closeness: Floats  # (neighbours + 1, neighbours), from 0 to 1; the last is to the row itself
    agreement: Floats  # (neighbours, neighbours), from 0 to 1
    found: Floats  # (8, neighbours)


def selection(examples: ExampleTable, rule: Rule) -> float:
    """From 1 up: how many times noisier lessons are, for being chosen among the mistakes.

    More mistakes than right answers, and than the model's error would give, imply right answers
    that nobody taught. Where labels are noisy, the mistakes would otherwise outvote them. That
    noise is no more than the model's usual mistakes among a row's neighbours. Without this limit,
    an accurate model could never be taught a new policy.
    """
    lessons, mistakes = examples.search_index.size - examples.remembered, examples.mistakes
    surplus = max(mistakes - max(lessons - mistakes, rule.error * lessons), 0.0)
    return 1 + min(surplus / (rule.error * rule.rows + 1), rule.error * NEIGHBOURS)


def streaks(codes: Floats, residuals: Floats) -> Floats:
    """For each lesson that ends a run of NEIGHBOURS with one class, how likely the model found it.

    It is their mean trained probability, less its largest standard error, and 0 for other lessons.
    If two runs add up to more than 1, they cannot be two policies for the same kind of row. They
    come from a file that was sorted by label.
    """
    found = np.zeros(len(codes))
    if len(codes) >= NEIGHBOURS:
        windows = np.lib.stride_tricks.sliding_window_view
        unbroken = windows(codes[1:] == codes[:-1], NEIGHBOURS - 1).all(axis=1)
        likely = 1 - windows(residuals, NEIGHBOURS)[unbroken].mean(axis=1)
        found[NEIGHBOURS - 1 :][unbroken] = likely - math.sqrt(1 / 4 / NEIGHBOURS)
    return found


def weigh(
    examples: ExampleTable, rule: Rule, near: Neighbours, obeyed: Ints, reached: Array
) -> Votes:
    """Only the rows that are `reached` get any weights."""
    weights, taught = np.zeros(near.members.shape), np.zeros(len(near.members))
    votes = Votes(near.members, near.squared, weights, taught, obeyed)
    _weigh(examples, rule, rule.noise * selection(examples, rule), reached, votes)
    return votes


@kernel()
def _weigh(
    examples: ExampleTable, rule: Rule, taught_noise: float, reached: Array, votes: Votes
) -> None:
    scratch, remembered, sizes = _scratch(examples), examples.remembered, examples.class_sizes
    matrix, found = scratch.closeness, scratch.found
    for row in np.flatnonzero(reached):
        members, squared, weights = votes.members[row], votes.squared[row], votes.weights[row]
        if members.max() < remembered:
            continue
        count = _count(members)
        width = max(min(squared[-1], rule.reach), _TINY)
        _judge(examples, rule, members[:count], width, scratch)
        # Outdated lessons take the places of examples further off, so the rest stand in for them.
        current = 1 - found[_OUTDATED, :count].sum() / count
        for at in range(count):
            noise, trust = rule.noise, 1.0
            if members[at] >= remembered:
                noise, trust = taught_noise, min(found[_SUPPORT, at] / ENOUGH_SUPPORT, 1.0)
                if len(sizes):
                    code = int(examples.labels[members[at], 0])
                    noise = noise if code < examples.trained_classes else LEAST_NOISE
                    # So small a class cannot be expected to support its own.
                    trust = 1.0 if sizes[code] * ENOUGH_SUPPORT <= 1 else trust
                trust *= 1 - found[_OUTDATED, at]
            matrix[at, at] = (1 + noise * current) / max(trust, _TINY)
            matrix[count, at] = -squared[at] / width
        for first in range(0, NEIGHBOURS, LANES):
            store(matrix, count, first, exp(load(matrix, count, first), _LEAST_LOG, 0.0))
        _solve(matrix, weights[:count])

        # However doubtful a lesson is, it holds for near copies of its row.
        radius = NEARLY_SAME * min(squared[1], width)
        if squared[0] < radius and members[0] >= remembered and not found[_OUTDATED, 0]:
            weights *= squared[0] / radius
            weights[0] += 1 - squared[0] / radius
        taught = 0.0
        for at in range(count):
            taught += weights[at] * (members[at] >= remembered)
        votes.taught[row] = taught = min(max(taught, 0.0), 1.0)
        remembered_share = min(taught / max(1 - taught, _TINY), 1.0)
        for at in range(count):
            weights[at] *= (taught > 0) if members[at] >= remembered else remembered_share


def voted(examples: ExampleTable, rule: Rule, votes: Votes, trained: Floats) -> Floats:
    """The trained answers after the vote: (rows, classes) float32, or (rows, targets) values."""
    if not (classes := len(examples.class_sizes)):
        values = np.array(trained, np.float64, order="C")
        _move_values(examples, rule.mixing, votes, values)
        return values
    # Ridge weights shrink the vote, the more so the noisier lessons are taken to be, and spread it
    # over many classes. So the probabilities are raised to a power, as far as lessons have a say.
    power = selection(examples, rule) + math.log(classes, SHARPENING)
    shares = np.array(trained, np.float32, order="C")
    _move_shares(examples, rule.mixing, power, votes, shares)
    return shares


@kernel()
def _move_values(examples: ExampleTable, mixing: float, votes: Votes, values: Floats) -> None:
    for row in np.flatnonzero(votes.taught):
        members, weights = votes.members[row], votes.weights[row]
        for target, trained in enumerate(values[row]):
            for at in range(_count(members)):
                pull = mixing * (examples.labels[members[at], target] - trained)
                pull += (1 - mixing) * examples.residuals[members[at], target]
                values[row, target] += weights[at] * pull


@kernel()
def _move_shares(
    examples: ExampleTable, mixing: float, full_power: float, votes: Votes, shares: Floats
) -> None:
    moved, least = np.empty(shares.shape[1], np.float32), np.float32(math.exp(_LEAST_LOG))
    for row in np.flatnonzero(votes.taught):
        members, weights = votes.members[row], votes.weights[row]
        kept, largest, total = 1 - mixing * weights.sum(), least, 0.0
        for code in range(len(moved)):
            moved[code] = kept * shares[row, code]
        for at in range(_count(members)):
            member, passed_on = members[at], (1 - mixing) * weights[at]
            moved[int(examples.labels[member, 0])] += mixing * weights[at]
            for few in range(examples.residuals.shape[1] if passed_on else 0):
                code = examples.residual_classes[member, few]
                moved[code] += passed_on * examples.residuals[member, few]
        for code in range(len(moved)):
            # A class that is voted down keeps one neighbour's share of its trained probability.
            moved[code] = max(moved[code], shares[row, code] / NEIGHBOURS + least)
            largest = max(largest, moved[code])
        power = np.float32(1 + (full_power - 1) * votes.taught[row])
        negligible = largest * least ** (np.float32(1) / power)
        for code, share in enumerate(moved):
            moved[code] = (share / largest) ** power if share > negligible else least
            total += moved[code]
        for code, share in enumerate(moved):
            shares[row, code] = share * np.float32(1 / total)


@kernel()
def support_of(examples: ExampleTable, rule: Rule, lessons: Ints, near: Neighbours) -> Floats:
    """From 0 to 1: how far the model, and the examples `near` each lesson, agree with it."""
    scratch, found = _scratch(examples), np.empty(len(lessons))
    members = np.empty(NEIGHBOURS, np.int64)
    for row, lesson in enumerate(lessons):
        members[0] = lesson
        for at in range(1, NEIGHBOURS):
            members[at] = near.members[row, at - 1]
        width = max(min(near.squared[row, -1], rule.reach), _TINY)
        _judge(examples, rule, members[: _count(members)], width, scratch)
        found[row] = scratch.found[_SUPPORT, 0]
    return found


@kernel(inline=True)
def _count(members: Ints) -> int:
    return len(members) if members[-1] >= 0 else int(members.argmin())


@kernel()
def _scratch(examples: ExampleTable) -> _Scratch:
    pairs, targets = examples.search_index.vectors.shape[1], examples.labels.shape[1]
    return _Scratch(
        aligned_matrix(NEIGHBOURS, pairs).view(np.int32).reshape(-1, pairs, LANES),
        aligned_matrix(targets, NEIGHBOURS),
        aligned_matrix(NEIGHBOURS + 1, NEIGHBOURS),
        aligned_matrix(NEIGHBOURS, NEIGHBOURS),
        aligned_matrix(8, NEIGHBOURS),
    )


@kernel(inline=True)
def _judge(
    examples: ExampleTable, rule: Rule, members: Ints, width: float, scratch: _Scratch
) -> None:
    """Find these neighbours' closeness, their support, and which of them are outdated."""
    vectors, found, labels = examples.search_index.vectors, scratch.found, scratch.labels
    classified, targets = len(examples.class_sizes) > 0, len(labels)
    for at, member in enumerate(members):
        write_lane(scratch.pages, at, vectors, member)
        found[_PLACE, at], found[_TIME, at] = at, examples.times[member]
        found[_STREAK, at] = examples.streaks[member]
        for target in range(targets):
            # Two residuals half agree if they differ by the spread, and two classes never do.
            labels[target, at] = (
                examples.labels[member, 0] * _APART
                if classified
                else examples.residuals[member, target] / (rule.spread[target] * targets**0.5)
            )
    for first in range(0, len(members), LANES):
        _compare(vectors, members, width, scratch, first)
    for first in range(0, len(members), LANES):
        _count_conflicts(len(members), scratch, first)
    for at, member in enumerate(members):
        by_model = 1 - examples.residuals[member, 0]
        if not classified:
            unlike = 0.0
            for target in range(targets):
                unlike += labels[target, at] ** 2
            by_model = 1 / (1 + unlike)
        outdated = member >= examples.remembered and found[_OUTDATED, at] >= CONFLICTS
        # An outdated lesson is suspect, but less so than one that was wrong from the start.
        most = ENOUGH_SUPPORT - _TINY if outdated else 1.0
        found[_SUPPORT, at] = min(found[_SUPPORT, at] + by_model, most)
        found[_OUTDATED, at] = outdated


@kernel(inline=True)
def _compare(vectors: Ints, members: Ints, width: float, scratch: _Scratch, first: int) -> None:
    """Compare a vector of neighbours, from the `first` on, with each neighbour in turn.

    For each, this also finds its nearest other, the time of the newest that agrees with it, and the
    share of the others that agree, weighted by closeness.
    """
    found, labels, own = scratch.found, scratch.labels, load(scratch.found, _PLACE, first)
    least, nearest, newest = filled(np.inf), filled(0), filled(0)
    agreed, total, times = filled(0), filled(0), load(found, _TIME, first)
    backing, since = filled(-1), filled(-1)  # which takes out each neighbour itself
    for at, member in enumerate(members):  # in a loop of their own, so that the processor overlaps
        squared = squared_distances(scratch.pages, first // LANES, vectors, member)
        store(scratch.closeness, at, first, squared)
    for at in range(len(members)):
        squared = load(scratch.closeness, at, first)
        # A neighbour is no witness for itself. Its own closeness is set with its noise.
        squared = where_greater((own - at) * (own - at), 0, squared, np.inf)
        nearest = where_greater(least, squared, at, nearest)
        least = where_greater(least, squared, squared, least)
        unlike = filled(1)
        for target in range(len(labels)):
            difference = load(labels, target, first) - labels[target, at]
            unlike = multiply_add(difference, difference, unlike)
        closeness, agreement = exp(squared * (-1 / (width * UNIT**2)), _LEAST_LOG, 0.0), 1 / unlike
        store(scratch.closeness, at, first, closeness)
        store(scratch.agreement, at, first, agreement)
        agreed, total = multiply_add(closeness, agreement, agreed), total + closeness
        backing = backing + where_greater(times, found[_TIME, at], 0, agreement)
        since = since + where_greater(times, found[_TIME, at], 0, 1)
        agreeing = where_greater(agreement, 1 - agreement, found[_TIME, at], 0)
        newest = where_greater(agreeing, newest, agreeing, newest)
    store(found, _NEAREST, first, nearest)
    store(found, _NEWEST, first, newest)
    odds = backing / (since - backing + _TINY)
    store(found, _BACKING, first, where_greater(odds, 1, 1, odds))
    # Others that are all far away are no witnesses.
    store(found, _SUPPORT, first, agreed / where_greater(total, 1, total, 1))


@kernel(inline=True)
def _count_conflicts(count: int, scratch: _Scratch, first: int) -> None:
    """A conflict is two nearest neighbours: one has the label, and one came after all that do.

    It counts as far as the newer one is backed by those taught with it or since. A policy says the
    same of many rows, where careless lessons say one thing here and another there.
    """
    found, conflicts, newest = scratch.found, filled(0), load(scratch.found, _NEWEST, first)
    for at in range(count):
        other = int(found[_NEAREST, at])
        if found[_STREAK, at] + found[_STREAK, other] <= 1:
            for newer, older in ((at, other), (other, at)):
                conflict = load(scratch.agreement, older, first) * found[_BACKING, newer]
                conflicts = conflicts + where_greater(found[_TIME, newer], newest, conflict, 0)
    store(found, _OUTDATED, first, conflicts)


@kernel(inline=True)
def _solve(columns: Floats, solution: Floats) -> None:
    """By Gauss-Jordan elimination. A positive definite matrix needs no pivoting.

    The column after the matrix's last is the right-hand side.
    """
    count = len(solution)
    for pivot in range(count):
        solution[pivot] = inverse = np.float32(1) / columns[pivot, pivot]
        columns[pivot, pivot] = 0
        low, high = load(columns, pivot, 0) * -inverse, load(columns, pivot, LANES) * -inverse
        for column in range(pivot + 1, count + 1):
            factor = columns[column, pivot]
            store(columns, column, 0, multiply_add(factor, low, load(columns, column, 0)))
            store(columns, column, LANES, multiply_add(factor, high, load(columns, column, LANES)))
    for at in range(count):
        solution[at] *= columns[count, at]
