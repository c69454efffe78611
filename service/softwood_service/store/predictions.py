"""The prediction log's tables, which lie in the example store's database.

softwood_predictions         one row for each prediction. `position` counts the bytes logged up to
                             it, by all models, so the log's size is a difference of positions.
                             `bundle` is the start of the checksum of the bundle that answered, and
                             `version` its number at the time, which may since have been used again.
                             `content` is the JSON array [row as sent, prediction, probability].
                             `parsed` is the row's float64 values where an encoder made them, which
                             would be slow to do again, in the record format `parsed_format`.
                             `state` is one letter; see `State`.
softwood_prediction_columns  for each bundle, the names of the places in an array row.
softwood_feedback            a row for each example that was taught by a `prediction`'s id, with
                             that prediction's `version`, `bundle` and `losses`. These are a JSON
                             array: 1 for a wrong class and 0 for the right one, or each target's
                             squared error. The label itself is only in the example.

Erasing overwrites `content` and `parsed` with as many zeros, and leaves the row to expire. SQLite
then overwrites the bytes where they lie, and moves no other row.
"""

import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.lessons.records import RECORD_FORMAT
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.store.database import Execute, erased_at, in_parts, insert, marks
from softwood_service.store.examples import row_for

LOCK = "/predictions"  # No model has a slash in its name.
_ROW_BYTES = 200  # What a row takes beside its content: the other columns, and two indexes.
_TRIMMED_BYTES = 32 << 20  # At a time, since lessons wait for SQLite's one lock meanwhile.
_LABELLED = "EXISTS (SELECT 1 FROM softwood_feedback WHERE prediction = p.id)"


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
    """A prediction that was read from the log."""

    id: str
    version: int
    bundle: str
    logged_at: float
    dismissed: bool
    labelled: bool
    columns: list[str]
    parsed: bytes | None
    row: Any
    prediction: Any
    probability: float | None

    def row_for(self, schema: Schema) -> Any:
        return row_for(schema, self.row, self.columns)


def bundle_of(model: Model) -> str:
    """What the log calls a model's bundle."""
    return model.bundle.checksum[:16]


def append(run: Execute, entries: Sequence[Entry], columns: dict[str, list[str]]) -> None:
    """Under `LOCK`. An entry that is there already, from a commit that seemed to fail, stays."""
    named = [(bundle, orjson.dumps(names).decode()) for bundle, names in columns.items()]
    insert(run, "softwood_prediction_columns (bundle, columns)", named, "ON CONFLICT DO NOTHING")
    forgotten = {name: erased_at(run, name) for name in {each.name for each in entries}}
    position, rows, state = _end(run), [], State.OPEN.value
    for each in entries:
        if each.logged_at >= forgotten[each.name]:
            position += _ROW_BYTES + len(each.content) + len(each.parsed)
            rows.append((position, state, RECORD_FORMAT, *each))
    into = f"softwood_predictions (position, state, parsed_format, {', '.join(Entry._fields)})"
    insert(run, into, rows, "ON CONFLICT DO NOTHING")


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
            f"SELECT name, id, version, bundle, logged_at, state, {_LABELLED},"
            f" CASE WHEN parsed_format = {RECORD_FORMAT} THEN parsed END, content"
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


def forget(run: Execute, name: str) -> int:
    """Under `LOCK`: delete all of a name's predictions. Gives their number, less the erased."""
    own = "FROM softwood_predictions WHERE name = ?"
    [(count,)] = run(f"SELECT count(*) {own} AND state <> '{State.ERASED}'", name)
    run(f"DELETE {own}", name)
    run(
        "DELETE FROM softwood_prediction_columns"
        " WHERE bundle NOT IN (SELECT DISTINCT bundle FROM softwood_predictions)"
    )
    return int(count)


def add_feedback(
    run: Execute, name: str, model: Model, labelled: Sequence[tuple[str, Logged, Any]]
) -> None:
    """In the transaction that teaches these examples, each an id, a prediction and a label."""
    now = time.time()
    # Each is a little later than the one before, so that the last label of a batch is the newest.
    rows = [
        (name, id, each.id, each.version, each.bundle, now + at * 1e-6, _losses(model, each, label))
        for at, (id, each, label) in enumerate(labelled)
    ]
    into = "softwood_feedback (name, example, prediction, version, bundle, given_at, losses)"
    insert(run, into, rows)


def remove_feedback(run: Execute, name: str, examples: Sequence[str], requeue: bool) -> None:
    """In the transaction that deletes these examples: erase their rows from the log as well.

    With `requeue` the rows stay there, and wait for another label.
    """
    if not run("SELECT 1 FROM softwood_feedback WHERE name = ? LIMIT 1", name):
        return
    for some in in_parts(examples):
        where = f"FROM softwood_feedback WHERE name = ? AND example IN ({marks(some)})"
        if predictions := [id for (id,) in run(f"SELECT prediction {where}", name, *some)]:
            run(f"DELETE {where}", name, *some)
            if not requeue:
                erase(run, name, predictions)


def latest_losses(run: Execute, name: str, bundle: str, count: int) -> list[list[float]]:
    """Of a bundle's predictions that were labelled last. A prediction's newest label counts."""
    found = run(
        "SELECT prediction, losses FROM softwood_feedback WHERE name = ? AND bundle = ?"
        " AND losses <> '[]' ORDER BY given_at DESC LIMIT ?",
        *(name, bundle, count),
    )
    return list(map(orjson.loads, dict(reversed(found)).values()))


def _losses(model: Model, logged: Logged, label: Any) -> str:
    # The prediction may be from a version with another task.
    classified = model.task == "classification"
    if classified != (logged.probability is not None):
        return "[]"
    if classified:
        # The class may have been renamed since the prediction.
        said, truth = map(model.shown_label, (logged.prediction, label))
        return f"[{int(said != truth)}]"
    if np.size(logged.prediction) != np.size(label):
        return "[]"
    errors = np.ravel(label) - np.ravel(logged.prediction)
    return orjson.dumps((errors**2.0).tolist()).decode()


def _end(run: Execute) -> int:
    return int(run("SELECT MAX(position) FROM softwood_predictions")[0][0] or 0)
