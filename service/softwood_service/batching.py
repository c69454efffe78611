"""Merging the requests that are waiting for one model into one call.

An idle server answers at once. A busy one gathers requests for as long as they keep arriving, but
for no more than a millisecond, and also merges those that arrived while earlier batches ran.

Each call uses one thread, and several calls run side by side. Letting ONNX Runtime share a call
among threads makes small ones 50% slower.

A call runs on the event loop if it is quick, and otherwise in a work thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood_service.executors import Work
from softwood_service.teaching.replay import Taught
from softwood_service.telemetry import metrics

Answered = tuple[Answers, int]  # With the revision that gave them.

MERGED_ROWS = 512  # Beyond this a call's fixed cost no longer matters.
_STEP_ROWS = 4096  # A large request is answered in such steps, so that it can be stopped.
# Requests have stopped arriving after this many turns of the loop without one. gRPC hands over its
# calls one at a time and several turns apart; benchmarks/service/serving_grpc.py shows the gain.
_QUIET_TURNS = 12
_GATHER_SECONDS = 0.001
_ENOUGH_REQUESTS = 12  # Their call's fixed cost is then less than waiting for more would be.
_RETRY_BATCHES = 8  # Where gathering has found no second request, it is tried this seldom.
_LOOP_SECONDS = 0.001  # A call expected to take less runs on the event loop, others in a thread.


@dataclass(slots=True)
class _Waiting:
    taught: Taught
    values: Floats
    future: "asyncio.Future[Answered]"
    since: float


class Batcher:
    def __init__(self, name: str, work: Work, lanes: int) -> None:
        """`lanes` is how many calls may run at once."""
        self._work = work
        self._lanes = lanes
        self._waiting: deque[_Waiting] = deque()
        self._running: set[asyncio.Task[None]] = set()
        self._scheduled = False
        self._lone_batches = 1  # How many in a row have had only one request.
        self._turns_left = 0
        self._quick_rows = 0.0  # How many rows fit in _LOOP_SECONDS, going by the calls so far.
        self._rows = metrics.BATCH_ROWS.labels(name)
        self._requests = metrics.BATCH_REQUESTS.labels(name)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # Each call is a system call, before Python 3.12.

    def answer(self, taught: Taught, values: Floats) -> "asyncio.Future[Answered]":
        """`taught` is the latest revision. A batch is answered from that of its last request."""
        if len(values) > MERGED_ROWS:
            # Past the queue, so that small requests do not wait behind it.
            return asyncio.create_task(self._answer_in_parts(taught, values))
        future: asyncio.Future[Answered] = self._loop.create_future()
        self._waiting.append(_Waiting(taught, values, future, time.monotonic()))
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
            quick = 0 < len(self._waiting[0].values) <= self._quick_rows
            batch, rows = self._take(self._quick_rows if quick else MERGED_ROWS)
            self._lone_batches = 0 if len(batch) > 1 else self._lone_batches + 1
            if rows <= self._quick_rows and self._answered_here(batch):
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
        rows = len(batch[0].values)
        most = min(MERGED_ROWS, most)
        while self._waiting and rows + len(self._waiting[0].values) <= most:
            batch.append(self._waiting.popleft())
            rows += len(batch[-1].values)
        return batch, rows

    def _answered_here(self, batch: list[_Waiting]) -> bool:
        try:
            _deliver(batch, self._call(batch[-1].taught, [each.values for each in batch]))
        except Exception:  # Answering in a thread finds out whose failure it is.
            return False
        return True

    async def _answer_in_thread(self, batch: list[_Waiting]) -> None:
        taught, parts, since = batch[-1].taught, [each.values for each in batch], batch[0].since
        try:
            _deliver(batch, await self._work.finish(self._call, taught, parts, since=since))
        except Exception as error:
            if len(batch) > 1:
                # Rows were checked before they were merged, but no failure may be passed around.
                for each in batch:
                    await self._answer_in_thread([each])
            elif not batch[0].future.done():
                batch[0].future.set_exception(error)

    async def _answer_in_parts(self, taught: Taught, values: Floats) -> Answered:
        count = len(values) // MERGED_ROWS
        parts = np.array_split(values, max(min(self._lanes, count), len(values) // _STEP_ROWS))
        done: list[Answered] = []
        while wave := parts[len(done) : len(done) + self._lanes]:
            calls = (self._work.finish(self._call, taught, [part]) for part in wave)
            done += await asyncio.gather(*calls)
        return Answers.joined([answers for answers, _ in done]), taught.head.revision

    def _call(self, taught: Taught, parts: Sequence[Floats]) -> Answered:
        started = time.thread_time()
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        answers = taught.model.answer(values)
        seconds = max(time.thread_time() - started, 1e-6)
        # Scaling up a small call overstates its fixed cost, so a quick call never lowers the mark.
        fitting = len(values) * _LOOP_SECONDS / seconds
        self._quick_rows = fitting if seconds > _LOOP_SECONDS else max(fitting, self._quick_rows)
        self._rows.observe(len(values))
        self._requests.observe(len(parts))
        return answers, taught.head.revision


def _deliver(batch: list[_Waiting], answered: Answered) -> None:
    (answers, revision), end = answered, 0
    for each in batch:
        start, end = end, end + len(each.values)
        if not each.future.done():
            each.future.set_result((answers[start:end], revision))
