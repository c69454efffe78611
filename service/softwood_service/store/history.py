"""The history: who changed a model, or read its rows, and when.

softwood_history  one row for each action. `at` is in UTC, as text of one length. `key` is the key's
                  name, or empty for a caller without one, and `name` is the model's. `details` is a
                  JSON object, which never holds a row's content or a reference.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson

from softwood_service.auth import Caller
from softwood_service.store.database import Execute, StoreUnavailable, insert, marks, time_text
from softwood_service.store.store import Store
from softwood_service.telemetry import logs

LOCK = "/history"  # No model has a slash in its name.

_MOST_UNWRITTEN = 10_000
_WAIT_SECONDS = 1.0
_COLUMNS = "at, key, name, action, count, details"

Event = tuple[str, str, str | None, str, int, str]
"""A row of the table."""


def event(key: str | None, model: str | None, action: str, count: int, **details: Any) -> Event:
    at = time_text(time.time(), "microseconds")
    return at, key or "", model, action, count, orjson.dumps(details).decode()


def add(run: Execute, events: Sequence[Event]) -> None:
    """Under any lock. An event that is there already, from a commit that seemed to fail, stays."""
    insert(run, f"softwood_history ({_COLUMNS})", events, "ON CONFLICT DO NOTHING")


class History:
    """Records an action in the log at once, and in the store as soon as that can be written.

    A lesson's event does not come through here. It is written in the lesson's own transaction.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwritten: deque[Event] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="history")

    async def record(self, caller: Caller, action: str, count: int = 1, **details: Any) -> None:
        """Returns when it is on the disk, or after a second if the store is slow or down."""
        who = {"key": caller.grant.name, "model": caller.model}
        logs.log("info", "history", id=caller.id.decode(), **who, action=action, count=count)
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(event(caller.grant.name, caller.model, action, count, **details))
            written = asyncio.wrap_future(self._thread.submit(self._write))
            await asyncio.wait([written], timeout=_WAIT_SECONDS)

    def read(
        self, among: Mapping[str, Sequence[str]], since: datetime | None, limit: int
    ) -> list[dict[str, Any]]:
        """Oldest first. `among` gives the values that some of the table's columns must have."""
        where = "".join(f" AND {column} IN ({marks(values)})" for column, values in among.items())
        with self._store.looking() as run:
            found = run(
                f"SELECT {_COLUMNS} FROM softwood_history WHERE at >= ?{where} ORDER BY at LIMIT ?",
                time_text(since.timestamp(), "microseconds") if since else "",
                *(value for values in among.values() for value in values),
                limit,
            )
        return [
            {"at": at, "key": key or None, "model": model, "action": action, "count": count}
            | orjson.loads(details)
            for at, key, model, action, count, details in found
        ]

    async def run(self) -> None:
        """Until cancelled: write what the store could not take before."""
        while True:
            await asyncio.sleep(_WAIT_SECONDS)
            if self._unwritten:
                await asyncio.wrap_future(self._thread.submit(self._write))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._write()

    def _write(self) -> None:
        """Events that came during one write share the next."""
        events = list(self._unwritten)
        with suppress(StoreUnavailable):
            # Just looking at a server that has no keys must not leave a store behind.
            if any(key for _, key, *_ in events) or (events and self._store.exists()):
                with self._store.transaction(LOCK) as run:
                    add(run, events)
            for _ in events:
                self._unwritten.popleft()
