"""The prediction log over HTTP, on both stores."""

from dataclasses import replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import examples
from examples import refusal
from pupils import Pupil, deploy
from server import eventually
from softwood.bundle import Bundle


@pytest.fixture
def http(logging_server):
    return logging_server.client


def predict(http, model, rows):
    return http.post(f"{model}/predict", json={"rows": rows}).json()


def label(http, model, *pairs, **more):
    sent = [{"prediction": id, "label": label, **more} for id, label in pairs]
    return http.post(f"{model}/examples", json={"examples": sent})


def record(http, model, *pairs):
    sent = [{"prediction": id, "label": label} for id, label in pairs]
    return http.post(f"{model}/outcomes", json={"outcomes": sent}).raise_for_status()


def queue(http, model):
    return [each["id"] for each in http.get(f"{model}/review?limit=1000").json()["predictions"]]


def metric(http, model, name, **labels):
    labels["model"] = model.rpartition("/")[2]
    samples = (
        each
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for each in family.samples
    )
    return [s.value for s in samples if s.name == f"softwood_{name}" and s.labels == labels]


@pytest.mark.parametrize(
    ("like", "taught"),
    [("penguins", "Emperor"), ("diabetes", 500), ("digits", 7), ("moons", "star")],
)
def test_feedback_by_id_teaches_the_logged_row(http, fresh, like, taught):
    model, rows = fresh(like), examples.rows(like, 5)
    first = predict(http, model, rows)
    ids = first["ids"]
    item = next(e for e in http.get(f"{model}/review").json()["predictions"] if e["id"] == ids[2])
    assert item["row"] == rows[2] and item["reason"]
    assert item["prediction"] == pytest.approx(item["logged"]) == first["predictions"][2]

    for _ in range(2):
        assert label(http, model, (ids[2], taught), id="once").json()["revision"] == 1
    assert sorted(queue(http, model)) == sorted(ids[:2] + ids[3:])
    assert predict(http, model, rows)["predictions"][2] == pytest.approx(taught)
    assert [each["row"] for each in http.get(f"{model}/examples").json()["examples"]] == [rows[2]]
    assert http.get(f"{model}/predictions/{ids[2]}").json()["labelled"]


def test_a_batch_with_an_unknown_prediction_teaches_nothing(http, fresh):
    model, other = fresh("moons"), fresh("moons")
    [id], [foreign] = (predict(http, each, [[0, 0]])["ids"] for each in (model, other))
    for unknown in (foreign, "p" + "0" * 20 + "-1", "é?", "x" * 200):
        assert "has no prediction" in refusal(label(http, model, (id, "a"), (unknown, "b")), 404)
    refusal(http.delete(f"{model}/predictions/{foreign}"), 404)
    assert http.get(model).json()["revision"] == 0
    assert (queue(http, model), queue(http, other)) == ([id], [foreign])


def test_dismissing_erasing_and_undoing(http, fresh):
    model = fresh("moons")
    dismissed, erased, undone, deleted = ids = predict(http, model, examples.rows("moons", 4))[
        "ids"
    ]
    assert http.delete(f"{model}/review/{dismissed}").json() == {"id": dismissed, "dismissed": True}
    for _ in range(2):
        assert http.delete(f"{model}/predictions/{erased}").json()["erased"]
    label(http, model, (undone, "upper"), source="careless")
    label(http, model, (deleted, "upper"), id="private")
    assert queue(http, model) == []

    http.put(f"{model}/review/{dismissed}")
    http.delete(f"{model}/examples?source=careless&requeue=true")
    http.delete(f"{model}/examples/private")
    assert sorted(queue(http, model)) == [dismissed, undone]
    assert [http.get(f"{model}/predictions/{id}").status_code for id in ids] == [200, 404, 200, 404]
    refusal(http.put(f"{model}/review/{erased}"), 404)
    assert http.get(f"{model}/accuracy").json()["labelled"] == 0


def test_every_way_in_is_logged_with_what_was_sent(http, fresh):
    model, row = fresh("penguins"), examples.rows("penguins", 1)[0] | {"island": "Atlantis"}
    table = "\n".join(",".join(each) for each in (row, row.values()))
    replied = http.post(f"{model}/predict", content=table, headers={"Content-Type": "text/csv"})
    [id] = replied.json()["ids"]
    assert http.get(f"{model}/predictions/{id}").json()["row"]["island"] == "Atlantis"

    model = fresh("moons")
    tensors = {"inputs": [examples.tensor("points", [[0.25, 0.5]])]}
    assert http.post(f"{model.replace('v1', 'v2')}/infer", json=tensors).is_success
    assert "ids" not in http.post(f"{model}/predict?log=false", json={"rows": [[1, 1]]}).json()
    assert predict(http, model, [])["ids"] == []
    [id] = queue(http, model)
    label(http, model, (id, "star"))
    assert predict(http, model, [[0.25, 0.5]])["predictions"] == ["star"]


