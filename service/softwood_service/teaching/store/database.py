"""The little that the example store asks of an SQL database."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Protocol, TypeVar

from softwood_service.teaching.errors import StoreUnavailable

# How long a writer waits for its turn, in seconds.
PATIENCE = 20


class Run(Protocol):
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
    def read(self) -> AbstractContextManager[Run]:
        """A transaction that sees one moment of the database and waits for no writer."""

    @abstractmethod
    def write(self, lock: str) -> AbstractContextManager[Run]:
        """A transaction that excludes all others with the same `lock`, and ends on the disk."""

    @abstractmethod
    def has_table(self, run: Run, table: str) -> bool: ...

    @abstractmethod
    def purge(self) -> None:
        """Drop the copies of overwritten data that are ours to drop."""

    @abstractmethod
    def glance(self, sql: str, *parameters: object) -> list[Any] | None:
        """Run a small query in microseconds, or return None where that cannot be done."""

    @contextmanager
    def connection(self) -> Iterator[C]:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.connect()
            try:
                yield connection
            finally:
                self._release(connection)
        except self.failures as error:
            reason = str(error).partition("\n")[0]
            message = f"the example store is unavailable (--state): {reason}"
            raise StoreUnavailable(message) from error

    def close(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return

    def _release(self, connection: C) -> None:
        try:
            connection.rollback()
        except self.failures:
            # What broke one connection has probably broken the others.
            connection.close()
            self.close()
        else:
            self._idle.append(connection)
