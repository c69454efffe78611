"""The Prometheus metrics, added up over all workers."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric, generate_latest

from softwood_service.telemetry.shared_metrics import shared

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
