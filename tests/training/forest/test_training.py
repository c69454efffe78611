import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from forest_tables import bars, curved, labelled, quick
from softwood.errors import DataError, SettingError
from softwood.forest.model import ForestModel
from softwood.monitoring.scores import headline_scores
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest


def trained(data, settings=None, validation=None):
    return ForestModel(train_forest(data, validation, settings or quick()), 1)


def scores(model, data):
    return headline_scores(data, model.answer(data.values).outputs)


def halves(data):
    return data.take(slice(len(data) // 2)), data.take(slice(len(data) // 2, None))


def test_with_no_settings_it_is_accurate_calibrated_and_exactly_explained():
    random = np.random.default_rng(0)
    values = random.normal(size=(6000, 6))
    logits = 3 * np.sign(values[:, 0] - 0.5) * values[:, 1]
    data = labelled(values, random.logistic(size=6000) < logits)
    model, test = trained(data.take(slice(1000)), ForestSettings()), data.take(slice(1000, None))
    found = model.answer(test.values).outputs[:, 1]
    assert np.abs(found - 1 / (1 + np.exp(-logits[1000:]))).mean() < 0.09
    said_sure = np.maximum(found, 1 - found).mean()
    assert said_sure == pytest.approx(1 - scores(model, test)["error"], abs=0.03)
    assert model.method == "wavelet"
    assert model.bundle.scores["error"] < model.bundle.scores["baseline_error"] / 2
    assert all(model.bundle.settings[name] is not None for name in ("depth", "epochs", "bins"))


@pytest.mark.parametrize("task", ["three", "values"])
@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"schedule": "alternating"},
        {"gates": "mlp"},
        {"leaves": "linear"},
        {"leaves": "quadratic", "schedule": "alternating"},
        {"embedding": "mlp", "trees": 17},
        {"embedding": "mlp", "schedule": "alternating"},
    ],
    ids=str,
)
def test_each_variant_learns_a_curve(task, variant):
    data, test = halves(curved(task, rows=1000))
    model = trained(data, quick(epochs=15, **variant), data)
    found = scores(model, test)
    assert found["error"] < 0.2 if task == "three" else found["r2"] > 0.85
    assert model.bundle.settings["trees"] == variant.get("trees", 8)


@pytest.mark.parametrize("variant", [{"embedding": "cnn", "shift": 1}, {"epochs": 30}], ids=str)
def test_images(variant):
    data, test = halves(bars(400))
    assert scores(trained(data, quick(**variant)), test)["error"] < 0.05


def test_a_backbone_of_ones_own_is_copied_and_may_be_frozen():
    backbone = nn.Sequential(nn.Linear(4, 32).requires_grad_(False), nn.ReLU(), nn.Linear(32, 8))
    before = copy.deepcopy(backbone.state_dict())
    data, test = halves(curved("two", rows=1000))
    model = trained(data, quick(embedding=backbone, epochs=25))
    assert scores(model, test)["error"] < 0.12
    torch.testing.assert_close(backbone.state_dict(), before)
    assert before["0.weight"].numpy().tobytes() in model.bundle.graphs["model.onnx"]


def test_the_same_seed_gives_the_same_bundle_and_leaves_torch_alone():
    data, state = curved("three", rows=100), torch.get_rng_state()
    settings = [ForestSettings(seed=seed, epochs=3) for seed in (1, 1, 2)]
    first, again, other = (train_forest(data, None, each) for each in settings)
    assert first.checksum == again.checksum
    assert first.graphs != other.graphs
    assert torch.equal(torch.get_rng_state(), state)


def test_sparsity_finds_the_few_columns_that_matter_in_a_wide_table():
    values = np.random.default_rng(0).normal(size=(600, 400))
    data, test = halves(labelled(values, values[:, 3] + values[:, 7] > 0))
    sparse, dense = (trained(data, quick(sparsity=each)) for each in (4.0, 0.0))
    assert scores(sparse, test)["error"] < min(0.1, scores(dense, test)["error"] / 2)
    assert np.mean(sparse.bundle.arrays["gate_weights"] == 0) > 0.9


def test_bins_catch_a_narrow_band():
    values = np.random.default_rng(0).integers(100, size=(4000, 2))
    data, test = halves(labelled(values, np.isin(values[:, 0], [20, 21, 50, 51, 70, 71])))
    assert scores(trained(data, quick(bins=True)), test)["error"] < 0.005
    assert scores(trained(data, quick(bins=False)), test)["error"] > 0.03


def test_thousands_of_categories():
    random = np.random.default_rng(0)
    codes = random.integers(2000, size=(20_000, 2))
    labels = random.normal(size=2000)[codes[:, 0]] + random.normal(size=20_000) / 2
    data, test = halves(labelled(codes, labels, categories={0: 2000, 1: 2000}))
    model = trained(data, quick(epochs=5))
    assert scores(model, test)["rmse"] < 0.62
    assert model.encoder.width < 60


