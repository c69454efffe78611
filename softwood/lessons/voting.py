"""How the nearest voters move an answer.

    p(x) = p_model(x) + Σ w_i (y_i - m p_model(x) - (1 - m) p_model(x_i))

With `m` at 1 a lesson pulls the answer toward its label, and at 0 it passes on the model's mistake
on it. The weights are those of kernel ridge regression among the row's nearest voters alone.

Voters are the lessons and the remembered training rows. The latter take weight from a lesson that
lies where training knew better, and pull toward their own labels only as far as lessons have a say,
so with no lesson near, the answer is the trained one. A lesson that neither the model nor the other
voters support counts as very noisy. None of this is stored, so undoing a lesson is exact.
"""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.lessons.index import NEVER, UNIT, Index, nearest_voters, same_row, squared_distance

NEIGHBOURS = 32
ENOUGH_SUPPORT = 0.1
"""A lesson with less support than this is doubtful, and counts for less."""

_SQUARED_UNIT = float(UNIT * UNIT)
_LEAST_SCALE = 1e-6
_SUPPORT_WIDTH = 0.25
_LEAST_TRUST = 0.01
_NEW_CLASS_NOISE = 0.2
_MOSTLY = 0.6  # the share of mistakes among lessons from which they count in full as selected
_MOST_SELECTION = 10.0
_SMALL_CLASS = 10  # with fewer voters than this, a class cannot be expected to support its own
_UNSEEN_NEAREST = 0.15  # of the reach
_NEARLY_SAME = 0.15  # of the squared distance to the second nearest voter


class Voters(NamedTuple):
    """The remembered rows, and then the lessons."""

    filed: Index
    remembered: int
    labels: Floats  # (voters, targets); a class is its code
    outputs: Floats  # (voters, few): the trained model's answer, as in a record
    codes: Ints  # (voters, few)
    fold: Ints  # (trained classes or targets,): where each is now; -1 if retired
    class_sizes: Ints  # (classes,) in voters; empty for regression
    trained_classes: int  # how many of those, the first ones, training knew
    mistakes: int  # the lessons of those classes that the trained model got wrong


class Rule(NamedTuple):
    """What training chose."""

    noise: float  # the ridge: the larger, the more lessons it takes to move an answer
    mixing: float  # m
    reach: float  # the kernel's width is the squared distance to the furthest neighbour, up to this
    error: float  # the share of validation rows that the model got wrong; 1 if that is not known
    rows: float  # how many training rows the remembered ones are, or would be
    unseen: float  # if none is remembered: the weight that they would have had near any row
    spread: Floats  # (targets,): the size of an ordinary residual in regression


class Ballots(NamedTuple):
    """Who voted on each row."""

    voters: Ints  # (rows, NEIGHBOURS), nearest first; -1 past the last
    weights: Floats  # (rows, NEIGHBOURS)
    squared: Floats  # (rows, NEIGHBOURS) distances, between vectors of length 1
    obeyed: Ints  # (rows,): the newest lesson on that very row, or -1


@kernel(inline=True)
def _unpack(found: Ints, members: Ints, squared: Floats) -> int:
    """What a search found, as voters and squared distances. Returns the newest of them."""
    newest = -1
    for at in range(len(members)):
        members[at], squared[at] = found[at] & NEVER, (found[at] >> 32) / _SQUARED_UNIT
        newest = max(newest, members[at])
    return newest


@kernel(inline=True)
def _measure(index: Index, members: Ints, apart: Floats) -> None:
    vectors, slots = index.vectors, index.slots
    for at, member in enumerate(members):
        for other in range(at):
            between = squared_distance(vectors, slots[member], vectors, slots[members[other]])
            apart[at, other] = apart[other, at] = between / _SQUARED_UNIT


@kernel(inline=True)
def _scale(rule: Rule, squared: Floats) -> float:
    furthest = squared[-1] if len(squared) == NEIGHBOURS else rule.reach
    return max(min(furthest, rule.reach), _LEAST_SCALE)


@kernel(inline=True)
def _closeness(squared: float) -> float:
    """A rational quadratic kernel: near enough to exp(-squared), and many times as fast."""
    closeness = 1 / (1 + squared / 64)
    for _ in range(6):
        closeness *= closeness
    return closeness


