"""Fixtures for example stores of both kinds, which a conftest.py imports."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cluster():
    pytest.importorskip("psycopg", reason="needs the [postgres] extra")
    from postgres import Cluster, find_binaries

    binaries = find_binaries()
    if binaries is None:
        pytest.skip("needs PostgreSQL's server programs (Debian: postgresql)")
    with Cluster(binaries) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    """What `--state` takes, for an empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "state" / "examples.db")
    return request.getfixturevalue("cluster").new_store()


@pytest.fixture
def holds(request, state):
    """Whether any of some byte strings is anywhere in SQLite's files, or in PostgreSQL's tables."""

    def search(*needles):
        if state.startswith("postgresql://"):
            dump = request.getfixturevalue("cluster").dump(state)
            return any(needle in dump or needle.hex().encode() in dump for needle in needles)
        # Closing a file drops every lock that this process holds on it, so another one reads.
        files = subprocess.run(["cat", *Path(state).parent.iterdir()], capture_output=True)
        return any(needle in files.stdout for needle in needles)

    return search
