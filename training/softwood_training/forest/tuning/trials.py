"""Trying a recipe: growing one member without some rows, and seeing how it does on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset
from softwood_training.features import standard_features
from softwood_training.forest.calibration import calibrating_factor, held_loss, held_losses
from softwood_training.forest.features.fitting import Features, fitted_features, without_features
from softwood_training.forest.losses.base import Loss
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.boosting import planned_boosting
from softwood_training.forest.optim.descent import Grown, TrainingRows, planned
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.tuning.recipes import BUDGETS, AnyRecipe, Boosted, member_sizes
from softwood_training.forest.tuning.search import Trial
from softwood_training.running.jobs import Job
from softwood_training.running.loops import Runner
from softwood_training.running.side_by_side import Track, results
from softwood_training.splitting import folds

FOLDS = 5
SAMPLE = 100_000
"""Trials on a larger table train on this many of its rows."""
_HEAT = 0.4  # of the folds, after which hopeless recipes are stopped
_HOPELESS = 0.02  # of the leader's loss: behind by this, and by a standard error as well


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
        self._leaders: dict[type, Tensor] = {}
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
            splits = [partial(split, rows, data.values[held]) for rows, held in chosen]
            self._splits = results(splits, runner.threads)
        else:
            self.held, self._splits = validation, [split(everyone, validation.values)]
        self.objective = objective.on(self.held) if self._splits else objective

    def __call__(self, recipes: Sequence[AnyRecipe], tracks: Iterator[Track]) -> list[Trial]:
        """Several recipes first race on some of the folds, and the hopeless go no further."""
        heat = math.ceil(_HEAT * len(self._splits)) if len(recipes) > 1 else len(self._splits)
        outputs = self._outputs(recipes, self._splits[:heat], next(tracks))
        if rest := self._splits[heat:]:
            later = self._outputs(self._hopeful(outputs), rest, next(tracks))
            outputs = {each: torch.cat([outputs[each], later[each]]) for each in later}
        return [
            self._judged(each, outputs[each])
            if each in outputs
            else Trial(each, 1.0, torch.empty(0), math.inf)
            for each in recipes
        ]

    def _outputs(
        self, recipes: Sequence[AnyRecipe], splits: Sequence[_Split], track: Track
    ) -> dict[AnyRecipe, Tensor]:
        """Each recipe's, on these splits' held rows."""
        made = [(*self._planned(each, at), at.held) for each in recipes for at in splits]
        self._runner.try_out([job for _, job, _ in made], self._settings, track)
        found = iter(
            results([partial(grown, held) for grown, _, held in made], self._runner.threads)
        )
        return {each: torch.cat([next(found) for _ in splits]) for each in recipes}

    def _planned(self, recipe: AnyRecipe, split: _Split) -> tuple[Grown, Job[TrainingRows]]:
        if isinstance(recipe, Boosted):
            return planned_boosting(split.features, split.objective, recipe, recipe.trees)
        settings = self._settings
        trees = member_sizes(recipe.depth, self._width, self.objective.outputs, settings)[0]
        trees = math.ceil(trees * BUDGETS[settings.effort].trial_size)
        return planned(split.features, split.objective, recipe, trees, 1, settings)

    def _hopeful(self, outputs: dict[AnyRecipe, Tensor]) -> list[AnyRecipe]:
        """Those not clearly behind the best of their sort. One of another sort may still blend."""
        losses = {}
        for recipe, found in outputs.items():
            objective = self.objective.take(np.arange(len(found)))
            losses[recipe] = held_losses(found * calibrating_factor(found, objective), objective)
            leader = self._leaders.get(type(recipe), losses[recipe])
            self._leaders[type(recipe)] = min(leader, losses[recipe], key=torch.mean)

        def is_hopeless(recipe: AnyRecipe) -> bool:
            behind = losses[recipe] - (leader := self._leaders[type(recipe)])
            error = behind.std(correction=0) / len(behind) ** 0.5
            return bool(behind.mean() > error + _HOPELESS * leader.mean())

        return list(filterfalse(is_hopeless, outputs))

    def _judged(self, recipe: AnyRecipe, outputs: Tensor) -> Trial:
        factor = calibrating_factor(outputs, self.objective)
        return Trial(recipe, factor, outputs * factor, held_loss(outputs * factor, self.objective))
