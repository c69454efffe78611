"""Merging the requests that are waiting for one model, or for its text encoder, into one call.

An idle server answers at once. A busy one gathers requests for as long as they keep arriving, but
for no more than 3 ms, and also merges those that arrived while earlier batches ran.

Each call uses one thread, and several calls run side by side. Letting ONNX Runtime share a call
among threads makes small ones 50% slower.

A call runs on the event loop if it is quick, and otherwise in a work thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood_service.executors import Work
from softwood_service.teaching.replay import Taught
from softwood_service.telemetry import metrics

T = TypeVar("T")
Answered = tuple[Answers, int]  # With the revision that gave them.

MERGED_ROWS = 512  # Beyond this a call's fixed cost no longer matters.
_STEP_ROWS = 4096  # A large request is answered in such steps, so that it can be stopped.
# Requests have stopped arriving after this many turns of the loop without one. gRPC hands over its
# calls one at a time and several turns apart; benchmarks/service/serving_grpc.py shows the gain.
_QUIET_TURNS = 24
_GATHER_SECONDS = 0.003
_ENOUGH_REQUESTS = 12  # Their call's fixed cost is then less than waiting for more would be.
_RETRY_BATCHES = 8  # Where gathering has found no second request, it is tried this seldom.
_LOOP_SECONDS = 0.001  # A call expected to take less runs on the event loop, others in a thread.


@dataclass(slots=True)
class _Waiting:
    call: Callable[[list[Any]], Sequence[Any]]
    rows: Any
    future: "asyncio.Future[Any]"
    since: float


class Merger:
    """Makes one call for several requests of up to `most_rows` in all, and `lanes` calls at once.

    None runs on the event loop until the owner sets `quick_rows`, the most that may.
    """

    def __init__(self, work: Work, lanes: int, most_rows: int) -> None:
        self.quick_rows = 0.0
        self._work, self._lanes, self._most_rows = work, lanes, most_rows
        self._waiting: deque[_Waiting] = deque()
        self._running: set[asyncio.Task[None]] = set()
        self._scheduled = False
        self._lone_batches = 1  # How many in a row have had only one request.
        self._turns_left = 0

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # Each call is a system call, before Python 3.12.

    def add(self, call: Callable[[list[Any]], Sequence[T]], rows: Sized) -> "asyncio.Future[T]":
        """`call` gives a result for each request's rows. A batch uses that of its last request."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append(_Waiting(call, rows, future, time.monotonic()))
        self._turns_left = 0 if self._lone_batches % _RETRY_BATCHES else _QUIET_TURNS
        self._schedule()
        return future

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._gather)

    def _gather(self) -> None:
        self._scheduled = False
        self._turns_left -= 1
        few = 0 < len(self._waiting) < _ENOUGH_REQUESTS and self._turns_left >= 0
        if few and time.monotonic() < self._waiting[0].since + _GATHER_SECONDS:
            self._schedule()
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting and len(self._running) < self._lanes:
            # Merging must not push quick requests into a work thread: passing the GIL to and fro
            # costs more.
            quick = 0 < len(self._waiting[0].rows) <= self.quick_rows
            batch, rows = self._take(self.quick_rows if quick else self._most_rows)
            self._lone_batches = 0 if len(batch) > 1 else self._lone_batches + 1
            if rows <= self.quick_rows and self._answered_here(batch):
                if self._waiting:
                    self._schedule()  # First send these replies, and let others be heard.
                return
            task = asyncio.create_task(self._answer_in_thread(batch))
            self._running.add(task)
            task.add_done_callback(self._free_lane)

    def _free_lane(self, task: "asyncio.Task[None]") -> None:
        self._running.remove(task)
        self._dispatch()

    def _take(self, most: float) -> tuple[list[_Waiting], int]:
        batch = [self._waiting.popleft()]
        rows, most = len(batch[0].rows), min(self._most_rows, most)
        while self._waiting and (more := rows + len(self._waiting[0].rows)) <= most:
            batch.append(self._waiting.popleft())
            rows = more
        return batch, rows

    def _answered_here(self, batch: list[_Waiting]) -> bool:
        try:
            _deliver(batch, batch[-1].call([each.rows for each in batch]))
        except Exception:  # Answering in a thread finds out whose failure it is.
            return False
        return True

    async def _answer_in_thread(self, batch: list[_Waiting]) -> None:
        if not (batch := [each for each in batch if not each.future.cancelled()]):
            return
        try:
            parts = [each.rows for each in batch]
            _deliver(batch, await self._work.finish(batch[-1].call, parts, since=batch[0].since))
        except Exception as error:
            if len(batch) > 1:  # A bad row must fail only its own request.
                for each in batch:
                    await self._answer_in_thread([each])
            elif not batch[0].future.done():
                batch[0].future.set_exception(error)


def _deliver(batch: list[_Waiting], results: Sequence[Any]) -> None:
    for each, result in zip(batch, results, strict=True):
        if not each.future.done():
            each.future.set_result(result)


def slices_of(parts: Sequence[Sized]) -> Iterator[slice]:
    """Where each part is, once they are joined."""
    ends = list(accumulate(map(len, parts)))
    return map(slice, [0, *ends], ends)


class Batcher:
    """Answers the requests of one model."""

    def __init__(self, name: str, work: Work, lanes: int) -> None:
        self._work, self._lanes = work, lanes
        self._merger = Merger(work, lanes, MERGED_ROWS)
        self._rows = metrics.BATCH_ROWS.labels(name)
        self._requests = metrics.BATCH_REQUESTS.labels(name)

    def answer(self, taught: Taught, values: Floats) -> Awaitable[Answered]:
        """`taught` is the latest revision. A merged request may be answered from a later one."""
        if len(values) > MERGED_ROWS:  # Past the queue, so that small requests do not wait for it.
            return self._answer_in_steps(taught, values)
        return self._merger.add(partial(self._answer_merged, taught), values)

    def _answer_merged(self, taught: Taught, parts: Sequence[Floats]) -> list[Answered]:
        answers = self._call(taught, np.concatenate(parts), len(parts))
        return [(answers[some], taught.head.revision) for some in slices_of(parts)]

    async def _answer_in_steps(self, taught: Taught, values: Floats) -> Answered:
        count = len(values) // MERGED_ROWS
        parts = np.array_split(values, max(min(self._lanes, count), len(values) // _STEP_ROWS))
        done: list[Answers] = []
        while wave := parts[len(done) : len(done) + self._lanes]:
            done += await asyncio.gather(*(self._work.finish(self._call, taught, p) for p in wave))
        return Answers.joined(done), taught.head.revision

    def _call(self, taught: Taught, values: Floats, requests: int = 1) -> Answers:
        started, merger = time.thread_time(), self._merger
        answers = taught.model.answer(values)
        seconds = max(time.thread_time() - started, 1e-6)
        # Scaling up a small call overstates its fixed cost, so a quick call never lowers the mark.
        fitting = len(values) * _LOOP_SECONDS / seconds
        merger.quick_rows = fitting if seconds > _LOOP_SECONDS else max(fitting, merger.quick_rows)
        self._rows.observe(len(values))
        self._requests.observe(requests)
        return answers