def test_live_accuracy_judges_what_was_answered_at_the_time(http, fresh):
    model = fresh("penguins")
    assert http.get(f"{model}/accuracy").json() == {"labelled": 0, "accuracy": None, "version": 1}
    reply = predict(http, model, examples.rows("penguins", 4))
    ids, said = reply["ids"], reply["predictions"]
    wrong = {"Adelie": "Gentoo", "Gentoo": "Chinstrap", "Chinstrap": "Adelie"}
    record(http, model, *zip(ids, map(wrong.get, said), strict=True))
    http.post(f"{model}/classes", json={"rename": {said[0]: "renamed"}})
    record(http, model, (ids[0], "renamed"))
    assert http.get(f"{model}/accuracy").json() == {"labelled": 4, "accuracy": 0.25, "version": 1}
    assert metric(http, model, "live_accuracy") == [0.25]

    model = fresh("diabetes")
    reply = predict(http, model, examples.rows("diabetes", 2))
    record(http, model, *zip(reply["ids"], np.add(reply["predictions"], [1, 7]), strict=True))
    assert http.get(f"{model}/accuracy").json()["rmse"] == pytest.approx(5, abs=1e-3)


def test_figures_belong_to_a_bundle_and_not_to_its_number(logging_server, http, fresh, referenced):
    model = fresh("moons")
    pupil = Pupil(logging_server, model.rpartition("/")[2])
    folder, bundle = logging_server.models / pupil.name, Bundle.read(referenced / "moons")
    [id] = predict(http, model, [[0, 1]])["ids"]
    record(http, model, (id, "lower"))
    assert bundle.checksum.startswith(http.get(f"{model}/predictions/{id}").json()["bundle"])

    pupil.remove()
    replace(bundle, scores={**bundle.scores, "error": 0.5}).save(folder)
    http.post(f"/v2/repository/models/{pupil.name}/load")
    assert http.get(f"{model}/accuracy").json() == {"labelled": 0, "accuracy": None, "version": 1}
    assert http.get(f"{model}/drift").json()["predictions"]["distance"] is None
    assert metric(http, model, "live_labelled") == [1]  # The gauges are of the model.
    bundle.save(folder)
    assert pupil.wait_for(2).send("GET", "/accuracy").json()["labelled"] == 1


def test_drift_is_of_the_latest_rows_and_reaches_the_metrics_unasked(logging_server, http, fresh):
    model, rows = fresh("penguins"), examples.rows("penguins", 300)
    assert http.get(f"{model}/drift").json()["predictions"] == {"distance": None, "drifted": False}
    predict(http, model, [row | {"island": "Dream"} for row in rows])
    if "postgresql" in str(logging_server.flags["state"]):
        http.get(f"{model}/drift")  # One store is enough to wait for the timer with.
    eventually(lambda: metric(http, model, "drifted", column="island") == [1])
    assert metric(http, model, "drifted", column="sex") == [0]
    assert metric(http, model, "logged_predictions_total") == [300]

    predict(http, model, rows)
    found = http.get(f"{model}/drift?limit=300").json()
    assert found["rows"] == 300 and not any(each["drifted"] for each in found["columns"].values())
    assert "did you mean 'limit'" in refusal(http.get(f"{model}/drift?limt=3"), 400)


def test_a_version_with_other_columns_passes_over_what_it_cannot_read(
    logging_server, http, fresh, referenced
):
    model = fresh("moons")
    predict(http, model, [[0, 1]])
    row = examples.rows("penguins", 1)[0]
    [fitting] = predict(http, model, [{"x": 1, "y": 0, **row}])["ids"]
    deploy(Bundle.read(referenced / "penguins"), logging_server.models / model.rpartition("/")[2])
    eventually(lambda: http.get(model).json()["version"] == 2)
    assert queue(http, model) == [fitting]


def test_without_the_flag_nothing_is_logged(example_server):
    http, model = example_server.client, "/v1/models/moons"
    assert "ids" not in predict(http, model, [[0, 0]])
    for reply in (
        http.get(f"{model}/review"),
        http.get(f"{model}/drift"),
        label(http, model, ("p", 1)),
    ):
        assert "--log-predictions" in refusal(reply, 409)
