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
import pyarrow as pa
import pytest
import yaml

import examples
from examples import publish, refusal
from server import Server, eventually
from softwood.answers import Answers
from softwood_service.monitoring.writer import Writer
from softwood_service.settings import Settings
from softwood_service.store import appending, outcomes, upkeep
from softwood_service.store import predictions as log
from softwood_service.store.database import add_tombstone, reference_hashes
from softwood_service.store.entries import Entry, as_batch, one_by_one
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


def append(database, ids, at, size=100, seconds=1e9, most_bytes=1 << 40, name="m", reference=None):
    entries = [Entry(reference, id, orjson.dumps([[f"<{id}>", "x" * size], 0, None])) for id in ids]
    with database.write(name) as run:
        appending.append(database, run, name, [(appending.Origin(1, "b", 0, at, [], []), entries)])
        return log.trim(database, run, name, time.time() - seconds, most_bytes)


def kept(database, name="m"):
    with database.read() as run:
        return [id for id, _ in log.Log(run, name, 0).latest(10_000)]


def test_the_oldest_go_first_when_a_models_own_log_is_full_or_old(database):
    evicted, before = 0, time.time() - 100
    append(database, ["quiet"], before, name="other")
    for batch in range(20):
        ids = [f"{batch}-{at}" for at in range(50)]
        evicted += append(database, ids, before, 800, most_bytes=100_000)
    ids = kept(database)
    assert 90 <= len(ids) <= 101 and ids[0] == "19-49"
    assert evicted == 1000 - len(ids) and kept(database, "other") == ["quiet"]
    assert append(database, ["new", "new"], time.time(), seconds=50) == 0
    assert kept(database) == ["new"]


def test_an_outcome_keeps_its_row_when_the_log_expires(database):
    append(database, ["kept", "lost"], time.time() - 100)
    with database.write("m") as run:
        [position] = log.Log(run, "m", 0).positions(["kept"]).values()
        outcomes.record(run, "m", {position: outcomes.Outcome("kept", "1")})
    append(database, [], 0, seconds=50)
    append(database, ["new"], time.time())
    with database.read() as run:
        found = log.Log(run, "m", time.time() - 50).page(log.Filters(), None, 10, False)
    assert [(each.id, each.answer.outcome) for each in found] == [("kept", "1"), ("new", None)]
    assert kept(database) == ["new"]


def test_only_the_oldest_outcomes_beyond_the_limit_go_and_none_that_is_in_the_log(
    state, database, holds
):
    def left(name):
        with database.read() as run:
            return [each.id for each in log.Log(run, name, 0).outcomes(0, 100)]

    for name, ids, age in ("m", "abcde", 100), ("other", "vw", 100), ("m", "fgh", 0):
        append(database, ids, time.time() - age, name=name)
        with database.write(name) as run:
            found = log.Log(run, name, 0).positions(list(ids))
            outcomes.record(run, name, {found[id]: outcomes.Outcome(id, "1") for id in ids})
        append(database, [], 0, seconds=50, name=name)
    with closing(Store(state)) as store:
        for name in ("m", "other", "absent"):
            list(upkeep.drop_oldest_outcomes(store, name, 2))
    database.purge()
    assert (left("m"), left("other")) == (list("defgh"), list("vw"))
    assert not holds(b"<a>", b"<b>", b"<c>") and kept(database) == list("hgf")


def test_erasing_leaves_no_copy_in_logs_that_turn_over_around_their_outcomes(database, holds):
    random, logged = np.random.default_rng(0), {"m": [], "n": []}
    for batch in range(40):
        ids, name = [f"{batch}-{at}" for at in range(60)], "mn"[random.integers(2)]
        size = int(random.choice([50, 150, 300, 1000, 6000]))
        append(database, ids, time.time(), size, most_bytes=100_000, name=name)
        with database.write(name) as run:
            some = log.Log(run, name, 0).positions([id for id in ids if random.random() < 0.3])
            outcomes.record(run, name, {at: outcomes.Outcome(id, "1") for id, at in some.items()})
        logged[name] += ids
    for name, ids in logged.items():
        with database.write(name) as run:
            found = log.Log(run, name, 0).fetch(ids)
            assert len(found) > 100 and all(each.row[0] == f"<{id}>" for id, each in found.items())
            assert outcomes.erase(run, name, ids).predictions == len(found)
    database.purge()
    assert not holds(b'>","xxx')


def append_batch(database, prefix, count, name="m", together=True):
    """Each row has a text that is in no other."""
    ids = [f"{prefix}-{at}" for at in range(count)]
    texts = pa.array([f"<{id}>" for id in [*ids, "not in the slice"]]).dictionary_encode()
    table = pa.table({"text": texts, "x": np.arange(count + 1, dtype="f4") / 3})[:count]
    outputs = np.random.default_rng(0).dirichlet([1, 1], count).astype("f4")
    answers = Answers(outputs, ("no", "yes"), outputs.argmax(1), confident=outputs[:, 0] > 0.9)
    single = one_by_one(ids, table.to_pylist(), answers, None)
    entries = [as_batch(ids[0], table, answers)] if together else list(single)
    origin = appending.Origin(1, "b", 0, 1e10, ["text", "x"], answers.classes)
    with database.write(name) as run:
        appending.append(database, run, name, [(origin, entries)])
    return ids


def unpack(database, ids):
    with database.write("m") as run:
        for position in log.Log(run, "m", 0).batches(ids):
            appending.unpack(database, run, "m", position)


