"""Recording who did what: in the log at once, and in the store as soon as it can be written.

A lesson's event does not come through here. It is written in the lesson's own transaction.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any

from softwood_service.auth import Caller
from softwood_service.store import history
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.history import Event
from softwood_service.store.store import Store
from softwood_service.telemetry import logs

_MOST_UNWRITTEN = 10_000
_WAIT_SECONDS = 1.0
_TRIM_SECONDS = 600.0


class History:
    def __init__(self, store: Store) -> None:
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
        def read() -> list[Event]:
            if not self._store.exists():
                return []
            with self._store.transaction() as run:
                return history.read(run, among, since, limit)

        return await asyncio.to_thread(read)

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
                    overgrown = history.overgrown(run)
                for key, action in overgrown:
                    with self._store.transaction(history.LOCK) as run:
                        history.trim(run, key, action)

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
                with self._store.transaction(history.LOCK) as run:
                    history.add(run, events)
            for _ in events:
                self._unwritten.popleft()
