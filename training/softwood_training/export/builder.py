"""Writing an ONNX graph operator by operator."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx.compose
from onnx import helper, numpy_helper

OPSET = 17
_IR_VERSION = 8  # the oldest that has this opset, so that older runtimes open the file

Tensor = str
"""A tensor's name in the graph."""
Declared = Sequence[onnx.ValueInfoProto]


class Builder:
    """`graph.Add(a, b)` appends that operator and gives its output.

    An input that is not a `Tensor` becomes a constant: a Python float is a double and an int is an
    int64. Keywords are the operator's attributes.
    """

    def __init__(self, prefix: str, numbers: Iterator[int] | None = None) -> None:
        self._prefix, self._numbers = prefix, numbers or count()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Tensor]:
        return partial(self._add, operator)

    def name(self) -> Tensor:
        return f"{self._prefix}{next(self._numbers)}"

    def constant(self, value: Any) -> Tensor:
        self.constants.append(numpy_helper.from_array(np.asarray(value), self.name()))
        return str(self.constants[-1].name)

    def cast(self, tensor: Tensor, dtype: Any, output: str = "") -> Tensor:
        return self.Cast(tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), output=output)

    def cut(self, tensor: Tensor, start: int, stop: int, axis: int) -> Tensor:
        return self.Slice(tensor, [start], [stop], [axis])

    def call(self, content: bytes, features: Tensor) -> Tensor:
        """The first output of one of a bundle's graphs."""
        graph = onnx.compose.add_prefix_graph(
            onnx.load_from_string(content).graph, f"{self.name()}/"
        )
        self.nodes += [helper.make_node("Identity", [features], [graph.input[0].name]), *graph.node]
        self.constants += graph.initializer
        return str(graph.output[0].name)

    def loop(
        self,
        step: Callable[["Builder", Tensor, list[Tensor]], tuple[Tensor | None, Sequence[Tensor]]],
        times: Tensor | int,
        carried: Sequence[tuple[Tensor, Any]] = (),
        stacked: Sequence[Any] = (),
    ) -> list[Tensor]:
        """The last values of what is `carried`, then what each turn gave, stacked.

        `step` takes the turn's number and the carried values. It gives whether to go on, or None
        for yes, and then the new carried values and those to stack. Each has its dtype here.
        """
        body = Builder(self._prefix, self._numbers)
        dtypes = [np.bool_, *(dtype for _, dtype in carried), *stacked]
        turn, going, *state = (self.name() for _ in range(2 + len(carried)))
        onward, results = step(body, turn, state)
        outputs = [body.Identity(each) for each in (onward or going, *results)]
        inputs = [typed(turn, np.int64, []), typed(going, np.bool_, [])]
        inputs += map(typed, state, dtypes[1:])
        graph = body._graph(inputs, list(map(typed, outputs, dtypes)))
        given = [*map(self._input, [times, True]), *(start for start, _ in carried)]
        names = [self.name() for _ in results]
        self.nodes.append(helper.make_node("Loop", given, names, body=graph))
        return names

    def model(self, inputs: Declared, outputs: Declared) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain for node in self.nodes):
            opsets.append(helper.make_opsetid("ai.onnx.ml", 2))
        graph = self._graph(inputs, outputs)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="softwood"
        )

    def _graph(self, inputs: Declared, outputs: Declared) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.constants)

    def _add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> Tensor:
        output = output or self.name()
        names = list(map(self._input, inputs))
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _input(self, given: Any) -> Tensor:
        return given if isinstance(given, str) else self.constant(given)


def typed(
    name: Tensor, dtype: Any, shape: Sequence[int | str | None] | None = None
) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
