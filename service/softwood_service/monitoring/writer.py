"""Putting predictions into the log. A request queues them, and a thread writes them.

A request with references waits for that thread, so requests that come together share a commit.
"""

import asyncio
import itertools
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

import orjson
from prometheus_client import Counter

from softwood.answers import Answers
from softwood.data.frames import is_frame
from softwood_service.rows import Rows
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store import predictions as log
from softwood_service.store.appending import Origin, append
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.entries import BATCH_ROWS, Entry, as_batch, one_by_one, voters_of
from softwood_service.store.store import Store
from softwood_service.telemetry import logs

_LOGGED = Counter("softwood_logged_predictions", "Rows written to the prediction log.", ["model"])
_DROPPED = Counter(
    "softwood_dropped_predictions", "Rows that were answered but could not be logged.", ["model"]
)
EVICTED = Counter(
    "softwood_evicted_predictions", "Rows that left a full log before they expired.", ["model"]
)

_WRITE_SECONDS = 0.1
_TRIM_SECONDS = 2.0
_QUEUED_BYTES = 32 << 20
_MOST_DROPPED = 1000
# From this many rows, a request is stored in batches. The rows of smaller ones are more often
# labelled one by one, and those with references nearly always, which would unpack them again.
_FEWEST_IN_BATCHES = 500
_REQUEST_BYTES = 600  # What a queued request holds beside its rows.
_TRANSACTION_ROWS, _TRANSACTION_BYTES = 2000, 4 << 20
_ID = re.compile(r"p([0-9a-f]{11})[0-9a-f]{9,24}-\d{1,10}")


@dataclass(slots=True, eq=False)
class _Request:
    id_prefix: str
    at: float
    served: Served
    rows: Rows
    answers: Answers
    revision: int
    size: int
    logged: Future[bool] | None
    """Whether all its rows were logged, for a caller that waits to hear it."""
    written: int = 0
    """How many of its rows have been dealt with."""
    unfit: int = 0


Part = tuple[_Request, list[Entry | None]]
"""A request's next rows. One that JSON cannot hold is None."""


def given_at(id: str) -> float | None:
    """When this id was given out, or None if it is no prediction's id."""
    return int(match[1], 16) / 1000 if (match := _ID.fullmatch(id)) else None


