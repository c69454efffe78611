"""The example store: for each model name, an ordered log of events and the examples they taught."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.store.database import Database
from softwood_service.teaching.store.location import database_at
from softwood_service.teaching.store.log import Head
from softwood_service.teaching.store.migrations import migrate, refuse_newer
from softwood_service.teaching.store.sqlite import SQLite
from softwood_service.teaching.store.transactions import Reader, Subject, Writer, nothing


class Store:
    """The store at `state`, a file's path or a PostgreSQL URL. The first write creates it."""

    def __init__(self, state: str) -> None:
        self._state = state
        self._lock = threading.Lock()
        self._database: Database[Any] | None = None
        self._stamp = b""
        self._revisions: dict[str, int] = {}

    def database(self) -> Database[Any]:
        """Its tables are there, and of the present schema."""
        if self._database is None:
            with self._lock:
                if self._database is None:
                    try:
                        migrate(self._unopened)
                    except StoreUnavailable:
                        self._unopened.close()
                        raise
                    self._database = self._unopened
        return self._database

    def existing(self) -> Database[Any] | None:
        return self.database() if self._database or self._unopened.exists() else None

    @contextmanager
    def read(self, subject: Subject) -> Iterator[Reader]:
        if (database := self.existing()) is None:
            yield Reader(nothing, subject)
            return
        known = self._revisions.get(subject.name, 0)
        with database.read() as run:
            reader = Reader(run, subject)
            if reader.head.revision < known:  # The store has gone back.
                self._revisions[subject.name] = reader.head.revision
            yield reader

    @contextmanager
    def write(self, subject: Subject) -> Iterator[Writer]:
        with self.database().write(subject.name) as run:
            yield (writer := Writer(run, subject))
        with self._lock:
            known = self._revisions.get(subject.name, 0)
            self._revisions[subject.name] = max(known, writer.head.revision)

    def heads(self) -> dict[str, Head]:
        """Of every name that has been taught."""
        if (database := self.existing()) is None:
            return {}
        with database.read() as run:
            found = run(
                "SELECT version, name, revision, taught, chain"
                " FROM softwood_schema LEFT JOIN softwood_models ON 1 = 1"
            )
        for version, *_ in found:
            refuse_newer(version)
        return {name: Head(*head) for _, name, *head in found if name is not None}

    def glance(self, name: str) -> int:
        """In microseconds: the last revision written by this process, or to its SQLite file."""
        if (database := self._database) is None:
            # Opening can take long, so a file that has just appeared only counts as news.
            file = self._unopened
            return int(isinstance(file, SQLite) and os.access(file.file, os.F_OK))
        if (stamp := database.stamp()) != self._stamp:
            self._stamp = stamp
            with suppress(StoreUnavailable):
                for each, head in self.heads().items():
                    if isinstance(head.revision, int):
                        self._revisions[each] = head.revision
        return self._revisions.get(name, 0)

    def close(self) -> None:
        with suppress(StoreUnavailable):
            self._unopened.close()

    @cached_property
    def _unopened(self) -> Database[Any]:
        return database_at(self._state)
