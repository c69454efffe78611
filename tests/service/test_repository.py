"""Versions coming and going under a server with two workers."""

import errno
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import examples
from examples import publish, refusal
from server import Server, eventually
from softwood.bundle import Bundle
from softwood.versions import STAGED, promote
from softwood_service.repository import ModelsFolder, list_models

BODY = {"rows": examples.rows("diabetes", 1)}


def connected(server):
    """A client that keeps its connection, and so its worker, however long a test takes."""
    limits = httpx.Limits(keepalive_expiry=None)
    return httpx.Client(base_url=server.url, timeout=300, limits=limits, trust_env=False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("repository")
    publish(models, "steady", like="diabetes")
    with Server(models, workers=2, poll_seconds=0.05, max_queue_seconds=300) as running:
        running.client.close()
        running.client = connected(running)
        yield running


@pytest.fixture(scope="module")
def workers(server):
    """A client for each worker. A request id starts with a word that is its worker's own."""
    found = {}

    def both():
        client = connected(server)
        word = client.get("/healthz").headers["x-request-id"].split("-")[0]
        if found.setdefault(word, client) is not client:
            client.close()
        return len(found) == 2

    eventually(both)
    yield list(found.values())
    for client in found.values():
        client.close()


def predict(client, name):
    return client.post(f"/v1/models/{name}/predict", json=BODY)


def wait_for(workers, name, version):
    eventually(
        lambda: all(predict(each, name).json().get("version") == version for each in workers)
    )


def index(server, name):
    listed = server.client.post("/v2/repository/index").json()
    return {int(each["version"]): each for each in listed if each["name"] == name}


def damage(version):
    (version / "model.onnx").write_bytes(b"not a graph")


def samples(server, metric, **labels):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    found = [each for family in families for each in family.samples if each.name == metric]
    return [each.value for each in found if labels.items() <= each.labels.items()]


@contextmanager
def no_request_fails(workers, name):
    done = threading.Event()

    def keep_asking(client):
        statuses = {predict(client, name).status_code}
        while not done.is_set():
            statuses.add(predict(client, name).status_code)
        return statuses

    with ThreadPoolExecutor() as pool:
        asking = pool.map(keep_asking, workers)
        try:
            yield
        finally:
            done.set()
        assert list(asking) == [{200}, {200}]


def test_swaps_and_a_rollback_fail_no_request(server, workers):
    publish(server.models, "swapped", like="diabetes")
    wait_for(workers, "swapped", 1)
    with no_request_fails(workers, "swapped"):
        for version in (2, 3, 10):
            newest = publish(server.models, "swapped", version, like="diabetes")
            wait_for(workers, "swapped", version)
        shutil.rmtree(newest)
        wait_for(workers, "swapped", 3)

    assert predict(server.client, "swapped/versions/1").json()["version"] == 1
    assert "it has 1, 2, 3" in refusal(predict(server.client, "swapped/versions/10"), 404)


def stage(models, name, version):
    draft = publish(models / ".drafts", name, version, like="diabetes")
    (draft / STAGED).touch()
    (models / name).mkdir(exist_ok=True)
    return draft.rename(models / name / str(version))


def test_a_staged_version_answers_only_by_number_until_it_is_promoted(server, workers):
    first = publish(server.models, "staged", like="diabetes")
    wait_for(workers, "staged", 1)
    with no_request_fails(workers, "staged"):
        second = stage(server.models, "staged", 2)
        wait_for(workers, "staged/versions/2", 2)
        assert [predict(each, "staged").json()["version"] for each in workers] == [1, 1]
        promote(second)
        wait_for(workers, "staged", 2)
        assert promote(first) == [2]
        wait_for(workers, "staged", 1)
    assert predict(server.client, "staged/versions/2").json()["version"] == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_staged_version_never_serves_while_its_files_arrive(server, workers, tmp_path, seed):
    name = f"copied{seed}"
    bundle = Bundle.read(publish(server.models, name, like="diabetes"))
    wait_for(workers, name, 1)
    files = sorted(bundle.save(tmp_path / name, staged=True).iterdir())
    (arriving := server.models / name / "2").mkdir()
    for file in files[seed:] + files[:seed]:
        shutil.copy(file, arriving)
        server.client.post(f"/v2/repository/models/{name}/load")  # Every worker looks.
        assert [predict(each, name).json()["version"] for each in workers] == [1, 1]
    promote(arriving)
    wait_for(workers, name, 2)


def test_a_model_with_only_staged_versions_says_how_to_reach_them(server, workers):
    stage(server.models, "waiting", 1)
    wait_for(workers, "waiting/versions/1", 1)
    assert "only staged versions" in refusal(predict(server.client, "waiting"), 404)
    shutil.rmtree(server.models / "waiting")
    eventually(lambda: all("no model" in predict(each, "waiting").text for each in workers))


def test_a_damaged_version_is_reported_and_the_old_one_serves_until_it_is_mended(server, workers):
    good = publish(server.models, "mended", like="diabetes")
    wait_for(workers, "mended", 1)
    with no_request_fails(workers, "mended"):
        damage(draft := shutil.copytree(good, good.with_name(".draft")))
        broken = draft.rename(good.with_name("2"))
        eventually(
            lambda: "model.onnx is damaged" in index(server, "mended").get(2, {}).get("reason", "")
        )

        assert [each["state"] for each in index(server, "mended").values()] == [
            "READY",
            "UNAVAILABLE",
        ]
        described = server.client.get("/v1/models/mended").json()
        assert described["version"] == 1 and "damaged" in described["errors"]["2"]
        assert "damaged" in refusal(predict(server.client, "mended/versions/2"), 503)
        assert "damaged" in refusal(server.client.post("/v2/repository/models/mended/load"), 400)
        eventually(lambda: any("damaged" in line.get("reason", "") for line in server.logs()))

        shutil.copy(good / "model.onnx", broken)
        wait_for(workers, "mended", 2)


def test_one_broken_model_does_not_stop_the_others(server):
    (server.models / "broken/1").mkdir(parents=True)
    eventually(lambda: index(server, "broken"))

    assert "manifest.json" in refusal(predict(server.client, "broken"), 503)
    assert "broken" in server.client.get("/v1/models").json()["unavailable"]
    assert predict(server.client, "steady").is_success and server.client.get("/readyz").is_success
    assert server.client.get("/v2/health/ready").json()["ready"] is False
    ready = server.client.post("/v2/repository/index", json={"ready": True}).json()
    assert {"steady", "broken"} & {each["name"] for each in ready} == {"steady"}
    shutil.rmtree(server.models / "broken")
    eventually(lambda: server.client.get("/v2/health/ready").is_success)


def test_models_outlast_a_folder_that_cannot_be_read(server, workers):
    away = server.models.rename(server.models.with_name("away"))
    with no_request_fails(workers, "steady"):
        eventually(lambda: server.log_text().count("cannot list the models folder") == 2)
        away.rename(server.models)
    assert server.client.get("/v1/models/steady").json()["errors"] == {}


def test_every_worker_has_obeyed_when_load_or_unload_is_answered(server, workers):
    publish(server.models, "ordered", like="diabetes")
    for verb, status in [("load", 200), ("unload", 404), ("load", 200), ("unload", 404)]:
        assert workers[0].post(f"/v2/repository/models/ordered/{verb}").status_code == 200
        assert [predict(each, "ordered").status_code for each in workers] == [status, status]


def test_metrics_add_up_across_workers(server, workers):
    publish(server.models, "counted", 4, like="diabetes")
    workers[0].post("/v2/repository/models/counted/load")
    for client in [*workers, *workers, workers[0]]:
        predict(client, "counted")
    workers[1].post("/v1/models/counted/predict", content="{")

    def of_model(metric, **labels):
        return samples(server, f"softwood_{metric}", model="counted", **labels)

    eventually(lambda: sum(of_model("request_duration_seconds_count")) == 7)  # with the load
    assert of_model("requests_total", status="200", route="/v1/models/{name}/predict") == [5]
    assert sum(of_model("requests_total", status="400")) == 1
    assert of_model("batch_rows_sum") == of_model("batch_requests_sum") == [5]
    assert of_model("nodes") == [examples.load("diabetes").nodes]
    assert (of_model("version"), of_model("revision")) == ([4], [0])
    assert samples(server, "softwood_queue_depth") == [0]


def worker_processes(server):
    children = psutil.Process(server.pid).children()
    return [each for each in children if "spawn_main" in " ".join(each.cmdline())]


def test_a_killed_worker_is_replaced_and_its_gauges_go(server):
    def serving():
        lines = [line for line in server.logs() if line["message"] == "serving"]
        return [line for line in lines if line["model"] == "steady"]

    eventually(lambda: len(serving()) == 2)
    worker_processes(server)[0].kill()
    eventually(lambda: len(serving()) == 3)

    server.client.close()
    server.client = connected(server)
    publish(server.models, "steady", 2, like="diabetes")
    eventually(lambda: samples(server, "softwood_version", model="steady") == [2])


def test_a_passing_fault_of_the_file_system_unloads_no_model(tmp_path, monkeypatch):
    root, now = tmp_path / "models", [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    whole = {name: {1: publish(root, name)} for name in ("moons", "digits")}
    folder = ModelsFolder(root)

    def after(seconds):
        folder.listing(whole)
        now[0] += seconds
        return folder.listing(whole)

    def stale(path):
        raise OSError(errno.ESTALE, "Stale file handle")

    assert after(0) == whole
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", stale)
        assert after(3600) == whole

    away = root.rename(tmp_path / "away")
    root.mkdir()  # As a mount point is when its mount has gone.
    assert after(3600) == whole
    away.replace(root)

    (root / "moons").rename(away)
    assert after(1) == whole
    (root / "moons").symlink_to(tmp_path / "unmounted")
    assert after(3600) == whole
    (root / "moons").unlink()
    assert after(10).keys() == {"digits"}


def test_a_single_models_folder_is_served_as_that_model(tmp_path):
    version = publish(tmp_path, "moons")
    for stray in ("notes.txt", "moons/README"):
        (tmp_path / stray).touch()
    assert list_models(tmp_path) == list_models(tmp_path / "moons") == {"moons": {1: version}}


def test_a_stray_version_among_the_models_hides_none_of_them(tmp_path):
    version = publish(tmp_path, "moons")
    stray = shutil.copytree(version, tmp_path / "1")
    assert list_models(tmp_path) == {"moons": {1: version}, tmp_path.name: {1: stray}}
