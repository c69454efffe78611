"""The prediction log's tables, reading them, and expiry. appending.py adds to them.

softwood_predictions         one row for each prediction or batch, in the order of `position`.
    bundle, version          the start of the checksum of the bundle that answered, and its number
                             at the time, which may since have been used again
    content                  the JSON array [row as sent, prediction, probability, reference, ids of
                             the lessons that voted]. Schema 2 wrote only the first three
    parsed                   the row's float64 values where an encoder made them, which would be
                             slow to do again, in the record format `parsed_format`
    outputs, chosen          float32 probabilities and the predicted one's place, or float64 values
    classes                  the `hash` of the class list that those probabilities are for
    reference                its hash under the store's secret; see `reference_hashes`
    settled                  which of two indexes has that hash; see `settle_references`
    state                    one letter; see `State`
    batch_rows               how many predictions the row stands for, if it is a batch's. It then
                             has the first one's id, the last one's position, and no content
softwood_batches             the `content` of each batch, which entries.py lays out. All its
                             predictions are open and unlabelled: changing one unpacks them first.
softwood_prediction_columns  for each bundle, the names of the places in an array row.
softwood_class_lists         each list of classes that a model has answered with, as JSON.
softwood_logs                one row for each name. Up to the position `trimmed`, only its
                             predictions that have an outcome are left. The later ones take
                             `bytes`. `outcomes` is the last number that an outcome was given. Up
                             to `unindexed`, a row's cells may hold a reference that no index has.

Appending shares the lock `log_lock(name)`, so replicas do not wait for each other. Whatever changes
or deletes a row holds the name's own lock, as lessons do. outcomes.py has the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

import orjson

from softwood.labels import Label
from softwood.lessons.records import RECORD_FORMAT
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.store.database import (
    Database,
    Execute,
    among,
    in_parts,
    marks,
    reference_hashes,
)
from softwood_service.store.entries import BATCH_ROWS, Batch, ids_in_batch, place_in_batch
from softwood_service.store.examples import row_for

ROW_BYTES = 200  # What a row takes beside its blobs: the other columns, and the indexes.
SIZE = (
    f"{ROW_BYTES} + length(content) + length(parsed) + COALESCE(length(outputs), 0) + COALESCE("
    "(SELECT length(b.content) FROM softwood_batches b WHERE b.position = p.position), 0)"
)
PRIVATE = ["content", "parsed"]
_TRIMMED_ROWS, _TRIMMED_BYTES = 2000, 8 << 20  # At a time, since lessons wait for the lock.
_JOINED = "softwood_predictions p LEFT JOIN softwood_outcomes o ON o.position = p.position"
_COUNT = "COALESCE(SUM(COALESCE(batch_rows, 1)), 0)"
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


def settle_references(run: Execute) -> None:
    """In a transaction that writes: move new references into the index that is sorted by hash.

    There each dirties a page of its own, which would halve the rate of small commits to SQLite
    (`benchmarks.loop.outcomes references`). So they wait in an index by position, which is scanned.
    """
    run("UPDATE softwood_predictions SET settled = 1 WHERE settled = 0")


def batch_at(run: Execute, position: int) -> Batch:
    return Batch(run("SELECT content FROM softwood_batches WHERE position = ?", position)[0][0])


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


def trim(database: Database, run: Execute, name: str, since: float, most_bytes: int) -> int:
    """Under the name's lock and all of `log_lock`: drop some of the outdated predictions.

    Gives the number of those that had not yet expired.
    """
    found = run("SELECT trimmed, bytes FROM softwood_logs WHERE name = ?", name)
    edge, size = found[0] if found else (0, 0)
    deleted, evicted, least = [], 0, size - _TRIMMED_BYTES
    oldest = run(
        f"SELECT p.position, logged_at, o.position IS NULL, batch_rows, {SIZE}"
        f" FROM {_JOINED} WHERE p.name = ? AND p.position > ? ORDER BY p.position LIMIT ?",
        *(name, edge, _TRIMMED_ROWS),
    )
    for position, logged_at, lost, count, length in oldest:
        if (logged_at >= since and size <= most_bytes) or size < least:
            break
        edge, size = position, size - length
        if lost:
            deleted.append(position)
            evicted += (count or 1) * (logged_at >= since)
    drop(database, run, deleted)
    # `trimmed` must be a row that stays, because SQLite uses the highest positions again.
    run(
        "UPDATE softwood_logs SET bytes = ?, trimmed = COALESCE((SELECT position FROM"
        " softwood_predictions WHERE name = ? AND position <= ? ORDER BY position DESC LIMIT 1), 0)"
        " WHERE name = ?",
        *(size, name, edge, name),
    )
    return int(evicted)


def drop(database: Database, run: Execute, positions: Sequence[int]) -> None:
    """Under the name's lock: delete these rows, which have no outcomes."""
    for some in in_parts(positions):
        where = f"position IN ({marks(some)})"
        database.delete(run, "softwood_predictions", PRIVATE, where, *some)
        database.delete(run, "softwood_batches", ["content"], where, *some)


