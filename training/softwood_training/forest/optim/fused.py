"""The training step of the default forest on a CPU, with backpropagation written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the hyperparameter search is several times faster this way. The kernels
release the GIL, so that members can train on several threads.
"""

from functools import partial

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood_training.forest.module import SoftForest
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import BETAS, EPSILON, SHRINK_FALLOFF, StepSettings
from softwood_training.running.checkpoints import State
from softwood_training.running.jobs import learning_rate_factor
from softwood_training.running.ranks import ALONE, Ranks


class FusedStep:
    """For linear gates and constant leaves. It changes the forest's parameters in place."""

    def __init__(
        self, forest: SoftForest, members: int, settings: StepSettings, ranks: Ranks = ALONE
    ) -> None:
        trees, self._settings, self._ranks, self._taken = forest.trees, settings, ranks, 0
        gain = np.float32(forest.tree_weight * members)

        weight, bias, leaves = parameters = [each.detach().numpy() for each in forest.parameters()]
        # All gradients are views of one tensor, so that ranks can sum them in one message.
        self._gradient = torch.zeros(sum(each.size for each in parameters), dtype=torch.float32)
        flat = np.split(self._gradient.numpy(), [weight.size, weight.size + bias.size])
        gradients = flat[0].reshape(weight.shape), flat[1], flat[2].reshape(leaves.shape)
        self._adam_states = tuple(
            (each.reshape(-1), gradient, *np.zeros((2, each.size), dtype=np.float32))
            for each, gradient in zip(parameters, flat, strict=True)
        )[: 3 if settings.train_leaves else 2]

        # Members' leaves alternate. Renumbered, each member's are one block of `reach`.
        nodes = np.arange(trees.nodes)
        nodes[trees.gates :] = nodes[trees.gates :].reshape(members, -1).T.ravel()
        # Tree by tree, so that a child finds its parent's reach still in the cache.
        order = np.argsort(np.arange(trees.gates) % len(trees.roots), kind="stable")
        links = np.column_stack([order, nodes[trees.left[order]], nodes[trees.right[order]]])
        # torch starts an array on a cache line, which NumPy does not.
        gates = torch.empty(trees.gates, settings.batch, dtype=torch.float32).numpy()
        reach, reach_gradient = torch.ones(2, trees.nodes, settings.batch).float().numpy()
        self._outputs = np.empty((members, leaves.shape[1], settings.batch), dtype=np.float32)
        shared = links, leaves, gain, gates, reach, self._outputs
        self._forward = partial(_forward, *shared, weight, bias)
        self._backward = partial(_backward, *shared, reach_gradient, *gradients)

    def __call__(self, features: Floats, objective: Objective, rows: Ints) -> None:
        labels, weights, prior = objective.arrays
        self._forward(prior, features)
        for outputs in self._outputs:
            outputs[:] = objective.loss.gradient(outputs, labels[rows])
        self._backward(weights[rows], features)
        self._ranks.all_reduce(self._gradient)

        self._taken += 1
        settings = self._settings
        rate = settings.learning_rate * learning_rate_factor(self._taken, settings.steps)
        first, second = 1 / (1 - BETAS[0] ** self._taken), 1 / (1 - BETAS[1] ** self._taken)
        _update(self._adam_states, rate * first, second, rate * settings.shrink)

    def state(self) -> State:
        moments = [torch.from_numpy(np.stack(each[2:])) for each in self._adam_states]
        return {"taken": self._taken, "moments": moments}

    def restore(self, state: State) -> None:
        self._taken = state["taken"]
        for (*_, means, squares), moments in zip(self._adam_states, state["moments"], strict=True):
            means[:], squares[:] = moments.numpy()


@kernel(reorder=True)
def _forward(
    links: Ints,
    leaves: Floats,
    gain: np.float32,
    gates: Floats,
    reach: Floats,
    outputs: Floats,
    weight: Floats,
    bias: Floats,
    prior: Floats,
    features: Floats,
) -> None:
    """Fill in `gates`, `reach` and `outputs`, which is (members, outputs, rows).

    `links` is (gates, 3): each gate with its children, parents first. Rows are on the last axis.
    """
    np.dot(weight, features.T, gates)
    _route(links, bias, gates, reach)
    members = len(outputs)
    leaf_reach = reach[len(gates) :].reshape(members, -1, len(features))
    for member in range(members):
        np.dot((leaves[member::members] * gain).T, leaf_reach[member], outputs[member])
        for output, sums in enumerate(outputs[member]):
            sums += prior[output, 0]