@kernel(inline=True)
def _own_chance(outputs: Floats, codes: Ints, fold: Ints, lesson: int, code: float) -> float:
    """The trained model's probability for a lesson's class."""
    chance = 0.0
    for at in range(outputs.shape[1]):
        chance += outputs[lesson, at] * (fold[codes[lesson, at]] == code)
    return chance


@kernel(reorder=True)
def _support(
    voters: Voters, rule: Rule, lesson: int, members: Ints, squared: Floats, scale: float
) -> float:
    """From 0 to 1: how far the model, and the `members` at these distances, agree with a lesson."""
    labels, outputs = voters.labels, voters.outputs
    nearest = scale
    for at, member in enumerate(members):
        if member != lesson:
            nearest = min(nearest, squared[at])
    classified, support = len(voters.class_sizes) > 0, 1.0
    for target in range(labels.shape[1]):
        total, agreed = 1e-9, 0.0
        for at, member in enumerate(members):
            if member == lesson:
                continue
            weight = _closeness((squared[at] - nearest) / (_SUPPORT_WIDTH * scale))
            total += weight
            if classified:
                agreed += weight * (labels[member, 0] == labels[lesson, 0])
            elif member >= voters.remembered:
                agreed += weight * (labels[member, target] - outputs[member, target])
        if classified:
            own = _own_chance(outputs, voters.codes, voters.fold, lesson, labels[lesson, 0])
            return min(agreed / total + own, 1.0)
        residual = labels[lesson, target] - outputs[lesson, target]
        miss = min(abs(residual), abs(residual - agreed / total)) / rule.spread[target]
        support = min(support, 1 / (1 + (miss / 2) ** 4))
    return support


@kernel(reorder=True)
def _solve(matrix: Floats, vector: Floats, size: int) -> None:
    """In place, by Cholesky's method, from the lower triangle. LAPACK would need SciPy."""
    for row in range(size):
        for column in range(row + 1):
            rest = matrix[row, column]
            for at in range(column):
                rest -= matrix[row, at] * matrix[column, at]
            matrix[row, column] = rest / matrix[column, column] if column < row else np.sqrt(rest)
        for at in range(row):
            vector[row] -= matrix[row, at] * vector[at]
        vector[row] /= matrix[row, row]
    for row in range(size - 1, -1, -1):
        vector[row] /= matrix[row, row]
        for at in range(row):
            vector[at] -= matrix[row, at] * vector[row]


@kernel(inline=True)
def selection(voters: Voters, rule: Rule) -> float:
    """From 1 up: how many rows each remembered one stands for, if people teach only mistakes.

    More mistakes than the model's error would give imply right answers that nobody taught. Where
    labels are noisy, the mistakes would otherwise outvote them.
    """
    lessons = voters.filed.size - voters.remembered
    surplus = max(voters.mistakes - rule.error * lessons, 0.0)
    # A few more among many right answers are wrong labels, and no selection.
    surplus *= min(voters.mistakes / (_MOSTLY * lessons), 1.0) ** 2
    return min(1 + surplus / (rule.error * rule.rows + 1), _MOST_SELECTION)


@kernel(reorder=True)
def _weigh(
    voters: Voters,
    rule: Rule,
    members: Ints,
    squared: Floats,
    apart: Floats,
    matrix: Floats,
    weights: Floats,
) -> None:
    scale, sizes = _scale(rule, squared), voters.class_sizes
    outputs, codes, fold = voters.outputs, voters.codes, voters.fold
    rate, taught_noise = 1 / scale, rule.noise * selection(voters, rule)
    for at, member in enumerate(members):
        trust, noise = 1.0, rule.noise
        if member >= voters.remembered:
            code = int(voters.labels[member, 0]) if len(sizes) else -1
            # Noise between the trained classes says nothing of a class that a person adds.
            noise = _NEW_CLASS_NOISE if code >= voters.trained_classes else taught_noise
            if code < 0 or (
                sizes[code] >= _SMALL_CLASS
                and _own_chance(outputs, codes, fold, member, code) < ENOUGH_SUPPORT
            ):
                support = _support(voters, rule, member, members, apart[at], scale)
                trust = min(max(support / ENOUGH_SUPPORT, _LEAST_TRUST), 1.0)
        for other in range(at):
            matrix[at, other] = _closeness(rate * apart[at, other])
        matrix[at, at], weights[at] = noise + 1 / trust, _closeness(rate * squared[at])
    _solve(matrix, weights, len(members))

    second = min(squared[1], scale) if len(members) > 1 else scale
    if rule.unseen:
        # Training rows that the bundle does not hold lie near all the same, and take their share.
        second, present = min(second, _UNSEEN_NEAREST * rule.reach), 0.0
        for distance in squared:
            present += np.exp((_UNSEEN_NEAREST - distance / rule.reach) / _SUPPORT_WIDTH)
        for at in range(len(members)):
            weights[at] *= present / (present + rule.unseen)

    # However doubtful a lesson is, it holds for rows that are all but its own.
    if members[0] >= voters.remembered and squared[0] < _NEARLY_SAME * second:
        sameness = 1 - squared[0] / (_NEARLY_SAME * second)
        for at in range(len(members)):
            weights[at] *= 1 - sameness
        weights[0] += sameness


