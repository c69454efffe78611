"""The training step of the default forest on a CPU, with the trees' gradient written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the search for settings is several times faster this way. It needs no
GIL, so that threads can train side by side.

The commonest losses' gradients as a kernel, so that a whole round of steps can be one call.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood_training.forest.losses.log_loss import Logistic, Softmax
from softwood_training.forest.losses.regression import SquaredError
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import BETAS, EPSILON, RELIEF, Augmentation, StepSettings
from softwood_training.running.checkpoints import State

_SQUARED, _LOGISTIC, _SOFTMAX = range(3)
COMPILED: dict[type, int] = {SquaredError: _SQUARED, Logistic: _LOGISTIC, Softmax: _SOFTMAX}
"""Any other loss is asked for its `gradient` at each step."""


@kernel(reorder=True, inline=True)
def decay(x: np.float32) -> np.float32:
    """exp(-x) for |x| up to 16, as exp(-x / 32) ** 32 by its series, which is vectorised."""
    one, limit = np.float32(1), np.float32(16)
    x = min(max(x, -limit), limit) * np.float32(-1 / 32)
    tail = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
    power = one + x * (one + x * (np.float32(1 / 2) + x * tail))
    for _ in range(5):
        power *= power
    return power


@kernel(reorder=True, inline=True)
def sigmoid(logit: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + decay(logit))


@kernel(reorder=True)
def gradient(loss: int, outputs: Floats, labels: Floats, rows: Ints) -> None:
    """Turn (outputs, rows) into their slopes. `labels` is (all rows, targets), a class its code."""
    if loss == _SOFTMAX:
        _softmax(outputs)
        for at, row in enumerate(rows):
            outputs[int(labels[row, 0]), at] -= 1
        return
    for output in range(len(outputs)):
        values = outputs[output]
        if loss == _LOGISTIC:
            for at in range(len(rows)):
                values[at] = sigmoid(values[at])
        for at, row in enumerate(rows):
            values[at] -= labels[row, output]


@kernel(reorder=True)
def _softmax(logits: Floats) -> None:
    classes, rows = logits.shape
    tops, totals = logits[0].copy(), np.zeros(rows, np.float32)
    for code in range(classes):
        for row in range(rows):
            tops[row] = max(tops[row], logits[code, row])
    for code in range(classes):
        for row in range(rows):
            logits[code, row] = odds = decay(tops[row] - logits[code, row])
            totals[row] += odds
    for code in range(classes):
        for row in range(rows):
            logits[code, row] /= totals[row]


class FusedStep:
    """For linear gates and constant leaves. It changes the forest's parameters in place."""

    def __init__(self, forest: SoftForest, members: int, settings: StepSettings) -> None:
        trees, self._settings, self._taken = forest.trees, settings, 0
        self._gain = np.float32(forest.tree_weight * members)

        weight, bias, leaves = parameters = [each.detach().numpy() for each in forest.parameters()]
        slopes = np.zeros_like(weight), np.zeros_like(bias), np.zeros_like(leaves)
        self._states = tuple(
            (each.reshape(-1), slope.reshape(-1), *np.zeros((2, each.size), dtype=np.float32))
            for each, slope in zip(parameters, slopes, strict=True)
        )[: 3 if settings.leaves else 2]

        # Members' leaves alternate. Renumbered, each member's are one block of `reach`.
        nodes = np.arange(trees.nodes)
        nodes[trees.gates :] = nodes[trees.gates :].reshape(members, -1).T.ravel()
        # torch starts an array on a cache line, which NumPy does not.
        gates = torch.empty(trees.gates, settings.batch, dtype=torch.float32).numpy()
        reach, pull = torch.ones(2, trees.nodes, settings.batch, dtype=torch.float32).numpy()
        self._outputs = np.empty((members, leaves.shape[1], settings.batch), dtype=np.float32)
        # Tree by tree, so that a child finds its parent's reach still in the cache.
        order = np.argsort(np.arange(trees.gates) % len(trees.roots), kind="stable")
        links = np.column_stack([order, nodes[trees.left[order]], nodes[trees.right[order]]])
        shared = links, leaves, gates, reach, self._outputs
        self._forward = partial(_forward, *shared, weight, bias, self._gain)
        self._backward = partial(_backward, *shared, pull, *slopes, self._states, self._gain)
        self._inputs = torch.empty(settings.batch, forest.in_features, dtype=torch.float32).numpy()

    def __call__(self, features: Floats, objective: Objective, rows: Ints) -> None:
        labels, weights, prior = objective.arrays
        self._forward(prior, features)
        for outputs in self._outputs:
            outputs[:] = objective.loss.gradient(outputs, labels[rows])
        self._backward(weights[rows], features, *self._next_rates())

    def several(
        self, features: Floats, objective: Objective, batches: Ints, augmentation: Augmentation
    ) -> None:
        """A step on each of `batches`, (steps, rows) of `features`, for a `COMPILED` loss.

        Threads that came back for the GIL at every step would lose a quarter of their time.
        """
        arrays = objective.label_table, *objective.arrays[1:]
        noise = augmentation.pool, augmentation.windows(len(batches))
        rates = np.array([self._next_rates() for _ in batches])
        loss, both = COMPILED[type(objective.loss)], (self._forward.args, self._backward.args)
        _steps(*both, loss, arrays, features, batches, *noise, rates, self._inputs)

    def _next_rates(self) -> tuple[float, float, float]:
        """As `_adam` takes them."""
        self._taken += 1
        rate = self._settings.rate * self._settings.share(self._taken)
        first, second = 1 / (1 - BETAS[0] ** self._taken), 1 / (1 - BETAS[1] ** self._taken)
        return rate * first, second, rate * self._settings.shrink

    def state(self) -> State:
        moments = [torch.from_numpy(np.stack(each[2:])) for each in self._states]
        return {"taken": self._taken, "moments": moments}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        for (_, _, means, squares), moments in zip(self._states, state["moments"], strict=True):
            means[:], squares[:] = moments.numpy()


