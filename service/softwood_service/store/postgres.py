"""The example store's database in PostgreSQL, shared by replicas on several machines."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from softwood_service.store.database import LOCK_SECONDS, Database, Execute, StoreRefused

CONNECT_SECONDS = 3
_STATEMENT_SECONDS = 3 * LOCK_SECONDS
_VACUUM_SECONDS = 3600
# A server that has vanished must be noticed in seconds. The URL may overrule any of these.
_CONNECTION = {
    "application_name": "softwood",
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}
# The first half of every advisory lock's key, which keeps ours apart from other programs'.
_LOCKS = int.from_bytes(b"soft")
# Settings are local to the transaction, so that they hold behind a connection pooler. The server
# does not notice that a client has given up until it next writes to it, so it needs limits of its
# own. The idle timeout frees the locks and the snapshot of a replica that froze.
_LIMITS = f"""
    SET LOCAL statement_timeout = '{_STATEMENT_SECONDS}s';
    SET LOCAL lock_timeout = '{LOCK_SECONDS}s';
    SET LOCAL idle_in_transaction_session_timeout = '{_STATEMENT_SECONDS}s'
"""
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_LIMITS}"
_WRITE = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS};
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off';
"""
_TABLES = """
    SELECT relname::text FROM pg_class
    WHERE starts_with(relname, 'softwood_') AND relkind = 'r' AND pg_table_is_visible(oid)
"""


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that has frozen. Its kernel still answers, so no TCP timeout notices."""

    seconds: float = CONNECT_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or self.seconds)


def _locking(lock: str, shared: bool) -> str:
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    return f"SELECT {function}({_LOCKS}, {zlib.crc32(lock.encode()) >> 1})"


class PostgreSQL(Database):
    dialect = "postgresql"
    failures = (psycopg.Error, OSError)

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
        named = ("host", "hostaddr", "port", "dbname")
        self.location = " ".join(["PostgreSQL", *(f"{k}={given[k]}" for k in named if k in given)])

    def connect(self) -> Connection:
        # Behind a pooler, the next transaction may be on a server connection that never saw a
        # prepared statement.
        return Connection.connect(autocommit=True, prepare_threshold=None, **self._options)

    def exists(self) -> bool:
        with self.read() as run:
            return self.has_table(run, "softwood_schema")

    def read(self) -> AbstractContextManager[Execute]:
        return self._transaction(_READ, CONNECT_SECONDS)

    def write(self, lock: str, shared: bool = False) -> AbstractContextManager[Execute]:
        return self._transaction(_WRITE + _locking(lock, shared), LOCK_SECONDS + CONNECT_SECONDS)

    def lock(self, run: Execute, lock: str) -> None:
        run(_locking(lock, shared=False))

    def has_table(self, run: Execute, table: str) -> bool:
        return (table,) in run(_TABLES)

    def purge(self) -> None:
        """Dead row versions are in no table, and belong to the server's vacuum."""

    def vacuum(self) -> None:
        """The space stays with the tables, for new rows. VACUUM FULL would lock out readers."""
        skipped: list[str] = []

        def note(notice: psycopg.errors.Diagnostic) -> None:
            if notice.severity_nonlocalized == "WARNING":
                skipped.append(str(notice.message_primary))

        with self.connection() as connection:
            connection.seconds = _VACUUM_SECONDS
            tables = ", ".join(table for (table,) in connection.execute(_TABLES))
            connection.add_notice_handler(note)
            connection.execute(f"VACUUM (TRUNCATE false) {tables}")
            connection.remove_notice_handler(note)
        if skipped:  # A role that does not own a table only gets a warning.
            raise StoreRefused(f"PostgreSQL did not vacuum every table: {skipped[0]}")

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
            connection.seconds = _STATEMENT_SECONDS
            yield run
            run("COMMIT")
