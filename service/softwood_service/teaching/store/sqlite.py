"""The example store's database as one SQLite file, shared by the processes of one machine."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from softwood_service.teaching.store.database import PATIENCE, Database, Run


class SQLite(Database[sqlite3.Connection]):
    dialect = "sqlite"
    failures = (sqlite3.Error, OSError)

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = self._path / "softwood.db" if self._path.is_dir() else self._path
        connection = sqlite3.connect(
            file, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )
        try:
            # With a write-ahead log, readers never wait for a writer.
            _insist(lambda: connection.execute("PRAGMA journal_mode=WAL").fetchall() == [("wal",)])
            connection.execute("PRAGMA synchronous=FULL")
            connection.execute("PRAGMA fullfsync=ON")  # macOS's plain fsync stops at the cache
            connection.execute("PRAGMA secure_delete=ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def read(self) -> AbstractContextManager[Run]:
        return self._transaction("BEGIN")

    def write(self, lock: str) -> AbstractContextManager[Run]:
        return self._transaction("BEGIN IMMEDIATE")

    def has_table(self, run: Run, table: str) -> bool:
        return bool(run("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", table))

    def purge(self) -> None:
        # Old pages stay in the log until it is cut, and in the main file until the log is copied.
        with self.connection() as connection:
            _insist(lambda: not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    def glance(self, sql: str, *parameters: object) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Run]:
        with self.connection() as connection:
            connection.execute(begin)
            yield lambda sql, *parameters: connection.execute(sql, parameters).fetchall()
            connection.execute("COMMIT")


def _insist(attempt: Callable[[], bool]) -> None:
    """Repeat a step for which SQLite reports a busy database at once, ignoring its timeout."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            if attempt():
                return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        time.sleep(0.005)
    raise sqlite3.OperationalError("another program keeps the database locked")
