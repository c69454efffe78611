"""The Prometheus metrics, added up over all workers.

The folder through which several workers add up their metrics.

prometheus_client keeps each worker's values in files there. Cleaners of the temporary folder
remove old files, so each worker makes its own anew when they go. Its counts then start again
from 0, which Prometheus takes as a restart.

The metrics and log lines of finished requests, made in bulk.

docs/benchmarks/serving.md has what that earns.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    generate_latest,
    multiprocess,
    values,
)

from softwood_service.telemetry import logs

VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class SharedMetrics:
    """Make this before any metric, and only where `VARIABLE` is set."""

    def __init__(self) -> None:
        self._folder = Path(os.environ[VARIABLE])
        self._own: set[Path] = set()
        self._generation = 0
        self._name = f"{os.getpid()}-0"
        self._make_folder()
        # A value moves to a new file as soon as this name changes.
        values.ValueClass = values.MultiProcessValue(lambda: self._name)  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]

    def repair(self) -> None:
        """Replace this worker's files if any has gone, and drop the gauges of dead workers."""
        own = set(self._folder.glob(f"*_{self._name}.db"))
        if self._own - own or not self._folder.exists():
            self._make_folder()
            self._generation += 1
            self._name = f"{os.getpid()}-{self._generation}"
            for path in own:
                path.unlink(missing_ok=True)
            own = set()
        self._own = own
        for path in self._folder.glob("gauge_live*.db"):
            try:
                os.kill(int(path.stem.rpartition("_")[2].partition("-")[0]), 0)
            except (ProcessLookupError, PermissionError):
                path.unlink(missing_ok=True)

    def _make_folder(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{self._folder} now belongs to another user")


shared = SharedMetrics() if VARIABLE in os.environ else None


def gauge(
    name: str, description: str, *labels: str, combine: Literal["min", "max", "sum"] | None = None
) -> Gauge:
    """Declare `softwood_NAME`. Set it in a `set_gauges` method, from the state as it is then."""
    mode: Any = f"live{combine or 'mostrecent'}"
    return Gauge(f"softwood_{name}", description, labels, multiprocess_mode=mode)


_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384, 65536)


REQUESTS = Counter("softwood_requests", "Requests answered.", ["route", "model", "status"])
LATENCY = Histogram(
    "softwood_request_duration_seconds",
    "Time from a request's headers to the end of its reply.",
    ["route", "model"],
    buckets=_SECONDS,
)
BATCH_ROWS = Histogram("softwood_batch_rows", "Rows in one model call.", ["model"], buckets=_SIZES)
BATCH_REQUESTS = Histogram(
    "softwood_batch_requests", "Requests merged into one model call.", ["model"], buckets=_SIZES
)
QUEUE = Gauge("softwood_queue_depth", "Jobs waiting for a thread.", multiprocess_mode="livesum")
QUEUE_SECONDS = Histogram(
    "softwood_queue_seconds", "Time that a job waited for a thread.", buckets=_SECONDS
)
INFLIGHT = Gauge(
    "softwood_inflight_bytes", "Bytes of requests and replies held.", multiprocess_mode="livesum"
)
LOAD_FAILURES = Counter("softwood_load_failures", "Versions that failed to load.", ["model"])
NODES = Gauge("softwood_nodes", "Nodes in all trees.", ["model"], multiprocess_mode="livemax")
REVISION = Gauge(
    "softwood_revision", "Batches taught and deletes.", ["model"], multiprocess_mode="livemax"
)
VERSION = Gauge(
    "softwood_version",
    "The version that answers by default, or 0 when none does.",
    ["model"],
    multiprocess_mode="livemin",
)


# A series that first appears at 1 shows no increase, so those that alerts watch begin at 0.
_WATCHED_ROUTES = (
    "/v1/models/{name}/predict",
    "/v1/models/{name}/explain",
    "/v1/models/{name}/examples",
    "/v2/models/{name}/infer",
    "/inference.GRPCInferenceService/ModelInfer",
)
_WATCHED_STATUSES = (200, 400, 500, 503)


def start_counting(model: str) -> None:
    LOAD_FAILURES.labels(model)
    for route in _WATCHED_ROUTES:
        for status in _WATCHED_STATUSES:
            REQUESTS.labels(route, model, status)


class _Current(NamedTuple):
    """Leaves out the gauges of what has gone, which workers cannot remove from their files."""

    loaded: Mapping[str, Collection[str]]

    def collect(self) -> Iterator[Metric]:
        for family in (shared.registry if shared else REGISTRY).collect():
            if family.type == "gauge":
                family.samples = [s for s in family.samples if self._is_current(s.name, s.labels)]
            yield family

    def _is_current(self, name: str, labels: Mapping[str, str]) -> bool:
        if "model" not in labels:
            return True
        versions = self.loaded.get(labels["model"])
        if name == "softwood_version":
            return versions is not None
        return labels["version"] in (versions or ()) if "version" in labels else bool(versions)


def exposition(loaded: Mapping[str, Collection[str]]) -> bytes:
    """`loaded` has every model that ought to answer, with its versions that are in memory."""
    return generate_latest(_Current(loaded))


PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
GRPC_PROBES = frozenset(f"/inference.GRPCInferenceService/Server{is_}" for is_ in ("Live", "Ready"))
CALLER_LEFT = 499  # The status of a request that was abandoned, as nginx has it.
_QUIET = PROBES | GRPC_PROBES
_DELAY_SECONDS = 0.02

_Kind = tuple[str, str, str, int]  # Method, route, model and status.
_Client = tuple[str, int] | None
_Note = tuple[float, float, bytes, _Client]  # Seconds taken, end, id and client.


class AccessLog:
    """Only the event loop touches it."""

    def __init__(self, lines: bool) -> None:
        self._lines = lines
        self._notes: defaultdict[_Kind, list[_Note]] = defaultdict(list)

    def note(self, kind: _Kind, started: float, id: bytes, client: _Client) -> None:
        """A request has ended. It `started` at that reading of `time.perf_counter`."""
        if not self._notes:
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        self._notes[kind].append((time.perf_counter() - started, time.time(), id, client))

    def flush(self) -> None:
        while self._notes:
            (method, route, model, status), notes = self._notes.popitem()
            REQUESTS.labels(route, model, status).inc(len(notes))
            latency = LATENCY.labels(route, model)
            for note in notes:
                latency.observe(note[0])
            if self._lines and (route not in _QUIET or status != 200):
                # The route's template, not the path or query: those can hold ids and labels.
                logs.write(
                    {
                        "time": datetime.fromtimestamp(end, UTC),
                        "level": "info",
                        "message": "request",
                        "id": id.decode(),
                        "method": method,
                        "route": route,
                        "model": model,
                        "status": status,
                        "ms": int(seconds * 1e5) / 100,
                        "client": client and client[0],
                    }
                    for seconds, end, id, client in notes
                )
