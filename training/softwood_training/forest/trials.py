"""Trying a recipe: growing one member without some rows, and seeing how it does on them."""

from dataclasses import dataclass

import numpy as np
import torch

from softwood.arrays import Floats
from softwood.dataset import Dataset
from softwood.encoding import Encoder
from softwood_training.features import standard_features
from softwood_training.forest.calibration import calibrating_factor, held_loss
from softwood_training.forest.descent import grow
from softwood_training.forest.features import Features, fitted_features, plain_features
from softwood_training.forest.objective import Objective
from softwood_training.forest.recipes import Recipe, member_sizes
from softwood_training.forest.search import Trial
from softwood_training.forest.settings import ForestSettings
from softwood_training.splitting import folds

FOLDS = 5
ENOUGH_HELD = 800
"""Further folds are held out in turn until this many rows have been."""
MOST_FOLDS = 3


def features_for(part: Dataset, whole: Dataset, settings: ForestSettings) -> Features:
    """The features for training on `part` of the rows."""
    if whole.schema.image or isinstance(settings.embedding, torch.nn.Module):
        # A user's backbone has a fixed width, so all parts must share one encoding.
        return plain_features(standard_features(whole), part)
    return fitted_features(
        part, settings.embedding == "none" if settings.bins is None else settings.bins
    )


@dataclass(frozen=True)
class _Split:
    features: Features
    objective: Objective
    held: Floats
    """(rows, features)."""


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
    ) -> None:
        self._settings, self._width = settings, len(features.binned)
        if validation is not None:
            self.held = validation
            inputs = Encoder(features.schema)(validation.values)
            self._splits = [_Split(features, objective, inputs)]
        else:
            wanted = min(most_folds, -(-ENOUGH_HELD * FOLDS // len(data)))
            chosen = folds(data, FOLDS, settings.seed)[:wanted]
            self.held = data.take(np.concatenate([np.arange(0), *chosen]))
            self._splits = []
            for rows in chosen:
                rest = data.take(np.delete(np.arange(len(data)), rows))
                own = features_for(rest, data, settings)
                inputs = Encoder(own.schema)(data.values[rows])
                self._splits.append(_Split(own, objective.on(rest, objective.prior.device), inputs))
        self.objective = objective.on(self.held, torch.device("cpu")) if self._splits else objective

    def __call__(self, recipe: Recipe) -> Trial:
        trees = member_sizes(recipe.depth, self._width, self.objective.outputs, self._settings)[0]
        outputs = torch.cat(
            [
                grow(each.features, each.objective, recipe, trees, 1, self._settings)(each.held)
                for each in self._splits
            ]
        )
        factor = calibrating_factor(outputs, self.objective)
        return Trial(recipe, factor, outputs * factor, held_loss(outputs * factor, self.objective))
