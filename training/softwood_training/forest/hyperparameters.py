"""Recipes: the choices that decide how one member of a forest is grown, and their defaults."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from softwood_training.forest.module import HIDDEN
from softwood_training.forest.settings import ForestSettings

MEMBERS = 4
"""A forest is usually the mean of this many members: groups of trees that each fit the labels."""
_MEMBER_TREES = 8  # the fewest, where the number of trees is given
_LEAST_GATES, _MOST_GATES = 240, 960
# A row's budget in multiply-adds, just under what boosted trees take. They grow with the classes.
_BUDGET = 75_000
_MOST_SHRINK = 0.9  # at 1, no weight could grow at all
# Over the many steps of a longer table, idle weights would wander far on the batches' noise. So
# from these rows on the pull toward 0 weakens no more, and the rate falls.
_LONG = 2_000_000
_BOOSTED_GATES = 1500
_GATE_COST = 50  # its sigmoid and reach, in the same unit


@dataclass(frozen=True)
class Budget:
    """What `--effort` buys."""

    members: int
    length: float
    """Times the usual epochs."""
    trial_size: float
    """A trial's trees, as a share of a member's."""
    folds: int
    held: int
    """Up to `folds` are held out in turn, until this many rows have been."""
    climbs: bool
    """Whether the search goes on from the better of its two starts."""
    boosts: bool
    """Whether members may also be grown by boosting, whose many gates are slow to predict."""


BUDGETS = {
    "quick": Budget(2, length=0.5, trial_size=0.4, folds=1, held=1, climbs=False, boosts=False),
    "normal": Budget(
        MEMBERS, length=1, trial_size=1, folds=3, held=1500, climbs=True, boosts=False
    ),
    "best": Budget(16, length=1, trial_size=1, folds=5, held=3500, climbs=True, boosts=True),
}


@dataclass(frozen=True)
class Recipe:
    depth: int
    effort: float
    """How long to train, as a multiple of the usual or the given epochs."""
    rate: float
    sparsity: float
    bins: bool
    noise: float
    """The standard deviation of the noise added to standardised numbers in training."""


@dataclass(frozen=True)
class Boosted:
    """The recipe of a member that is grown by boosting, and not by descent."""

    depth: int
    length: float
    """The sum of its trees' learning rates."""
    bins: ClassVar[bool] = False

    @property
    def trees(self) -> int:
        return _BOOSTED_GATES // (2**self.depth - 1) or 1


AnyRecipe = Recipe | Boosted


def batch_size(rows: int, settings: ForestSettings) -> int:
    # Sparsity works on the noise between batches, so even a small table needs several.
    most = 128 if settings.embedding != "none" else 256 if rows < 100_000 else 1024
    return min(rows, most, max(16, rows // 64 * 8))


def epochs_of(recipe: Recipe, rows: int, settings: ForestSettings) -> int:
    """The usual number of steps grows as the square root of the rows."""
    factor = 8 if settings.embedding in ("none", "mlp") else 24
    usual = max(200.0, factor * math.sqrt(rows)) * batch_size(rows, settings) / rows
    return math.ceil(recipe.effort * (settings.epochs or usual * BUDGETS[settings.effort].length))


def shrink_of(sparsity: float, rows: int, settings: ForestSettings) -> float:
    """So scaled, sparsity is the z-score on all rows that a weight's gradient needs to leave 0."""
    return min(_MOST_SHRINK, sparsity * math.sqrt(batch_size(rows, settings) / min(rows, _LONG)))


def rate_of(recipe: Recipe, rows: int) -> float:
    return recipe.rate * math.cbrt(min(1, _LONG / rows))


def member_sizes(depth: int, features: int, outputs: int, settings: ForestSettings) -> list[int]:
    """How many trees each member has, if all are of this depth."""
    trees = settings.trees
    if trees is not None:
        members = int(np.clip(trees // _MEMBER_TREES, 1, MEMBERS))
        return [len(each) for each in np.array_split(np.arange(trees), members)]
    terms = 1 + features * ["constant", "linear", "quadratic"].index(settings.leaves)
    cost = _GATE_COST + features * (HIDDEN if settings.gates == "mlp" else 1) + terms * outputs
    gates = np.clip(_BUDGET * np.clip(outputs - 1, 1, 6) / cost, _LEAST_GATES, _MOST_GATES)
    return [max(1, round(gates / MEMBERS / (2**depth - 1)))] * BUDGETS[settings.effort].members
