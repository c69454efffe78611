"""The prediction log's tables: appending to them, reading them, and expiry.

softwood_predictions         one row for each prediction, in the order of `position`.
    bundle, version          the start of the checksum of the bundle that answered, and its number
                             at the time, which may since have been used again
    content                  the JSON array [row as sent, prediction, probability, reference, ids of
                             the lessons that voted]. Schema 2 wrote only the first three
    parsed                   the row's float64 values where an encoder made them, which would be
                             slow to do again, in the record format `parsed_format`
    outputs, chosen          float32 probabilities and the predicted one's place, or float64 values
    classes                  the `hash` of the class list that those probabilities are for
    reference                its hash under the store's secret; see `reference_hashes`
    state                    one letter; see `State`
softwood_prediction_columns  for each bundle, the names of the places in an array row.
softwood_class_lists         each list of classes that a model has answered with, as JSON.
softwood_logs                one row for each name. Up to the position `trimmed`, only its
                             predictions that have an outcome are left. The later ones take
                             `bytes`. `outcomes` is the last number that an outcome was given.

Appending shares the lock `log_lock(name)`, so replicas do not wait for each other. Whatever changes
or deletes a row holds the name's own lock, as lessons do. outcomes.py has the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import repeat
from typing import Any, NamedTuple

import orjson

from softwood.labels import Label
from softwood.lessons.records import RECORD_FORMAT
from softwood.model import Model
from softwood.references import keyed_hashes
from softwood.schema import Schema
from softwood_service.store.database import (
    Database,
    Execute,
    erased_at,
    erased_times,
    in_parts,
    insert,
    marks,
    reference_hashes,
)
from softwood_service.store.examples import row_for

_ROW_BYTES = 200  # What a row takes beside its blobs: the other columns, and the indexes.
_SIZE = f"{_ROW_BYTES} + length(content) + length(parsed) + COALESCE(length(outputs), 0)"
_TRIMMED_ROWS = 2000  # At a time, since lessons wait for the lock meanwhile.
_JOINED = "softwood_predictions p LEFT JOIN softwood_outcomes o ON o.position = p.position"
_LABELLED = (
    "(o.position IS NOT NULL OR EXISTS (SELECT 1 FROM softwood_links WHERE prediction = p.id))"
)


class State(StrEnum):
    OPEN = "o"
    DISMISSED = "d"
    ERASED = "e"


def log_lock(name: str) -> str:
    return f"{name}/log"  # No model has a slash in its name.


def bundle_of(model: Model) -> str:
    """What the log calls a model's bundle."""
    return model.bundle.checksum[:16]


class Origin(NamedTuple):
    """What the predictions of one request have in common."""

    version: int
    bundle: str
    revision: int
    logged_at: float
    columns: Sequence[str]
    classes: Sequence[Label]


class Entry(NamedTuple):
    """A prediction on its way into the log."""

    reference: str | None
    id: str
    content: bytes
    parsed: bytes = b""
    outputs: bytes = b""
    chosen: int | None = None
    confident: int | None = None


def append(run: Execute, name: str, requests: Sequence[tuple[Origin, Sequence[Entry]]]) -> int:
    """Under a share of `log_lock`. Gives the bytes that the model's log now takes.

    What was answered before its reference or its model's name was erased is dropped. An entry that
    is there already, from a commit that seemed to fail, stays.
    """
    references = [each.reference for _, entries in requests for each in entries]
    found = reference_hashes(run, name, references) if any(references) else []
    erased, hashes = erased_times(run, found), iter(found) if found else repeat(None)
    forgotten, rows, size = erased_at(run, name), [], 0
    lists = _add_layouts(run, name, [origin for origin, _ in requests])
    for (origin, entries), classes in zip(requests, lists, strict=True):
        shared = name, State.OPEN.value, RECORD_FORMAT, classes, *origin[:4]
        for each, hashed in zip(entries, hashes, strict=False):
            if forgotten <= origin.logged_at >= erased.get(hashed, 0):
                size += _ROW_BYTES + len(each.content) + len(each.parsed) + len(each.outputs)
                rows.append((*shared, hashed, *each[1:]))
    columns = ", ".join(
        ["name, state, parsed_format, classes", *Origin._fields[:4], *Entry._fields]
    )
    insert(run, f"softwood_predictions ({columns})", rows, "ON CONFLICT DO NOTHING")
    # Last, because from here on other replicas wait for this one's commit.
    adding = "ON CONFLICT (name) DO UPDATE SET bytes = softwood_logs.bytes + excluded.bytes"
    insert(run, "softwood_logs (name, bytes)", [(name, size)], adding)
    return int(run("SELECT bytes FROM softwood_logs WHERE name = ?", name)[0][0])


