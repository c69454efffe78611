"""Doubts about lessons: their support, warnings as they are taught, and how unusual a row is."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.cells import folded
from softwood.data.strange import RowWarning
from softwood.errors import quoted
from softwood.labels import TargetSchema
from softwood.lessons.index import NEVER, same_rows
from softwood.lessons.labels import RETIRED, decoded
from softwood.lessons.state import State
from softwood.lessons.voting import ENOUGH_SUPPORT, Ballots, among_others

_SAMPLE = 128
_usual: "WeakKeyDictionary[State, Floats]" = WeakKeyDictionary()


def supports(state: State, ids: Sequence[str]) -> Floats:
    at = np.array([state.positions.get(each, -1) for each in ids], np.int64)
    support = np.full(len(at), np.nan)
    support[at >= 0] = _supports(state, at[at >= 0])
    return support


def _supports(state: State, lessons: Array) -> Floats:
    if state.voters is None:
        return np.empty(0)
    return among_others(state.voters, state.memory.rule, lessons + state.voters.remembered)[0]


def were_taught(state: State, keys: Array) -> Array:
    return same_rows(state.voters.filed, keys) >= 0 if state.voters else np.zeros(len(keys), bool)


def suspects(state: State) -> list[str]:
    """The ids of the doubtful lessons that vote, worst first."""
    voting = state.voting()
    support = _supports(state, voting)
    order = np.argsort(support, kind="stable")[: np.count_nonzero(support < ENOUGH_SUPPORT)]
    return list(state.lessons.ids.array[voting[order]])


def unusualness(state: State, ballots: Ballots, trained: Floats) -> Floats:
    """From 0 to 100. A row whose nearest voter is a lesson is judged among the voters."""
    voters = state.voters
    assert voters is not None
    if state not in _usual:
        count = voters.filed.size
        asked = np.arange(0, count, -(-count // _SAMPLE))
        nearest = among_others(voters, state.memory.rule, asked)[1]
        _usual[state] = np.sort(np.nan_to_num(nearest, posinf=0))
    taught = _usual[state].searchsorted(ballots.squared[:, 0]) * 100 / len(_usual[state])
    if not voters.remembered:
        taught = np.minimum(taught, trained)
    unusual = np.where(ballots.voters[:, 0] >= voters.remembered, taught, trained)
    return np.where(ballots.obeyed >= 0, 0, unusual).astype(np.float32)


def warnings_for(
    state: State, keys: Array, given: Sequence[Any], values: Floats
) -> list[RowWarning]:
    """What a teacher should know about a batch that is about to be learned."""
    labels, target_schema = state.coded(given)
    notes = [
        (row, "this row has no values at all") for row in np.flatnonzero(np.isnan(values).all(1))
    ]
    notes += _contradictions(state, keys, labels, target_schema)
    if target_schema.task == "classification":
        notes += _misspellings(state, given, labels[:, 0], target_schema.classes)
    return [RowWarning(row=int(row), column=None, message=text) for row, text in sorted(notes)]


def _contradictions(
    state: State, keys: Array, labels: Floats, target_schema: TargetSchema
) -> list[tuple[Any, str]]:
    earlier, known = np.full_like(labels, np.nan), np.full(len(keys), -1)
    if voters := state.voters:
        known = same_rows(voters.filed, keys)
        earlier[known >= 0] = voters.labels[known[known >= 0]]
    order = np.argsort(keys, kind="stable")
    repeats = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    earlier[order[repeats + 1]], known[order[repeats + 1]] = labels[order[repeats]], NEVER
    notes = []
    for row in np.flatnonzero((known >= 0) & (earlier != labels).any(axis=1)):
        if target_schema.classes and RETIRED in (earlier[row, 0], labels[row, 0]):
            continue
        where = "earlier in this batch"
        if voters and known[row] != NEVER:
            where = (
                f"in the lesson {quoted(state.lessons.ids.array[known[row] - voters.remembered])}"
            )
        label = quoted(decoded(earlier[row : row + 1], target_schema)[0])
        notes.append((row, f"the same row was taught as {label} {where}; the newer label wins"))
    return notes


def _misspellings(
    state: State, given: Sequence[Any], codes: Floats, classes: Sequence[Any]
) -> list[tuple[Any, str]]:
    def bare(label: Any) -> str:
        return folded(str(label)).replace(" ", "")

    notes = [
        (row, f"the class {quoted(given[row])} is retired, so this lesson does not vote")
        for row in np.flatnonzero(codes == RETIRED).tolist()
    ]
    notes += [
        (row, f"the label {quoted(label)} is read as {quoted(label.strip())}")
        for row, label in enumerate(given)
        if isinstance(label, str) and label != label.strip()
    ]
    if len(classes) > len(state.target_schema.classes):
        first: dict[str, Any] = {}
        for code, label in enumerate(classes):
            like = first.setdefault(bare(label), label)
            if like is not label and code >= len(state.target_schema.classes):
                problem = f"differs from {quoted(like)} only by case or spaces"
                notes.append(((codes == code).argmax(), f"the new class {quoted(label)} {problem}"))
    return notes
