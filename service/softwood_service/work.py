"""The threads that keep long work off the event loop, and the queue in front of them."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from softwood_service import metrics
from softwood_service.failures import Unavailable

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Work:
    def __init__(self, threads: int, patience: float) -> None:
        self._patience = patience
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="work")
        self._free = asyncio.Semaphore(threads)

    async def run(self, job: Callable[[*Args], T], *args: *Args, since: float | None = None) -> T:
        """Run `job` in a thread, or refuse if none is free within `patience` of `since` (now)."""
        since = time.monotonic() if since is None else since
        left = since + self._patience - time.monotonic()
        if left < 0:
            raise self._overloaded()
        try:
            with metrics.QUEUE.track_inprogress():
                async with asyncio.timeout(left):
                    await self._free.acquire()
        except TimeoutError:
            raise self._overloaded() from None
        try:
            metrics.QUEUE_SECONDS.observe(time.monotonic() - since)
            return await asyncio.get_running_loop().run_in_executor(self._pool, job, *args)
        finally:
            self._free.release()

    def _overloaded(self) -> Unavailable:
        return Unavailable(
            f"the server is overloaded: no thread came free within {self._patience:g} s "
            "(--max-queue-seconds); try again shortly"
        )

    def close(self) -> None:
        self._pool.shutdown()