def _add_layouts(run: Execute, name: str, origins: list[Origin]) -> list[int | None]:
    """Store their columns and classes, and give the hash of each one's classes."""
    lists = [orjson.dumps(each.classes).decode() if each.classes else None for each in origins]
    hashes = keyed_hashes(name, lists)
    # Sorted, so that two replicas cannot each wait for a row of the other's.
    classes = sorted({(name, *each) for each in zip(hashes, lists, strict=True) if each[1]})
    columns = sorted({(each.bundle, orjson.dumps(each.columns).decode()) for each in origins})
    insert(run, "softwood_prediction_columns (bundle, columns)", columns, "ON CONFLICT DO NOTHING")
    insert(run, "softwood_class_lists (name, hash, classes)", classes, "ON CONFLICT DO NOTHING")
    return hashes


def outdated(run: Execute, since: float, most_bytes: int) -> list[str]:
    """The names whose logs are too old or too large."""
    found = run(
        "SELECT name, bytes, (SELECT logged_at FROM softwood_predictions p"
        " WHERE p.name = l.name AND position > trimmed ORDER BY position LIMIT 1)"
        " FROM softwood_logs l"
    )
    return [
        name for name, size, at in found if at is not None and (at < since or size > most_bytes)
    ]


def trim(database: Database[Any], run: Execute, name: str, since: float, most_bytes: int) -> int:
    """Under the name's lock and all of `log_lock`: drop some of the outdated predictions.

    Gives the number of those that had not yet expired.
    """
    [(edge, size)] = run("SELECT trimmed, bytes FROM softwood_logs WHERE name = ?", name) or [
        (0, 0)
    ]
    deleted, evicted = [], 0
    oldest = run(
        f"SELECT p.position, logged_at, o.position IS NULL, {_SIZE} FROM {_JOINED}"
        " WHERE p.name = ? AND p.position > ? ORDER BY p.position LIMIT ?",
        *(name, edge, _TRIMMED_ROWS),
    )
    for position, logged_at, lost, length in oldest:
        if logged_at >= since and size <= most_bytes:
            break
        edge, size = position, size - length
        if lost:
            deleted.append(position)
            evicted += logged_at >= since
    drop(database, run, deleted)
    # `trimmed` must be a row that stays, because SQLite uses the highest positions again.
    run(
        "UPDATE softwood_logs SET bytes = ?, trimmed = COALESCE((SELECT position FROM"
        " softwood_predictions WHERE name = ? AND position <= ? ORDER BY position DESC LIMIT 1), 0)"
        " WHERE name = ?",
        *(size, name, edge, name),
    )
    return int(evicted)


def drop(database: Database[Any], run: Execute, positions: Sequence[int]) -> None:
    """Under the name's lock: delete these rows, which have no outcomes."""
    for some in in_parts(positions):
        where = f"position IN ({marks(some)})"
        database.delete(run, "softwood_predictions", ["content", "parsed"], where, *some)


def dismiss(run: Execute, id: str, dismissed: bool) -> None:
    run(
        f"UPDATE softwood_predictions SET state = ? WHERE id = ? AND state <> '{State.ERASED}'",
        *((State.DISMISSED if dismissed else State.OPEN).value, id),
    )


def forget(run: Execute, name: str) -> int:
    """Under both locks: delete all of a name's predictions. Gives their number, less the erased."""
    [(count,)] = run(
        f"SELECT count(*) FROM softwood_predictions WHERE name = ? AND state <> '{State.ERASED}'",
        name,
    )
    for table in ("predictions", "outcomes", "class_lists", "logs", "holds"):
        run(f"DELETE FROM softwood_{table} WHERE name = ?", name)
    run(
        "DELETE FROM softwood_prediction_columns"
        " WHERE bundle NOT IN (SELECT DISTINCT bundle FROM softwood_predictions)"
    )
    return int(count)


