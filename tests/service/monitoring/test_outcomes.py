"""References, outcomes, quality and erasing, through the client and on both stores."""

import io
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import examples
import softwood
from examples import refusal
from server import eventually
from softwood import Client
from softwood.bundle import Bundle
from softwood.client import ServerError
from softwood.monitoring.review import is_audit
from softwood.versions import promote

CSV = {"Content-Type": "text/csv"}
only_once = pytest.mark.parametrize("logging_server", ["sqlite"], indirect=True)


@pytest.fixture
def client(logging_server):
    with Client(logging_server.url) as client:
        yield client


@pytest.fixture
def http(logging_server):
    return logging_server.client


@pytest.fixture
def named(fresh):
    return lambda like: fresh(like).rpartition("/")[2]


def now():
    return datetime.now(UTC)


def outcomes_of(client, name, **filters):
    return [(each["reference"], each["outcome"]) for each in client.predictions(name, **filters)]


def calibration_error(hits, chances):
    """Of the second of two classes, or else of each row's likeliest."""
    at = np.arange(len(hits)), 1 if hits.shape[1] == 2 else chances.argmax(axis=1)
    observed, predicted = calibration_curve(hits[at], chances[at], n_bins=10)
    counts, _ = np.histogram(chances[at], 10, (0, 1))
    return np.average(abs(observed - predicted), weights=counts[counts > 0])


@pytest.mark.parametrize("like", examples.NAMES)
def test_outcomes_change_no_answer_and_are_scored_as_scikit_learn_does(client, named, like):
    name, rows, random = named(like), examples.rows(like, 120), np.random.default_rng(0)
    before = client.answer(name, rows, references=range(120))
    assert before["logged"] is True
    said = np.array(before["predictions"])[:100]
    if classes := before.get("classes"):
        truth = np.where(random.random(100) < 0.5, said, random.choice(classes, 100))
    else:
        truth = said + random.normal(size=100)
    assert client.outcomes(name, truth, references=map(str, range(100)))["recorded"] == 100
    after = client.answer(name, rows, log=False)
    assert all(after[key] == before[key] for key in after)

    if classes:
        chances = np.array(before["probabilities"], np.float32)[:100].astype(float)
        hits = truth[:, None] == np.array(classes)
        ranked = 1 if len(classes) == 2 else slice(None)
        expected = {
            "accuracy": metrics.accuracy_score(truth, said),
            "auc": metrics.roc_auc_score(hits[:, ranked], chances[:, ranked]),
            "log_loss": -np.log(chances[hits].clip(1e-15)).mean(),
            "calibration_error": calibration_error(hits, chances),
        }
    else:
        expected = {"rmse": metrics.root_mean_squared_error(truth, said)}
    report = client.quality(name, by="month")
    overall = report["overall"]
    assert (overall["predictions"], overall["labelled"]) == (120, 100)
    assert report["periods"] == [{"start": f"{now():%Y-%m}-01T00:00:00Z", **overall}]
    for figure, value in expected.items():
        low, high = overall["intervals"][figure]
        assert low < overall[figure] == pytest.approx(value, rel=1e-5) and value < high
    assert client.quality(name, until=now() - timedelta(hours=1))["periods"] == []


def test_an_outcome_lands_on_one_prediction_or_is_listed(client, named):
    name, rows = named("moons"), examples.rows("moons", 3)
    start = now()
    january = client.answer(name, rows, references=["ann", "bob", "cy"])["ids"]
    cut = now()
    client.answer(name, rows[:2], references=["ann", "bob"])

    reply = client.outcomes(name, ["upper"] * 3, references=["ann", "an", "cy"])
    reasons = [(e["row"], e["reference"], e["reason"].split(":")[0]) for e in reply["unmatched"]]
    assert reply["recorded"] == 1 and reasons == [(0, "ann", "ambiguous"), (1, "an", "unknown")]
    assert client.outcomes(name, ["upper"], references=["ann"], predicted_before=start)["unmatched"]
    reply = client.outcomes(
        name, ["upper"], references=["ann"], predicted_before=cut, otherwise="lower"
    )
    assert (reply["recorded"], reply["otherwise"]) == (2, 1)
    labelled = [("ann", "upper"), ("bob", "lower"), ("cy", "upper")]
    assert outcomes_of(client, name, labelled=True, limit=2) == labelled
    assert outcomes_of(client, name, since=cut) == [("ann", None), ("bob", None)]
    assert outcomes_of(client, name, reference="ann") == [("ann", "upper"), ("ann", None)]

    last = client.get(name, "/outcomes/count")["last"]
    client.outcomes(name, ["upper"], ids=january[:1])
    assert client.get(name, "/outcomes/count", after=last)["outcomes"] == 0
    assert client.outcomes(name, ["lower", "lower"], ids=[january[0], "p\0"])["recorded"] == 1
    [changed] = client.recorded_outcomes(name, last)
    assert (changed["prediction"], changed["row"], changed["label"]) == (
        january[0],
        rows[0],
        "lower",
    )
    assert client.quality(name)["overall"]["labelled"] == 3


