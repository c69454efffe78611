"""A small request must not cost much, and work stops when its caller goes."""

import asyncio
import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import examples
from bad_requests import Sender, failures, jpeg
from costly_requests import blank_png, cost, costly_requests
from examples import refusal, tensor
from server import Server, eventually
from softwood_service.errors import TooLarge
from softwood_service.executors import Work, in_steps
from softwood_service.settings import Settings

DIGITS = "/v1/models/digits/predict"
COSTLY = costly_requests(1_000_000)


@pytest.fixture(scope="module")
def server(example_models):
    flags = {"grpc_port": 0, "max_request_pixels": 10**11, "max_work_seconds": 10**4}
    with Server(example_models, max_reply_bytes=10**7, **flags) as running:
        yield running


@pytest.mark.parametrize("name", COSTLY)
def test_a_refused_request_takes_memory_in_proportion(example_server, name):
    where, body = COSTLY[name]
    status, memory = cost(example_server, where, body)
    assert status in (400, 404, 413, "RESOURCE_EXHAUSTED")
    assert memory <= 50 * len(body) + 20e6


def test_pictures_are_charged_by_their_pixels_before_any_is_decoded(http):
    rows = [blank_png(5000)] * 21
    assert "--max-request-pixels" in refusal(http.post(DIGITS, json={"rows": rows}), 413)
    message = refusal(http.post(DIGITS, json={"rows": [examples.png(9), blank_png(5001)]}), 413)
    assert "row 2" in message and "--max-image-pixels" in message


def test_pictures_in_steps_keep_their_order_and_their_row_numbers(http):
    rows = [examples.png(side) for side in range(2, 40)]
    reply = http.post(DIGITS, json={"rows": rows}).json()
    expected = examples.load("digits").predict_proba(rows)
    np.testing.assert_allclose(reply["probabilities"], expected, atol=1e-5)
    rows[30] = base64.b64encode(base64.b64decode(rows[30])[:-40]).decode()
    assert "row 31" in refusal(http.post(DIGITS, json={"rows": rows}), 400)


def test_a_photo_with_damaged_exif_never_fails_the_server(http):
    file = jpeg()
    start = file.index(b"Exif")
    for at in range(start + 6, start + 70):
        damaged = base64.b64encode(file[:at] + b"\2" + file[at + 1 :]).decode()
        assert http.post(DIGITS, json={"rows": [damaged]}).status_code in (200, 400)


def test_work_stops_when_its_caller_goes(server):
    def metric(name):
        return float(server.client.get("/metrics").text.split(f"\nsoftwood_{name} ")[1].split()[0])

    def asleep():
        """A thread that has work is ready to run, however busy the machine is."""
        with suppress(OSError):  # One has just ended.
            threads = Path(f"/proc/{server.pid}/task").glob("*/stat")
            return all(") S " in each.read_text() for each in threads)

    body = json.dumps({"rows": [blank_png(5000)] * 1000}).encode()
    head = f"POST {DIGITS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    jobs = partial(metric, "queue_seconds_count")
    before = jobs()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(head.encode() + body)
        eventually(lambda: jobs() > before + 3)
        assert metric("inflight_bytes") > len(body)
        assert server.client.post(DIGITS, json={"rows": [examples.png(9)]}).status_code == 200

    eventually(lambda: [line for line in server.logs() if line.get("status") == 499])
    assert metric("inflight_bytes") < len(body)
    started = jobs()
    eventually(asleep)
    assert jobs() == started


def test_steps_grow_to_a_set_time_and_a_hopeless_request_is_refused_early(tmp_path):
    sizes, work = [], Work(1, 30)

    async def run(rows):
        sizes.clear()
        settings = Settings(tmp_path, max_work_seconds=10)
        async for _ in in_steps(work, settings, lambda s: sizes.append(s.stop - s.start), rows):
            pass

    with mock.patch("time.thread_time", lambda: sum(sizes) / 1024):
        asyncio.run(run(10_000))
        assert sum(sizes) == 10_000 and sizes[:5] == [1, 4, 16, 51, 51]
        with pytest.raises(TooLarge, match="--max-work-seconds"):
            asyncio.run(run(100_000))
        assert sum(sizes) < 2500
    work.close()


def test_long_class_names_count_against_the_limit_on_replies(server):
    lessons = [{"row": [at, 9], "label": f"{at:03}" * 300} for at in range(100)]
    server.client.post("/v1/models/moons/examples", json={"examples": lessons}).raise_for_status()
    ranked = [{"name": "probabilities", "parameters": {"classification": 1000}}]

    def infer(rows):
        body = {"inputs": [tensor("in", [[0, 9]] * rows)], "outputs": ranked}
        return server.client.post("/v2/models/moons/infer", json=body)

    assert "--max-reply-bytes" in refusal(infer(300), 413)
    assert 0.8e7 < len(infer(100).raise_for_status().content) < 1e7
    plain = server.client.post("/v1/models/moons/predict", json={"rows": [[0, 9]] * 7000})
    assert "--max-reply-bytes" in refusal(plain, 413)


def test_seeded_bad_requests_never_fail_the_server(server):
    senders = [Sender(server, seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda sender: sender.send(750), senders))
    for sender in senders:
        sender.close()
    for sender in senders:
        assert not failures(sender.counts), sender.faults
        assert {"400", "404", "gRPC INVALID_ARGUMENT"} <= set(sender.counts)
