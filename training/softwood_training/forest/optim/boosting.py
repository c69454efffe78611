"""Growing a member one tree at a time, by gradient boosting with soft gates of one feature each.

Descent finds smooth, slanted boundaries, and is slow to find a sharp step in a skewed column. A
greedy search is the reverse, so the mean of both sorts of member is often better than either.
Cuts are searched as if gates were hard. Leaves are fitted, and rows answered, with the soft ones.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from softwood.arrays import Array, Floats, Ints, kernel
from softwood_training.forest.features import Features
from softwood_training.forest.hyperparameters import Boosted
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.descent import Grown, TrainingRows
from softwood_training.forest.optim.fused import sigmoid
from softwood_training.running.checkpoints import State
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.jobs import Job
from softwood_training.running.ranks import Ranks

_CUTS = 64  # of a feature
_SOFTNESS = 0.06  # a gate goes from half to 95% over this share of the rows
_SHARPEST = 1000.0  # of weights, at which float32 features leave a logit three decimals
_ROW_SHARE, _FEATURE_SHARE = 0.7, 0.8  # that a tree sees
_SEARCHED_ROWS = 8192
_RIDGE = 2.0  # in rows
_JITTER = 0.5  # added to the root of a cut's gain, in units of what chance alone would gain
_MOST_RATE = 0.3
_MOST_STEP = 1.0  # of a leaf, where Newton's method would overshoot
_WIDEST, _MOST_CELLS = 2048, 1 << 23  # features times outputs, and times rows
_ROUND = 16  # trees


def can_boost(features: Features, objective: Objective) -> bool:
    """Whether memory holds the features, and a search of them all is quick."""
    width = int(np.sum(~features.binned))
    return width * objective.outputs <= _WIDEST and width * len(features) <= _MOST_CELLS


def planned_boosting(
    features: Features, objective: Objective, recipe: Boosted, trees: int
) -> tuple[Grown, Job[TrainingRows]]:
    """A member of this many trees, and the job that grows it."""
    features = features.plain
    forest = SoftForest(features.encoder.width, objective.outputs, trees, recipe.depth, gain=trees)
    rate, seed = min(_MOST_RATE, recipe.length / trees), int(torch.randint(2**62, ()))
    cells = min(len(features), _SEARCHED_ROWS) * forest.in_features * objective.outputs
    job = Job(
        f"{trees} trees of {recipe}",
        forest,
        partial(Boosting, forest, rate, seed),
        TrainingRows(features, objective),
        cost=trees * recipe.depth * cells / 8,  # about the unit of descent's jobs
    )
    return Grown(forest, None, features), job


class _Cuts(NamedTuple):
    """Where gates may turn."""

    values: Floats
    """(features, rows)."""
    bins: Array
    """(features, rows) uint8: how many of the feature's cuts are below each value."""
    firsts: Ints
    """(features + 1,): where each feature's bins begin in a histogram of them all."""
    usual: Ints
    """(features,): the commonest bin, whose total is what the others leave."""
    starts: Ints
    """(rows + 1,): where each row begins in `others`."""
    others: Ints
    """Row by row, the places in that histogram of the bins that are not `usual`."""
    places: Floats
    """(features, _CUTS)."""
    weights: Floats
    """(features, _CUTS): of a gate that turns there."""


