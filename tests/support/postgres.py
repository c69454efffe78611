"""A throwaway PostgreSQL cluster on loopback, made from the binaries installed on this machine."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_binaries():
    """The folder that holds initdb and pg_ctl, or None. Debian keeps it off the PATH."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda path: path.parent.name, default=None)


class Cluster:
    """Use as a context manager: it starts on entry, and is stopped and removed on exit."""

    def __init__(self, binaries):
        self._binaries = binaries
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._numbers = itertools.count()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="softwood-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._url = f"postgresql://softwood@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-U", "softwood", "--auth=trust", "--no-sync", "--no-locale", "-EUTF8")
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
            self._run("pg_ctl", "start", "--wait", "--log", "log", "-o", options)

    def stop(self):
        """Stop as a crash would, with no checkpoint and no farewell to clients."""
        if self._running():
            self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def new_store(self):
        """The URL of an empty schema, which is much quicker to make than a database."""
        schema = f"store{next(self._numbers)}"
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self._url}?options=-csearch_path%3D{schema}"

    def dump(self, url):
        """Everything in the tables of one store, as SQL."""
        command = [self._binaries / "pg_dump", "--schema", url.rpartition("%3D")[2], self._url]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def _running(self):
        return (self._folder / "data" / "postmaster.pid").exists()

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._binaries / program, "-D", "data", *arguments],
            cwd=self._folder,
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