@kernel()
def _move(voters: Voters, mixing: float, members: Ints, weights: Floats, answer: Floats) -> None:
    """Change one trained answer in place, and remembered rows' weights to what they came to."""
    labels, taught, total = voters.labels, 0.0, 0.0
    for at, member in enumerate(members):
        taught += weights[at] * (member >= voters.remembered)
    for at, member in enumerate(members):
        if member < voters.remembered:
            weights[at] *= mixing * min(max(2 * taught, 0.0), 1.0)
        total += weights[at] * (1.0 if member < voters.remembered else mixing)
    for column in range(len(answer)):
        answer[column] *= 1 - total
    for at, member in enumerate(members):
        if len(voters.class_sizes):
            answer[int(labels[member, 0])] += weights[at]
        else:
            for target in range(labels.shape[1]):
                answer[target] += weights[at] * labels[member, target]
        if member >= voters.remembered:
            for few in range(voters.codes.shape[1]):
                column = voters.fold[voters.codes[member, few]]
                if column >= 0:
                    answer[column] -= (1 - mixing) * weights[at] * voters.outputs[member, few]


@kernel()
def _vote(
    voters: Voters, rule: Rule, queries: Ints, keys: Array, ballots: Ballots, outputs: Floats
) -> None:
    index = voters.filed
    found, cells = np.empty(NEIGHBOURS, np.int64), np.empty(len(index.pivots), np.int64)
    apart, matrix = np.zeros((NEIGHBOURS, NEIGHBOURS)), np.empty((NEIGHBOURS, NEIGHBOURS))
    for row in range(len(queries)):
        ballots.obeyed[row] = same_row(index, index.size, keys[row])
        count = nearest_voters(index, queries, row, -1, found, cells)
        members, squared = ballots.voters[row, :count], ballots.squared[row, :count]
        if _unpack(found, members, squared) >= voters.remembered:
            _measure(index, members, apart)
            _weigh(voters, rule, members, squared, apart, matrix, ballots.weights[row])
            _move(voters, rule.mixing, members, ballots.weights[row], outputs[row])


def vote(voters: Voters, rule: Rule, queries: Ints, keys: Array, outputs: Floats) -> Ballots:
    """Move the trained model's `outputs`, (rows, classes or targets) float64, in place."""
    shape, obeyed = (len(queries), NEIGHBOURS), np.empty(len(queries), np.int64)
    ballots = Ballots(np.full(shape, -1), np.zeros(shape), np.full(shape, np.inf), obeyed)
    _vote(voters, rule, np.array(queries, order="C"), np.array(keys), ballots, outputs)
    return ballots


@kernel()
def among_others(voters: Voters, rule: Rule, asked: Ints) -> tuple[Floats, Floats]:
    """These voters' support, and their squared distances to the nearest other."""
    index = voters.filed
    found, cells = np.empty(NEIGHBOURS, np.int64), np.empty(len(index.pivots), np.int64)
    supports, nearest = np.empty(len(asked)), np.empty(len(asked))
    for at in range(len(asked)):
        count = nearest_voters(
            index, index.vectors, int(index.slots[asked[at]]), asked[at], found, cells
        )
        members, squared = np.empty(count, np.int64), np.empty(count)
        _unpack(found, members, squared)
        supports[at] = _support(voters, rule, asked[at], members, squared, _scale(rule, squared))
        nearest[at] = squared[0] if count else np.inf
    return supports, nearest
