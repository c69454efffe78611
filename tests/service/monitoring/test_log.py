"""The prediction log's promises: bounds, erasure, replicas, and never failing a prediction."""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
import pytest
import yaml

import examples
from examples import publish, refusal
from server import Server, eventually
from softwood_service.monitoring.writer import Writer
from softwood_service.store import predictions as log
from softwood_service.store.store import Store

ROOT = Path(__file__).parents[3]
MODEL = "/v1/models/diabetes"
ROW = dict(zip(examples.load("diabetes").columns, examples.rows("diabetes", 1)[0], strict=True))


@pytest.fixture
def models(tmp_path):
    return publish(tmp_path / "models", "diabetes").parents[1]


@pytest.fixture
def database(state):
    with closing(Store(state)) as store:
        with store.transaction():  # which makes the tables
            pass
        yield store.database


def logged(server, note="", **options):
    reply = server.client.post(f"{MODEL}/predict", json={"rows": [ROW | {"note": note}]}, **options)
    return reply.json()["ids"][0]


def teach(server, prediction, **options):
    examples = [{"prediction": prediction, "label": 100, "id": "lesson"}]
    return server.client.post(f"{MODEL}/examples", json={"examples": examples}, **options)


def append(database, ids, at, size=100, seconds=1e9, most_bytes=1 << 40):
    contents = (orjson.dumps([[f"<{id}>", "x" * size], 0, None]) for id in ids)
    entries = [
        log.Entry(id, "m", 1, "b", at, each, b"") for id, each in zip(ids, contents, strict=True)
    ]
    with database.write(log.LOCK) as run:
        log.append(run, entries, {"b": []})
        log.trim(run, seconds, most_bytes)


def kept(database):
    with database.read() as run:
        return [id for id, _ in log.latest(run, "m", 0, 10_000)]


def test_the_oldest_go_first_when_the_log_is_full_or_old(database):
    for batch in range(20):
        append(
            database,
            [f"{batch}-{at}" for at in range(50)],
            time.time() - 100,
            800,
            most_bytes=100_000,
        )
    assert 90 <= len(ids := kept(database)) <= 101 and ids[0] == "19-49"
    append(database, ["new", "new"], time.time(), seconds=50)
    assert kept(database) == ["new"]


def test_erasing_leaves_no_copy_in_a_log_that_turns_over(database, holds):
    random, erased = np.random.default_rng(0), []
    for batch in range(30):
        ids = [f"{batch}-{at}" for at in range(40)]
        append(database, ids, time.time(), int(random.integers(10, 6000)), most_bytes=1_000_000)
        with database.write(log.LOCK) as run:
            log.dismiss(run, ids[3], True)
            assert log.erase(run, "m", ids[2:5]) == 3
        erased += ids[2:5]
    database.purge()
    assert holds(b"<29-5>") and not holds(*(f"<{id}>".encode() for id in erased))


def test_forgetting_a_name_erases_its_log_and_what_was_still_queued(state, database, holds):
    queued_at = time.time()
    append(database, ["old"], queued_at)
    with closing(Store(state)) as store:
        assert store.forget("other") == (0, 0) and holds(b"<old>")
        assert store.forget("m") == (0, 1)
    append(database, ["queued"], queued_at)
    append(database, ["new"], time.time())
    assert kept(database) == ["new"] and not holds(b"<old>", b"<queued>")


def test_predictions_expire_from_the_disk_unasked(state, database, holds):
    append(database, ["old"], time.time() - 2000)
    append(database, ["new"], time.time())
    assert holds(b"<old>")
    with database.read() as run:
        assert log.fetch(run, "m", time.time() - 1000, ["old"]) == {"old": None}
    with closing(Store(state)) as store, closing(Writer(store, 1000, 1 << 30)):
        eventually(lambda: not holds(b"<old>"))
    assert kept(database) == ["new"]


def test_a_stuck_store_drops_and_counts_but_fails_no_prediction(models, tmp_path):
    keys = {"SOFTWOOD_READ_KEY": "read", "SOFTWOOD_TEACH_KEY": "teach"}
    with Server(models, state=tmp_path / "state.db", log_predictions=1, env=keys) as server:
        http = server.client
        http.headers["Authorization"] = "Bearer read"
        id = logged(server)
        for route in ("review", "drift", "accuracy", f"predictions/{id}"):
            refusal(http.get(f"{MODEL}/{route}"), 403)
        for route in ("review", "predictions"):
            refusal(http.delete(f"{MODEL}/{route}/{id}"), 403)

        http.headers["Authorization"] = "Bearer teach"
        assert http.get(f"{MODEL}/predictions/{id}").is_success
        with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            ids = [logged(server, "x" * (5 << 20)) for _ in range(10)]
        assert teach(server, ids[0]).is_success
        counts = dict(
            re.findall(r"softwood_(\w+)_predictions_total\S+ (\d+)", http.get("/metrics").text)
        )
        assert counts == {"logged": "7", "dropped": "4"}


def test_the_alert_rules_name_metrics_that_exist(example_server):
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"softwood_\w+", rule["expr"])}
    exposed = re.findall(r"^# TYPE (\w+)", example_server.client.get("/metrics").text, re.M)
    assert len(named) > 5 and not named.difference(exposed)


def test_the_cron_job_is_valid():
    program = Path(sys.executable).with_name("kubernetes-validate")
    command = [program, "--strict", ROOT / "deploy/retrain.yaml"]
    assert "passed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
