"""HTTP below the routes: headers, their limits, idleness, and offers of other protocols."""

import asyncio
import json
import socket
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
import uvicorn
from starlette.responses import JSONResponse

import examples
from server import Server, eventually
from softwood_service.api.guard import GUARD, Guard
from softwood_service.app import create_app
from softwood_service.settings import Settings
from softwood_service.worker_sync import SharedFile

BODY = json.dumps({"rows": examples.rows("diabetes", 1)}).encode()
PREDICT = "/v1/models/diabetes/predict"
IDLE_SECONDS = 10_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = examples.publish(tmp_path_factory.mktemp("one"), "diabetes").parents[1]
    with Server(models) as running:
        yield running


@contextmanager
def connect(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        yield connection


class SkippingLoop(asyncio.SelectorEventLoop):
    skipped = 0

    def time(self):
        return super().time() + self.skipped


@contextmanager
def serving(app):
    """Any application behind our kind of connection, in a thread whose clock can skip ahead."""
    options = {"lifespan": "off", "log_config": None, "ws": "none"}
    guard, loop = partial(Guard, IDLE_SECONDS, IDLE_SECONDS), SkippingLoop()
    config = uvicorn.Config(app, timeout_keep_alive=IDLE_SECONDS, http=guard, **options)
    running = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(loop):
        thread = threading.Thread(target=loop.run_until_complete, args=[running.serve([listener])])
        thread.start()
        try:
            eventually(lambda: running.started)
            yield SimpleNamespace(port=listener.getsockname()[1], loop=loop)
        finally:
            running.should_exit = True
            thread.join()


def skip_idle_time(server):
    """Each round trip shows that the server has dealt with all that came before."""
    for seconds in (IDLE_SECONDS + 1, 0):
        with connect(server) as other:
            other.sendall(head() + BODY)
            reply(other)
        server.loop.skipped += seconds


def head(path=PREDICT, more=""):
    length = "" if "Length" in more else f"Content-Length: {len(BODY)}\r\n"
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{length}{more}\r\n".encode()


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def test_a_request_that_stops_short_gets_a_408_and_gives_its_room_back(tmp_path):
    models = examples.publish(tmp_path, "diabetes").parents[1]
    with Server(models, max_transfer_seconds=1) as server:
        with connect(server) as no_body, connect(server) as half_a_head:
            no_body.sendall(head())
            half_a_head.sendall(head()[:40])
            for connection in (no_body, half_a_head):
                status, message = reply(connection)
                assert status == 408 and "--max-transfer-seconds" in message["error"]
        eventually(lambda: "softwood_inflight_bytes 16384.0" in server.client.get("/metrics").text)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (head(more=f"Long: {'a' * 60_000}\r\n") + BODY, 200),
        (head(more=f"Long: {'a' * 70_000}\r\n") + BODY, 431),
        (head(more="a:\r\n" * 17_000) + BODY, 431),
        (head(more=f"Content-Length: {'0' * 5000}{len(BODY)}\r\n") + BODY, 200),
        (head(more=f"Content-Length: {'0' * 5000}\r\n"), 400),
        (b"GET / HTTP/1.1\r\nLong: " + b"a" * 70_000, 431),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (b"hello\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
    ],
    ids=range(9),
)
def test_odd_headers(server, sent, status):
    with connect(server) as connection:
        connection.sendall(sent)
        given, message = reply(connection)
    assert given == status and ("error" in message) == (status != 200)


@pytest.mark.parametrize("offer", ["Upgrade: h2c", "upgrade: h2c", "UPGRADE:websocket"])
def test_an_offer_of_another_protocol_never_loses_the_body(server, offer):
    more = f"Connection: Upgrade, HTTP2-Settings\r\n{offer}\r\nHTTP2-Settings: AAMAAABk\r\n"
    with connect(server) as connection:
        # As Java's client does it: the 404 comes before the body has been sent.
        connection.sendall(head("/v1/models/absent/predict", more))
        assert reply(connection)[0] == 404
        connection.sendall(BODY + head(more=more) + BODY)
        assert reply(connection)[0] == 200
        for byte in head(more=more) + BODY:
            connection.sendall(bytes([byte]))
        assert reply(connection)[0] == 200


