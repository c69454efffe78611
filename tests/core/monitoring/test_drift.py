"""A bundle's baseline of its training rows, and drift from it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import examples
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.errors import UnsupportedError
from softwood.lessons.state import Rename
from softwood.loading import load, open_bundle
from softwood.monitoring.drift import difference, drift, row_hashes, trained_on, with_drift_baseline


def trained_with(name, values):
    model = examples.load(name)
    data = Dataset(model.schema, model.target_schema, values, np.zeros(len(values)))
    return open_bundle(with_drift_baseline(model.bundle, data, model), 1)


def drifted(model, values):
    found = drift(model, values, model.answer(values).listed())
    columns = {name for name, moved in found["columns"].items() if moved["drifted"]}
    return columns, found["predictions"]["drifted"]


def penguins(seed, count=1000):
    """Values with a sparse column, gaps and a rare category."""
    random = np.random.default_rng(seed)
    gappy = np.where(random.random(count) < 0.1, np.nan, random.normal(44, 5, count))
    sparse = np.where(random.random(count) < 0.9, 17.1, random.normal(19, 0.5, count))
    sizes = random.normal([200, 4200], [14, 800], (count, 2))
    island = random.choice(3, count, p=[0.7, 0.29, 0.01])
    rest = random.integers([0, 2007], [2, 2010], (count, 2))
    return np.column_stack([island, gappy, sparse, sizes, rest])


@pytest.fixture(scope="module")
def model():
    return trained_with("penguins", penguins(0, 3000))


@pytest.mark.parametrize("count", [1, 10, 100, 2000])
def test_rows_from_the_same_source_raise_no_alarm(model, count):
    for seed in range(1, 11):
        assert drifted(model, penguins(seed, count)) == (set(), False)
    assert drifted(model, penguins(1, count).astype(np.float32).astype(float)) == (set(), False)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        (0, lambda codes: (codes + 1) % 3),
        (0, lambda codes: np.where(codes == 1, -1, codes)),
        (1, lambda numbers: np.where(numbers > 48, np.nan, numbers)),
        (2, lambda numbers: np.where(numbers == 17.1, numbers, numbers * 1.5)),
        (4, lambda numbers: numbers * 1.1),
    ],
)
def test_only_the_column_that_moved_is_named(model, column, change):
    values = penguins(1)
    values[:, column] = change(values[:, column])
    assert drifted(model, values)[0] == {model.columns[column]}


def test_answers_drift_but_not_by_being_renamed(model):
    values = penguins(1)
    assert drift(model, values, ["Gentoo"] * len(values))["predictions"]["drifted"]
    before = model.answer(values).listed()
    renamed = model.apply(Rename({"Adelie": "small"}))
    assert not drift(renamed, values, before)["predictions"]["drifted"]
    assert drifted(renamed, values) == (set(), False)


def test_answers_do_not_drift_by_a_new_threshold():
    values = examples.load("moons").schema.parse(examples.rows("moons", 2000))
    bundle = trained_with("moons", values[:1000]).bundle
    eager = open_bundle(replace(bundle, target_schema=bundle.target_schema.deciding(None, 0.0)))
    assert not drift(eager, values[1000:], [eager.classes[1]] * 1000)["predictions"]["drifted"]


def test_pictures_and_regression_drift():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 17, (1000, 64)).astype(np.float32)
    model = trained_with("digits", pixels[:500])
    assert drifted(model, pixels[500:]) == (set(), False)
    assert drifted(model, pixels[500:] * 0.8)[0] == {"image"}

    values = examples.load("diabetes").schema.parse(examples.rows("diabetes", 1000))
    model = trained_with("diabetes", values[:500])
    assert drifted(model, values[500:]) == (set(), False)
    values[:, model.columns.index("bmi")] *= 1.5
    assert drifted(model, values[500:]) == ({"bmi"}, True)


def test_the_distance_is_jensen_shannons():
    before, after = np.array([50, 30, 20, 0, 0]), np.array([1, 5, 0, 4, 0])
    assert difference(before, after, 0.01).distance == pytest.approx(
        jensenshannon(before, after, 2)
    )


def test_a_saved_bundle_knows_its_training_rows_and_no_others(model, tmp_path):
    bundle, rows = Bundle.read(model.bundle.save(tmp_path)), penguins(0, 3000)
    assert trained_on(bundle, rows).all() and not trained_on(bundle, penguins(1)).any()
    assert trained_on(bundle, np.where(rows > 10, np.nextafter(rows, 0), rows)).mean() > 0.99


def test_row_hashes_are_those_that_saved_bundles_hold():
    schema = examples.load("moons").schema
    rows = np.array([[1.5, 0.0], [1.5, -0.0], [0.0, 1.5], [np.nan, 1], [-np.nan, 1]])
    first, same, swapped, gap, other_gap = row_hashes(schema, rows).tolist()
    assert first == same == 1402029005084625075 and swapped != first and gap == other_gap


def test_a_released_bundle_says_that_it_has_no_baseline(example_models):
    released = load(example_models.parent / "tests/released/0.1.0/models/moons")
    assert trained_on(released.bundle, np.zeros((1, 2))) is None
    with pytest.raises(UnsupportedError, match="softwood retrain"):
        drift(released, np.zeros((1, 2)), ["upper"])


def shops(schema, seed, known=500, count=2000):
    random = np.random.default_rng(seed)
    numbers, names = random.normal(size=count), random.integers(known, size=count)
    return schema.parse({"x": numbers, "shop": [f"s{each}" for each in names]})


@pytest.mark.parametrize("stored_format", [2, 3])
def test_many_equally_common_categories_drift_only_when_they_change(stored_format, example_models):
    """The bundle is of format 2, and was trained on `shops` of seed 0."""
    model = load(example_models.parent / "tests/core/monitoring/shops")
    if stored_format == 3:
        data = Dataset(model.schema, model.target_schema, shops(model.schema, 0), np.zeros(2000))
        model = open_bundle(with_drift_baseline(model.bundle, data, model), 1)
    for seed in range(30):
        assert drifted(model, shops(model.schema, seed))[0] == set()
    assert drifted(model, shops(model.schema, 1, known=1000))[0] == {"shop"}
    assert drifted(model, shops(model.schema, 1, known=20))[0] == {"shop"}


def test_many_rare_classes_raise_no_alarm():
    random = np.random.default_rng(0)
    for before, after in random.poisson(1, (100, 2, 1000)):
        assert not difference(before, after, 0.01).significant
