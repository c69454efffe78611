"""Leaves: constant, linear or diagonal quadratic functions of a row."""

import torch
from torch import Tensor, nn


class Leaves(nn.Module):
    """`value` is (leaves, outputs). `weight` is (leaves, outputs, degree, features), and multiplies
    the features' powers; constant leaves have none.
    """

    def __init__(self, leaves: int, features: int, outputs: int, degree: int) -> None:
        super().__init__()
        self.degree = degree
        # Sibling leaves that start equal would give their gate no gradient.
        self.value = nn.Parameter(torch.randn(leaves, outputs) / 10)
        if degree:
            self.weight = nn.Parameter(torch.zeros(leaves, outputs, degree, features))

    def forward(self, inputs: Tensor) -> Tensor:
        """What each leaf says, (rows, leaves, outputs), or (1, leaves, outputs) if constant."""
        if not self.degree:
            return self.value[None]
        varying = self._powers(inputs) @ self.weight.flatten(2).flatten(0, 1).T
        return self.value + varying.reshape(-1, *self.value.shape)

    def mixed(self, reach: Tensor, inputs: Tensor) -> Tensor:
        """The leaves summed by their reach, (leaves, rows), as (outputs, rows)."""
        outputs = self.value.T @ reach
        if not self.degree:
            return outputs
        return outputs + self._applied(self.weight.flatten(1).T @ reach, inputs)[0]

    def mixed_by_member(self, reach: Tensor, inputs: Tensor, members: int) -> Tensor:
        """The same sum over every `members`-th leaf, as (members, outputs, rows)."""
        shares = reach.reshape(-1, members, reach.shape[1]).transpose(0, 1)

        def mix(parameter: Tensor) -> Tensor:
            return parameter.reshape(shares.shape[1], members, -1).permute(1, 2, 0) @ shares

        outputs = mix(self.value)
        return outputs + self._applied(mix(self.weight), inputs) if self.degree else outputs

    def _applied(self, weights: Tensor, inputs: Tensor) -> Tensor:
        # Mixing the weights first avoids a (rows, leaves, outputs) tensor.
        shape = self.value.shape[1], self.degree * self.weight.shape[3], inputs.shape[0]
        return (weights.reshape(-1, *shape) * self._powers(inputs).T).sum(dim=2)

    def _powers(self, inputs: Tensor) -> Tensor:
        return inputs if self.degree == 1 else torch.cat([inputs, inputs * inputs], dim=1)
