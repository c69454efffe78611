"""JSON lines on stderr, written by a thread so that a stalled reader cannot stall requests."""

import atexit
import contextlib
import logging
import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import orjson

_BACKLOG = 50_000  # Lines kept while stderr is blocked; older ones are dropped.
_ATOMIC = 4096  # Writes up to this size are not interleaved with another worker's.

_lines: deque[bytes] = deque(maxlen=_BACKLOG)
_writing = threading.Lock()


def log(level: str, message: str, **fields: Any) -> None:
    """Queue one line. Fields must hold no row data and no keys."""
    write([{"time": datetime.now(UTC), "level": level, "message": message, **fields}])


def write(records: Iterable[dict[str, Any]]) -> None:
    _lines.extend([orjson.dumps(each, None, orjson.OPT_APPEND_NEWLINE) for each in records])


def trace(error: BaseException) -> dict[str, str]:
    """Fields that locate an unexpected error. Its message is left out: it may quote a row."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return {"exception": type(error).__qualname__, "traceback": frames}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = record.getMessage().strip().encode(errors="replace").decode()
        log(record.levelname.lower(), message, logger=record.name, **trace(error) if error else {})


def start() -> None:
    """Send this process's logging and warnings here. A second call changes nothing."""
    if any(isinstance(handler, _Handler) for handler in logging.root.handlers):
        return
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.getLogger("softwood_service").setLevel(logging.INFO)
    logging.captureWarnings(True)
    threading.Thread(target=_flush_forever, name="logs", daemon=True).start()
    atexit.register(flush)


def flush() -> None:
    """Write what is queued, unless a blocked write is in the way."""
    if not _writing.acquire(timeout=1):
        return
    try:
        chunk = bytearray()
        for _ in range(len(_lines)):
            line = _lines.popleft()
            if len(chunk) + len(line) > _ATOMIC:
                _write(chunk)
            chunk += line
        _write(chunk)
    finally:
        _writing.release()


def _write(chunk: bytearray) -> None:
    """Write `chunk` and leave it empty. A closed pipe or a full disk loses only the log."""
    with contextlib.suppress(OSError):
        while chunk:
            del chunk[: os.write(2, chunk)]
    chunk.clear()


def _flush_forever() -> None:
    while True:
        time.sleep(0.05)
        flush()
