"""The server where operators put it: its probes, its metrics, and its surroundings."""

import asyncio
import shutil
import signal
import socket

import httpx
import psutil
from fastapi.middleware.cors import CORSMiddleware

import examples
from examples import refusal
from server import Server, eventually
from softwood_service.app import create_app
from softwood_service.settings import Settings
from softwood_service.worker_sync import SharedFile

PREDICT = "/v1/models/diabetes/predict"
ROWS = {"rows": examples.rows("diabetes", 1)}


def test_a_new_server_is_not_ready_while_its_store_is_unreachable(tmp_path):
    for name in ("diabetes", "moons"):
        examples.publish(tmp_path, name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        state = f"postgresql://nobody@127.0.0.1:{closed.getsockname()[1]}/nothing"
        with Server(tmp_path, ready=False, state=state) as server:
            eventually(lambda: "store" in refusal(server.client.get("/readyz"), 503), 120)
            metrics = server.client.get("/metrics").text.splitlines()
            for gauge, value in {"store_up": 0, "version": 0, "version_not_loaded": 1}.items():
                assert f'softwood_{gauge}{{model="moons"}} {value}.0' in metrics


def test_counters_start_at_0_and_gauges_leave_with_their_model(tmp_path):
    for name in ("diabetes", "penguins"):
        examples.publish(tmp_path, name)
    with Server(tmp_path) as server:
        metrics = server.client.get("/metrics").text
        assert 'softwood_load_failures_total{model="penguins"} 0.0' in metrics
        assert '"penguins",route="/v1/models/{name}/predict",status="500"} 0.0' in metrics
        assert 'softwood_nodes{model="penguins"}' in metrics
        assert 'softwood_version_not_loaded{model="penguins"} 0.0' in metrics
        assert 'softwood_validation_accuracy{model="penguins"} 0.9' in metrics
        assert 'softwood_validation_rmse{model="diabetes"} 5' in metrics

        shutil.rmtree(tmp_path / "penguins")

        eventually(lambda: server.client.get("/v1/models/penguins").status_code == 404)
        lines = server.client.get("/metrics").text.splitlines()
        left = {line.partition("{")[0] for line in lines if "penguins" in line}
        assert all(
            each.endswith(("_total", "_created", "_bucket", "_count", "_sum")) for each in left
        )
        assert 'softwood_version{model="diabetes"} 1.0' in lines


def test_workers_need_no_disk_and_each_death_is_logged_and_loses_no_count(tmp_path):
    examples.publish(tmp_path, "diabetes")
    with Server(tmp_path, workers=2, max_queue_seconds=300) as server:

        def send(method, path, **options):
            return server.client.request(method, path, headers={"Connection": "close"}, **options)

        def counted(requests):
            return f'predict",status="200"}} {requests}.0' in send("GET", "/metrics").text

        children = psutil.Process(server.pid).children()
        workers = [each for each in children if "spawn_main" in " ".join(each.cmdline())]
        # A write to a mapped file on a full disk is a SIGBUS.
        mapped = {each.path for worker in workers for each in worker.memory_maps()}
        assert not [path for path in mapped if server.env["TMPDIR"] in path]
        for _ in range(6):
            assert send("POST", PREDICT, json=ROWS).is_success
        eventually(lambda: counted(6))  # A sum is only of counts that have been published.

        for worker in workers:
            worker.send_signal(signal.SIGBUS)

        def deaths():
            return {line["pid"]: line["cause"] for line in server.logs() if "cause" in line}

        eventually(lambda: len(deaths()) == 2)
        assert deaths() == {each.pid: f"signal {signal.SIGBUS}, Bus error" for each in workers}
        eventually(lambda: send("POST", PREDICT, json=ROWS).is_success)
        eventually(lambda: counted(7))
        assert send("POST", "/v2/repository/models/diabetes/unload").status_code == 200
        assert "softwood_nodes{" not in send("GET", "/metrics").text
        assert server.stop() == 0


def test_middleware_that_is_added_sees_predictions_too(tmp_path, monkeypatch):
    monkeypatch.setattr("softwood_service.telemetry.logs.start", lambda alone: None)
    app = create_app(Settings(tmp_path, max_queue_seconds=0.01), SharedFile())
    app.add_middleware(CORSMiddleware, allow_origins=["*"])

    async def post(*paths):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://a") as c:
            return [await c.post(path, headers={"Origin": "https://b.example"}) for path in paths]

    replies = asyncio.run(post(PREDICT, "/v2/models/diabetes/infer"))
    app.service.close()
    assert [reply.headers["access-control-allow-origin"] for reply in replies] == ["*", "*"]
