"""Arrow, Parquet and CSV, as bodies and as replies."""

import base64
import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import examples
import softwood
from examples import refusal
from server import Server, eventually
from ways_in import KINDS

ARROW, PARQUET = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"
PENGUINS = pd.read_csv(examples.FOLDER / "penguins.csv")
READERS = {
    ARROW: lambda content: pa.ipc.open_stream(content).read_pandas(),
    PARQUET: lambda content: pd.read_parquet(io.BytesIO(content)),
    "text/csv": lambda content: pd.read_csv(io.BytesIO(content)),
}


def packed(table, kind=ARROW, compression=None):
    table, file = pa.table(table), io.BytesIO()
    if kind == PARQUET:
        pq.write_table(table, file, compression=compression, store_schema=False)
    else:
        options = pa.ipc.IpcWriteOptions(compression=compression)
        with pa.ipc.new_stream(file, table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=100)
    return file.getvalue()


def post(http, body, kind=ARROW, accept="*/*", name="penguins", verb="predict", **query):
    headers = {"Content-Type": kind, "Accept": accept}
    return http.post(f"/v1/models/{name}/{verb}", content=body, headers=headers, params=query)


@pytest.fixture(scope="module")
def small(example_models):
    flags = {"max_body_bytes": 1 << 20, "max_rows": 6000, "log_predictions": 1}
    with Server(example_models, **flags) as server:
        yield server


