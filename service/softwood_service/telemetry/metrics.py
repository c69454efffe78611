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

SetGauge = Callable[..., None]
"""Takes a name in `GAUGES`, a value, and the labels as keywords."""
Published = dict[str, list[tuple[str, dict[str, str], float]]]
"""By family: each sample's name, labels and value."""

GAUGES = {
    "inflight_bytes": "Bytes of requests and replies held.",
    "keys_stale": "1 while the file of --keys cannot be read.",
    "store_up": "1 while every worker can read and write the example store.",
    "store_went_back_timestamp_seconds": "When the store was last found to lack commits, or 0.",
    "version": "The version that answers by default, or 0.",
    "version_not_loaded": "1 while the newest promoted version fails to load.",
    "nodes": "Nodes in all trees.",
    "revision": "Batches taught and deletes.",
    "taught_examples": "Taught examples that have not been deleted.",
    "unfit_examples": "Taught examples that a version cannot learn.",
    "validation_accuracy": "Accuracy on validation rows.",
    "validation_rmse": "RMSE on validation rows.",
    "running_accuracy": "Accuracy on all taught examples, before each was learned.",
    "running_rmse": "RMSE on all taught examples, before each was learned.",
    "recent_accuracy": "Accuracy on the latest 1,000 taught examples, before each was learned.",
    "recent_rmse": "RMSE on the latest 1,000 taught examples, before each was learned.",
    "live_labelled": "Outcomes that the live score is over.",
    "live_accuracy": "Accuracy of the latest predictions with outcomes.",
    "live_rmse": "RMSE of the latest predictions with outcomes.",
    "drift_rows": "Logged rows that drift was measured on.",
    "drift_distance": "A column's distance from training, 0 to 1.",
    "drifted": "1 while a column has drifted.",
    "prediction_drift_distance": "Answers' distance from training.",
    "prediction_drifted": "1 while the answers have drifted.",
}
"""These are set anew for each scrape, so a model or column that has gone leaves nothing."""
# How the workers' gauges are joined. For the others, the worker that is asked speaks for all.
_COMBINED: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(["queue_depth", "inflight_bytes"], add),
    **dict.fromkeys(["store_up", "version"], min),
    **dict.fromkeys(["keys_stale", "store_went_back_timestamp_seconds"], max),
    **dict.fromkeys(["version_not_loaded", "nodes", "revision"], max),
}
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
RELOADS = Counter("softwood_store_reloads", "Times that the example store lost events.", ["model"])
QUEUE = Gauge("softwood_queue_depth", "Jobs waiting for a thread.")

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
    RELOADS.labels(model)
    for route in _WATCHED_ROUTES:
        for status in _WATCHED_STATUSES:
            REQUESTS.labels(route, model, status)


class Exporter:
    """`files` has one file for each worker, this worker's first. A lone worker needs none."""

    def __init__(self, set_gauges: Callable[[SetGauge], None], files: Sequence[SharedFile]) -> None:
        self._set_gauges = set_gauges
        self._files = [each.descriptor for each in files]
        # A worker goes on from the counts of the one that it replaces, so that totals never fall.
        self._inherited = _read(self._files[0]) if files else {}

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
        _add([each for each in families if each.type != "gauge"], self._inherited)
        samples = {each.name: [sample[:3] for sample in each.samples] for each in families}
        os.pwrite(self._files[0], zlib.compress(json.dumps(samples).encode(), level=1), 0)
        return families

    def _collect(self) -> list[Metric]:
        gauges = {name: Metric(f"softwood_{name}", text, "gauge") for name, text in GAUGES.items()}

        def set_gauge(name: str, value: float, /, **labels: str) -> None:
            gauges[name].add_sample(gauges[name].name, labels, float(value))

        self._set_gauges(set_gauge)
        return [*REGISTRY.collect(), *gauges.values()]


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
        combine = _COMBINED.get(family.name.removeprefix("softwood_"))
        if (combine or family.type != "gauge") and family.name in other:
            values = {(e.name, tuple(e.labels.items())): e.value for e in family.samples}
            for name, labels, value in other[family.name]:
                if (key := (name, tuple(labels.items()))) in values or family.type != "gauge":
                    values[key] = (combine or add)(values.get(key, 0), value)
            family.samples = [Sample(key[0], dict(key[1]), each) for key, each in values.items()]