class Boosting:
    """A boosted member's `jobs.Loop`."""

    def __init__(
        self, forest: SoftForest, rate: float, seed: int, rows: TrainingRows, _: Ranks
    ) -> None:
        self._trees, self._rate, self._seed = forest.trees, rate, seed
        self._objective, self._cuts = rows.objective, _cuts_of(rows.features[:].T.copy())
        self._weight, self._bias, self._leaves = (at.detach().numpy() for at in forest.parameters())
        self._outputs = np.tile(rows.objective.prior.numpy(), len(rows))
        self.rounds = -(-len(forest.trees.roots) // _ROUND)

    def advance(self, number: int) -> None:
        random = np.random.default_rng([self._seed, number])
        with denormals_flushed():
            for root in self._trees.roots[number * _ROUND :][:_ROUND]:
                self._add_tree(root, random)

    def finish(self) -> None:
        pass

    def state(self) -> State:
        return {"outputs": torch.from_numpy(self._outputs)}

    def restore(self, state: State) -> None:
        self._outputs[:] = state["outputs"].numpy()

    def _add_tree(self, root: int, random: np.random.Generator) -> None:
        objective, trees, outputs = self._objective, self._trees, self._outputs
        labels, weights, _ = objective.arrays
        weights = weights * (random.random(len(weights)) < _ROW_SHARE)
        bends = objective.loss.hessian(outputs) * weights
        slopes = objective.loss.gradient(outputs.copy(), labels) * weights

        rows, usable = np.flatnonzero(weights), np.flatnonzero(np.diff(self._cuts.firsts) > 1)
        if len(rows) > _SEARCHED_ROWS:
            rows = np.sort(random.choice(rows, _SEARCHED_ROWS, replace=False))
        some = random.permutation(usable)[: math.ceil(_FEATURE_SHARE * len(usable))]
        chance = np.sqrt(np.square(slopes).sum() / (bends.mean(axis=0).sum() + _RIDGE))
        gates = trees.gates // len(trees.roots)
        jitter = random.normal(scale=_JITTER * chance, size=(gates, len(some)))
        sums = np.vstack([slopes[:, rows], bends[:, rows].mean(axis=0)]).T.copy()
        features, cuts = _searched(self._cuts, some, rows, sums, jitter)

        # As in a heap: gate k of the tree has the children 2k + 1 and 2k + 2.
        nodes = [root]
        for gate in range(gates):
            nodes += trees.left[nodes[gate]], trees.right[nodes[gate]]
        weight = self._cuts.weights[features, cuts] * (cuts >= 0)
        bias = -weight * self._cuts.places[features, cuts]
        self._weight[nodes[:gates]] = 0
        self._weight[nodes[:gates], features], self._bias[nodes[:gates]] = weight, bias
        leaves = _fitted(
            self._cuts.values, features, weight, bias, slopes, bends, self._rate, outputs
        )
        self._leaves[np.subtract(nodes[gates:], trees.gates)] = leaves


def _cuts_of(values: Floats) -> _Cuts:
    features, rows = values.shape
    places, weights = np.zeros((2, features, _CUTS), dtype=np.float32)
    bins, counts = np.empty(values.shape, np.uint8), np.zeros(features, np.int64)
    span = int(_SOFTNESS * rows)
    for at, ordered in enumerate(np.sort(values)):
        steps = np.flatnonzero(np.diff(ordered) > 1e-5)
        if len(steps) > _CUTS:
            # Most are even among the rows. The rest are even among the values, to reach a tail.
            by_rows = steps.searchsorted(np.linspace(0, steps[-1], _CUTS * 3 // 4 + 2)[1:-1])
            by_values = np.linspace(0, len(steps), _CUTS // 4 + 2, dtype=int)[1:-1]
            steps = steps[np.union1d(by_rows, by_values)]
        counts[at] = len(steps)
        places[at, : len(steps)] = middles = (ordered[steps] + ordered[steps + 1]) / 2
        low, high = (ordered.take(each, mode="clip") for each in (steps - span, steps + 1 + span))
        widths = np.minimum(middles - low, high - middles)
        weights[at, : len(steps)] = 3 / widths.clip(min=3 / _SHARPEST)
        bins[at] = middles.searchsorted(values[at])
    firsts = np.append(0, np.cumsum(counts + 1))
    usual = np.array([np.bincount(each).argmax() for each in bins], dtype=np.int64)
    differs = usual != bins.T
    starts = np.append(0, differs.sum(axis=1).cumsum())
    others = (bins.T + firsts[:-1].astype(np.uint32))[differs]
    return _Cuts(values, bins, firsts, usual, starts, others, places, weights)


@kernel(reorder=True)
def _searched(
    cuts: _Cuts, some: Ints, rows: Ints, sums: Floats, jitter: Floats
) -> tuple[Ints, Ints]:
    """Each gate's feature, one of `some`, and its cut, or -1 where no cut gains anything.

    `sums` is (rows, outputs + 1): the loss's slopes, and then its mean second derivative.
    """
    gates = len(jitter)
    features, chosen = np.zeros(gates, np.int64), np.full(gates, -1)
    totals = np.empty((cuts.firsts[-1], sums.shape[1]), np.float32)
    arrived = [np.arange(len(rows))]
    for gate in range(gates):
        here, best = arrived[gate], -np.inf
        whole = _histogram(cuts, rows, here, sums, totals)
        for at, feature in enumerate(some):
            own = totals[cuts.firsts[feature] : cuts.firsts[feature + 1]]
            gain, cut = _best_cut(own, cuts.usual[feature], whole)
            score = np.sqrt(gain) + jitter[gate, at]
            if gain > 1e-9 and score > best:
                best, features[gate], chosen[gate] = score, feature, cut
        right = cuts.bins[features[gate]][rows[here]] > chosen[gate]
        arrived.append(here[~right])
        arrived.append(here[right])
    return features, chosen


@kernel(reorder=True)
def _histogram(cuts: _Cuts, rows: Ints, here: Ints, sums: Floats, totals: Floats) -> Floats:
    """Sum `sums[here]` into `totals` by bin, but for the usual ones, and give their whole sum."""
    whole = np.zeros(sums.shape[1], np.float32)
    totals[:] = 0
    for at in here:
        places = cuts.others[cuts.starts[rows[at]] : cuts.starts[rows[at] + 1]]
        for column in range(len(whole)):
            amount = sums[at, column]
            whole[column] += amount
            for place in places:
                totals[place, column] += amount
    return whole


@kernel(reorder=True, inline=True)
def _best_cut(totals: Floats, usual: int, whole: Floats) -> tuple[float, int]:
    """Its gain and its number. One feature's `totals` by bin become running ones."""
    count, last = len(totals) - 1, len(whole) - 1
    for column in range(last + 1):
        running = np.float32(0)
        for cut in range(count + 1):
            totals[cut, column] = running = running + totals[cut, column]
        for cut in range(usual, count + 1):
            totals[cut, column] += whole[column] - running
    mass, most, best = whole[last], 0.0, 0
    for cut in range(count):
        below, gain = totals[cut, last], 0.0
        share = below / (mass + 1e-9)
        for output in range(last):
            gain += (totals[cut, output] - whole[output] * share) ** 2
        gain *= (mass + 2 * _RIDGE) / ((below + _RIDGE) * (mass - below + _RIDGE))
        if gain > most:
            most, best = gain, cut
    return most, best


@kernel(reorder=True)
def _fitted(
    values: Floats,
    features: Ints,
    weight: Floats,
    bias: Floats,
    slopes: Floats,
    bends: Floats,
    rate: float,
    outputs: Floats,
) -> Floats:
    """The tree's leaves, whose answers are added to `outputs`.

    Each node takes a Newton step from its parent's value, so the ridge draws it toward that.
    """
    gates, rows = len(features), values.shape[1]
    reach = np.ones((2 * gates + 1, rows), np.float32)
    for gate, feature in enumerate(features):
        given, here, low, high = (
            values[feature],
            reach[gate],
            reach[2 * gate + 1],
            reach[2 * gate + 2],
        )
        slope, offset = weight[gate], bias[gate]
        for row in range(rows):
            high[row] = here[row] * sigmoid(given[row] * slope + offset)
        for row in range(rows):
            low[row] = here[row] - high[row]
    pulls, masses = np.dot(reach, slopes.T), np.dot(reach, bends.T)
    steps = np.zeros_like(pulls)
    for node in range(len(steps)):
        above = steps[max(node - 1, 0) // 2]
        steps[node] = above - (pulls[node] + masses[node] * above) / (masses[node] + _RIDGE)
    leaves: Floats = np.clip(steps[gates:] * rate, -_MOST_STEP, _MOST_STEP).astype(np.float32)
    outputs += np.dot(leaves.T, reach[gates:])
    return leaves
