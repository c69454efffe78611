"""The search for a forest's hyperparameters: hill climbing on validation rows.

A *trial* trains one member without some rows, and scores it on them. The forest's members then
take the hyperparameters of the trials that do best together.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.data.dataset import Dataset
from softwood_training.data.splitting import folds
from softwood_training.forest.features import Features, features_for
from softwood_training.forest.hyperparameters import (
    EFFORTS,
    Hyperparameters,
    member_sizes,
    shrink_of,
)
from softwood_training.forest.objective import (
    Objective,
    calibration_factor,
    validation_loss,
    validation_losses,
)
from softwood_training.forest.optim.descent import Predictor, TrainingRows, plan_members
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.devices import Track, call_all
from softwood_training.running.jobs import Job
from softwood_training.running.runner import Runner

DEPTHS = (3, 4, 6)
_SPARSITIES = (0.3, 0.8, 2.0, 4.0, 7.0)
_SCHEDULES = ((0.5, 0.04), (1.0, 0.07), (1.7, 0.12), (3.0, 0.15))
"""The epoch factor and the learning rate. Noisy labels want less of both."""
_NOISE = 0.15
DENSE = Hyperparameters(3, 1.0, learning_rate=0.02, sparsity=0.0, bins=False, noise=0.5)
"""For an encoder's vectors, whose every number says a little: smooth gates, learned slowly."""
_DENSE_NOISES = (0.25, 0.5, 1.0)

TRIAL_ROWS = 100_000
"""Trials on a larger table train on a sample of this many rows."""
_FOLDS = 5
_FIRST_FOLDS = 0.4  # the share of the folds after which hopeless trials are stopped
_HOPELESS = 0.02  # a trial is behind the best by this share of its loss, plus a standard error
_MIN_IMPROVEMENT = 0.997  # a step of the search must multiply the loss by less than this
_MIN_BINS_GAIN = 1.05  # the loss without bins over that with them, for a lone member to keep them

Choice = TypeVar("Choice", bound=float)
Axis = list[dict[str, Any]]
"""The values that one hyperparameter, or a linked pair, can take, in order."""


@dataclass(frozen=True)
class Trial:
    """How one member did on rows that it had not seen."""

    hyperparameters: Hyperparameters
    factor: float
    outputs: Tensor
    """(rows, outputs), already multiplied by the calibration `factor`."""
    loss: float
    """Infinite if the trial was stopped as hopeless."""


