"""The prediction log's tables, which lie in the example store's database.

softwood_predictions         one row for each prediction. `position` counts the bytes logged up to
                             it, by all models, so the log's size is a difference of positions.
                             `content` is the JSON array [row as sent, prediction, probability].
                             `parsed` is the row's float64 values where an encoder made them, which
                             would be slow to do again. `state` is one letter; see `State`.
softwood_prediction_columns  for each bundle, the names of the places in an array row.
softwood_feedback            see feedback.py.

Erasing overwrites `content` and `parsed` with as many zeros, and leaves the row to expire. SQLite
then overwrites the bytes where they lie, and moves no other row.
"""

import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from softwood.labels import TargetSchema
from softwood_service.store.database import Execute

T = TypeVar("T")

LOCK = "/predictions"  # No model has a slash in its name.
_ROW_BYTES = 200  # What a row takes beside its content: the other columns, and two indexes.
_TRIMMED_BYTES = 32 << 20  # At a time, since lessons wait for SQLite's one lock meanwhile.
_STATEMENT_ROWS = 500


class State(StrEnum):
    OPEN = "o"
    DISMISSED = "d"
    ERASED = "e"


class Entry(NamedTuple):
    """A prediction on its way into the log."""

    id: str
    name: str
    version: int
    bundle: str
    logged_at: float
    content: bytes
    parsed: bytes


class Logged(NamedTuple):
    id: str
    version: int
    bundle: str
    logged_at: float
    dismissed: bool
    labelled: bool
    columns: list[str]
    parsed: bytes
    row: Any
    prediction: Any
    probability: float | None

    def row_for(self, columns: list[str]) -> Any:
        """The row as it was sent, but with names on an array that `columns` would misread."""
        if isinstance(self.row, list) and self.columns and self.columns != columns:
            return dict(zip(self.columns, self.row, strict=True))
        return self.row

    def answers(self, target_schema: TargetSchema) -> bool:
        """Whether the prediction is of this sort. Another version may have had another task."""
        if target_schema.task == "classification":
            return self.probability is not None
        return self.probability is None and np.size(self.prediction) == len(target_schema.targets)


_LABELLED = "EXISTS (SELECT 1 FROM softwood_feedback WHERE prediction = p.id)"


def append(run: Execute, entries: Sequence[Entry], columns: dict[str, list[str]]) -> None:
    """Under `LOCK`. An entry that is there already, from a commit that seemed to fail, stays."""
    for bundle, names in columns.items():
        run(
            "INSERT INTO softwood_prediction_columns VALUES (?, ?) ON CONFLICT DO NOTHING",
            *(bundle, orjson.dumps(names).decode()),
        )
    position = _end(run)
    for some in in_parts(entries):
        parameters: list[object] = []
        for each in some:
            position += _ROW_BYTES + len(each.content) + len(each.parsed)
            parameters += (position, *each)
        rows = ", ".join([f"(?, ?, ?, ?, ?, ?, '{State.OPEN}', ?, ?)"] * len(some))
        run(f"INSERT INTO softwood_predictions VALUES {rows} ON CONFLICT DO NOTHING", *parameters)


def outdated(run: Execute, seconds: float, most_bytes: int) -> int | None:
    """A position up to which the log is too old or too large, if any of it is."""
    first = run("SELECT position, logged_at FROM softwood_predictions ORDER BY position LIMIT 1")
    if not first:
        return None
    [(start, logged_at)] = first
    end, since = _end(run), time.time() - seconds
    edge, furthest = end - most_bytes, min(start + _TRIMMED_BYTES, end)
    if logged_at < since:
        [(expired,)] = run(
            "SELECT COALESCE((SELECT position - 1 FROM softwood_predictions"
            " WHERE position <= ? AND logged_at >= ? ORDER BY position LIMIT 1), ?)",
            *(furthest, since, furthest),
        )
        edge = max(edge, expired)
    return min(edge, furthest) if edge >= start else None


def trim(run: Execute, seconds: float, most_bytes: int) -> bool:
    """Under `LOCK`: drop some of what is outdated, and say whether anything was."""
    if (edge := outdated(run, seconds, most_bytes)) is None:
        return False
    run(
        "DELETE FROM softwood_feedback WHERE prediction IN"
        " (SELECT id FROM softwood_predictions WHERE position <= ?)",
        edge,
    )
    run("DELETE FROM softwood_predictions WHERE position <= ?", edge)
    return True


def latest(run: Execute, name: str, since: float, count: int) -> list[tuple[str, bool]]:
    """Ids, newest first, each with whether it is neither labelled nor dismissed."""
    found = run(
        f"SELECT id, state = '{State.OPEN}' AND NOT {_LABELLED} FROM softwood_predictions p"
        f" WHERE name = ? AND logged_at >= ? AND state <> '{State.ERASED}'"
        " ORDER BY position DESC LIMIT ?",
        *(name, since, count),
    )
    return [(id, bool(waiting)) for id, waiting in found]


def fetch(run: Execute, name: str, since: float, ids: Sequence[str]) -> dict[str, Logged | None]:
    """Those of these predictions that are in the log. One that has expired or is erased is None."""
    found: dict[str, Logged | None] = {}
    columns: dict[str, list[str]] = {}
    for some in in_parts(ids):
        # The name is checked here, so that no planner prefers its index to that of the ids.
        for owner, id, version, bundle, logged_at, state, labelled, parsed, content in run(
            f"SELECT name, id, version, bundle, logged_at, state, {_LABELLED}, parsed, content"
            f" FROM softwood_predictions p WHERE id IN ({marks(some)})",
            *some,
        ):
            if owner != name or logged_at < since or state == State.ERASED:
                found[id] = None
                continue
            if bundle not in columns:
                query = "SELECT columns FROM softwood_prediction_columns WHERE bundle = ?"
                columns[bundle] = orjson.loads(run(query, bundle)[0][0])
            about = id, version, bundle, logged_at, state == State.DISMISSED, bool(labelled)
            row, prediction, probability = orjson.loads(content)
            found[id] = Logged(*about, columns[bundle], parsed, row, prediction, probability)
    return found


def dismiss(run: Execute, id: str, dismissed: bool) -> None:
    run(
        f"UPDATE softwood_predictions SET state = ? WHERE id = ? AND state <> '{State.ERASED}'",
        *((State.DISMISSED if dismissed else State.OPEN).value, id),
    )


def erase(run: Execute, name: str, ids: Sequence[str]) -> int:
    """Returns how many of them are in the log, erased before or not."""
    count = 0
    for some in in_parts(ids):
        for id, owner, content, parsed in run(
            "SELECT id, name, length(content), length(parsed) FROM softwood_predictions"
            f" WHERE id IN ({marks(some)})",
            *some,
        ):
            if owner == name:
                count += 1
                run("DELETE FROM softwood_feedback WHERE prediction = ?", id)
                run(
                    "UPDATE softwood_predictions SET state = ?, content = ?, parsed = ?"
                    " WHERE id = ?",
                    *(State.ERASED.value, bytes(content), bytes(parsed), id),
                )
    return count


def in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one statement should name."""
    return (items[at : at + _STATEMENT_ROWS] for at in range(0, len(items), _STATEMENT_ROWS))


def marks(items: Sequence[object]) -> str:
    return ", ".join("?" * len(items))


def _end(run: Execute) -> int:
    return int(run("SELECT MAX(position) FROM softwood_predictions")[0][0] or 0)
