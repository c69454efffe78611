"""The example store's database as one SQLite file, shared by the processes of one machine.

Beside SQLite's own files lies `FILE-lock`. Whoever writes or checkpoints holds a lock on it, since
SQLite before 3.51.3 can lose commits when one connection checkpoints while another writes (the
WAL-reset bug). Each commit also writes a stamp there: random bytes, which tell other processes to
look, and the count of commits. A file that counts fewer than its lock is an older copy.
"""

import fcntl
import os
import sqlite3
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path

from softwood_service.store.database import (
    LOCK_SECONDS,
    Database,
    Execute,
    StoreDamaged,
    StoreUnavailable,
)
from softwood_service.telemetry import logs

FILE_NAME = "softwood.db"
_PAGE_BYTES = 4096
_NEAR_BYTES = 3 * _PAGE_BYTES  # A row's own page, and the two beside it that it may be merged with.
_FEWEST_ROW_BYTES = 16  # Beside its private columns.
_STAMP = struct.Struct("<8sI")
_MOST_COMMITS = 1 << 31  # SQLite's user_version, which counts them, is a signed 32-bit number.


class SQLite(Database):
    dialect = "sqlite"
    # The driver cannot decode an error message that quotes a damaged schema.
    failures = (sqlite3.Error, OSError, UnicodeDecodeError)

    def __init__(self, path: Path) -> None:
        super().__init__()
        with suppress(OSError):  # `exists` reports it.
            path = path / FILE_NAME if path.is_dir() else path
        # SQLite puts its other files beside the one that a link leads to.
        self.file = Path(os.path.realpath(path))
        self.location = str(self.file)
        self._opening, self._writing = threading.Lock(), threading.Lock()
        self._opened = ExitStack()
        self._lock_file = -1
        self._inodes: dict[Path, int] = {}

    def connect(self) -> sqlite3.Connection:
        with self._opening:
            if not self._inodes:
                self._open_files()
        self._check_files()
        return self._connect()

    def exists(self) -> bool:
        try:
            self.file.stat()
        except FileNotFoundError:
            return False
        except OSError as error:  # There may be a store that this process cannot see.
            raise self.explained(error) from error
        return True

    @contextmanager
    def read(self) -> Iterator[Execute]:
        with self.connection() as connection:
            self._check_files()
            connection.execute("BEGIN")
            yield lambda sql, *parameters: connection.execute(sql, parameters).fetchall()
            connection.execute("COMMIT")

    @contextmanager
    def write(self, lock: str, shared: bool = False) -> Iterator[Execute]:
        with self._sole_writer() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield lambda sql, *parameters: connection.execute(sql, parameters).fetchall()
            commits = (self._check_commits(connection) + 1) % _MOST_COMMITS
            connection.execute(f"PRAGMA user_version = {commits}")
            connection.execute("COMMIT")
            self._check_files()
            os.pwrite(self._lock_file, _STAMP.pack(os.urandom(8), commits), 0)

    def lock(self, run: Execute, lock: str) -> None:
        """A writer has the whole file to itself already."""

    @contextmanager
    def moving(
        self, run: Execute, table: str, private: Sequence[str], where: str, *parameters: object
    ) -> Iterator[None]:
        """Deleting moves the rows of neighbouring pages, and can leave old copies in unused space.

        Erasing such a row later would miss its copy. So they are moved blank, and then filled in.
        """
        deleted = {row for (row,) in run(f"SELECT rowid FROM {table} WHERE {where}", *parameters)}
        connection, saved = self._writer, {}

        @cache
        def blank(row: int) -> int:
            """Gives the least that the row takes of its page."""
            size = _FEWEST_ROW_BYTES
            for column in private:
                with connection.blobopen(table, column, row) as blob:
                    start = blob.read(_PAGE_BYTES)  # The rest is on pages that never move.
                    blob.seek(0)
                    blob.write(bytes(len(start)))
                size += len(start)
                if row not in deleted:
                    saved[column, row] = start
            return min(size, _PAGE_BYTES // 10)  # Of a long row, over a tenth of a page stays.

        for row, (beyond, order) in product(deleted, [(">", "ASC"), ("<", "DESC")]):
            blank(row)
            query = f"SELECT rowid FROM {table} WHERE rowid {beyond} ? ORDER BY rowid {order}"
            distance = 0
            for (neighbour,) in connection.execute(query, [row]):
                if neighbour in deleted or distance > _NEAR_BYTES:
                    break
                distance += blank(neighbour)
        yield
        for (column, row), start in saved.items():
            with connection.blobopen(table, column, row) as blob:
                blob.write(start)

    def has_table(self, run: Execute, table: str) -> bool:
        return bool(run("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", table))

    def purge(self) -> None:
        # Old pages stay in the log until it is cut, and in the main file until the log is copied.
        with self._sole_writer() as connection:
            checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
            _retry_while_busy(lambda: not connection.execute(checkpoint).fetchone()[0])

    def vacuum(self) -> None:
        with self._sole_writer() as connection:
            connection.execute("VACUUM")
        self.purge()

    def size(self) -> int:
        with self.connection():  # The first one finds the files.
            return sum(path.stat().st_size for path in self._inodes)

    def stamp(self) -> bytes:
        return os.pread(self._lock_file, _STAMP.size, 0) if self._inodes else b""

    def explained(self, error: Exception) -> StoreUnavailable:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CORRUPT") or isinstance(error, UnicodeDecodeError):
            return StoreDamaged("SQLite finds the file malformed")
        return super().explained(error)

    def close(self) -> None:
        super().close()
        with self._opening:
            self._inodes = {}
            self._opened.close()

    def _open_files(self) -> None:
        self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
        # SQLite gives its other files this one's mode. A file that exists is not opened here,
        # since closing it would drop SQLite's locks.
        with suppress(FileExistsError):
            self.file.touch(0o600, exist_ok=False)
        paths = [Path(f"{self.file}{suffix}") for suffix in ("", "-wal", "-shm", "-lock")]
        with ExitStack() as opened:
            # While one connection stays open, SQLite neither removes nor replaces its files.
            opened.callback((connection := self._connect()).close)
            self._lock_file = os.open(paths[-1], os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, self._lock_file)
            self._check_commits(connection)
            for path in paths:
                _make_private(path)
            self._inodes = {path: path.stat().st_ino for path in paths}
            self._opened = opened.pop_all()

    def _check_commits(self, connection: sqlite3.Connection) -> int:
        """The number that the file counts. The stamp is read first, since it is written last."""
        stamp = os.pread(self._lock_file, _STAMP.size, 0).ljust(_STAMP.size, b"\0")
        [(commits,)] = connection.execute("PRAGMA user_version")
        if (lost := _STAMP.unpack(stamp)[1] - commits) > 0:
            self.went_back_at = time.time()
            message = "the example store has gone back, as to a backup"
            logs.log("error", message, store=self.location, lost_commits=lost)
        return int(commits)

    def _check_files(self) -> None:
        """SQLite would go on writing to a file that has been removed."""
        for path, inode in self._inodes.items():
            with suppress(FileNotFoundError):
                if path.stat().st_ino == inode:
                    continue
            raise OSError(
                f"{path.name} was removed or replaced while in use; put it back, or"
                " restart the server"
            )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.file, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        # Damaged text is left for the checksums to find: the driver's error would quote it.
        connection.text_factory = lambda text: text.decode(errors="replace")
        try:
            # With a write-ahead log, readers never wait for a writer.
            use_log = "PRAGMA journal_mode=WAL"
            _retry_while_busy(lambda: connection.execute(use_log).fetchall() == [("wal",)])
            connection.execute("PRAGMA synchronous=FULL")
            connection.execute("PRAGMA fullfsync=ON")  # macOS's plain fsync stops at the cache
            connection.execute("PRAGMA secure_delete=ON")
            connection.execute("PRAGMA schema_version").fetchall()  # The first read opens the log.
        except self.failures:
            connection.close()
            raise
        return connection

    @contextmanager
    def _sole_writer(self) -> Iterator[sqlite3.Connection]:
        with self.connection() as connection, ExitStack() as held:
            # A lock on a file does not keep one process's threads apart.
            _retry_while_busy(lambda: self._writing.acquire(timeout=LOCK_SECONDS))
            held.callback(self._writing.release)
            _retry_while_busy(self._try_lock_file)
            held.callback(fcntl.flock, self._lock_file, fcntl.LOCK_UN)
            held.callback(connection.rollback)
            self._check_files()
            self._writer = connection
            yield connection

    def _try_lock_file(self) -> bool:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _make_private(path: Path) -> None:
    """Close a file that everyone may use. One that was opened to a group alone stays so."""
    if (mode := path.stat().st_mode) & 0o007:
        try:
            path.chmod(mode & 0o700)
        except PermissionError:
            logs.log("warning", "everyone may read a file of the example store", path=str(path))


def _retry_while_busy(attempt: Callable[[], bool]) -> None:
    """Repeat a step that gives up at once when the database is busy."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            if attempt():
                return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        time.sleep(0.001)
    raise sqlite3.OperationalError("another program keeps the database locked")
