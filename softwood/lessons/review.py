"""Checks on lessons: before they are taught, and against their neighbours afterwards."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.data.cells import folded, is_real
from softwood.errors import CellError, RowWarning, choices, quoted
from softwood.labels import RETIRED, TargetSchema, decoded
from softwood.lessons.absorbed import among, id_hashes
from softwood.lessons.index import NEVER, Neighbours, nearest, nearest_others, same_rows
from softwood.lessons.records import has_own_place
from softwood.lessons.state import State
from softwood.lessons.voting import ENOUGH_SUPPORT, Votes, support_of
from softwood.runtime import chunks

_SAMPLE = 256  # examples whose distances to their nearest neighbours set the scale of `unusual`
_ROUNDING = 1e-6  # two processors may place one row this far apart, squared
_usual: "WeakKeyDictionary[State, Floats]" = WeakKeyDictionary()


def supports(state: State, ids: Sequence[str]) -> Floats:
    at = np.array([state.positions.get(each, -1) for each in ids], np.int64)
    support = np.full(len(at), np.nan)
    support[at >= 0] = _supports(state, at[at >= 0])
    if state.pins:
        support[among(state.absorbed.suspect, id_hashes(ids))] = 0
    return support


def _supports(state: State, lessons: Array) -> Floats:
    if (examples := state.examples) is None:
        return np.empty(0)
    index, asked = examples.search_index, lessons + examples.remembered
    support, apart = np.empty(len(asked)), np.empty(len(asked))
    # Lessons of one cell read the same pages, which then stay in the processor's cache.
    by_cell = np.argsort(index.cells[asked], kind="stable")
    for some in (by_cell[rows] for rows in chunks(len(asked), 1024)):
        near = nearest_others(index, asked[some])
        support[some] = support_of(examples, state.memory.rule, asked[some], near)
        apart[some] = near.squared[:, 0]
    # The model knows nothing of a new category, so it cannot contradict the first lesson on one.
    first = apart > 1
    first[first] = has_own_place(state.lessons.records.array["vector"][lessons[first]])
    return np.where(first, support.clip(ENOUGH_SUPPORT), support)


def were_taught(state: State, keys: Array) -> Array:
    taught = state.pins.on(keys) >= 0 if state.pins else np.zeros(len(keys), bool)
    return (
        taught | (same_rows(state.examples.search_index, keys) >= 0) if state.examples else taught
    )


def pinned_by(state: State, keys: Array) -> Ints:
    """(rows,): the absorbed lesson that decides each row, or -1. One that votes is newer."""
    assert state.pins is not None
    pinned = state.pins.on(keys)
    if state.examples:
        pinned[same_rows(state.examples.search_index, keys) >= 0] = -1
    return pinned


def suspects(state: State) -> list[str]:
    """The ids of the doubtful lessons, worst first. Retraining has left out the very first."""
    voting = state.voting()
    support = _supports(state, voting)
    order = np.argsort(support, kind="stable")[: np.count_nonzero(support < ENOUGH_SUPPORT)]
    pinned = state.pins.ids if state.pins else np.empty(0, object)
    left_out = pinned[among(state.absorbed.suspect, id_hashes(pinned))]
    return [*left_out, *state.lessons.ids.array[voting[order]]]


def near(state: State, vectors: Ints) -> Neighbours:
    return nearest(state.search_index, vectors)


def distances(state: State, near: Neighbours | Votes, chosen: Ints) -> Floats:
    """(rows, 2): to the nearest example of the chosen class, and to the nearest of another.

    Where no neighbour is one, it is the distance to the furthest neighbour.
    """
    found, agrees = near.members >= 0, state.example_labels[near.members, 0] == chosen[:, None]
    furthest = near.squared.max(axis=1, where=found, initial=0)[:, None]
    each = [np.where(found & kind, near.squared, furthest).min(1) for kind in (agrees, ~agrees)]
    return np.asarray(np.sqrt(np.column_stack(each)))


def unusualness(state: State, near: Neighbours | Votes) -> Floats:
    """From 0 to 100: the share of examples that have a nearer neighbour than each row has."""
    index = state.search_index
    if state not in _usual:
        asked = np.arange(0, index.size, -(-index.size // _SAMPLE))
        _usual[state] = np.sort(np.nan_to_num(nearest_others(index, asked).squared[:, 0], posinf=0))
    squared = near.squared[:, 0] - _ROUNDING
    return (_usual[state].searchsorted(squared) * 100 / len(_usual[state])).astype(np.float32)


def warnings_for(
    state: State, keys: Array, given: Sequence[Any], values: Floats
) -> list[RowWarning]:
    """For a batch that is about to be learned. Raises CellError for a label that is refused."""
    labels, target_schema = state.coded(given)
    notes = [
        (row, "this row has no values at all") for row in np.flatnonzero(np.isnan(values).all(1))
    ]
    notes += _contradictions(state, keys, labels, target_schema)
    if target_schema.task == "classification":
        notes += _other_types(state, given, labels[:, 0], target_schema.classes)
        notes += _misspellings(state, given, labels[:, 0], target_schema.classes)
    return [RowWarning(row=int(row), column=None, message=text) for row, text in sorted(notes)]


def _contradictions(
    state: State, keys: Array, labels: Floats, target_schema: TargetSchema
) -> list[tuple[Any, str]]:
    earlier, known = np.full_like(labels, np.nan), np.full(len(keys), -1)
    if examples := state.examples:
        known = same_rows(examples.search_index, keys)
        earlier[known >= 0] = examples.labels[known[known >= 0]]
    order = np.argsort(keys, kind="stable")
    repeats = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    earlier[order[repeats + 1]], known[order[repeats + 1]] = labels[order[repeats]], NEVER
    notes = []
    for row in np.flatnonzero((known >= 0) & (earlier != labels).any(axis=1)):
        if target_schema.classes and RETIRED in (earlier[row, 0], labels[row, 0]):
            continue
        where = "earlier in this batch"
        if examples and known[row] != NEVER:
            where = (
                f"in the lesson {quoted(state.lessons.ids.array[known[row] - examples.remembered])}"
            )
        label = quoted(decoded(earlier[row : row + 1], target_schema)[0])
        notes.append((row, f"the same row was taught as {label} {where}; the newer label wins"))
    return notes


def _other_types(
    state: State, given: Sequence[Any], codes: Floats, classes: Sequence[Any]
) -> list[tuple[Any, str]]:
    """Refuse a new class of another JSON type than the others, since it is usually one recoded.

    The exception, with a warning, is a named class beside numbered ones, such as "A" among digits.
    Two numbered classes are a code for yes and no, so they take no name.
    """
    known, notes = state.target_schema.classes, []
    expected = {_json_type(each) for each in known or classes[:1]}
    for code in range(len(known), len(classes)):
        row = int((codes == code).argmax())
        # Text has no type of its own in a CSV file, where "7" is the class 7.
        label = classes[code] if isinstance(given[row], str) else given[row]
        if (kind := _json_type(label)) in expected:
            continue
        problem = f"{quoted(label)} is {kind}, but each class is {' or '.join(sorted(expected))}"
        if kind != "text" or expected != {"a number"} or len(state.trained.classes) == 2:
            raise CellError(row, None, f"the label {problem}; {choices(str(label), known)}")
        notes.append((row, f"the new class {problem}"))
    return notes


def _json_type(label: Any) -> str:
    if isinstance(label, bool | np.bool_):
        return "true or false"
    return "a number" if is_real(label) else "text"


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