@only_once
def test_bad_outcomes_are_named_with_their_row_and_none_is_recorded(client, http, named):
    moons, diabetes = named("moons"), named("diabetes")
    for name, like in (moons, "moons"), (diabetes, "diabetes"):
        client.answer(name, examples.rows(like, 2), references=["a", "b"])

    def sent(name, text, query=""):
        return http.post(f"/v1/models/{name}/outcomes{query}", content=text, headers=CSV)

    assert "row 3: the label 'uper'" in refusal(
        sent(moons, "reference,label\na,upper\nb,uper"), 400
    )
    assert "row 3" in refusal(sent(diabetes, "reference,label\na,1\nb,many"), 400)
    assert "needs a column" in refusal(sent(moons, "customer,label\na,upper"), 400)
    late = "reference,label,predicted_before\na,upper,soon"
    assert "row 2: predicted_before: 'soon' is not a time" in refusal(sent(moons, late), 400)
    with pytest.raises(ServerError, match=r"row 2.*finite number"):
        client.outcomes(diabetes, [1, "many"], references=["a", "b"])
    with pytest.raises(ServerError, match="row 1: give a reference"):
        client.outcomes(moons, ["upper"], references=[None])
    for body in ({}, [], {"outcomes": [{"reference": "a", "label": "upper", "lable": 1}]}):
        refusal(http.post(f"/v1/models/{moons}/outcomes", json=body), 400)
    assert not client.predictions(moons, labelled=True) + client.predictions(
        diabetes, labelled=True
    )

    rest = "?otherwise=lower&predicted_before=2999-01-01"
    assert sent(moons, "\ufeffReference;Label\r\nb;upper\r\n", rest).json()["recorded"] == 2
    file = pd.read_csv(io.BytesIO(http.get(f"/v1/models/{moons}/predictions/export").content))
    [target] = client.describe(moons)["targets"]
    assert file[["reference", target]].values.tolist() == [["a", "lower"], ["b", "upper"]]


@pytest.mark.parametrize("like", ["moons", "diabetes"])
def test_a_large_request_is_listed_labelled_and_erased_row_by_row(client, named, like):
    name, model = named(like), examples.load(like)
    frame = pd.DataFrame(examples.rows(like, 30) * 70, columns=model.columns)
    frame["note"] = [f"note {at}" for at in frame.index]
    rows = frame.to_dict("records")
    # A frame goes as Arrow and a list as JSON.
    reply = client.answer(name, frame if like == "moons" else rows)
    ids, label = reply["ids"], reply["predictions"][0]
    listed = [(e["id"], e["row"], e["prediction"]) for e in client.predictions(name)]
    assert listed == list(zip(ids, rows, reply["predictions"], strict=True))
    assert client.explain_logged(name, ids[2050])["prediction"] == reply["predictions"][2050]
    assert client.review(name, 1) and client.drift(name)["rows"] == 2000
    assert client.quality(name)["overall"]["predictions"] == 2100

    changes = {
        "outcome": lambda id: client.outcomes(name, [label], ids=[id]),
        "dismissed": lambda id: client.dismiss(name, id),
        "labelled": lambda id: client.feedback(name, [id], [label]),
    }
    for key, change in changes.items():
        change(id := client.answer(name, frame[:500])["ids"][0])
        assert client.logged(name, id)[key]
    client.erase(name, ids[2000])
    assert [e["id"] for e in client.predictions(name)][1999:2001] == [ids[1999], ids[2001]]
    client.outcomes(name, [], ids=[], otherwise=label, predicted_before="2999-01-01T00:00Z")
    assert client.quality(name)["overall"]["labelled"] == 2099 + 3 * 500


@only_once
def test_a_reference_can_be_erased_however_it_is_written_or_else_is_refused(client, named):
    name = named("moons")
    for reference in ("a\0b", "..", "a/../b/", "50% ?#", "cafe\u0301", "x" * 256, 0, 2**60):
        client.answer(name, [[0, 0]], references=[reference])
        assert client.erase_reference(name, reference)["predictions"] == 1
    for reference, problem in ("a\nb", "one line"), ("x" * 257, "256"), (2.0**60, "lost digits"):
        with pytest.raises(ServerError, match=f"row 2: reference: .*{problem}"):
            client.answer(name, [[0, 0]] * 2, references=["ann", reference])


