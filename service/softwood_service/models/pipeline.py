"""The thread that runs quick model calls while the event loop reads the next requests."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_DEPTH = 4  # Enough to keep the thread busy, and so few that no job needs a deadline.


class Pipeline:
    """One thread for jobs of a millisecond or two, which start without waiting for the loop.

    Each time that a job wants the GIL back it waits for the busy loop, so it should do that once.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="pipeline")
        self._latest: deque[Future[Any]] = deque(maxlen=_DEPTH)

    def has_room(self) -> bool:
        return len(self._latest) < _DEPTH or self._latest[0].done()

    def start(self, job: Callable[[], T]) -> "asyncio.Future[T]":
        self._latest.append(started := self._pool.submit(job))
        return asyncio.wrap_future(started)

    def close(self) -> None:
        self._pool.shutdown()
