"""The leaves of all trees solved together, with the routing fixed.

One matrix-free L-BFGS serves every loss and every kind of leaf.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from softwood.arrays import Floats
from softwood.runtime import chunks
from softwood_training.forest.losses import Objective
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.surgery import rescale
from softwood_training.running.ranks import ALONE, Ranks

_CHUNK = 1 << 19  # reaches and features at a time
_MAX_CACHED = 1 << 27  # reaches and features between iterations; more are recomputed


def refit_leaves(
    forest: SoftForest,
    inputs: Floats | Tensor,
    objective: Objective,
    monotone: Monotone | None = None,
    iterations: int = 100,
) -> None:
    """Solve the leaves of a finished forest, whose outputs are on the link's scale."""
    scale, shift = objective.loss.scale, objective.loss.shift
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    rescale(forest, inverse, -shift * inverse)
    solve_leaves(
        forest,
        lambda rows: torch.asarray(inputs[rows], copy=True),
        objective,
        iterations,
        monotone=monotone,
    )
    rescale(forest, scale, shift)


@torch.enable_grad()
def solve_leaves(
    forest: SoftForest,
    inputs: Callable[[slice], Tensor],
    objective: Objective,
    iterations: int,
    members: int = 1,
    ranks: Ranks = ALONE,
    monotone: Monotone | None = None,
) -> None:
    """Minimise the loss from the present leaves, in place. `inputs` gives some rows' features.

    The L2 penalty is a normal prior under which a member's output has a fixed variance, however
    many trees add up to it. Each of the `ranks` brings its own rows, and gets the same leaves.
    Under `monotone` the unknowns are the steps from leaf to leaf, which are bounded by 0.
    """
    parameters = list(forest.leaves.parameters())
    sizes = [each.numel() for each in parameters]
    gain = forest.tree_weight * members
    ridge = gain**2 * len(forest.trees.roots) / members / objective.loss.variance

    count, pairs = len(objective.labels), forest.trees.leaves + forest.in_features

    def routed() -> Iterator[tuple[slice, Tensor, Tensor]]:
        for rows in chunks(count, max(32, _CHUNK // pairs)):
            with torch.no_grad():
                part = inputs(rows)
                reach = forest.reach(part)
            yield rows, part, reach

    cached = list(routed()) if count * pairs <= _MAX_CACHED else None
    # Leaves differ in mass by orders of magnitude; dividing that out saves most iterations.
    mass = sum(reach.square() @ objective.weights[rows] for rows, _, reach in cached or routed())
    curvature = ranks.all_reduce(torch.as_tensor(mass)) * gain**2 * objective.loss.curvature
    # A leaf's weights on the features together get the prior variance of its constant.
    spread = [1, forest.in_features][: len(parameters)]
    penalty = _per_leaf(parameters, [torch.full_like(curvature, ridge * each) for each in spread])
    diagonal = _per_leaf(parameters, [curvature] * len(parameters)) + penalty

    def stepwise(change: Callable[[Monotone, Tensor], Tensor], vector: Tensor) -> Tensor:
        return change(monotone, vector.view_as(parameters[0])).flatten() if monotone else vector

    unit = stepwise(Monotone.sum_to_right, diagonal).rsqrt()

    def place(point: Floats) -> Tensor:
        vector = torch.tensor(point, dtype=unit.dtype, device=unit.device) * unit
        vector = stepwise(Monotone.from_steps, vector)
        for each, part in zip(parameters, vector.split(sizes), strict=True):
            each.detach().copy_(part.view_as(each))
        return vector

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        vector = place(point)
        own = penalty / ranks.count
        total, gradient = (own @ vector.square()).double() / 2, own * vector
        for rows, part, reach in cached or routed():
            loss = objective(forest.by_member(reach, part, members), rows)
            total += loss.detach()
            parts = torch.autograd.grad(loss, parameters)
            gradient += torch.cat([each.reshape(-1) for each in parts])
        value = float(ranks.all_reduce(total))
        gradient = stepwise(Monotone.sum_to_right, ranks.all_reduce(gradient))
        return value, (gradient * unit).double().cpu().numpy()

    # Only rank 0 searches. On different processors, searches could diverge and deadlock.
    start = stepwise(Monotone.steps, parameters_to_vector(parameters).detach())
    point: Floats = (start / unit).double().cpu().numpy()
    if ranks.number == 0:
        limits = {"maxiter": iterations, "maxfun": 2 * iterations}
        point = minimize(
            lambda at: loss_and_gradient(ranks.broadcast(at)),
            point,
            jac=True,
            method="L-BFGS-B",
            bounds=monotone and Bounds(monotone.least_steps(forest.out_features)),
            options=limits,
        ).x
        ranks.broadcast(None)
    else:
        while (asked := ranks.broadcast(point)) is not None:
            loss_and_gradient(asked)
    place(ranks.broadcast(point))
    if monotone:
        monotone.project(forest)  # a GPU's running sum may round downward


def _per_leaf(parameters: list[torch.nn.Parameter], amounts: list[Tensor]) -> Tensor:
    """Each parameter's (leaves,) amounts, repeated to line up with `parameters_to_vector`."""
    pairs = zip(parameters, amounts, strict=True)
    return torch.cat([amount.repeat_interleave(each[0].numel()) for each, amount in pairs])
