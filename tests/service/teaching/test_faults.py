"""What real servers do when processes die, disks fill up and replicas race."""

import random
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import examples
from crashes import Customers, Ledger, check_all, kill_round, outcome_round
from examples import publish
from pupils import Pupil, deploy
from server import Server, eventually
from softwood_service.teaching.erasing import delete_one

LEFT = {"x": 0.1, "y": 0.4, "colour": "red"}


@pytest.fixture
def models(tmp_path, bundles):
    bundles["sides"].save(tmp_path / "models" / "sides")
    return tmp_path / "models"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def state(request, tmp_path_factory):
    if request.param == "sqlite":
        return str(tmp_path_factory.mktemp("state") / "examples.db")
    return request.getfixturevalue("cluster").new_store()


@pytest.fixture(scope="module")
def servers(state, tmp_path_factory):
    flags = {"state": state, "log_predictions": 1, "ready": False}
    with (
        Server(tmp_path_factory.mktemp("one"), **flags) as one,
        Server(tmp_path_factory.mktemp("two"), **flags) as two,
    ):
        yield one, two


@pytest.fixture
def pair(servers):
    """Two running replicas on one store, each with a models folder of its own."""
    return [each if each.process.poll() is None else each.start() for each in servers]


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


def test_kill_9_loses_no_answered_batch_and_leaves_no_half_of_one(pair):
    server, ledger = pair[0], Ledger()
    publish(server.models, "moons")
    pupil = Pupil(server, "moons").wait_for(1)
    for seed in range(2):
        kill_round(server, "moons", seed, ledger)
    check_all(server, "moons", ledger)
    assert ledger.examples
    pupil.remove()


def store_up(pupil):
    metrics = pupil.server.client.get("/metrics").text
    return int(metrics.partition(f'softwood_store_up{{model="{pupil.name}"}} ')[2][0])


def test_kill_9_loses_no_answered_outcome_and_brings_back_nothing_erased(pair):
    server = pair[0]
    examples.load("moons").save(server.models / "customers")
    pupil = Pupil(server, "customers").wait_for(1)
    outcome_round(server, "customers", 0, known := Customers())
    assert known.outcomes
    pupil.remove()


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
            eventually(lambda: store_up(pupil) == 0)
            pupil.delete("before", status=503)
            assert pupil.predict(LEFT) == ["up"]
            assert pupil.explain(LEFT)["nearest"][0]["example"]["id"] == "before"
            assert pupil.standing() == standing
    finally:
        end()
    eventually(lambda: pupil.server.client.get(f"{pupil.path}/examples").status_code == 200)
    assert pupil.ids() == ["before"]
    assert pupil.teach(*batch)["revision"] == 2
    eventually(lambda: store_up(pupil) == 1)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_or_a_removed_or_damaged_file_stops_teaching_and_says_why(
    models, tmp_path, replicate
):
    with Server(models, state=tmp_path / "db", ready=False) as server:
        usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)

        def fill():
            # Room for one more page, so that a write fails part of the way through.
            size = (tmp_path / "db-wal").stat().st_size + 5000
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size, usual[1]))

        def free():
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)

        check_outage(pupil := Pupil(server, "sides").wait_for(1), fill, free)

        file, away = tmp_path / "db", tmp_path / "away"
        pupil.teach({"id": "a", "row": LEFT, "label": "upward"})
        file.rename(away)
        assert "db was removed" in pupil.teach(lesson("b"), status=503)["error"]
        assert pupil.predict(LEFT) == ["upward"]
        away.rename(file)
        pupil.teach(lesson("b"))
        standing = pupil.standing()
        server.kill()
        restarted = replicate(file, name="sides")
        assert (restarted.latest.revision, restarted.latest.model.digest) == standing
        restarted.store.close()

        file.write_bytes(file.read_bytes().replace(b"upward", b"upwarx"))
        server.start()
        assert "damaged (--state): the examples of 'sides'" in refused(pupil)


def test_postgresql_stopped_stops_teaching_and_nothing_else(models, cluster):
    with Server(models, state=cluster.new_store(), ready=False) as server:

        def stop():
            cluster.stop()
            down = 'softwood_store_up{model="sides"} 0'
            eventually(lambda: down in server.client.get("/metrics").text)

        check_outage(pupil := Pupil(server, "sides").wait_for(1), stop, cluster.start)

        # Started without its store, a model must not answer from the untaught bundle.
        standing = pupil.standing()
        server.kill()
        cluster.stop()
        try:
            server.start()
            assert "example store is unavailable" in refused(pupil)
            assert server.client.get("/readyz").status_code == 503
            cluster.start()
            assert pupil.wait_for(1).standing() == standing
        finally:
            cluster.start()


def test_replicas_taught_at_once_agree_and_survive_a_deploy_and_a_rollback(pair, bundles):
    for server in pair:
        bundles["sides"].save(server.models / "sides")
    one, two = pair
    replicas = [Pupil(server, "sides").wait_for(1) for server in pair]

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
            deploy(bundles["swapped"], one.models / "sides")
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
    shutil.copytree(one.models / "sides" / "2", two.models / "sides" / "2")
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
    for pupil in replicas:
        pupil.remove()


def test_replicas_share_the_log_and_it_outlasts_them(pair, bundles, replicate, state, holds):
    for server in pair:
        bundles["sides"].save(server.models / "logged")
    one, other = (Pupil(server, "logged").wait_for(1) for server in pair)

    def logged(pupil, note=""):
        return pupil.send("POST", "/predict", json={"rows": [LEFT | {"note": note}]}).json()["ids"][
            0
        ]

    other.teach({"id": "lesson", "prediction": logged(one, "canary-taught"), "label": "up"})
    one.send("DELETE", f"/predictions/{logged(other, 'canary-erased')}")
    assert holds(b"canary-taught") and not holds(b"canary-erased")
    last = logged(one)
    assert one.server.stop() == 0
    other.send("GET", f"/predictions/{last}")
    # Deleting an example erases its logged row even in a process that does not log.
    delete_one(replicate(state, name="logged"), "lesson")
    assert not holds(b"canary-taught")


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
