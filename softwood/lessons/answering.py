"""From the trained model's answers to those of the model as taught."""

from dataclasses import dataclass, replace

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints, kernel
from softwood.errors import UnsupportedError
from softwood.labels import TargetSchema
from softwood.lessons.state import State
from softwood.lessons.voting import ExampleTable, Rule, Votes, selection, vote

_OBEYED = 0.99  # the probability of a row's own newest label
_LEAST = 1e-9
_KEPT = 0.01  # of a class's trained probability, however it is voted down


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


def taught(state: State, trained: Answers, vectors: Ints, keys: Array, least: float) -> Corrected:
    """The answers after the vote. They take no value below `least`."""
    corrected, examples = renamed(state, trained), state.examples
    if examples is None:
        return corrected
    answers, before = corrected.answers, np.array(corrected.trained, np.float64, order="C")
    outputs = before.copy()
    votes = vote(examples, state.memory.rule, vectors, keys, outputs)
    if answers.classes:
        shares, chosen = _probabilities(examples, state.memory.rule, votes, outputs, before)
        if state.target_schema.threshold is not None:
            chosen = np.where(votes.obeyed >= 0, chosen, _choose(state, shares))
        answers = Answers(shares, answers.classes, chosen, answers.unusual)
        return Corrected(answers, corrected.trained, votes)
    outputs = np.where(
        votes.obeyed[:, None] >= 0, examples.labels[votes.obeyed], outputs.clip(least)
    )
    intervals = answers.intervals
    if intervals is not None:
        intervals = intervals + (outputs - corrected.trained).reshape(*intervals.shape[:-1], 1)
    return Corrected(
        replace(answers, outputs=outputs, intervals=intervals), corrected.trained, votes
    )


@kernel()
def _probabilities(
    examples: ExampleTable, rule: Rule, votes: Votes, voted: Floats, trained: Floats
) -> tuple[Floats, Ints]:
    """From the votes, which may be negative and need not add up; and the likeliest classes."""
    classes = voted.shape[1]
    # The vote is too unsure where ridge weights spread over many classes, where no trained answer
    # stands behind a class, and where the easy rows were left untaught.
    power = 1.4 * (1 - 2 / max(2, classes)) + 0.8 * (1 - examples.trained_classes / classes)
    power += 3 * (1 - 1 / selection(examples, rule))
    shares, chosen = np.empty(voted.shape, np.float32), np.zeros(len(voted), np.int64)
    for row in range(len(voted)):
        say = 0.0
        for at in range(votes.members.shape[1]):
            say += votes.weights[row, at] * (votes.members[row, at] >= examples.remembered)
        exponent, total = 1 + power * min(max(say, 0.0), 1.0), 0.0
        for code in range(classes):
            voted[row, code] = max(voted[row, code], _KEPT * trained[row, code], _LEAST) ** exponent
            total += voted[row, code]
        own = int(examples.labels[votes.obeyed[row], 0]) if votes.obeyed[row] >= 0 else -1
        for code in range(classes):
            share = max(voted[row, code] / total, _LEAST)
            shares[row, code] = share if own < 0 else share + _OBEYED * ((code == own) - share)
            if shares[row, code] > shares[row, chosen[row]]:
                chosen[row] = code
    return shares, chosen


def _choose(state: State, shares: Floats) -> Ints:
    """A threshold goes on deciding between the trained pair, whatever other classes are taught."""
    target_schema, chosen = state.target_schema, np.asarray(shares.argmax(axis=1))
    if target_schema.threshold is None:
        return chosen
    pair: TargetSchema = replace(target_schema, classes=target_schema.classes[:2])
    between = shares[:, :2] / shares[:, :2].sum(axis=1, keepdims=True)
    return np.where(chosen < 2, pair.choose(between), chosen)
