"""The fits of one round, and how fast they forget old rows.

Rows are weighted by 2^(-age / half-life). A small model is trained for each of a few half-lives,
and scored on newer rows than it was trained on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.recipe import Recipe
from softwood_training.data.reading import with_ranges
from softwood_training.forest.hyperparameters import member_count
from softwood_training.forest.settings import ForestSettings, Shortcuts
from softwood_training.recipes import trained
from softwood_training.retraining.rows import Rows, in_schema
from softwood_training.settings import Settings

_LIGHTEST = 2.0**-6  # Lighter rows would fill the batches and teach nothing, so they are dropped.
_KEPT_OF_EACH_CLASS = 20
_SHORTEST, _STEP = 125, 4  # the half-lives on offer are the first times a power of the second
_CLEAR_GAIN = 1.5  # standard errors by which forgetting must win, or lose


class Forgetting(NamedTuple):
    half_life: float | None
    """None is for no forgetting."""
    helped: bool
    """Whether forgetting was clearly better than none, which shows that the world moves."""


@dataclass(frozen=True)
class Fitter:
    rows: Rows
    settings: Settings
    recipe: Recipe
    validation: Dataset | None
    members: Sequence[Mapping[str, Any]]
    """Those that a search found for a forest. Without any, each fit searches."""
    half_life: float | None = None

    def fit(self, among: Array, most_members: int | None = None, **shortcuts: Any) -> Bundle:
        """Train on these rows, (rows,) bool. `shortcuts` are fields of `Shortcuts`."""
        data, members = self.rows.take(among), []
        if self.half_life:
            data = _faded(data, self.rows.ages(np.flatnonzero(among)) / self.half_life)
        if isinstance(self.settings, ForestSettings):
            members = list(islice(cycle(self.members), most_members or member_count(self.settings)))
        else:
            data = replace(data, times=None)  # or the newest would be kept back for validation
        data = with_ranges(data, from_files=True)
        validation = self.validation and replace(self.validation, schema=data.schema)
        given = Shortcuts(members, **shortcuts)
        return trained(data, validation, self.settings, self.recipe, shortcuts=given)

    def weighted(self, held: Dataset) -> Dataset:
        return held.with_class_weights(vars(self.settings).get("class_weight"), held)

    def forgetting(self, among: Array, later: Dataset, moving: bool) -> Forgetting:
        """For training on these rows and predicting the `later` ones.

        One round's rows often show no clear winner. The old rows are then forgotten if the world is
        `moving`, and kept if it is not.
        """
        later, quick = self.weighted(later), replace(self.settings, effort="quick")

        def losses(half_life: float | None) -> Floats:
            trial = replace(self, settings=quick, validation=None, half_life=half_life)
            model = open_bundle(trial.fit(among, most_members=1, finish=False))
            return noise_proof_losses(outputs_of(model, later), later)

        # The shorter is about as long as the stretch that is predicted.
        power = round(math.log(max(len(later) / _SHORTEST, 1), _STEP) + 1e-6)
        offered = [_SHORTEST * _STEP ** (power + more) for more in (0, 1)]
        without = losses(None)
        saved = {each: without - losses(each) for each in offered if each < among.sum()}
        least = -_CLEAR_GAIN if moving else _CLEAR_GAIN
        gains = {each: saved[each].sum() for each in saved if is_positive(saved[each], least)}
        helped = any(is_positive(each, _CLEAR_GAIN) for each in saved.values())
        return Forgetting(max(gains, key=gains.__getitem__, default=None), helped)


def is_positive(terms: Floats, standard_errors: float) -> bool:
    """Whether their mean is above 0, by so many standard errors."""
    return bool(terms.sum() > standard_errors * math.sqrt(terms @ terms))


def _faded(data: Dataset, half_lives: Floats) -> Dataset:
    """However old they are, each class keeps a few rows, so that none is lost."""
    weights = 2.0**-half_lives
    kept = weights >= _LIGHTEST
    for code in range(len(data.target_schema.classes)):
        kept[np.flatnonzero(data.labels == code)[-_KEPT_OF_EACH_CLASS:]] = True
    kept[-_KEPT_OF_EACH_CLASS:] = True
    weights = weights.clip(_LIGHTEST) * (1 if data.weights is None else data.weights)
    times = np.arange(len(data), dtype=float)  # so that a search validates on the latest rows
    return replace(data, weights=weights, times=times).take(np.flatnonzero(kept))


def outputs_of(model: Model, held: Dataset) -> Floats:
    """(rows, targets) values, or the probabilities of the rows' classes, which it may lack."""
    answers = model.answer(in_schema(held, model.schema).values)
    if not (classes := held.target_schema.classes):
        return answers.outputs.astype(np.float64)
    same = np.array(answers.classes, object)[:, None] == np.array(classes, object)
    return np.asarray(answers.outputs @ same.astype(np.float64))


def perfect_outputs(held: Dataset) -> Floats:
    classes = len(held.target_schema.classes)
    return np.eye(classes)[held.labels] if classes else held.labels


def noise_proof_losses(outputs: Floats, held: Dataset) -> Floats:
    """(rows,): weighted squared errors, once the outputs are shrunk as far as helps on these rows.

    Labels that are wrong at random pull the best outputs toward a blind guess. So by plain squared
    error, a model would win on such labels merely by having been trained on their like.
    """
    truth, classes = perfect_outputs(held), len(held.target_schema.classes)
    weights = np.ones(len(held)) if held.weights is None else held.weights
    guess = 1 / classes if classes else truth.mean(axis=0)
    truth, outputs = truth - guess, outputs - guess
    slope = np.sum(weights @ (truth * outputs)) / (np.sum(weights @ outputs**2) or 1)
    return np.asarray(weights * np.square(truth - np.clip(slope, 0, 1) * outputs).sum(axis=1))
