"""What the example store asks of an SQL database, and what all of its tables share."""

import hashlib
import time
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Protocol, TypeVar

from softwood.references import keyed_hashes
from softwood_service.errors import Unavailable

T = TypeVar("T")

LOCK_SECONDS = 20  # How long a writer waits for its turn.
_STATEMENT_ROWS = 500
_HEADER_BYTES = 16
_LAST_SECOND = 1 << 37  # Within the years that Python has.
_OWN_BITS = (1 << 48) - 1


class StoreUnavailable(Unavailable):
    """The store cannot be reached, read or written just now."""


class StoreRefused(StoreUnavailable):
    """The store works, but holds something that this process must not touch."""


class StoreDamaged(StoreUnavailable):
    """Something in the store is not as it was written."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the example store is damaged (--state): {what}; restore a backup of it")


class Execute(Protocol):
    """Run one statement, with `?` for each parameter, and return its rows."""

    def __call__(self, sql: str, /, *parameters: object) -> list[Any]: ...


class Database(ABC):
    """Transactions on pooled connections. Every failure of the driver is `StoreUnavailable`."""

    dialect: str
    location: str
    """Where it is, with no password."""
    failures: tuple[type[Exception], ...]

    def __init__(self) -> None:
        self.went_back_at = 0.0
        """When this process last found that commits had been lost, or 0."""
        self._idle: deque[Any] = deque()

    @abstractmethod
    def connect(self) -> Any:
        """A new connection of the driver's."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether a store has been made here. Asking makes none."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Execute]:
        """A transaction that sees one moment of the database and waits for no writer."""

    @abstractmethod
    def write(self, lock: str, shared: bool = False) -> AbstractContextManager[Execute]:
        """A transaction that excludes all others with the same `lock`, and ends on the disk.

        Those that ask for it `shared` need not exclude each other.
        """

    @abstractmethod
    def lock(self, run: Execute, lock: str) -> None:
        """Give a transaction that writes a further lock, all to itself."""

    @abstractmethod
    def has_table(self, run: Execute, table: str) -> bool: ...

    @abstractmethod
    def purge(self) -> None:
        """Drop the copies of overwritten data that are ours to drop."""

    @abstractmethod
    def vacuum(self) -> None:
        """Free the space of removed rows. Readers go on meanwhile."""

    @abstractmethod
    def size(self) -> int:
        """The bytes that the store takes on the disk."""

    def delete(
        self, run: Execute, table: str, private: Sequence[str], where: str, *parameters: object
    ) -> None:
        """Delete the rows that match, and leave no stray copy of any row's `private` columns."""
        with self.moving(run, table, private, where, *parameters):
            run(f"DELETE FROM {table} WHERE {where}", *parameters)

    @contextmanager
    def moving(
        self, run: Execute, table: str, private: Sequence[str], where: str, *parameters: object
    ) -> Iterator[None]:
        """The same promise, while the caller deletes those rows or replaces them by blank ones."""
        yield

    def stamp(self) -> bytes:
        """A value that changes with every commit, where one can be read in a microsecond."""
        return b""

    @contextmanager
    def connection(self) -> Iterator[Any]:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.connect()
            try:
                yield connection
            except BaseException:
                connection.close()  # That also rolls back, and waits for no server.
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


def insert(run: Execute, into: str, rows: Sequence[Sequence[object]], ending: str = "") -> None:
    """`into` is a table with its columns, which are named so that a later schema can add more."""
    for some in in_parts(rows):
        places = ", ".join([f"({marks(some[0])})"] * len(some))
        run(f"INSERT INTO {into} VALUES {places} {ending}", *chain.from_iterable(some))


def among(run: Execute, sql: str, items: Sequence[object], *before: object) -> list[Any]:
    """The rows of a statement that ends in `IN`, for any number of items."""
    parts = in_parts(items)
    return [row for some in parts for row in run(f"{sql} ({marks(some)})", *before, *some)]


def in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one statement should name."""
    return (items[at : at + _STATEMENT_ROWS] for at in range(0, len(items), _STATEMENT_ROWS))


def marks(items: Sequence[object]) -> str:
    return ", ".join("?" * len(items))


def reference_hashes(run: Execute, name: str, references: Sequence[str | None]) -> list[int | None]:
    """What indexes and tombstones hold in place of a model's references.

    A hash's first 16 bits ignore the reference's last two characters. Consecutive ids then share a
    page of the index, where each would write its own (`benchmarks.loop.outcomes references`).
    """
    [(secret,)] = run("SELECT secret FROM softwood_schema")
    key, stems = f"{secret} {name}", list({each[:-2] for each in references if each})
    stem_hashes = dict(zip(stems, keyed_hashes(key, stems), strict=True))
    return [
        (stem_hashes[text[:-2]] or 0) & ~_OWN_BITS | (whole or 0) & _OWN_BITS if text else None
        for text, whole in zip(references, keyed_hashes(key, references), strict=True)
    ]


def add_tombstone(run: Execute, hashed: int) -> None:
    """Note that a reference, or all of a name, was erased just now."""
    ending = "ON CONFLICT (hash) DO UPDATE SET erased_at = excluded.erased_at"
    insert(run, "softwood_tombstones (hash, erased_at)", [(hashed, time.time())], ending)


def erased_times(run: Execute, hashes: Sequence[int | None]) -> dict[int | None, float]:
    """When each of these was last erased, if it ever was."""
    query = "SELECT hash, erased_at FROM softwood_tombstones WHERE hash IN"
    return dict(among(run, query, list(filter(None, hashes))))


def name_hash(name: str) -> int:
    """For the tombstone of all that a name had."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def erased_at(run: Execute, name: str) -> float:
    """When all of a name was last erased, or 0."""
    return max(erased_times(run, [name_hash(name)]).values(), default=0.0)


def time_text(seconds: float, digits: str = "milliseconds") -> str:
    """In UTC and of one length, so that texts are in the order of their times."""
    moment = datetime.fromtimestamp(min(max(seconds, 0), _LAST_SECOND), UTC)
    return moment.isoformat(timespec=digits).replace("+00:00", "Z")


def seal(content: bytes) -> bytes:
    """A value that shows when it is damaged: SQLite, and often PostgreSQL, checks nothing.

    It is the content's CRC-32 and length, each as eight hexadecimal digits, and then the content.
    Schema 2 put spaces after some.
    """
    return b"%08x%08x" % (zlib.crc32(content), len(content)) + content


def unseal(stored: object, what: str) -> bytes:
    """The content of a text or a blob. Raises StoreDamaged, which names `what`."""
    value = stored.encode() if isinstance(stored, str) else stored
    if isinstance(value, bytes):
        with suppress(ValueError):
            content = value[_HEADER_BYTES : _HEADER_BYTES + int(value[8:_HEADER_BYTES], 16)]
            if value.startswith(seal(content)):
                return content
    raise StoreDamaged(f"{what} do not match their checksum")
