"""The training step of the default forest on a CPU, with the trees' gradient written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the search for settings is several times faster this way.
"""

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood_training.checkpoints import State
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import BETAS, EPSILON, RELIEF, StepSettings


class FusedStep:
    """For linear gates and constant leaves. It changes the forest's parameters in place."""

    def __init__(
        self, forest: SoftForest, objective: Objective, members: int, settings: StepSettings
    ) -> None:
        self._trees, self._settings, self._taken = forest.trees, settings, 0
        self._gain = np.float32(forest.tree_weight * members)
        self._objective = objective

        self._parameters = [each.detach().numpy() for each in forest.parameters()]
        self._slopes = [np.zeros_like(each) for each in self._parameters]
        self._states = [
            (each.reshape(-1), slope.reshape(-1), *np.zeros((2, each.size), dtype=np.float32))
            for each, slope in zip(self._parameters, self._slopes, strict=True)
        ][: 3 if settings.leaves else 2]
        self._gates = np.empty((self._trees.gates, settings.batch), dtype=np.float32)
        self._reach, self._pull = np.ones((2, self._trees.nodes, settings.batch), dtype=np.float32)

        # Products go through torch, on the same memory: NumPy's took up to three times as long.
        self._weight, self._weight_slope, self._logits = map(
            torch.from_numpy, [self._parameters[0], self._slopes[0], self._gates]
        )
        below = self._trees.gates
        by_leaf = self._parameters[2], self._slopes[2], self._reach[below:], self._pull[below:]
        self._members = [
            [torch.from_numpy(each[member::members]) for each in by_leaf]
            for member in range(members)
        ]

    def __call__(self, features: Floats, rows: Ints) -> None:
        inputs, trees = torch.from_numpy(features), self._trees
        torch.mm(self._weight, inputs.T, out=self._logits)
        _descend(trees.left, trees.right, self._parameters[1], self._gates, self._reach)
        for leaves, leaf_slopes, reach, pull in self._members:
            outputs = (leaves.T @ reach).numpy() * self._gain
            misses = torch.from_numpy(self._objective.gradient(outputs, rows, self._gain))
            if self._settings.leaves:
                torch.mm(reach, misses.T, out=leaf_slopes)
            torch.mm(leaves, misses, out=pull)
        _ascend(trees.left, trees.right, self._gates, self._reach, self._pull, self._slopes[1])
        torch.mm(self._logits, inputs, out=self._weight_slope)

        self._taken += 1
        rate = self._settings.rate * self._settings.share(self._taken)
        first, second = (1 / (1 - beta**self._taken) for beta in BETAS)
        for state, shrink in zip(self._states, (self._settings.shrink, 0, 0), strict=False):
            values, slopes, means, squares = state
            _adam(values, slopes, means, squares, rate * first, second, rate * shrink)

    def state(self) -> State:
        moments = [torch.from_numpy(np.stack(each[2:])) for each in self._states]
        return {"taken": self._taken, "moments": moments}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        for (_, _, means, squares), moments in zip(self._states, state["moments"], strict=True):
            means[:], squares[:] = moments.numpy()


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
