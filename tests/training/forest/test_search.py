import math
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from forest_tables import curved, labelled, objective_of, quick
from softwood_training.data.splitting import folds
from softwood_training.forest.features import fitted_features
from softwood_training.forest.hyperparameters import Hyperparameters, learning_rate_of, shrink_of
from softwood_training.forest.optim.descent import TrainingRows
from softwood_training.forest.search import (
    DENSE,
    Search,
    Trial,
    Validator,
    select_ensemble,
)
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.runner import Runner

FEATURES = fitted_features(curved("two", 1000), bins=True)


def tried(settings, loss):
    search = Search(settings, FEATURES)
    trials = search.run(lambda some: [Trial(each, 1, torch.empty(0), loss(each)) for each in some])
    return search, [each.hyperparameters for each in trials]


@pytest.mark.parametrize(("sparsity", "depth", "bins"), [(0.3, 6, False), (4.0, 3, True)])
def test_the_search_finds_the_bottom_of_a_bowl(sparsity, depth, bins):
    def loss(candidate):
        errors = (
            math.log(candidate.sparsity / sparsity),
            candidate.depth - depth,
            candidate.bins - bins,
        )
        return 1 + sum(each**2 for each in errors) + 1 / candidate.epoch_factor

    search, (best, *_) = tried(ForestSettings(), loss)
    assert (best.sparsity, best.depth, best.bins) == (sparsity, depth, bins)
    assert best.epoch_factor > 2 * search.start.epoch_factor


def test_given_settings_are_never_varied():
    _, candidates = tried(
        ForestSettings(depth=5, sparsity=0.0, bins=False), lambda each: each.epoch_factor
    )
    assert {(each.depth, each.sparsity, each.bins) for each in candidates} == {(5, 0, False)}
    assert len(candidates) > 1
    assert Search(quick(), FEATURES).settled


@pytest.mark.parametrize("encoded", [[True], [True, False]])
def test_an_encoders_vectors_may_get_the_dense_hyperparameters(encoded):
    def attempt(candidates):
        return [
            Trial(at, 1, torch.empty(0), 1 + at.sparsity + abs(at.noise - 1)) for at in candidates
        ]

    plain = FEATURES.plain
    features = MagicMock(binned=plain.binned, continuous=plain.continuous, __len__=lambda _: 1000)
    features.schema.codecs = [MagicMock(encoded=each) for each in encoded]
    best, *others = Search(ForestSettings(), features).run(attempt)
    assert (best.hyperparameters.learning_rate, best.hyperparameters.noise) == (
        DENSE.learning_rate,
        1,
    )
    assert len(others) == (1 if all(encoded) else 3)


def test_a_very_long_table_is_trained_more_gently_and_no_less_sparsely():
    candidate, settings = Hyperparameters(4, 1, 0.07, 2, True, 0), ForestSettings()
    rates = [learning_rate_of(candidate, rows) for rows in (100, 2_000_000, 16_000_000)]
    assert rates == pytest.approx([0.07, 0.07, 0.035])
    assert shrink_of(2, 16_000_000, settings) == shrink_of(2, 2_000_000, settings)


def test_a_hopeless_trial_is_stopped_after_the_first_folds():
    data, settings, tried = curved("value", 400), ForestSettings(effort="best"), []

    class Counting(Runner):
        def run_trials(self, jobs, description, shared):
            tried.append(len(jobs))
            super().run_trials(jobs, description, shared)

    rows = TrainingRows(fitted_features(data, False), objective_of(data))
    validator = Validator(data, None, rows, settings, 5, Counting())
    good, idle = (Hyperparameters(3, 1, rate, 0, False, 0) for rate in (0.07, 1e-9))
    finished, stopped = validator.trials([good, idle])
    assert tried == [4, 3]
    assert (len(finished.outputs), stopped.loss) == (400, math.inf)


def test_calibration_undoes_overconfidence_and_an_ensemble_cancels_errors():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 1))
    data = labelled(logits, random.logistic(size=5000) < logits[:, 0])
    objective, logits = objective_of(data), torch.tensor(logits).float()
    assert objective.calibration_factor(3 * logits) == pytest.approx(1 / 3, rel=0.1)
    trials = [Trial(at, 1, each, 0) for at, each in enumerate([-logits, logits + 1, logits - 1])]
    assert {each.hyperparameters for each in select_ensemble(trials, 2, objective)} == {1, 2}


def test_folds_share_out_each_class_but_keep_a_lone_row_for_training():
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    parts = [held for _, held in folds(labelled(labels[:, None], labels), 5, seed=0)]
    assert sorted(np.concatenate(parts)) == list(range(60))
    assert [np.bincount(labels[part]).tolist() for part in parts] == [[10, 2]] * 5
