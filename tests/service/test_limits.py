import asyncio
import gzip
import json
import random
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from starlette.responses import Response

import examples
from examples import refusal, tensor
from server import Server, eventually
from softwood_service.api.http import HttpRequest, parse_json
from softwood_service.auth import Budget
from softwood_service.errors import BadRequest, TooSlow
from softwood_service.settings import Settings

PREDICT, INFER = "/v1/models/moons/predict", "/v2/models/moons/infer"
ROW = b'{"rows": [[0.5, 0.5]]}'
MOST = 1_000_000


@pytest.fixture(scope="module")
def tight(example_models):
    flags = {"max_rows": 20_000, "max_image_pixels": 10_000, "max_reply_bytes": 700_000}
    flags |= {"max_inflight_bytes": 1_500_000, "max_transfer_seconds": 2, "max_nesting": 6}
    flags |= {"max_containers": 50_000}
    with Server(example_models, env={"SOFTWOOD_MAX_BODY_BYTES": str(MOST)}, **flags) as server:
        yield server


def upload(server, declared, sent):
    """A connection that has sent only the start of a body."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared}\r\n\r\n"
    connection.sendall(head.encode() + b" " * sent)
    return connection


def test_a_body_may_reach_the_limit_but_not_pass_it(tight):
    assert tight.client.post(PREDICT, content=ROW.ljust(MOST)).status_code == 200
    for body in (ROW.ljust(MOST + 1), iter([ROW.ljust(MOST), b" "])):
        assert "--max-body-bytes" in refusal(tight.client.post(PREDICT, content=body), 413)


def test_a_body_declared_too_large_is_refused_unread(tight):
    with upload(tight, 10**12, 0) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_while_inflating(tight):
    packer = zlib.compressobj(1)
    bomb = b"".join(packer.compress(bytes(MOST)) for _ in range(150)) + packer.flush()
    process = psutil.Process(tight.pid)
    before = process.memory_info().rss

    reply = tight.client.post(PREDICT, content=bomb, headers={"Content-Encoding": "deflate"})

    assert len(bomb) < MOST and "--max-body-bytes" in refusal(reply, 413)
    assert process.memory_info().rss - before < 20 * MOST


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (gzip.compress(ROW.ljust(MOST)), "gzip", 200),
        (gzip.compress(ROW[:9]) + gzip.compress(ROW[9:]), "GZIP", 200),
        (gzip.compress(ROW)[:-3], "gzip", 400),
        (gzip.compress(ROW) + b"more", "gzip", 400),
        (b"", "gzip", 400),
        (ROW, "deflate", 400),
        (ROW, "br", 415),
    ],
    ids=range(7),
)
def test_compressed_bodies(tight, body, encoding, status):
    reply = tight.client.post(PREDICT, content=body, headers={"Content-Encoding": encoding})
    assert reply.status_code == status, reply.text


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (PREDICT, {"rows": [[0, 0]] * 20_001}, 413, "--max-rows"),
        (INFER, {"inputs": [tensor("in", [[0, 0]] * 20_001)]}, 413, "--max-rows"),
        (PREDICT, {"rows": [[0, 0]], "more": [[[[[[]]]]]]}, 400, "--max-nesting"),
        (PREDICT, {"rows": [[]] * 50_000}, 413, "--max-containers"),
        ("/v1/models/digits/predict", {"rows": [examples.png(101)]}, 413, "10,000 pixels"),
        ("/v1/models/digits/predict", {"rows": [""] * 16_000}, 413, "rows of 64 values"),
        (PREDICT, {"rows": [[0, 0]] * 20_000}, 413, "--max-reply-bytes"),
        (INFER, {"inputs": [tensor("in", [[0, 0]] * 20_000)]}, 413, "--max-reply-bytes"),
        ("/v1/models/moons/explain", {"rows": [[0, 0]] * 5000}, 413, "--max-reply-bytes"),
    ],
    ids=range(9),
)
def test_a_request_past_a_limit_is_told_which(tight, path, body, status, words):
    assert words in refusal(tight.client.post(path, json=body), status)


def test_csv_has_the_same_limit_on_rows(tight):
    text, headers = "x,y\n" + "0,0\n" * 20_001, {"Content-Type": "text/csv"}
    assert "20,000 rows" in refusal(tight.client.post(PREDICT, content=text, headers=headers), 413)


def test_stalled_uploads_fill_the_budget_only_until_they_time_out(tight):
    body = ROW.ljust(MOST)
    with upload(tight, MOST, MOST - 1) as stalled:
        eventually(lambda: "softwood_inflight_bytes 1.0" in tight.client.get("/metrics").text)
        assert "--max-inflight-bytes" in refusal(tight.client.post(PREDICT, content=body), 503)
        assert tight.client.post(PREDICT, content=ROW).status_code == 200
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
    assert tight.client.post(PREDICT, content=body).status_code == 200


def test_others_are_answered_during_a_big_batch(http):
    head = {"name": "in", "datatype": "UINT8", "shape": [100_000, 64]}
    head = json.dumps({"inputs": [head | {"parameters": {"binary_data_size": 6_400_000}}]})
    body = head.encode() + np.random.default_rng(0).integers(0, 17, 6_400_000, np.uint8).tobytes()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    with ThreadPoolExecutor(1) as pool:
        big = pool.submit(http.post, "/v2/models/digits/infer", content=body, headers=headers)
        moments = [time.monotonic()]
        while not big.done():
            assert http.get("/healthz").is_success and http.post(PREDICT, content=ROW).is_success
            moments.append(time.monotonic())

    assert big.result().json()["outputs"][1]["shape"] == [100_000, 10]
    # A share and not a time: work done on the event loop would be one gap nearly as long as it all.
    assert np.diff(moments).max() < 0.6 * np.ptp(moments)


def test_a_reply_that_nobody_reads_is_counted_and_then_given_up():
    settings = Settings(examples.FOLDER, max_transfer_seconds=0.05)
    budget, sent = Budget(settings), []

    async def stalled(message):
        sent.append((len(message.get("body", b"")), budget.held))
        await asyncio.sleep(30 if len(sent) > 2 else 0)

    async def reply():
        caller = HttpRequest(
            {"headers": []}, None, stalled, SimpleNamespace(budget=budget, plane=None)
        )
        with pytest.raises(TooSlow):
            await Response(bytes(5 * MOST))({"type": "http"}, None, caller.send)
        caller.release()

    asyncio.run(reply())

    assert len(sent) == 3 and all(size < MOST and held == 5 * MOST for size, held in sent[1:])
    assert budget.held == 0


def depth_of(value):
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, children), default=0) if isinstance(value, list | dict) else 0


def test_nesting_is_measured_exactly_whatever_the_strings_hold(tmp_path):
    chance = random.Random(0)

    def text():
        return "".join(chance.choices('[]{}"\\a', k=chance.randrange(5)))

    def value(room):
        kind = chance.choice([list, dict, list, str]) if room else str
        items = [value(room - 1) for _ in range(chance.randrange(4) * (kind is not str))]
        return {list: items, dict: {text(): each for each in items}, str: text()}[kind]

    for document in ([[value(5)]] for _ in range(300)):
        body, depth = json.dumps(document).encode(), depth_of(document)
        assert parse_json(body, Settings(tmp_path, max_nesting=depth)) == document
        with pytest.raises(BadRequest, match="nested"):
            parse_json(body, Settings(tmp_path, max_nesting=depth - 1))
