"""The search for a forest's hyperparameters: hill climbing on validation rows.

A *trial* trains one member without some rows, and scores it on them. The forest's members then
take the hyperparameters of the trials that do best together.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, filterfalse
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.data.dataset import Dataset
from softwood_training.data.features import Features
from softwood_training.data.splitting import folds
from softwood_training.forest.features import features_for
from softwood_training.forest.hyperparameters import (
    EFFORTS,
    Hyperparameters,
    member_count,
    member_sizes,
    shrink_of,
)
from softwood_training.forest.losses import Objective
from softwood_training.forest.optim.descent import Descent, Member, TrainingRows
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.devices import call_all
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
_CNN_TRIAL_EPOCHS = 0.25  # of the final run's, for the run that validates a convolutional backbone
_FOLDS = 5
_FIRST_FOLDS = 0.4  # the share of the folds after which hopeless trials are stopped
_HOPELESS = 0.02  # a trial is behind the best by this share of its loss, plus a standard error
_MIN_IMPROVEMENT = 0.997  # a step of the search must multiply the loss by less than this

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
    """The hyperparameters that the settings leave open, for a table with these features."""

    def __init__(self, settings: ForestSettings, features: Features) -> None:
        rows, encoded = len(features), [codec.encoded for codec in features.schema.codecs]
        plain = settings.embedding == "none"
        self._effort = EFFORTS[settings.effort]
        # On a small table the higher sparsities all come to the same.
        distinct = {shrink_of(each, rows, settings): each for each in reversed(_SPARSITIES)}
        self._sparsities = _open(settings.sparsity, sorted(distinct.values()) if plain else [0.0])
        self._depths = _open(settings.depth, DEPTHS if plain else [4])
        self._bins = _open(settings.bins, [True, False]) if features.binned.any() else [False]
        # Other backbones cost too much to train many times.
        cheap = settings.epochs is None and settings.embedding in ("none", "mlp")
        self._schedules = _SCHEDULES if cheap else _SCHEDULES[1:2]
        noisy = plain and features.continuous.any() and settings.sparsity is None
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


class Validator:
    """Runs trials, and scores them on the `held` rows: the validation rows, or else some folds."""

    def __init__(
        self,
        data: Dataset,
        validation: Dataset | None,
        rows: TrainingRows,
        settings: ForestSettings,
        max_folds: int,
        runner: Runner,
    ) -> None:
        self._settings, self._runner, self._width = settings, runner, rows.features.encoder.width
        self._effort, loss = EFFORTS[settings.effort], rows.objective.loss
        self._rounds = count(1)
        self._best_losses: Tensor | None = None

        def fold(kept: Ints, held: Floats) -> tuple[TrainingRows, Floats]:
            if len(kept) == len(data) <= TRIAL_ROWS:
                return rows, held
            part = data.take(np.random.default_rng(settings.seed).permutation(kept)[:TRIAL_ROWS])
            features = features_for(part, data, loss, settings)
            return TrainingRows(features, Objective.of(loss, part)), held

        everyone = np.arange(len(data))
        if validation is None:
            # The rows of a group say little more than one of them does.
            cases = len(data if data.groups is None else np.unique(data.groups))
            wanted = min(max_folds, -(-self._effort.validation_rows * _FOLDS // cases))
            chosen = folds(data, _FOLDS, settings.seed)[:wanted]
            self.held = data.take(np.concatenate([everyone[:0], *(held for _, held in chosen)]))
            calls = [partial(fold, kept, data.values[held]) for kept, held in chosen]
            self._folds = call_all(calls, runner.threads)
        else:
            self.held, self._folds = validation, [fold(everyone, validation.values)]
        self.objective = Objective.of(loss, self.held) if self._folds else rows.objective

    def trials(self, candidates: Sequence[Hyperparameters]) -> list[Trial]:
        """Several candidates first train on some of the folds, and the hopeless go no further.

        That saves 10 to 20% of the time on tables of up to 7,500 rows, at the same accuracy.
        """
        first = math.ceil(len(self._folds) * (_FIRST_FOLDS if len(candidates) > 1 else 1))
        outputs = self._outputs(candidates, self._folds[:first])
        if rest := self._folds[first:]:
            later = self._outputs(self._promising(outputs), rest)
            outputs = {each: torch.cat([outputs[each], later[each]]) for each in later}
        return [self._scored(each, outputs.get(each)) for each in candidates]

    def _outputs(
        self, candidates: Sequence[Hyperparameters], some: Sequence[tuple[TrainingRows, Floats]]
    ) -> dict[Hyperparameters, Tensor]:
        """Each candidate's outputs on the held rows of these folds."""
        settings, outputs, jobs, calls = self._settings, self.objective.loss.outputs, [], []
        for candidate in candidates:
            whole = member_sizes(candidate.depth, self._width, outputs, settings)[0]
            trees = math.ceil(whole * self._effort.trial_size)
            for rows, held in some:
                jobs.append(Descent(rows, candidate, trees, 1, settings))
                calls.append(partial(jobs[-1].predictor, held))
        description = f"Validating settings, round {next(self._rounds)}"
        self._runner.run_trials(jobs, description, shared=settings.parallel_jobs)
        found = iter(call_all(calls, self._runner.threads))
        return {each: torch.cat([next(found) for _ in some]) for each in candidates}

    def _promising(self, outputs: dict[Hyperparameters, Tensor]) -> list[Hyperparameters]:
        """The candidates that are not clearly behind the best so far."""
        objective = self.objective.take(slice(len(next(iter(outputs.values())))))
        losses = {
            candidate: objective.validation_losses(found * objective.calibration_factor(found))
            for candidate, found in outputs.items()
        }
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
        factor = self.objective.calibration_factor(outputs)
        outputs = outputs * factor
        return Trial(candidate, factor, outputs, self.objective.validation_loss(outputs))


