"""The two kinds of gate. Each maps (rows, features) to (rows, gates) logits of going right.

Every parameter has the gates on its first axis, and `weight` has the features on its last.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN = 4
"""The hidden units of a network gate."""


class LinearGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates) / 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)


class NetworkGates(nn.Module):
    def __init__(self, gates: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(gates, HIDDEN, features) / features**0.5)
        self.bias = nn.Parameter(torch.randn(gates, HIDDEN) / 2)
        self.output_weight = nn.Parameter(torch.randn(gates, HIDDEN) / HIDDEN**0.5)
        self.output_bias = nn.Parameter(torch.zeros(gates))

    def forward(self, inputs: Tensor) -> Tensor:
        # Units come before gates, so that the sum runs over whole rows of memory.
        weight, bias = self.weight.transpose(0, 1).flatten(0, 1), self.bias.T.flatten()
        hidden = functional.linear(inputs, weight, bias).relu()
        hidden = hidden.reshape(inputs.shape[0], HIDDEN, self.bias.shape[0])
        return (hidden * self.output_weight.T).sum(dim=1) + self.output_bias
