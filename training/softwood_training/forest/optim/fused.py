"""The training step of the default forest on a CPU, with backpropagation written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the hyperparameter search is several times faster this way. The kernels
release the GIL, so that members can train on several threads.

Rows are on the last axis of every matrix here, padded to whole vectors.

The matrix products are written here too, since BLAS copies both matrices first and cannot skip a
gate's many zero weights. A step then takes about half as long. The blocks of sums are as large as
AVX2 has registers for, and a block at the edge of a matrix repeats its last line.
"""

from functools import partial

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from softwood.arrays import Floats, Ints, kernel
from softwood.simd import LANES, Vector, filled, load, multiply_add, store, total, where_greater
from softwood_training.forest.losses import Objective
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.steps import BETAS, EPSILON, SHRINK_FALLOFF, StepSettings
from softwood_training.running.checkpoints import State
from softwood_training.running.ranks import ALONE, Ranks
from softwood_training.running.runner import learning_rate_factor


class FusedStep:
    """For one member with linear gates and constant leaves. It changes the forest in place."""

    def __init__(self, forest: SoftForest, settings: StepSettings, ranks: Ranks = ALONE) -> None:
        trees, self._settings, self._ranks = forest.trees, settings, ranks
        # The parameters are views of one vector, and so are their gradients. Then Adam takes one
        # call, and ranks sum their gradients in one message.
        values = parameters_to_vector(forest.parameters()).detach()
        vector_to_parameters(values, forest.parameters())
        weight, bias, leaves = (each.detach().numpy() for each in forest.parameters())
        self._gradient, self._moments = torch.zeros_like(values), values.new_zeros(2, len(values))
        flat = np.split(self._gradient.numpy(), [weight.size, weight.size + bias.size])
        gradients = flat[0].reshape(weight.shape), flat[1], flat[2].reshape(leaves.shape)
        means, squares = self._moments.numpy()
        trained = values.numpy()[: len(values) if settings.train_leaves else -leaves.size]
        self._adam = partial(_adam, trained, self._gradient.numpy(), means, squares, weight.size)

        # A gate borrows the line in `reach` of its leftmost leaf, which halves a step's memory.
        lines = np.arange(trees.nodes) - trees.gates
        for level in reversed(trees.levels[:-1]):
            lines[level] = lines[trees.left[level]]
        # Tree by tree, so that a child finds its parent's reach still in the cache.
        order = np.argsort(trees.tree[: trees.gates], kind="stable")
        links = np.column_stack([order, lines[order], lines[trees.right[order]]])

        # torch starts an array on a cache line, which NumPy does not.
        padded = -(-settings.batch // LANES) * LANES
        heights = forest.in_features, trees.gates, trees.leaves, forest.out_features, trees.leaves
        matrices = (values.new_zeros(each, padded).numpy() for each in heights)
        inputs, gates, reach, outputs, reach_gradient = matrices
        self._inputs = inputs[:, : settings.batch]
        self._outputs, self._padding = np.split(outputs, [settings.batch], axis=1)
        gain = np.float32(forest.tree_weight)
        shared = links, leaves, inputs, gates, reach, outputs
        self._forward = partial(_forward, *shared, lines[trees.roots], gain, weight, bias)
        self._backward = partial(_backward, *shared, reach_gradient, *gradients)

    def __call__(self, number: int, features: Floats, objective: Objective, rows: Ints) -> None:
        """Take the step of this number, on the features of these rows."""
        self._inputs[:] = features.T
        self._forward()
        self._outputs[:] = objective.gradient(self._outputs, rows)
        self._padding.fill(0)
        self._backward()
        self._ranks.all_reduce(self._gradient)
        rate = self._settings.learning_rate * learning_rate_factor(number, self._settings.steps)
        self._adam(number + 1, rate, rate * self._settings.shrink)

    def state_dict(self) -> State:
        return {"moments": self._moments}

    def load_state_dict(self, state: State) -> None:
        self._moments.copy_(state["moments"])


@kernel(reorder=True)
def _forward(
    links: Ints,
    leaves: Floats,
    inputs: Floats,
    gates: Floats,
    reach: Floats,
    outputs: Floats,
    roots: Ints,
    gain: np.float32,
    weight: Floats,
    bias: Floats,
) -> None:
    """From `inputs`, fill in `gates`, the leaves' `reach` and `outputs`.

    `links` is (gates, 3): each gate with its children's lines in `reach`, parents first.
    """
    _combine_rows(weight, inputs, gates)
    for root in roots:
        for row in range(0, gates.shape[1], LANES):
            store(reach, root, row, filled(gain))  # so that the leaves need not be scaled
    for at in range(len(links)):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        for row in range(0, gates.shape[1], LANES):
            probability = _sigmoid(load(gates, gate, row) + bias[gate])
            here = load(reach, left, row)
            store(gates, gate, row, probability)
            store(reach, left, row, here - here * probability)
            store(reach, right, row, here * probability)
    _combine_rows(leaves.T, reach, outputs)


@kernel(reorder=True)
def _backward(
    links: Ints,
    leaves: Floats,
    inputs: Floats,
    gates: Floats,
    reach: Floats,
    output_gradient: Floats,
    reach_gradient: Floats,
    weight_gradient: Floats,
    bias_gradient: Floats,
    leaf_gradient: Floats,
) -> None:
    """Backpropagate the gradient of the outputs to the weights, biases and leaves."""
    _dot_rows(reach, output_gradient, leaf_gradient)
    _combine_rows(leaves, output_gradient, reach_gradient)
    # From the leaves up, each line gets back its gate's reach, and the gradient of that.
    for at in range(len(links) - 1, -1, -1):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        sums = filled(0)
        for row in range(0, gates.shape[1], LANES):
            low, high = load(reach_gradient, left, row), load(reach_gradient, right, row)
            mean = multiply_add(load(gates, gate, row), high - low, low)
            right_reach = load(reach, right, row)
            logit_gradient = right_reach * (high - mean)
            store(reach, left, row, load(reach, left, row) + right_reach)
            store(reach_gradient, left, row, mean)
            store(gates, gate, row, logit_gradient)
            sums = sums + logit_gradient
        bias_gradient[gate] = total(sums)
    _dot_rows(gates, inputs, weight_gradient)


@kernel()
def _combine_rows(weights: Floats, lines: Floats, out: Floats) -> None:
    """out = weights @ lines, in a time that grows with the weights that are not zero."""
    used = np.empty(len(lines), np.uint64)
    for a in range(0, len(weights), 2):
        b = min(a + 1, len(weights) - 1)
        of_a, of_b, count = weights[a], weights[b], 0
        for line in range(len(lines)):
            used[count] = line
            count += (of_a[line] != 0) | (of_b[line] != 0)
        for x in range(0, lines.shape[1], 2 * LANES):
            y = min(x + LANES, lines.shape[1] - LANES)
            ax = bx = ay = by = filled(0)
            for each in range(count):
                at = used[each]
                of_x, of_y = load(lines, at, x), load(lines, at, y)
                ax, ay = multiply_add(of_a[at], of_x, ax), multiply_add(of_a[at], of_y, ay)
                bx, by = multiply_add(of_b[at], of_x, bx), multiply_add(of_b[at], of_y, by)
            for line, sums_x, sums_y in ((a, ax, ay), (b, bx, by)):
                store(out, line, x, sums_x)
                store(out, line, y, sums_y)


@kernel()
def _dot_rows(first: Floats, second: Floats, out: Floats) -> None:
    """out = first @ second.T."""
    for a in range(0, len(first), 3):
        b, c = min(a + 1, len(first) - 1), min(a + 2, len(first) - 1)
        for x in range(0, len(second), 2):
            y = min(x + 1, len(second) - 1)
            ax = bx = cx = ay = by = cy = filled(0)
            for at in range(0, first.shape[1], LANES):
                of_x, of_y = load(second, x, at), load(second, y, at)
                of_a, of_b, of_c = load(first, a, at), load(first, b, at), load(first, c, at)
                ax, ay = multiply_add(of_a, of_x, ax), multiply_add(of_a, of_y, ay)
                bx, by = multiply_add(of_b, of_x, bx), multiply_add(of_b, of_y, by)
                cx, cy = multiply_add(of_c, of_x, cx), multiply_add(of_c, of_y, cy)
            out[a, x], out[b, x], out[c, x] = total(ax), total(bx), total(cx)
            out[a, y], out[b, y], out[c, y] = total(ay), total(by), total(cy)


@kernel(inline=True)
def _sigmoid(logits: Vector) -> Vector:
    """It takes exp(-x) as exp(-x / 32) ** 32, by a short series, for |x| up to 16."""
    x = logits * (-1 / 32)
    x = where_greater(x, -0.5, x, -0.5)
    x = where_greater(0.5, x, x, 0.5)
    power = filled(1 / 120)
    for term in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        power = multiply_add(power, x, term)
    for _ in range(5):
        power = power * power
    return 1 / (power + 1)


@kernel(reorder=True)
def _adam(
    values: Floats,
    gradients: Floats,
    means: Floats,
    squares: Floats,
    weights: int,
    steps: int,
    rate: float,
    shrink: float,
) -> None:
    """Take Adam's step, the last of `steps` so far, and shrink the first `weights` values."""
    single = np.float32
    step, correction = single(rate / (1 - BETAS[0] ** steps)), single(1 / (1 - BETAS[1] ** steps))
    for at in range(len(values)):
        gradient = gradients[at]
        mean = means[at] + single(1 - BETAS[0]) * (gradient - means[at])
        square = squares[at] + single(1 - BETAS[1]) * (gradient * gradient - squares[at])
        means[at], squares[at] = mean, square
        values[at] -= step * mean / (np.sqrt(square * correction) + single(EPSILON))
    for at in range(weights if shrink else 0):
        most = single(shrink) / (single(1) + single(SHRINK_FALLOFF) * abs(values[at]))
        values[at] -= min(max(values[at], -most), most)