def test_references_with_the_log_off_are_refused(example_server):
    body = {"rows": [[0, 0]], "references": ["ann"]}
    reply = example_server.client.post("/v1/models/moons/predict", json=body)
    assert "--log-predictions" in refusal(reply, 409)


@only_once
def test_a_row_with_the_trained_column_is_logged_under_it_by_any_transport(
    logging_server, client, http
):
    bundle = examples.load("moons").bundle
    bundle = replace(bundle, schema=replace(bundle.schema, reference="customer"))
    bundle.save(logging_server.models / "keyed")
    eventually(lambda: http.get("/v1/models/keyed").is_success)
    assert client.answer("keyed", [{"x": 0, "y": 1, "customer": 7.0}, [1, 1]])["logged"]
    assert http.post("/v1/models/keyed/predict", content="Customer,x,y\n007,0,1", headers=CSV)
    cells = {"x": [0.5], "y": [0.5], "customer": ["v2"]}
    inputs = [
        {
            "name": key,
            "shape": [1],
            "datatype": "BYTES" if key == "customer" else "FP64",
            "data": data,
        }
        for key, data in cells.items()
    ]
    assert http.post("/v2/models/keyed/infer", json={"inputs": inputs}).json()["parameters"][
        "logged"
    ]
    assert [each["reference"] for each in client.predictions("keyed")] == ["7", None, "007", "v2"]
    client.teach("keyed", [{"x": 0, "y": 1, "customer": "ann"}], ["upper"])
    assert [each["reference"] for each in client.examples("keyed")] == ["ann"]
    with pytest.raises(ServerError, match="must not be the reference"):
        client.teach("keyed", [[0, 0]], ["upper"], ids=["bob"], references=["bob"])
    body = {"rows": [[0, 0]], "references": []}
    assert "one for each" in refusal(http.post("/v1/models/keyed/predict", json=body), 400)


def test_erasing_finds_rows_that_name_the_reference_only_in_their_cells(
    logging_server, client, named
):
    name, rows = named("moons"), [{"x": 0, "y": at, "customer": at} for at in range(600)]
    client.answer(name, [rows[7], rows[77], {"x": 7, "y": 0, "customer": [7]}])
    client.answer(name, pd.DataFrame(rows))  # So many are stored together.
    client.teach(name, [rows[7], rows[77]], ["upper"] * 2)
    bundle = Bundle.read(folder := logging_server.models / name)
    replace(bundle, schema=replace(bundle.schema, reference="customer")).save(folder)
    eventually(lambda: client.describe(name)["version"] == 2)
    spelt = [{"x": 0, "y": 0, key: 7} for key in ("customer", "Customer ")]
    client.answer(name, spelt)
    client.answer(name, pd.DataFrame(spelt[1:] * 600))
    client.answer(name, [rows[7], rows[8]], references=["order 1", "order 2"])
    client.teach(name, [rows[7]], ["upper"], references=["order 3"])
    client.answer(f"{name}/1", [rows[7]])

    erased = client.erase_reference(name, 7)
    assert (erased["predictions"], erased["examples"]) == (606, 2)
    left = [each["row"]["customer"] for each in client.predictions(name, limit=1000)]
    assert len(left) == 602 and 7 not in left
    assert [each["row"] for each in client.examples(name)] == [rows[77]]
    promote(folder / "1")
    eventually(lambda: client.describe(name)["version"] == 1)
    assert client.erase_reference(name, 77)["predictions"] == 2


@only_once
def test_an_export_keeps_its_references_when_it_is_taught_elsewhere(client, http, named):
    here, there = named("moons"), named("moons")
    client.teach(here, [[0, 0], [1, 1]], ["upper"] * 2, references=["ann", None])
    _, file = client.download_export(here)
    http.post(f"/v1/models/{there}/examples", content=file, headers=CSV).raise_for_status()
    assert client.erase_reference(there, "ann")["examples"] == 1


def stored_bytes(request, state):
    """All of a store, and in SQLite every compressed value once more, inflated."""
    if str(state).startswith("postgresql"):
        return request.getfixturevalue("cluster").dump(state)
    content = b"".join(path.read_bytes() for path in state.parent.glob(f"{state.name}*"))
    with closing(sqlite3.connect(state)) as connection, suppress(zlib.error):
        for (body,) in connection.execute("SELECT body FROM softwood_events"):
            content += zlib.decompress(body)
    return content