def choose_members(
    data: Dataset,
    validation: Dataset | None,
    rows: TrainingRows,
    settings: ForestSettings,
    runner: Runner,
) -> tuple[list[Member], Dataset, Tensor | None]:
    """The members to train, the rows that trials were scored on, and the chosen trials' outputs."""
    search, size = Search(settings, rows.features), member_count(settings)
    max_folds = 1 if search.settled else EFFORTS[settings.effort].folds
    validator = Validator(data, validation, rows, settings, max_folds, runner)
    if not validator.held or (search.settled and validation):
        return [Member(search.start)] * size, validator.held, None
    if search.settled:  # one trial, for the calibration and the scores
        epoch_factor = _CNN_TRIAL_EPOCHS if settings.embedding == "cnn" else 1
        (trial,) = validator.trials([replace(search.start, epoch_factor=epoch_factor)])
        return [Member(search.start, trial.factor)] * size, validator.held, trial.outputs
    trials = search.run(validator.trials)
    if settings.embedding != "none":  # members share one backbone, and so their hyperparameters
        trials = trials[:1]
    picked = select_ensemble(trials, size, validator.objective)
    outputs = torch.stack([each.outputs for each in picked]).mean(dim=0)
    return [Member(each.hyperparameters, each.factor) for each in picked], validator.held, outputs


def select_ensemble(trials: Sequence[Trial], size: int, objective: Objective) -> list[Trial]:
    """Pick `size` trials, with repeats, each the one that most improves the mean so far.

    This is the ensemble selection of Caruana, Niculescu-Mizil, Crew and Ksikes (2004).
    """
    picked: list[Trial] = []
    total = trials[0].outputs * 0
    for so_far in range(1, size + 1):
        losses = [objective.validation_loss((total + each.outputs) / so_far) for each in trials]
        picked.append(trials[losses.index(min(losses))])
        total = total + picked[-1].outputs
    return picked
