"""Named keys: every route and RPC with every role, a key for another model, and the keys' file."""

import hashlib
import re
import tomllib

import grpc
import pytest
from open_inference.grpc import protocol as pb

import examples
from examples import refusal
from server import Server, eventually
from softwood.errors import SettingError
from softwood_service.api.grpc import methods
from softwood_service.app import _ROUTES, page
from softwood_service.auth import keys_in_file

ROLES = ["read", "teach", "admin"]
OWN, OTHER, ABSENT = "moons", "secret-moons", "absent-moons"
ROW = [0.25, 0.5]
BODIES = {
    "examples": {"examples": [{"row": ROW, "label": "upper"}]},
    "classes": {"retire": ["upper"]},
    "infer": {"inputs": [examples.tensor("in", [ROW])]},
    "outcomes": {"outcomes": [{"reference": "r", "label": "upper"}]},
    **{f"moons:{verb}": {"instances": [ROW]} for verb in ("predict", "explain")},
    **{verb: {} for verb in ("index", "load", "unload")},
}

# Every route must be here, with the least role that it needs and the action that the history has
# for it. `M` is /v1/models/{name} and `V` is /v2/models/{name}, each also with a version.
PUBLIC = (
    *("/", "/docs", "/openapi.json", "/static/page/{path:path}"),
    *("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"),
)
CLASSES = {
    **{f"GET {path}": (None, None) for path in PUBLIC},
    "GET /metrics": ("read", None),
    "GET /v1/models": ("read", None),
    "GET /v1/history": ("admin", None),
    "GET M": ("read", None),
    "POST M/predict": ("read", None),
    "POST M/explain": ("read", None),
    "POST M/neighbours": ("read", None),
    "POST M:predict": ("read", None),
    "POST M:explain": ("read", None),
    "GET M/importance": ("read", None),
    "GET M/samples": ("read", "samples"),
    "GET M/nodes": ("read", "nodes"),
    "POST M/rows": ("read", None),
    "POST M/cells": ("read", None),
    "POST M/scored": ("read", None),
    "GET M/rounds": ("read", None),
    "GET M/number": ("read", None),
    "POST M/examples": ("teach", None),  # Recorded in the lesson's own transaction.
    "GET M/examples": ("teach", "list"),
    "GET M/examples/summary": ("teach", None),
    "GET M/examples/export": ("teach", "export"),
    "DELETE M/examples": ("teach", "delete"),
    "DELETE M/examples/{id:path}": ("teach", "delete"),
    "GET M/classes": ("teach", None),
    "POST M/classes": ("teach", "classes"),
    "GET M/review": ("teach", "review"),
    "DELETE M/review/{id}": ("teach", "dismiss"),
    "PUT M/review/{id}": ("teach", "requeue"),
    "GET M/predictions/{id}": ("teach", "read_prediction"),
    "DELETE M/predictions/{id}": ("teach", "erase_prediction"),
    "GET M/predictions": ("teach", "list_predictions"),
    "GET M/predictions/export": ("teach", "export_predictions"),
    "GET M/predictions/{id}/explanation": ("teach", "explain_logged"),
    "POST M/outcomes": ("teach", "record_outcomes"),
    "GET M/outcomes": ("teach", "list_outcomes"),
    "GET M/outcomes/count": ("teach", None),
    "GET M/quality": ("teach", None),
    "DELETE M/references/{reference:path}": ("teach", "erase_reference"),
    "GET M/erased": ("teach", None),
    "GET M/drift": ("teach", None),
    "GET M/accuracy": ("teach", None),
    "GET /v2": ("read", None),
    "GET /v2/": ("read", None),
    "GET V": ("read", None),
    "GET V/ready": ("read", None),
    "POST V/infer": ("read", None),
    "POST /v2/repository/index": ("read", None),
    # The data plane records these two, for gRPC as well.
    "POST /v2/repository/models/{name}/load": ("admin", None),
    "POST /v2/repository/models/{name}/unload": ("admin", None),
}
RPCS = {
    "ServerLive": (None, lambda name: pb.ServerLiveRequest()),
    "ServerReady": (None, lambda name: pb.ServerReadyRequest()),
    "ServerMetadata": ("read", lambda name: pb.ServerMetadataRequest()),
    "ModelReady": ("read", lambda name: pb.ModelReadyRequest(name=name)),
    "ModelMetadata": ("read", lambda name: pb.ModelMetadataRequest(name=name)),
    "ModelInfer": ("read", lambda name: pb.ModelInferRequest(model_name=name)),
    "RepositoryIndex": ("read", lambda name: methods.IndexRequest()),
    "RepositoryModelLoad": ("admin", lambda name: methods.Order(model_name=name)),
    "RepositoryModelUnload": ("admin", lambda name: methods.Order(model_name=name)),
}
ROUTES = [
    (method, route.path)
    for router in [*(each.router for each in _ROUTES), page.router]
    for route in router.routes
    for method in sorted(route.methods)
]