def test_erasing_a_reference_leaves_nothing_of_it(request, logging_server, client, named):
    name, row = named("penguins"), examples.rows("penguins", 1)[0]
    gone, stays = f"{name}/CUST0212", f"{name}/CUST02120"
    rows = [row | {"note": f"secret of {each}!"} for each in (gone, stays, gone)]
    ids = client.answer(name, rows, references=[gone, stays, gone])["ids"]
    client.outcomes(name, ["Gentoo"] * 2, ids=ids[:2])
    client.feedback(name, ids[:2], ["Adelie"] * 2)
    client.teach(name, rows[:1], ["Adelie"], references=[gone])

    counts = {"predictions": 2, "outcomes": 1, "examples": 2, "versions": []}
    assert counts.items() <= client.erase_reference(name, gone).items()
    assert outcomes_of(client, name) == [(stays, "Gentoo")]
    assert [each["reference"] for each in client.examples(name)] == [stays]
    assert client.outcomes(name, ["Gentoo"], references=[gone])["unmatched"]
    assert len(client.erased(name)["references"]) == 1
    stored = stored_bytes(request, logging_server.flags["state"])
    for text, held in (f"{gone}!", False), (f'{gone}"', False), (f"{stays}!", True):
        assert (text.encode() in stored or text.encode().hex().encode() in stored) is held
    assert client.erase_reference(name, gone)["predictions"] == 0

    client.delete(name, next(client.examples(name))["id"])
    assert not client.predictions(name) and not list(client.recorded_outcomes(name))
    assert f"outcome-{ids[1]}" in client.erased(name)["examples"]


@pytest.mark.parametrize(
    ("logging_server", "like", "label"),
    [
        ("sqlite", "penguins", "Emperor"),
        ("sqlite", "diabetes", 500),
        ("sqlite", "moons", "star"),
        ("postgresql", "penguins", "Emperor"),
    ],
    indirect=["logging_server"],
)
def test_an_old_answer_is_explained_as_it_was_then(logging_server, client, named, like, label):
    name, rows = named(like), examples.rows(like, 60)
    client.teach(name, rows[:1], [label], ids=["then"])
    [id], [then] = client.answer(name, rows[:1])["ids"], client.explain(name, rows[:1])
    other = client.predict(name, rows[1:2]).tolist()
    client.teach(name, rows[:50] * 20, other * 1000)
    client.delete(name, "then")
    folder = logging_server.models / name
    bundle = Bundle.read(folder)
    replace(bundle, scores={**bundle.scores, "rows": 1}).save(folder)
    eventually(lambda: client.describe(name)["version"] == 2)

    old = client.explain_logged(name, id)
    assert (old["version"], old["revision"], old["lessons"]) == (1, 1, [{"id": "then"}])
    for key in {"prediction", "probability", "output", "attributions", "lesson_shift"} & {*then}:
        assert old[key] == pytest.approx(then[key], abs=1e-5), key
    assert client.quality(f"{name}/2")["overall"]["predictions"] == 0

    shutil.rmtree(folder / "1")
    eventually(lambda: client.describe(name)["versions"] == [2])
    with pytest.raises(ServerError, match="version 1, which gave this answer, is gone"):
        client.explain_logged(name, id)


@only_once
@pytest.mark.parametrize("kind", ["text", "photo"])
def test_texts_and_photos_have_outcomes_too(logging_server, client, http, tmp_path, kind):
    from encoders import photos, tickets
    from kinds import blank_encoded

    rows, labels = {"text": tickets, "photo": photos}[kind](18)
    model = softwood.load(blank_encoded(kind, "cell").save(tmp_path))
    model.learn(rows[:12], labels[:12])
    model.save(logging_server.models / kind)
    eventually(lambda: http.get(f"/v1/models/{kind}").is_success, 120)
    answers = client.answer(kind, rows[12:], references=range(6))
    assert client.outcomes(kind, labels[12:], references=range(6))["recorded"] == 6

    accuracy = metrics.accuracy_score(labels[12:], answers["predictions"])
    for replay in (False, True):
        overall = client.quality(f"{kind}/1", replay=replay)["overall"]
        assert (overall["labelled"], overall["accuracy"]) == (6, accuracy)
    assert client.explain_logged(kind, answers["ids"][0])["prediction"] == answers["predictions"][0]
    assert client.erase_reference(kind, 0)["outcomes"] == 1
    recorded = [each["row"] for each in client.recorded_outcomes(kind)]
    file = pd.read_csv(io.BytesIO(http.get(f"/v1/models/{kind}/predictions/export").content))
    assert file["label"].tolist() == list(labels[13:])
    for kept in (recorded, file["cell"].tolist()):
        assert model.predict(kept).tolist() == answers["predictions"][1:]


