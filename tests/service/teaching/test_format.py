"""A store that an earlier release wrote can still be read, taught and erased."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pupils import Pupil, teach
from server import Server
from softwood_service.teaching import examples as listing
from softwood_service.teaching.erasing import delete_one
from softwood_service.teaching.examples import Filters


def restore(state, script):
    if state.startswith("postgresql://"):
        with pytest.importorskip("psycopg").connect(state) as connection:
            connection.execute(script.replace("X'", "'\\x"))
    else:
        Path(state).parent.mkdir()
        with closing(sqlite3.connect(state)) as connection:
            connection.executescript(script)


def listed(replica, after=None):
    examples = listing.page(replica, Filters(), 10, after)["examples"]
    return [(each["id"], each["label"], each["source"], each["predicted"]) for each in examples]


@pytest.mark.parametrize(("version", "revision", "label"), [(1, 4, "up"), (2, 7, "north")])
def test_a_store_of_each_schema_opens_whole(state, replicate, holds, version, revision, label):
    restore(state, Path(__file__).with_name(f"schema_{version}.sql").read_text(encoding="utf-8"))
    replica = replicate(state, "swapped", "sides")
    taught, row = replica.latest, {"x": 0.1, "y": 0.8, "colour": "red"}
    assert (taught.revision, taught.model.classes) == (revision, ("left", "right", label))
    assert taught.model.predict([row]).tolist() == [label]
    assert taught.ledger.positions == {"a": 0, "b": 1, "c": 2, "5f3c9a0d1e2b4c6d7e8f9a0b": -1}
    assert listed(replica) == [("a", label, "desk", "left"), ("c", "right", None, "right")]
    assert listed(replica, after="b") == listed(replica)[1:]

    retry = teach(replica, {"id": "a", "row": row, "label": "up"})
    assert retry["results"] == [{"id": "a", "predicted": "left", "inserted": True}]
    assert holds("grün".encode())
    assert delete_one(replica, "c")["revision"] == revision + 1
    assert not holds("grün".encode())
    assert replicate(state, "swapped", "sides").latest.model.digest == replica.latest.model.digest


def test_a_store_of_schema_2_keeps_its_lessons_and_its_prediction_log(state, holds):
    restore(state, Path(__file__).with_name("schema_2_with_log.sql").read_text(encoding="utf-8"))
    models = Path(__file__).parents[2] / "released/0.1.0/models"
    wrong, right, dismissed, erased, waiting = (f"p1a2d7372d97fe61b8710-{at}" for at in range(5))
    with Server(models, state=state, log_predictions=100_000) as server:
        moons = Pupil(server, "moons")
        assert (moons.describe()["revision"], moons.ids()) == (4, ["star", "wrong", "right"])
        assert moons.send("GET", "/accuracy").json()["labelled"] == 0  # Lessons measure nothing.
        assert [each["id"] for each in moons.send("GET", "/review").json()["predictions"]] == [
            waiting
        ]
        assert moons.send("GET", f"/predictions/{wrong}").json()["prediction"] == "upper"
        assert moons.send("GET", f"/predictions/{dismissed}").json()["dismissed"]
        moons.send("GET", f"/predictions/{erased}", 404)
        assert moons.predict([2.5, 1.5], [0, 1], [1, -0.5]) == ["sun", "lower", "lower"]

        outcomes = [{"prediction": id, "label": "lower"} for id in (wrong, right)]
        moons.send("POST", "/outcomes", json={"outcomes": outcomes})
        assert moons.send("GET", "/quality").json()["overall"]["accuracy"] == 0.5

        moons.teach({"prediction": waiting, "label": "upper"})
        assert holds("grün".encode())
        moons.delete("right")
        moons.send("GET", f"/predictions/{right}", 404)
        assert not holds("grün".encode())


def test_the_first_release_can_still_tell_that_a_store_is_too_new(replicate, tmp_path):
    teach(replicate(tmp_path / "db"), {"row": [0, 0, "red"], "label": "up"})
    its_first_query = (
        "SELECT version, task, targets, revision, blocks, deletions"
        " FROM softwood_schema LEFT JOIN softwood_models ON name = 'model'"
    )
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute(its_first_query).fetchone()[0] > 1
