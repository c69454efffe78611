"""The training step of the default forest on a CPU, with the trees' gradient written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the search for settings is several times faster this way. Nearly all
of a step is three calls that need no GIL, so that threads can train side by side.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import BETAS, EPSILON, RELIEF, StepSettings
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import ALONE, Ranks


class FusedStep:
    """For linear gates and constant leaves. It changes the forest's parameters in place."""

    def __init__(
        self, forest: SoftForest, members: int, settings: StepSettings, ranks: Ranks = ALONE
    ) -> None:
        trees, self._settings, self._ranks, self._taken = forest.trees, settings, ranks, 0
        self._gain = np.float32(forest.tree_weight * members)

        weight, bias, leaves = parameters = [each.detach().numpy() for each in forest.parameters()]
        # In one array, so that ranks sum them in one call.
        self._slopes = torch.zeros(sum(each.size for each in parameters), dtype=torch.float32)
        slopes = np.split(self._slopes.numpy(), np.cumsum([weight.size, bias.size]))
        self._states = tuple(
            (each.reshape(-1), slope, *np.zeros((2, each.size), dtype=np.float32))
            for each, slope in zip(parameters, slopes, strict=True)
        )[: 3 if settings.leaves else 2]

        # Members' leaves alternate. Renumbered, each member's are one block of `reach`.
        nodes = np.arange(trees.nodes)
        nodes[trees.gates :] = nodes[trees.gates :].reshape(members, -1).T.ravel()
        # torch starts an array on a cache line, which NumPy does not.
        gates = torch.empty(trees.gates, settings.batch, dtype=torch.float32).numpy()
        reach, pull = torch.ones(2, trees.nodes, settings.batch, dtype=torch.float32).numpy()
        self._outputs = np.empty((members, leaves.shape[1], settings.batch), dtype=np.float32)
        shared = nodes[trees.left], nodes[trees.right], leaves, gates, reach, self._outputs
        self._forward = partial(_forward, *shared, weight, bias, self._gain)
        by_gate, by_leaf = slopes[0].reshape(weight.shape), slopes[2].reshape(leaves.shape)
        self._backward = partial(_backward, *shared, pull, by_gate, slopes[1], by_leaf)

    def __call__(self, features: Floats, objective: Objective, rows: Ints) -> None:
        self._forward(features)
        for outputs in self._outputs:
            outputs[:] = objective.gradient(outputs, rows, self._gain)
        self._backward(features)
        self._ranks.summed(self._slopes)

        self._taken += 1
        rate = self._settings.rate * self._settings.share(self._taken)
        first, second = (1 / (1 - beta**self._taken) for beta in BETAS)
        _update(self._states, rate * first, second, rate * self._settings.shrink)

    def state(self) -> State:
        moments = [torch.from_numpy(np.stack(each[2:])) for each in self._states]
        return {"taken": self._taken, "moments": moments}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        for (_, _, means, squares), moments in zip(self._states, state["moments"], strict=True):
            means[:], squares[:] = moments.numpy()


@kernel(reorder=True)
def _forward(
    left: Ints,
    right: Ints,
    leaves: Floats,
    gates: Floats,
    reach: Floats,
    outputs: Floats,
    weight: Floats,
    bias: Floats,
    gain: np.float32,
    features: Floats,
) -> None:
    """Fill in `outputs`, (members, outputs, rows)."""
    np.dot(weight, features.T, gates)
    _descend(left, right, bias, gates, reach)
    members = len(outputs)
    ends = reach[len(gates) :].reshape(members, -1, len(features))
    for member in range(members):
        np.dot((leaves[member::members] * gain).T, ends[member], outputs[member])


@kernel(reorder=True)
def _backward(
    left: Ints,
    right: Ints,
    leaves: Floats,
    gates: Floats,
    reach: Floats,
    misses: Floats,
    pull: Floats,
    weight_slope: Floats,
    bias_slope: Floats,
    leaf_slope: Floats,
    features: Floats,
) -> None:
    """Fill in the slopes, from `misses`, those of the outputs."""
    members = len(misses)
    ends = reach[len(gates) :].reshape(members, -1, len(features))
    pulls = pull[len(gates) :].reshape(ends.shape)
    for member in range(members):
        slopes = np.dot(ends[member], misses[member].T)
        for leaf, output in np.ndindex(slopes.shape):
            leaf_slope[member + leaf * members, output] = slopes[leaf, output]
        np.dot(leaves[member::members].copy(), misses[member], pulls[member])
    _ascend(left, right, gates, reach, pull, bias_slope)
    np.dot(gates, features, weight_slope)


@kernel(reorder=True)
def _update(states: tuple[Any, ...], rate: float, boost: float, shrink: float) -> None:
    """Only the first parameter, the gates' weights, is shrunk."""
    for values, slopes, means, squares in states:
        _adam(values, slopes, means, squares, rate, boost, shrink)
        shrink = 0.0


@kernel(reorder=True)
def _descend(left: Ints, right: Ints, bias: Floats, gates: Floats, reach: Floats) -> None:
    """Turn `gates` from weighted sums into probabilities, and fill in `reach` below the roots."""
    one, limit = np.float32(1), np.float32(16)
    for gate in range(len(gates)):
        turn, offset = gates[gate], bias[gate]
        for row in range(len(turn)):
            # exp(x) as exp(x / 32) ** 32 by its series: a call to exp would not be vectorised.
            x = min(max(turn[row] + offset, -limit), limit) * np.float32(-1 / 32)
            tail = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
            power = one + x * (one + x * (np.float32(1 / 2) + x * tail))
            for _ in range(5):
                power *= power
            turn[row] = one / (one + power)
        here, low, high = reach[gate], reach[left[gate]], reach[right[gate]]
        for row in range(len(turn)):
            high[row] = here[row] * turn[row]
        for row in range(len(turn)):
            low[row] = here[row] - high[row]


@kernel(reorder=True)
def _ascend(
    left: Ints, right: Ints, gates: Floats, reach: Floats, pull: Floats, bias: Floats
) -> None:
    """Average the leaves' `pull` upward, as pointwise node values are, and leave the slopes of
    the logits in `gates` and their sums in `bias`.
    """
    for gate in range(len(gates) - 1, -1, -1):
        turn, mass = gates[gate], reach[right[gate]]
        here, low, high = pull[gate], pull[left[gate]], pull[right[gate]]
        for row in range(len(turn)):
            here[row] = low[row] + turn[row] * (high[row] - low[row])
        total = np.float32(0)
        for row in range(len(turn)):
            turn[row] = mass[row] * (high[row] - here[row])
            total += turn[row]
        bias[gate] = total


@kernel(reorder=True)
def _adam(
    values: Floats,
    slopes: Floats,
    means: Floats,
    squares: Floats,
    rate: float,
    boost: float,
    shrink: float,
) -> None:
    """`rate` includes the correction for the means' start at 0; `boost` is that for the squares."""
    single = np.float32
    for at in range(len(values)):
        slope = slopes[at]
        mean = means[at] + single(1 - BETAS[0]) * (slope - means[at])
        square = squares[at] + single(1 - BETAS[1]) * (slope * slope - squares[at])
        means[at], squares[at] = mean, square
        spread = np.sqrt(square * single(boost)) + single(EPSILON)
        value = values[at] - single(rate) * mean / spread
        most = single(shrink) / (single(1) + single(RELIEF) * abs(value))
        values[at] = value - min(max(value, -most), most)
