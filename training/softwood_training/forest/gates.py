"""The two kinds of gate. Each maps (rows, features) to (gates, rows) logits of going right.

Every parameter has the gates on its first axis, and `weight` has the features on its last.
"""

import torch
from torch import Tensor, nn

HIDDEN = 4
"""The hidden units of a network gate."""


class LinearGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates) / 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, inputs.T)


class NetworkGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, HIDDEN, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates, HIDDEN) / 2)
        self.output_weight = nn.Parameter(torch.randn(gates, HIDDEN) / HIDDEN**0.5)
        self.output_bias = nn.Parameter(torch.zeros(gates))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = torch.addmm(self.bias.reshape(-1, 1), self.weight.flatten(0, 1), inputs.T).relu()
        hidden = hidden.reshape(*self.bias.shape, inputs.shape[0])
        return (hidden * self.output_weight[:, :, None]).sum(dim=1) + self.output_bias[:, None]
