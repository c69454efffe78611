"""The leaves of all trees solved together, with the routing fixed.

One matrix-free L-BFGS serves every loss and every kind of leaf.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from softwood.arrays import Floats
from softwood.runtime import chunks
from softwood_training.forest.losses import Objective
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.running.ranks import ALONE, Ranks

_CHUNK = 1 << 19  # reaches and features at a time
_MAX_CACHED = 1 << 27  # reaches and features between iterations; more are recomputed


@torch.enable_grad()
def solve_leaves(
    forest: SoftForest,
    inputs: Callable[[slice], Tensor],
    objective: Objective,
    iterations: int = 100,
    members: int = 1,
    ranks: Ranks = ALONE,
    monotone: Monotone | None = None,
) -> None:
    """Minimise the loss from the present leaves, in place. `inputs` gives some rows' features.

    The L2 penalty is a normal prior under which a member's output has a fixed variance, however
    many trees add up to it. Each of the `ranks` brings its own rows, and gets the same leaves.
    """
    count, pairs = len(objective.labels), forest.trees.leaves + forest.in_features

    @torch.no_grad()
    def routed() -> Iterator[tuple[slice, Tensor, Tensor]]:
        for rows in chunks(count, max(32, _CHUNK // pairs)):
            yield rows, (part := inputs(rows)), forest.reach(part)

    cached = list(routed()) if count * pairs <= _MAX_CACHED else None
    parameters, gain = list(forest.leaves.parameters()), forest.tree_weight * members
    sizes, start = [each.numel() for each in parameters], _flat(parameters)
    ridge = gain**2 * len(forest.trees.roots) / members / objective.loss.variance
    # A leaf's weights on the features together get the prior variance of its constant.
    penalty = np.repeat([ridge, ridge * forest.in_features][: len(sizes)], sizes)

    # Under `monotone` the unknowns change the steps from leaf to leaf, which must stay above 0.
    basis = monotone.running_sums(forest.out_features) if monotone else sparse.identity(len(start))
    # Leaves differ in mass by orders of magnitude; dividing that out saves most iterations.
    mass = sum(reach.square() @ objective.weights[rows] for rows, _, reach in cached or routed())
    curvature = _flat([ranks.all_reduce(torch.as_tensor(mass))]) * objective.loss.curvature
    curvature = np.concatenate([curvature.repeat(size // len(curvature)) for size in sizes])
    unit = (basis.T @ (gain**2 * curvature + penalty)) ** -0.5

    def place(point: Floats) -> Floats:
        leaves: Floats = start + basis @ (point * unit)
        for each, part in zip(parameters, torch.from_numpy(leaves).split(sizes), strict=True):
            each.detach().copy_(part.view_as(each))
        return leaves

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        leaves, sums = place(point), torch.zeros(1 + len(point), dtype=torch.float64)
        for rows, part, reach in cached or routed():
            loss = objective(forest.by_member(reach, part, members), rows)
            sums += torch.from_numpy(_flat([loss, *torch.autograd.grad(loss, parameters)]))
        total, gradient = np.split(ranks.all_reduce(sums).numpy(), [1])
        return total[0] + penalty @ leaves**2 / 2, basis.T @ (gradient + penalty * leaves) * unit

    # Only rank 0 searches. On different processors, searches could diverge and deadlock.
    point: Floats = np.zeros(len(start))
    if ranks.number == 0:
        point = minimize(
            lambda at: loss_and_gradient(ranks.broadcast(at)),
            point,
            jac=True,
            method="L-BFGS-B",
            bounds=monotone and Bounds(-monotone.steps(forest).ravel() / unit),
            options={"maxiter": iterations, "maxfun": 2 * iterations},
        ).x
        ranks.broadcast(None)
    else:
        while (asked := ranks.broadcast(point)) is not None:
            loss_and_gradient(asked)
    place(ranks.broadcast(point))
    if monotone:
        monotone.project(forest)  # rounding may have left a step just below 0


def _flat(tensors: "list[Tensor] | list[torch.nn.Parameter]") -> Floats:
    return parameters_to_vector(each.contiguous() for each in tensors).double().numpy(force=True)
