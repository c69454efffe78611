"""The protocol's tensors, as JSON and as binary data, to and from NumPy arrays."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softwood.arrays import Floats
from softwood.errors import quoted
from softwood_service.api.v2.schemas import DATATYPES, Input
from softwood_service.errors import BadRequest
from softwood_service.settings import Settings

Tensor = NDArray[Any]  # A BYTES tensor has dtype object: bytes if it came as binary, else text.
Output = tuple[dict[str, Any], bytes | None]  # Its JSON, and its binary data if it has any.

_LENGTH = struct.Struct("<I")


def read_inputs(inputs: list[Input], binary: memoryview, settings: Settings) -> dict[str, Tensor]:
    """`binary` is what follows the JSON: the binary tensors' bytes, in the order listed."""
    tensors = {}
    for given in inputs:
        name, shape, dtype = given["name"], given["shape"], DATATYPES[given["datatype"]]
        settings.check_rows(shape[0])
        parameters = given.get("parameters")
        size = parameters.get("binary_data_size") if parameters else None
        try:
            if name in tensors:
                raise ValueError("it is given twice")
            if size is None:
                tensor = _from_json(given.get("data"), dtype)
            else:
                tensor = _from_bytes(_take(binary, size), dtype, math.prod(shape))
                binary = binary[size:]
            if tensor.size != math.prod(shape):
                raise ValueError(f"its {tensor.size} values do not fill the shape {shape}")
            tensors[name] = tensor.reshape(shape)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadRequest(f"input {quoted(name)}: {error}") from None
    if binary:
        raise BadRequest(f"{len(binary)} bytes after the JSON belong to no input")
    return tensors


def _from_json(data: Any, dtype: np.dtype[Any]) -> Tensor:
    if not isinstance(data, list):
        raise ValueError("it needs a 'data' list, or the parameter binary_data_size")
    if dtype.kind == "O":
        texts = np.array(data, dtype=object).ravel()
        if set(map(type, texts)) & {list, dict}:
            raise ValueError("its lists differ in length, or it holds an object")
        return texts
    # Whole numbers stay whole, since they may be a category's codes.
    if dtype.kind != "f" and (whole := np.array(data)).dtype.kind in "biu":
        return whole
    # JSON has only one kind of float, and rounding it to the datatype would help nobody.
    return np.array(data, np.float64)


def _take(binary: memoryview, size: int) -> memoryview:
    if size > len(binary):
        raise ValueError(
            f"its binary_data_size is {size}, but {len(binary)} bytes follow the JSON, whose "
            "length is given by the Inference-Header-Content-Length header"
        )
    return binary[:size]


def _from_bytes(raw: memoryview, dtype: np.dtype[Any], count: int) -> Tensor:
    if dtype.kind != "O":
        if len(raw) != (needed := count * dtype.itemsize):
            raise ValueError(f"it has {len(raw)} bytes, and its shape and datatype need {needed}")
        return np.frombuffer(raw, "u1") != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
    items: list[bytes] = []
    end = 0
    while len(items) < count and end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        items.append(bytes(raw[start:end]))
    if end != len(raw):
        raise ValueError(f"its {len(raw)} bytes are not {count} length-prefixed strings")
    return np.array(items, dtype=object)


def write_numbers(name: str, numbers: Floats, binary: bool) -> Output:
    if binary:
        return _binary(name, "FP32", numbers.shape, numbers.astype("<f4", copy=False).tobytes())
    return {"name": name, "datatype": "FP32", "shape": numbers.shape, "data": numbers.ravel()}, None


def write_texts(name: str, texts: list[str], shape: Sequence[int], binary: bool) -> Output:
    if binary:
        items = [_LENGTH.pack(len(item)) + item for item in map(str.encode, texts)]
        return _binary(name, "BYTES", shape, b"".join(items))
    return {"name": name, "datatype": "BYTES", "shape": shape, "data": texts}, None


def _binary(name: str, datatype: str, shape: Sequence[int], raw: bytes) -> Output:
    parameters = {"binary_data_size": len(raw)}
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}, raw
