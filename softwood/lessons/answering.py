"""From the trained model's answers to those of the model as taught."""

from dataclasses import dataclass, replace

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.errors import UnsupportedError
from softwood.labels import Outcome
from softwood.lessons.state import State
from softwood.lessons.voting import Ballots, selection, vote

_OBEYED = 0.99  # the probability of a row's own newest label
_LEAST = 1e-9
_SHARPENING, _UNTRAINED_SHARPENING, _SELECTED_SHARPENING = 1.4, 0.8, 3.0


@dataclass(frozen=True)
class Verdict:
    """The answers for some rows, and how they came about."""

    answers: Answers
    trained: Floats
    """(rows, classes or targets): what the trained model said, under the classes' present names."""
    ballots: Ballots | None = None


def renamed(state: State, trained: Answers) -> Verdict:
    """The trained answers over the present classes: merged, and without the retired ones."""
    outcome, outputs = state.outcome, trained.outputs
    if outcome.task == "regression" or (outcome.classes == trained.classes and not state.names):
        return Verdict(trained, outputs)
    if not outcome.classes:
        raise UnsupportedError("this model has no classes left; restore one, or teach it")
    if len(trained.classes) < len(outcome.classes) and not state.names:
        folded = np.zeros((len(outputs), len(outcome.classes)), np.float32)
        folded[:, : outputs.shape[1]] = outputs
    else:
        moves = state.fold(trained.classes)[:, None] == np.arange(len(outcome.classes))
        folded = outputs @ moves.astype(np.float32)
    folded += _LEAST
    folded /= folded.sum(axis=1, keepdims=True)
    chosen = _choose(state, folded)
    return Verdict(replace(trained, outputs=folded, classes=outcome.classes, chosen=chosen), folded)


def taught(state: State, trained: Answers, vectors: Ints, keys: Array, least: float) -> Verdict:
    """The answers once the voters have had their say. They take no value below `least`."""
    verdict, voters = renamed(state, trained), state.voters
    if voters is None:
        return verdict
    answers, outputs = verdict.answers, np.array(verdict.trained, np.float64, order="C")
    ballots = vote(voters, state.memory.rule, vectors, keys, outputs)
    obeyed = np.flatnonzero(ballots.obeyed >= 0)
    own = voters.labels[ballots.obeyed[obeyed]]
    if not answers.classes:
        outputs = outputs.clip(least)
        outputs[obeyed] = own
        intervals = answers.intervals
        if intervals is not None:
            intervals = intervals + (outputs - verdict.trained).reshape(*intervals.shape[:-1], 1)
        answers = replace(answers, outputs=outputs, intervals=intervals)
        return Verdict(answers, verdict.trained, ballots)

    # Ridge regression spreads weight over many classes, and mistakes leave out the easy rows.
    power = _SHARPENING * (1 - 2 / max(2, outputs.shape[1]))
    power += _UNTRAINED_SHARPENING * (1 - voters.trained_classes / outputs.shape[1])
    power += _SELECTED_SHARPENING * (1 - 1 / selection(voters, state.memory.rule))
    say = (ballots.weights * (ballots.voters >= voters.remembered)).sum(axis=1).clip(0, 1)
    shares = np.maximum(outputs, 0.01 * verdict.trained) ** (1 + power * say[:, None])
    shares /= shares.sum(axis=1, keepdims=True)
    if len(obeyed):
        shares[obeyed] *= 1 - _OBEYED
        shares[obeyed, own[:, 0].astype(np.int64)] += _OBEYED
    chosen = _choose(state, shares)
    chosen[obeyed] = own[:, 0]
    answers = replace(answers, outputs=shares.astype(np.float32), chosen=chosen)
    return Verdict(answers, verdict.trained, ballots)


def _choose(state: State, shares: Floats) -> Ints:
    """A threshold goes on deciding between the trained pair, whatever other classes are taught."""
    outcome, chosen = state.outcome, np.asarray(shares.argmax(axis=1))
    if outcome.threshold is None:
        return chosen
    pair: Outcome = replace(outcome, classes=outcome.classes[:2])
    between = shares[:, :2] / shares[:, :2].sum(axis=1, keepdims=True)
    return np.where(chosen < 2, pair.choose(between), chosen)
