"""An encoder's ONNX graph: reading or tracing it, adding nodes, and quantising its weights."""

import copy
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data
from transformers import AutoModel

from softwood.arrays import Array, Floats, Ints
from softwood.runtime import Graph
from softwood_training.encoders.source import Source, UnusableError
from softwood_training.export.builder import OPSET

_MAX_PARAMETERS = 500_000_000  # An ONNX file holds at most 2 GiB.


def published(source: Source) -> onnx.ModelProto | None:
    if (file := source.published_graph()) is None:
        return None
    model = onnx.load_model_from_string(file.read_bytes())
    return None if any(map(uses_external_data, model.graph.initializer)) else model


def load_network(source: Source, takes: str) -> tuple[Any, bool]:
    """The model in torch, and whether its pooler, if it has one, was trained."""
    source.fetch_weights()
    network, report = AutoModel.from_pretrained(
        source.folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if network.main_input_name != takes and not hasattr(network, "get_image_features"):
        raise UnusableError(f"it takes {network.main_input_name}, and not {takes}")
    # transformers fills in what a file lacks with random numbers.
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UnusableError(f"its weights lack {absent[0]}")
    if network.num_parameters() > _MAX_PARAMETERS:
        raise UnusableError(f"it has more than {_MAX_PARAMETERS:,} parameters")
    return network, not report["missing_keys"]


class _Call(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, call: Callable[[torch.Tensor], Any]) -> None:
        super().__init__()
        self.network, self._call = network, call

    def forward(self, inputs: torch.Tensor) -> Any:
        return self._call(inputs)


def traced(
    network: torch.nn.Module,
    call: Callable[[torch.Tensor], torch.Tensor],
    example: torch.Tensor,
    other: torch.Tensor,
) -> onnx.ModelProto:
    """The graph of `call`. The sizes in which `other` differs from `example` may vary."""
    module, file = _Call(network, call).eval(), io.BytesIO()
    varying = {at: f"size{at}" for at, size in enumerate(other.shape) if size != example.shape[at]}
    with torch.no_grad():
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": varying, "output": varying},
            opset_version=OPSET,
            dynamo=False,
        )
        expected = module(other).numpy()
    # Tracing follows one path through the model's code, which may hold for one shape only.
    found = Graph(file.getvalue(), 1)(other.numpy())[0]
    if not np.linalg.norm(found - expected) <= 1e-3 * np.linalg.norm(expected):
        raise UnusableError("it gives other vectors once it is exported to ONNX")
    return onnx.load_model_from_string(file.getvalue())


class Editor:
    """Each method appends to the graph, and returns the name of the new value."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.model, self.graph = model, model.graph
        self._names = (f"softwood/{prefix}/{number}" for number in count())
        self._opset = next(e.version for e in model.opset_import if e.domain in ("", "ai.onnx"))

    def node(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or next(self._names)
        self.graph.node.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, array: Array | np.generic) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), next(self._names)))
        return str(self.graph.initializer[-1].name)

    def reduce(self, op: str, value: str, axis: int, keep: bool = False) -> str:
        if self._opset < 18:
            return self.node(op, value, axes=[axis], keepdims=int(keep))
        return self.node(op, value, self.constant(np.array([axis], np.int64)), keepdims=int(keep))

    def token(self, states: str, position: int) -> str:
        """(rows, width) from (rows, tokens, width)."""
        return self.node("Gather", states, self.constant(np.int64(position)), axis=1)

    def fill_input(self, name: str, like: str, value: int) -> None:
        """Compute an input inside the graph: `value` everywhere, in the shape of another input."""
        given = next(each for each in self.graph.input if each.name == name)
        filling = helper.make_tensor("", given.type.tensor_type.elem_type, [1], [value])
        self.graph.input.remove(given)
        shape = next(self._names)
        self.graph.node.insert(0, helper.make_node("Shape", [like], [shape]))
        self.graph.node.insert(
            1, helper.make_node("ConstantOfShape", [shape], [name], value=filling)
        )

    def slice(self, value: str, start: int, stop: int = 2**62) -> str:
        """value[:, start:stop]."""
        bounds = (self.constant(np.array([each], np.int64)) for each in (start, stop, 1))
        return self.node("Slice", value, *bounds)

    def set_output(self, vectors: str, dimensions: int | None = None) -> None:
        """Make these the graph's only output, cut to their first `dimensions`."""
        vectors = self.slice(vectors, 0, dimensions) if dimensions else vectors
        del self.graph.output[:]
        self.graph.output.append(
            helper.make_tensor_value_info(vectors, TensorProto.FLOAT, ["rows", "dimensions"])
        )


_CONTRIB = "com.microsoft"
# Without VNNI, x86 adds two products of bytes in 16 bits, which larger weights could overflow.
_WEIGHT_STEPS = 64
_STEPS = 127
_TINY = np.float32(1e-12)
_LARGE = 4096
"""Smaller matrices are not worth it."""


