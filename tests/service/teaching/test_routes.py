"""The examples routes, on a real server with each kind of store."""

import base64
import csv
import io
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from pupils import Pupil, deploy
from server import Server, eventually

LEFT = {"x": 0.1, "y": 0.4, "colour": "red"}
RIGHT = {"x": 0.9, "y": 0.4, "colour": "red"}
CSV = {"Content-Type": "text/csv"}
names = (f"model{number}" for number in itertools.count())


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def state(request, tmp_path_factory):
    if request.param == "sqlite":
        return str(tmp_path_factory.mktemp("state") / "examples.db")
    return request.getfixturevalue("cluster").new_store()


@pytest.fixture(scope="module")
def server(state, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    with Server(models, state=state, ready=False, poll_seconds=0.02, max_classes=5) as running:
        yield running


@pytest.fixture
def serve(server, bundles):
    """Serve one of the bundles under a new name."""
    name = next(names)

    def start(kind):
        bundles[kind].save(server.models / name)
        return Pupil(server, name).wait_for(1)

    yield start
    Pupil(server, name).remove()


@pytest.fixture
def sides(serve):
    return serve("sides")


def scattered(count, seed=0):
    generator = np.random.default_rng(seed)
    return [
        {"id": f"e{at}", "row": [x, y, "red"], "label": "left" if side < 0.5 else "right"}
        for at, (x, y, side) in enumerate(generator.random((count, 3)).tolist())
    ]


def test_a_lesson_is_learned_and_a_delete_undoes_it(sides):
    before = sides.describe()
    reply = sides.teach(
        {"id": "a", "row": LEFT, "label": "right"}, {"id": "b", "row": RIGHT, "label": "right"}
    )
    assert reply == {
        "revision": 1,
        "results": [
            {"id": "a", "predicted": "left", "inserted": True},
            {"id": "b", "predicted": "right", "inserted": True},
        ],
    }
    assert sides.predict(LEFT) == ["right"]
    assert sides.describe()["nodes"] == before["nodes"] + 2
    assert sides.explain(LEFT)["nearest"][0]["example"] == {"id": "a", "row": LEFT}

    assert sides.delete("a") == sides.delete("a") == {"revision": 2}
    assert sides.predict(LEFT) == ["left"]
    assert sides.ids() == ["b"]
    sides.delete("b")
    assert sides.standing() == (3, before["digest"])
    assert "no example 'c'" in sides.delete("c", status=404)["error"]


def test_a_taught_row_is_shown_wherever_an_explanation_mentions_it(sides):
    near = LEFT | {"x": LEFT["x"] + 0.001}
    sides.teach({"id": "a", "row": LEFT, "label": "up"}, {"id": "b", "row": near, "label": "down"})
    explanation = sides.explain(near)
    assert explanation["nearest"][0]["example"] == {"id": "b", "row": near}
    assert explanation["rivals"][0]["example"] == {"id": "a", "row": LEFT}
    assert (explanation["lessons"][0]["id"], explanation["lessons"][0]["row"]) == ("b", near)


def test_every_row_of_a_batch_of_several_blocks_predicts_its_label(sides):
    examples = scattered(300)
    assert sides.teach(*examples)["revision"] == 1
    assert sides.predict(*(each["row"] for each in examples)) == [e["label"] for e in examples]


@pytest.mark.parametrize(
    ("kind", "label", "answer"),
    [
        ("halves", "0", 0),
        ("halves", 2.0, 2),
        ("sums", "7.5", pytest.approx(7.5, abs=0.05)),
        ("pairs", {"gap": -3, "sum": 4}, pytest.approx([4, -3], abs=0.05)),
    ],
)
def test_forests_and_regressions_learn_and_labels_keep_their_type(serve, kind, label, answer):
    pupil = serve(kind)
    pupil.teach({"row": [0.3, 0.9], "label": label})
    assert pupil.predict([0.3, 0.9]) == [answer] == [pupil.examples()[0]["label"]]


def test_the_newest_label_wins_for_as_long_as_it_lives(sides):
    for id, label in [("a", "right"), ("b", "middle"), ("c", "left")]:
        sides.teach({"id": id, "row": LEFT, "label": label})
        assert sides.predict(LEFT) == [label]
    for id, label in [("c", "middle"), ("b", "right"), ("a", "left")]:
        sides.delete(id)
        assert sides.predict(LEFT) == [label]


def test_new_classes_can_be_added_refused_and_limited(sides):
    typo = {"row": LEFT, "label": "rihgt"}
    assert "did you mean 'right'" in sides.teach(typo, new_classes=False, status=400)["error"]
    sides.send("POST", "/examples?new_classes=false", 400, json={"examples": [typo]})
    [result] = sides.teach(typo)["results"]
    assert sides.describe()["classes"] == ["left", "right", "rihgt"]
    sides.teach(typo, new_classes=False)
    many = [{"row": LEFT, "label": label} for label in "abc"]
    assert "--max-classes" in sides.teach(*many, status=400)["error"]
    assert sides.ids()[0] == result["id"]
    for id in sides.ids():
        sides.delete(id)
    assert sides.describe()["classes"] == ["left", "right"]


def test_a_retry_changes_nothing_and_other_content_is_a_conflict(sides):
    row = LEFT | {"colour": "green"}
    example = {"id": "a", "row": row, "label": "right", "source": "me"}
    first = sides.teach(example)
    assert sides.teach(example) == first
    assert sides.teach(example | {"row": ["0.1", 0.4, "green"], "source": None}) == first
    fresh = {"id": "b", "row": RIGHT, "label": "left"}
    for part, other in [
        ("label", "left"),
        ("source", "you"),
        ("row", row | {"x": 0.2}),
        ("row", row | {"colour": "pink"}),
    ]:
        refusal = sides.teach(fresh, example | {part: other}, status=409)
        assert f"'a' belongs to an example with another {part}" in refusal["error"]
    sides.teach(fresh, fresh | {"label": "right"}, status=409)
    assert (sides.describe()["revision"], sides.ids()) == (1, ["a"])

    results = sides.teach(fresh, example, fresh)["results"]
    assert results[1] == first["results"][0] and results[0] == results[2]
    assert sides.ids() == ["a", "b"]
    sides.delete("a")
    assert "was deleted" in sides.teach(example, status=409)["error"]


def test_one_bad_example_refuses_the_whole_batch(sides):
    good = {"row": LEFT, "label": "right"}
    for bad, words in [
        ({"row": LEFT | {"x": "wide"}}, "row 2, column 'x'"),
        ({"row": {"x": 1, "y": 1}}, "'colour' is missing"),
        ({"row": 0}, "row 2"),
        ({"row": None}, "row 2"),
        ({"label": None}, "row 2: label"),
        ({"label": ["left"]}, "row 2: label"),
        ({"label": "x" * 1001}, "at most 1,000 characters"),
        ({"id": ""}, "examples.1.id"),
        ({"id": "a\0"}, "printable"),
        ({"id": "a/../b"}, "printable"),
        ({"id": "x" * 257}, "examples.1.id"),
        ({"source": ["me"]}, "examples.1.source"),
        ({"prediction": "p1"}, "examples.1: give either a row or"),
    ]:
        assert words in sides.teach(good, good | bad, status=400)["error"]
    too_big = b'{"examples": [{"row": [NaN, 1%s, "red"], "label": "left"}]}' % (b"0" * 30)
    for body in [b"", b"[]", b"{}", b'{"examples": [{"row": [1, 1, "red"]}]}', too_big]:
        sides.send("POST", "/examples", 400, content=body)
    assert sides.teach() == {"revision": 0, "results": []}
    assert sides.ids() == []


@pytest.mark.parametrize("id", ["a/b c?d#e%2F", "export", "=é🙂", "'; DROP TABLE x; --", 17])
def test_any_printable_id_can_be_deleted(sides, id):
    assert sides.teach({"id": id, "row": LEFT, "label": "left"})["results"][0]["id"] == str(id)
    sides.delete(str(id))
    assert sides.ids() == []


def test_the_list_comes_in_pages_and_can_be_filtered(sides):
    examples = [each | {"source": f"s{at % 3}"} for at, each in enumerate(scattered(300))]
    sides.teach(*examples[:290])
    sides.teach(*examples[290:])
    listed = sides.examples(limit=64)
    assert [{key: each[key] for key in examples[0]} for each in listed] == examples
    assert listed[0]["taught_at"] <= listed[-1]["taught_at"]
    assert sides.send("GET", "/examples?limit=300").json()["next"] is None
    assert sides.ids(label="left", source="s1", limit=7) == [
        each["id"] for each in examples if (each["label"], each["source"]) == ("left", "s1")
    ]
    after = sides.send("GET", "/examples").json()["next"]
    sides.delete(after)
    sides.delete("e100")
    assert sides.ids(after=after) == [each["id"] for each in examples[101:]]
    for query in ["limit=0", "limit=many", "after=nothing", "label="]:
        sides.send("GET", f"/examples?{query}", 400)


def test_a_deleted_example_is_in_no_reply_and_not_in_the_store(sides, holds):
    secret = {"row": LEFT | {"x": 0.1357924}, "label": "secret label", "source": "secret source"}
    sides.teach(*scattered(5), secret | {"id": "gone"})
    traces = [b"0.1357924", b"secret label", b"secret source"]
    assert all(map(holds, traces))
    sides.delete("gone")
    assert not holds(*traces)
    replies = [sides.send("GET", suffix) for suffix in ["", "/examples", "/examples/export"]]
    replies.append(sides.send("POST", "/explain", json={"rows": [LEFT], "top": 99}))
    assert not any(trace in reply.content for reply in replies for trace in traces)


def test_an_example_of_the_bundle_can_be_deleted_for_every_version(sides, bundles, server):
    root = sides.explain(LEFT)["paths"][0]["steps"][0]["example"]["id"]
    assert sides.delete(root) == {"revision": 1}
    assert root not in str(sides.explain(LEFT))
    standing = sides.standing()
    deploy(bundles["sides"], server.models / sides.name)
    assert sides.wait_for(2).standing() == standing


def test_csv_is_taught_and_an_export_is_a_harmless_retry(sides):
    body = "Colour;y;x;side;example_id\nRED;0.4;0.1;right;a\n=1+1;;0.7;@home;-b\n"
    reply = sides.send("POST", "/examples?source=sheet", content=body, headers=CSV).json()
    assert [result["id"] for result in reply["results"]] == ["a", "-b"]
    assert sides.predict(LEFT) == ["right"]
    assert sides.ids(source="sheet") == ["a", "-b"]
    export = sides.send("GET", "/examples/export")
    assert export.headers["content-type"].startswith("text/csv")
    at = sides.examples()[0]["taught_at"]
    assert list(csv.reader(io.StringIO(export.text))) == [
        ["example_id", "x", "y", "colour", "side", "source", "taught_at"],
        ["a", "0.1", "0.4", "red", "right", "sheet", at],
        ["'-b", "0.7", "", "'=1+1", "'@home", "sheet", at],
    ]
    assert sides.send("POST", "/examples", content=export.content, headers=CSV).json() == reply
    sides.send("POST", "/examples", 400, content="x,y,colour\n1,1,red\n", headers=CSV)


def test_an_export_trains_the_next_version_and_brings_nothing_deleted_back(
    sides, server, train, files, tmp_path
):
    far = {id: {"x": x, "y": 3, "colour": "red"} for id, x in [("a", -2), ("b", 3), ("c", 6)]}
    sides.teach(*({"id": id, "row": far[id], "label": f"class {id}"} for id in "ab"))
    (tmp_path / "taught.csv").write_bytes(sides.send("GET", "/examples/export").content)
    bundle = train([files["sides"], tmp_path / "taught.csv"], "side")
    assert {"class a", "class b"} < set(bundle.target_schema.classes)
    sides.delete("b")
    sides.teach({"id": "c", "row": far["c"], "label": "class c"})
    deploy(bundle, server.models / sides.name)

    assert sides.wait_for(2).describe()["revision"] == 3
    a, b, c = sides.predict(*far.values())
    assert (a, c) == ("class a", "class c") and b != "class b"


def test_pictures_are_taught_as_arrays_or_files_and_exported_as_npz(serve, train, files, tmp_path):
    pictures = serve("pictures")
    assert np.load(io.BytesIO(pictures.send("GET", "/examples/export").content))["x"].size == 0
    png = io.BytesIO()
    Image.new("L", (8, 8), 200).save(png, "PNG")
    rows = [[[3] * 4] * 4, [9] * 16, base64.b64encode(png.getvalue()).decode()]
    pictures.teach(*({"id": f"00{at}", "row": row, "label": 7} for at, row in enumerate(rows)))
    assert pictures.predict(*rows) == [7, 7, 7]
    assert [each["row"] for each in pictures.examples()] == rows
    pictures.delete("001")
    (tmp_path / "taught.npz").write_bytes(pictures.send("GET", "/examples/export").content)
    with np.load(tmp_path / "taught.npz") as export:
        assert export["x"].dtype == np.uint8
        assert export["x"].tolist() == [[[3] * 4] * 4, [[200] * 4] * 4]
        assert (export["y"].tolist(), export["example_id"].tolist()) == ([7, 7], ["000", "002"])
    assert train([files["pictures"], tmp_path / "taught.npz"]).target_schema.classes == (0, 1, 7)


def test_an_array_keeps_its_meaning_when_the_columns_move(sides, server, bundles):
    sides.teach({"row": [0.1, 0.8, "red"], "label": "corner"})
    # Saved elsewhere, since saving beside version 1 would keep its order.
    bundles["swapped"].save(server.models / f".{sides.name}").rename(
        server.models / sides.name / "2"
    )
    assert sides.wait_for(2).predict([0.8, 0.1, "red"], [0.1, 0.8, "red"]) == ["corner", "right"]
    assert sides.examples()[0]["row"] == {"x": 0.1, "y": 0.8, "colour": "red"}


def test_a_removed_models_lessons_do_not_come_back_under_an_unrelated_one(sides, server, bundles):
    sides.teach({"row": LEFT, "label": "up"})
    sides.remove()
    other = replace(bundles["wider"].target_schema, classes=("spam", "ham"))
    unrelated = replace(bundles["wider"], target_schema=other)
    for _ in range(2):
        unrelated.save(server.models / sides.name)
    server.client.post(f"/v2/repository/models/{sides.name}/load")
    assert f"softwood forget {sides.name}" in sides.send("GET", status=503).text


def test_a_new_column_is_missing_in_older_lessons_and_an_unreadable_one_is_reported(
    sides, server, bundles
):
    top = LEFT | {"y": 0.9}
    sides.teach(
        {"id": "keyed", "row": LEFT, "label": "one"},
        {"id": "array", "row": list(top.values()), "label": "two"},
        {"id": "long", "row": RIGHT | {"z": 0.5}, "label": "three"},
        {"id": "bad", "row": RIGHT | {"z": "high"}, "label": "one"},
    )
    deploy(bundles["wider"], server.models / sides.name)
    description = sides.wait_for(2).describe()
    assert (description["examples"], description["unfit"]) == (4, 1)
    rows = LEFT | {"z": None}, top | {"z": None}, RIGHT | {"z": 0.5}
    assert sides.predict(*rows) == ["one", "two", "three"]
    [bad] = sides.examples(unfit=True)
    assert bad["id"] == "bad" and "'z'" in bad["unfit"]
    assert sides.ids(unfit=False) == ["keyed", "array", "long"]
    assert "array,0.1,0.9,,red,two" in sides.send("GET", "/examples/export").text
    assert metric(server, "unfit_examples", model=sides.name, version="2") == 1
    assert Pupil(server, sides.name, version=1).predict(LEFT) == ["one"]
    sides.delete("bad")
    assert sides.describe()["unfit"] == 0


def test_a_version_for_another_purpose_is_refused_until_the_name_is_forgotten(
    sides, server, bundles, state, cli
):
    sides.teach({"row": LEFT, "label": "up"})
    folder = server.models / sides.name
    for version, kind, purpose in [
        (2, "sums", 'regression of ["sum"]'),
        (3, "halves", 'classification of ["half"]'),
    ]:
        ran = cli("promote", bundles[kind].save(folder, staged=True), "--state", state)
        assert ran.code and purpose in ran.err and f"softwood forget {sides.name}" in ran.err
        server.client.post(f"/v2/repository/models/{sides.name}/load")  # so that it is listed
        assert purpose in Pupil(server, sides.name, version).send("GET", status=503).json()["error"]

    # One that reaches the folder some other way does not keep the last good one from loading.
    deploy(bundles["halves"], folder)
    for order in ("unload", "load"):
        server.client.post(f"/v2/repository/models/{sides.name}/{order}")
    assert "4" in sides.wait_for(1).describe()["errors"] and sides.predict(LEFT) == ["up"]

    assert "examples: 1," in cli("forget", sides.name, "--state", state).out
    assert sides.wait_for(4).describe()["revision"] == 0
    eventually(lambda: Pupil(server, sides.name, 1).predict(LEFT) == ["left"])
    assert metric(server, "store_went_back_timestamp_seconds") == 0
    assert cli("promote", folder / "2", "--state", state).code == 0


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    [family] = [each for each in families if each.name == f"softwood_{name}"]
    [value] = [sample.value for sample in family.samples if sample.labels == labels]
    return value


def test_running_accuracy_counts_the_answers_before_learning(sides, server):
    assert sides.describe()["running_accuracy"] is None
    assert math.isnan(metric(server, "running_accuracy", model=sides.name))
    sides.teach({"id": "wrong", "row": LEFT, "label": "right"})
    sides.teach(*[{"row": RIGHT, "label": "right"}] * 3)
    assert sides.describe()["running_accuracy"] == 0.75
    assert metric(server, "running_accuracy", model=sides.name) == 0.75
    sides.teach(*[{"row": RIGHT, "label": "right"}] * 996)
    assert sides.describe()["recent_accuracy"] == 0.999
    sides.teach({"row": RIGHT, "label": "right"})
    description = sides.describe()
    assert description["recent_accuracy"] == 1
    assert description["running_accuracy"] == pytest.approx(1000 / 1001)
    sides.delete("wrong")
    assert sides.describe()["running_accuracy"] == 1
    assert metric(server, "taught_examples", model=sides.name) == 1000


def test_running_rmse_is_given_for_each_target(serve, server):
    pairs = serve("pairs")
    [[total, gap]] = pairs.predict([0.5, 0.5])
    pairs.teach({"row": [0.5, 0.5], "label": [total + 3, gap - 4]})
    assert pairs.describe()["running_rmse"] == pytest.approx([3, 4])
    assert metric(server, "running_rmse", model=pairs.name, target="gap") == pytest.approx(4)
    assert "no classes" in pairs.change_classes(409, retire=["sum"])["error"]
    assert pairs.send("GET", "/examples/export").text.startswith("example_id,x,y,sum,gap,")


def test_a_revision_that_does_not_exist_is_a_503(sides):
    sides.teach({"row": LEFT, "label": "right"})
    assert sides.predict(LEFT, min_revision=1) == ["right"]
    reply = sides.send("POST", "/predict?min_revision=2", 503, json={"rows": [LEFT]})
    assert "at revision 1" in reply.json()["error"] and "retry-after" in reply.headers
    sides.send("GET", "/examples?min_revision=2", 503)


def test_what_one_version_is_taught_the_others_know_at_once(sides, server, bundles):
    deploy(bundles["swapped"], server.models / sides.name)
    versions = [sides.wait_for(2), Pupil(server, sides.name, version=1)]
    for turn, label in enumerate(["up", "down", "left", "right"]):
        versions[turn % 2].teach({"row": LEFT, "label": label})
        assert versions[1 - turn % 2].predict(LEFT) == [label]


def test_a_forest_is_taught_warned_and_explained(serve):
    forest = serve("forest")
    before = forest.describe()
    assert (before["examples"], before["teachable"]) == (0, True)
    forest.teach(first := {"id": "a", "row": LEFT, "label": "up"})
    assert forest.predict(LEFT) == ["up"]
    [lesson] = forest.explain(LEFT)["lessons"]
    assert (lesson["id"], lesson["label"], lesson["row"]) == ("a", "up", LEFT)
    [warning] = forest.teach(first, {"id": "b", "row": LEFT, "label": "left"})["warnings"]
    assert warning["row"] == 1 and "'a'" in warning["message"]
    for id in "ab":
        forest.delete(id)
    assert forest.standing() == (4, before["digest"])


def test_wrong_lessons_are_listed_as_suspect_worst_first(serve):
    forest = serve("forest")
    examples = [each for each in scattered(400) if abs(each["row"][0] - 0.5) > 0.2]
    for at, each in enumerate(examples):
        each["label"] = "left" if (each["row"][0] < 0.5) == bool(at % 40) else "right"
    forest.teach(*examples)
    suspects = forest.examples(suspect=True, limit=2)
    assert {each["id"] for each in suspects} == {each["id"] for each in examples[::40]}
    supports = [each["support"] for each in suspects]
    assert supports == sorted(supports)
    others = forest.examples(suspect=False)
    assert len(others) + len(suspects) == len(examples)
    assert 0 <= supports[0] <= supports[-1] < min(each["support"] for each in others) <= 1
    assert forest.delete_matching(suspect=True)["deleted"] == len(suspects)


def test_the_list_is_searched_reversed_counted_and_summarised(sides):
    examples = [each | {"source": f"s{at % 3}"} for at, each in enumerate(scattered(300))]
    sides.teach(*examples)
    sides.teach({"id": "odd", "row": LEFT | {"note": 'Große "Tür"'}, "label": "up"})
    ids = [*(each["id"] for each in examples), "odd"]
    assert sides.ids(order="newest", limit=70) == ids[::-1]
    for search in ['GROSSE "t', "ODD", "up"]:
        assert sides.ids(search=search) == ["odd"]
    assert sides.ids(search="colour") == []
    assert sides.ids(search="e29", order="newest", limit=3) == [*ids[299:289:-1], "e29"]
    page = sides.send("GET", "/examples?source=s1&start=98&limit=5&shown=true").json()
    assert ([each["id"] for each in page["examples"]], page["total"]) == (["e295", "e298"], 100)
    assert list(page["examples"][0]["row"]) == ["x", "y", "colour"]
    summary = sides.send("GET", "/examples/summary").json()
    assert summary["sources"] == [{"source": f"s{n}", "examples": 100} for n in range(3)]
    assert summary["labels"][-1] == {"label": "up", "examples": 1}


def test_what_one_source_taught_since_a_time_is_undone_at_once(sides, holds):
    sides.teach({"id": "old", "row": RIGHT, "label": "up", "source": "bob"})
    before, old = sides.describe()["digest"], sides.examples()[0]["taught_at"]
    careless = scattered(200, seed=77)  # other tests' models in this store hold those of seed 0
    sides.teach(*(each | {"source": "bob", "label": "careless"} for each in careless))
    assert holds(secret := str(careless[0]["row"][0]).encode())
    sides.teach({"id": "ann", "row": LEFT, "label": "up", "source": "ann"})
    since = sides.examples(after="old")[0]["taught_at"]
    filters = {"source": "bob", "since": since}
    assert old < since and sides.ids(until=since) == ["old"]
    assert len(sides.send("GET", "/examples/export", params=filters).text.splitlines()) == 201
    assert sides.delete_matching(**filters, dry_run=True) == {"deleted": 200, "revision": 3}
    assert "200 examples match" in sides.delete_matching(409, **filters, expect=199)["error"]
    assert len(sides.ids()) == 202

    assert sides.delete_matching(**filters, expect=200) == {"deleted": 200, "revision": 4}
    assert sides.delete_matching(**filters) == {"deleted": 0, "revision": 4}
    assert sides.ids() == ["old", "ann"] and not holds(secret)
    assert "was deleted" in sides.teach(careless[0], status=409)["error"]
    sides.delete("ann")
    assert sides.describe()["digest"] == before


def test_a_query_that_could_be_misread_is_refused(sides):
    sides.teach({"id": "a", "row": LEFT, "label": "up", "source": "bob"})
    for method, suffix, words in [
        ("GET", "/examples?sorce=bob", "did you mean 'source'"),
        ("GET", "/examples/export?sorce=bob", "did you mean 'source'"),
        ("GET", "/examples/summary?source=bob", "no query parameter"),
        ("POST", "/examples?new_class=false", "did you mean 'new_classes'"),
        ("DELETE", "/examples/a?dry_run=true", "no query parameter"),
        ("DELETE", "/examples?source=bob&dryrun=true", "did you mean 'dry_run'"),
        ("DELETE", "/examples?source=ann&source=bob", "more than once"),
        ("DELETE", "/examples", "at least one filter"),
        ("DELETE", "/examples?dry_run=false", "at least one filter"),
        ("DELETE", "/examples?since=2026", "2026-01-31"),
        ("DELETE", "/examples?since=", "2026-01-31"),
        ("DELETE", "/examples?search=", "search"),
        ("DELETE", "/examples?label=", "label"),
    ]:
        assert words in sides.send(method, suffix, 400).json()["error"]
    assert sides.delete_matching(source="")["deleted"] == 0
    assert sides.ids() == ["a"]


def test_the_number_of_examples_is_checked_before_any_of_them(sides):
    assert "--max-rows" in sides.teach(*[{}] * 100_001, status=413)["error"]
    assert "examples.0" in sides.teach(*[{}] * 100_000, status=400)["error"]


@pytest.mark.parametrize("kind", ["sides", "forest"])
def test_classes_are_renamed_merged_retired_and_restored_for_every_version(
    serve, server, bundles, kind
):
    pupil, top = serve(kind), {"x": 0.5, "y": 3, "colour": "red"}
    pupil.teach({"id": "a", "row": top, "label": "up"}, {"id": "b", "row": RIGHT, "label": "right"})
    before = pupil.describe()["digest"]
    reply = pupil.change_classes(rename={"left": "port", "up": "right"})
    assert reply == pupil.change_classes(rename={"left": "port", "up": "right"})
    assert reply == {
        "revision": 2,
        "classes": ["port", "right"],
        "renamed": {"left": "port", "up": "right"},
        "retired": [],
    }
    assert pupil.predict(LEFT, top) == ["port", "right"]
    assert [each["label"] for each in pupil.examples()] == ["right", "right"]
    assert (pupil.ids(label="right"), pupil.ids(label="up")) == (["a", "b"], ["a"])
    assert ",up," not in pupil.send("GET", "/examples/export").text

    pupil.change_classes(restore=["up"])
    assert pupil.change_classes(retire=["up"])["retired"] == ["up"]
    assert pupil.predict(top) != ["up"]
    assert [each["retired"] for each in pupil.examples()] == [True, False]
    assert len(pupil.send("GET", "/examples/export").text.splitlines()) == 2
    deploy(bundles["swapped"], server.models / pupil.name)
    assert pupil.wait_for(2).send("GET", "/classes").json()["classes"] == ["port", "right"]
    pupil.change_classes(restore=["up", "left"])
    assert Pupil(server, pupil.name, version=1).standing() == (5, before)


def test_a_change_of_classes_that_makes_no_sense_is_refused(sides):
    for status, body, words in [
        (400, {"rename": {"lfet": "port"}}, "did you mean 'left'"),
        (400, {"rename": {"left": "right", "right": "left"}}, "now means"),
        (400, {"rename": {"left": None}}, "from 1 to 1,000 characters"),
        (400, {"retire": [["left"]]}, "one value"),
        (400, {"retire": "left"}, "retire"),
        (400, {"restore": ["up"]}, "no class 'up'"),
        (400, {"retire": ["left"], "restore": ["left"]}, "must be one of"),
        (400, {"merge": ["left"]}, "no option 'merge'"),
        (409, {"retire": ["left", "right"]}, "every class"),
    ]:
        assert words in sides.change_classes(status, **body)["error"]
    assert sides.describe()["revision"] == 0