def test_a_batch_reads_as_its_predictions_would_one_by_one(database):
    def read(name):
        with database.read() as run:
            reader, everything = log.Log(run, name, 0), log.Filters()
            pages = []
            for newest in (False, True):
                after = None
                while page := reader.page(everything, after, 7, newest):
                    pages, after = [*pages, page], page[-1].answer.position
            assert reader.answers(everything, pages[0][-1].answer.position, 7) == [
                each.answer for each in pages[1]
            ]
            asked = [f"{name}a-{at}" for at in (0, 9, "09", 10)]
            assert reader.arrived(asked) == reader.fetch(asked).keys() == set(asked[:2])
            assert reader.count(everything) == 31 and not reader.count(log.Filters(labelled=True))
            pages.append([reader.fetch(asked)[id] for id in asked[:2]])
            assert reader.latest(25) == [(e.id, True) for page in pages[5:9] for e in page][:25]
        return [
            (each.id[1:], each.row["x"], each.row["text"][2:], each.answer[3:], each[-4:])
            for page in pages
            for each in page
        ]

    for prefix, count in ("a", 10), ("b", 1), ("c", 20):
        append_batch(database, f"m{prefix}", count)
        append_batch(database, f"n{prefix}", count, "n", together=False)
    append_batch(database, "ma", 10)  # as after a commit that only seemed to fail
    assert read("m") == read("n")
    unpack(database, ["mc-5"])
    assert read("m") == read("n")


def test_erasing_from_batches_leaves_no_copy_and_a_full_log_drops_them_whole(database, holds):
    erased = []
    for turn in range(12):
        append(database, single := [f"s{turn}-{at}" for at in range(30)], time.time())
        erased += single + append_batch(database, f"b{turn}", 150)
    for turn in np.random.default_rng(0).permutation(12):
        unpack(database, [f"b{turn}-1"])
    append_batch(database, "old", 40), append_batch(database, "new", 5)
    with database.write("m") as run:
        assert outcomes.erase(run, "m", erased).predictions == len(erased)
    database.purge()
    assert not holds(b'["<s', b'"<b', b"><b", b"not in the slice") and holds(b"<old-39>")
    evicted = sum(append(database, [], 0, most_bytes=2000) for _ in range(3))
    database.purge()
    assert evicted == len(erased) + 40 and len(kept(database)) == 5 and not holds(b"<old-")


def test_forgetting_a_name_erases_its_log_and_what_was_still_queued(state, database, holds):
    queued_at = time.time()
    append(database, ["old"], queued_at)
    append_batch(database, "batch", 3)
    with closing(Store(state)) as store:
        assert upkeep.forget(store, "other") == (0, 0) and holds(b"<old>")
        assert upkeep.forget(store, "m") == (0, 4)
    append(database, ["queued"], queued_at)
    append(database, ["new"], time.time())
    assert kept(database) == ["new"] and not holds(b"<old>", b"<queued>", b"<batch-")


def test_what_was_answered_before_its_reference_was_erased_is_not_written(database):
    queued_at = time.time()
    with database.write("m") as run:
        add_tombstone(run, *reference_hashes(run, "m", ["ann"]))
    append(database, ["queued"], queued_at, reference="ann")
    append(database, ["bob's"], queued_at, reference="bob")
    append(database, ["back again"], time.time(), reference="ann")
    assert kept(database) == ["back again", "bob's"]


def test_predictions_expire_from_the_disk_unasked(state, database, holds, tmp_path):
    append(database, ["old"], time.time() - 100_000)
    append(database, ["new"], time.time())
    assert holds(b"<old>")
    settings = Settings(tmp_path, log_predictions=1)
    with database.read() as run:
        assert log.Log(run, "m", settings.log_start()).fetch(["old"]) == {}
    with closing(Store(state)) as store, closing(Writer(store, settings)):
        eventually(lambda: not holds(b"<old>"))
    assert kept(database) == ["new"]


def test_a_stuck_store_drops_and_counts_but_fails_no_prediction(models, tmp_path):
    keys = {"SOFTWOOD_READ_KEY": "read", "SOFTWOOD_TEACH_KEY": "teach"}
    flags = {"log_predictions": 1, "max_queue_seconds": 1}
    with Server(models, state=tmp_path / "state.db", env=keys, **flags) as server:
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
            body = {"rows": [ROW], "references": ["ann"]}
            assert http.post(f"{MODEL}/predict", json=body).json()["logged"] is False
        assert teach(server, ids[0]).is_success
        assert not http.get(f"{MODEL}/predictions?reference=ann").json()["predictions"]
        counts = dict(
            re.findall(r"softwood_(\w+)_predictions_total\S+ (\d+)", http.get("/metrics").text)
        )
        assert counts == {"logged": "7", "dropped": "5", "evicted": "0"}


def test_the_alert_rules_name_metrics_that_exist(example_server):
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"softwood_\w+", rule["expr"])}
    exposed = re.findall(r"^# TYPE (\w+)", example_server.client.get("/metrics").text, re.M)
    assert len(named) > 5 and not named.difference(exposed)
    tested = (ROOT / "tests/service/alerts.yaml").read_text()
    assert not [rule["alert"] for rule in group["rules"] if rule["alert"] not in tested]


def test_the_cron_job_is_valid():
    program = Path(sys.executable).with_name("kubernetes-validate")
    command = [program, "--strict", ROOT / "deploy/retrain.yaml"]
    assert "passed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
