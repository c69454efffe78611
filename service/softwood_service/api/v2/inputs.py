"""How the protocol's input tensors become a model's rows."""

from typing import Any

import numpy as np

from softwood.errors import quoted
from softwood.schema import Schema
from softwood_service.api.v2.tensors import Tensor
from softwood_service.errors import BadRequest


def input_metadata(schema: Schema) -> list[dict[str, Any]]:
    return [
        {"name": codec.column.name, "datatype": codec.datatype, "shape": [-1, *codec.shape]}
        for codec in schema.codecs
    ]


def rows_of(inputs: dict[str, Tensor], schema: Schema) -> Tensor | dict[str, Tensor]:
    """The tensors in a form that the schema parses."""
    if not inputs:
        raise BadRequest("the request has no inputs")
    name, first = next(iter(inputs.items()))
    if schema.pictures:
        if len(inputs) > 1:
            raise BadRequest(f"an image model takes one input, not {len(inputs)}")
        files = first.dtype.kind == "O" and first.shape[1:] == (1,)
        return first[:, 0] if files else first
    if len(inputs) == 1 and first.ndim == 2:
        is_column = first.shape[1] == 1 and any(name == each.name for each in schema.columns)
        if not is_column:
            return first
    columns = {name: _cells(name, tensor) for name, tensor in inputs.items()}
    for codec in schema.codecs:
        # Clients turn None in a BYTES array into this word.
        name, cells = codec.column.name, columns.get(codec.column.name)
        is_a_word = codec.encoded or "None" in codec.column.categories
        if cells is not None and cells.dtype.kind == "O" and not is_a_word:
            columns[name] = np.where((cells == "None") | (cells == b"None"), "", cells)
    return columns


def _cells(name: str, tensor: Tensor) -> Tensor:
    if tensor.shape[1:] not in ((), (1,)):
        raise BadRequest(
            f"input {quoted(name)} has the shape {list(tensor.shape)}; send one input of shape [n] "
            "or [n, 1] for each column, or a single input of shape [n, columns]"
        )
    return tensor.ravel()
