"""What real servers do when processes die, disks fill up and replicas race."""

import random
import resource
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from crashes import Ledger, check_all, kill_round
from pupils import Pupil
from server import Server, eventually

LEFT = {"x": 0.1, "y": 0.4, "colour": "red"}


@pytest.fixture
def models(tmp_path, bundles):
    bundles["sides"].save(tmp_path / "models" / "sides")
    return tmp_path / "models"


def lesson(id, generator=random):
    row = {"x": generator.random(), "y": generator.random(), "colour": "red"}
    return {"id": id, "row": row, "label": generator.choice(["left", "right", "up"])}


def own_class(id):
    """A lesson that a version knows exactly if it has the class of that name."""
    return lesson(id, random.Random(id)) | {"label": id}


def refused(pupil):
    """Why a model answers 503 to everything."""
    eventually(lambda: "still loading" not in pupil.send("GET", status=503).text, 180)
    pupil.teach(lesson("refused"), status=503)
    return pupil.send("POST", "/predict", 503, json={"rows": [LEFT]}).json()["error"]


def test_kill_9_loses_no_answered_batch_and_leaves_no_half_of_one(state, bundles, tmp_path):
    bundles["halves"].save(tmp_path / "models" / "halves")
    ledger = Ledger()
    with Server(tmp_path / "models", state=state) as server:
        for seed in range(2):
            kill_round(server, "halves", seed, ledger)
        check_all(server, "halves", ledger)
    assert ledger.examples


def check_outage(pupil, begin, end):
    pupil.teach({"id": "before", "row": LEFT, "label": "up"})
    standing = pupil.standing()
    batch = [lesson(str(n), random.Random(n)) for n in range(300)]
    begin()
    try:
        for _ in range(2):
            reply = pupil.send("POST", "/examples", 503, json={"examples": batch})
            assert "example store is unavailable" in reply.json()["error"]
            assert "retry-after" in reply.headers
            pupil.delete("before", status=503)
            assert pupil.predict(LEFT) == ["up"]
            assert pupil.explain(LEFT)["nearest"][0]["example"]["id"] == "before"
            assert pupil.standing() == standing
    finally:
        end()
    eventually(lambda: pupil.server.client.get(f"{pupil.path}/examples").status_code == 200)
    assert pupil.ids() == ["before"]
    assert pupil.teach(*batch)["revision"] == 2
    standing = pupil.standing()
    pupil.server.kill()
    pupil.server.start()
    assert pupil.standing() == standing


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_stops_teaching_and_nothing_else(models, tmp_path):
    with Server(models, state=tmp_path / "db") as server:
        usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)

        def fill():
            # Room for one more page, so that a write fails part of the way through.
            size = (tmp_path / "db-wal").stat().st_size + 5000
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, usual[1]))

        def free():
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)

        check_outage(Pupil(server, "sides"), fill, free)


def test_a_removed_or_damaged_file_stops_teaching_and_says_why(models, tmp_path):
    file, away = tmp_path / "db", tmp_path / "away"
    with Server(models, state=file, ready=False) as server:
        pupil = Pupil(server, "sides").wait_for(1)
        pupil.teach({"id": "a", "row": LEFT, "label": "upward"})
        file.rename(away)
        assert "db was removed" in pupil.teach(lesson("b"), status=503)["error"]
        assert pupil.predict(LEFT) == ["upward"]
        away.rename(file)
        pupil.teach(lesson("b"))
        server.stop()

        file.write_bytes(file.read_bytes().replace(b"upward", b"upwarx"))
        server.start()
        assert "damaged (--state): the examples of 'sides'" in refused(pupil)


def test_postgresql_stopped_stops_teaching_and_nothing_else(models, cluster):
    with Server(models, state=cluster.new_store()) as server:

        def stop():
            cluster.stop()
            down = 'softwood_store_up{model="sides"} 0'
            eventually(lambda: down in server.client.get("/metrics").text)

        check_outage(Pupil(server, "sides"), stop, cluster.start)

        # Started without its store, a model must not answer from the untaught bundle.
        server.kill()
        cluster.stop()
        try:
            with Server(models, state=server.flags["state"], ready=False) as blind:
                pupil = Pupil(blind, "sides")
                assert "example store is unavailable" in refused(pupil)
                assert blind.client.get("/readyz").status_code == 503
                cluster.start()
                assert pupil.wait_for(1).describe()["revision"] == 2
        finally:
            cluster.start()


