"""The log: JSON lines on stderr, written by a thread so that no reader can stall requests."""

import asyncio
import atexit
import contextlib
import logging
import os
import queue
import select
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import orjson

from softwood_service.telemetry.metrics import LATENCY, REQUESTS

if TYPE_CHECKING:
    from softwood_service.auth import Caller
    from softwood_service.telemetry.tracing import Tracing

_BACKLOG = 4096  # Writes kept while stderr is blocked, 16 MiB at most; later ones are dropped.

_writes: queue.Queue[bytes] = queue.Queue(_BACKLOG)


def log(level: str, message: str, **fields: Any) -> None:
    """Queue one line. Fields must hold no row data and no keys."""
    _write([{"time": datetime.now(UTC), "level": level, "message": message, **fields}])


def _write(records: Iterable[dict[str, Any]]) -> None:
    chunk = b""
    with contextlib.suppress(queue.Full):
        for record in records:
            line = orjson.dumps(record, None, orjson.OPT_APPEND_NEWLINE)
            # A longer write may be interleaved with another worker's.
            if len(chunk) + len(line) > select.PIPE_BUF:
                _writes.put_nowait(chunk)
                chunk = b""
            chunk += line
        _writes.put_nowait(chunk)


def trace(error: BaseException) -> dict[str, str]:
    """Fields that locate an unexpected error. Its message is left out: it may quote a row."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return {"exception": type(error).__qualname__, "traceback": frames}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = record.getMessage().strip().encode(errors="replace").decode()
        log(record.levelname.lower(), message, logger=record.name, **trace(error) if error else {})


def start(alone: bool) -> None:
    """Send this process's logging and warnings here. A second call changes nothing.

    `alone` says that no other worker writes to the same stderr.
    """
    if any(isinstance(handler, _Handler) for handler in logging.root.handlers):
        return
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.getLogger("softwood_service").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # Not logging's QueueListener: at exit, logging waits for ever for a handler that is blocked.
    threading.Thread(target=_write_forever, args=[alone], name="logs", daemon=True).start()
    atexit.register(flush)


def flush() -> None:
    """Wait for what is queued to be written, but not for a reader that has stalled."""
    waiting = threading.Thread(target=_writes.join, daemon=True)
    waiting.start()
    waiting.join(timeout=1)


def _write_forever(alone: bool) -> None:
    while True:
        chunks = [_writes.get()]
        if alone:  # Then fewer writes will do, and each takes the GIL from the event loop.
            chunks += [_writes.get() for _ in range(_writes.qsize())]
        left = memoryview(b"".join(chunks))
        with contextlib.suppress(OSError):  # A closed pipe or a full disk loses only the log.
            while left:
                left = left[os.write(2, left) :]
        for _ in chunks:
            _writes.task_done()


PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
GRPC_PROBES = frozenset(f"/inference.GRPCInferenceService/Server{is_}" for is_ in ("Live", "Ready"))
CALLER_LEFT = 499  # The status of a request that was abandoned, as nginx has it.
_QUIET = PROBES | GRPC_PROBES
_DELAY_SECONDS = 0.02

_Kind = tuple[str, str, str, int]  # Method, route, model and status.
_Client = tuple[str, int] | None
_Note = tuple[float, float, bytes, str | None, _Client]  # Seconds taken, end, id, key, client.


class AccessLog:
    """Counts and logs finished requests in bulk, which benchmarks/service/tricks.py measures.

    Only the event loop touches it.
    """

    def __init__(self, lines: bool, tracing: "Tracing | None") -> None:
        self._tracing = tracing
        self._lines = lines
        self._notes: defaultdict[_Kind, list[_Note]] = defaultdict(list)

    def note(self, kind: _Kind, started: float, caller: "Caller", client: _Client) -> None:
        """A request has ended. It `started` at that reading of `time.perf_counter`."""
        if not self._notes:
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        seconds = time.perf_counter() - started
        self._notes[kind].append((seconds, time.time(), caller.id, caller.grant.name, client))
        if self._tracing and kind[1] not in _QUIET:
            self._tracing.add_span(*kind, seconds, caller)

    def flush(self) -> None:
        while self._notes:
            (method, route, model, status), notes = self._notes.popitem()
            REQUESTS.labels(route, model, status).inc(len(notes))
            latency = LATENCY.labels(route, model)
            for note in notes:
                latency.observe(note[0])
            if self._lines and (route not in _QUIET or status != 200):
                # The route's template, not the path or query: those can hold ids and labels.
                _write(
                    {
                        "time": datetime.fromtimestamp(end, UTC),
                        "level": "info",
                        "message": "request",
                        "id": id.decode(),
                        "method": method,
                        "route": route,
                        "model": model,
                        "key": key,
                        "status": status,
                        "ms": int(seconds * 1e5) / 100,
                        "client": client and client[0],
                    }
                    for seconds, end, id, key, client in notes
                )
