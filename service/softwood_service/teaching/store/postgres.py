"""The example store's database in PostgreSQL, shared by replicas on several machines."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from softwood_service.teaching.errors import StoreRefused
from softwood_service.teaching.store.database import PATIENCE, Database, Run

T = TypeVar("T")

_PROMPTLY = 3
# A server that has vanished must be noticed in seconds. The URL may overrule any of these.
_CONNECTION = {
    "application_name": "softwood",
    "connect_timeout": _PROMPTLY,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}
# The first half of every advisory lock's key, which keeps ours apart from other programs'.
_LOCKS = int.from_bytes(b"soft")
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Settings are local to the transaction, so that they hold behind a connection pooler. The idle
# timeout frees the lock of a replica that froze while holding it.
_WRITE = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{PATIENCE}s';
    SET LOCAL idle_in_transaction_session_timeout = '{3 * PATIENCE}s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock({_LOCKS}, {{lock}})
"""


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that has frozen, whose kernel still answers keepalives."""

    seconds: float = PATIENCE

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        return super().wait(gen, interval, timeout or self.seconds)


class PostgreSQL(Database[_Connection]):
    dialect = "postgresql"
    failures = (psycopg.Error,)

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would quote the URL, password and all.
            raise StoreRefused("--state is not a valid PostgreSQL URL") from None
        self._options: dict[str, Any] = _CONNECTION | given | {"client_encoding": "utf8"}

    def connect(self) -> _Connection:
        return _Connection.connect(autocommit=True, **self._options)

    def read(self) -> AbstractContextManager[Run]:
        return self._transaction(_READ, _PROMPTLY)

    def write(self, lock: str) -> AbstractContextManager[Run]:
        key = zlib.crc32(lock.encode()) >> 1
        return self._transaction(_WRITE.format(lock=key), PATIENCE + _PROMPTLY)

    def has_table(self, run: Run, table: str) -> bool:
        return bool(
            run(
                "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)",
                table,
            )
        )

    def purge(self) -> None:
        """Dead row versions are in no table, and belong to the server's vacuum."""

    def glance(self, sql: str, *parameters: object) -> None:
        """Every query crosses a network."""

    @contextmanager
    def _transaction(self, begin: str, seconds_to_begin: float) -> Iterator[Run]:
        with self.connection() as connection:

            def run(sql: str, /, *parameters: object) -> list[Any]:
                cursor = connection.execute(sql.replace("?", "%s"), parameters, binary=True)
                return cursor.fetchall() if cursor.description else []

            connection.seconds = seconds_to_begin
            connection.execute(begin)
            connection.seconds = 3 * PATIENCE
            yield run
            connection.execute("COMMIT")
