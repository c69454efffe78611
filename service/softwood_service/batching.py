"""Merging the requests that are waiting for one model into one call.

Nothing waits for company. A batch is whatever arrived during one turn of the event loop, or while
the batch before it ran, so an idle server answers at once and a busy one merges more.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood_service import metrics
from softwood_service.work import Work

Answered = tuple[Answers, int]  # With the revision that gave them.

MERGED_ROWS = 512  # Beyond this a call's fixed cost no longer matters.
_LOOP_SECONDS = (
    0.004  # A call expected to take less runs on the event loop, and others in a thread.
)


class _Waiting(NamedTuple):
    values: Floats
    future: "asyncio.Future[Answered]"
    since: float


class Batcher:
    def __init__(self, name: str, answer: Callable[[Floats], Answered], work: Work) -> None:
        self._answer = answer
        self._work = work
        self._waiting: deque[_Waiting] = deque()
        self._serving: asyncio.Task[None] | None = None
        self._quick_rows = 0.0  # How many rows fit in _LOOP_SECONDS, going by the calls so far.
        self._rows = metrics.BATCH_ROWS.labels(name)
        self._requests = metrics.BATCH_REQUESTS.labels(name)

    async def answer(self, values: Floats) -> Answered:
        if len(values) > MERGED_ROWS:
            # On its own, so that small requests do not queue behind it.
            return await self._work.run(self._call, values, 1)
        loop = asyncio.get_running_loop()
        waiting = _Waiting(values, loop.create_future(), time.monotonic())
        self._waiting.append(waiting)
        if self._serving is None:
            self._serving = loop.create_task(self._serve())
        return await waiting.future

    async def _serve(self) -> None:
        try:
            while self._waiting:
                await self._run(self._take())
                if self._waiting:
                    await asyncio.sleep(0)  # Send the replies so far, and let others be heard.
        finally:
            self._serving = None

    def _take(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        rows = len(batch[0].values)
        while self._waiting and (rows := rows + len(self._waiting[0].values)) <= MERGED_ROWS:
            batch.append(self._waiting.popleft())
        return batch

    async def _run(self, batch: list[_Waiting]) -> None:
        try:
            values = np.concatenate([each.values for each in batch])
            if len(values) <= self._quick_rows:
                answers, revision = self._call(values, len(batch))
            else:
                answers, revision = await self._work.run(
                    self._call, values, len(batch), since=batch[0].since
                )
        except Exception as error:
            if len(batch) > 1:
                # Rows were checked before they were merged, but no failure may be passed around.
                for each in batch:
                    await self._run([each])
            elif not batch[0].future.done():
                batch[0].future.set_exception(error)
            return
        end = 0
        for each in batch:
            start, end = end, end + len(each.values)
            if not each.future.done():
                each.future.set_result((answers[start:end], revision))

    def _call(self, values: Floats, requests: int) -> Answered:
        started = time.perf_counter()
        answered = self._answer(values)
        seconds = time.perf_counter() - started
        # Scaling up a small call overstates its fixed cost, so a quick call never lowers the mark.
        fitting = len(values) * _LOOP_SECONDS / seconds
        self._quick_rows = fitting if seconds > _LOOP_SECONDS else max(fitting, self._quick_rows)
        self._rows.observe(len(values))
        self._requests.observe(requests)
        return answered
