"""The Prometheus metrics, and their sum over all workers.

Each worker counts in its own memory, and copies the values to a file that the others can read.
prometheus_client's multiprocess mode is not used: its memory-mapped files kill a worker when the
disk is full, are lost to cleaners of the temporary folder, and cannot drop a gauge.
"""

import asyncio
import json
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import add
from types import SimpleNamespace

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.samples import Sample

from softwood_service.worker_sync import SharedFile

Combine = Callable[[float, float], float]
Published = dict[str, list[tuple[str, dict[str, str], float]]]
"""By family: each sample's name, labels and value."""

_labelled_gauges: list[Gauge] = []
_combined_gauges: dict[str, Combine | None] = {}


def gauge(name: str, description: str, *labels: str, combine: Combine | None = None) -> Gauge:
    """Declare `softwood_NAME`, to be set under `Service.set_gauges` from the state as it is then.

    A gauge with labels is emptied before that, so a model or column that has gone leaves nothing.
    `combine` joins the workers' values. Without it, the worker that is asked speaks for all.
    """
    declared = Gauge(f"softwood_{name}", description, labels)
    if labels:
        _labelled_gauges.append(declared)
    _combined_gauges[f"softwood_{name}"] = combine
    return declared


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
QUEUE_SECONDS = Histogram(
    "softwood_queue_seconds", "Time that a job waited for a thread.", buckets=_SECONDS
)
LOAD_FAILURES = Counter("softwood_load_failures", "Versions that failed to load.", ["model"])
QUEUE = gauge("queue_depth", "Jobs waiting for a thread.", combine=add)
INFLIGHT = gauge("inflight_bytes", "Bytes of requests and replies held.", combine=add)
NODES = gauge("nodes", "Nodes in all trees.", "model", combine=max)
REVISION = gauge("revision", "Batches taught and deletes.", "model", combine=max)
VERSION = gauge("version", "The version that answers by default, or 0.", "model", combine=min)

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


class Exporter:
    """`files` has one file for each worker, this worker's first. A lone worker needs none."""

    def __init__(self, set_gauges: Callable[[], None], files: Sequence[SharedFile]) -> None:
        self._set_gauges = set_gauges
        self._files = [each.descriptor for each in files]
        # A worker goes on from the counts of the one that it replaces, so that totals never fall.
        left = _read(self._files[0]) if files else {}
        self._inherited = {name: left[name] for name in left.keys() - _combined_gauges.keys()}

    async def exposition(self, allows: Callable[[str], bool]) -> bytes:
        """All workers' metrics, in Prometheus's text format, for the models that it `allows`."""
        # Publishing first means that no other worker can later report less for this one.
        families = self.publish() if self._files else self._collect()

        def render() -> bytes:
            for file in self._files[1:]:
                _add(families, _read(file))
            for family in families:
                family.samples = [
                    each
                    for each in family.samples
                    if not (model := each.labels.get("model")) or allows(model)
                ]
            return generate_latest(SimpleNamespace(collect=lambda: families))

        # Not in the queue for model work: an overloaded server is the one that must be watched.
        return await asyncio.to_thread(render)

    def publish(self) -> list[Metric]:
        """Write this worker's values to its file, if there are other workers to read them."""
        if not self._files:
            return []
        os.utime(self._files[0])  # Tells the supervisor that the event loop is running.
        # Such values as a process's start or memory have no meaningful sum.
        families = [each for each in self._collect() if each.name.startswith("softwood_")]
        for family in families:
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
        _add(families, self._inherited)
        samples = {each.name: [sample[:3] for sample in each.samples] for each in families}
        os.pwrite(self._files[0], zlib.compress(json.dumps(samples).encode(), level=1), 0)
        return families

    def _collect(self) -> list[Metric]:
        for each in _labelled_gauges:
            each.clear()
        self._set_gauges()
        return list(REGISTRY.collect())


def _read(file: int) -> Published:
    """A worker's samples. zlib's checksum shows a read that overlapped a write, so none locks."""
    for _ in range(50):
        if not (packed := os.pread(file, os.fstat(file).st_size, 0)):
            break
        with suppress(zlib.error):
            return dict(json.loads(zlib.decompress(packed)))
        time.sleep(0.002)
    return {}


def _add(families: list[Metric], other: Published) -> None:
    """Add another worker's samples to `families`. Gauges that this worker lacks are left out."""
    for family in families:
        if (combine := _combined_gauges.get(family.name, add)) and family.name in other:
            values = {(e.name, tuple(e.labels.items())): e.value for e in family.samples}
            for name, labels, value in other[family.name]:
                if (key := (name, tuple(labels.items()))) in values or family.type != "gauge":
                    values[key] = combine(values.get(key, 0), value)
            family.samples = [Sample(key[0], dict(key[1]), each) for key, each in values.items()]
