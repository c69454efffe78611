import csv
import io
import random

import numpy as np
import pytest

import examples
from examples import refusal


def test_the_list_holds_each_description(http):
    listed = http.get("/v1/models").json()

    assert [each["name"] for each in listed["models"]] == sorted(examples.NAMES)
    for described in listed["models"]:
        model = examples.load(described["name"])
        assert described == http.get(f"/v1/models/{model.name}/versions/1").json()
        assert [column["name"] for column in described["columns"]] == model.columns
        facts = [
            described[key] for key in ("kind", "task", "nodes", "digest", "version", "revision")
        ]
        assert facts == [model.kind, model.task, model.nodes, model.digest, 1, 0]


@pytest.mark.parametrize("count", [0, 1, 700])
@pytest.mark.parametrize("name", examples.NAMES)
def test_predictions_are_the_models_own(http, name, count):
    model, rows = examples.load(name), examples.rows(name, count)

    reply = http.post(f"/v1/models/{name}/predict", json={"rows": rows}).json()

    assert (reply["version"], reply["revision"]) == (1, 0)
    if model.classes:
        assert reply["predictions"] == model.predict(rows).tolist()
        assert reply["classes"] == list(model.classes)
        expected = model.predict_proba(rows)
        np.testing.assert_allclose(
            np.reshape(reply["probabilities"], expected.shape), expected, atol=1e-4
        )
    else:
        assert not {"classes", "probabilities"} & reply.keys()
        np.testing.assert_allclose(reply["predictions"], model.predict(rows), rtol=1e-4)


@pytest.mark.parametrize("verb", ["predict", "explain"])
def test_csv_gives_the_same_reply_as_json(http, verb):
    rows, text = examples.rows("penguins", 9), io.StringIO()
    writer = csv.DictWriter(text, sorted(rows[0]), delimiter=";")
    writer.writeheader()
    writer.writerows(rows)
    path = f"/v1/models/penguins/{verb}"
    options = {"top": 1, "target": "Gentoo"} if verb == "explain" else {"log": False}

    reply = http.post(
        path,
        params=options,
        content=text.getvalue(),
        headers={"Content-Type": "text/csv; charset=utf-8"},
    )

    assert reply.status_code == 200
    assert reply.json() == http.post(path, json={"rows": rows, **options}).json()


def test_a_bare_nan_is_a_missing_value(http):
    bare, null = (
        http.post("/v1/models/moons/predict", content=f'{{"rows": [[0.5, {gap}]]}}')
        for gap in ("NaN", "null")
    )
    assert bare.status_code == 200
    assert bare.json() == null.json()


def test_an_image_may_be_a_file(http):
    rows = [examples.png(40)]
    reply = http.post("/v1/models/digits/predict", json={"rows": rows}).json()
    assert reply["predictions"] == examples.load("digits").predict(rows).tolist()


def test_a_forests_explanations_add_up(http):
    body = {"rows": examples.rows("penguins", 30), "target": "Adelie", "top": 2}

    explanations = http.post("/v1/models/penguins/explain", json=body).json()["explanations"]

    predicted = examples.load("penguins").predict(body["rows"]).tolist()
    assert [each["prediction"] for each in explanations] == predicted
    for each in explanations:
        assert (each["target"], len(each["paths"]), len(each["wavelets"])) == ("Adelie", 2, 2)
        total = each["baseline"] + sum(each["attributions"].values()) + each["remainder"]
        assert total == pytest.approx(each["output"], abs=1e-3)