class Search:
    """The hyperparameters that the settings leave open, for a table of this many rows."""

    def __init__(
        self,
        settings: ForestSettings,
        rows: int,
        can_bin: bool,
        can_add_noise: bool,
        encoded: Sequence[bool] = (),
    ) -> None:
        """`encoded` says of each column whether it is text or a photo."""
        plain = settings.embedding == "none"
        self._effort = EFFORTS[settings.effort]
        # On a small table the higher sparsities all come to the same.
        distinct = {shrink_of(each, rows, settings): each for each in reversed(_SPARSITIES)}
        self._sparsities = _open(settings.sparsity, sorted(distinct.values()) if plain else [0.0])
        self._depths = _open(settings.depth, DEPTHS if plain else [4])
        self._bins = _open(settings.bins, [True, False]) if can_bin else [False]
        # Other backbones cost too much to train many times.
        cheap = settings.epochs is None and settings.embedding in ("none", "mlp")
        self._schedules = _SCHEDULES if cheap else _SCHEDULES[1:2]
        noisy = plain and can_add_noise and settings.sparsity is None
        self._noises = [0.0, _NOISE] if noisy else [0.0]
        depth, sparsity = _nearest(self._depths, 4), _nearest(self._sparsities, 2.0)
        self.start = Hyperparameters(depth, *_SCHEDULES[1], sparsity, self._bins[0], 0.0)
        self._dense, self._only_dense = None, all(encoded)
        if plain and any(encoded):
            depth, sparsity = settings.depth or DENSE.depth, settings.sparsity or 0.0
            self._dense = replace(DENSE, depth=depth, sparsity=sparsity, bins=self._bins[-1])
            self.start = self._dense if self._only_dense else self.start

    @property
    def settled(self) -> bool:
        """Whether `start` is the only candidate."""
        return max(map(len, [self._schedules, self._sparsities, self._depths, self._bins])) == 1

    def run(self, evaluate: Callable[[Sequence[Hyperparameters]], list[Trial]]) -> list[Trial]:
        """Every finished trial, best first. `evaluate` gets candidates that can train at once."""
        trials: dict[Hyperparameters, Trial] = {}

        def losses(candidates: Sequence[Hyperparameters]) -> list[float]:
            if new := [each for each in dict.fromkeys(candidates) if each not in trials]:
                trials.update(zip(new, evaluate(new), strict=True))
            return [trials[each].loss for each in candidates]

        starts = self._starts()
        found = losses(starts)
        best = starts[found.index(min(found))]
        if self._effort.hill_climbing:
            _climb(best, self._axes(best), losses)
        finished = [trial for trial in trials.values() if trial.loss != math.inf]
        return sorted(finished or trials.values(), key=lambda trial: trial.loss)

    def _starts(self) -> list[Hyperparameters]:
        """Most tables want sharp cuts in a few columns, or else smooth ones across many."""
        if self._dense and self._only_dense:
            return [self._dense]
        smooth = Hyperparameters(
            self.start.depth,
            *self._schedules[len(self._schedules) // 2],
            _nearest(self._sparsities, 0.8),
            self._bins[-1],
            self._noises[-1],
        )
        return [smooth, self.start, *filter(None, [self._dense])]

    def _axes(self, start: Hyperparameters) -> list[Axis]:
        if start == self._dense:
            return [[{"noise": each} for each in _DENSE_NOISES]]
        # Noise is for plain features: with bins it would only push gates over to them.
        inputs = [(bins, noise) for bins in self._bins for noise in self._noises[: 2 - bins]]
        return [
            [{"sparsity": each} for each in self._sparsities],
            [{"epoch_factor": factor, "learning_rate": rate} for factor, rate in self._schedules],
            [{"bins": bins, "noise": noise} for bins, noise in inputs],
            [{"depth": each} for each in self._depths],
        ]


def _open(given: Choice | None, options: Sequence[Choice]) -> Sequence[Choice]:
    return options if given is None else [given]


def _nearest(options: Sequence[Choice], wanted: float) -> Choice:
    return min(options, key=lambda each: abs(each - wanted))


def _climb(
    best: Hyperparameters,
    axes: Sequence[Axis],
    losses: Callable[[Sequence[Hyperparameters]], list[float]],
) -> None:
    """Try a step along every axis at once, and take all the steps that lower the loss.

    An axis is left when a step fails, unless that was the first step up: then it is tried downward.
    """
    remaining = []  # for each axis, the directions that are still to be tried
    for axis in axes:
        at = [replace(best, **value) for value in axis].index(best)
        remaining.append([way for way in (axis[at + 1 :], axis[:at][::-1]) if way])
    while remaining := [ways for ways in remaining if ways]:
        here, *there = losses([best, *(replace(best, **ways[0][0]) for ways in remaining)])
        for ways, loss in zip(remaining, there, strict=True):
            if loss < here * _MIN_IMPROVEMENT:
                best = replace(best, **ways[0][0])
                ways[:] = filter(None, [ways[0][1:]])
            else:
                del ways[0]
    losses([best])


@dataclass(frozen=True)
class _Fold:
    features: Features
    objective: Objective
    held: Floats


class Validator:
    """Runs trials, and scores them on the `held` rows: the validation rows, or else some folds."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        features: Features,
        objective: Objective,
        settings: ForestSettings,
        max_folds: int,
        runner: Runner,
    ) -> None:
        self._settings, self._runner, self._width = settings, runner, features.encoder.width
        self._effort = EFFORTS[settings.effort]
        self._best_losses: Tensor | None = None

        def fold(rows: Ints, held: Floats) -> _Fold:
            if len(rows) == len(data) <= TRIAL_ROWS:
                return _Fold(features, objective, held)
            part = data.take(np.random.default_rng(settings.seed).permutation(rows)[:TRIAL_ROWS])
            own = objective.on(part)
            return _Fold(features_for(part, data, objective.loss, settings), own, held)

        everyone = np.arange(len(data))
        if validation is None:
            # The rows of a group say little more than one of them does.
            cases = len(data if data.groups is None else np.unique(data.groups))
            wanted = min(max_folds, -(-self._effort.validation_rows * _FOLDS // cases))
            chosen = folds(data, _FOLDS, settings.seed)[:wanted]
            self.held = data.take(np.concatenate([everyone[:0], *(held for _, held in chosen)]))
            calls = [partial(fold, rows, data.values[held]) for rows, held in chosen]
            self._folds = call_all(calls, runner.threads)
        else:
            self.held, self._folds = validation, [fold(everyone, validation.values)]
        self.objective = objective.on(self.held) if self._folds else objective

    def trials(self, candidates: Sequence[Hyperparameters], tracks: Iterator[Track]) -> list[Trial]:
        """Several candidates first train on some of the folds, and the hopeless go no further."""
        count = len(self._folds)
        first = math.ceil(_FIRST_FOLDS * count) if len(candidates) > 1 else count
        outputs = self._outputs(candidates, self._folds[:first], next(tracks))
        if rest := self._folds[first:]:
            later = self._outputs(self._promising(outputs), rest, next(tracks))
            outputs = {each: torch.cat([outputs[each], later[each]]) for each in later}
        return [self._scored(each, outputs.get(each)) for each in candidates]

    def _outputs(
        self, candidates: Sequence[Hyperparameters], some: Sequence[_Fold], track: Track
    ) -> dict[Hyperparameters, Tensor]:
        """Each candidate's outputs on the held rows of these folds."""
        plans = [(*self._plan(each, fold), fold.held) for each in candidates for fold in some]
        self._runner.run_trials([job for _, job, _ in plans], self._settings, track)
        calls = [partial(predictor, held) for predictor, _, held in plans]
        found = iter(call_all(calls, self._runner.threads))
        return {each: torch.cat([next(found) for _ in some]) for each in candidates}

    def _plan(self, candidate: Hyperparameters, fold: _Fold) -> tuple[Predictor, Job[TrainingRows]]:
        trees = member_sizes(candidate.depth, self._width, self.objective.outputs, self._settings)
        size = math.ceil(trees[0] * self._effort.trial_size)
        return plan_members(fold.features, fold.objective, candidate, size, 1, self._settings)

    def _promising(self, outputs: dict[Hyperparameters, Tensor]) -> list[Hyperparameters]:
        """The candidates that are not clearly behind the best so far."""
        losses = {}
        for candidate, found in outputs.items():
            objective = self.objective.take(np.arange(len(found)))
            calibrated = found * calibration_factor(found, objective)
            losses[candidate] = validation_losses(calibrated, objective)
        earlier = [] if self._best_losses is None else [self._best_losses]
        self._best_losses = best = min([*earlier, *losses.values()], key=torch.mean)

        def is_hopeless(candidate: Hyperparameters) -> bool:
            behind = losses[candidate] - best
            error = behind.std(correction=0) / len(behind) ** 0.5
            return bool(behind.mean() > error + _HOPELESS * best.mean())

        return list(filterfalse(is_hopeless, outputs))

    def _scored(self, candidate: Hyperparameters, outputs: Tensor | None) -> Trial:
        if outputs is None:
            return Trial(candidate, 1.0, torch.empty(0), math.inf)
        factor = calibration_factor(outputs, self.objective)
        outputs = outputs * factor
        return Trial(candidate, factor, outputs, validation_loss(outputs, self.objective))


def pick_members(trials: Sequence[Trial], count: int, objective: Objective) -> list[Trial]:
    """The `count` trials, with repeats, whose hyperparameters the forest's members take."""
    picked = select_ensemble(trials, count, objective)
    if sum(each.hyperparameters.bins for each in picked) == 1 < count:
        # All gates are one matrix product, so one member's bins would slow all the others.
        without_bins = [each for each in trials if not each.hyperparameters.bins]
        plain = select_ensemble(without_bins, count, objective)
        losses = [validation_loss(mean_outputs(each), objective) for each in (plain, picked)]
        if losses[0] < losses[1] * _MIN_BINS_GAIN:
            return plain
    return picked


def select_ensemble(trials: Sequence[Trial], count: int, objective: Objective) -> list[Trial]:
    """Pick `count` trials, with repeats, each the one that most improves the mean so far.

    This is the ensemble selection of Caruana, Niculescu-Mizil, Crew and Ksikes (2004).
    """
    picked: list[Trial] = []
    total = trials[0].outputs * 0
    for size in range(1, count + 1):
        losses = [validation_loss((total + each.outputs) / size, objective) for each in trials]
        picked.append(trials[losses.index(min(losses))])
        total = total + picked[-1].outputs
    return picked


def mean_outputs(trials: Sequence[Trial]) -> Tensor:
    return torch.stack([each.outputs for each in trials]).mean(dim=0)
