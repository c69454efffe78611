"""Choosing recipes on validation rows, by climbing from two starts.

Trying a recipe: growing one member without some rows, and seeing how it does on them.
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
from softwood_training.data.features import standard_features
from softwood_training.data.splitting import folds
from softwood_training.forest.features import Features, fitted_features, without_features
from softwood_training.forest.hyperparameters import (
    BUDGETS,
    AnyRecipe,
    Boosted,
    Recipe,
    member_sizes,
    shrink_of,
)
from softwood_training.forest.losses.base import Loss
from softwood_training.forest.objective import (
    Objective,
    blend,
    calibrating_factor,
    held_loss,
    held_losses,
)
from softwood_training.forest.optim.boosting import planned_boosting
from softwood_training.forest.optim.descent import Grown, TrainingRows, planned
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.devices import Track, results
from softwood_training.running.jobs import Job
from softwood_training.running.loops import Runner

SPARSITIES = (0.3, 0.8, 2.0, 4.0, 7.0)
EFFORTS = ((0.5, 0.04), (1.0, 0.07), (1.7, 0.12), (3.0, 0.15))
"""Times the usual epochs, and the learning rate. Noisy labels want less of both."""
DEPTHS = (3, 4, 6)
NOISE = 0.15
DENSE = Recipe(depth=3, effort=1.0, rate=0.02, sparsity=0.0, bins=False, noise=0.5)
"""For an encoder's vectors, whose every number says a little: smooth gates, learned slowly."""
DENSE_NOISES = (0.25, 0.5, 1.0)
BOOSTED_DEPTHS, BOOSTED_LENGTHS = (2, 3, 5), (1.5, 4.0, 10.0, 25.0, 60.0)
_BOOSTED_WORTH = 1.3  # its starts' loss, over descent's, beyond which boosting is not tuned
_WORTHWHILE = 0.997  # of the loss, for a step to be followed by another
_BINS_WORTH = 1.05  # the loss without bins, over that with them, from which one member keeps them

Choice = TypeVar("Choice", bound=float)
Ladder = list[dict[str, Any]]
"""The values that one of a recipe's choices can take, in order."""
Losses = Callable[[Sequence[AnyRecipe]], list[float]]


@dataclass(frozen=True)
class Trial:
    """How one member, grown to this recipe, did on rows that it had not seen."""

    recipe: AnyRecipe
    factor: float
    outputs: Tensor
    """(rows, outputs), already multiplied by the calibrating `factor`."""
    loss: float
    """Infinite if the trial was stopped as hopeless."""