def class_of(method, path):
    short = path.replace("/versions/{version}", "").replace("/v1/models/{name}", "M")
    short = f"{method.replace('HEAD', 'GET')} {short.replace('/v2/models/{name}', 'V')}"
    assert short in CLASSES, f"add {short!r} to CLASSES, with its role and its action"
    return CLASSES[short]


def entry(name, role, models=None):
    """The key itself is `key of NAME`."""
    limit = f"models = {models}\n" if models else ""
    digest = hashlib.sha256(f"key of {name}".encode()).hexdigest()
    return f'[[keys]]\nname = "{name}"\nrole = "{role}"\n{limit}sha256 = "{digest}"\n'


def bearer(name):
    return {"authorization": f"Bearer key of {name}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each role has a key for all models, and one for two models of which only one is there."""
    folder = tmp_path_factory.mktemp("keys")
    for name in (OWN, OTHER):
        examples.publish(folder / "models", name, like="moons")
    (folder / "models/secret-broken/1").mkdir(parents=True)
    (folder / "models/secret-broken/1/manifest.json").write_text("{")
    entries = [entry(role, role) + entry(f"own-{role}", role, [OWN, "to-come"]) for role in ROLES]
    (file := folder / "keys.toml").write_text("".join(entries))
    flags = {"keys": file, "grpc_port": 0, "log_predictions": 1}
    with Server(folder / "models", env={"SOFTWOOD_READ_KEY": "key of old"}, **flags) as running:
        for verb in ("examples", "predict"):
            send(running, "POST", f"/v1/models/{{name}}/{verb}", OTHER, "teach").raise_for_status()
        yield running


def send(server, method, path, model, key, **headers):
    places = {"name": model, "version": 1, "path": "main.js"}
    url = re.sub(r"{(\w+)(:path)?}", lambda found: str(places.get(found[1], "a")), path)
    verb = url.rpartition("/")[2].replace(model, "moons")
    body = BODIES.get(verb, {"rows": [ROW]}) if method == "POST" else None
    return server.client.request(method, url, json=body, headers=headers | bearer(key))


def test_every_route_is_classed_and_names_its_action_in_the_history(server):
    documented = server.client.get("/openapi.json").json()["paths"]
    for method, path in ROUTES:
        _, action = class_of(method, path)
        operation = documented.get(path.replace(":path", ""), {}).get(method.lower(), {})
        named = re.search(r"the history calls it `(\w+)`", operation.get("description", ""))
        assert (named and named[1]) == action, (method, path)
    assert methods.METHODS.keys() == RPCS.keys()


def test_every_route_needs_its_role(server):
    for method, path in ROUTES:
        needed, _ = class_of(method, path)
        reply = send(server, method, path, ABSENT, "nobody")
        assert (reply.status_code == 401) == bool(needed), (method, path)
        assert ("www-authenticate" in reply.headers) == bool(needed)
        for key, role in [*zip(ROLES, ROLES, strict=True), ("old", "read")]:
            status = send(server, method, path, ABSENT, key).status_code
            too_weak = ROLES.index(role) < ROLES.index(needed or "read")
            assert status != 401 and (status == 403) == too_weak, (method, path, key)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("headers", [{}, {"origin": "https://elsewhere.example"}])
def test_no_route_tells_a_key_of_another_model(server, role, headers):
    def answer(model):
        reply = send(server, method, path, model, f"own-{role}", **headers)
        return reply.status_code, reply.text.replace(
            model, "NAME"
        ) if "{name}" in path else reply.text

    for method, path in ROUTES:
        if "{name}" in path:
            answers = {answer(model) for model in (OTHER, "secret-broken", ABSENT, "to-come")}
            assert {status for status, _ in answers} in ({403}, {404}), (method, path)
            assert answer(OTHER) == answer(ABSENT)
        else:
            answers = {answer(OWN)}
        assert not [text for _, text in answers if "secret-" in text], (method, path)


@pytest.mark.parametrize("path", ["/metrics", "/v1/models", "/v1/history", "/v2/repository/index"])
def test_the_lists_have_the_models_that_a_key_allows(server, path):
    send(server, "POST", "/v1/models/{name}/examples", OWN, "own-teach").raise_for_status()
    method = "POST" if "index" in path else "GET"
    assert f'"{OTHER}"' in send(server, method, path, OWN, "admin").text
    assert f'"{OWN}"' in send(server, method, path, OWN, "own-admin").text
    asked = server.client.get("/v1/history", params={"model": OTHER}, headers=bearer("own-admin"))
    assert asked.json()["events"] == []


@pytest.mark.parametrize("rpc", RPCS)
def test_every_rpc_needs_its_role_and_tells_nothing_of_another_model(server, rpc):
    needed, message = RPCS[rpc]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{rpc}")

        def answer(model, key):
            try:
                return "OK", call(
                    message(model).SerializeToString(), metadata=[*bearer(key).items()]
                )
            except grpc.RpcError as error:
                return error.code().name, error.details().replace(model, "NAME").encode()

        assert (answer(ABSENT, "nobody")[0] == "UNAUTHENTICATED") == bool(needed)
        for role in ROLES:
            too_weak = ROLES.index(role) < ROLES.index(needed or "read")
            assert (answer(ABSENT, role)[0] == "PERMISSION_DENIED") == too_weak
            assert answer(OTHER, f"own-{role}") == answer(ABSENT, f"own-{role}")
            assert b"secret-" not in answer("to-come", f"own-{role}")[1]
        if rpc != "RepositoryModelUnload" and needed and rpc != "ServerMetadata":
            assert answer(OTHER, "admin") != answer(OTHER, "own-admin")


def test_a_lesson_has_the_name_of_its_key_whatever_the_caller_says(server):
    path = f"/v1/models/{OWN}/examples"
    lesson = {"id": "mine", "row": ROW, "label": "upper", "source": "admin", "taught_by": "admin"}
    for key in ("teach", "admin"):  # Sending it again changes nothing.
        server.client.post(path, json={"examples": [lesson]}, headers=bearer(key))

    def listed(key):
        reply = server.client.get(path, params={"taught_by": key}, headers=bearer("teach"))
        return [(each["id"], each["taught_by"]) for each in reply.json()["examples"]]

    assert (listed("teach"), listed("admin")) == ([("mine", "teach")], [])
    eventually(lambda: [line for line in server.logs() if line.get("key") == "teach"])
    assert "key of" not in server.log_text()


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("admin", "admin (via teach)"),
        ("Admin ", "Admin  (via teach)"),
        ("teach", "teach"),
        ("read", "read"),
        ("the desk", "the desk"),
    ],
)
def test_no_key_teaches_under_another_teachers_name(server, sent, stored):
    path, id = f"/v1/models/{OWN}/examples", f"signed as {sent}."
    body = {"examples": [{"id": id, "row": ROW, "label": "upper"}], "source": sent}
    for _ in range(2):
        assert server.client.post(path, json=body, headers=bearer("teach")).is_success
    listed = server.client.get(path, params={"source": stored}, headers=bearer("teach")).json()
    assert id in [each["id"] for each in listed["examples"]]
    server.client.delete(f"{path}/{id}", headers=bearer("teach"))


