"""Adding nodes to an encoder's ONNX graph, whichever version of the operators it uses."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from softwood.arrays import Array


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

    def set_output(self, vectors: str) -> None:
        del self.graph.output[:]
        self.graph.output.append(
            helper.make_tensor_value_info(vectors, TensorProto.FLOAT, ["rows", "dimensions"])
        )