class Answer(NamedTuple):
    """All of a logged prediction that scoring needs."""

    position: int
    logged_at: float
    classes: int | None
    """A key of `Log.class_lists`."""
    outputs: bytes | None
    """None for a prediction that schema 2 logged."""
    chosen: int | None
    confident: int | None
    outcome: str | None
    """Its label, as JSON."""


class Logged(NamedTuple):
    """A prediction that was read from the log, with its row."""

    answer: Answer
    columns: list[str]
    id: str
    version: int
    bundle: str
    revision: int | None
    dismissed: bool
    labelled: bool
    """Whether it has an outcome, or a lesson was taught from it."""
    outcome_number: int | None
    outcome_example: str | None
    """The lesson that gave this audit row its outcome."""
    parsed: bytes | None
    row: Any
    prediction: Any
    probability: float | None
    reference: str | None = None
    voters: Sequence[str] | None = None

    def row_for(self, schema: Schema) -> Any:
        return row_for(schema, self.row, self.columns)


_ANSWER = "p.position, logged_at, classes, outputs, chosen, confident, o.label"
_LOGGED = (
    f"{_ANSWER}, id, version, bundle, revision, state = '{State.DISMISSED}', {_LABELLED}, o.number,"
    f" o.example, CASE WHEN parsed_format = {RECORD_FORMAT} THEN parsed END, content"
)


@dataclass(frozen=True)
class Filters:
    """A prediction must meet all that are given."""

    reference: str | None = None
    since: float | None = None
    until: float | None = None
    labelled: bool | None = None
    bundle: str | None = None
    audit: bool | None = None
    """True keeps only the audit rows that have an outcome."""


