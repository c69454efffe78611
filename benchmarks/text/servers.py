"""The two servers, each free to use the whole machine."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.service.load import Running, free_port, started


@contextmanager
def softwood_server(models: Path) -> Iterator[Running]:
    """At its defaults, so with metrics and a log line for each request."""
    port = free_port()
    command = [sys.executable, "-m", "softwood", "serve", models, "--port", port]
    with tempfile.TemporaryDirectory() as scratch, started(command, port, scratch, "/readyz") as up:
        yield up


@contextmanager
def peer_server(classifier: Path) -> Iterator[Running]:
    """With no log of requests."""
    port = free_port()
    command = ["env", f"CLASSIFIER={classifier}", sys.executable, "-m", "uvicorn", "peer:app"]
    command += ["--app-dir", Path(__file__).parent, "--port", port, "--no-access-log"]
    with started(command, port, str(classifier.parent), "/readyz") as up:
        yield up
