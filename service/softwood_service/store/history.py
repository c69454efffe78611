"""The history's table: who changed a model, or read its rows, and when.

softwood_history  one row for each action. `at` is in UTC, as text of one length. `key` is the key's
                  name, or empty for a caller without one, and `name` is the model's. `details` is a
                  JSON object, which never holds a row's content or a reference.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from softwood_service.store.database import Execute, insert, marks

LOCK = "/history"  # No model has a slash in its name.
MOST_EVENTS = 100_000
"""Kept for each key and action, so that a key's lessons or reads cannot push out any delete."""

_COLUMNS = "at, key, name, action, count, details"


class Event(NamedTuple):
    at: str
    key: str | None
    model: str | None
    action: str
    rows: int
    details: Mapping[str, Any]

    @classmethod
    def now(
        cls, key: str | None, model: str | None, action: str, rows: int = 1, **details: Any
    ) -> "Event":
        return cls(_text(datetime.now(UTC)), key, model, action, rows, details)

    def described(self) -> dict[str, Any]:
        who = {"at": self.at, "key": self.key, "model": self.model}
        return {**who, "action": self.action, "count": self.rows, **self.details}


def add(run: Execute, events: Sequence[Event]) -> None:
    """Under any lock. An event that is there already, from a commit that seemed to fail, stays."""
    rows = [
        (at, key or "", model, action, count, orjson.dumps(details).decode())
        for at, key, model, action, count, details in events
    ]
    insert(run, f"softwood_history ({_COLUMNS})", rows, "ON CONFLICT DO NOTHING")


def read(
    run: Execute, among: Mapping[str, Sequence[str]], since: datetime | None, limit: int
) -> list[Event]:
    """Oldest first. `among` gives the values that some of the table's columns must have."""
    where = "".join(f" AND {column} IN ({marks(values)})" for column, values in among.items())
    found = run(
        f"SELECT {_COLUMNS} FROM softwood_history WHERE at >= ?{where} ORDER BY at LIMIT ?",
        _text(since) if since else "",
        *(value for values in among.values() for value in values),
        limit,
    )
    return [
        Event(at, key or None, model, action, count, orjson.loads(details))
        for at, key, model, action, count, details in found
    ]


def overgrown(run: Execute) -> list[tuple[str, str]]:
    """Each key and action that has too many events."""
    query = "SELECT key, action FROM softwood_history GROUP BY key, action HAVING count(*) > ?"
    return run(query, MOST_EVENTS)


def trim(run: Execute, key: str, action: str) -> None:
    """Under `LOCK`: drop the oldest events of this key and action."""
    own = "FROM softwood_history WHERE key = ? AND action = ?"
    run(
        f"DELETE {own} AND at <= (SELECT at {own} ORDER BY at DESC LIMIT 1 OFFSET ?)",
        *(key, action, key, action, MOST_EVENTS),
    )


def forget(run: Execute, name: str, examples: int) -> None:
    """Under `LOCK`: delete a name's events, and leave one that does not say whose they were."""
    run("DELETE FROM softwood_history WHERE name = ?", name)
    add(run, [Event.now(None, None, "forget", examples)])


def _text(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
