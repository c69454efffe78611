"""The history: who changed a model, or read its rows, and when.

softwood_history  one row for each action. `at` is in UTC, as text of one length. `key` is the key's
                  name, or empty for a caller without one, and `name` is the model's. `details` is a
                  JSON object, which never holds a row's content or a reference.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from softwood_service.auth import Caller
from softwood_service.store.database import Execute, StoreUnavailable, insert, marks
from softwood_service.telemetry import logs

if TYPE_CHECKING:
    from softwood_service.store.store import Store

LOCK = "/history"  # No model has a slash in its name.
MOST_EVENTS = 100_000
"""Kept for each key and action, so that a key's lessons or reads cannot push out any delete."""

_MOST_UNWRITTEN = 10_000
_WAIT_SECONDS = 1.0
_TRIM_SECONDS = 600.0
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


def _read(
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


def _overgrown(run: Execute) -> list[tuple[str, str]]:
    """Each key and action that has too many events."""
    query = "SELECT key, action FROM softwood_history GROUP BY key, action HAVING count(*) > ?"
    return run(query, MOST_EVENTS)


def _trim(run: Execute, key: str, action: str) -> None:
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


class History:
    """Records an action in the log at once, and in the store as soon as that can be written.

    A lesson's event does not come through here. It is written in the lesson's own transaction.
    """

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._unwritten: deque[Event] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="history")
        self._next_write: Future[None] | None = None

    async def record(self, caller: Caller, action: str, count: int = 1, **details: Any) -> None:
        """Returns when it is on the disk, or after a second if the store is slow or down."""
        event = Event.now(caller.grant.name, caller.model, action, count, **details)
        facts = {"key": event.key, "model": event.model, "action": action, "count": count}
        logs.log("info", "history", id=caller.id.decode(), **facts)
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(event)
            await asyncio.wait([self._write_soon()], timeout=_WAIT_SECONDS)

    async def read(
        self, among: Mapping[str, Sequence[str]], since: datetime | None, limit: int
    ) -> list[Event]:
        def query() -> list[Event]:
            if not self._store.exists():
                return []
            with self._store.transaction() as run:
                return _read(run, among, since, limit)

        return await asyncio.to_thread(query)

    async def run(self) -> None:
        """Until cancelled: write what the store could not take before, and bound the table."""
        trimmed_at = time.monotonic()
        while True:
            await asyncio.sleep(_WAIT_SECONDS)
            if self._unwritten:
                await self._write_soon()
            if time.monotonic() > trimmed_at + _TRIM_SECONDS:
                trimmed_at = time.monotonic()
                await asyncio.to_thread(self.trim)

    def trim(self) -> None:
        with suppress(StoreUnavailable):
            if self._store.exists():
                with self._store.transaction() as run:
                    overgrown = _overgrown(run)
                for key, action in overgrown:
                    with self._store.transaction(LOCK) as run:
                        _trim(run, key, action)

    def close(self) -> None:
        self._thread.shutdown()
        self._write()

    def _write_soon(self) -> "asyncio.Future[None]":
        """Events that come during a write share the next one."""
        if (write := self._next_write) is None or write.running() or write.done():
            write = self._next_write = self._thread.submit(self._write)
        return asyncio.wrap_future(write)

    def _write(self) -> None:
        events = list(self._unwritten)
        with suppress(StoreUnavailable):
            # Just looking at a server that has no keys must not leave a store behind.
            if any(each.key for each in events) or (events and self._store.exists()):
                with self._store.transaction(LOCK) as run:
                    add(run, events)
            for _ in events:
                self._unwritten.popleft()
