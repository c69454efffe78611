"""Training a pruned forest to answer as the whole one does.

The whole forest is the teacher because it is smoother than the labels, and can also be asked
about points between the rows, so the small one wins accuracy back without overfitting.
"""

import numpy as np
import torch

from softwood.arrays import Floats
from softwood_training.forest.losses.base import Loss
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.running.devices import denormals_flushed
from softwood_training.schedule import rate_share

_BATCH = 256
_STEPS = 100, 1500  # the fewest and the most
_RATE = 0.06
_BLEND = 0.25  # how far a point may lie from its row, on the way to another


@denormals_flushed()
@torch.enable_grad()
def distil(
    small: SoftForest, whole: SoftForest, inputs: Floats, loss: Loss, monotone: Monotone | None
) -> None:
    """Move the gates and leaves of `small`, in place. A weight that is 0 stays so."""
    rows, generator = torch.tensor(inputs), torch.Generator().manual_seed(0)
    with torch.no_grad():
        unit = loss.units(whole(rows[:2000]))
    steps = int(np.clip(len(rows) // 8, *_STEPS))
    # Leaves are in the targets' units, so they step in those; their slopes stay as they are.
    offsets = torch.zeros_like(small.leaves.value, requires_grad=True)
    start, reach = small.leaves.value.detach(), unit * 4 / len(small.trees.roots)
    optimiser = torch.optim.Adam([*small.gates.parameters(), offsets], betas=(0.9, 0.99))
    used = small.gates.weight != 0
    for step in range(1, steps + 1):
        own, other = rows[torch.randint(len(rows), (2, _BATCH), generator=generator)]
        points = own.lerp(other, _BLEND * torch.rand(_BATCH, 1, generator=generator) ** 2)
        with torch.no_grad():
            wanted = whole(points)
        moved = {"leaves.value": start + offsets * reach}
        given = torch.func.functional_call(small, moved, points)
        optimiser.zero_grad()
        loss.divergence(given / unit, wanted / unit).backward()
        assert small.gates.weight.grad is not None
        small.gates.weight.grad *= used  # so that gates stay as short to read as they were
        optimiser.param_groups[0]["lr"] = _RATE * rate_share(step, steps)
        optimiser.step()
        if monotone:
            monotone.project(small)
            offsets.data = (monotone.in_order(start + offsets.data * reach) - start) / reach
    small.leaves.value.data += offsets.detach() * reach
    if monotone:
        monotone.project(small)
