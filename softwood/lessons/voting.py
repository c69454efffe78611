"""How a row's nearest examples move its answer.

The true answer near a row is taken for a Gaussian process whose mean is the trained answer p, and
the row's nearest examples for noisy observations of it. The estimate is

    p + Σ w_i (y_i - p),    w = (K + noise)⁻¹ k

where K holds the examples' closeness to each other and k their closeness to the row. The examples
are the lessons and the remembered training rows. The model has learned the latter already, so they
count only as far as lessons have weight, and with no lesson near, the answer is the trained one.

A lesson is noisier the less *support* it has from the model and from its neighbours, and it has
no say once newer lessons have replaced its label. None of this is stored, so undoing one is exact.

benchmarks/lessons/ablation.py leaves out each part in turn.
"""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints, kernel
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

ENOUGH_SUPPORT = 0.1
"""A lesson with less is suspect, and its noise grows. People give about one wrong label in ten."""
CONFLICTS = 7
"""A label is outdated once this many pairs of nearest neighbours set it against newer lessons.
Fewer come about by chance, and along the border of two classes that were taught in turn."""
NEARLY_SAME = 0.1
"""A row is a near copy of a lesson within this share of its squared distance to anything else."""
MOST_SELECTION = 10.0
"""See `selection`. Without a limit, an accurate model could never be taught a new policy."""
USUAL_NOISE = 0.2
"""For a class that training never saw, and a model that had no rows to choose the noise on."""
REMEMBERED_GAIN = 2.0
"""Remembered rows count in full once lessons have half the weight, and so can outvote them."""

_TINY, _LEAST_LOG = 1e-6, -20.0  # keep the arithmetic finite, and clear of slow denormal numbers
_PLACE, _TIME, _NEAREST, _CLOSEST, _NEWEST, _SUPPORT, _OUTDATED = range(7)  # rows of `found`


class ExampleTable(NamedTuple):
    """All that can vote, by position: the remembered training rows, and then the lessons."""

    search_index: Index
    remembered: int
    labels: Floats  # (examples, targets); a class is its code
    # The label less the trained answer, or 1 less its trained probability. 0 for a remembered row.
    residuals: Floats
    times: Ints  # (examples,): 0 for a remembered row, and then one more for each batch of lessons
    class_sizes: Ints  # (classes,) in examples; empty for regression
    trained_classes: int  # how many of those, the first ones, training knew
    mistakes: int  # the lessons of those classes that the trained model got wrong


class Rule(NamedTuple):
    """The hyperparameters of the vote, which training chooses or measures on validation rows."""

    spread: Floats  # (targets,): the size of an ordinary residual in regression
    noise: float = USUAL_NOISE  # the larger, the more lessons it takes to move an answer
    reach: float = 2.0  # limits the kernel's width; 2 is the squared distance of unrelated rows
    sharpness: float = 0.0  # the inverse temperature of voted probabilities; 0 if none was fitted
    mixing: float = 1.0  # in regression, at 0 a lesson passes on its residual and not its label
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
    closeness: Floats  # (neighbours, neighbours), from 0 to 1
    agreement: Floats  # the same
    found: Floats  # (7, neighbours)


def selection(examples: ExampleTable, rule: Rule) -> float:
    """From 1 up: how many times noisier lessons are, for being chosen among the mistakes.

    More mistakes than the model's error would give imply right answers that nobody taught. Where
    labels are noisy, the mistakes would otherwise outvote them.
    """
    lessons = examples.search_index.size - examples.remembered
    surplus = max(examples.mistakes - rule.error * lessons, 0.0)
    # A surplus among many right answers is more likely wrong labels than selection.
    surplus *= (examples.mistakes / lessons) ** 2
    return min(1 + surplus / (rule.error * rule.rows + 1), MOST_SELECTION)


def weigh(examples: ExampleTable, rule: Rule, near: Neighbours, obeyed: Ints) -> Votes:
    weights, taught = np.zeros(near.members.shape), np.zeros(len(near.members))
    votes = Votes(near.members, near.squared, weights, taught, obeyed)
    _weigh(examples, rule, rule.noise * selection(examples, rule), votes)
    return votes


@kernel()
def _weigh(examples: ExampleTable, rule: Rule, taught_noise: float, votes: Votes) -> None:
    scratch, remembered, sizes = _scratch(examples), examples.remembered, examples.class_sizes
    matrix, found = scratch.closeness, scratch.found
    for row in range(len(votes.members)):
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
                    noise = noise if code < examples.trained_classes else USUAL_NOISE
                    # So small a class cannot be expected to support its own.
                    trust = 1.0 if sizes[code] * ENOUGH_SUPPORT <= 1 else trust
                trust *= 1 - found[_OUTDATED, at]
            matrix[at, at] = (1 + noise * current) / max(trust, _TINY)
            weights[at] = np.exp(-np.float32(squared[at] / width))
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
        for at in range(count):
            weights[at] *= 1.0 if members[at] >= remembered else min(REMEMBERED_GAIN * taught, 1.0)