@kernel(reorder=True)
def _steps(
    forward: tuple[Ints, Floats, Floats, Floats, Floats, Floats, Floats, np.float32],
    backward: tuple[Ints, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Any, Any],
    loss: int,
    objective: tuple[Floats, Floats, Floats],
    features: Floats,
    batches: Ints,
    noise: Floats,
    windows: Ints,
    rates: Floats,
    inputs: Floats,
) -> None:
    """`forward` and `backward` are the first arguments of those kernels."""
    labels, weights, prior = objective
    outputs = forward[4]
    for step in range(len(batches)):
        rows = batches[step]
        for at, row in enumerate(rows):
            given, taken = features[row], inputs[at]
            for feature in range(len(given)):
                taken[feature] = given[feature]
            if len(noise):
                added = noise[windows[step] + at]
                for feature in range(len(given)):
                    taken[feature] += added[feature]
        _forward(*forward, prior, inputs)
        for member in range(len(outputs)):
            gradient(loss, outputs[member], labels, rows)
        _backward(*backward, weights[rows], inputs, rates[step, 0], rates[step, 1], rates[step, 2])


@kernel(reorder=True)
def _forward(
    links: Ints,
    leaves: Floats,
    gates: Floats,
    reach: Floats,
    outputs: Floats,
    weight: Floats,
    bias: Floats,
    gain: np.float32,
    prior: Floats,
    features: Floats,
) -> None:
    """Fill in `outputs`, (members, outputs, rows). `links` lists each gate with its children."""
    np.dot(weight, features.T, gates)
    _descend(links, bias, gates, reach)
    members = len(outputs)
    ends = reach[len(gates) :].reshape(members, -1, len(features))
    for member in range(members):
        np.dot((leaves[member::members] * gain).T, ends[member], outputs[member])
        for output, sums in enumerate(outputs[member]):
            sums += prior[output, 0]


@kernel(reorder=True)
def _backward(
    links: Ints,
    leaves: Floats,
    gates: Floats,
    reach: Floats,
    misses: Floats,
    pull: Floats,
    weight_slope: Floats,
    bias_slope: Floats,
    leaf_slope: Floats,
    states: tuple[Any, ...],
    gain: np.float32,
    weights: Floats,
    features: Floats,
    rate: float,
    boost: float,
    shrink: float,
) -> None:
    """Fill in the slopes, from `misses`, those of the outputs, and move the parameters."""
    members = len(misses)
    ends = reach[len(gates) :].reshape(members, -1, len(features))
    pulls = pull[len(gates) :].reshape(ends.shape)
    for member in range(members):
        for each in misses[member]:
            for row in range(len(each)):
                each[row] *= weights[row] * gain
        slopes = np.dot(ends[member], misses[member].T)
        for leaf, output in np.ndindex(slopes.shape):
            leaf_slope[member + leaf * members, output] = slopes[leaf, output]
        np.dot(leaves[member::members].copy(), misses[member], pulls[member])
    _ascend(links, gates, reach, pull, bias_slope)
    np.dot(gates, features, weight_slope)
    for values, slopes, means, squares in states:
        _adam(values, slopes, means, squares, rate, boost, shrink)
        shrink = 0.0  # only the first parameter, the gates' weights, is shrunk


@kernel(reorder=True)
def _descend(links: Ints, bias: Floats, gates: Floats, reach: Floats) -> None:
    """Turn `gates` from weighted sums into probabilities, and fill in `reach` below the roots."""
    for at in range(len(links)):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        turn, offset = gates[gate], bias[gate]
        for row in range(len(turn)):
            turn[row] = sigmoid(turn[row] + offset)
        here, low, high = reach[gate], reach[left], reach[right]
        for row in range(len(turn)):
            share = here[row] * turn[row]
            low[row], high[row] = here[row] - share, share


@kernel(reorder=True)
def _ascend(links: Ints, gates: Floats, reach: Floats, pull: Floats, bias: Floats) -> None:
    """Average the leaves' `pull` upward, as pointwise node values are, and leave the slopes of
    the logits in `gates` and their sums in `bias`.
    """
    for at in range(len(links) - 1, -1, -1):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        turn, mass = gates[gate], reach[right]
        here, low, high = pull[gate], pull[left], pull[right]
        total = np.float32(0)
        for row in range(len(turn)):
            mean = low[row] + turn[row] * (high[row] - low[row])
            slope = mass[row] * (high[row] - mean)
            here[row], turn[row] = mean, slope
            total += slope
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
