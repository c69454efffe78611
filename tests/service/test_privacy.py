"""No route gives a private row, or its hash, to a caller who may not list examples."""

import re
import shutil
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
import pytest
from open_inference.grpc import protocol as pb
from open_inference.grpc.service import GRPCInferenceServiceStub

import softwood
from server import Server
from softwood.loading import open_bundle
from softwood_training import BoundaryTreeClassifier

KEYS = {"SOFTWOOD_READ_KEY": "reader", "SOFTWOOD_TEACH_KEY": "teacher"}
READER, TEACHER = ({"Authorization": f"Bearer {key}"} for key in KEYS.values())
OLD_TEXT_MODEL = Path(__file__).parents[1] / "core/format2/forest-text"

# Each secret is the tail of a number, or a word. A column's range and median are public, so the
# rows that hold those have none.
TRAINED, SAVED, TAUGHT = "123457", "saved-secret", "taught-secret"
ROW = {"x": 30.0, "shop": "a"}
ASKED = {"private": ROW, "public": ROW, "text": {"body": "late courier"}}
LESSONS = {name: {"x": 30.0, "shop": TAUGHT} for name in ("private", "public")}
LESSONS["text"] = {"body": f"late courier {TAUGHT}"}


def table():
    x = [float(f"{at}.{TRAINED}") for at in range(1, 100)] + [0.0, 100.0] + [50.0] * 9
    sides = np.array(["low", "middle", "high"])[np.digitize(x, [25, 60])]
    return pd.DataFrame({"x": x, "shop": ["a", "b"] * 55, "side": sides})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each model has a lesson saved in its bundle, and another in the store."""
    models, rows = tmp_path_factory.mktemp("models"), table()
    for name in ("private", "public"):
        tree = BoundaryTreeClassifier(embedding="none", public_examples=name == "public")
        model = open_bundle(tree.fit(rows[["x", "shop"]], rows["side"]).bundle_)
        model.learn([{"x": 30.5, "shop": SAVED}], ["high"])
        model.save(models / name)
    shutil.copytree(OLD_TEXT_MODEL, models / "text/1")
    with Server(models, env=KEYS, grpc_port=0, log_predictions=1) as running:
        for name, row in LESSONS.items():
            body = {"examples": [{"id": "lesson", "row": row, "label": "middle"}]}
            running.client.post(f"/v1/models/{name}/examples", json=body, headers=TEACHER)
            running.client.post(f"/v1/models/{name}/predict", json={"rows": [row]}, headers=TEACHER)
        yield running


def secrets(server, name):
    model = softwood.load(server.models / name)
    if name == "text":
        texts = [row["body"] for row in [*model.sample_rows(99), *model.state.lessons.rows.array]]
        return {TAUGHT, *filter(None, texts), *model.example_ids}
    if name == "public":
        return {SAVED, TAUGHT, *model.state.positions}
    return {TRAINED, SAVED, TAUGHT, *model.example_ids}


def tensors(row):
    return [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [str(cell)]}
        for name, cell in row.items()
    ]


def sweep(server, name, headers, methods):
    """The replies of every documented route, asked for as much as it gives, and asked wrongly."""
    most = {"limit": 10_000, "rows": True, "top": 1000, "k": 1000}
    places = {"name": name, "version": 1, "id": "lesson"}
    replies = []
    for path, operations in server.client.get("/openapi.json").json()["paths"].items():
        url = re.sub(r"{(\w+)}", lambda found: str(places.get(found[1], 1)), path)
        for method in methods & operations.keys():
            names = {each["name"] for each in operations[method].get("parameters", [])}
            query = {key: value for key, value in most.items() if key in names}
            good = {"inputs": tensors(ASKED[name])} if "/v2/" in url else {"rows": [ASKED[name]]}
            good = {"instances": good["rows"]} if ":" in url else good
            for body in [good, {"rows": [[]]}] if method == "post" else [None]:
                replies.append(
                    server.client.request(method, url, params=query, json=body, headers=headers)
                )
    return replies


def found(replies, wanted):
    return {secret for secret in wanted for reply in replies if secret in reply.text}


@pytest.mark.parametrize("name", ASKED)
def test_no_route_gives_a_reader_a_private_row(server, name):
    replies = sweep(server, name, READER, {"get", "post", "put", "delete"})
    answered = {reply.url.path.split("/")[-1] for reply in replies if reply.is_success}
    assert {"explain", "predict", "infer", "samples", name, f"{name}:explain"} <= answered
    assert not found(replies, secrets(server, name))
    assert (name == "public") == bool(found(replies, {TRAINED}))
    assert not any(secret in server.log_text() for secret in secrets(server, name))


@pytest.mark.parametrize("name", ASKED)
def test_the_same_requests_give_a_teacher_those_rows(server, name):
    replies = sweep(server, name, TEACHER, {"get", "post"})
    wanted = {"private": {TRAINED, SAVED, TAUGHT}, "public": {SAVED, TAUGHT}}
    wanted = wanted.get(name) or secrets(server, name)
    assert found(replies, wanted) == wanted


@pytest.mark.parametrize("name", ASKED)
def test_grpc_gives_a_reader_no_private_row(server, name):
    inputs = tensors(ASKED[name])
    for each in inputs:
        each["contents"] = {"bytes_contents": [each.pop("data")[0].encode()]}
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        stub, key = GRPCInferenceServiceStub(channel), [("authorization", "Bearer reader")]
        described = stub.ModelMetadata(pb.ModelMetadataRequest(name=name), metadata=key)
        outputs = [{"name": each.name} for each in described.outputs]
        request = pb.ModelInferRequest(model_name=name, inputs=inputs, outputs=outputs)
        sent = described.SerializeToString()
        sent += stub.ModelInfer(request, metadata=key).SerializeToString()
    assert not [secret for secret in secrets(server, name) if secret.encode() in sent]


@pytest.mark.parametrize("name", ASKED)
def test_a_reader_gets_the_same_explanation_without_the_rows(server, name):
    def explained(headers):
        body = {"rows": [ASKED[name], LESSONS[name]]}
        return server.client.post(f"/v1/models/{name}/explain", json=body, headers=headers).json()

    def anonymous(part):
        if isinstance(part, dict):
            return {key: anonymous(part[key]) for key in part.keys() - {"id", "row"}}
        return list(map(anonymous, part)) if isinstance(part, list) else part

    assert anonymous(explained(READER)) == anonymous(explained(TEACHER))
    lesson = {"id": "lesson", "label": "middle", "share": 1, "distance": 0}
    assert explained(READER)["explanations"][1]["lessons"] == [lesson]


def test_a_reader_is_given_the_typical_row_to_try(server):
    reply = server.client.get("/v1/models/private/samples", headers=READER)
    assert reply.json()["rows"] == [{"x": 50, "shop": "a"}]


def test_a_readers_digest_follows_the_lessons_but_cannot_confirm_a_row(server, tmp_path):
    def digests(shop):
        model = softwood.load(server.models / "public")
        if shop:
            model.learn([ROW | {"shop": shop}], ["low"])
            model = softwood.load(model.save(tmp_path))
        return [model.view(public=each).describe()["digest"] for each in (True, False)]

    (public, private), (other_public, other_private) = digests("one"), digests("another")
    assert private != other_private
    assert public == other_public != digests(None)[0]


@pytest.mark.parametrize("command", ["retrain", "train"])
def test_training_again_publishes_no_lesson_and_no_other_file(server, command, cli, tmp_path):
    rows, folder = table(), tmp_path / "public"
    rows.to_csv(tmp_path / "public.csv", index=False)
    more = rows[:30].assign(x=[f"{at}.7654321" for at in range(30)])
    more.to_csv(tmp_path / "more.csv", index=False)
    export = server.client.get("/v1/models/public/examples/export", headers=TEACHER)
    (tmp_path / "lessons.csv").write_bytes(export.content)
    flags = ["--target=side", "--model=boundary", "--embedding=none", "--keep-all", "--out", folder]

    files = [tmp_path / "public.csv", *[tmp_path / "lessons.csv"] * (command == "train")]
    assert cli("train", *files, *flags, "--public-examples").code == 0
    if command == "retrain":
        source = ["--from", server.url, "--key", "teacher"]
        cli("retrain", folder, *files, tmp_path / "more.csv", *source)

    model = softwood.load(max(folder.glob("[0-9]*")))
    everything, shown = (str(model.view(public=each).list_nodes()) for each in (False, True))
    assert TRAINED in shown
    for secret in [TAUGHT, "7654321"] if command == "retrain" else [TAUGHT]:
        assert secret in everything and secret not in shown


@pytest.mark.parametrize("name", ["diabetes", "digits", "moons", "penguins"])
def test_the_example_models_are_public(example_models, name):
    model = softwood.load(example_models / name)
    assert model.describe()["public_examples"]
    assert model.view(public=True).sample_rows(1000) == model.sample_rows(1000)
