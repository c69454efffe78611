"""`softwood.Client`, against a real server and through a proxy that loses replies."""

import base64
import socket
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import examples
from server import Server, eventually
from softwood import Client
from softwood.client import ServerError
from softwood.errors import DataError, DataWarning, SettingError, UnsupportedError

only_once = pytest.mark.parametrize("logging_server", ["sqlite"], indirect=True)


@pytest.fixture
def client(example_server):
    with Client(example_server.url) as client:
        yield client


@pytest.fixture
def proxy(logging_server):
    """Passes requests on, but drops the connection in place of the next `lose` replies."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = logging_server.client.request(
                self.command, self.path, content=body, timeout=300
            )
            server.paths.append(self.path)
            if server.lose:
                server.lose -= 1
                return
            self.send_response(reply.status_code)
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.lose, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def name_of(address):
    return address.rpartition("/")[2]


def test_it_takes_and_gives_what_a_loaded_model_does(client):
    frame = pd.read_csv(examples.FOLDER / "penguins.csv")[:20]
    numbers, pixels = (np.array(examples.rows(each, 3)) for each in ("diabetes", "digits"))
    ways = {
        "penguins": [
            *(frame, frame.convert_dtypes(), pl.from_pandas(frame), pa.Table.from_pandas(frame)),
            *(frame.to_dict("records"), dict(frame), [frame.iloc[3]], frame[:0]),
        ],
        "diabetes": [numbers, numbers.astype(np.float32), pd.DataFrame(numbers), list(numbers)],
        "digits": [pixels, [examples.png(8), base64.b64decode(examples.png(16))]],
    }
    for name, inputs in ways.items():
        model = examples.load(name)
        for rows in inputs:
            served, loaded = client.predict(name, rows), model.predict(rows)
            assert served.shape == loaded.shape and served.dtype.kind == loaded.dtype.kind
            assert served.tolist() == pytest.approx(loaded.tolist())
    model = examples.load("penguins")
    assert client.predict_proba("penguins/1", frame) == pytest.approx(
        model.predict_proba(frame), abs=1e-6
    )
    [served], [loaded] = (
        client.explain("penguins", frame[:1], top=1),
        model.explain(frame[:1], top=1),
    )
    assert served.keys() == loaded.keys() and served["prediction"] == loaded["prediction"]


def test_many_rows_go_in_several_requests_and_keep_their_numbers(client):
    frame = pd.read_csv(examples.FOLDER / "penguins.csv").sample(
        12_000, replace=True, random_state=0
    )
    frame.iloc[11_000, frame.columns.get_loc("island")] = "Mars"
    with pytest.warns(DataWarning, match="row 11,?001, column 'island'"):
        served = client.predict("penguins", frame)
    assert served.tolist() == examples.load("penguins").predict(frame).tolist()


def test_mistakes_are_told_in_words(client):
    with pytest.raises(ServerError, match="did you mean 'penguins'") as raised:
        client.predict("pengins", [])
    assert raised.value.status == 404
    with pytest.raises(ServerError, match="row 2"):
        client.predict("moons", [[0, 0], [0, "far"]])
    with pytest.raises(DataError, match="single row in a list"):
        client.predict("moons", {"x": 0, "y": 0})
    with pytest.raises(DataError, match="labels must have one for each of the 1 rows"):
        client.teach("moons", [[0, 0]], ["a", "b"])
    with pytest.raises(UnsupportedError):
        client.predict_proba("diabetes", [])
    with pytest.raises(SettingError, match="source is None"):
        client.delete_examples("moons", label="upper", source=None)
    with pytest.raises(SettingError, match="http://host"):
        Client("localhost:8000")
    with socket.socket() as deaf, pytest.raises(ServerError, match="no answer from"):
        deaf.bind(("127.0.0.1", 0))
        Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", retries=1).models()


@only_once
def test_a_lost_reply_teaches_once_and_later_reads_ask_for_that_revision(proxy, fresh):
    name, client = name_of(fresh("moons")), Client(proxy.url)
    proxy.lose = 2
    [result] = client.teach(name, np.array([[1.0, 1.0]]), pd.Series(["star"]))
    assert len(proxy.paths) == 3
    assert [each["id"] for each in client.examples(name)] == [result["id"]]
    assert client.predict(name, [[1, 1]]) == ["star"] and "min_revision=1" in proxy.paths[-1]

    proxy.lose = 1
    with pytest.raises(ServerError, match="no answer"):
        client.delete_examples(name, label="star")
    assert len(proxy.paths) == 6


@only_once
def test_it_pages_exports_and_repairs(logging_server, fresh, tmp_path):
    name, rows = name_of(fresh("moons")), examples.rows("moons", 25)
    with Client(logging_server.url) as client:
        ids = client.answer(name, rows)["ids"]
        client.feedback(name, ids[:20], ["upper"] * 20, source="ann")
        client.teach(name, [[0, 0]], ["star"], ids=["a/b c?"])
        with pytest.raises(ServerError):  # and the path is not shortened to that of all examples
            client.delete(name, ".")
        assert len(list(client.examples(name, limit=3, source="ann"))) == 20
        assert len(pd.read_csv(client.export(name, tmp_path))) == 21
        client.dismiss(name, ids[20])
        client.erase(name, ids[21])
        assert {each["id"] for each in client.review(name)} == set(ids[22:])
        assert client.logged(name, ids[20])["dismissed"] and client.drift(name)["rows"] == 24
        audited = sum(client.logged(name, id)["audit"] for id in ids[:20])
        assert client.accuracy(name)["labelled"] == audited

        assert "sun" in client.rename(name, {"star": "sun"})["classes"]
        assert client.retire(name, ["sun"])["retired"] == ["sun"]
        assert "star" in client.restore(name, ["star", "sun"])["classes"]
        client.delete(name, "a/b c?")
        since = datetime.now(UTC) - timedelta(hours=1)
        assert client.delete_examples(name, since=since, dry_run=True) == 20
        assert client.delete_examples(name, source="ann") == 20
        assert client.describe(name)["examples"] == 0


def test_it_warns_and_carries_on_when_the_store_is_restored_from_a_backup(tmp_path):
    examples.publish(tmp_path / "models", "moons")
    state, backup = tmp_path / "state.db", tmp_path / "backup.db"

    def copy(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    with Server(tmp_path / "models", state=state) as server:
        reader, teacher = Client(server.url), Client(server.url)
        teacher.teach("moons", [[0, 0]], ["kept"])
        copy(state, backup)
        for at, client in enumerate([reader, teacher]):
            client.teach("moons", [[1, at]], ["lost"])
        copy(backup, state)
        eventually(lambda: Client(server.url).describe("moons")["revision"] == 1)

        with pytest.warns(RuntimeWarning, match="gone back from revision 2"):
            assert reader.predict("moons", [[0, 0]]) == ["kept"]
        assert reader.predict("moons", [[1, 0]]) != ["lost"]
        with pytest.warns(RuntimeWarning, match="gone back from revision 3"):
            teacher.teach("moons", [[2, 2]], ["new"])
        assert teacher.predict("moons", [[2, 2]]) == ["new"]
        with pytest.raises(ServerError, match="below min_revision 9"):
            reader.get("moons", "", min_revision=9)