class Writer:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._worker, self._requests = secrets.token_hex(4), itertools.count()
        self._queue: deque[_Request] = deque()
        # Each count has one thread that raises it, so the event loop takes no lock.
        self._bytes_in = self._bytes_out = 0
        self._writing = threading.Lock()
        self._trimmed_at, self._trouble = 0.0, ""
        self._closing, self._wake = False, threading.Event()
        self._thread = threading.Thread(target=self._work, name="prediction-log", daemon=True)
        self._thread.start()

    def observe(
        self, served: Served, rows: Rows, answers: Answers, revision: int
    ) -> tuple[str, Awaitable[bool] | None]:
        """On the event loop: how its ids begin and, if the request waits, whether it is logged.

        When the queue is full, a few rows without references are dropped. A batch waits instead,
        since one caller can send those faster than any store takes them.
        """
        now, count = time.time(), len(rows.values)
        prefix = f"p{int(now * 1000):011x}{self._worker}{next(self._requests):x}-"
        size = _REQUEST_BYTES + rows.size + rows.values.nbytes + answers.outputs.nbytes
        # A request that is alone always fits.
        full = self._queue and self._bytes_in - self._bytes_out + size > _QUEUED_BYTES
        waits = rows.references or (full and count > _MOST_DROPPED)
        logged: Future[bool] | None = Future() if waits else None
        request = _Request(prefix, now, served, rows, answers, revision, size, logged)
        if self._trouble if logged else full:
            _finish(request)
        elif count:
            self._bytes_in += size
            self._queue.append(request)
        return prefix, self._wait_for(logged) if logged else None

    def flush(self) -> None:
        """Write what has been queued so far. Raises StoreUnavailable.

        Rows then stay queued, except those with references: their callers are told instead.
        """
        with self._writing:
            requests = list(self._queue)  # one step for the interpreter, so none is added meanwhile
            wanted = [each for each in requests if _is_wanted(each)]
            try:
                sizes = {
                    name: self._write(name, parts)
                    for name in {each.served.name for each in wanted}
                    for parts in _transactions([r for r in wanted if r.served.name == name])
                }
            except StoreUnavailable:
                self._remove([each for each in requests if each.logged])
                raise
            self._remove(requests)
        if any(size > self._settings.max_log_bytes for size in sizes.values()):
            self._trimmed_at = 0.0
            self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    async def _wait_for(self, logged: Future[bool]) -> bool:
        self._wake.set()
        try:
            async with asyncio.timeout(self._settings.max_queue_seconds):
                return await asyncio.wrap_future(logged)
        except TimeoutError:
            return False

    def _write(self, name: str, parts: list[Part]) -> int:
        entries = [(_origin(request), list(filter(None, some))) for request, some in parts]
        with self._store.transaction(log.log_lock(name), shared=True) as run:
            size = append(self._store.database, run, name, entries)
        for request, some in parts:
            request.written += sum(map(_predictions_in, some))
            request.unfit += some.count(None)
        return size

    def _remove(self, requests: list[_Request]) -> None:
        for request in requests:
            self._queue.remove(request)
            self._bytes_out += request.size
            _finish(request)

    def _work(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(1.0 if self._trouble else _WRITE_SECONDS)
            self._wake.clear()
            closing, trouble, cause = self._closing, "", {}
            try:
                self.flush()
                self._expire()
            except StoreUnavailable as error:
                trouble = f"predictions are not being logged: {error}"
            except Exception as error:  # Nothing may end this thread, or stay to fail again.
                trouble, cause = "predictions could not be logged", logs.trace(error)
                with self._writing:
                    self._remove(list(self._queue))
            if trouble != self._trouble:
                self._trouble, level = trouble, "error" if trouble else "info"
                logs.log(level, trouble or "predictions are being logged again", **cause)

    def _expire(self) -> None:
        """Predictions expire on a server that nobody asks, too."""
        if not self._trouble and time.monotonic() - self._trimmed_at < _TRIM_SECONDS:
            return
        store, trimmed = self._store, False
        limits = self._settings.log_start(), self._settings.max_log_bytes
        while not self._closing:
            with store.transaction() as run:
                if not (names := log.outdated(run, *limits)):
                    break
            for name in names:
                with store.transaction(name) as run:
                    store.database.lock(run, log.log_lock(name))
                    evicted, trimmed = log.trim(store.database, run, name, *limits), True
                EVICTED.labels(name).inc(evicted)
            if self._wake.is_set():  # A request is waiting, and must not wait for all of this.
                self._wake.clear()
                self.flush()
        # Under traffic SQLite's write-ahead log is soon overwritten, and cutting it would wait.
        if trimmed and not self._queue:
            store.database.purge()
        self._trimmed_at = time.monotonic()


def _is_wanted(request: _Request) -> bool:
    """A caller that has stopped waiting may send its rows again, so they are not logged."""
    return request.logged is None or request.logged.set_running_or_notify_cancel()


def _finish(request: _Request) -> None:
    logged, count = request.written - request.unfit, len(request.rows.values)
    _LOGGED.labels(request.served.name).inc(logged)
    _DROPPED.labels(request.served.name).inc(count - logged)
    if request.logged and not request.logged.done():
        request.logged.set_result(logged == count)


def _origin(request: _Request) -> Origin:
    model = request.served.bundled
    about = request.served.version, log.bundle_of(model), request.revision, request.at
    indexed = bool(model.schema.reference) and not request.rows.renamed
    return Origin(*about, model.columns, request.answers.classes, indexed)


def _transactions(requests: list[_Request]) -> Iterator[list[Part]]:
    """Short ones, because in SQLite a lesson waits for whichever is being written."""
    parts: list[Part] = []
    rows = size = 0
    for request in requests:
        some: list[Entry | None] = []
        parts.append((request, some))
        written = request.written  # before the store failed
        for entry in _entries(request):
            if (written := written - _predictions_in(entry)) >= 0:
                continue
            if rows >= _TRANSACTION_ROWS or size > _TRANSACTION_BYTES:
                yield parts
                parts, rows, size = [(request, some := [])], 0, 0
            some.append(entry)
            rows += 1
            size += entry.size if entry else 0
    yield parts


def _predictions_in(entry: Entry | None) -> int:
    return (entry and entry.batch_rows) or 1


def _entries(request: _Request) -> Iterator[Entry | None]:
    rows, answers, prefix = request.rows, request.answers, request.id_prefix
    schema, count = request.served.bundled.schema, len(rows.values)
    if count >= _FEWEST_IN_BATCHES and not (rows.references or schema.encoded or schema.pictures):
        sent = rows.sent if is_frame(rows.sent) else rows.listed()
        cuts = [slice(at, at + BATCH_ROWS) for at in range(0, count, BATCH_ROWS)]
        with suppress(orjson.JSONEncodeError):
            return iter([as_batch(f"{prefix}{c.start}", sent[c], answers[c]) for c in cuts])
    ids = [f"{prefix}{at}" for at in range(count)]
    parsed = rows.values if schema.encoded else None
    return one_by_one(ids, rows.listed(), answers, voters_of(answers), rows.references, parsed)
