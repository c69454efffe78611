"""Serving what the example models do not show: text, photos, intervals and an empty model."""

import asyncio
import base64
import json

import grpc
import numpy as np
import pytest
from open_inference.grpc.protocol import ModelInferRequest
from open_inference.grpc.service import GRPCInferenceServiceStub

import softwood
from costly_requests import blank_png
from encoders import photos, tickets
from examples import refusal, tensor
from kinds import save_kinds
from server import Server
from softwood.errors import CellError
from softwood_service.auth import Budget, Caller
from softwood_service.executors import Work
from softwood_service.rows import Parser
from softwood_service.settings import Settings


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    save_kinds(folder := tmp_path_factory.mktemp("kinds"))
    return folder


@pytest.fixture(scope="module")
def server(models):
    with Server(models, grpc_port=0, log_predictions=1, max_rows=200) as running:
        yield running


def over_grpc(server, name, column, cells):
    given = {"name": column, "datatype": "BYTES", "shape": [len(cells), 1]}
    request = ModelInferRequest(
        model_name=name, inputs=[given | {"contents": {"bytes_contents": cells}}]
    )
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        reply = GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert [each.name for each in reply.outputs] == ["label", "probabilities", "ids"]
    return np.frombuffer(reply.raw_output_contents[1], "<f4").reshape(len(cells), -1)


@pytest.mark.parametrize("count", [2, 150])
def test_text_gets_the_same_answers_by_every_way_in(server, models, count):
    texts = ["None", *tickets(count - 1, seed=5)[0]]
    expected = softwood.load(models / "text").predict_proba(texts)
    path, as_csv = "/v1/models/text/predict", {"Content-Type": "text/csv"}

    by_json = server.client.post(path, json={"rows": [{"body": each} for each in texts]}).json()
    by_csv = server.client.post(path, content="\n".join(["body", *texts]), headers=as_csv).json()
    by_grpc = over_grpc(server, "text", "body", [each.encode() for each in texts])

    for given in (by_json["probabilities"], by_csv["probabilities"], by_grpc):
        np.testing.assert_allclose(given, expected, atol=1e-4)
    assert len(set(by_json["ids"])) == count


def test_photos_over_grpc_and_their_limits(server, models):
    files = photos(11, seed=5)[0]
    expected = softwood.load(models / "photo").predict_proba(files)
    np.testing.assert_allclose(over_grpc(server, "photo", "any", files), expected, atol=1e-4)

    large, path = blank_png(5000), "/v1/models/photo/predict"
    for row in (large, [large], {"image": large}):
        reply = server.client.post(path, json={"rows": [row] * 21})
        assert "--max-request-pixels" in refusal(reply, 413)
    rows = [base64.b64encode(files[0]).decode()] * 9 + ["bm90IGEgZmlsZQ=="]
    assert "row 10" in refusal(server.client.post(path, json={"rows": rows}), 400)


def test_text_is_counted_before_it_is_embedded(server):
    reply = server.client.post("/v1/models/text/predict", json={"rows": ["a"] * 201})
    assert "--max-rows" in refusal(reply, 413)


def test_texts_that_arrive_together_are_embedded_together_and_fail_alone(models, monkeypatch):
    schema, settings = softwood.load(models / "text").schema, Settings(models, threads=1)
    work, calls, parse = Work(1, 30), [], type(schema).parse
    monkeypatch.setattr(type(schema), "parse", lambda *a: calls.append(len(a[1])) or parse(*a))

    async def together(*requests):
        parser, caller = Parser(schema, settings, work), Caller(Budget(settings), {})
        asked = (parser.parse(caller, rows) for rows in requests)
        return await asyncio.gather(*asked, return_exceptions=True)

    one, two = asyncio.run(together(["a card"], ["my bill", "late"]))
    assert calls == [3]
    np.testing.assert_allclose(two, parse(schema, ["my bill", "late"]), atol=1e-5)
    good, bad = asyncio.run(together(["a card"], ["fine", {"wrong": "a"}]))
    work.close()
    np.testing.assert_allclose(good, one, atol=1e-5)
    assert isinstance(bad, CellError) and bad.row == 1


@pytest.mark.parametrize("count", [3, 200])
def test_intervals(server, models, count):
    rows = np.random.default_rng(1).normal(size=(count, 2)).tolist()
    expected = softwood.load(models / "interval").predict_interval(rows)

    v1 = server.client.post("/v1/models/interval/predict?log=false", json={"rows": rows}).json()
    v2 = server.client.post("/v2/models/interval/infer", json={"inputs": [tensor("x", rows)]})

    np.testing.assert_allclose(v1["intervals"], expected, atol=1e-4)
    given = v2.json()["outputs"][1]
    assert "ids" not in v1 and (given["name"], given["shape"]) == ("intervals", [count, 2])
    np.testing.assert_allclose(given["data"], expected.ravel(), atol=1e-4)
    said = server.client.get("/v2/models/interval").json()["outputs"][1]
    assert said == {"name": "intervals", "datatype": given["datatype"], "shape": [-1, 2]}


def test_an_empty_model_loads_and_says_that_it_must_be_taught(server):
    body, path = {"inputs": [tensor("x", [[1, 0, 0]])]}, "/v2/models/empty/infer"
    assert server.client.get("/v2/models/empty").json()["outputs"][0]["name"] == "label"
    assert "taught" in refusal(server.client.post(path, json=body), 409)

    lessons = {"examples": [{"row": [1, 0, 0], "label": "first"}]}
    server.client.post("/v1/models/empty/examples", json=lessons).raise_for_status()

    reply = server.client.post(path, json=body).json()
    assert reply["outputs"][0]["data"] == json.loads(reply["parameters"]["classes"]) == ["first"]