@kernel()
def moved(examples: ExampleTable, mixing: float, votes: Votes, trained: Floats) -> Floats:
    """The trained answers, (rows, classes or targets), after the vote."""
    labels, residuals, answers = examples.labels, examples.residuals, trained.copy()
    for row in range(len(trained)):
        members, weights = votes.members[row], votes.weights[row]
        if len(examples.class_sizes):
            answers[row] *= 1 - weights.sum()
            for at in range(_count(members)):
                answers[row, int(labels[members[at], 0])] += weights[at]
            continue
        for at in range(_count(members)):
            for target in range(labels.shape[1]):
                pull = mixing * (labels[members[at], target] - trained[row, target])
                pull += (1 - mixing) * residuals[members[at], target]
                answers[row, target] += weights[at] * pull
    return answers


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
        aligned_matrix(NEIGHBOURS, NEIGHBOURS),
        aligned_matrix(NEIGHBOURS, NEIGHBOURS),
        aligned_matrix(7, NEIGHBOURS),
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
        for target in range(targets):
            # Two residuals half agree at twice the spread, and two classes never do.
            scaled = examples.residuals[member, target] / (2 * rule.spread[target] * targets**0.5)
            labels[target, at] = examples.labels[member, 0] * 100 if classified else scaled
    for first in range(0, len(members), LANES):
        _compare(vectors, members, width, scratch, first)
    for first in range(0, len(members), LANES):
        _witness(len(members), scratch, first)
    for at, member in enumerate(members):
        by_model = 1 - examples.residuals[member, 0]
        if not classified:
            by_model = 1 / (1 + np.square(labels[:, at]).sum() ** 2)
        outdated = member >= examples.remembered and found[_OUTDATED, at] >= CONFLICTS
        # An outdated lesson is suspect, but less so than one that was wrong from the start.
        most = ENOUGH_SUPPORT * (1 - 1 / CONFLICTS) if outdated else 1.0
        found[_SUPPORT, at] = min(found[_SUPPORT, at] + by_model, most)
        found[_OUTDATED, at] = outdated


@kernel(inline=True)
def _compare(vectors: Ints, members: Ints, width: float, scratch: _Scratch, first: int) -> None:
    """Compare a vector of neighbours, from the `first` on, with each neighbour in turn.

    For each, this also finds its nearest other, and the time of the newest that agrees with it.
    """
    found, labels, own = scratch.found, scratch.labels, load(scratch.found, _PLACE, first)
    least, nearest, newest = filled(np.inf), filled(0), filled(0)
    for at, member in enumerate(members):
        squared = squared_distances(scratch.pages, first // LANES, vectors, member)
        # A neighbour is no witness for itself. Its own closeness is set with its noise.
        squared = where_greater((own - at) * (own - at), 0, squared, np.inf)
        nearest = where_greater(least, squared, at, nearest)
        least = where_greater(least, squared, squared, least)
        unlike = filled(0)
        for target in range(len(labels)):
            difference = load(labels, target, first) - labels[target, at]
            unlike = multiply_add(difference, difference, unlike)
        closeness = exp(squared * (-1 / (width * UNIT**2)), _LEAST_LOG, 0.0)
        agreement = 1 / multiply_add(unlike, unlike, 1)
        store(scratch.closeness, at, first, closeness)
        store(scratch.agreement, at, first, agreement)
        agreeing = where_greater(agreement, 0.5, found[_TIME, at], 0)
        newest = where_greater(agreeing, newest, agreeing, newest)
    store(found, _NEAREST, first, nearest)
    store(found, _NEWEST, first, newest)
    store(found, _CLOSEST, first, exp(least * (-1 / (width * UNIT**2)), -1.0, 0.0))


@kernel(inline=True)
def _witness(count: int, scratch: _Scratch, first: int) -> None:
    """For a vector of neighbours, find the share of the others that agree, and count conflicts.

    The nearest others count most, unless even they are beyond the kernel's width. A conflict is a
    pair of nearest neighbours, in which one has the label and one came after all that have it.
    """
    found, conflicts, agreed, total = scratch.found, filled(0), filled(0), filled(0)
    newest, scale = load(found, _NEWEST, first), 1 / load(found, _CLOSEST, first)
    for at in range(count):
        weight = load(scratch.closeness, at, first) * scale
        weight = weight * weight * (weight * weight)
        agreed = multiply_add(weight, load(scratch.agreement, at, first), agreed)
        total = total + weight
        other = int(found[_NEAREST, at])
        for newer, older in ((at, other), (other, at)):
            agreement = load(scratch.agreement, older, first)
            conflicts = conflicts + where_greater(found[_TIME, newer], newest, agreement, 0)
    store(found, _SUPPORT, first, agreed / where_greater(total, 1, total, 1))
    store(found, _OUTDATED, first, conflicts)


@kernel(inline=True)
def _solve(matrix: Floats, vector: Floats) -> None:
    """In place, by Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    for pivot in range(len(vector)):
        inverse, solved = np.float32(-1) / matrix[pivot, pivot], vector[pivot]
        low, high = load(matrix, pivot, 0), load(matrix, pivot, LANES)
        for row in range(len(vector)):
            factor = matrix[row, pivot] * inverse * np.float32(row != pivot)
            store(matrix, row, 0, multiply_add(factor, low, load(matrix, row, 0)))
            store(matrix, row, LANES, multiply_add(factor, high, load(matrix, row, LANES)))
            vector[row] += factor * solved
    for row in range(len(vector)):
        vector[row] /= matrix[row, row]
