"""The features of a distilled model, whose graph is told which way each condition goes.

The conditions are worked out in float64 on the values themselves, so that the printed rules hold
exactly. The graph's own arithmetic, in float32 on clipped features, would blur them.
"""

import numpy as np

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.inputs.encoding import Encoder
from softwood.schema import Schema
from softwood.summary.tree import Gate, SummaryTree, is_distilled


class DecisionEncoder(Encoder):
    """The usual features, which only lessons use, and then 0 or 1 for each gate."""

    def __init__(self, schema: Schema, gates: list[Gate]) -> None:
        self._usual, self._gates = Encoder(schema), gates
        self.sources, self.width = self._usual.sources, self._usual.width + len(gates)

    def __call__(self, values: Floats) -> Floats:
        decisions = [gate.opens(values) for gate in self._gates]
        return np.column_stack([self._usual(values), *decisions]).astype(np.float32, copy=False)


def with_decisions(encoder: Encoder, bundle: Bundle) -> Encoder:
    """The encoder that this forest's graph needs."""
    tree = SummaryTree.of(bundle) if is_distilled(bundle) else None
    return DecisionEncoder(bundle.schema, tree.gates) if tree else encoder