def test_replicas_taught_at_once_agree_and_survive_a_deploy_and_a_rollback(
    state, models, bundles, tmp_path
):
    shutil.copytree(models, tmp_path / "other")
    with Server(models, state=state) as one, Server(tmp_path / "other", state=state) as two:
        replicas = [Pupil(one, "sides"), Pupil(two, "sides")]

        def work(seed):
            generator, live, revisions = random.Random(seed), [], []
            for step in range(25):
                pupil = generator.choice(replicas)
                if live and generator.random() < 0.3:
                    reply = pupil.delete(live.pop(generator.randrange(len(live))))
                else:
                    ids = [f"{seed}-{step}-{n}" for n in range(generator.choice([1, 10]))]
                    reply = pupil.teach(*(lesson(id, generator) for id in ids))
                    live += ids
                revisions.append(reply["revision"])
            return live, revisions

        with ThreadPoolExecutor(4) as pool:
            lives, revisions = zip(*pool.map(work, range(4)), strict=True)
        assert sorted(each for some in revisions for each in some) == list(range(1, 101))
        # No `min_revision` here: an idle replica must get there by itself.
        eventually(lambda: replicas[0].standing() == replicas[1].standing())
        assert replicas[0].standing()[0] == 100
        assert sorted(replicas[1].ids()) == sorted(id for live in lives for id in live)

        # One replica gets the new version while it is being taught.
        classes, swapped = [], threading.Event()

        def keep_teaching():
            while not swapped.is_set() or len(classes) < 10:
                classes.append(f"class{len(classes)}")
                replicas[len(classes) % 2].teach(own_class(classes[-1]))

        with ThreadPoolExecutor(1) as pool:
            teaching = pool.submit(keep_teaching)
            try:
                bundles["swapped"].save(models / "sides")
                replicas[0].wait_for(2)
            finally:
                swapped.set()
            teaching.result()

        def all_know_everything(versions):
            for pupil in replicas:
                classes.append(f"class{len(classes)}")
                revision = pupil.teach(own_class(classes[-1]))["revision"]
            for pupil, version in zip(replicas, versions, strict=True):
                description = pupil.describe(min_revision=revision)
                assert (description["version"], description["classes"][3:]) == (version, classes)
                assert pupil.predict(own_class(classes[-1])["row"]) == [classes[-1]]
            if versions[0] == versions[1]:
                assert replicas[0].standing() == replicas[1].standing()

        all_know_everything([2, 1])
        shutil.copytree(models / "sides" / "2", tmp_path / "other" / "sides" / "2")
        replicas[1].wait_for(2)
        replicas[1].delete(classes.pop(0))
        classes.append("late")
        replicas[0].teach(own_class("late"))
        classes.append("later")
        replicas[1].teach(own_class("later"))
        all_know_everything([2, 2])
        for pupil in replicas:
            shutil.rmtree(pupil.server.models / "sides" / "2")
            pupil.wait_for(1)
        all_know_everything([1, 1])


def test_workers_read_each_others_writes_at_once_and_hide_rows_from_readers(models):
    env = {"SOFTWOOD_READ_KEY": "reader", "SOFTWOOD_TEACH_KEY": "teacher"}
    with (
        Server(models, workers=2, env=env) as server,
        # A new connection for each request, so that they land on both workers.
        httpx.Client(
            base_url=server.url, limits=httpx.Limits(max_keepalive_connections=0)
        ) as fresh,
    ):
        server.client.close()
        server.client = fresh
        fresh.headers["Authorization"] = "Bearer teacher"
        pupil = Pupil(server, "sides")
        for n in range(15):
            pupil.teach({"id": str(n), "row": LEFT, "label": f"label{n}"})
            assert [pupil.predict(LEFT) for _ in range(3)] == [[f"label{n}"]] * 3
        pupil.delete("14")
        assert [pupil.predict(LEFT) for _ in range(6)] == [["label13"]] * 6
        assert pupil.explain(LEFT)["nearest"][0]["example"] == {"id": "13", "row": LEFT}

        fresh.headers["Authorization"] = "Bearer reader"
        assert pupil.explain(LEFT)["nearest"][0]["example"] == {"id": "13"}
        for suffix in ["/examples", "/examples/export"]:
            pupil.send("GET", suffix, 403)
        pupil.teach(lesson("no"), status=403)
        pupil.delete("13", status=403)


def test_a_store_for_another_purpose_or_of_a_newer_schema_is_refused(state, models, bundles):
    def set_version(version):
        connect = (
            sqlite3.connect if Path(state).is_file() else pytest.importorskip("psycopg").connect
        )
        with closing(connect(state)) as connection:
            connection.execute(f"UPDATE softwood_schema SET version = {version}")
            connection.commit()

    with Server(models, state=state, ready=False) as server:
        pupil = Pupil(server, "sides").wait_for(1)
        pupil.teach({"id": "a", "row": LEFT, "label": "up"})
        standing = pupil.standing()
        for version, (kind, purpose) in enumerate(
            [("sums", 'regression of ["sum"]'), ("halves", 'classification of ["half"]')], start=2
        ):
            bundles[kind].save(models / "sides")
            eventually(lambda version=version: str(version) in pupil.describe()["errors"])
            assert f"this version does {purpose}" in refused(Pupil(server, "sides", version))
        assert pupil.predict(LEFT) == ["up"]
        for version in "23":
            shutil.rmtree(models / "sides" / version)

        set_version(99)
        assert "schema version 99" in pupil.teach(lesson("b"), status=503)["error"]
        server.kill()
        server.start()
        assert "schema version 99" in refused(pupil)
        set_version(3)
        assert (pupil.wait_for(1).standing(), pupil.ids()) == (standing, ["a"])
