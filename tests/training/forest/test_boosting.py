import numpy as np
import pytest
import torch

from forest_tables import curved, labelled, quick
from softwood.loading import open_bundle
from softwood_training.forest.features import fitted_features
from softwood_training.forest.hyperparameters import Boosted
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.boosting import planned_boosting
from softwood_training.forest.pruning import prune
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest
from softwood_training.running.jobs import Run
from softwood_training.running.ranks import ALONE


def started(data, **flags):
    torch.manual_seed(0)
    features, objective = fitted_features(data, bins=False), Objective.of(data, quick(**flags))
    grown, job = planned_boosting(features, objective, Boosted(depth=3, length=10), trees=48)
    return grown, objective, Run(job, "cpu", ALONE)


def finish(run):
    while run.done < run.loop.rounds:
        run.advance()


@pytest.mark.parametrize(
    ("task", "loss"), [("two", None), ("three", None), ("values", None), ("value", "poisson")]
)
def test_the_forest_is_the_function_that_was_fitted(task, loss):
    data = curved(task, 300)
    data = labelled(data.values, np.abs(data.labels))
    grown, objective, run = started(data, loss=loss)
    finish(run)
    outputs = grown(data.values).T
    fitted = run.state()["loop"]["outputs"] - objective.prior
    torch.testing.assert_close(outputs, fitted, atol=1e-3, rtol=0)
    after, before = (objective(each[None], slice(None)) for each in (outputs, 0 * outputs))
    assert after < 0.4 * before
    assert grown.forest.gates.weight.count_nonzero(dim=1).max() == 1


def test_rows_without_weight_are_not_learned_and_a_resumed_run_is_the_same():
    values = np.linspace(-1, 1, 400)[:, None]
    counted = np.arange(400) % 2
    data = labelled(values, np.where(counted, 1.0, -5.0) * np.sign(values[:, 0]), counted * 1.0)
    (grown, _, run), (twin, _, resumed) = started(data), started(data)
    run.advance()
    resumed.restore(run.state())
    finish(run)
    finish(resumed)
    assert torch.equal(grown(values), twin(values))
    assert grown(values)[[50, 350], 0].tolist() == pytest.approx([-1, 1], abs=0.05)


def test_columns_that_cannot_be_cut_give_a_constant():
    grown, _, run = started(labelled(np.ones((40, 2)), np.arange(40.0)))
    finish(run)
    assert not grown.forest.gates.weight.any() and grown(np.ones((1, 2))).abs() < 0.2


def test_best_boosts_steps_in_skewed_columns_and_the_model_explains_prunes_and_learns():
    random = np.random.default_rng(0)
    values = random.lognormal(0, 2, (700, 3))
    labels = (values[:, 0] > 0.2) * 2.0 + (values[:, 1] > 0.5) * (values[:, 2] < 1)
    data = labelled(values[:400], labels[:400] + random.normal(0, 0.1, 400))
    bundle = train_forest(data, None, ForestSettings(effort="best", bins=False, interval=0.8))
    assert any(each.get("boosted") for each in bundle.details["members"])
    model, rows = open_bundle(bundle), values[400:]
    assert np.abs(model.predict(rows) - labels[400:]).mean() < 0.15
    np.testing.assert_allclose(model.predict(rows), model.graphs.run(rows, "raw")[:, 0], atol=1e-3)
    sums = model.attributions(rows).sum(axis=1) + model.explainer.baseline
    np.testing.assert_allclose(sums, model.predict(rows), atol=1e-3)
    small = open_bundle(prune(bundle, 0.5))
    assert np.abs(small.predict(rows) - labels[400:]).mean() < 0.3
    model.learn(rows[:1], [9.0])
    assert model.predict(rows[:1]) == pytest.approx([9])
