"""Putting predictions into the log. A request only queues them, and a thread writes them."""

import itertools
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import orjson
from prometheus_client import Counter

from softwood.answers import Answers
from softwood_service.rows import Rows, to_json
from softwood_service.served import Served
from softwood_service.store import predictions as log
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.store import Store
from softwood_service.telemetry import logs

_LOGGED = Counter("softwood_logged_predictions", "Rows written to the prediction log.", ["model"])
_DROPPED = Counter(
    "softwood_dropped_predictions", "Rows that were answered but could not be logged.", ["model"]
)

_WRITE_SECONDS = 0.1
_TRIM_SECONDS = 2.0
_QUEUED_BYTES = 32 << 20
_REQUEST_BYTES = 500  # What a queued request holds beside its rows.
_TRANSACTION_ROWS, _TRANSACTION_BYTES = 2000, 4 << 20
_ID = re.compile(r"p([0-9a-f]{11})[0-9a-f]{9,24}-\d{1,10}")


class _Request(NamedTuple):
    prefix: str
    at: float
    served: Served
    rows: Rows
    answers: Answers
    size: int


def given_at(id: str) -> float | None:
    """When this id was given out, or None if it is no prediction's id."""
    return int(match[1], 16) / 1000 if (match := _ID.fullmatch(id)) else None


class Writer:
    def __init__(self, store: Store, seconds: float, most_bytes: int) -> None:
        self._store, self._seconds, self._most_bytes = store, seconds, most_bytes
        self._worker, self._requests = secrets.token_hex(4), itertools.count()
        self._queue: deque[_Request] = deque()
        # Each count has one thread that raises it, so the event loop takes no lock.
        self._bytes_in = self._bytes_out = 0
        self._writing = threading.Lock()
        self._trimmed_at, self._trouble = 0.0, ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="prediction-log", daemon=True)
        self._thread.start()

    def observe(self, served: Served, rows: Rows, answers: Answers, _revision: int) -> list[str]:
        """On the event loop: an id for each row. When the queue is full, the rows are dropped."""
        now, count = time.time(), len(rows.values)
        prefix = f"p{int(now * 1000):011x}{self._worker}{next(self._requests):x}-"
        size = _REQUEST_BYTES + rows.size + rows.values.nbytes + answers.outputs.nbytes
        # A request that is alone always fits.
        if self._queue and self._bytes_in - self._bytes_out + size > _QUEUED_BYTES:
            _DROPPED.labels(served.name).inc(count)
        elif count:
            self._bytes_in += size
            self._queue.append(_Request(prefix, now, served, rows, answers, size))
        return [f"{prefix}{at}" for at in range(count)]

    def flush(self) -> None:
        """Write what has been queued so far. Raises StoreUnavailable, and then keeps it queued."""
        with self._writing:
            requests = list(self._queue)  # one step for the interpreter, so none is added meanwhile
            if not requests:
                return
            models = [served.bundled for served in {request.served for request in requests}]
            columns = {log.bundle_of(model): model.columns for model in models}
            unfit: list[str] = []
            for entries in _transactions(_entries(requests, unfit)):
                with self._store.transaction(log.LOCK) as run:
                    log.append(run, entries, columns)
                    log.trim(run, self._seconds, self._most_bytes)
            _count(requests, unfit)
            for _ in requests:
                self._bytes_out += self._queue.popleft().size

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _work(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(1.0 if self._trouble else _WRITE_SECONDS)
            trouble, cause = "", {}
            try:
                self.flush()
                self._expire()
            except StoreUnavailable as error:
                trouble = f"predictions are not being logged: {error}"
            except Exception as error:  # Nothing may end this thread, or stay to fail again.
                trouble, cause = "predictions could not be logged", logs.trace(error)
                self._drop_queue()
            if trouble != self._trouble:
                self._trouble, level = trouble, "error" if trouble else "info"
                logs.log(level, trouble or "predictions are being logged again", **cause)

    def _expire(self) -> None:
        """Predictions expire on a server that nobody asks, too."""
        if not self._trouble and time.monotonic() - self._trimmed_at < _TRIM_SECONDS:
            return
        with self._store.transaction() as run:
            due = log.outdated(run, self._seconds, self._most_bytes) is not None
        if due:
            with self._store.transaction(log.LOCK) as run:
                log.trim(run, self._seconds, self._most_bytes)
            # Under traffic SQLite's write-ahead log is soon overwritten, and cutting it would wait.
            if not self._queue:
                self._store.database.purge()
        self._trimmed_at = time.monotonic()

    def _drop_queue(self) -> None:
        with self._writing:
            while self._queue:
                request = self._queue.popleft()
                self._bytes_out += request.size
                _DROPPED.labels(request.served.name).inc(len(request.rows.values))


def _count(requests: list[_Request], unfit: list[str]) -> None:
    for name in {request.served.name for request in requests}:
        rows = sum(len(each.rows.values) for each in requests if each.served.name == name)
        _LOGGED.labels(name).inc(rows - unfit.count(name))
        _DROPPED.labels(name).inc(unfit.count(name))


def _entries(requests: list[_Request], unfit: list[str]) -> Iterator[log.Entry]:
    """A row that JSON cannot hold is left out, and its model's name is added to `unfit`."""
    for prefix, at, served, rows, answers, _ in requests:
        name, bundle = served.name, log.bundle_of(served.bundled)
        encoded = served.bundled.schema.encoded
        for place, (row, prediction) in enumerate(
            zip(rows.listed(), answers.listed(), strict=True)
        ):
            chance = (
                None if answers.chosen is None else answers.outputs[place, answers.chosen[place]]
            )
            try:
                content = to_json([row, prediction, chance])
            except orjson.JSONEncodeError:
                unfit.append(name)
                continue
            parsed = rows.values[place].astype(np.dtype("<f8")).tobytes() if encoded else b""
            yield log.Entry(f"{prefix}{place}", name, served.version, bundle, at, content, parsed)


def _transactions(entries: Iterator[log.Entry]) -> Iterator[list[log.Entry]]:
    """Short ones, because in SQLite a lesson waits for whichever is being written."""
    some: list[log.Entry] = []
    size = 0
    for entry in entries:
        some.append(entry)
        size += len(entry.content) + len(entry.parsed)
        if len(some) == _TRANSACTION_ROWS or size > _TRANSACTION_BYTES:
            yield some
            some, size = [], 0
    if some:
        yield some