def test_rare_classes_are_learned_and_a_lone_row_keeps_its_class():
    labels = np.repeat([0, 1, 2, 3], [1000, 1000, 6, 1])
    centres = np.array([[0, 0], [5, 0], [0, 7], [9, 9]])
    values = centres[labels] + np.random.default_rng(0).normal(size=(len(labels), 2))
    model = trained(labelled(values, labels), quick(epochs=30))
    assert model.predict(centres[:3]).tolist() == [0, 1, 2]
    assert model.predict_proba(centres).shape == (4, 4)


def test_a_skewed_target_keeps_its_mean_and_its_order():
    random = np.random.default_rng(0)
    values = random.normal(size=(4000, 3))
    data, test = halves(labelled(values, 1e6 * np.exp(values[:, 0] + random.normal(size=4000) / 4)))
    model = trained(data, quick(epochs=30, bins=True))
    assert scores(model, test)["r2"] > 0.75
    assert model.predict(test.values).mean() == pytest.approx(test.labels.mean(), rel=0.05)


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 50])
def test_constant_columns_and_targets_in_tiny_tables(rows):
    labels = np.stack([np.full(rows, 7.0), np.arange(rows) % 2], axis=1)
    model = trained(labelled(np.ones((rows, 2)), labels), ForestSettings(epochs=5))
    assert model.predict([[1, 5]])[0] == pytest.approx(labels.mean(axis=0), abs=0.2)


def test_depth_twelve():
    data, test = halves(curved("two", rows=1000))
    model = trained(data, quick(trees=1, depth=12, epochs=15), data)
    assert model.trees.depth.max() == 12 and model.nodes > 8000
    assert scores(model, test)["error"] < 0.15


def test_weights_move_probabilities_and_only_their_ratios_matter():
    labels = np.arange(400) % 2
    data = labelled(np.ones((400, 1)), labels, 1.0 + 3 * labels)
    model = trained(data)
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(0.8, abs=0.02)
    assert trained(replace(data, weights=data.weights * 1024)).digest == model.digest


def test_a_row_of_no_weight_is_as_good_as_absent():
    data = curved("value", rows=200)
    weighted = replace(data, weights=1.0 * (np.arange(200) < 150))
    assert trained(weighted).digest == trained(weighted.take(slice(150))).digest
    with pytest.raises(DataError, match="weight above zero"):
        trained(weighted.take(slice(150, None)))


def test_validation_rows_are_scored_and_not_trained_on():
    data, later = halves(curved("three", rows=800))
    model = trained(data, quick(sparsity=None), later)
    assert model.bundle.scores["rows"] == len(later)
    assert model.bundle.scores["log_loss"] == pytest.approx(scores(model, later)["log_loss"], 1e-3)
    wrong = replace(later, labels=2 - later.labels)
    assert scores(trained(data, validation=wrong), wrong)["error"] > 0.5


def test_a_large_table_is_searched_on_a_sample_and_encoded_by_the_batch(monkeypatch):
    limits = "search.TRIAL_ROWS training.TRIAL_ROWS training.VALIDATION_ROWS"
    for name in limits.split():
        monkeypatch.setattr(f"softwood_training.forest.{name}", 200)
    monkeypatch.setattr("softwood_training.data.features._MAX_CACHED", 200)
    data, test = halves(curved("two", rows=3000))
    model = trained(data, quick(bins=None))
    assert model.bundle.scores["rows"] == pytest.approx(200, abs=2)
    assert scores(model, test)["error"] < 0.07


def test_effort_buys_members():
    for effort, members in {"quick": 2, "normal": 4, "best": 16}.items():
        settings = ForestSettings(effort=effort, epochs=1, depth=3)
        bundle = train_forest(curved("two", 120), None, settings)
        assert (bundle.settings["effort"], len(bundle.details["members"])) == (effort, members)


def test_the_threshold_decides():
    data = curved("two")
    model = trained(data, quick(positive=0, threshold=0.9))
    sure = model.predict_proba(data.values)[:, 0]
    assert np.array_equal(model.predict(data.values) == 0, sure >= 0.9)
    assert ((sure > 0.5) & (sure < 0.9)).any()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"embedding": "cnn"}, "needs images"),
        ({"shift": 1}, "needs images"),
        ({"embedding": "mpl"}, "did you mean 'mlp'"),
        ({"embedding": nn.Linear(9, 2)}, r"must turn \(rows, 4\) features"),
        ({"embedding": nn.Flatten(0)}, "two axes"),
        ({"threshold": 0.3}, "need two classes"),
        ({"trees": 100_000, "depth": 16}, "too large"),
    ],
)
def test_impossible_settings_are_named(wrong, message):
    with pytest.raises(SettingError, match=message):
        trained(curved("three", rows=50), quick(**wrong))
