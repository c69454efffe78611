"""One set of checks for every kind of model."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softwood
from softwood.bundle import GRAPH


@pytest.fixture(scope="module", params=["penguins", "diabetes", "digits", "moons"])
def model(request, example_models):
    return softwood.load(example_models / request.param)


@pytest.fixture(scope="module")
def rows(model):
    random = np.random.default_rng(0)
    if image := model.schema.image:
        return model.schema.rows(random.integers(17, size=(300, image.size)).astype(float))
    columns = [
        random.integers(len(each.categories), size=300)
        if each.type == "category"
        else random.uniform(each.low, each.high, 300)
        for each in model.schema.columns
    ]
    values = np.column_stack(columns)
    values[random.random(values.shape) < 0.1] = np.nan
    return model.schema.rows(values)


def outputs(model, rows):
    return model.predict_proba(rows) if model.classes else model.predict(rows)


def test_a_row_alone_gets_its_answer_in_a_batch(model, rows):
    alone = np.concatenate([outputs(model, [row]) for row in rows[::20]])
    assert_allclose(alone, outputs(model, rows)[::20], rtol=1e-4, atol=1e-4)


def test_every_form_of_row_gets_one_answer(model, rows):
    if model.schema.image:
        forms = [np.array(rows), np.array(rows).reshape(len(rows), -1).tolist()]
    else:
        shuffled = [{"extra": "x", **dict(reversed(row.items()))} for row in rows]
        forms = [shuffled, pd.DataFrame(shuffled), [list(row.values()) for row in rows]]
    for form in forms:
        assert_array_equal(outputs(model, form), outputs(model, rows))


def test_extreme_and_absent_values_give_finite_answers(model):
    cells = (None, 1e30, -1e30, 0)
    answers = outputs(model, [[cell] * model.schema.width for cell in cells])
    assert np.isfinite(answers).all()
    assert not model.classes or np.allclose(answers.sum(axis=1), 1, atol=1e-5)


def test_no_rows_give_no_answers(model):
    assert (len(model.predict([])), model.explain([])) == (0, [])


def test_a_saved_copy_is_the_same_model(model, rows, tmp_path):
    copy = softwood.load(model.save(tmp_path / "copy"))
    assert (copy.digest, copy.nodes) == (model.digest, model.nodes)
    assert_array_equal(outputs(copy, rows), outputs(model, rows))


def test_explanations_are_json_and_agree_with_predictions(model, rows):
    explanations = json.loads(json.dumps(model.explain(rows[:5]), allow_nan=False))
    assert [each["prediction"] for each in explanations] == model.predict(rows[:5]).tolist()
    assert all(each["paths"][0]["steps"][0]["node"] == 0 for each in explanations)


def test_the_graph_is_valid_onnx_with_one_input(model):
    graph = onnx.load_from_string(model.bundle.graphs[GRAPH])
    onnx.checker.check_model(graph, full_check=True)
    assert len(graph.graph.input) == 1


def test_a_verb_of_the_other_kind_is_refused_in_words(model, rows):
    verbs = [model.attributions, model.wavelets, model.to_shap]
    if model.kind == "forest":
        verbs = [model.transform]
    for verb in verbs:
        with pytest.raises(softwood.SoftwoodError, match=f"^a {model.kind} "):
            verb(rows[:1])
