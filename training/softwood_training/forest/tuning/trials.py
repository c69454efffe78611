"""Trying a recipe: growing one member without some rows, and seeing how it does on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset
from softwood_training.features import standard_features
from softwood_training.forest.calibration import calibrating_factor, held_loss
from softwood_training.forest.features.fitting import Features, fitted_features, without_features
from softwood_training.forest.losses.base import Loss
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.descent import Grown, planned
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.tuning.recipes import BUDGETS, Recipe, member_sizes
from softwood_training.forest.tuning.search import Trial
from softwood_training.running.loops import Runner
from softwood_training.running.side_by_side import Track
from softwood_training.splitting import folds

FOLDS = 5
SAMPLE = 100_000
"""Trials on a larger table train on this many of its rows."""


def features_for(part: Dataset, whole: Dataset, loss: Loss, settings: ForestSettings) -> Features:
    """The features for training on `part` of the rows."""
    if whole.schema.image or isinstance(settings.embedding, torch.nn.Module):
        # A user's backbone has a fixed width, so all parts must share one encoding.
        return Features(without_features(standard_features(whole), settings.exposure), part.values)
    bins = settings.embedding == "none" if settings.bins is None else settings.bins
    return fitted_features(loss.per_unit(part), bins, settings.exposure)


@dataclass(frozen=True)
class _Split:
    features: Features
    objective: Objective
    held: Floats


class Trials:
    """Tries recipes on the `held` rows: the validation rows, or else some folds of the data."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        features: Features,
        objective: Objective,
        settings: ForestSettings,
        most_folds: int,
        runner: Runner,
    ) -> None:
        self._settings, self._runner, self._width = settings, runner, features.encoder.width
        budget = BUDGETS[settings.effort]

        def split(rows: Ints, held: Floats) -> _Split:
            if len(rows) == len(data) <= SAMPLE:
                return _Split(features, objective, held)
            part = data.take(np.random.default_rng(settings.seed).permutation(rows)[:SAMPLE])
            own = objective.on(part)
            return _Split(features_for(part, data, objective.loss, settings), own, held)

        everyone = np.arange(len(data))
        if validation is None:
            # The rows of a group say little more than one of them does.
            cases = len(data if data.groups is None else np.unique(data.groups))
            wanted = min(most_folds, -(-budget.held * FOLDS // cases))
            chosen = folds(data, FOLDS, settings.seed)[:wanted]
            self.held = data.take(np.concatenate([everyone[:0], *(held for _, held in chosen)]))
            self._splits = [split(rows, data.values[held]) for rows, held in chosen]
        else:
            self.held, self._splits = validation, [split(everyone, validation.values)]
        self.objective = objective.on(self.held) if self._splits else objective

    def __call__(self, recipes: Sequence[Recipe], track: Track = iter) -> list[Trial]:
        settings, made = self._settings, []
        for recipe in recipes:
            trees = member_sizes(recipe.depth, self._width, self.objective.outputs, settings)[0]
            trees = math.ceil(trees * BUDGETS[settings.effort].trial_size)
            made.append(
                [
                    planned(at.features, at.objective, recipe, trees, 1, settings)
                    for at in self._splits
                ]
            )
        self._runner.try_out([job for each in made for _, job in each], settings, track)
        return [self._judged(*each) for each in zip(recipes, made, strict=True)]

    def _judged(self, recipe: Recipe, made: Sequence[tuple[Grown, object]]) -> Trial:
        pairs = zip(made, self._splits, strict=True)
        outputs = torch.cat([grown(split.held) for (grown, _), split in pairs])
        factor = calibrating_factor(outputs, self.objective)
        return Trial(recipe, factor, outputs * factor, held_loss(outputs * factor, self.objective))
