import pytest

import examples
from examples import refusal
from server import Server, eventually
from softwood_service.auth import Access, Level
from softwood_service.errors import Forbidden

KEYS = {
    "SOFTWOOD_READ_KEY": "old-reader, new-reader",
    "SOFTWOOD_TEACH_KEY": "the-teacher",
    "SOFTWOOD_API_KEY": "the-operator,two words",
}
RANKS = {"old-reader": 1, "new-reader": 1, "the-teacher": 2, "the-operator": 3}
PROXY_HEADERS = (
    *("X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Forwarded", "Via"),
    *("X-Real-IP", "True-Client-IP", "CF-Connecting-IP", "X-Envoy-External-Address"),
)
MOONS = "/v1/models/moons"
LOAD = "/v2/repository/models/moons/load"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    models = tmp_path_factory.mktemp("locked")
    examples.publish(models, "moons")
    with Server(models, env=KEYS) as server:
        yield server


def test_each_variable_takes_a_list_of_whole_keys(locked):
    for wrong in ({}, bearer("two"), {"Authorization": "Basic the-operator"}):
        assert "key" in refusal(locked.client.get(MOONS, headers=wrong), 401)
    for key, rank in RANKS.items():
        paths = MOONS, f"{MOONS}/classes", "/v1/history"
        statuses = [locked.client.get(path, headers=bearer(key)).status_code for path in paths]
        assert statuses == [200] * rank + [403] * (3 - rank)


def test_only_teachers_see_taught_rows_and_the_log_sees_neither_rows_nor_keys(locked):
    row, path = {"x": 0.314159, "y": 0.271828}, "/v1/models/moons"
    lesson = {"examples": [{"id": "private-id", "row": row, "label": "private-label"}]}
    locked.client.post(f"{path}/examples", json=lesson, headers=bearer("the-teacher"))

    reader, teacher = (
        locked.client.post(f"{path}/explain", json={"rows": [row]}, headers=bearer(key))
        for key in ("new-reader", "the-teacher")
    )

    assert teacher.json()["explanations"][0]["nearest"][0]["example"] == {
        "id": "private-id",
        "row": row,
    }
    assert "private-id" in reader.text and "0.314159" not in reader.text
    locked.client.post(
        f"{path}/predict", json={"rows": [[1, "private-cell"]]}, headers=bearer("new-reader")
    )
    last = locked.client.delete(f"{path}/examples/private-id", headers=bearer("the-teacher"))
    eventually(lambda: last.headers["x-request-id"] in locked.log_text())
    assert not [word for word in (*RANKS, "private", "0.314159") if word in locked.log_text()]


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"Origin": "https://elsewhere.example"}, "another origin"),
        ({"Origin": "http://127.0.0.1:1"}, "another origin"),
        ({"Origin": "null"}, "another origin"),
        ({"Sec-Fetch-Site": "same-site"}, "another origin"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, "addressed to localhost"),
        ({"Host": "[broken"}, "addressed to localhost"),
        *[({name: "203.0.113.9"}, "through a proxy") for name in PROXY_HEADERS],
    ],
)
def test_without_a_key_a_foreign_caller_changes_nothing(http, headers, words):
    for path in (LOAD, "/v1/models/moons/examples"):
        assert words in refusal(http.post(path, headers=headers), 403)
    assert http.post("/v1/models/moons/predict", json={"rows": []}, headers=headers).is_success


def test_without_a_key_another_site_adds_nothing_to_the_review_queue(tmp_path):
    examples.publish(tmp_path, "moons")
    logged = [{}, {"Sec-Fetch-Site": "same-origin"}, {"Host": "models.example", "Via": "1.1 a"}]
    foreign = [
        {"Origin": "https://elsewhere.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ]
    with Server(tmp_path, log_predictions=1) as server:
        for x, headers in enumerate(foreign + logged):
            rows, inputs = [[x, 0]], [examples.tensor("in", [[x, 1]])]
            reply = server.client.post(f"{MOONS}/predict", json={"rows": rows}, headers=headers)
            assert ("ids" in reply.raise_for_status().json()) == (headers in logged)
            for outputs in ([], [{"name": "ids"}]):
                body = {"inputs": inputs, "outputs": outputs}
                reply = server.client.post("/v2/models/moons/infer", json=body, headers=headers)
                assert reply.is_success == (headers in logged or not outputs)

        queue = server.client.get(f"{MOONS}/review").json()["predictions"]
        assert len(queue) == 2 * len(logged)


def test_our_own_page_may(http, example_server, locked):
    assert http.post(LOAD, headers={"Origin": example_server.url}).status_code == 200
    proxied = {"Origin": "https://models.example", "Sec-Fetch-Site": "same-origin", "Host": "pod"}
    assert locked.client.post(LOAD, headers=proxied | bearer("the-operator")).status_code == 200


@pytest.mark.parametrize(
    ("host", "open_to_all"),
    [("127.0.0.1", False), ("::1", False), ("localhost", False), ("0.0.0.0", True), ("::", True)],
)
def test_with_no_key_only_a_loopback_server_takes_changes(host, open_to_all):
    grant = Access(host, {"SOFTWOOD_API_KEY": " "}).grant({b"host": b"localhost:8000"})

    assert grant.level == (Level.READ if open_to_all else Level.ADMIN)
    if open_to_all:
        with pytest.raises(Forbidden, match="SOFTWOOD_TEACH_KEY or SOFTWOOD_API_KEY"):
            grant.require(Level.TEACH)


@pytest.mark.parametrize("name", ["%2e%2e", "..%2Foutside", "%2e%2e%2F%2e%2e", "%00", ".hidden"])
def test_a_name_reaches_only_what_the_folder_lists(locked, name):
    for planted in (locked.models.parent / "outside", locked.models / ".hidden"):
        if not planted.exists():
            examples.publish(planted.parent, planted.name, like="moons")
    for path in (f"/v2/repository/models/{name}/load", f"/v1/models/{name}/predict"):
        refusal(locked.client.post(path, headers=bearer("the-operator")), 404)
