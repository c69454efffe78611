"""`softwood serve` as a process: its start, its log and its end."""

import json
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from click.testing import CliRunner

import examples
from examples import refusal
from server import Server, eventually
from softwood.errors import SettingError
from softwood_service.cli import serve

BODY = json.dumps({"rows": examples.rows("diabetes", 1)}).encode()
PREDICT = "/v1/models/diabetes/predict"


@pytest.fixture
def forest(tmp_path):
    return examples.publish(tmp_path, "diabetes").parents[1]


def test_a_request_in_flight_finishes_after_sigterm(forest):
    with (
        Server(forest, forked=False, drain_seconds=1) as server,
        socket.create_connection(("127.0.0.1", server.port), timeout=30) as slow,
    ):
        head = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(BODY)}\r\n\r\n"
        slow.sendall(head.encode() + BODY[:5])

        server.process.terminate()

        draining = eventually(lambda: (reply := server.client.get("/readyz")).is_error and reply)
        assert "shutting down" in refusal(draining, 503)
        assert server.client.post(PREDICT, content=BODY).status_code == 200
        eventually(lambda: all(each.status != "LISTEN" for each in _connections(server)))
        slow.sendall(BODY[5:])
        assert slow.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0
        assert [
            line["status"]
            for line in server.logs()
            if line.get("model") == "diabetes" and "status" in line
        ] == [200, 200]
        assert len(server.logs()) == len(server.log_text().splitlines())


def _connections(server):
    return psutil.Process(server.pid).net_connections()


def test_workers_give_up_the_port_when_their_supervisor_is_killed(forest):
    def refuses(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with Server(forest, workers=2) as server:
        workers = psutil.Process(server.pid).children()
        server.process.kill()
        try:
            eventually(lambda: refuses(server.port))
        finally:
            for worker in filter(psutil.Process.is_running, workers):
                worker.kill()


def test_a_server_of_forests_stays_light_and_outlives_a_log_that_nobody_reads(forest):
    command = [sys.executable, "-m", "softwood", "serve", forest, "--port", "0"]
    with subprocess.Popen(command, cwd=forest, stderr=subprocess.PIPE) as process:
        try:
            port = json.loads(process.stderr.readline())["port"]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
                # Their lines are several times what a pipe holds.
                headers = {"X-Request-Id": "a" * 128}
                for _ in range(600):
                    assert client.post(PREDICT, content=BODY, headers=headers).status_code == 200
            libraries = " ".join(each.path for each in psutil.Process(process.pid).memory_maps())
            assert "onnxruntime" in libraries
            assert not [name for name in ("libarrow", "torch") if name in libraries]
            assert [each.name for each in forest.iterdir()] == ["diabetes"]
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["diabetes", "penguins", "moons"])
def test_nothing_is_compiled_or_loaded_from_the_cache_once_a_model_is_ready(tmp_path, name):
    examples.publish(tmp_path, name)
    [row] = rows = examples.rows(name, 1)
    lesson = {"row": row, "label": 1.5 if name == "diabetes" else examples.load(name).classes[0]}
    with Server(tmp_path, env={"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}) as server:
        at_ready = server.log_text().count("[cache]")
        for route in ("predict", "explain", "examples", "predict", "explain", "examples"):
            body = {"examples": [lesson]} if route == "examples" else {"rows": rows}
            assert server.client.post(f"/v1/models/{name}/{route}", json=body).is_success
        events = [line for line in server.log_text().splitlines() if "[cache]" in line]
        assert at_ready > 0 and events[at_ready:] == []


def test_with_no_usable_model_the_server_lives_but_is_not_ready(tmp_path):
    with Server(tmp_path, ready=False) as server:
        assert server.client.get("/v1/models").json()["models"] == []
        assert "no model is usable" in refusal(server.client.get("/readyz"), 503)
        examples.publish(tmp_path, "diabetes")
        eventually(lambda: server.client.get("/readyz").is_success)


@pytest.mark.parametrize(("sent", "kept"), [("trace-1.a", True), ('two "words"', False)])
def test_a_requests_id_is_in_its_reply_and_its_log_line(example_server, sent, kept):
    reply = example_server.client.post(PREDICT, content=BODY, headers={"X-Request-Id": sent})

    used = reply.headers["x-request-id"]
    (line,) = eventually(lambda: [each for each in example_server.logs() if each.get("id") == used])
    assert (used == sent) == kept
    assert (line["route"], line["model"], line["status"]) == (
        "/v1/models/{name}/predict",
        "diabetes",
        200,
    )


def test_mistakes_on_the_command_line_are_explained(forest):
    def mistake(*arguments, **env):
        error = CliRunner().invoke(serve, list(map(str, arguments)), env=env).exception
        assert isinstance(error, SettingError)
        return str(error)

    assert "--workers" in mistake(forest, "--workers", 0)
    assert "--max-rows" in mistake(forest, SOFTWOOD_MAX_ROWS="-5")
    assert "one version of a model" in mistake(forest / "diabetes/1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in mistake(forest, "--port", taken.getsockname()[1])
        assert "--grpc-port" in mistake(forest, "--port", 0, "--grpc-port", taken.getsockname()[1])
