"""The server where operators put it: its probes, its metrics, and its surroundings."""

import asyncio
import shutil
import socket
from pathlib import Path

import httpx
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


def test_counters_start_at_0_and_gauges_leave_with_their_model(tmp_path):
    for name in ("diabetes", "penguins"):
        examples.publish(tmp_path, name)
    with Server(tmp_path) as server:
        metrics = server.client.get("/metrics").text
        assert 'softwood_load_failures_total{model="penguins"} 0.0' in metrics
        assert '"penguins",route="/v1/models/{name}/predict",status="500"} 0.0' in metrics
        assert 'softwood_nodes{model="penguins"}' in metrics

        shutil.rmtree(tmp_path / "penguins")

        eventually(lambda: server.client.get("/v1/models/penguins").status_code == 404)
        lines = server.client.get("/metrics").text.splitlines()
        left = {line.partition("{")[0] for line in lines if "penguins" in line}
        assert all(
            each.endswith(("_total", "_created", "_bucket", "_count", "_sum")) for each in left
        )
        assert 'softwood_version{model="diabetes"} 1.0' in lines


def test_workers_outlive_a_cleaning_of_the_temporary_folder(tmp_path):
    examples.publish(tmp_path, "diabetes")
    with Server(tmp_path, workers=2) as server:
        (folder,) = Path(server.env["TMPDIR"]).glob("softwood-*")
        folder.rename(tmp_path / ".cleaned")

        assert server.client.get("/metrics").status_code == 200
        eventually(lambda: len(list(folder.glob("counter_*"))) == 2)
        for _ in range(6):
            server.client.post(PREDICT, json=ROWS, headers={"Connection": "close"})
        eventually(lambda: 'predict",status="200"} 6.0' in server.client.get("/metrics").text)
        assert server.client.post("/v2/repository/models/diabetes/unload").status_code == 200
        assert "softwood_nodes{" not in server.client.get("/metrics").text
        assert server.stop() == 0 and not folder.exists()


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
