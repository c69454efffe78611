import math
from itertools import repeat

import numpy as np
import pytest
import torch

from forest_tables import curved, labelled, quick
from softwood_training.data.splitting import folds
from softwood_training.forest.features import fitted_features
from softwood_training.forest.hyperparameters import Boosted, Recipe, rate_of, shrink_of
from softwood_training.forest.objective import Objective, blend, calibrating_factor
from softwood_training.forest.search import DENSE, RecipeSearch, Trial, Trials, pick_members
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.loops import Runner


def tried(settings, loss):
    search = RecipeSearch(settings, rows=1000, can_bin=True, can_blur=True)
    trials = search.run(lambda some: [Trial(each, 1, torch.empty(0), loss(each)) for each in some])
    return search, [each.recipe for each in trials]


@pytest.mark.parametrize(("sparsity", "depth", "bins"), [(0.3, 6, False), (4.0, 3, True)])
def test_the_search_finds_the_bottom_of_a_bowl(sparsity, depth, bins):
    def loss(recipe):
        misses = math.log(recipe.sparsity / sparsity), recipe.depth - depth, recipe.bins - bins
        return 1 + sum(each**2 for each in misses) + 1 / recipe.effort

    search, (best, *_) = tried(ForestSettings(), loss)
    assert (best.sparsity, best.depth, best.bins) == (sparsity, depth, bins)
    assert best.effort > 2 * search.start.effort


def test_given_settings_are_never_varied():
    _, recipes = tried(ForestSettings(depth=5, sparsity=0.0, bins=False), lambda each: each.effort)
    assert {(each.depth, each.sparsity, each.bins) for each in recipes} == {(5, 0, False)}
    assert len(recipes) > 1
    assert RecipeSearch(quick(), rows=1000, can_bin=True, can_blur=True).settled


@pytest.mark.parametrize("encoded", [[True], [True, False]])
def test_an_encoders_vectors_may_get_the_dense_recipe(encoded):
    def attempt(recipes):
        return [Trial(at, 1, torch.empty(0), 1 + at.sparsity + abs(at.noise - 1)) for at in recipes]

    best, *others = RecipeSearch(ForestSettings(), 1000, False, True, encoded).run(attempt)
    assert (best.recipe.rate, best.recipe.noise) == (DENSE.rate, 1)
    assert len(others) == (1 if all(encoded) else 3)


def test_a_very_long_table_is_trained_more_gently_and_no_less_sparsely():
    recipe, settings = Recipe(4, 1, 0.07, 2, True, 0), ForestSettings()
    rates = [rate_of(recipe, rows) for rows in (100, 2_000_000, 16_000_000)]
    assert rates == pytest.approx([0.07, 0.07, 0.035])
    assert shrink_of(2, 16_000_000, settings) == shrink_of(2, 2_000_000, settings)


def test_only_best_boosts_and_not_against_a_flag():
    def boosts(**flags):
        search = RecipeSearch(ForestSettings(**flags), 1000, True, True, can_boost=True)
        made = search.run(lambda some: [Trial(each, 1, torch.empty(0), 1) for each in some])
        return any(isinstance(each.recipe, Boosted) for each in made)

    assert boosts(effort="best") and not boosts()
    for flag in [{"trees": 9}, {"leaves": "linear"}, {"monotone": "x:+"}, {"device": "cuda"}]:
        assert not boosts(effort="best", **flag)


def test_a_hopeless_recipe_is_stopped_after_the_first_folds():
    data, settings, tried = curved("value", 400), ForestSettings(effort="best"), []

    class Counting(Runner):
        def try_out(self, jobs, *others):
            tried.append(len(jobs))
            super().try_out(jobs, *others)

    features, objective = fitted_features(data, False), Objective.of(data, settings)
    trials = Trials(data, None, features, objective, settings, 5, Counting())
    good, idle = (Recipe(3, 1, rate, 0, False, 0) for rate in (0.07, 1e-9))
    finished, stopped = trials([good, idle], repeat(iter))
    assert tried == [4, 3]
    assert (len(finished.outputs), stopped.loss) == (400, math.inf)


def test_calibration_undoes_overconfidence_and_blending_cancels_errors():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 1))
    data = labelled(logits, random.logistic(size=5000) < logits[:, 0])
    objective, logits = Objective.of(data, quick()), torch.tensor(logits).float()
    assert calibrating_factor(3 * logits, objective) == pytest.approx(1 / 3, rel=0.1)
    assert sorted(blend([-logits, logits + 1, logits - 1], 2, objective)) == [1, 2]


@pytest.mark.parametrize(("shared_miss", "with_bins"), [(0.0, 1), (1.0, 0)])
def test_a_lone_member_keeps_its_bins_only_if_they_clearly_help(shared_miss, with_bins):
    truth, shared, own = np.random.default_rng(0).normal(size=(3, 2000, 1))
    objective = Objective.of(labelled(truth, truth[:, 0]), quick())
    near = objective.labels + shared_miss * torch.tensor(shared).float()
    miss = 0.1 * torch.tensor(own).float()
    # Three of the plain trial and one of the binned cancel each other's own misses.
    made = [
        Trial(Recipe(4, 1, 0.1, 2, bins, 0), 1, near + times * miss, 0)
        for bins, times in [(False, 1), (True, -3)]
    ]
    assert sorted(blend([each.outputs for each in made], 4, objective)) == [0, 0, 0, 1]
    assert sum(each.recipe.bins for each in pick_members(made, 4, objective)) == with_bins


def test_folds_share_out_each_class_but_keep_a_lone_row_for_training():
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    parts = [held for _, held in folds(labelled(labels[:, None], labels), 5, seed=0)]
    assert sorted(np.concatenate(parts)) == list(range(60))
    assert [np.bincount(labels[part]).tolist() for part in parts] == [[10, 2]] * 5
