"""From the trained model's answers to those of the model as taught."""

from dataclasses import dataclass, replace

import numpy as np

from softwood.answers import MOST_VOTERS, Answers
from softwood.arrays import Array, Floats, Ints, kernel
from softwood.errors import UnsupportedError
from softwood.labels import TargetSchema
from softwood.lessons.absorbed import OBEYED
from softwood.lessons.index import NEIGHBOURS, insert, nearest, same_rows, within
from softwood.lessons.state import State
from softwood.lessons.voting import Votes, voted, weigh
from softwood.simd import aligned_matrix

LEAST_SHARE = 0.01
"""Of the vote, for a lesson to be named as a voter."""
_LEAST = 1e-9


@dataclass(frozen=True)
class Corrected:
    """The answers for some rows, and how they came about."""

    answers: Answers
    trained: Floats
    """(rows, classes or targets): what the trained model said, under the classes' present names."""
    votes: Votes | None = None


def renamed(state: State, trained: Answers) -> Corrected:
    """The trained answers over the present classes: merged, and without the retired ones."""
    target_schema, outputs = state.target_schema, trained.outputs
    if target_schema.task == "regression" or (
        target_schema.classes == trained.classes and not state.names
    ):
        return Corrected(trained, outputs)
    if not target_schema.classes:
        raise UnsupportedError("this model has no classes left; restore one, or teach it")
    if len(trained.classes) < len(target_schema.classes) and not state.names:
        folded = np.zeros((len(outputs), len(target_schema.classes)), np.float32)
        folded[:, : outputs.shape[1]] = outputs
    else:
        moves = state.fold(trained.classes)[:, None] == np.arange(len(target_schema.classes))
        folded = outputs @ moves.astype(np.float32)
    folded += _LEAST
    folded /= folded.sum(axis=1, keepdims=True)
    chosen = _choose(state, folded)
    return Corrected(
        replace(trained, outputs=folded, classes=target_schema.classes, chosen=chosen), folded
    )


def taught(
    state: State,
    trained: Answers,
    vectors: Ints,
    keys: Array,
    least: float,
    obey: bool = True,
    everywhere: bool = False,
) -> Corrected:
    """The answers after the vote. They take no value below `least`.

    Without `obey`, a row is answered as if its own lesson had not been taught. With `everywhere`,
    the neighbours are also found for rows that no lesson is near.
    """
    corrected, examples = renamed(state, trained), state.examples
    if examples is None:
        return corrected
    answers, rule, index = corrected.answers, state.memory.rule, examples.search_index
    own, none = same_rows(index, np.array(keys)), np.full(len(keys), -1)
    obeyed, skipped = (own, none) if obey else (none, own)
    reached = np.ones(len(keys), bool)
    if state.radii is not None:
        reached = within(index, state.radii, vectors)
    near = nearest(index, vectors, skipped, reached | everywhere)
    votes = weigh(examples, rule, near, obeyed, reached)
    outputs = voted(examples, rule, votes, corrected.trained)
    leading = _leading(votes, examples.remembered)
    voters, named = np.empty(leading.shape, object), leading >= 0
    voters[named] = state.lessons.ids.array[leading[named]]
    if answers.classes:
        chosen, rows = _choose(state, outputs), np.flatnonzero(votes.obeyed >= 0)
        if len(rows):
            chosen[rows] = examples.labels[votes.obeyed[rows], 0]
            outputs[rows] *= 1 - OBEYED
            outputs[rows, chosen[rows]] += OBEYED
        answers = Answers(outputs, answers.classes, chosen, answers.unusual, voters=voters)
        return Corrected(answers, corrected.trained, votes)
    outputs = np.where(
        votes.obeyed[:, None] >= 0, examples.labels[votes.obeyed], outputs.clip(least)
    )
    intervals = answers.intervals
    if intervals is not None:
        intervals = intervals + (outputs - corrected.trained).reshape(*intervals.shape[:-1], 1)
    answers = replace(answers, outputs=outputs, intervals=intervals, voters=voters)
    return Corrected(answers, corrected.trained, votes)


@kernel()
def _leading(votes: Votes, first: int) -> Ints:
    """(rows, MOST_VOTERS): the positions of the lessons that explanations would cite, then -1."""
    leading = np.full((len(votes.obeyed), MOST_VOTERS), -1, np.int64)
    found = aligned_matrix(2, NEIGHBOURS)
    for row in range(len(leading)):
        if votes.obeyed[row] >= 0:
            leading[row, 0] = votes.obeyed[row] - first
        elif votes.taught[row]:
            found[0], found[1], total = np.inf, -1, 0.0
            for weight in votes.weights[row]:
                total += max(weight, 0.0)
            for at in range(NEIGHBOURS):
                share, lesson = votes.weights[row, at] / max(total, 1), votes.members[row, at]
                if (lesson >= first) & (share >= LEAST_SHARE):
                    insert(found, 1 - share, lesson - first)
            for place in range(MOST_VOTERS):
                leading[row, place] = found[1, place]
    return leading


def _choose(state: State, shares: Floats) -> Ints:
    """A threshold goes on deciding between the trained pair, whatever other classes are taught."""
    target_schema, chosen = state.target_schema, np.asarray(shares.argmax(axis=1))
    if target_schema.threshold is None:
        return chosen
    pair: TargetSchema = replace(target_schema, classes=target_schema.classes[:2])
    between = shares[:, :2] / shares[:, :2].sum(axis=1, keepdims=True)
    return np.where(chosen < 2, pair.choose(between), chosen)
