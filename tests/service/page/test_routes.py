"""The page's files, and the routes that show what is inside a model."""

from pathlib import Path

import pytest

import examples
import softwood
import softwood_service.api.page
from examples import refusal
from pupils import Pupil
from server import eventually
from softwood_service.api.page.inspection import MOST_ITEMS

STATIC = Path(softwood_service.api.page.__file__).with_name("static")
READER = {"Authorization": b"Bearer reader"}
TEACHER = {"Authorization": "Bearer teächer".encode()}


def test_the_files_need_no_key_and_carry_the_policy(locked_server):
    files = [each.relative_to(STATIC) for each in STATIC.rglob("*") if each.is_file()]
    for path in ["/", *(f"/static/page/{each.as_posix()}" for each in files)]:
        headers = locked_server.client.get(path).raise_for_status().headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == "no-cache"


@pytest.mark.parametrize("path", ["none.js", "%2e%2e/routes.py", "views", "%00", "x" * 5000])
def test_nothing_else_is_served_as_a_file(open_server, path):
    assert refusal(open_server.client.get(f"/static/page/{path}"), 404)


@pytest.mark.parametrize(
    "route",
    ["GET importance", "GET samples", "GET nodes", "POST rows", "POST cells", "POST scored"],
)
def test_the_routes_need_a_key(locked_server, route):
    method, name = route.split()
    assert refusal(locked_server.client.request(method, f"/v1/models/moons/{name}"), 401)


@pytest.mark.parametrize("name", ["penguins", "picture-forest", "moons"])
def test_importance_is_the_models_own(open_server, page_models, name):
    reply = Pupil(open_server, name).send("GET", "/importance").json()
    assert reply["importance"] == softwood.load(page_models / name).importance()["importance"]


def test_pages_of_nodes_add_up_to_each_tree(open_server, page_models):
    model, listed = Pupil(open_server, "sums"), []
    for tree in range(4):
        query = {"tree": tree, "limit": 4, "rows": True}
        while True:
            page = model.send("GET", "/nodes", params=query).json()
            assert len(page["nodes"]) <= 4 and all(n["tree"] == tree for n in page["nodes"])
            listed += page["nodes"]
            if page["next"] is None:
                break
            query["after"] = page["next"]

    wanted = [each | {"taught": False} for each in softwood.load(page_models / "sums").list_nodes()]
    assert sorted(listed, key=lambda each: each["node"]) == wanted


def test_nodes_come_bounded_and_without_rows_unless_asked(open_server):
    def nodes(**query):
        return Pupil(open_server, "large").send("GET", "/nodes", params=query).json()

    page = nodes(limit=10**30)
    assert len(page["nodes"]) == MOST_ITEMS and page["next"] == MOST_ITEMS - 1
    assert not any("row" in each["example"] for each in page["nodes"])
    some = nodes(node=[7, 3, -1, 10**30], rows=True)["nodes"]
    assert [(each["node"], len(each["example"]["row"])) for each in some] == [(3, 2), (7, 2)]
    assert nodes(after=10**30)["nodes"] == nodes(tree=10**30)["nodes"] == []


def test_a_forest_has_no_nodes_to_list(open_server):
    assert "is a forest" in refusal(open_server.client.get("/v1/models/penguins/nodes"), 409)


def test_a_taught_row_goes_only_to_a_teacher(locked_server):
    moons, row = Pupil(locked_server, "moons"), {"x": 0.123, "y": 0.456}
    body = {"examples": [{"id": "secret", "row": row, "label": "third"}]}
    moons.send("POST", "/examples", json=body, headers=TEACHER)

    def last(headers):
        return moons.send("GET", "/nodes?rows=true", headers=headers).json()["nodes"][-1]

    assert last(TEACHER)["example"] == {"id": "secret", "row": row}
    assert last(READER)["example"] == {"id": "secret"} and last(READER)["taught"]
    assert row not in moons.send("GET", "/samples?limit=9999", headers=READER).json()["rows"]
    moons.send("DELETE", "/examples/secret", headers=TEACHER)


def test_only_a_teacher_is_told_the_servers_folder(locked_server):
    staged = examples.load("moons").bundle.save(locked_server.models / "moons", staged=True)
    moons = Pupil(locked_server, "moons")

    def command(headers):
        return moons.send("GET", "/rounds", headers=headers).json()["promote"]

    assert str(staged) in eventually(lambda: command(TEACHER))
    assert command(READER) is None


def test_a_model_without_examples_shows_no_training_row(open_server):
    private = Pupil(open_server, "private")
    nodes = private.send("GET", "/nodes?rows=true").json()["nodes"]
    assert nodes and not any("row" in each["example"] for each in nodes)
    typical = {each["name"]: each["typical"] for each in private.describe()["columns"]}
    assert private.send("GET", "/samples").json()["rows"] == [typical]


def test_a_deleted_example_is_neither_a_node_nor_a_sample(open_server):
    large = Pupil(open_server, "large")
    gone = large.send("GET", "/nodes?node=5&rows=true").json()["nodes"][0]["example"]
    assert gone["row"] in large.send("GET", "/samples").json()["rows"]

    large.delete(gone["id"])

    assert gone["row"] not in large.send("GET", "/samples?limit=10000").json()["rows"]
    assert gone["id"] not in large.send("GET", "/nodes?limit=10000").text


def test_rows_as_read_give_the_files_answers(open_server):
    penguins, csv = Pupil(open_server, "penguins"), {"content-type": "text/csv"}
    text = (examples.FOLDER / "penguins.csv").read_text().replace("Torgersen", "Atlantis")

    rows = penguins.send("POST", "/rows?start=2&limit=30", content=text, headers=csv).json()["rows"]

    whole = penguins.send("POST", "/predict", content=text, headers=csv).json()["probabilities"]
    again = penguins.send("POST", "/predict", json={"rows": rows}).json()["probabilities"]
    assert rows[0]["island"] == "(unseen category)" and rows[1]["sex"] is None
    assert again == [pytest.approx(each, abs=1e-5) for each in whole[2:32]]


def test_cells_come_as_written_and_in_step_with_the_predictions(open_server):
    moons, csv = Pupil(open_server, "moons"), {"content-type": "text/csv"}
    text = 'A title\nid;Y;x\n007;0,50;1\n\n;;\n"a;b";;2\n'

    reply = moons.send("POST", "/cells", content=text, headers=csv).json()

    assert reply["names"] == ["id", "Y", "x"] and reply["positions"] == [2, 1]
    assert reply["numbers"] == [3, 6]
    assert reply["cells"] == [["007", "0,50", "1"], ["a;b", "", "2"]]
    assert len(moons.send("POST", "/predict", content=text, headers=csv).json()["predictions"]) == 2
    assert "text/csv" in refusal(open_server.client.post(f"{moons.path}/cells", json={}), 400)


def test_a_reply_of_pictures_is_bounded_by_their_pixels(open_server):
    rows = [[0] * 64] * 4000
    reply = Pupil(open_server, "digits").send("POST", "/rows?limit=4000", json={"rows": rows})
    assert len(reply.json()["rows"]) == 250_000 // 64
