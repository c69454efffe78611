"""The voters behind an answer, as plain values fit for JSON."""

from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from softwood.labels import Label
from softwood.lessons.labels import decoded
from softwood.lessons.state import State
from softwood.lessons.voting import Ballots

MOST_LESSONS = 8
_LEAST_SHARE = 0.01


class Similar(TypedDict):
    id: str
    label: Label | list[float]
    distance: float
    row: NotRequired[Any]


class Lesson(Similar):
    share: float


def leading(state: State, ballots: Ballots | None, row: int) -> list[tuple[int, float, float]]:
    """The position, share and distance of each lesson that moved a row's answer, largest first."""
    if ballots is None or state.voters is None:
        return []
    first = state.voters.remembered
    if (obeyed := int(ballots.obeyed[row])) >= 0:
        return [(obeyed - first, 1.0, 0.0)]
    voters, weights = ballots.voters[row], ballots.weights[row]
    # Ridge weights can be negative. Those only temper the others, so they have no share.
    shares = weights.clip(0) / max(1.0, float(weights.clip(0).sum()))
    return [
        (int(voters[at]) - first, float(shares[at]), float(ballots.squared[row, at]) ** 0.5)
        for at in np.argsort(-shares, kind="stable")
        if voters[at] >= first and shares[at] >= _LEAST_SHARE
    ]


def lessons_of(state: State, ballots: Ballots | None, row: int) -> list[Lesson]:
    lessons = []
    for at, share, distance in leading(state, ballots, row)[:MOST_LESSONS]:
        id, shown = state.lessons.ids.array[at], state.lessons.rows.array[at]
        lessons.append(Lesson(id=id, label=label_of(state, at), share=share, distance=distance))
        if shown is not None:
            lessons[-1]["row"] = shown
    return lessons


def label_of(state: State, lesson: int) -> Any:
    """Under its class's present name."""
    given = state.lessons.labels.array[lesson]
    if state.target_schema.task == "classification":
        return state.called(given)
    return decoded(state.target_schema.numbers([given]), state.target_schema)[0]


def similar_rows(state: State, vector: Any, count: int) -> list[Similar]:
    """The remembered training rows that are nearest to a row, where the bundle can show them."""
    memory = state.memory
    assert memory.rows is not None
    apart = memory.vectors.astype(np.float32) - vector
    distances = np.sqrt(np.einsum("rd,rd->r", apart, apart)) / np.linalg.norm(vector)
    nearest = np.argsort(distances, kind="stable")[:count]
    labels = decoded(memory.labels[nearest], state.trained)
    return [
        Similar(
            id=memory.ids[at],
            label=state.called(label) if state.trained.classes else label,
            distance=float(distances[at]),
            row=memory.rows[at],
        )
        for at, label in zip(nearest, labels, strict=True)
    ]
