"""The threads that keep long work off the event loop, and the queue in front of them."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

from softwood_service.errors import TooLarge, Unavailable
from softwood_service.settings import Settings
from softwood_service.telemetry import metrics

T = TypeVar("T")
Args = TypeVarTuple("Args")
_Queue = deque["asyncio.Future[None]"]


class Work:
    """Runs up to `threads` jobs at once, and refuses one that has waited `timeout` seconds."""

    def __init__(self, threads: int, timeout: float, beside: "Work | None" = None) -> None:
        """It shares the idle threads of `beside`, so that no model keeps any of its own."""
        self._timeout = timeout
        # The pool starts a thread only when none is idle, and `_free` is what limits the jobs.
        self._pool: ThreadPoolExecutor = (
            beside._pool if beside else ThreadPoolExecutor(sys.maxsize, thread_name_prefix="work")
        )
        self._free = threads
        self._finishing: _Queue = deque()
        self._starting: _Queue = deque()

    async def run(self, job: Callable[[*Args], T], *args: *Args) -> T:
        """Run `job` in a thread, or refuse if none comes free in time."""
        return await self._run(self._starting, time.monotonic(), job, *args)

    async def finish(
        self, job: Callable[[*Args], T], *args: *Args, since: float | None = None
    ) -> T:
        """Like `run`, for a later step of a request, which has been waiting `since` then.

        These go first. Otherwise an overloaded server would start every request and finish none.
        """
        return await self._run(self._finishing, since or time.monotonic(), job, *args)

    async def _run(self, queue: _Queue, since: float, job: Callable[[*Args], T], *args: *Args) -> T:
        left = since + self._timeout - time.monotonic()
        if left < 0:
            raise self._overloaded()
        if self._free:
            self._free -= 1
        else:
            await self._wait(queue, left)
        metrics.QUEUE_SECONDS.observe(time.monotonic() - since)
        running = asyncio.get_running_loop().run_in_executor(self._pool, job, *args)
        # A thread cannot be stopped, so a cancelled request keeps its place until the job ends.
        running.add_done_callback(self._ended)
        return await asyncio.shield(running)

    def _ended(self, job: "asyncio.Future[Any]") -> None:
        job.exception()  # Marks it as seen, for when nobody is waiting any more.
        self._pass_on()

    async def _wait(self, queue: _Queue, seconds: float) -> None:
        queue.append(turn := asyncio.get_running_loop().create_future())
        try:
            with metrics.QUEUE.track_inprogress():
                async with asyncio.timeout(seconds):
                    await turn
        except BaseException as error:
            if not turn.cancelled():  # The thread was handed over at the very same moment.
                self._pass_on()
            if isinstance(error, TimeoutError):
                raise self._overloaded() from None
            raise

    def _pass_on(self) -> None:
        while queue := self._finishing or self._starting:
            if not (turn := queue.popleft()).cancelled():
                turn.set_result(None)
                return
        self._free += 1

    def _overloaded(self) -> Unavailable:
        return Unavailable(
            f"the server is overloaded: no thread came free within {self._timeout:g} s "
            "(--max-queue-seconds); try again shortly"
        )

    def close(self) -> None:
        self._pool.shutdown()


_STEP_SECONDS = 0.05
_GROWTH = 4
_SAMPLE_SECONDS = 2.0  # Work is extrapolated from no less than this.


async def in_steps(
    work: Work,
    settings: Settings,
    job: Callable[[slice], T],
    rows: int,
    most: int = 4096,
    least: int = 1,
) -> AsyncIterator[T]:
    """What `job` gives for one slice of the rows after another, each from a work thread.

    Short steps let requests take turns, and an abandoned one stop. Each is sized by how long the
    last one took. Where one row may cost far more than those before it,
    `most` rows a step bounds the surprise.
    """
    done, size, spent = 0, least, 0.0
    while done < rows:
        part = slice(done, min(rows, done + size))
        result, seconds = await work.run(_timed, job, part)
        yield result
        # The first step may have had to compile or load something.
        spent += seconds if done else 0.0
        done = part.stop
        estimate, limit = spent * rows / done, settings.max_work_seconds
        if done < rows and spent > min(_SAMPLE_SECONDS, limit) and estimate > limit:
            raise TooLarge(
                f"the request would take about {estimate:,.0f} s of work and the limit is "
                f"{limit:g} (--max-work-seconds); send fewer rows at a time"
            )
        size = max(least, min(most, _GROWTH * size, int(size * _STEP_SECONDS / max(seconds, 1e-6))))


def _timed(job: Callable[[slice], T], part: slice) -> tuple[T, float]:
    started = time.thread_time()
    return job(part), time.thread_time() - started
