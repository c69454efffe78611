"""Throwaway PostgreSQL clusters and poolers on loopback, from this machine's own programs."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from server import eventually

# Both programs refuse to run as root.
USER = "nobody" if os.geteuid() == 0 else None


def find_binaries():
    """The folder that holds initdb and pg_ctl, or None. Debian keeps it off the PATH."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda path: path.parent.name, default=None)


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _scratch():
    """A new folder that the servers' user owns, and a free port."""
    folder = Path(tempfile.mkdtemp(prefix="softwood-postgres-"))
    if USER:
        shutil.chown(folder, USER)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return folder, probe.getsockname()[1]


def url_of(*ports, database="postgres"):
    return f"postgresql://softwood@{','.join(f'127.0.0.1:{port}' for port in ports)}/{database}"


class Cluster:
    """Use as a context manager: it starts on entry, and is stopped and removed on exit.

    With a `primary`, it is a standby that streams from that.
    """

    def __init__(self, binaries, primary=None):
        self._binaries, self._primary = binaries, primary
        self._numbers = itertools.count()

    def __enter__(self):
        self._folder, self.port = _scratch()
        self._url = url_of(self.port)
        if self._primary:
            source = url_of(self._primary.port)
            self._run("pg_basebackup", "-R", "--no-sync", "--checkpoint=fast", "-d", source)
        else:
            options = ["--auth=trust", "--no-sync", "--no-locale", "-EUTF8"]
            self._run("initdb", "-U", "softwood", *options)
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        if not self._running():
            options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories=''"
            # The tests crash the server but never the machine, so the page cache loses nothing.
            options += " -c wal_retrieve_retry_interval=100ms -c fsync=off"
            self._run("pg_ctl", "start", "--wait", "--log", "log", "-o", options)

    def stop(self, mode="immediate"):
        """By default as a crash would, with no checkpoint and no farewell to clients."""
        if self._running():
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def standby(self):
        return Cluster(self._binaries, self)

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def wait_for_primary(self):
        """Until this standby has replayed all that its primary has committed."""
        [(written,)] = self._primary.query("SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: self.query(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])

    def query(self, sql):
        with psycopg.connect(self._url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def frozen(self):
        """Its processes stand still, while the kernel keeps their connections open."""
        pid = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        (postmaster := psutil.Process(pid)).suspend()
        processes = [postmaster, *postmaster.children()]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def new_database(self):
        """The name of an empty one. A pooler does not pass on what `new_store` puts in a URL."""
        name = f"database{next(self._numbers)}"
        self.query(f"CREATE DATABASE {name}")
        return name

    def new_store(self):
        """The URL of an empty schema, which is much quicker to make than a database."""
        schema = f"store{next(self._numbers)}"
        self.query(f"CREATE SCHEMA {schema}")
        return f"{self._url}?options=-csearch_path%3D{schema}"

    def dump(self, url):
        """Everything in the tables of one store, as `pg_dump` writes rows."""
        content = []
        with psycopg.connect(url) as connection, connection.cursor() as cursor:
            tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
            for (table,) in cursor.execute(tables).fetchall():
                with cursor.copy(f"COPY {table} TO STDOUT") as rows:
                    content += map(bytes, rows)
        return b"".join(content)

    def _running(self):
        return (self._folder / "data" / "postmaster.pid").exists()

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._binaries / program, "-D", "data", *arguments],
            cwd=self._folder,
            user=USER,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


class PgBouncer:
    """In transaction mode, before one cluster. Use as a context manager."""

    def __init__(self, cluster):
        self._folder, self.port = _scratch()
        (self._folder / "users").write_text('"softwood" ""\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = transaction\n"
            # So that a client's next transaction is on another server connection.
            "server_round_robin = 1\ndefault_pool_size = 4\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [find_pgbouncer(), "--quiet", "ini"]
        self._process = subprocess.Popen(command, cwd=self._folder, user=USER)
        eventually(self._listens)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, "PgBouncer ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
