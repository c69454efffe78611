"""`confident` through each interface, in the log and in `quality`, and what audits do to it."""

import grpc
import numpy as np
import pandas as pd
import pytest
from open_inference.grpc.protocol import ModelInferRequest
from open_inference.grpc.service import GRPCInferenceServiceStub

from boundaries import blobs, dataset
from learners import learner
from server import Server, eventually
from softwood import Client
from softwood.confidence import with_precision
from softwood.monitoring.review import is_audit

ROWS, TRUTH = blobs(3000, seed=9, apart=1.8)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def desk(request, tmp_path_factory):
    models = tmp_path_factory.mktemp("desk") / "models"
    flags = {"log_predictions": 1, "grpc_port": 0}
    if request.param == "postgresql":
        flags["state"] = request.getfixturevalue("cluster").new_store()
    bundle = with_precision(learner("forest"), 0.95, dataset(*blobs(1500, seed=8, apart=1.8)))
    for name in ("steady", "outcomes", "lessons"):
        bundle.save(models / name)
    learner("forest").save(models / "plain")
    with Server(models, **flags) as server, Client(server.url) as client:
        yield server, client


def infer(server, name, *outputs):
    rows = {"name": "x", "datatype": "FP64", "shape": [50, 4], "data": ROWS[:50].tolist()}
    body = {"inputs": [rows], "outputs": [{"name": each} for each in outputs]}
    reply = server.client.post(f"/v2/models/{name}/infer", json=body).json()
    return {each["name"]: each["data"] for each in reply["outputs"]}


def confident_over_grpc(server, name):
    rows = {"name": "x", "datatype": "FP64", "shape": [50, 4]}
    asked = {"inputs": [rows], "outputs": [{"name": "confident"}]}
    request = ModelInferRequest(model_name=name, raw_input_contents=[ROWS[:50].tobytes()], **asked)
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        reply = GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert reply.outputs[0].datatype == "BOOL"
    return np.frombuffer(reply.raw_output_contents[0], bool).tolist()


def test_every_interface_says_the_same_and_quality_counts_it(desk):
    server, client = desk
    reply = client.answer("steady", ROWS.tolist())
    sure, right = np.array(reply["confident"]), np.array(reply["predictions"]) == TRUTH
    assert sure.dtype == bool and 0.2 < sure.mean() < 0.9
    client.outcomes("steady", TRUTH[:1000], ids=reply["ids"][:1000])
    overall = client.quality("steady")["overall"]
    assert overall["automated"] == pytest.approx(sure.mean())
    assert overall["precision"] == pytest.approx(right[:1000][sure[:1000]].mean())
    assert overall["intervals"]["precision"][0] < overall["precision"]
    assert client.describe("steady")["precision"] == 0.95

    frame = pd.DataFrame(ROWS[:50], columns=learner("forest").columns)
    now = client.answer("steady", frame)
    assert now["confident"] == infer(server, "steady")["confident"]
    assert now["confident"] == confident_over_grpc(server, "steady")
    assert now["confident"] == client.answer("steady", ROWS[:50].tolist())["confident"]
    queue = [each["row"] for each in client.review("steady", 30) if each["reason"] != "audit"]
    assert not any(client.answer("steady", queue, log=False)["confident"])


def test_a_forest_without_a_precision_says_how_unusual_a_row_is_when_asked(desk):
    server, client = desk
    expected = pytest.approx(learner("forest").unusualness(ROWS[:50]), abs=0.5)
    assert not {"unusual", "confident"} & set(client.answer("plain", ROWS[:50]))
    body = {"rows": ROWS[:50].tolist(), "unusual": True}
    assert server.client.post("/v1/models/plain/predict", json=body).json()["unusual"] == expected
    assert infer(server, "plain", "unusual")["unusual"] == expected
    assert "automated" not in client.quality("plain")["overall"]


def test_audit_labels_move_the_cutoff_on_every_replica(desk):
    """Every audit row turns out to have another label than the model gave it."""
    server, client = desk

    def automated(client, name):
        return np.mean(client.answer(name, ROWS[:500], log=False)["confident"])

    for name in ("outcomes", "lessons"):
        reply = client.answer(name, ROWS[500:1500].tolist())
        pairs = zip(reply["ids"], reply["predictions"], strict=True)
        audits = {id: (said + 1) % 3 for id, said in pairs if is_audit(id)}
        if name == "outcomes":
            others = [id for id in reply["ids"] if id not in audits][:100]
            client.outcomes(name, [0] * 100, ids=others)
            assert automated(client, name) > 0.2
            client.outcomes(name, list(audits.values()), ids=list(audits))
        else:
            examples = [{"prediction": id, "label": label} for id, label in audits.items()]
            server.client.post(f"/v1/models/{name}/examples", json={"examples": examples})
        # Audit rows are drawn by chance, and rows surer than all of them may stay automated.
        assert automated(client, name) < 0.15
    other = Server(server.models, log_predictions=1, state=server.flags["state"])
    with other, Client(other.url) as replica:
        eventually(lambda: automated(replica, "outcomes") == automated(client, "outcomes"))