@pytest.mark.parametrize("accept", READERS)
@pytest.mark.parametrize("kind", [ARROW, PARQUET])
@pytest.mark.parametrize("count", [0, 700])
def test_a_table_is_answered_in_the_accepted_format(http, kind, accept, count):
    model, frame = examples.load("penguins"), PENGUINS.sample(count, replace=True, random_state=0)

    reply = post(http, packed(frame, kind, "zstd"), kind, accept)

    assert reply.headers["content-type"].startswith(accept)
    assert (reply.headers["softwood-version"], reply.headers["softwood-revision"]) == ("1", "0")
    answered = READERS[accept](reply.content)
    assert answered["prediction"].tolist() == model.predict(frame).tolist()
    probabilities = answered[[f"probability_{each}" for each in model.classes]].to_numpy(float)
    assert_allclose(probabilities, model.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize(
    ("accept", "given"),
    [
        ("text/html, */*", "application/json"),
        ("text/csv;q=0", "application/json"),
        ("application/json;q=0.5, TEXT/CSV", "text/csv"),
        (f"text/csv; q=0.9, {PARQUET}", PARQUET),
    ],
)
def test_the_most_wanted_format_is_given(http, accept, given):
    reply = post(http, json.dumps({"rows": [[0, 1]]}), "application/json", accept, "moons")
    assert reply.headers["content-type"].startswith(given)


def test_every_format_has_the_warnings_and_the_ids(small):
    body = packed(PENGUINS[:2].assign(island=["Dream", "=Atlantis"], when=pd.Timestamp(0)))
    [warning] = post(small.client, body).json()["warnings"]
    assert warning["row"] == 1 and "'=Atlantis' is an unseen" in warning["message"]

    table = pa.ipc.open_stream(post(small.client, body, accept=ARROW).content).read_all()
    assert json.loads(table.schema.metadata[b"softwood"])["warnings"] == [warning]
    sheet = READERS["text/csv"](post(small.client, body, accept="text/csv").content)
    assert sheet["warning"].fillna("").tolist() == ["", f"island: {warning['message']}"]
    for id in (table["id"][1].as_py(), sheet["id"][1]):
        row = small.client.get(f"/v1/models/penguins/predictions/{id}").json()["row"]
        assert (row["island"], row["year"]) == ("=Atlantis", PENGUINS["year"][1])


@pytest.mark.parametrize(("x", "label"), [(40, "=1+1"), (-40, 'a, "b"\nc')])
def test_any_label_comes_back_whole_in_csv_and_as_no_formula(small, x, label):
    lessons = [{"row": [x, 0], "label": label}] * 9
    small.client.post("/v1/models/moons/examples", json={"examples": lessons}).raise_for_status()
    reply = post(small.client, packed({"x": [x], "y": [0]}), accept="text/csv", name="moons")
    sheet = READERS["text/csv"](reply.content)
    assert sheet["prediction"].tolist() == [label.replace("=", "'=")]
    assert f"probability_{label}" in sheet


@pytest.mark.parametrize("kind", [ARROW, PARQUET])
def test_references_and_outcomes(small, kind, monkeypatch):
    monkeypatch.setattr("softwood.client._ARROW_ROWS", 2)
    monkeypatch.setattr("softwood.sending._FEW_ROWS", 0)
    monkeypatch.delattr("softwood.sending.json_batches")
    references = np.arange(3) + 10**17 * len(kind)
    with softwood.Client(small.url) as client:
        answered = client.answer("penguins", PENGUINS[:3], references=references)
        late = pd.Timestamp.now("Asia/Tokyo") + pd.Timedelta(days=1)
        outcomes = {
            "reference": [*references[1:], 5],
            "species": "Gentoo",
            "predicted_before": late,
        }

        reply = post(
            small.client, packed(pd.DataFrame(outcomes), kind), kind, verb="outcomes"
        ).json()

        assert answered["logged"] and reply["recorded"] == 2 and reply["unmatched"][0]["row"] == 2
        assert [client.logged("penguins", id)["labelled"] for id in answered["ids"]] == [
            False,
            True,
            True,
        ]
    body = packed({"prediction": answered["ids"], "label": ["Gentoo", None, "Adelie"]}, kind)
    assert "row 2: the label is missing" in refusal(
        post(small.client, body, kind, verb="outcomes"), 400
    )


def test_probabilities_can_be_left_out(http):
    reply = post(http, packed(PENGUINS), accept="text/csv", probabilities=False)
    assert "probability" not in reply.text
    assert "probabilities" not in post(http, packed(PENGUINS), probabilities=False).json()


def test_polars_and_explanations(http):
    frame = pl.from_pandas(PENGUINS[:3]).with_columns(pl.col("island").cast(pl.Categorical))
    reply = post(http, frame.write_ipc_stream(None).getvalue(), verb="explain", top=1)
    rows = PENGUINS[:3].replace(np.nan, None).to_dict("records")
    as_json = http.post("/v1/models/penguins/explain", json={"rows": rows, "top": 1})
    assert reply.json() == as_json.json()


def test_pictures_come_as_files_or_as_a_column_for_each_pixel(http):
    model, files = examples.load("digits"), [base64.b64decode(examples.png(9))]
    pixels = np.reshape(examples.rows("digits", 3), (3, -1))
    for rows, table in ((files, {"file": files}), (pixels, pd.DataFrame(pixels))):
        reply = post(http, packed(table), name="digits").json()
        assert_allclose(reply["probabilities"], model.predict_proba(rows), atol=1e-5)


def test_a_column_that_no_model_reads_is_refused_only_if_it_is_needed(http):
    lists, months = [[1], [2]], pd.period_range("2024-01", periods=2, freq="M")
    assert post(http, packed(PENGUINS[:2].assign(tags=lists, month=months))).status_code == 200
    for cells, kind in ((lists, "list"), (months, "pandas.period")):
        message = refusal(post(http, packed(PENGUINS[:2].assign(year=cells))), 400)
        assert f"'year' cannot be read: it has the type {kind}" in message
    twice = pa.table(PENGUINS).append_column("year", pa.array(PENGUINS["year"]))
    assert "two columns are named 'year'" in refusal(post(http, packed(twice)), 400)
    assert "more bytes follow" in refusal(post(http, packed(PENGUINS) * 2), 400)


def far_times():
    kinds = [pa.timestamp("s", "UTC"), pa.timestamp("s"), pa.duration("s"), pa.date64()]
    far = [pa.array([86_400_000 * 10**10, 0]).cast(kind) for kind in kinds]
    return [*far, pa.array([0, 1], pa.timestamp("s", "No/Where")), pa.array([b"\xff", b""])]


@pytest.mark.parametrize("name", ["island", "year", "ignored"])
def test_no_type_of_column_fails_the_server_or_the_log(small, name):
    for cells in [*KINDS.values(), *far_times(), pa.nulls(2)]:
        table = pa.table(PENGUINS[:2].assign(ignored=0)).drop_columns(name)
        reply = post(small.client, packed(table.append_column(name, cells[:2])))
        if reply.status_code == 200:
            logged = small.client.get(f"/v1/models/penguins/predictions/{reply.json()['ids'][0]}")
            assert logged.status_code == 200, cells.type
        else:
            assert name != "ignored" and name in refusal(reply, 400), cells.type


@pytest.mark.parametrize("kind", [ARROW, PARQUET])
def test_a_damaged_body_is_the_callers_fault(small, kind):
    seeded = random.Random(0)
    for at in range(100):
        body = bytearray(packed(PENGUINS[:20], kind, [None, "zstd"][at % 2]))
        for _ in range(seeded.randint(1, 4)):
            body[seeded.randrange(len(body))] = seeded.choice([0, 127, 255, seeded.randrange(256)])
        cut = seeded.randrange(len(body)) if at % 10 == 0 else None
        assert post(small.client, bytes(body[:cut]), kind).status_code in (200, 400, 413)
    assert post(small.client, packed(PENGUINS, kind), kind).status_code == 200


def repeated_text():
    return {"island": pa.DictionaryArray.from_arrays(np.zeros(5000, np.int8), ["x" * 500_000])}


BOMBS = {
    "compressed": lambda kind: packed({"island": ["x" * 20_000_000]}, kind, "zstd"),
    "repeated": lambda kind: packed(repeated_text(), kind, "zstd"),
    "rows": lambda kind: packed({"island": pa.nulls(6001)}, kind),
    "columns": lambda kind: packed({str(at): pa.nulls(100) for at in range(1000)}, kind),
}


@pytest.mark.parametrize("kind", [ARROW, PARQUET])
@pytest.mark.parametrize("bomb", BOMBS)
def test_the_limits_apply_to_the_inflated_size(small, bomb, kind):
    assert len(body := BOMBS[bomb](kind)) < 1 << 20
    assert "(--max-" in refusal(post(small.client, body, kind), 413)
    [unpacker] = psutil.Process(small.pid).children()
    status = Path(f"/proc/{unpacker.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 300_000


def test_the_unpacker_starts_again_and_ends_with_the_server(example_models):
    with Server(example_models) as server:
        for _ in range(2):
            assert post(server.client, packed(PENGUINS)).status_code == 200
            [unpacker] = psutil.Process(server.pid).children()
            if not _:
                unpacker.kill()
                eventually(lambda: unpacker.status() == psutil.STATUS_ZOMBIE)  # noqa: B023
                # It shows as a zombie before its other threads end, but cannot be reaped till then.
                eventually(lambda: unpacker.num_threads() == 1)  # noqa: B023
    eventually(lambda: not unpacker.is_running() or unpacker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("name", examples.NAMES)
def test_the_client_sends_frames_and_arrays_as_arrow(example_server, name, monkeypatch):
    monkeypatch.setattr("softwood.client._ARROW_ROWS", 3)
    monkeypatch.setattr("softwood.sending._FEW_ROWS", 0)
    monkeypatch.delattr("softwood.sending.json_batches")
    model = examples.load(name)
    rows = PENGUINS[:8] if name == "penguins" else np.reshape(examples.rows(name, 8), (8, -1))
    with softwood.Client(example_server.url) as client:
        for some in (rows, rows[:0]):
            if model.classes:
                assert_array_equal(client.predict(name, some), model.predict(some), strict=True)
                assert_allclose(
                    client.predict_proba(name, some), model.predict_proba(some), atol=1e-5
                )
            else:
                assert_array_equal(client.predict(name, some), model.predict(some))
        assert client.answer(name, rows)["predictions"] == model.predict(rows).tolist()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("nested", [[1.5, 2], {"a": [1]}, np.ones(2)])
def test_the_client_sends_a_frame_with_nested_cells(example_server, library, nested):
    cells, expected = [nested] * len(PENGUINS), examples.load("penguins").predict(PENGUINS)
    with softwood.Client(example_server.url) as client:
        given = client.predict("penguins", library(PENGUINS.assign(tags=cells)))
        assert_array_equal(given, expected)
        with pytest.raises(softwood.client.ServerError, match="row 1, column 'year'"):
            client.predict("penguins", library(PENGUINS.assign(year=cells)))


def test_the_client_keeps_within_lower_limits(small):
    rows = np.zeros((6001, 2))
    with softwood.Client(small.url) as client:
        assert len(client.answer("moons", rows, log=False)["predictions"]) == len(rows)


def test_batches_that_come_faster_than_the_log_is_written_are_all_logged(example_models, tmp_path):
    body = packed({"x": np.zeros(1001), "y": np.zeros(1001), "note": ["x" * 20_000] * 1001})
    state = tmp_path / "state.db"
    with Server(example_models, log_predictions=1, state=state, max_queue_seconds=60) as server:
        replies = [post(server.client, body, name="moons").json() for _ in range(3)]
        for reply in replies:
            assert server.client.get(f"/v1/models/moons/predictions/{reply['ids'][-1]}").is_success
