"""The labels go against the constraints in places, so that only a guarantee passes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import softwood
from forest_tables import QUICK, curved, labelled, objective_of, quick
from softwood.errors import SettingError, UnsupportedError
from softwood.forest.model import ForestModel
from softwood.monitoring.scores import headline_scores
from softwood_training import SoftForest, SoftForestClassifier, SoftForestRegressor
from softwood_training.forest import bundling
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.pruning import pruned
from softwood_training.forest.training import train_forest


def wavy(task, rows=600):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 4))
    values[:, 3] = random.integers(3, size=rows)
    curve = values[:, 0] + np.sin(4 * values[:, 0]) - values[:, 1] * (values[:, 2] + 1)
    values[random.random(rows) < 0.05, 0] = np.nan
    labels = {"two": curve > 0, "values": np.c_[curve, -curve], "count": np.exp(curve / 4)}
    return labelled(values, labels[task], categories={3: 3})


def changes(bundle, column, rows=20_000):
    """How the answers move as a column rises, by anything from a rounding error to a hundred."""
    random, model = np.random.default_rng(1), ForestModel(bundle, 1)
    low = random.normal(size=(rows, 4)) * 10 ** random.uniform(-1, 1.5, (rows, 1))
    low[:, 3] = random.choice([-1, 0, 1, 2, np.nan], rows)
    low[random.random(rows) < 0.1, 1 - column] = np.nan
    high = low.copy()
    high[:, column] += 10 ** random.uniform(-8, 2, rows)
    moved = model.answer(high).outputs - model.answer(low).outputs
    return moved[:, bundle.target_schema.positive_index] if bundle.target_schema.classes else moved


@pytest.mark.parametrize(
    ("task", "variant"),
    [
        ("two", {"bins": True}),
        ("two", {"positive": 0, "bins": None, "epochs": 4}),
        ("values", {"schedule": "alternating", "epochs": 3}),
        ("count", {"loss": "gamma", "bins": True}),
    ],
    ids=str,
)
def test_no_input_breaks_a_constraint_even_after_pruning(task, variant):
    data = wavy(task)
    whole = train_forest(data, None, quick(monotone="x0:+,x1:-", **variant))
    assert whole.settings["monotone"] == {"x0": 1, "x1": -1}
    for bundle in (whole, pruned(whole, 0.4), pruned(whole, 0.4, data)):
        assert changes(bundle, 0).min() >= 0
        assert changes(bundle, 1).max() <= 0


def test_a_free_forest_breaks_them_and_a_constrained_one_still_learns():
    data = wavy("two")
    free, bound = (train_forest(data, data, quick(monotone=each)) for each in (None, "x0:+,x1:-"))
    assert changes(free, 1).max() > 0.1
    assert changes(bound, 0).max() > 0.5
    assert headline_scores(data, ForestModel(bound, 1).answer(data.values).outputs)["error"] < 0.22


def test_the_solver_does_better_than_sorting_the_free_solution():
    data = curved("value", rows=200)
    torch.manual_seed(0)
    objective, inputs = objective_of(data), torch.tensor(data.values).float()
    schema, losses = train_forest(data, data, quick(epochs=1)).schema, []
    forest = SoftForest(4, 1, trees=4, depth=3)
    monotone = Monotone.for_new(forest.trees, schema, {"x2": 1})
    for constraint in (None, monotone):
        monotone.project(forest)
        solve_leaves(forest, inputs.__getitem__, objective, 100, monotone=constraint)
        monotone.project(forest)
        losses.append(objective(forest(inputs).T[None], slice(None)).item())
    assert losses[1] < losses[0] / 2


def test_a_forest_that_lost_the_form_is_not_exported():
    bundle = train_forest(data := wavy("two"), data, quick(monotone="x0:+", epochs=1))
    forest = bundling.forest_of(bundle)
    forest.leaves.value.data *= -1
    with pytest.raises(UnsupportedError, match="monotone"):
        bundling.with_forest(bundle, forest)
    bundling.with_forest(replace(bundle, settings={}), forest)


def test_a_date_rises_through_its_seasons():
    days = pd.date_range("2020-01-01", periods=900)
    labels = np.arange(900) / 300 + np.sin(np.arange(900) * 2 * np.pi / 365)
    frame = pd.DataFrame({"day": days})
    forest = SoftForestRegressor(**QUICK, monotonic_cst={"day": 1}).fit(frame, labels)
    steps = np.diff(forest.predict(frame))
    assert steps.min() >= 0 < steps.sum() - 1


def test_constraints_by_position_and_by_awkward_names():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    forest = SoftForestClassifier(**QUICK, monotonic_cst=np.array([1, 0, -1]))
    assert forest.fit(rows, rows[:, 0] > 0).bundle_.settings["monotone"] == {"x0": 1, "x2": -1}
    assert quick(monotone="a, b:+, c:d : -").directions == {"a, b": 1, "c:d": -1}


@pytest.mark.parametrize(
    ("task", "wrong", "message"),
    [
        ("two", {"monotone": "x0"}, "wants COLUMN:"),
        ("two", {"monotone": "x0:+,x0:-"}, "twice"),
        ("two", {"monotone": "x00:+"}, "did you mean 'x0'"),
        ("two", {"monotone": "x3:+"}, "has no order"),
        ("two", {"monotone": "x0:+", "gates": "mlp"}, "only with --gates linear"),
        ("two", {"monotone": "x0:+", "leaves": "linear"}, "only with --leaves constant"),
        ("two", {"monotone": "x0:+", "embedding": "mlp"}, "only with --embedding none"),
        ("three", {"monotone": "x0:+"}, "not 3 classes"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(task, wrong, message):
    with pytest.raises(SettingError, match=message):
        train_forest(wavy(task) if task == "two" else curved(task), None, quick(**wrong))


@pytest.fixture
def loans(cli, tmp_path):
    """Trains on rows in which debt makes the first of the two labels more likely."""
    random = np.random.default_rng(0)
    debt = random.uniform(0, 1, 400)
    defaulted = random.random(400) < 0.5 * debt**2

    def train(labels, *flags):
        table = pd.DataFrame({"debt": debt, "y": np.where(defaulted, *labels)})
        table.to_csv(tmp_path / "loans.csv", index=False)
        small = ["--trees=4", "--depth=2", "--epochs=10", "--sparsity=0", "--no-bins"]
        return cli(
            "train", tmp_path / "loans.csv", "--target=y", *small, *flags, "--out", tmp_path / "m"
        )

    return train


@pytest.mark.parametrize("flag", ["--monotone=debt:+", "--threshold=0.1"])
def test_a_class_that_is_last_only_by_its_spelling_is_not_taken_against_the_data(flag, loans):
    refused = loans(["bad", "good"], flag)
    assert (refused.code, "--positive 'bad'" in refused.err) == (1, True)
    assert loans(["bad", "good"], flag, "--positive=good").code == 0
    assert loans(["no", "yes"], flag).code == 0


@pytest.mark.parametrize(
    ("labels", "flags"), [(["bad", "good"], ["--positive=bad"]), (["risky", "fine"], [])]
)
def test_training_says_which_class_is_bound(labels, flags, loans, tmp_path):
    ran = loans(labels, "--monotone=debt:+", *flags)
    assert f"The probability of '{labels[0]}' never falls as 'debt' rises." in ran.err
    model = softwood.load(tmp_path / "m")
    low, high = model.predict_proba([[0.01], [0.99]])[:, model.classes.index(labels[0])]
    assert high > low + 0.2