class Log:
    """One model's predictions in a transaction: those from `since` on, and all with outcomes."""

    def __init__(self, run: Execute, name: str, since: float) -> None:
        self.run, self.name, self.since = run, name, since
        self.kept = f"state <> '{State.ERASED}' AND (logged_at >= ? OR o.position IS NOT NULL)"
        self._columns: dict[str, list[str]] = {}

    def latest(self, count: int) -> list[tuple[str, bool]]:
        """Ids, newest first, each with whether it is neither labelled nor dismissed."""
        found = self.run(
            f"SELECT id, state = '{State.OPEN}' AND NOT {_LABELLED} FROM {_JOINED}"
            f" WHERE p.name = ? AND logged_at >= ? AND state <> '{State.ERASED}'"
            " AND p.position > (SELECT trimmed FROM softwood_logs WHERE name = ?)"
            " ORDER BY p.position DESC LIMIT ?",
            *(self.name, self.since, self.name, count),
        )
        return [(id, bool(waiting)) for id, waiting in found]

    def fetch(self, ids: Sequence[str]) -> dict[str, Logged]:
        found = (self._logged(each) for each in self._among(_LOGGED, "id", ids))
        return {each.id: each for each in found}

    def positions(self, ids: Sequence[str]) -> dict[str, int]:
        return dict(self._among("id, p.position", "id", ids))

    def about(self, hashes: Sequence[int]) -> list[tuple[int, float, int, str]]:
        """The predictions with these hashed references: each one's hash, time, position and id."""
        return self._among("reference, logged_at, p.position, id", "reference", hashes)

    def arrived(self, ids: Sequence[str]) -> set[str]:
        """Those of the ids that have been written, even if by another model, or erased since."""
        query = "SELECT id FROM softwood_predictions WHERE id IN ({})"
        return {
            id for some in in_parts(ids) for (id,) in self.run(query.format(marks(some)), *some)
        }

    def page(self, filters: Filters, after: int | None, limit: int, newest: bool) -> list[Logged]:
        """`after` is the position of the last one on the page before."""
        return list(map(self._logged, self._page(_LOGGED, filters, after, limit, newest)))

    def count(self, filters: Filters) -> int:
        matching, given = self._matching(filters)
        return int(self.run(f"SELECT count(*) {matching}", *given)[0][0])

    def answers(self, filters: Filters, after: int | None, limit: int) -> list[Answer]:
        """`page` without the rows, oldest first, and several times faster."""
        return list(map(Answer._make, self._page(_ANSWER, filters, after, limit, False)))

    def latest_outcomes(self, limit: int, bundle: str | None, audit: bool = False) -> list[Answer]:
        """Of the newest predictions that have one. It reads no prediction that has none."""
        of_bundle = "AND (SELECT bundle FROM softwood_predictions WHERE position = o.position) = ?"
        found = self.run(
            "SELECT position FROM softwood_outcomes o WHERE name = ? AND audit >= ?"
            f" {of_bundle if bundle else ''} ORDER BY position DESC LIMIT ?",
            *(self.name, int(audit), *filter(None, [bundle]), limit),
        )
        positions = [position for (position,) in found]
        return list(map(Answer._make, self._among(_ANSWER, "p.position", positions)))

    def outcomes(self, after: int, limit: int) -> list[Logged]:
        """The predictions whose outcomes have a number above `after`, in that order."""
        found = self.run(
            f"SELECT {_LOGGED} FROM softwood_outcomes o CROSS JOIN softwood_predictions p"
            " WHERE p.position = o.position AND o.name = ? AND number > ? ORDER BY number LIMIT ?",
            *(self.name, after, limit),
        )
        return list(map(self._logged, found))

    def without_outcome(self, before: float, after: int, limit: int) -> list[tuple[int, str, int]]:
        """The position, id and hashed reference of the next predictions that have none."""
        return self.run(
            f"SELECT p.position, id, reference FROM {_JOINED} WHERE p.name = ? AND {self.kept}"
            " AND logged_at < ? AND o.position IS NULL AND p.position > ?"
            " ORDER BY p.position LIMIT ?",
            *(self.name, self.since, before, after, limit),
        )

    def class_lists(self) -> dict[int, list[Label]]:
        found = self.run("SELECT hash, classes FROM softwood_class_lists WHERE name = ?", self.name)
        return {key: orjson.loads(classes) for key, classes in found}

    def at(self, positions: Sequence[int]) -> list[Logged]:
        return list(map(self._logged, self._among(_LOGGED, "p.position", positions)))

    def _among(self, columns: str, key: str, wanted: Sequence[object]) -> list[Any]:
        # The name is checked here, so that no planner prefers its index to that of the key.
        query = f"SELECT p.name, {columns} FROM {_JOINED} WHERE {self.kept} AND {key} IN"
        return [
            found[1:]
            for some in in_parts(wanted)
            for found in self.run(f"{query} ({marks(some)})", self.since, *some)
            if found[0] == self.name
        ]

    def _page(
        self, columns: str, filters: Filters, after: int | None, limit: int, newest: bool
    ) -> list[Any]:
        matching, given = self._matching(filters)
        if after is not None:
            matching += f" AND p.position {'<' if newest else '>'} ?"
            given.append(after)
        # A sum has no index, so no planner walks the whole log in order to find one reference.
        order = "p.position" if filters.reference is None else "p.position + 0"
        query = f"SELECT {columns} {matching} ORDER BY {order} {'DESC' if newest else ''} LIMIT ?"
        return self.run(query, *given, limit)

    def _matching(self, filters: Filters) -> tuple[str, list[object]]:
        owner: dict[str, object] = {"p.name = ?": self.name}
        if filters.reference is not None:  # Its hash covers the name, and has the better index.
            [hashed] = reference_hashes(self.run, self.name, [filters.reference])
            owner = {"reference = ?": hashed or 0}
        possible = owner | {
            self.kept: self.since,
            "logged_at >= ?": filters.since,
            "logged_at < ?": filters.until,
            f"{_LABELLED} = ?": filters.labelled,
            "bundle = ?": filters.bundle,
            "o.audit = ?": 1 if filters.audit else None,
        }
        given = {condition: value for condition, value in possible.items() if value is not None}
        return f"FROM {_JOINED} WHERE {' AND '.join(given)}", list(given.values())

    def _logged(self, found: Sequence[Any]) -> Logged:
        answer, (id, version, bundle, *rest, content) = found[:7], found[7:]
        if bundle not in self._columns:
            query = "SELECT columns FROM softwood_prediction_columns WHERE bundle = ?"
            self._columns[bundle] = orjson.loads(self.run(query, bundle)[0][0])
        facts = id, version, bundle, *rest, *orjson.loads(content)
        return Logged(Answer._make(answer), self._columns[bundle], *facts)
