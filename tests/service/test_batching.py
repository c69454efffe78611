import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import examples
from softwood.answers import Answers
from softwood_service.batching import MERGED_ROWS, Batcher
from softwood_service.errors import Unavailable
from softwood_service.executors import Work


class Doubler:
    """A model that fails on a negative value, and waits at `gate` on a zero."""

    def __init__(self, row_seconds):
        self.calls, self.gate, self.row_seconds = [], threading.Event(), row_seconds

    def clock(self):
        return sum(self.calls) * self.row_seconds

    def answer(self, values):
        self.calls.append(len(values))
        if (values < 0).any():
            raise ArithmeticError
        if (values == 0).any():
            assert self.gate.wait(30)
        return Answers(2 * values)


def run(scenario, threads=2, patience=30, lanes=1, row_seconds=0):
    model, work = Doubler(row_seconds), Work(threads, patience)

    async def main():
        batcher = Batcher("doubler", work, lanes)
        taught = SimpleNamespace(model=model, head=SimpleNamespace(revision=0))

        async def ask(*numbers):
            answers, _ = await batcher.answer(taught, np.array(numbers, dtype=float)[:, None])
            return answers.outputs[:, 0].tolist()

        return await scenario(ask, model)

    try:
        with mock.patch("time.thread_time", model.clock):
            return asyncio.run(main()), model.calls
    finally:
        model.gate.set()
        work.close()


def test_requests_that_arrive_together_share_a_call_and_get_their_own_rows():
    results, calls = run(lambda ask, _: asyncio.gather(ask(1), ask(), ask(2, 3), ask(4)))
    assert results == [[2], [], [4, 6], [8]]
    assert calls == [4]


def test_merging_stops_at_a_size_that_stays_quick():
    some = [1] * (MERGED_ROWS // 2)
    _, calls = run(lambda ask, _: asyncio.gather(*(ask(*some) for _ in range(5))))
    assert calls == [MERGED_ROWS, MERGED_ROWS, MERGED_ROWS // 2]


def test_quick_requests_are_not_merged_into_a_slow_call():
    async def scenario(ask, _):
        await ask(*[1] * 100)
        await asyncio.gather(*(ask(*[1] * 100) for _ in range(5)))

    assert run(scenario, row_seconds=4e-6)[1] == [100, 200, 200, 100]
    assert run(scenario, row_seconds=4e-5)[1] == [100, 500]


def test_a_large_request_is_shared_among_the_lanes():
    numbers = range(1, 3 * MERGED_ROWS + 1)
    results, calls = run(lambda ask, _: ask(*numbers), lanes=2)
    assert results == [2 * each for each in numbers]
    assert calls == [len(numbers) // 2] * 2


def test_a_lone_request_takes_a_few_turns_of_the_loop_and_no_thread():
    async def scenario(ask, _):
        # Calls go to a thread until one has proved quick.
        for _round in range(20):
            await ask(*[1] * MERGED_ROWS)
        lone = asyncio.create_task(ask(2))
        for _turn in range(8):
            await asyncio.sleep(0)
        return lone.result()

    assert run(scenario)[0] == [4]


def test_a_failure_stays_with_the_request_that_caused_it():
    results, _ = run(lambda ask, _: asyncio.gather(ask(1), ask(-1), ask(3), return_exceptions=True))
    assert (results[0], type(results[1]), results[2]) == ([2], ArithmeticError, [6])


def test_a_cancelled_request_disturbs_nobody():
    async def scenario(ask, _):
        gone, staying = asyncio.create_task(ask(1)), asyncio.create_task(ask(2))
        await asyncio.sleep(0)
        gone.cancel()
        return await staying

    assert run(scenario)[0] == [4]


def test_small_requests_pass_a_large_one():
    async def scenario(ask, model):
        large = asyncio.create_task(ask(*[0] * (MERGED_ROWS + 1)))
        small = await ask(1), await ask(2)
        assert not large.done()
        model.gate.set()
        await large
        return small

    assert run(scenario)[0] == ([2], [4])


def test_a_request_that_gets_no_thread_in_time_is_refused():
    async def scenario(ask, model):
        large = asyncio.create_task(ask(*[0] * (MERGED_ROWS + 1)))
        await asyncio.sleep(0)
        with pytest.raises(Unavailable, match="--max-queue-seconds"):
            await ask(1)
        model.gate.set()
        await large
        return await ask(2)

    assert run(scenario, threads=1, patience=0.2)[0] == [4]


def test_started_requests_finish_before_new_ones_start_and_no_thread_is_lost():
    order, gate, work = [], threading.Event(), Work(1, 30)

    async def scenario():
        jobs = [
            work.run(gate.wait, 30),
            work.run(order.append, "new"),
            work.run(order.append, "gone"),
        ]
        tasks = [asyncio.create_task(job) for job in [*jobs, work.finish(order.append, "started")]]
        await asyncio.sleep(0)
        tasks[2].cancel()
        gate.set()
        await asyncio.wait(tasks)
        await work.run(order.append, "later")

    asyncio.run(scenario())
    work.close()
    assert order == ["started", "new", "later"]


def test_concurrent_callers_get_their_own_answers_and_errors(http):
    rows = examples.rows("diabetes", 300)
    expected = examples.load("diabetes").predict(rows)

    def ask(at):
        row = ["bad", *rows[at][1:]] if at % 5 == 0 else rows[at]
        return http.post("/v1/models/diabetes/predict", json={"rows": [row]})

    with ThreadPoolExecutor(16) as pool:
        for at, reply in enumerate(pool.map(ask, range(len(rows)))):
            assert reply.status_code == (400 if at % 5 == 0 else 200)
            if reply.is_success:
                assert reply.json()["predictions"] == [pytest.approx(expected[at], rel=1e-4)]
