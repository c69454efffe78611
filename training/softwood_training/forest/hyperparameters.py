"""The hyperparameters of one member of a forest, and the sizes and rates that follow from them."""

import math
from dataclasses import dataclass

import numpy as np

from softwood_training.forest.module import HIDDEN
from softwood_training.forest.settings import ForestSettings

MEMBERS = 4
"""A forest is usually the mean of this many members: groups of trees that each fit the labels."""
_MIN_MEMBER_TREES = 8  # where the number of trees is given
_MIN_GATES, _MAX_GATES = 240, 960
# The multiply-adds that predicting a row may take for each output, just under what boosted trees
# take. A gate's sigmoid and reach count as `_GATE_COST` of them.
_ROW_COST, _GATE_COST = 75_000, 50
_MAX_SHRINK = 0.9  # at 1, no weight could grow at all
# Over the many steps of a longer table, unused weights would drift far on the batches' noise. So
# past this many rows shrinkage stops weakening, and the learning rate falls.
_LONG_TABLE = 2_000_000


@dataclass(frozen=True)
class Effort:
    """What a level of `--effort` buys."""

    members: int
    epoch_factor: float
    """Times the usual epochs."""
    trial_size: float
    """A trial's trees, as a share of a member's."""
    folds: int
    validation_rows: int
    """Up to `folds` are held out in turn, until this many rows have been."""
    hill_climbing: bool
    """Whether the search goes on from the best of its starting points."""


EFFORTS = {
    "quick": Effort(2, 0.5, trial_size=0.4, folds=1, validation_rows=1, hill_climbing=False),
    "normal": Effort(MEMBERS, 1, trial_size=0.5, folds=3, validation_rows=1500, hill_climbing=True),
    "best": Effort(16, 1, trial_size=1, folds=5, validation_rows=3500, hill_climbing=True),
}


@dataclass(frozen=True)
class Hyperparameters:
    depth: int
    epoch_factor: float
    """How long to train, as a multiple of the usual or the given epochs."""
    learning_rate: float
    sparsity: float
    bins: bool
    noise: float
    """The standard deviation of the noise added to standardised numbers in training."""


def batch_size(rows: int, settings: ForestSettings) -> int:
    # Sparsity works on the noise between batches, so even a small table needs several.
    most = 128 if settings.embedding != "none" else 256 if rows < 100_000 else 1024
    return min(rows, most, max(16, rows // 64 * 8))


def epochs_of(chosen: Hyperparameters, rows: int, settings: ForestSettings) -> int:
    """The usual number of steps grows as the square root of the rows."""
    factor = 8 if settings.embedding in ("none", "mlp") else 24
    usual = max(200.0, factor * math.sqrt(rows)) * batch_size(rows, settings) / rows
    epochs = settings.epochs or usual * EFFORTS[settings.effort].epoch_factor
    return math.ceil(chosen.epoch_factor * epochs)


def shrink_of(sparsity: float, rows: int, settings: ForestSettings) -> float:
    """Scaled so that sparsity is the z-score that a weight's gradient needs to move it from 0."""
    batch_share = batch_size(rows, settings) / min(rows, _LONG_TABLE)
    return min(_MAX_SHRINK, sparsity * math.sqrt(batch_share))


def learning_rate_of(chosen: Hyperparameters, rows: int) -> float:
    return chosen.learning_rate * math.cbrt(min(1, _LONG_TABLE / rows))


def member_count(settings: ForestSettings) -> int:
    if settings.trees is None:
        return EFFORTS[settings.effort].members
    return int(np.clip(settings.trees // _MIN_MEMBER_TREES, 1, MEMBERS))


def member_sizes(depth: int, features: int, outputs: int, settings: ForestSettings) -> list[int]:
    """How many trees each member has, if all are of this depth."""
    members = member_count(settings)
    if settings.trees is not None:
        return [len(each) for each in np.array_split(np.arange(settings.trees), members)]
    terms = 1 + features * ["constant", "linear", "quadratic"].index(settings.leaves)
    cost = _GATE_COST + features * (HIDDEN if settings.gates == "mlp" else 1) + terms * outputs
    gates = np.clip(_ROW_COST * np.clip(outputs - 1, 1, 6) / cost, _MIN_GATES, _MAX_GATES)
    return [max(1, round(gates / MEMBERS / (2**depth - 1)))] * members