class RecipeSearch:
    """The recipes that the settings leave open, for a table of this many rows."""

    def __init__(
        self,
        settings: ForestSettings,
        rows: int,
        can_bin: bool,
        can_blur: bool,
        encoded: Sequence[bool] = (),
        can_boost: bool = False,
    ) -> None:
        """`encoded` says of each column whether it is text or a photo."""
        alone = settings.embedding == "none"
        self._budget, self._boosts = BUDGETS[settings.effort], can_boost and _boosts(settings)
        # On a small table the higher sparsities all come to the same.
        distinct = {shrink_of(each, rows, settings): each for each in reversed(SPARSITIES)}
        self._sparsities = _open(settings.sparsity, sorted(distinct.values()) if alone else [0.0])
        self._depths = _open(settings.depth, DEPTHS if alone else [4])
        self._bins = _open(settings.bins, [True, False]) if can_bin else [False]
        # Other backbones are too dear to train many times.
        cheap = settings.epochs is None and settings.embedding in ("none", "mlp")
        self._efforts = EFFORTS if cheap else EFFORTS[1:2]
        self._noises = [0.0, NOISE] if alone and can_blur and settings.sparsity is None else [0.0]
        sparsity = _nearest(self._sparsities, 2.0)
        self.start = Recipe(_nearest(self._depths, 4), *EFFORTS[1], sparsity, self._bins[0], 0.0)
        self._dense, self._only_dense = None, all(encoded)
        if alone and any(encoded):
            depth, sparsity = settings.depth or DENSE.depth, settings.sparsity or 0.0
            self._dense = replace(DENSE, depth=depth, sparsity=sparsity, bins=self._bins[-1])
            self.start = self._dense if self._only_dense else self.start

    @property
    def settled(self) -> bool:
        """Whether `start` is the only recipe."""
        return max(map(len, [self._efforts, self._sparsities, self._depths, self._bins])) == 1

    def run(self, attempt: Callable[[Sequence[AnyRecipe]], list[Trial]]) -> list[Trial]:
        """Every trial finished, best first. `attempt` gets those that can be made side by side."""
        trials: dict[AnyRecipe, Trial] = {}

        def losses(recipes: Sequence[AnyRecipe]) -> list[float]:
            if new := [each for each in dict.fromkeys(recipes) if each not in trials]:
                trials.update(zip(new, attempt(new), strict=True))
            return [trials[each].loss for each in recipes]

        # Most tables want sharp cuts in a few columns, or else smooth ones across many.
        smooth = Recipe(
            self.start.depth,
            *self._efforts[len(self._efforts) // 2],
            _nearest(self._sparsities, 0.8),
            self._bins[-1],
            self._noises[-1],
        )
        starts = [smooth, self.start, *filter(None, [self._dense])]
        starts = starts[-1:] if self._dense and self._only_dense else starts
        # Noise is for plain features: with bins it would only push gates over to them.
        views = [(bins, noise) for bins in self._bins for noise in self._noises[: 2 - bins]]
        ladders: list[Ladder] = [
            [{"sparsity": each} for each in self._sparsities],
            [{"effort": effort, "rate": rate} for effort, rate in self._efforts],
            [{"bins": bins, "noise": noise} for bins, noise in views],
            [{"depth": each} for each in self._depths],
        ]
        found = losses(starts)
        best = starts[found.index(min(found))]
        if best == self._dense:
            ladders = [[{"noise": each} for each in DENSE_NOISES]]
        if self._budget.climbs:
            _climb(best, ladders, losses)
        if self._boosts:
            _boost(min(trial.loss for trial in trials.values()), losses)
        finished = [trial for trial in trials.values() if trial.loss != math.inf]
        return sorted(finished or trials.values(), key=lambda trial: trial.loss)


def pick_members(made: Sequence[Trial], count: int, objective: Objective) -> list[Trial]:
    """The `count` trials, with repeats, whose recipes the forest's members are grown to."""

    def blended(trials: Sequence[Trial]) -> list[Trial]:
        return [trials[at] for at in blend([each.outputs for each in trials], count, objective)]

    picked = blended(made)
    if sum(each.recipe.bins for each in picked) == 1 < count:
        # All gates are one matrix product, so one member's bins would slow all the others.
        plain = blended([each for each in made if not each.recipe.bins])
        with_bins, without = (held_loss(mean_outputs(each), objective) for each in (picked, plain))
        if without < with_bins * _BINS_WORTH:
            return plain
    return picked


def mean_outputs(trials: Sequence[Trial]) -> Tensor:
    return torch.stack([each.outputs for each in trials]).mean(dim=0)


def _open(given: Choice | None, options: Sequence[Choice]) -> Sequence[Choice]:
    return options if given is None else [given]


def _nearest(options: Sequence[Choice], wanted: float) -> Choice:
    return min(options, key=lambda each: abs(each - wanted))


def _boosts(settings: ForestSettings) -> bool:
    """Not against a flag that shapes the trees or their descent."""
    shaping = ["trees", "depth", "gates", "leaves", "embedding", "schedule", "epochs", "sparsity"]
    usual = ForestSettings()
    return (
        BUDGETS[settings.effort].boosts
        and all(getattr(settings, name) == getattr(usual, name) for name in [*shaping, "device"])
        and not settings.directions
    )


def _boost(rival: float, losses: Losses) -> None:
    starts = [Boosted(depth=3, length=25.0), Boosted(depth=3, length=4.0)]
    found = losses(starts)
    if min(found) < rival * _BOOSTED_WORTH:
        ladders: list[Ladder] = [
            [{"length": each} for each in BOOSTED_LENGTHS],
            [{"depth": each} for each in BOOSTED_DEPTHS],
        ]
        _climb(starts[found.index(min(found))], ladders, losses)


def _climb(best: AnyRecipe, ladders: Sequence[Ladder], losses: Losses) -> None:
    """Try a step on every ladder at once, and take all that pay. A ladder is left when a step on
    it fails, unless that was the first step up: then it is tried downward.
    """
    paths = []
    for ladder in ladders:
        at = [replace(best, **rung) for rung in ladder].index(best)
        paths.append([way for way in (ladder[at + 1 :], ladder[:at][::-1]) if way])
    while paths := [ways for ways in paths if ways]:
        here, *there = losses([best, *(replace(best, **ways[0][0]) for ways in paths)])
        for ways, loss in zip(paths, there, strict=True):
            if loss < here * _WORTHWHILE:
                best = replace(best, **ways[0][0])
                ways[:] = filter(None, [ways[0][1:]])
            else:
                del ways[0]
    losses([best])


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
