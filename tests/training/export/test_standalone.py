"""The exported file, run by ONNX Runtime alone, against the model."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import softwood
from boundaries import bars, blobs, trained
from mixed_tables import QUICK, forest, strange_rows, table
from softwood.data.dataset import Dataset
from softwood.errors import UnsupportedError
from softwood.loading import open_bundle
from softwood_training import BoundaryTreeClassifier, BoundaryTreeRegressor, SoftForestClassifier
from softwood_training.export.standalone import standalone
from softwood_training.summary.distilling import distilled

ROWS, SIGNAL = table(300)


def feed(model, rows):
    if model.schema.image:
        return {"image": np.asarray(rows, np.float32)}
    rows, fed = pd.DataFrame(rows, columns=model.columns), {}
    for column in model.schema.columns:
        cells = rows[column.name]
        if column.type == "date":
            cells = (cells - pd.Timestamp(0)).dt.total_seconds()
        cells = cells.fillna("").astype(object) if column.categories else cells.astype(float)
        fed[column.name] = cells.to_numpy()[:, None]
    return fed


def assert_same(model, rows, file=None):
    session = onnxruntime.InferenceSession(file or standalone(model).SerializeToString())
    names = [each.name for each in session.get_outputs()]
    given = dict(zip(names, session.run(None, feed(model, rows)), strict=True))
    if model.classes:
        assert given["label"].tolist() == model.predict(rows).tolist()
        assert_allclose(given["probabilities"], model.predict_proba(rows), atol=1e-4)
    else:
        expected = model.predict(rows).reshape(len(rows), -1)
        assert_allclose(given["value"] - expected.mean(), expected - expected.mean(), atol=1e-4)
    assert len(session.run(None, feed(model, rows[:1]))[0]) == 1
    return given


@pytest.mark.parametrize("task", ["two", "three", "value", "far"])
def test_a_forest_answers_the_same(task):
    assert_same(forest(task), strange_rows())


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0.8, "positive": False},
        {"monotonic_cst": {"income": 1}},
        {"embedding": "mlp", "leaves": "linear", "gates": "mlp"},
    ],
)
def test_so_do_its_variants(settings):
    rows = ROWS.assign(town=[f"t{at % 40}" for at in range(len(ROWS))])
    model = SoftForestClassifier(**QUICK | settings | {"epochs": 5}).fit(rows, SIGNAL > 0).model_
    assert_same(model, strange_rows().assign(town=[f"t{at}" for at in range(120)]))


def test_exposure_and_intervals_are_in_the_file():
    model = forest("count", loss="poisson", exposure="years", interval=0.8)
    rows = strange_rows().assign(years=[0, 0.5, 3, np.nan] * 30)
    given = assert_same(model, rows)
    assert_allclose(given["interval"][:, 0], model.predict_interval(rows), atol=1e-4)
    whole = ROWS[:5].assign(years=1)
    given = assert_same(model, whole)
    assert_allclose(given["interval"][:, 0], model.predict_interval(whole), atol=1e-4)


def test_so_do_distilled_rules():
    model, (rows, signal) = forest("value"), table()
    data = Dataset(
        model.schema, model.target_schema, model.schema.parse(rows), signal.to_numpy()[:, None]
    )
    small = open_bundle(distilled(model, data, data.take(slice(0)), 15))
    assert any(term.cycle for gate in small.summary.gates for term in gate.terms)
    assert_same(small, strange_rows())


@pytest.mark.parametrize(
    "settings", [{"trees": 1}, {"trees": 5, "max_children": 2}, {"metric": "cosine", "trees": 3}]
)
def test_the_walk_ends_at_the_same_nodes_even_among_ties(settings):
    (x, y), new = blobs(400, columns=19, apart=1), blobs(100, 1, columns=19)[0]
    x, y = np.r_[x, x[:20]].round(), np.r_[y, (y[:20] + 1) % 3]  # some rows have two labels
    assert_same(trained(x, y, **settings), np.r_[new.round(), x[:30]])


def test_boundary_models_of_tables_and_pictures(example_models):
    assert_same(BoundaryTreeRegressor(embedding="none").fit(ROWS, SIGNAL).model_, strange_rows())
    assert_same(BoundaryTreeClassifier(epochs=2).fit(ROWS, SIGNAL > 0).model_, strange_rows())
    assert_same(trained(*bars(60)), bars(40, seed=1)[0])


@pytest.mark.parametrize("name", ["forest", "forest-variant", "boundary"])
def test_the_command_writes_a_released_model_in_standard_operators(cli, request, tmp_path, name):
    path = request.config.rootpath / "tests/core/format1" / name
    assert cli("export", path, "--out", tmp_path / "m.onnx").code == 0
    model, file = softwood.load(path), onnx.load(tmp_path / "m.onnx")
    assert [each.name for each in file.graph.input] == model.columns
    assert {each.domain for each in file.opset_import} <= {"", "ai.onnx.ml"}
    rows = pd.DataFrame(model.sample_rows(5))
    dates = [column.name for column in model.schema.columns if column.type == "date"]
    rows = rows.assign(**{date: pd.to_datetime(rows[date], format="ISO8601") for date in dates})
    assert_same(model, rows, tmp_path / "m.onnx")


def test_what_cannot_be_exported_is_refused_with_the_reason(cli, tmp_path):
    model = softwood.load(forest().save(tmp_path / "m"))
    assert "cannot write" in cli("export", tmp_path / "m", "--out", tmp_path / "no/m.onnx").err
    model.learn(ROWS[:1], ["good"])
    ran = cli("export", model.save(tmp_path / "m"), "--out", tmp_path / "m.onnx")
    assert (ran.code, "saved lessons" in ran.err) == (1, True)
    assert not (tmp_path / "m.onnx").exists()
    named = ROWS[["income"]].rename(columns={"income": "value"})
    with pytest.raises(UnsupportedError, match="'value' has the name of an output"):
        standalone(BoundaryTreeRegressor(embedding="none").fit(named, SIGNAL).model_)