def test_a_boundary_trees_explanation_shows_its_examples(http):
    body = {"rows": examples.rows("digits", 1), "top": 10**30}

    (explanation,) = http.post("/v1/models/digits/explain", json=body).json()["explanations"]

    assert explanation["nearest"][0]["label"] == explanation["prediction"]
    assert np.shape(explanation["paths"][0]["steps"][0]["example"]["row"]) == (8, 8)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("pengiuns/predict", "{}", 404, "did you mean 'penguins'"),
        ("moons/versions/2/predict", "{}", 404, "no version '2'; it has 1"),
        ("moons/versions/new/predict", "{}", 404, "no version 'new'"),
        ("moons/guess", "{}", 404, "no such route"),
        ("moons/predict", "", 400, "it is empty"),
        ("moons/predict", '{"rows": [[1, 2]', 400, "not valid JSON"),
        ("moons/predict", b'{"rows": [["\xff", 2]]}', 400, "not valid JSON"),
        ("moons/predict", "[[1, 2]]", 400, '{"rows"'),
        ("moons/predict", '{"rows": {"x": [1], "y": [2]}}', 400, "a list even for one row"),
        ("moons/predict", '{"rows": [{"X": 1, "y": 2}]}', 400, "'x' is missing; is 'X'"),
        ("moons/predict", '{"rows": [[1, 2], [1, "two"]]}', 400, "row 2, column 'y'"),
        ("moons/predict", '{"rows": [[1, Infinity]]}', 400, "infinity"),
        ("moons/predict", f'{{"rows": [[NaN, 1{"0" * 400}]]}}', 400, "column 'y'"),
        ("moons/predict?min_revision=soon", '{"rows": []}', 400, "min_revision"),
        ("moons/predict?min_revision=1", '{"rows": []}', 503, "revision"),
        ("diabetes/predict?min_revision=1", '{"rows": []}', 503, "revision"),
        ("moons/explain", '{"rows": [[1, 2]], "top": -1}', 400, "top must be"),
        ("moons/explain", '{"rows": [[1, 2]], "target": "uper"}', 400, "did you mean 'upper'"),
        ("digits/predict", '{"rows": ["bm8gcGljdHVyZQ=="]}', 400, "PNG or JPEG"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why(http, path, body, status, words):
    assert words in refusal(http.post(f"/v1/models/{path}", content=body), status)


@pytest.mark.parametrize(
    ("text", "words"), [("", "empty"), ("x\n1\n", "'y'"), ("x,y\n1,2\n3,four\n", "'four'")]
)
def test_bad_csv_is_told_why(http, text, words):
    reply = http.post(
        "/v1/models/moons/predict", content=text, headers={"Content-Type": "text/csv"}
    )
    assert words in refusal(reply, 400)


def test_odd_cells_and_options_never_fail_the_server(http):
    odd = [None, True, -0.0, 1e308, -(10**19), "", "é\0", "1e999", [], [[]], [1, [2]], {}, {"a": 1}]
    chance, statuses = random.Random(0), set()
    for name in examples.NAMES:
        (good,) = examples.rows(name, 1)
        for _ in range(40):
            row = good.copy()
            row[chance.choice(list(row) if isinstance(row, dict) else range(len(row)))] = (
                chance.choice(odd)
            )
            body = {
                "rows": [row],
                chance.choice(["rows", "top", "target", "other"]): chance.choice(odd),
            }
            reply = http.post(
                f"/v1/models/{name}/{chance.choice(['predict', 'explain'])}", json=body
            )
            assert reply.status_code in (200, 400), (name, body, reply.text)
            statuses.add(reply.status_code)
    assert statuses == {200, 400}


@pytest.mark.parametrize("verb", ["predict", "explain"])
def test_strange_values_get_warnings_and_usual_ones_none(http, verb):
    rows, path = examples.rows("penguins", 2), f"/v1/models/penguins/{verb}"
    assert "warnings" not in http.post(path, json={"rows": rows}).json()
    rows[1] |= {"island": "Atlantis", "body_mass_g": 4.5e6}

    warnings = http.post(path, json={"rows": rows}).json()["warnings"]

    assert [(w["row"], w["column"]) for w in warnings] == [(1, "island"), (1, "body_mass_g")]
    assert "Atlantis" in warnings[0]["message"]


def test_neighbours_are_those_of_the_library(http):
    rows, path = examples.rows("moons", 9), "/v1/models/moons/neighbours"
    reply = http.post(path, json={"rows": rows, "k": 3}).json()

    for given, expected in zip(
        reply["neighbours"], examples.load("moons").neighbours(rows, 3), strict=True
    ):
        assert [each["example"] for each in given] == [each["example"] for each in expected]
    assert http.post(path, json={"rows": rows[:1], "k": 10**18, "breadth": 10**18}).is_success
    assert "1 or more" in refusal(http.post(path, json={"rows": rows, "k": 0}), 400)
    rows = examples.rows("diabetes", 2)
    forest = http.post("/v1/models/diabetes/neighbours", json={"rows": rows}).json()
    assert forest["neighbours"] == examples.load("diabetes").neighbours(rows)


def test_a_counterfactual_comes_when_columns_may_change(http):
    path, row = "/v1/models/penguins/explain", examples.rows("penguins", 1)[0]
    columns = ["bill_length_mm", "flipper_length_mm"]
    table = f"{','.join(row)}\n{','.join(row.values())}\n"

    (given,) = http.post(path, json={"rows": [row], "change": columns}).json()["explanations"]
    by_query = http.post(
        path, params={"change": columns}, content=table, headers={"Content-Type": "text/csv"}
    )

    found = given["counterfactual"]
    assert found == by_query.json()["explanations"][0]["counterfactual"]
    (changed,) = examples.load("penguins").predict([row | found["changes"]])
    assert changed == found["prediction"] != given["prediction"]
    for change, words in (("year", "valid list"), (["yeer"], "did you mean 'year'")):
        assert words in refusal(http.post(path, json={"rows": [row], "change": change}), 400)


def test_every_route_refuses_an_unknown_option_by_name(http):
    data = {"examples": {"examples": []}, "classes": {"restore": []}}
    data["outcomes"] = {"outcomes": []}
    routes = http.get("/openapi.json").json()["paths"]
    checked = 0
    for route, methods in routes.items():
        path = route.format(name="moons", version=1, id="a", reference="a")
        for method in methods if route.startswith("/v1") else ():
            body = data.get(route.rpartition("/")[2], {"rows": []}) if method == "post" else {}
            in_query = http.request(method, path, params={"learn": "false"}, json=body)
            assert "'learn'" in refusal(in_query, 400), (method, route)
            # Two take only CSV, and KServe's clients may send keys of their own.
            if not route.endswith(("/cells", "/scored", ":predict", ":explain")):
                in_body = http.request(method, path, json=body | {"learn": False})
                assert "'learn'" in refusal(in_body, 400), (method, route)
            if "/references/" not in route:  # which would erase one, on a server that is shared
                assert "min_revision" not in http.request(method, f"{path}?min_revision=0").text
            checked += 1
    assert checked > 40


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("POST", "explain?revision=0", {"rows": []}, "did you mean 'min_revision'"),
        ("POST", "explain?top=1&top=2", {"rows": []}, "'top' is given more than once"),
        ("POST", "explain?top=1", {"rows": [], "top": 2}, "another in the body"),
        ("POST", "explain", {"rows": [], "top": True}, "top must be a whole number"),
        ("POST", "predict", {"rows": [], "top": 2}, "no option 'top'"),
        ("POST", "examples", {"examples": [{"row": [0, 0], "label": 1, "weight": 2}]}, "'weight'"),
        ("DELETE", "examples?label=upper", {"dry_run": True}, "'dry_run'"),
    ],
)
def test_an_option_is_never_passed_over(http, method, path, body, words):
    assert words in refusal(http.request(method, f"/v1/models/moons/{path}", json=body), 400)


def test_min_revision_counts_in_a_body_and_a_row_may_have_extra_keys(http):
    path, rows = "/v1/models/moons/predict", [{"x": 0, "y": 0, "learn": False}]
    assert http.post(path, json={"rows": rows, "min_revision": 0, "log": None}).is_success
    assert "revision" in refusal(http.post(path, json={"rows": rows, "min_revision": 1}), 503)
