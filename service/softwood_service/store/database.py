"""The little that the example store asks of an SQL database.

Stored values that show when they are damaged: SQLite, and often PostgreSQL, checks nothing.

A sealed value is the CRC-32 of its content and the content's length, each as eight hexadecimal
digits, then the content, then any number of spaces.
"""

import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar

from softwood_service.errors import StoreDamaged, StoreUnavailable

# How long a writer waits for its turn, in seconds.
PATIENCE = 20


class Execute(Protocol):
    """Run one statement, with `?` for each parameter, and return its rows."""

    def __call__(self, sql: str, /, *parameters: object) -> list[Any]: ...


class Connection(Protocol):
    def rollback(self) -> None: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=Connection)


class Database(ABC, Generic[C]):
    """Transactions on pooled connections. Every failure of the driver is `StoreUnavailable`."""

    dialect: str
    failures: tuple[type[Exception], ...]

    def __init__(self) -> None:
        self._idle: deque[C] = deque()

    @abstractmethod
    def connect(self) -> C: ...

    @abstractmethod
    def exists(self) -> bool:
        """Whether a store has been made here. Asking makes none."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Execute]:
        """A transaction that sees one moment of the database and waits for no writer."""

    @abstractmethod
    def write(self, lock: str) -> AbstractContextManager[Execute]:
        """A transaction that excludes all others with the same `lock`, and ends on the disk."""

    @abstractmethod
    def has_table(self, run: Execute, table: str) -> bool: ...

    @abstractmethod
    def purge(self) -> None:
        """Drop the copies of overwritten data that are ours to drop."""

    @abstractmethod
    def vacuum(self) -> None:
        """Give the space of removed rows back to the file system."""

    @abstractmethod
    def size(self) -> int:
        """The bytes that the store takes on the disk."""

    def stamp(self) -> bytes:
        """In a microsecond: a value that changes with every commit, where there can be one."""
        return b""

    @contextmanager
    def connection(self) -> Iterator[C]:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.connect()
            try:
                yield connection
            except self.failures:
                connection.close()
                raise
            except BaseException:
                self._release(connection)
                raise
            self._idle.append(connection)
        except self.failures as error:
            # What broke one connection has probably broken the others, or they all lead to a
            # server that is no longer the primary.
            self._close_idle()
            raise self.explained(error) from error

    def explained(self, error: Exception) -> StoreUnavailable:
        reason = str(error).partition("\n")[0]
        return StoreUnavailable(f"the example store is unavailable (--state): {reason}")

    def close(self) -> None:
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _release(self, connection: C) -> None:
        try:
            connection.rollback()
        except self.failures:
            connection.close()
        else:
            self._idle.append(connection)


_HEADER = 16


def seal(content: bytes, size: int = 0) -> bytes:
    """Padded to `size` bytes, so that it can overwrite an older value exactly where that lies."""
    return (_header(content) + content).ljust(size)


def unseal(stored: object, what: str) -> bytes:
    """The content of a text or a blob. Raises StoreDamaged, which names `what`."""
    value = stored.encode() if isinstance(stored, str) else stored
    if isinstance(value, bytes):
        with suppress(ValueError):
            content = value[_HEADER : _HEADER + int(value[8:_HEADER], 16)]
            if value.startswith(_header(content)):
                return content
    raise StoreDamaged(f"{what} do not match their checksum")


def _header(content: bytes) -> bytes:
    return b"%08x%08x" % (zlib.crc32(content), len(content))
