"""AdamW on a one-cycle schedule, with a proximal step that makes gates sparse."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_WARM_UP = 0.1
_RELIEF = 3.0  # a weight of 1 / _RELIEF is shrunk half as hard as one near 0


@dataclass(frozen=True)
class Group:
    parameters: Sequence[Tensor]
    rate: float
    decay: float = 0.0


class Optimiser:
    """Adam's step is at most about the rate, so shrinking `sparse` by `shrink` times the rate keeps
    a weight at 0 until its gradient's mean is `shrink` times its spread. Large weights are
    shrunk less, which leaves the gates that earned them sharp.

    The functional AdamW is used because the class costs more per step than a small forest does.
    """

    def __init__(self, groups: Sequence[Group], steps: int, sparse: Tensor, shrink: float) -> None:
        self._groups = [group for group in groups if group.parameters]
        self._steps, self._taken = steps, 0
        self._sparse, self._shrink = sparse, shrink
        self._parameters = [each for group in groups for each in group.parameters]
        self._states = [
            (
                [torch.zeros_like(each) for each in group.parameters],
                [torch.zeros_like(each) for each in group.parameters],
                [each.new_zeros(()) for each in group.parameters],
            )
            for group in self._groups
        ]

    def step(self, loss: Tensor) -> None:
        slopes = iter(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        done = (self._taken + 0.5) / self._steps
        pace = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        self._taken += 1
        with torch.no_grad():
            for group, (means, squares, counts) in zip(self._groups, self._states, strict=True):
                adamw(
                    list(group.parameters),
                    [_laid_out_as(each, next(slopes)) for each in group.parameters],
                    means,
                    squares,
                    [],
                    counts,
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.99,
                    lr=group.rate * pace,
                    weight_decay=group.decay,
                    eps=1e-8,
                    maximize=False,
                )
            if self._shrink:
                size = self._sparse.abs()
                pull = self._shrink * self._groups[0].rate * pace
                kept = 1 - pull / size.addcmul(size, size, value=_RELIEF)
                self._sparse.mul_(kept.clamp_(min=0))


def _laid_out_as(parameter: Tensor, slope: Tensor) -> Tensor:
    # The fused kernel walks both tensors' memory in step, whatever their strides.
    same = slope.stride() == parameter.stride()
    return slope if same else torch.empty_like(parameter).copy_(slope)