@only_once
def test_a_version_is_scored_on_logged_rows_that_it_was_not_trained_on(client, named):
    name, seen = named("moons"), examples.rows("moons", 300)[:5]
    new = np.random.default_rng(1).normal(size=(20, 2))
    truth = examples.load("moons").predict([*seen, *new.tolist()])
    client.teach(name, new[:4], ["star"] * 4)
    client.outcomes(name, truth, ids=client.answer(name, [*seen, *new.tolist()])["ids"])
    assert client.quality(name)["overall"]["accuracy"] <= 21 / 25
    replayed = client.quality(f"{name}/1", replay=True)["overall"]
    assert (replayed["predictions"], replayed["accuracy"]) == (20, 1)


@only_once
@pytest.mark.parametrize("own_ids", [False, True])
def test_no_version_shows_an_erased_references_training_rows(
    logging_server, client, cli, tmp_path, own_ids
):
    random, name = np.random.default_rng(0), f"kept-{own_ids}"
    frame = pd.DataFrame({"x": random.normal(size=40).round(3), "y": random.normal(size=40)})
    frame["customer"] = [f"CUST{at % 20}" for at in range(40)]
    if own_ids:  # As in an export from another store.
        frame["example_id"] = [f"lesson {at}" for at in range(40)]

    def train(version):
        frame.assign(side=random.choice(["a", "b"], 40)).to_csv(tmp_path / "t.csv", index=False)
        flags = "--target=side", "--reference=customer", "--model=boundary", "--embedding=none"
        assert not cli("train", tmp_path / "t.csv", *flags, "--out", folder).code
        eventually(
            lambda: logging_server.client.get(f"/v1/models/{name}/versions/{version}").is_success
        )

    def shown(version):
        nodes = client.get(f"{name}/{version}", "/nodes", limit=1000, rows=True)["nodes"]
        return {round(node["example"]["row"]["x"], 3) for node in nodes}

    folder = logging_server.models / name
    train(1)
    assert not any(b"CUST" in path.read_bytes() for path in (folder / "1").iterdir())
    customer = frame.customer[frame.x.isin(before := shown(1))].iloc[0]
    own = set(frame.x[frame.customer == customer])
    assert client.erase_reference(name, customer)["versions"] == [1]
    assert client.erase_reference(name, "CUST99")["versions"] == []
    # The customer comes back, and gives a lesson that the next version has in its file too.
    back = f"lesson {frame.index[frame.customer == customer][0]}"
    client.teach(name, [{"x": 9, "y": 9}], ["new"], ids=[back], references=[customer])
    train(2)
    assert before & own and shown(1) and not (shown(1) | shown(2)) & own
    assert [client.predict(f"{name}/{each}", [[9, 9]])[0] for each in (1, 2)] == ["new"] * 2


def test_an_estimators_column_of_references_is_no_feature():
    from softwood_training import BoundaryTreeClassifier

    frame = pd.DataFrame({"x": np.arange(40.0), "customer": [f"C{at % 20}" for at in range(40)]})
    fitted = BoundaryTreeClassifier(reference="customer", embedding="none").fit(frame, frame.x > 9)
    assert fitted.model_.columns == ["x"] and len(fitted.predict(frame)) == 40
    assert len(fitted.bundle_.arrays["references"]) == 20


def test_only_a_label_on_an_audit_row_is_an_outcome(client, named):
    name = named("moons")
    ids = client.answer(name, np.random.default_rng(0).normal(size=(600, 2)))["ids"]
    items = client.review(name, 20)
    audited = [each["id"] for each in items if each["reason"] == "audit"]
    client.outcomes(name, ["lower"], ids=audited[:1])
    client.feedback(name, [each["id"] for each in items], ["upper"] * 20, source="desk")
    found = [(each["prediction"], each["label"]) for each in client.recorded_outcomes(name)]
    assert found == list(zip(audited, ["lower", "upper"], strict=True))
    client.outcomes(name, ["lower"], ids=[next(id for id in ids if not is_audit(id))])
    assert client.quality(name, audit=True)["overall"]["labelled"] == 2
    client.delete_examples(name, source="desk", requeue=True)
    assert client.accuracy(name)["labelled"] == 2
