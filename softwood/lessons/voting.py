"""How a row's nearest examples move its answer.

    p(x) = p_model(x) + Σ w_i (y_i - m p_model(x) - (1 - m) p_model(x_i))

With `m` at 1 a lesson pulls the answer toward its label, and at 0 it passes on the model's mistake
on it. The weights are those of kernel ridge regression among the row's nearest examples alone.

The examples are the lessons and the remembered training rows. The latter take weight from a lesson
that lies where training knew better, and pull toward their own labels only as far as lessons have
weight, so with no lesson near, the answer is the trained one. A lesson that neither the model nor
its neighbours support counts as very noisy. None of this is stored, so undoing a lesson is exact.
"""

from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints, kernel
from softwood.lessons.index import NEVER, UNIT, Index, same_row, search, squared_distance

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
_SMALL_CLASS = 10  # with fewer examples than this, a class cannot be expected to support its own
_UNSEEN_NEAREST = 0.15  # of the reach
_NEARLY_SAME = 0.15  # of the squared distance to the second nearest example


class ExampleTable(NamedTuple):
    """All that can vote, by position: the remembered training rows, and then the lessons."""

    search_index: Index
    remembered: int
    labels: Floats  # (examples, targets); a class is its code
    outputs: Floats  # (examples, few): the trained model's answer, as in a record
    codes: Ints  # (examples, few)
    fold: Ints  # (trained classes or targets,): where each is now; -1 if retired
    class_sizes: Ints  # (classes,) in examples; empty for regression
    trained_classes: int  # how many of those, the first ones, training knew
    mistakes: int  # the lessons of those classes that the trained model got wrong


class Rule(NamedTuple):
    """The hyperparameters of the vote, which training chooses."""

    noise: float  # the ridge: the larger, the more lessons it takes to move an answer
    mixing: float  # m
    reach: float  # the kernel's width is the squared distance to the furthest neighbour, up to this
    error: float  # the share of validation rows that the model got wrong; 1 if that is not known
    rows: float  # how many training rows the remembered ones are, or would be
    unseen: float  # if none is remembered: the weight that they would have had near any row
    spread: Floats  # (targets,): the size of an ordinary residual in regression


class Votes(NamedTuple):
    """Each row's nearest examples, and their weights in its answer."""

    members: Ints  # (rows, NEIGHBOURS), nearest first; -1 past the last
    weights: Floats  # (rows, NEIGHBOURS)
    squared: Floats  # (rows, NEIGHBOURS) distances, between vectors of length 1
    obeyed: Ints  # (rows,): the newest lesson on that very row, or -1


@kernel(inline=True)
def _unpack(found: Ints, members: Ints, squared: Floats) -> int:
    """What a search found, as examples and squared distances. Returns the newest of them."""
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
    examples: ExampleTable, rule: Rule, lesson: int, members: Ints, squared: Floats, scale: float
) -> float:
    """From 0 to 1: how far the model, and the `members` at these distances, agree with a lesson."""
    labels, outputs = examples.labels, examples.outputs
    nearest = scale
    for at, member in enumerate(members):
        if member != lesson:
            nearest = min(nearest, squared[at])
    classified, support = len(examples.class_sizes) > 0, 1.0
    for target in range(labels.shape[1]):
        total, agreed = 1e-9, 0.0
        for at, member in enumerate(members):
            if member == lesson:
                continue
            weight = _closeness((squared[at] - nearest) / (_SUPPORT_WIDTH * scale))
            total += weight
            if classified:
                agreed += weight * (labels[member, 0] == labels[lesson, 0])
            elif member >= examples.remembered:
                agreed += weight * (labels[member, target] - outputs[member, target])
        if classified:
            own = _own_chance(outputs, examples.codes, examples.fold, lesson, labels[lesson, 0])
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
def selection(examples: ExampleTable, rule: Rule) -> float:
    """From 1 up: how many rows each remembered one stands for, if people teach only mistakes.

    More mistakes than the model's error would give imply right answers that nobody taught. Where
    labels are noisy, the mistakes would otherwise outvote them.
    """
    lessons = examples.search_index.size - examples.remembered
    surplus = max(examples.mistakes - rule.error * lessons, 0.0)
    # A few more among many right answers are wrong labels, and no selection.
    surplus *= min(examples.mistakes / (_MOSTLY * lessons), 1.0) ** 2
    return min(1 + surplus / (rule.error * rule.rows + 1), _MOST_SELECTION)


