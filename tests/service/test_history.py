"""The history says who changed a model or read its rows, and holds no row."""

import fcntl
import socket
from contextlib import closing
from pathlib import Path

import pytest

import examples
from pupils import Pupil
from server import Server, eventually
from softwood_service.store import history, upkeep
from softwood_service.store.history import History
from softwood_service.store.store import Store

KEYS = {"SOFTWOOD_API_KEY": "operator", "SOFTWOOD_TEACH_KEY": "teacher", "SOFTWOOD_READ_KEY": "r"}
ROW = {"x": 0.314159, "y": 0.5, "note": "private-cell"}


def events(server, **query):
    headers = {"Authorization": "Bearer operator"}
    return server.client.get("/v1/history", params=query, headers=headers).json()


def brief(server, **query):
    return [(each["action"], each["count"]) for each in events(server, **query)["events"]]


@pytest.fixture
def models(tmp_path):
    return examples.publish(tmp_path / "models", "moons").parents[1]


def test_changes_and_reads_of_rows_outlive_a_crash_and_hold_no_row(models, state):
    with Server(models, env=KEYS, state=state, log_predictions=1) as server:
        server.client.headers["Authorization"] = "Bearer teacher"
        moons = Pupil(server, "moons")
        lessons = [{"id": id, "row": ROW, "label": "new", "source": "desk"} for id in "abc"]
        for _ in range(2):
            moons.teach(*lessons)
        moons.send("GET", "/examples/export")
        moons.examples(search="private-cell")
        moons.change_classes(rename={"new": "newer"})
        moons.delete("a")
        # None of these changes anything or shows a stored row.
        moons.predict(ROW)
        moons.send("GET", "/samples", headers={"Authorization": "Bearer r"})
        moons.delete("absent", status=404)
        moons.delete_matching(source="desk", dry_run=True)
        moons.delete_matching(source="desk", expect=7, status=409)
        moons.delete_matching(source="desk", search="0.314159")
        operator = {"Authorization": "Bearer operator"}
        server.client.post("/v2/repository/models/moons/unload", headers=operator)
        server.kill()
        server.start()

        assert brief(server) == [
            *[("teach", 3), ("export", 3), ("list", 3), ("rename", 1)],
            *[("delete", 1), ("delete", 2), ("unload", 1)],
        ]
        *_, one, bulk, unload = listed = events(server, model="moons")["events"]
        assert (one["id"], bulk["filters"]) == ("a", {"search": None, "source": "desk"})
        assert (bulk["key"], unload["key"]) == ("SOFTWOOD_TEACH_KEY", "SOFTWOOD_API_KEY")
        assert "private-cell" not in str(listed) and "0.314159" not in str(listed)
        logged = [line for line in server.logs() if line["message"] == "history"]
        assert ("delete", 2) in [(line["action"], line["count"]) for line in logged]

        page = events(server, limit=5)
        assert page["events"] + events(server, since=page["next"])["events"] == listed
        assert brief(server, key="SOFTWOOD_API_KEY") == brief(server, action="unload")
        assert brief(server, model="other") == []

        with closing(Store(state)) as store:
            upkeep.forget(store, "moons")
        assert [(each["model"], each["action"]) for each in events(server)["events"]] == [
            (None, "forget")
        ]


def test_neither_hanging_up_nor_a_busy_store_keeps_an_action_out(models):
    with Server(models) as server:
        moons = Pupil(server, "moons")
        moons.send("GET", "/samples")
        assert not server.flags["state"].exists()
        moons.teach({"id": "a", "row": ROW, "label": "new"})
        with Path(f"{server.flags['state']}-lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with socket.create_connection(("127.0.0.1", server.port)) as leaving:
                leaving.sendall(b"DELETE /v1/models/moons/examples/a HTTP/1.1\r\n")
                leaving.sendall(b"Host: localhost\r\n\r\n")
                moons.send("GET", "/samples", params={"limit": 2})
            moons.describe()
        eventually(lambda: sorted(brief(server)) == [("delete", 1), ("samples", 2), ("teach", 1)])


def test_a_key_cannot_push_out_other_events_than_its_own_of_that_action(state):
    done = [("a", "delete"), ("b", "teach"), *[("a", "teach")] * 9]
    with closing(Store(state)) as store:
        for count, (key, action) in enumerate(done):
            with store.transaction(history.LOCK) as run:
                history.add(run, [history.event(key, "m", action, count)])
        list(upkeep.trim_history(store, 3))
        assert [each["count"] for each in History(store).read({}, None, 99)] == [0, 1, 8, 9, 10]
