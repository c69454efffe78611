"""A forest's ONNX graphs: `SoftForest`, written as operators.

Tracing the torch module gives the same, but takes a fifth of a small table's whole training.
"""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx.utils

from softwood.arrays import Array
from softwood.forest.graphs import Scale
from softwood.forest.wavelets import Trees
from softwood_training.export.builder import Builder, Tensor, typed

LARGEST_LOG = 80.0  # its exponential is still a float32
_EMBEDDING = "backbone/embedding"  # by this name, a backbone is found again in a bundle's graph


class ForestGraph:
    """Writes one graph, which takes (rows, features) float32. `parts` are `surgery.Parts`."""

    def __init__(
        self, parts: Mapping[str, Array], width: int, backbone: bytes | None, precise: bool = False
    ) -> None:
        """`precise` computes in float64, where rounding cannot undo a monotone constraint."""
        self._g = g = Builder("forest/")
        self._width, self._float = width, np.float64 if precise else np.float32
        self._parts = {name: part.astype(self._float) for name, part in parts.items()}
        inputs = g.Identity(g.call(backbone, "features"), output=_EMBEDDING) if backbone else None
        self._inputs = g.cast(inputs or "features", self._float)
        self._known = [typed(_EMBEDDING, np.float32)] if backbone else []

    def answers(self, trees: Trees, scale: Scale) -> bytes:
        """The graph of the answer, the sum of the trees and the gates' probabilities."""
        g, gates = self._g, self._gates()
        answer = raw = self._sum_of_leaves(self._reach(trees, gates))
        if scale == "log-odds":
            answer = g.Softmax(raw, axis=1)
        elif scale == "log":
            answer = g.Exp(g.Min(raw, self._float(LARGEST_LOG)))
        name = "probabilities" if scale == "log-odds" else "values"
        return self._file({name: answer, "raw": raw, "gates": g.Transpose(gates)})

    def leaves(self) -> bytes:
        """The graph of what leaves that are not constant say: (rows, leaves, outputs)."""
        g, value = self._g, self._parts["leaves.value"]
        weight = self._parts["leaves.weight"].reshape(value.size, -1)
        flat = g.Gemm(self._powers(), weight, value.ravel(), transB=1)
        return self._file({"leaves": g.Reshape(flat, [-1, *value.shape])}, axes=3)

    def _gates(self) -> Tensor:
        """(gates, rows): the probability of going right."""
        g, weight, bias = self._g, self._parts["gates.weight"], self._parts["gates.bias"]
        logits = g.Gemm(weight.reshape(bias.size, -1), self._inputs, bias.reshape(-1, 1), transB=1)
        if (output_weight := self._parts.get("gates.output_weight")) is not None:
            hidden = g.Reshape(g.Relu(logits), [*bias.shape, -1])
            logits = g.ReduceSum(g.Mul(hidden, output_weight[:, :, None]), [1], keepdims=0)
            logits = g.Add(logits, self._parts["gates.output_bias"][:, None])
        return g.Sigmoid(logits)

    def _reach(self, trees: Trees, gates: Tensor) -> Tensor:
        """(leaves, rows), level by level."""
        g, leaves, start = self._g, [], 0
        reach = g.Expand(np.ones((len(trees.roots), 1), self._float), g.Shape(gates, start=1))
        for level in trees.levels[:-1]:
            if not (inner := level < trees.gates).all():
                leaves.append(g.Gather(reach, np.flatnonzero(~inner)))
                reach = g.Gather(reach, np.flatnonzero(inner))
            stop = start + int(inner.sum())
            right = g.Mul(reach, g.cut(gates, start, stop, 0))
            reach, start = g.Concat(g.Sub(reach, right), right, axis=0), stop
        return g.Concat(*leaves, reach, axis=0) if leaves else reach

    def _sum_of_leaves(self, reach: Tensor) -> Tensor:
        """(rows, outputs)."""
        g, value = self._g, self._parts["leaves.value"]
        sums = g.Transpose(g.MatMul(value.T, reach))
        if (weight := self._parts.get("leaves.weight")) is None:
            return sums
        # Mixing the weights first avoids a (rows, leaves, outputs) tensor.
        mixed = g.Gemm(reach, weight.reshape(len(weight), -1), transA=1)
        mixed = g.Reshape(mixed, [-1, value.shape[1], weight[0, 0].size])
        terms = g.Mul(mixed, g.Unsqueeze(self._powers(), [1]))
        return g.Add(sums, g.ReduceSum(terms, [2], keepdims=0))

    def _powers(self) -> Tensor:
        g, inputs = self._g, self._inputs
        linear = self._parts["leaves.weight"].shape[2] == 1
        return inputs if linear else g.Concat(inputs, g.Mul(inputs, inputs), axis=1)

    def _file(self, outputs: Mapping[str, Tensor], axes: int = 2) -> bytes:
        g, shape = self._g, ["rows", *[None] * (axes - 1)]
        declared = [
            typed(g.cast(tensor, np.float32, output=name), np.float32, shape)
            for name, tensor in outputs.items()
        ]
        model = g.model([typed("features", np.float32, ["rows", self._width])], declared)
        model.graph.value_info.extend(self._known)
        return bytes(model.SerializeToString())


def backbone_in(graph: bytes) -> bytes | None:
    """The part of a forest's graph that comes before the trees, if there is any."""
    model = onnx.load_from_string(graph)
    if all(each.name != _EMBEDDING for each in model.graph.value_info):
        return None
    front = onnx.utils.Extractor(model).extract_model(["features"], [_EMBEDDING])
    return bytes(front.SerializeToString())
