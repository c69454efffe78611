import numpy as np
import pytest

from forest_tables import curved, labelled, quick
from softwood.errors import DataError, SettingError
from softwood.forest.model import ForestModel
from softwood_training.forest.pruning import pruned
from softwood_training.forest.training import train_forest


def fanned(rows, seed, origin=0.0):
    """The noise is five times as wide where the second column is positive."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 3))
    noise = random.normal(size=rows) * np.where(values[:, 1] > 0, 1, 0.2)
    return labelled(values, origin + 2 * values[:, 0] + noise)


def bounds(bundle, data):
    model = ForestModel(bundle, 1)
    answers = model.answer(data.values).outputs
    found = model.predict_interval(data.values).reshape(len(data), -1, 2)
    low, high = found[..., 0], found[..., 1]
    assert ((low <= answers) & (answers <= high)).all()
    return low, high, ((low <= data.labels) & (data.labels <= high)).mean(axis=0)


@pytest.mark.parametrize(("share", "origin", "given"), [(0.9, 0, False), (0.7, 1.7e9, True)])
def test_intervals_cover_their_share_and_follow_the_noise(share, origin, given):
    data, held, test = fanned(3000, 0, origin), fanned(800, 1, origin), fanned(5000, 2, origin)
    bundle = train_forest(data, held if given else None, quick(interval=share))
    low, high, covered = bounds(bundle, test)
    assert covered == pytest.approx(share, abs=0.045)
    noisy = test.values[:, 1] > 0
    assert (high - low)[noisy].mean() > 2 * (high - low)[~noisy].mean()
    assert bounds(pruned(bundle, 0.2), test)[2] >= covered - 0.03


def test_a_gap_that_training_never_had_widens_them_and_is_a_reason():
    data, test = fanned(1200, 0), fanned(1000, 1)
    bundle = train_forest(data, None, quick(interval=0.9))
    largest = test.take(np.argsort(test.labels[:, 0])[-100:])
    largest.values[:, 0] = np.nan
    assert bounds(bundle, largest)[2] >= 0.9
    [explained] = ForestModel(bundle, 1).explain(largest.values[:1])
    assert explained["reasons"][-1].startswith("x0 is missing, as it never was in training")


def test_asking_for_intervals_changes_no_prediction_and_each_target_has_its_own():
    data, test = curved("values", rows=1200), curved("values", rows=3000, seed=1)
    plain, bounded = (train_forest(data, None, quick(interval=each)) for each in (None, 0.8))
    assert plain.graphs["model.onnx"] == bounded.graphs["model.onnx"]
    assert bounds(bounded, test)[2] == pytest.approx([0.82, 0.82], abs=0.08)


def test_bounds_on_costs_grow_with_exposure_and_are_never_negative():
    random = np.random.default_rng(0)
    values = np.c_[random.normal(size=4000), random.uniform(1, 4, 4000)]
    data = labelled(values, random.gamma(0.5, np.exp(values[:, 0]) * values[:, 1]))
    settings = quick(loss="gamma", exposure="x1", interval=0.9)
    low, high, covered = bounds(train_forest(data.take(slice(2000)), None, settings), data)
    assert covered == pytest.approx(0.9, abs=0.04)
    assert low.min() >= 0 < np.corrcoef(high[:, 0], values[:, 1])[0, 1] - 0.1


def test_a_category_for_every_few_rows_does_not_narrow_them():
    random = np.random.default_rng(0)
    codes = random.integers(1500, size=(8000, 1))
    labels = random.normal(size=1500)[codes[:, 0]] + random.normal(size=8000)
    data = labelled(codes, labels, categories={0: 1500})
    bundle = train_forest(data.take(slice(3000)), None, quick(interval=0.9, epochs=4))
    assert bounds(bundle, data.take(slice(3000, None)))[2] > 0.875


def test_too_few_rows_and_classes_are_refused():
    with pytest.raises(DataError, match="needs 99 held-out rows, and there are 50"):
        train_forest(curved("value", rows=200), None, quick(interval=0.99))
    with pytest.raises(SettingError, match="for numbers"):
        train_forest(curved("two"), None, quick(interval=0.9))