def test_the_file_is_read_again_and_a_mistake_in_it_opens_nothing(cli, tmp_path):
    examples.publish(tmp_path / "models", OWN)
    secret, _, printed = cli("key", "Zoë", "--role=teach", f"--models={OWN}, b").out.partition("\n")
    assert tomllib.loads(printed)["keys"][0]["models"] == [OWN, "b"] and secret not in printed
    (file := tmp_path / "keys.toml").write_text(entry("first", "admin"))
    with Server(tmp_path / "models", keys=file) as server:

        def status(headers):
            return server.client.get(f"/v1/models/{OWN}/examples", headers=headers).status_code

        new = {"authorization": f"Bearer {secret}"}
        assert (status(bearer("first")), status(new)) == (200, 401)
        file.write_text(printed, encoding="utf-8-sig")
        eventually(lambda: status(new) == 200)
        assert status(bearer("first")) == 401

        (draft := tmp_path / "draft").write_text(f"{secret}\n{printed}")
        draft.replace(file)
        eventually(lambda: "keys_stale 1" in server.client.get("/metrics", headers=new).text)
        eventually(lambda: "the keys stay as they were" in server.log_text())
        assert secret not in server.log_text()

        file.write_text("")
        eventually(lambda: status(new) == 401)
        assert "needs a key" in refusal(server.client.get("/v1/models"), 401)


GOOD = entry("a", "teach", ["m"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD.replace("models", "model"), "keys 1 model: Extra"),
        (GOOD.replace("['m']", "[]"), "keys 1 models"),
        (GOOD.replace("teach", "write"), "'read', 'teach' or 'admin'"),
        (re.sub("[0-9a-f]{64}", "the-key-itself", GOOD), "keys 1 sha256"),
        (re.sub("[0-9a-f]{64}", hashlib.sha256().hexdigest(), GOOD), "is empty"),
        (GOOD + GOOD.replace('"a"', '"b"'), "'a' and 'b' have the same sha256"),
        (GOOD.replace("[[keys]]", "[[key]]"), "key: Extra"),
        ("the-key-itself\n" + GOOD, "line 1"),
    ],
)
def test_a_mistake_in_the_file_stops_the_start(cli, tmp_path, text, words):
    (tmp_path / "keys.toml").write_text(text)
    result = cli("serve", tmp_path, "--keys", tmp_path / "keys.toml", "--port=0")
    assert result.code and words in result.err and "the-key-itself" not in result.err


def test_no_part_of_a_printed_entry_allows_more_than_the_whole(cli, tmp_path):
    printed = cli("key", "a", "--role=admin", "--models=m").out.partition("\n")[2]
    for length in range(len(printed)):
        (tmp_path / "part").write_text(printed[:length])
        try:
            assert all(key.models == {"m"} for key in keys_in_file(tmp_path / "part").values())
        except SettingError:
            continue