@kernel(reorder=True)
def _weigh(
    examples: ExampleTable,
    rule: Rule,
    members: Ints,
    squared: Floats,
    apart: Floats,
    matrix: Floats,
    weights: Floats,
) -> None:
    scale, sizes = _scale(rule, squared), examples.class_sizes
    outputs, codes, fold = examples.outputs, examples.codes, examples.fold
    rate, taught_noise = 1 / scale, rule.noise * selection(examples, rule)
    for at, member in enumerate(members):
        trust, noise = 1.0, rule.noise
        if member >= examples.remembered:
            code = int(examples.labels[member, 0]) if len(sizes) else -1
            # Noise between the trained classes says nothing of a class that a person adds.
            noise = _NEW_CLASS_NOISE if code >= examples.trained_classes else taught_noise
            if code < 0 or (
                sizes[code] >= _SMALL_CLASS
                and _own_chance(outputs, codes, fold, member, code) < ENOUGH_SUPPORT
            ):
                support = _support(examples, rule, member, members, apart[at], scale)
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
    if members[0] >= examples.remembered and squared[0] < _NEARLY_SAME * second:
        sameness = 1 - squared[0] / (_NEARLY_SAME * second)
        for at in range(len(members)):
            weights[at] *= 1 - sameness
        weights[0] += sameness


@kernel()
def _move(
    examples: ExampleTable, mixing: float, members: Ints, weights: Floats, answer: Floats
) -> None:
    """Change one trained answer in place, and remembered rows' weights to what they came to."""
    labels, taught, total = examples.labels, 0.0, 0.0
    for at, member in enumerate(members):
        taught += weights[at] * (member >= examples.remembered)
    for at, member in enumerate(members):
        if member < examples.remembered:
            weights[at] *= mixing * min(max(2 * taught, 0.0), 1.0)
        total += weights[at] * (1.0 if member < examples.remembered else mixing)
    for column in range(len(answer)):
        answer[column] *= 1 - total
    for at, member in enumerate(members):
        if len(examples.class_sizes):
            answer[int(labels[member, 0])] += weights[at]
        else:
            for target in range(labels.shape[1]):
                answer[target] += weights[at] * labels[member, target]
        if member >= examples.remembered:
            for few in range(examples.codes.shape[1]):
                column = examples.fold[examples.codes[member, few]]
                if column >= 0:
                    answer[column] -= (1 - mixing) * weights[at] * examples.outputs[member, few]


@kernel()
def _vote(
    examples: ExampleTable, rule: Rule, queries: Ints, keys: Array, votes: Votes, outputs: Floats
) -> None:
    index = examples.search_index
    found, cells = np.empty(NEIGHBOURS, np.int64), np.empty(len(index.centroids), np.int64)
    apart, matrix = np.zeros((NEIGHBOURS, NEIGHBOURS)), np.empty((NEIGHBOURS, NEIGHBOURS))
    for row in range(len(queries)):
        votes.obeyed[row] = same_row(index, index.size, keys[row])
        count = search(index, queries, row, -1, found, cells)
        members, squared = votes.members[row, :count], votes.squared[row, :count]
        if _unpack(found, members, squared) >= examples.remembered:
            _measure(index, members, apart)
            _weigh(examples, rule, members, squared, apart, matrix, votes.weights[row])
            _move(examples, rule.mixing, members, votes.weights[row], outputs[row])


def vote(examples: ExampleTable, rule: Rule, queries: Ints, keys: Array, outputs: Floats) -> Votes:
    """Move the trained model's `outputs`, (rows, classes or targets) float64, in place."""
    shape, obeyed = (len(queries), NEIGHBOURS), np.empty(len(queries), np.int64)
    votes = Votes(np.full(shape, -1), np.zeros(shape), np.full(shape, np.inf), obeyed)
    _vote(examples, rule, np.array(queries, order="C"), np.array(keys), votes, outputs)
    return votes


@kernel()
def among_others(examples: ExampleTable, rule: Rule, asked: Ints) -> tuple[Floats, Floats]:
    """These examples' support, and their squared distances to the nearest other."""
    index = examples.search_index
    found, cells = np.empty(NEIGHBOURS, np.int64), np.empty(len(index.centroids), np.int64)
    supports, nearest = np.empty(len(asked)), np.empty(len(asked))
    for at in range(len(asked)):
        count = search(index, index.vectors, int(index.slots[asked[at]]), asked[at], found, cells)
        members, squared = np.empty(count, np.int64), np.empty(count)
        _unpack(found, members, squared)
        supports[at] = _support(examples, rule, asked[at], members, squared, _scale(rule, squared))
        nearest[at] = squared[0] if count else np.inf
    return supports, nearest
