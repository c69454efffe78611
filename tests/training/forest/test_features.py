import numpy as np
import pytest

from forest_tables import labelled
from softwood.data.encoding import Encoder
from softwood_training.forest import features as bins
from softwood_training.forest.features import fitted_features


def cuts(values, labels, monkeypatch):
    monkeypatch.setattr(bins, "QUANTILE_RAMPS", 0)
    labels = (labels - labels.mean()) / labels.std()
    return bins.ramps_of({0: values}, labels[:, None], np.ones(len(values)))[0]


def test_a_jump_gets_a_step_and_a_drift_a_slope(monkeypatch):
    values = np.repeat(np.arange(100.0), 5)
    assert cuts(values, 1.0 * (values > 36), monkeypatch) == [(36, 37)]
    assert (0, 99) in cuts(values, values, monkeypatch)


def test_noise_gets_hardly_any_cuts(monkeypatch):
    random = np.random.default_rng(0)
    assert sum(len(cuts(*random.normal(size=(2, 3000)), monkeypatch)) for _ in range(20)) < 15


@pytest.mark.parametrize("seed", range(20))
def test_awkward_columns_give_finite_features_that_can_lose_their_bins(seed, monkeypatch):
    random = np.random.default_rng(seed)
    rows = int(random.choice([2, 9, 40, 1500]))
    normal = random.normal(size=rows)
    columns = [normal, np.exp(9 * normal), normal.round(), 0 * normal, np.nan * normal, normal > 1]
    columns += [1e15 + normal, 1e-310 * normal, 1e90 * normal, random.integers(30, size=rows)]
    values = np.stack(columns, axis=1)
    values[random.random(values.shape) < 0.1] = np.nan
    labels = normal + random.normal(size=rows)
    data = labelled(values, labels, random.exponential(size=rows) ** 4, categories={9: 30})
    features = fitted_features(data, bins=True)
    assert np.abs(features[:]).max() < 50
    assert np.array_equal(features.encoder(values), Encoder(features.schema)(values))

    dropped = features.binned & (random.random(len(features.binned)) < 0.5)
    assert np.array_equal(features.without(dropped)[:], features[:][:, ~dropped])
    monkeypatch.setattr("softwood_training.data.features._MAX_CACHED", 0)
    some = random.integers(rows, size=5)
    assert np.array_equal(fitted_features(data, bins=True)[some], features[some])


def test_a_wild_value_does_not_flatten_its_column():
    values = np.random.default_rng(0).normal(size=(500, 1))
    values[0] = 1e12
    assert fitted_features(labelled(values, values[:, 0] > 0), False)[1:][:, 0].std() > 0.5


def test_scores_of_categories_do_not_give_a_training_row_its_own_label():
    random = np.random.default_rng(0)
    labels = random.normal(size=3000)
    data = labelled(random.integers(1500, size=(3000, 1)), labels, categories={0: 1500})
    features = fitted_features(data, bins=False)
    assert np.corrcoef(Encoder(features.schema)(data.values)[:, -1], labels)[0, 1] > 0.5
    assert abs(np.corrcoef(features[:][:, -1], labels)[0, 1]) < 0.06
