"""Every registered loss passes the same checks."""

from typing import get_args

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_tweedie_deviance

from forest_tables import curved, labelled, objective_of, quick
from softwood.errors import DataError, SettingError
from softwood.forest.model import ForestModel
from softwood.monitoring.scores import headline_scores
from softwood_training.forest.losses import LOSSES, Objective, Pinball
from softwood_training.forest.pruning import pruned
from softwood_training.forest.settings import LossName
from softwood_training.forest.training import train_forest


@pytest.fixture(params=["two", "three", "pinball", *LOSSES])
def objective(request):
    if request.param == "pinball":
        data = curved("values", rows=50)
        return Objective.of(Pinball.fit(data, quick(interval=0.8)), data)
    name = request.param if request.param in LOSSES else None
    data = curved("value" if name else request.param, rows=50)
    labels = np.abs(data.labels)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(data))
    return objective_of(labelled(data.values, labels, weights), loss=name)


def gradient(objective, outputs):
    return objective.gradient(outputs, np.arange(50))


def test_the_gradient_is_the_derivative_of_the_value(objective):
    outputs = torch.randn(objective.loss.outputs, 50, generator=torch.Generator().manual_seed(0))
    found = gradient(objective, outputs.numpy())
    objective(outputs.requires_grad_()[None], slice(None)).backward()
    np.testing.assert_allclose(found, outputs.grad, atol=1e-5, rtol=1e-4)


def test_every_loss_is_a_choice_of_the_setting():
    assert tuple(LOSSES) == get_args(LossName)


def test_the_intercept_is_the_best_constant(objective):
    zeros = np.zeros((objective.loss.outputs, 50), dtype=np.float32)
    gradients = gradient(objective, zeros)
    assert np.abs(gradients.mean(axis=1)).max() < (
        0.021 if isinstance(objective.loss, Pinball) else 0.01
    )


def test_classes_refuse_a_loss_for_numbers():
    with pytest.raises(SettingError, match="--task regression"):
        train_forest(curved("two"), None, quick(loss="squared"))


def test_a_target_far_from_zero_is_saved_and_pruned_as_well_as_one_near_it():
    near = curved("value")
    far = labelled(near.values, near.labels + 1_700_000_000)

    def errors(data):
        whole = train_forest(data, data, quick())
        models = [ForestModel(each, 1) for each in (whole, pruned(whole, 0.5, data))]
        found = [headline_scores(data, each.answer(data.values).outputs)["rmse"] for each in models]
        assert found[0] == pytest.approx(whole.scores["rmse"], rel=1e-4)
        return found

    assert errors(far) == pytest.approx(errors(near), rel=0.02)


POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def claims(loss, rows=1500, seed=0):
    """Rows whose last column is the exposure, and the true means."""
    random = np.random.default_rng(seed)
    values = np.c_[random.normal(size=(rows, 2)), random.uniform(0.1, 3, rows)]
    means = 2 * np.exp(values[:, 0] * 0.7 - np.abs(values[:, 1]) / 2) * values[:, 2]
    labels = {
        "poisson": random.poisson(means),
        "tweedie": random.gamma(random.poisson(means) * 2.0, 0.5),
        "gamma": random.gamma(3, means / 3),
    }
    return labelled(values, labels[loss].astype(float)), means


@pytest.mark.parametrize("loss", POWERS)
def test_the_value_is_half_the_deviance_of_the_totals(loss):
    data, _ = claims(loss, 200)
    objective = objective_of(data, loss=loss, exposure="x2")
    some, others = torch.randn(2, 200, 1, generator=torch.Generator().manual_seed(0))
    ours = [objective(each.T[None], slice(None)).item() for each in (some, others)]
    answers = [objective.loss.answers(each, data.values) for each in (some, others)]
    theirs = [mean_tweedie_deviance(data.labels, each, power=POWERS[loss]) for each in answers]
    assert ours[0] / ours[1] == pytest.approx(theirs[0] / theirs[1], rel=1e-4)
    assert objective.loss.scores(data, data, answers[0])["deviance"] == pytest.approx(theirs[0])


@pytest.mark.parametrize(
    ("loss", "variant"),
    [("poisson", {}), ("tweedie", {"schedule": "alternating"}), ("gamma", {"embedding": "mlp"})],
)
def test_a_rate_is_learned_and_multiplied_by_the_exposure(loss, variant):
    (data, _), (test, means) = claims(loss), claims(loss, seed=1)
    bundle = train_forest(data, test, quick(loss=loss, exposure="x2", **variant))
    model = ForestModel(bundle, 1)
    assert np.abs(np.log(model.predict(test.values) / means)).mean() < 0.2
    scores = headline_scores(test, model.answer(test.values).outputs, power=POWERS[loss])
    assert scores["deviance"] == pytest.approx(bundle.scores["deviance"], rel=1e-4)
    assert scores["deviance"] < bundle.scores["baseline_deviance"] * 0.7
    rate, *others = model.predict([[1, 0, each] for each in (1, 50, None, 0)])
    assert others == pytest.approx([50 * rate, rate, 0])


def test_counts_add_up_and_stay_positive_when_pruned():
    data, means = claims("poisson")
    whole = train_forest(data, None, quick(loss="poisson", exposure="x2"))
    for bundle, slack in [(whole, 1e-5), (pruned(whole, 0.3, data), 0.01)]:
        found = ForestModel(bundle, 1).predict(data.values)
        assert found.sum() == pytest.approx(data.labels.sum(), rel=slack)
        assert np.abs(np.log(found / means)).mean() < 0.25


@pytest.mark.parametrize(
    ("labels", "exposures", "settings", "message"),
    [
        ([1, -1], [1, 1], {"loss": "poisson"}, "0 or more, but 'y0' has -1"),
        ([1, 0], [1, 1], {"loss": "gamma"}, "use tweedie"),
        ([0, 0], [1, 1], {"loss": "tweedie"}, "above 0 in some row"),
        ([1, 1], [1, 0], {"loss": "poisson", "exposure": "x1"}, "must be above 0"),
        ([1, 0], [1, np.nan], {"loss": "poisson", "exposure": "x1"}, "it is missing"),
        ([1, 2], [1, 2], {"exposure": "x1"}, "such as poisson"),
        ([1, 2], [1, 2], {"loss": "poisson", "exposure": "x11"}, "did you mean 'x1'"),
        ([1, 2], [1, 2], {"loss": "gamma", "tweedie_power": 1.2}, "needs --loss tweedie"),
    ],
)
def test_what_a_loss_cannot_fit_is_named(labels, exposures, settings, message):
    data = labelled(np.c_[[3, 4], exposures], np.array(labels, dtype=float))
    with pytest.raises((DataError, SettingError), match=message):
        train_forest(data, None, quick(**settings))


def test_a_row_with_neither_exposure_nor_events_is_left_out():
    data, _ = claims("poisson", 100)
    more = labelled(np.r_[data.values, [[0, 0, 0]]], np.append(data.labels, 0))
    settings = quick(loss="poisson", exposure="x2", epochs=2)
    first, second = (train_forest(each, None, settings) for each in (data, more))
    assert first.graphs == second.graphs
