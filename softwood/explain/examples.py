"""The lessons and training rows that an explanation cites, and which of them a caller may see."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import MOST_VOTERS
from softwood.arrays import Floats
from softwood.explain.attribution import largest
from softwood.labels import Label, decoded
from softwood.lessons.answering import LEAST_SHARE
from softwood.lessons.index import UNIT
from softwood.lessons.state import State
from softwood.lessons.voting import Votes
from softwood.runtime import chunks
from softwood.schema import Schema

_DISTANCES = 1 << 19  # about this many are held at once
_ROW_HASH = re.compile("[0-9a-f]{24}")  # as `Dataset.example_ids` makes them


class Example(TypedDict):
    id: str
    """A private training row's id is a hash of it, so callers who may not see rows get an alias."""
    row: NotRequired[Any]
    """Only if it is stored, and it is public or the caller may list examples."""


class Similar(Example):
    label: Label | list[float]
    distance: float
    """In the space where lessons' neighbours are found. It is 0 for the same row."""


class Lesson(Similar):
    share: float
    """Its part of the vote, from 0 to 1. A lesson on this very row has 1."""


class Comparable(TypedDict):
    """A forest's training row that is like the one asked about."""

    label: Label | list[float]
    distance: float
    """In the space where lessons' neighbours are found. It is 0 for the same row."""
    example: Example
    """Its `row` has the most important columns first."""


class Privacy:
    """Every example that a model shows passes through here. By default nothing is hidden."""

    def __init__(self, public: frozenset[str] | None = None, bundled: Sequence[str] = ()) -> None:
        """Only the rows with `public` ids are shown. `bundled` are all the ids in the bundle."""
        self.public, self._bundled = public, bundled

    def shows(self, id: str) -> bool:
        return self.public is None or id in self.public

    def example(self, id: str, row: Any) -> Example:
        """`row` is None if it is not stored."""
        if not self.shows(id):
            return Example(id=self._aliases.get(id, id))
        return Example(id=id) if row is None else Example(id=id, row=row)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """A hash would let a caller confirm a guess at a row. An id that a teacher chose stays."""
        hashes = filter(_ROW_HASH.fullmatch, self._bundled)
        return {id: f"private-{at}" for at, id in enumerate(hashes)}


def leading(state: State, votes: Votes | None, row: int) -> list[tuple[int, float, float]]:
    """The position, share and distance of each lesson that moved a row's answer, largest first."""
    if votes is None or state.examples is None:
        return []
    first = state.examples.remembered
    if (obeyed := int(votes.obeyed[row])) >= 0:
        return [(obeyed - first, 1.0, 0.0)]
    members, weights = votes.members[row], votes.weights[row]
    # Ridge weights can be negative. Those only temper the others, so they have no share.
    shares = weights.clip(0) / max(1.0, float(weights.clip(0).sum()))
    return [
        (int(members[at]) - first, float(shares[at]), float(votes.squared[row, at]) ** 0.5)
        for at in np.argsort(-shares, kind="stable")
        if members[at] >= first and shares[at] >= LEAST_SHARE
    ]


def lessons_of(state: State, votes: Votes | None, row: int, privacy: Privacy) -> list[Lesson]:
    ids, rows = state.lessons.ids.array, state.lessons.rows.array
    return [
        {
            **privacy.example(ids[at], rows[at]),
            "label": label_of(state, at),
            "share": share,
            "distance": distance,
        }
        for at, share, distance in leading(state, votes, row)[:MOST_VOTERS]
    ]


def pinned_lesson(state: State, at: int, privacy: Privacy) -> Lesson:
    """An absorbed lesson, as the explanation of its own row cites it."""
    assert state.pins is not None
    [label] = decoded(state.pins.codes[at : at + 1], state.target_schema)
    example = privacy.example(state.pins.ids[at], state.pins.rows[at])
    return {**example, "label": label, "share": 1.0, "distance": 0.0}


def label_of(state: State, lesson: int) -> Any:
    """Under its class's present name."""
    given = state.lessons.labels.array[lesson]
    if state.target_schema.task == "classification":
        return state.called(given)
    return decoded(state.target_schema.numbers([given]), state.target_schema)[0]


def similar_rows(
    state: State, schema: Schema, positions: Floats, count: int, privacy: Privacy
) -> list[list[Similar]]:
    """For each position in the lesson space, the nearest of the remembered training rows."""
    memory, found = state.memory, []
    vectors = memory.vectors.astype(np.float32) / UNIT
    halves = np.einsum("rd,rd->r", vectors, vectors) / 2
    for some in chunks(len(positions), max(1, _DISTANCES // max(1, len(vectors)))):
        nearest = largest(positions[some] @ vectors.T - halves, count)
        for position, near in zip(positions[some], nearest, strict=True):
            distances = np.linalg.norm(vectors[near] - position, axis=1)  # which rounds less
            near = near[np.argsort(distances, kind="stable")]
            labels = decoded(memory.labels[near], state.trained)
            listed = near.tolist(), memory.shown(near, schema), labels, np.sort(distances).tolist()
            similar: list[Similar] = [
                {
                    **privacy.example(memory.ids[at], row),
                    "label": state.called(label) if state.trained.classes else label,
                    "distance": distance,
                }
                for at, row, label, distance in zip(*listed, strict=True)
            ]
            found.append(similar)
    return found


def comparable(similar: Similar, columns: Sequence[str]) -> Comparable:
    """In the form that `neighbours` gives, with any cells in the order of these columns."""
    example = Example(id=similar["id"])
    if (row := similar.get("row")) is not None:
        example["row"] = {name: row[name] for name in columns} if isinstance(row, dict) else row
    return Comparable(label=similar["label"], distance=similar["distance"], example=example)
