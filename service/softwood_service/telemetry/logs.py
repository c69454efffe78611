"""JSON lines on stderr, written by a thread so that a stalled reader cannot stall requests."""

import atexit
import contextlib
import logging
import os
import queue
import select
import threading
import traceback
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import orjson

_BACKLOG = 4096  # Writes kept while stderr is blocked, 16 MiB at most; later ones are dropped.

_writes: queue.Queue[bytes] = queue.Queue(_BACKLOG)


def log(level: str, message: str, **fields: Any) -> None:
    """Queue one line. Fields must hold no row data and no keys."""
    write([{"time": datetime.now(UTC), "level": level, "message": message, **fields}])


def write(records: Iterable[dict[str, Any]]) -> None:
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
