"""Starting the two servers, and loading them with wrk on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import psutil

from softwood.sending import ARROW, JSON

NAME = "letter"
_READY = f"/v2/models/{NAME}/ready"

# Reading each reply's status slows wrk down, so `response` is added only where it is the point.
_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = os.getenv("TYPE")
wrk.headers["Accept"] = os.getenv("TYPE")
wrk.body = io.open(os.getenv("BODY")):read("*a")
statuses = {}
local threads = {}
function setup(thread) table.insert(threads, thread) end
function done(summary, latency)
  local errors, counts = summary.errors, {}
  for status, count in pairs(threads[1]:get("statuses")) do
    table.insert(counts, string.format('"%d": %d', status, count))
  end
  print(string.format(
    '{"requests": %d, "seconds": %f, "p99_ms": %f, "refused": %d, "lost": %d, "statuses": {%s}}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, table.concat(counts, ", ")))
end
"""
_COUNTING = "function response(status) statuses[status] = (statuses[status] or 0) + 1 end"


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    p99_ms: float
    refused: int
    """Replies with an error status."""
    lost: int
    """Connection errors and time-outs."""
    statuses: dict[str, int]
    cpu_seconds: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds

    @property
    def cpu_us(self) -> float:
        return 1e6 * self.cpu_seconds / self.requests


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process
    ready_seconds: float
    grpc_port: int = 0

    def megabytes(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return sum(each.memory_info().rss for each in family) / 1e6

    def cpu_seconds(self) -> float:
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    def load(
        self,
        path: str,
        body: object,
        seconds: int,
        connections: int = 16,
        counting: bool = False,
        key: str = "",
    ) -> Load:
        """`body` is the content of JSON, or the bytes of an Arrow stream."""
        with tempfile.TemporaryDirectory() as scratch:
            script, sent = Path(scratch, "post.lua"), Path(scratch, "body.json")
            script.write_text(_SCRIPT + _COUNTING * counting)
            kind = ARROW if isinstance(body, bytes) else JSON
            sent.write_bytes(body if kind == ARROW else json.dumps(body).encode())
            flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]
            flags += [f"-HAuthorization: Bearer {key}"] if key else []
            before = self.cpu_seconds()
            printed = subprocess.check_output(
                ["wrk", *flags, self.url + path], env=os.environ | {"BODY": str(sent), "TYPE": kind}
            )
        spent = self.cpu_seconds() - before
        return Load(**json.loads(printed.splitlines()[-1]), cpu_seconds=spent)


@dataclass(frozen=True)
class PeerSettings:
    max_batch_size: int = 0
    max_batch_time: float = 0.0
    threads: int = 1
    parallel_workers: int = 0

    def __str__(self) -> str:
        changed = [f"{name}={value}" for name, value in vars(self).items() if value]
        return ", ".join(changed)


@contextmanager
def softwood(
    models: Path,
    patch: str = "",
    grpc: bool = False,
    ready: str = _READY,
    flags: Sequence[object] = (),
) -> Iterator[Running]:
    """At its defaults, so with metrics and a log line for each request. `patch` runs first."""
    port, grpc_port = free_port(), free_port()
    flags = [*flags, *["--grpc-port", grpc_port] * grpc]
    program = f"{patch}\nfrom softwood.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", models, "--port", port, *flags]
    with (
        tempfile.TemporaryDirectory() as scratch,
        started([*command, "--state", Path(scratch, "state.db")], port, scratch, ready) as running,
    ):
        yield replace(running, grpc_port=grpc_port)


@contextmanager
def mlserver(
    environment: Path, bundle: Path, chosen: PeerSettings, grpc: bool = False
) -> Iterator[Running]:
    """With its log of requests, its metrics and its compression off."""
    port = free_port()
    server = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "debug": False}
    server |= {"metrics_endpoint": None, "gzip_enabled": False}
    server |= {"parallel_workers": chosen.parallel_workers}
    model = {"name": NAME, "implementation": "runtime.Forest"}
    model |= {"max_batch_size": chosen.max_batch_size, "max_batch_time": chosen.max_batch_time}
    model |= {
        "parameters": {"uri": str(bundle), "extra": {"threads": chosen.threads, "grpc": grpc}}
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "settings.json").write_text(json.dumps(server))
        Path(scratch, "model-settings.json").write_text(json.dumps(model))
        shutil.copy(Path(__file__).parent / "peer/runtime.py", scratch)
        with started([environment / "bin/mlserver", "start", scratch], port, scratch) as running:
            yield replace(running, grpc_port=server["grpc_port"])


@contextmanager
def started(
    command: list[object], port: int, folder: str, ready: str = _READY
) -> Iterator[Running]:
    url, log = f"http://127.0.0.1:{port}", Path(folder, "log")
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("OMP_NUM_THREADS", None)  # Each server may use the whole machine.
    with log.open("wb") as output, httpx.Client() as client:
        since = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            while not _ready(client, url + ready):
                if process.poll() is not None or time.perf_counter() > since + 120:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Running(url, psutil.Process(process.pid), time.perf_counter() - since)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _ready(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url, timeout=60).status_code == 200
    except httpx.TransportError:
        return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
