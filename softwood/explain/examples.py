"""The lessons and training rows that an explanation cites, and which of them a caller may see."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Floats
from softwood.labels import Label
from softwood.lessons.index import UNIT
from softwood.lessons.state import State, decoded
from softwood.lessons.voting import Votes

MOST_LESSONS = 8
_LEAST_SHARE = 0.01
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
        if members[at] >= first and shares[at] >= _LEAST_SHARE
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
        for at, share, distance in leading(state, votes, row)[:MOST_LESSONS]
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


def similar_rows(state: State, position: Floats, count: int, privacy: Privacy) -> list[Similar]:
    """The remembered training rows that are nearest to a position in the lesson space."""
    memory = state.memory
    assert memory.rows is not None
    apart = memory.vectors.astype(np.float32) - position * UNIT
    distances = np.sqrt(np.einsum("rd,rd->r", apart, apart)) / UNIT
    nearest = np.argsort(distances, kind="stable")[:count]
    labels = decoded(memory.labels[nearest], state.trained)
    return [
        {
            **privacy.example(memory.ids[at], memory.rows[at]),
            "label": state.called(label) if state.trained.classes else label,
            "distance": float(distances[at]),
        }
        for at, label in zip(nearest, labels, strict=True)
    ]
