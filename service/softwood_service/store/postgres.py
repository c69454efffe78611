"""The example store's database in PostgreSQL, shared by replicas on several machines."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from softwood_service.errors import StoreRefused
from softwood_service.store.database import PATIENCE, Database, Execute

T = TypeVar("T")

_PROMPTLY = 3
_VACUUM_SECONDS = 3600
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
_TABLES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE starts_with(relname, 'softwood_') AND relkind = 'r' AND pg_table_is_visible(oid)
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
        # Of several hosts, a standby would refuse lessons, and may lag behind what was answered.
        several = "," in f"{given.get('host')}{given.get('hostaddr')}"
        primary = {"target_session_attrs": "read-write"} if several else {}
        self._options: dict[str, Any] = _CONNECTION | primary | given | {"client_encoding": "utf8"}

    def connect(self) -> _Connection:
        # Behind a pooler, the next transaction may be on a server connection that never saw a
        # prepared statement.
        return _Connection.connect(autocommit=True, prepare_threshold=None, **self._options)

    def exists(self) -> bool:
        with self.read() as run:
            return self.has_table(run, "softwood_schema")

    def read(self) -> AbstractContextManager[Execute]:
        return self._transaction(_READ, _PROMPTLY)

    def write(self, lock: str) -> AbstractContextManager[Execute]:
        key = zlib.crc32(lock.encode()) >> 1
        return self._transaction(_WRITE.format(lock=key), PATIENCE + _PROMPTLY)

    def has_table(self, run: Execute, table: str) -> bool:
        return bool(
            run(
                "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)",
                table,
            )
        )

    def purge(self) -> None:
        """Dead row versions are in no table, and belong to the server's vacuum."""

    def vacuum(self) -> None:
        with self.connection() as connection:
            connection.seconds = _VACUUM_SECONDS
            tables = connection.execute(_TABLES).fetchall()
            for (table,) in tables:
                connection.execute(f"VACUUM FULL {table}")

    def size(self) -> int:
        with self.read() as run:
            sizes = run(f"SELECT pg_total_relation_size(name) FROM ({_TABLES}) tables (name)")
        return int(sum(size for (size,) in sizes))

    @contextmanager
    def _transaction(self, begin: str, seconds_to_begin: float) -> Iterator[Execute]:
        with self.connection() as connection:

            def run(sql: str, /, *parameters: object) -> list[Any]:
                cursor = connection.execute(sql.replace("?", "%s"), parameters, binary=True)
                return cursor.fetchall() if cursor.description else []

            connection.seconds = seconds_to_begin
            connection.execute(begin)
            connection.seconds = 3 * PATIENCE
            yield run
            connection.execute("COMMIT")