@kernel(reorder=True)
def _backward(
    links: Ints,
    leaves: Floats,
    gain: np.float32,
    gates: Floats,
    reach: Floats,
    output_gradient: Floats,
    reach_gradient: Floats,
    weight_gradient: Floats,
    bias_gradient: Floats,
    leaf_gradient: Floats,
    row_weights: Floats,
    features: Floats,
) -> None:
    """Backpropagate the gradient of the outputs to the weights, biases and leaves."""
    members = len(output_gradient)
    leaf_reach = reach[len(gates) :].reshape(members, -1, len(features))
    leaf_reach_gradient = reach_gradient[len(gates) :].reshape(leaf_reach.shape)
    for member in range(members):
        gradient = output_gradient[member]
        for each in gradient:
            for row in range(len(each)):
                each[row] *= row_weights[row] * gain
        own = np.dot(leaf_reach[member], gradient.T)
        for leaf, output in np.ndindex(own.shape):
            leaf_gradient[member + leaf * members, output] = own[leaf, output]
        np.dot(leaves[member::members].copy(), gradient, leaf_reach_gradient[member])
    _route_backward(links, gates, reach, reach_gradient, bias_gradient)
    np.dot(gates, features, weight_gradient)


@kernel(reorder=True)
def _route(links: Ints, bias: Floats, gates: Floats, reach: Floats) -> None:
    """Turn `gates` from weighted sums into probabilities, and fill in `reach` below the roots."""
    for at in range(len(links)):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        probability, offset = gates[gate], bias[gate]
        for row in range(len(probability)):
            probability[row] = _sigmoid(probability[row] + offset)
        here, low, high = reach[gate], reach[left], reach[right]
        for row in range(len(probability)):
            share = here[row] * probability[row]
            low[row], high[row] = here[row] - share, share


@kernel(reorder=True)
def _route_backward(
    links: Ints, gates: Floats, reach: Floats, reach_gradient: Floats, bias_gradient: Floats
) -> None:
    """Carry `reach_gradient` up from the leaves, and leave the logits' gradient in `gates`."""
    for at in range(len(links) - 1, -1, -1):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        probability, right_reach = gates[gate], reach[right]
        here, low, high = reach_gradient[gate], reach_gradient[left], reach_gradient[right]
        total = np.float32(0)
        for row in range(len(probability)):
            mean = low[row] + probability[row] * (high[row] - low[row])
            gradient = right_reach[row] * (high[row] - mean)
            here[row], probability[row] = mean, gradient
            total += gradient
        bias_gradient[gate] = total


@kernel(reorder=True, inline=True)
def _sigmoid(logit: np.float32) -> np.float32:
    """It takes exp(-x) as exp(-x / 32) ** 32, by a series that vectorises, for |x| up to 16."""
    one, limit = np.float32(1), np.float32(16)
    x = min(max(logit, -limit), limit) * np.float32(-1 / 32)
    tail = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
    power = one + x * (one + x * (np.float32(1 / 2) + x * tail))
    for _ in range(5):
        power *= power
    return one / (one + power)


@kernel(reorder=True)
def _update(
    states: tuple[tuple[Floats, ...], ...],
    rate: float,
    square_correction: float,
    shrink: float,
) -> None:
    """An Adam step on each parameter. `rate` includes the bias correction of the first moment."""
    for values, gradients, means, squares in states:
        # Written out here, the loop of `_adam` is not vectorised, and takes ten times as long.
        _adam(values, gradients, means, squares, rate, square_correction, shrink)
        shrink = 0.0  # only the first parameter, the gates' weights, is shrunk


@kernel(reorder=True)
def _adam(
    values: Floats,
    gradients: Floats,
    means: Floats,
    squares: Floats,
    rate: float,
    square_correction: float,
    shrink: float,
) -> None:
    single = np.float32
    for at in range(len(values)):
        gradient = gradients[at]
        mean = means[at] + single(1 - BETAS[0]) * (gradient - means[at])
        square = squares[at] + single(1 - BETAS[1]) * (gradient * gradient - squares[at])
        means[at], squares[at] = mean, square
        spread = np.sqrt(square * single(square_correction)) + single(EPSILON)
        value = values[at] - single(rate) * mean / spread
        most = single(shrink) / (single(1) + single(SHRINK_FALLOFF) * abs(value))
        values[at] = value - min(max(value, -most), most)
