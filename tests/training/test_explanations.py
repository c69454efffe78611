"""Explanations and pruning of every variant of forest, trained on small seeded tables."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from softwood.errors import SettingError
from softwood.loading import open_bundle
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.forest.pruning import _kept, pruned

QUICK = {"trees": 6, "depth": 3, "epochs": 15, "sparsity": 0.5, "bins": False}
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "strong": RANDOM.normal(50, 10, 600),
        "weak": np.where(RANDOM.random(600) < 0.1, np.nan, RANDOM.normal(size=600)),
        "kind": RANDOM.choice(["a", "b", "c"], 600),
        "noise": RANDOM.normal(size=600),
    }
)
SIGNAL = (TABLE.strong - 50) / 4 + TABLE.weak.fillna(0) + 2 * (TABLE.kind == "a")
PICTURES = RANDOM.integers(0, 256, (200, 6, 8, 3))
BRIGHT = PICTURES[:, 1, 2].sum(axis=1) > 380

VARIANTS = {
    "two classes": (SoftForestClassifier, np.where(SIGNAL > 0, "yes", "no"), {}),
    "bins": (SoftForestClassifier, np.digitize(SIGNAL, [-1, 2]), {"bins": True}),
    "two targets": (SoftForestRegressor, np.c_[1e5 + 1e4 * SIGNAL, SIGNAL**2], {}),
    "network gates": (SoftForestClassifier, np.digitize(SIGNAL, [-1, 2]), {"gates": "mlp"}),
    "linear leaves": (SoftForestClassifier, SIGNAL > 0, {"leaves": "linear"}),
    "quadratic leaves": (SoftForestRegressor, SIGNAL, {"leaves": "quadratic"}),
    "backbone": (SoftForestRegressor, SIGNAL, {"embedding": "mlp"}),
    "pictures": (SoftForestClassifier, BRIGHT, {}),
    "convolutions": (SoftForestClassifier, BRIGHT, {"embedding": "cnn", "epochs": 2}),
}
EXACT = ["two classes", "bins", "two targets", "pictures"]


@cache
def fitted(variant):
    kind, labels, settings = VARIANTS[variant]
    rows = PICTURES if labels is BRIGHT else TABLE
    return kind(**QUICK | settings).fit(rows, labels).model_, rows


def explained_output(model, rows, target):
    """Worked out from the public predictions alone."""
    at = model.target_schema.index(target)
    if not model.classes:
        return model.predict(rows).reshape(len(rows), -1)[:, at]
    logs = np.log(model.predict_proba(rows).astype(float))
    return logs[:, at] - np.delete(logs, at, axis=1).mean(axis=1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_attributions_add_up_to_the_output(variant):
    model, rows = fitted(variant)
    rows, target = rows[:6], (model.classes or model.target_schema.targets)[-1]
    explanations, attributions = model.explain(rows, target), model.attributions(rows, target)
    assert attributions.shape == (6, *(PICTURES.shape[1:3] if model.schema.image else [4]))
    totals = explanations[0]["baseline"] + attributions.reshape(6, -1).sum(axis=1)
    assert_allclose(totals, explained_output(model, rows, target), rtol=1e-4, atol=1e-3)
    for each, listed, total in zip(explanations, attributions, totals, strict=True):
        given = each["attributions"]
        assert_allclose(list(given.values()) if isinstance(given, dict) else given, listed)
        assert each["output"] == pytest.approx(total + each["remainder"], rel=1e-5, abs=1e-4)
        assert each["method"] == ("wavelet" if variant in EXACT else "permutation")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["averaged", "pointwise"])
def test_wavelets_add_up_to_the_output(variant, kind):
    model, rows = fitted(variant)
    raw = model.wavelets(rows[:20], kind).wavelets.sum(axis=1)
    if model.classes:
        found = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
        assert_allclose(found, model.predict_proba(rows[:20]), atol=1e-4)
    else:
        assert_allclose(raw, model.predict(rows[:20]).reshape(20, -1), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_path_is_a_walk_down_its_tree(variant):
    model, rows = fitted(variant)
    (explanation,) = model.explain(rows[:1], top=100)
    assert sorted(path["tree"] for path in explanation["paths"]) == list(range(6))
    # Not every step: training can leave a gate with no weight on any column.
    assert any(step["because"] for step in explanation["paths"][0]["steps"])
    for path in explanation["paths"]:
        node = 0
        for step in path["steps"]:
            assert step["node"] == node
            node = 2 * node + (2 if step["direction"] == "right" else 1)
        assert node == path["leaf"]
        chances = [step["probability"] for step in path["steps"]]
        assert path["probability"] == pytest.approx(np.prod(chances), rel=1e-3)
    assert "Tree " in str(explanation)


@pytest.mark.parametrize("variant", EXACT)
def test_the_baseline_is_the_mean_output_and_the_wavelets_are_the_rest(variant):
    model, rows = fitted(variant)
    (each,) = model.explain(rows[:1], top=1000)
    mean = explained_output(model, rows, each["target"]).mean()
    assert each["baseline"] == pytest.approx(mean, rel=1e-3, abs=1e-3)
    terms = sum(term["value"] for term in each["wavelets"])
    assert each["baseline"] + terms == pytest.approx(each["output"], rel=1e-4, abs=1e-3)


def test_two_classes_always_explain_the_positive_one():
    model, rows = fitted("two classes")
    assert {each["target"] for each in model.explain(rows[:30])} == {"yes"}
    assert_allclose(model.attributions(rows, "no"), -model.attributions(rows), atol=1e-6)
    assert np.corrcoef(model.attributions(rows)[:, 0], rows.strong)[0, 1] > 0.9
    with pytest.raises(SettingError, match="no class 'yse'; did you mean 'yes'"):
        model.explain([], target="yse")


def test_a_steps_push_has_the_sign_of_moving_that_column():
    model, rows = fitted("two classes")
    explanation = model.explain(rows[:1], top=6)[0]
    reasons = [r for path in explanation["paths"] for s in path["steps"] for r in s["because"]]
    assert {each["value"] for each in reasons if each["column"] == "strong"} == {rows.strong[0]}
    extreme = model.explain(rows[:1].assign(strong=110), top=1)[0]["paths"][0]["steps"][0]
    assert extreme["because"][0]["column"] == "strong"
    assert (extreme["because"][0]["push"] > 0) == (extreme["direction"] == "right")


@pytest.mark.parametrize("variant", ["two classes", "bins", "two targets", "backbone"])
def test_noise_matters_least(variant):
    ranked = list(fitted(variant)[0].importance()["importance"])
    assert (ranked[0], ranked[-1]) == ("strong", "noise")


def test_the_pixel_that_decides_matters_most():
    importance = np.array(fitted("pictures")[0].importance()["importance"])
    assert np.unravel_index(importance.argmax(), importance.shape) == (1, 2)


@pytest.mark.filterwarnings("ignore:::shap")
def test_shap_takes_the_attributions():
    model, rows = fitted("two classes")
    converted = model.to_shap(rows[:9])
    assert converted.feature_names == list(TABLE.columns)
    assert converted.display_data[0, 2] == rows.kind[0]
    totals = converted.base_values + converted.values.sum(axis=1)
    assert_allclose(totals, explained_output(model, rows[:9], "yes"), atol=1e-3)


@pytest.mark.filterwarnings("ignore:::shap")
def test_shap_draws_colour_pictures():
    import shap
    from matplotlib import pyplot

    model, rows = fitted("pictures")
    converted = model.to_shap(rows[:2])
    assert_allclose(converted.values.sum(axis=3), model.attributions(rows[:2]), atol=1e-6)
    shap.plots.image(converted, show=False)
    assert_allclose(pyplot.gcf().axes[0].images[0].get_array(), rows[0] / 255, atol=1e-6)
    pyplot.close("all")


@pytest.mark.parametrize("variant", VARIANTS)
def test_pruning_without_rows_gives_the_m_term_approximation(variant):
    model, rows = fitted(variant)
    small = open_bundle(pruned(model.bundle, 1 / 3))
    keep, parent = _kept(model.bundle, 1 / 3), model.trees.parent
    assert small.trees.gates <= keep.sum() == pytest.approx(model.trees.gates / 3, abs=1)
    whole, kept = model.wavelets(rows[:5]), small.wavelets(rows[:5])
    names = (model.trees.tree * 100 + model.trees.number)[(parent < 0) | keep[parent]]
    stays = np.isin(whole.tree * 100 + whole.node, names)
    expected = whole.wavelets[:, stays].sum(axis=1)
    assert_allclose(kept.wavelets.sum(axis=1), expected, rtol=1e-4, atol=1e-4)
    (each,) = small.explain(rows[:1])
    assert each["remainder"] == pytest.approx(0, abs=1e-3 * max(1, abs(each["output"])))
