"""The fits of one round, and how fast they forget old rows.

Rows are weighted by 2^(-age / half-life). A small model is trained for each of a few half-lives,
and scored on the held rows, which are newer. These scores fade from round to round.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.loading import open_bundle
from softwood.monitoring.scores import row_losses
from softwood.recipe import Recipe
from softwood_training.data.reading import with_ranges
from softwood_training.forest.settings import ForestSettings, Shortcuts
from softwood_training.recipes import trained
from softwood_training.retraining.rows import Rows
from softwood_training.settings import Settings

_LIGHTEST = 2.0**-6  # Lighter rows would fill the batches and teach nothing, so they are dropped.
_KEPT_OF_EACH_CLASS = 20
_SHORTEST, _STEP = 125, 4  # the half-lives on offer are the first times a power of the second
_FADING = 0.9  # of a round's scores, by the next
_CLEAR_GAIN = 1.5  # standard errors by which forgetting must win

Gains = dict[str, list[float]]
"""By half-life, faded sums over the held rows: of the squared error that it saved on each, of the
squares of that, and of the mistakes that it saved."""


@dataclass(frozen=True)
class Fitter:
    rows: Rows
    settings: Settings
    recipe: Recipe
    validation: Dataset | None
    members: Sequence[Mapping[str, Any]]
    """Those that a search found for a forest. Without any, each fit searches."""
    half_life: float = math.inf

    def fit(self, among: Array, **shortcuts: Any) -> Bundle:
        """Train on these rows, (rows,) bool."""
        rows = np.flatnonzero(among)
        data = self.rows.data.take(rows)
        if self.half_life < math.inf:
            data = _faded(data, self.rows.ages(rows) / self.half_life)
            # A search then validates on the latest rows, as the world will.
            data = replace(data, times=np.arange(len(data), dtype=float))
        if not isinstance(self.settings, ForestSettings):
            data = replace(data, times=None)  # or the newest would be kept back for validation
        data = with_ranges(data, from_files=True)
        validation = self.validation and replace(self.validation, schema=data.schema)
        given = Shortcuts(self.members, **shortcuts)
        return trained(data, validation, self.settings, self.recipe, shortcuts=given)

    def weighted(self, held: Dataset) -> Dataset:
        return held.with_class_weights(vars(self.settings).get("class_weight"), held)

    def forgetting(
        self, among: Array, held: Dataset, new_rows: int, earlier: Gains
    ) -> tuple[float, Gains]:
        """The half-life that has done best, and the scores to go on from in the next round."""
        power = max(0, round(math.log(new_rows / 2 / _SHORTEST + 1e-9, _STEP) + 1e-6))
        offered = [_SHORTEST * _STEP ** (power + more) for more in (0, 1)]
        if not (offered := [each for each in offered if each < among.sum()]):
            return math.inf, {}
        held = self.weighted(held)
        settings = replace(self.settings, effort="quick")
        trial = replace(self, settings=settings, members=self.members[:1], validation=None)
        losses = {
            each: _losses(replace(trial, half_life=each).fit(among, finish=False), held)
            for each in (math.inf, *offered)
        }
        gains = {}
        for each in offered:
            squared, wrong = losses[math.inf] - losses[each]
            total, squares, mistakes = earlier.get(str(each), (0, 0, 0))
            gains[str(each)] = [
                _FADING * total + float(squared.sum()),
                _FADING**2 * squares + float(squared @ squared),
                _FADING * mistakes + float(wrong.sum()),
            ]
        # On wrong labels, forgetting the right ones improves probabilities, but not answers.
        clear = {
            each: total
            for each, (total, squares, mistakes) in gains.items()
            if total > _CLEAR_GAIN * math.sqrt(squares) and mistakes >= 0
        }
        return float(max(clear, key=clear.__getitem__, default=math.inf)), gains


def _faded(data: Dataset, half_lives: Floats) -> Dataset:
    """However old they are, each class keeps a few rows, so that none is lost."""
    weights = 2.0**-half_lives
    kept = weights >= _LIGHTEST
    for code in range(len(data.target_schema.classes)):
        kept[np.flatnonzero(data.labels == code)[-_KEPT_OF_EACH_CLASS:]] = True
    kept[-_KEPT_OF_EACH_CLASS:] = True
    weights = weights.clip(_LIGHTEST) * (1 if data.weights is None else data.weights)
    return replace(data, weights=weights).take(np.flatnonzero(kept))


def _losses(bundle: Bundle, held: Dataset) -> Floats:
    """(2, rows), weighted: the squared errors of the probabilities or values, and the mistakes."""
    answers = open_bundle(bundle).answer(held.values)
    losses = row_losses(held.labels, answers.outputs, answers.chosen)
    squared = losses["squared_error"].reshape(len(held), -1).sum(axis=1)
    both = np.stack([squared, losses.get("error", squared)])
    return both if held.weights is None else both * held.weights