@pytest.mark.parametrize("offer", ["", "Connection: Upgrade\r\nUpgrade: h2c\r\n"])
def test_chunked_and_pipelined_requests_arrive_whole_however_they_are_split(server, offer):
    chunked = f"POST {PREDICT} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n{offer}\r\n".encode()
    chunked += b"5;a=b\r\n%s\r\n%x\r\n%s\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
    sent = (chunked + b"0\r\nOrigin: null\r\n\r\n" + head(more=offer) + BODY) * 2
    sent += head(more="Connection: close\r\n") + BODY
    expected = server.client.post(PREDICT, content=BODY).content
    for size in (1, 7, 100, len(sent)):
        with connect(server) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            for start in range(0, len(sent), size):
                connection.sendall(sent[start : start + size])
            with connection.makefile("rb") as replies:
                assert replies.read().count(expected) == 5


def test_endless_trailers_are_refused(server):
    with connect(server) as connection:
        connection.sendall(
            f"POST {PREDICT} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        )
        server.client.get("/healthz")  # So that the trailer arrives apart from the headers.
        connection.sendall(b"0\r\nLong: " + b"a" * 70_000)
        assert reply(connection)[0] == 431


@pytest.mark.parametrize("ending", ["keep-alive", "close"])
def test_head_works_on_every_health_route(server, ending):
    paths = ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
    for path in [*paths, "/v2/models/diabetes/ready", "/v2/models/diabetes/versions/1/ready"]:
        assert server.client.head(path, headers={"Connection": ending}).status_code == 200


async def slow_to_answer(scope, receive, send):
    guard = scope["state"][GUARD]
    task = guard.request_started()
    await asyncio.sleep(1.5 * IDLE_SECONDS * (scope["path"] == "/slow"))
    await JSONResponse({})(scope, receive, send)
    guard.request_ended(task)


@pytest.mark.parametrize(
    ("request_", "afterwards"),
    [(b"", b""), (b"", b"PO"), (head() + BODY, b""), (head() + BODY, b"\r\n"), (head(), BODY)],
    ids=["silent", "half a method", "answered", "a blank line", "a body that came late"],
)
def test_an_idle_connection_is_closed(request_, afterwards):
    with serving(slow_to_answer) as server, connect(server) as connection:
        if request_:
            connection.sendall(request_)
            assert reply(connection)[0] == 200
        connection.sendall(afterwards)
        skip_idle_time(server)
        assert connection.recv(1) == b""


def test_a_connection_that_waits_for_its_answer_is_not_idle():
    with serving(slow_to_answer) as server, connect(server) as connection:
        connection.sendall(head("/slow") + BODY)
        skip_idle_time(server)
        server.loop.skipped += IDLE_SECONDS / 2
        assert reply(connection)[0] == 200
        connection.sendall(head("/quick") + BODY)
        assert reply(connection)[0] == 200


def test_a_body_that_added_middleware_has_read_still_reaches_its_route(tmp_path, monkeypatch):
    monkeypatch.setattr("softwood_service.telemetry.logs.start", lambda alone: None)
    settings = Settings(tmp_path, max_queue_seconds=0.01, access_log=False)
    app = create_app(settings, SharedFile())

    @app.middleware("http")
    async def peek(request, call_next):
        await request.body()
        return await call_next(request)

    body = b'{"ready": "perhaps"}'
    with serving(app) as server, connect(server) as connection:
        connection.sendall(head("/v2/repository/index", f"Content-Length: {len(body)}\r\n") + body)
        status, message = reply(connection)
    app.service.close()
    assert status == 400 and "ready" in message["error"]
