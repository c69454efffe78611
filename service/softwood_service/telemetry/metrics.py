"""The Prometheus metrics, added up over all workers."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 16384, 65536)


class _BulkHistogram(Histogram):
    def observe_all(self, amounts: Sequence[float]) -> None:
        """As `observe` for each, but with one locked write for each bucket."""
        ordered, below = sorted(amounts), 0
        for bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
            if count := bisect_right(ordered, bound) - below:
                bucket.inc(count)
                below += count
        self._sum.inc(sum(ordered))


class ModelGauge(Gauge):
    """A gauge whose first label is `model`. Its series leave when their model does."""


REQUESTS = Counter("softwood_requests", "Requests answered.", ["route", "model", "status"])
LATENCY = _BulkHistogram(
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


_reported: set[str] = set()


def set_models(models: Mapping[str, tuple[int, int, int]]) -> None:
    """Each model's version, nodes and revision. One that has gone reads 0 from then on."""
    _reported.update(models)
    for name in _reported:
        for gauge, value in zip(
            (VERSION, NODES, REVISION), models.get(name, (0, 0, 0)), strict=True
        ):
            gauge.labels(name).set(value)


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return prometheus_client.generate_latest()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return prometheus_client.generate_latest(registry)


def forget_worker(pid: int) -> None:
    """Drop a dead worker's gauges. Its counts stay in the totals."""
    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
