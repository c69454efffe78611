"""Every registered loss passes the same checks."""

import numpy as np
import pytest
import torch

from forest_tables import curved, labelled, quick
from softwood.errors import SettingError
from softwood.forest.model import ForestModel
from softwood.metrics.scores import headline_scores
from softwood_training.forest.losses import LOSSES
from softwood_training.forest.objective import Objective
from softwood_training.forest.pruning.gates import prune
from softwood_training.forest.training import train_forest


@pytest.fixture(params=["two", "three", *LOSSES])
def objective(request):
    name = request.param if request.param in LOSSES else None
    data = curved("value" if name else request.param, rows=50)
    labels = np.abs(data.labels)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(data))
    return Objective.of(labelled(data.values, labels, weights), quick(loss=name))


def test_the_gradient_is_the_slope_of_the_value(objective):
    outputs = torch.randn(objective.outputs, 50, generator=torch.Generator().manual_seed(0))
    found = objective.gradient(outputs.numpy().copy(), np.arange(50), np.float32(1))
    objective(outputs.requires_grad_()[None], slice(None)).backward()
    np.testing.assert_allclose(found, outputs.grad, atol=1e-5, rtol=1e-4)


def test_the_intercept_is_the_best_constant(objective):
    zeros = np.zeros((objective.outputs, 50), dtype=np.float32)
    slopes = objective.gradient(zeros, np.arange(50), np.float32(1))
    assert np.abs(slopes.mean(axis=1)).max() < 0.01


def test_classes_refuse_a_loss_for_numbers():
    with pytest.raises(SettingError, match="--task regression"):
        train_forest(curved("two"), None, quick(loss="squared"))


def test_a_target_far_from_zero_is_saved_and_pruned_as_well_as_one_near_it():
    near = curved("value")
    far = labelled(near.values, near.labels + 1_700_000_000)

    def errors(data):
        whole = train_forest(data, data, quick())
        models = [ForestModel(each, 1) for each in (whole, prune(whole, 0.5, data))]
        found = [headline_scores(data, each.answer(data.values).outputs)["rmse"] for each in models]
        assert found[0] == pytest.approx(whole.scores["rmse"], rel=1e-4)
        return found

    assert errors(far) == pytest.approx(errors(near), rel=0.02)