def quantised(original: onnx.ModelProto, samples: Sequence[Ints]) -> bytes:
    """The graph with 8-bit weights. `samples` are inputs, which show how large each channel gets.

    ONNX Runtime's own quantiser gives a whole batch one scale, so a text's vector would depend on
    the texts beside it. Here each token has its own scale. A few of a transformer's channels are
    far larger than the rest and would take all the precision, so part of each channel's size is
    first moved into the weights, in the manner of SmoothQuant.
    """
    matrices = {
        each.name: numpy_helper.to_array(each)
        for each in original.graph.initializer
        if each.data_type == TensorProto.FLOAT
        and len(each.dims) == 2
        and np.prod(each.dims) >= _LARGE
    }
    weights_of = defaultdict(list)  # Query, key and value share one input.
    for node in original.graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            weights_of[node.input[0]].append(matrices[node.input[1]])
    balances = {}
    for value, sizes in _channel_sizes(original, list(weights_of), samples).items():
        largest = np.abs(np.hstack(weights_of[value])).max(axis=1)
        balances[value] = np.sqrt(_floored(largest) / _floored(sizes))

    model = copy.deepcopy(original)
    graph, rewriter = model.graph, _Rewriter(Editor(model, "bytes"), balances)
    del graph.node[:]
    for node in original.graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            rewriter.product(node, matrices[node.input[1]])
        elif _is_lookup(node) and node.input[0] in matrices:
            rewriter.lookup(node, matrices[node.input[0]])
        else:
            graph.node.append(node)
    unused = matrices.keys() - {name for node in graph.node for name in node.input}
    for listed in (graph.initializer, graph.input):
        for at in reversed([at for at, each in enumerate(listed) if each.name in unused]):
            del listed[at]
    if all(each.domain != _CONTRIB for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    return bytes(model.SerializeToString())


def _channel_sizes(
    original: onnx.ModelProto, values: list[str], samples: Sequence[Ints]
) -> dict[str, Floats]:
    """The root mean square of each of these values' channels."""
    model = copy.deepcopy(original)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, values))
    graph = Graph(model.SerializeToString(), 1)
    seen = zip(*(graph(sample, *values) for sample in samples), strict=True)
    tokens = (np.vstack([each.reshape(-1, each.shape[-1]) for each in parts]) for parts in seen)
    sizes = (np.sqrt(np.square(each).mean(axis=0)) for each in tokens)
    return dict(zip(values, sizes, strict=False))


def _floored(sizes: Floats) -> Floats:
    """A channel that is silent in the samples may not be in every text."""
    floored: Floats = np.maximum(sizes, np.median(sizes) / 2 + _TINY)
    return floored


def _is_lookup(node: onnx.NodeProto) -> bool:
    return node.op_type == "Gather" and all(axis.i == 0 for axis in node.attribute)


def _rounded(matrix: Floats, axis: int, steps: int) -> tuple[Array, Floats]:
    scales = np.maximum(np.abs(matrix).max(axis=axis, keepdims=True), _TINY) / np.float32(steps)
    return np.rint(matrix / scales).astype(np.int8), scales


class _Rewriter:
    def __init__(self, editor: Editor, balances: dict[str, Floats]) -> None:
        self._editor, self._balances = editor, balances
        self._step = editor.constant(np.float32(1 / _STEPS))
        self._zero = editor.constant(np.uint8(128))
        self._tiny = editor.constant(_TINY)
        self._inputs: dict[str, tuple[str, str]] = {}

    def lookup(self, node: onnx.NodeProto, table: Floats) -> None:
        edit = self._editor
        rows, scales = (
            edit.node("Gather", edit.constant(each), node.input[1])
            for each in _rounded(table, 1, _STEPS)
        )
        rows = edit.node("Cast", rows, to=TensorProto.FLOAT)
        edit.node("Mul", rows, scales, output=node.output[0])

    def product(self, node: onnx.NodeProto, weights: Floats) -> None:
        edit, value = self._editor, node.input[0]
        if value not in self._inputs:
            self._inputs[value] = self._as_bytes(value)
        tokens, largest = self._inputs[value]
        rounded, scales = _rounded(weights / self._balances[value][:, None], 0, _WEIGHT_STEPS)
        inputs = tokens, edit.constant(rounded), self._step, edit.constant(scales[0]), self._zero
        product = edit.node("MatMulIntegerToFloat", *inputs, domain=_CONTRIB)
        edit.node("Mul", product, largest, output=node.output[0])

    def _as_bytes(self, value: str) -> tuple[str, str]:
        """The balanced value in bytes, and each token's largest number, which scales them back."""
        edit = self._editor
        value = edit.node("Mul", value, edit.constant(self._balances[value]))
        largest = edit.reduce("ReduceMax", edit.node("Abs", value), -1, keep=True)
        largest = edit.node("Add", largest, self._tiny)
        scaled = edit.node("Div", value, largest)
        return edit.node("QuantizeLinear", scaled, self._step, self._zero), largest
