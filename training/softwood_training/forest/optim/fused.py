"""The training step of the default forest on a CPU, with backpropagation written by hand.

It takes the same step as `steps.AutogradStep`. A small forest's arithmetic costs less than
autograd's bookkeeping, so the hyperparameter search is several times faster this way. The kernels
release the GIL, so that members can train on several threads.

Rows are on the last axis of every matrix here, padded to whole vectors.

The matrix products are written here too, since BLAS copies both matrices first and cannot skip a
gate's many zero weights. A step then takes about half as long on AVX-512, and as long on AVX2.
Sums go in blocks of 3 by 2 vectors, which fit the registers of either. An edge repeats a line.
"""

from functools import partial

import numpy as np
import torch

from softwood.arrays import Floats, Ints, kernel
from softwood.simd import LANES, Vector, filled, load, multiply_add, store, total, where_greater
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
        self._adam_states = [
            (each.reshape(-1), gradient, *np.zeros((2, each.size), dtype=np.float32))
            for each, gradient in zip(parameters, flat, strict=True)
        ][: 3 if settings.train_leaves else 2]

        # Members' leaves alternate. Renumbered, each member's are one block of lines in `reach`.
        # A gate borrows the line of its leftmost leaf, which halves the memory that a step visits.
        lines = np.empty(trees.nodes, dtype=np.int64)
        lines[trees.gates :] = np.arange(trees.leaves).reshape(members, -1).T.ravel()
        for level in reversed(trees.levels[:-1]):
            lines[level] = lines[trees.left[level]]
        # Tree by tree, so that a child finds its parent's reach still in the cache.
        order = np.argsort(trees.tree[: trees.gates], kind="stable")
        links = np.column_stack([order, lines[order], lines[trees.right[order]]])

        def matrix(*shape: int) -> Floats:
            # torch starts an array on a cache line, which NumPy does not.
            padded = -(-settings.batch // LANES) * LANES
            return torch.zeros(*shape, padded, dtype=torch.float32).numpy()

        outputs = matrix(members, forest.out_features)
        self._outputs = list(outputs[:, :, : settings.batch])
        inputs, gates, reach = map(matrix, (forest.in_features, trees.gates, trees.leaves))
        shared = links, leaves, inputs, gates, reach, outputs
        self._forward = partial(_forward, *shared, lines[trees.roots], gain, weight, bias)
        self._backward = partial(_backward, *shared, matrix(trees.leaves), *gradients)

    def __call__(self, features: Floats, objective: Objective, rows: Ints) -> None:
        labels, weights, prior = objective.arrays
        self._forward(prior, features)
        for outputs in self._outputs:
            outputs[:] = objective.loss.gradient(outputs, labels.take(rows, axis=0))
        self._backward(weights[rows])
        self._ranks.all_reduce(self._gradient)

        self._taken += 1
        settings = self._settings
        rate = settings.learning_rate * learning_rate_factor(self._taken, settings.steps)
        first, second = 1 / (1 - BETAS[0] ** self._taken), 1 / (1 - BETAS[1] ** self._taken)
        shrink = rate * settings.shrink
        for values, gradients, means, squares in self._adam_states:
            _adam(values, gradients, means, squares, rate * first, second, shrink)
            shrink = 0.0  # only the first parameter, the gates' weights, is shrunk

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
    inputs: Floats,
    gates: Floats,
    reach: Floats,
    outputs: Floats,
    roots: Ints,
    gain: np.float32,
    weight: Floats,
    bias: Floats,
    prior: Floats,
    features: Floats,
) -> None:
    """Fill in `inputs`, `gates`, the leaves' `reach`, and `outputs`: (members, outputs, rows).

    `links` is (gates, 3): each gate with its children's lines in `reach`, parents first.
    """
    _transpose(features, inputs)
    _combine_rows(weight, inputs, gates)
    for root in roots:
        reach[root] = gain  # so that the leaves need not be scaled
    for at in range(len(links)):
        gate, left, right = links[at, 0], links[at, 1], links[at, 2]
        for row in range(0, gates.shape[1], LANES):
            probability = _sigmoid(load(gates, gate, row) + bias[gate])
            here = load(reach, left, row)
            store(gates, gate, row, probability)
            store(reach, left, row, here - here * probability)
            store(reach, right, row, here * probability)
    members = len(outputs)
    for member, own_reach in enumerate(reach.reshape(members, -1, reach.shape[1])):
        _combine_rows(leaves[member::members].T, own_reach, outputs[member])
        for output, sums in enumerate(outputs[member]):
            sums += prior[output, 0]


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
    row_weights: Floats,
) -> None:
    """Backpropagate the gradient of the outputs to the weights, biases and leaves."""
    members, size = len(output_gradient), len(leaves) // len(output_gradient)
    for member, gradient in enumerate(output_gradient):
        for each in gradient:
            each[: len(row_weights)] *= row_weights
            each[len(row_weights) :] = 0
        own = slice(member * size, (member + 1) * size)
        _dot_rows(reach[own], gradient, leaf_gradient[member::members])
        _combine_rows(leaves[member::members], gradient, reach_gradient[own])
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
def _transpose(matrix: Floats, out: Floats) -> None:
    """Write `matrix.T` into the start of each line of `out`."""
    for start in range(0, len(matrix), LANES):  # so as to fill one cache line at a time
        block = matrix[start : start + LANES]
        for column in range(matrix.shape[1]):
            for row in range(len(block)):
                out[column, np.uint64(start + row)] = block[row, column]


@kernel()
def _combine_rows(weights: Floats, lines: Floats, out: Floats) -> None:
    """out = weights @ lines, in a time that grows with the weights that are not zero."""
    used = np.empty(len(lines), np.uint64)
    for a in range(0, len(weights), 3):
        b, c = min(a + 1, len(weights) - 1), min(a + 2, len(weights) - 1)
        of_a, of_b, of_c, count = weights[a], weights[b], weights[c], 0
        for line in range(len(lines)):
            used[count] = line
            count += (of_a[line] != 0) | (of_b[line] != 0) | (of_c[line] != 0)
        for x in range(0, lines.shape[1], 2 * LANES):
            y = min(x + LANES, lines.shape[1] - LANES)
            ax = bx = cx = ay = by = cy = filled(0)
            for each in range(count):
                at = used[each]
                of_x, of_y = load(lines, at, x), load(lines, at, y)
                ax, ay = multiply_add(of_a[at], of_x, ax), multiply_add(of_a[at], of_y, ay)
                bx, by = multiply_add(of_b[at], of_x, bx), multiply_add(of_b[at], of_y, by)
                cx, cy = multiply_add(of_c[at], of_x, cx), multiply_add(of_c[at], of_y, cy)
            for line, sums_x, sums_y in ((a, ax, ay), (b, bx, by), (c, cx, cy)):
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
    rate: float,
    square_correction: float,
    shrink: float,
) -> None:
    """`rate` includes the bias correction of the first moment."""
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