def dismiss(run: Execute, id: str, dismissed: bool) -> None:
    run(
        f"UPDATE softwood_predictions SET state = ? WHERE id = ? AND state <> '{State.ERASED}'"
        " AND batch_rows IS NULL",
        *((State.DISMISSED if dismissed else State.OPEN).value, id),
    )


def forget(run: Execute, name: str) -> int:
    """Under both locks: delete all of a name's predictions. Gives their number, less the erased."""
    own = "FROM softwood_predictions WHERE name = ?"
    [(count,)] = run(f"SELECT {_COUNT} {own} AND state <> '{State.ERASED}'", name)
    run(f"DELETE FROM softwood_batches WHERE position IN (SELECT position {own})", name)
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


_WITH_REFERENCE = """
    SELECT position FROM (
        SELECT position, reference FROM softwood_predictions WHERE settled = 0 UNION ALL
        SELECT position, reference FROM softwood_predictions WHERE settled = 1
    ) either_index WHERE reference = ?
"""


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
            f"SELECT id, state = '{State.OPEN}' AND NOT {_LABELLED}, batch_rows FROM {_JOINED}"
            f" WHERE p.name = ? AND logged_at >= ? AND state <> '{State.ERASED}'"
            " AND p.position > (SELECT trimmed FROM softwood_logs WHERE name = ?)"
            " ORDER BY p.position DESC LIMIT ?",
            *(self.name, self.since, self.name, count),
        )
        latest = (
            (id, bool(waiting))
            for first, waiting, rows in found
            for id in (ids_in_batch(first, range(rows)[::-1]) if rows else [first])
        )
        return list(islice(latest, count))

    def fetch(self, ids: Sequence[str]) -> dict[str, Logged]:
        found = self._among(_LOGGED, "id", ids)
        for *batch, rows, places in self._batches(_LOGGED, set(ids) - {each[7] for each in found}):
            found += self._in_batch(batch, rows, places)
        return {each.id: each for each in map(self._logged, found)}

    def batches(self, ids: Sequence[str]) -> list[int]:
        """The positions of the batches that hold any of these predictions."""
        return sorted(position for position, _, _ in self._batches("p.position", ids))

    def positions(self, ids: Sequence[str]) -> dict[str, int]:
        return dict(self._among("id, p.position", "id", ids))

    def about(self, hashes: Sequence[int]) -> list[tuple[int, float, int, str]]:
        """For a writer: the hash, time, position and id of these references' predictions."""
        settle_references(self.run)
        key = "settled = 1 AND reference"
        return self._among("reference, logged_at, p.position, id", key, hashes)

    def arrived(self, ids: Sequence[str]) -> set[str]:
        """Those of the ids that have been written, even if by another model, or erased since."""
        found = among(self.run, "SELECT id FROM softwood_predictions WHERE id IN", ids)
        for first, _, places in self._batches("id", ids):
            found += zip(ids_in_batch(first, places))
        return {id for (id,) in found}

    def page(self, filters: Filters, after: int | None, limit: int, newest: bool) -> list[Logged]:
        """`after` is the position of the last one on the page before."""
        return list(map(self._logged, self._page(_LOGGED, filters, after, limit, newest)))

    def count(self, filters: Filters) -> int:
        matching, given = self._matching(filters)
        return int(self.run(f"SELECT {_COUNT} {matching}", *given)[0][0])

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

    def without_outcome(self, before: float, after: int, limit: int) -> list[Any]:
        """The position, id, hashed reference and `batch_rows` of the next rows that have none."""
        return self.run(
            f"SELECT p.position, id, reference, batch_rows FROM {_JOINED}"
            f" WHERE p.name = ? AND {self.kept}"
            " AND logged_at < ? AND o.position IS NULL AND p.position > ?"
            " ORDER BY p.position LIMIT ?",
            *(self.name, self.since, before, after, limit),
        )

    def class_lists(self) -> dict[int, list[Label]]:
        found = self.run("SELECT hash, classes FROM softwood_class_lists WHERE name = ?", self.name)
        return {key: orjson.loads(classes) for key, classes in found}

    def at(self, positions: Sequence[int]) -> list[Logged]:
        return list(map(self._logged, self._among(_LOGGED, "p.position", positions)))

    def _among(
        self, columns: str, key: str, wanted: Sequence[object], batches: bool = False
    ) -> list[Any]:
        # The name is checked here, so that no planner prefers its index to that of the key.
        kind = f"batch_rows IS {'NOT NULL' if batches else 'NULL'}"
        query = f"SELECT p.name, {columns} FROM {_JOINED} WHERE {self.kept} AND {kind} AND {key} IN"
        found = among(self.run, query, wanted, self.since)
        return [each[1:] for each in found if each[0] == self.name]

    def _batches(self, columns: str, ids: Iterable[str]) -> Iterator[tuple[Any, ...]]:
        """Those that hold any of the ids: the columns, `batch_rows`, and the ids' places."""
        wanted = defaultdict(list)
        for first, place in map(place_in_batch, ids):
            wanted[first].append(place)
        for first, *found in self._among(f"id, {columns}, batch_rows", "id", list(wanted), True):
            if places := [place for place in wanted[first] if place < found[-1]]:
                yield *found, places

    def _in_batch(self, found: Sequence[Any], rows: int, places: Sequence[int]) -> list[Any]:
        """From a batch's `_ANSWER` or `_LOGGED`, those of some of its predictions."""
        batch, first = batch_at(self.run, found[0]), found[0] - rows + 1
        answers = [
            (first + place, *found[1:3], *scores, None)
            for place, scores in zip(places, batch.scores(places), strict=True)
        ]
        if len(found) == len(Answer._fields):
            return answers
        pairs = zip(answers, batch.entries(found[7], places), strict=True)
        return [(*answer, entry.id, *found[8:-1], entry.content) for answer, entry in pairs]

    def _page(
        self, columns: str, filters: Filters, after: int | None, limit: int, newest: bool
    ) -> list[Any]:
        matching, given = self._matching(filters)
        if after is not None and newest:  # The first condition is for the index.
            matching += " AND p.position < ? AND p.position - COALESCE(batch_rows - 1, 0) < ?"
            given += after + BATCH_ROWS, after
        elif after is not None:
            matching += " AND p.position > ?"
            given.append(after)
        # A sum has no index, so no planner walks the whole log in order to find one reference.
        order = "p.position" if filters.reference is None else "p.position + 0"
        query = f"SELECT {columns}, batch_rows {matching} ORDER BY {order}"
        page: list[Any] = []
        for *found, rows in self.run(f"{query} {'DESC' if newest else ''} LIMIT ?", *given, limit):
            if len(page) == limit:
                break
            if rows is None:
                page.append(found)
                continue
            places = range(rows)
            if after is not None:
                last = after - (found[0] - rows + 1)  # The place that the page before ended on.
                places = places[:last] if newest else places[max(0, last + 1) :]
            page += self._in_batch(found, rows, places[:: -1 if newest else 1][: limit - len(page)])
        return page

    def _matching(self, filters: Filters) -> tuple[str, list[object]]:
        owner: dict[str, object] = {"p.name = ?": self.name}
        if filters.reference is not None:  # Its hash covers the name, and has the better index.
            [hashed] = reference_hashes(self.run, self.name, [filters.reference])
            owner = {f"p.position IN ({_WITH_REFERENCE})": hashed or 0}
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
