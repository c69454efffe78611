"""The protocol's tensors, as JSON and as binary data, to and from NumPy arrays."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softwood_service.failures import BadRequest
from softwood_service.settings import Settings

Tensor = NDArray[Any]  # A BYTES tensor has dtype object: bytes if it came as binary, else text.

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
_LENGTH = struct.Struct("<I")
_MOST_DIMENSIONS = 4


def parameters_of(holder: dict[str, Any], where: str) -> dict[str, Any]:
    parameters = holder.get("parameters")
    if parameters is None:
        return {}
    if not isinstance(parameters, dict):
        raise BadRequest(f"the parameters of {where} must be an object")
    return parameters


def named_objects(items: Any, key: str) -> dict[str, dict[str, Any]]:
    """The request's `inputs` or `outputs`, by name and in order."""
    if not isinstance(items, list):
        raise BadRequest(f"'{key}' must be a list of tensors")
    named = {}
    for position, item in enumerate(items):
        if not isinstance(item, dict) or not isinstance(item.get("name"), str):
            raise BadRequest(f"{key}[{position}] must be an object with a 'name'")
        if item["name"] in named:
            raise BadRequest(f"'{key}' names {item['name']!r} twice")
        named[item["name"]] = item
    return named


def read_inputs(inputs: Any, binary: memoryview, settings: Settings) -> dict[str, Tensor]:
    """`binary` is what follows the JSON: the binary tensors' bytes, in the order listed."""
    tensors = {}
    for name, given in named_objects(inputs, "inputs").items():
        where = f"input {name!r}"
        dtype, shape = _dtype(given, where), _shape(given, where)
        settings.check_rows(shape[0], math.prod(shape[1:]))
        size = parameters_of(given, where).get("binary_data_size")
        if size is None:
            flat = _from_json(given.get("data"), dtype, where)
        elif type(size) is int and 0 <= size <= len(binary):
            flat = _from_bytes(binary[:size], dtype, math.prod(shape), where)
            binary = binary[size:]
        else:
            raise BadRequest(
                f"{where} has binary_data_size {size!r}, but {len(binary)} bytes follow the "
                "JSON, whose length is given by the Inference-Header-Content-Length header"
            )
        if flat.size != math.prod(shape):
            raise BadRequest(f"{where} has {flat.size} values, which do not fill the shape {shape}")
        tensors[name] = flat.reshape(shape)
    if binary:
        raise BadRequest(f"{len(binary)} bytes after the JSON belong to no input")
    return tensors


def _dtype(given: dict[str, Any], where: str) -> np.dtype[Any]:
    datatype = given.get("datatype")
    if not isinstance(datatype, str) or datatype not in DATATYPES:
        raise BadRequest(f"{where} has the datatype {datatype!r}; use {', '.join(DATATYPES)}")
    return DATATYPES[datatype]


def _shape(given: dict[str, Any], where: str) -> list[int]:
    shape = given.get("shape")
    if isinstance(shape, list) and 1 <= len(shape) <= _MOST_DIMENSIONS:
        sizes = [size for size in shape if type(size) is int and 0 <= size < 1 << 31]
        if len(sizes) == len(shape) and math.prod(filter(None, sizes)) < 1 << 48:
            return sizes
    raise BadRequest(
        f"{where} needs a 'shape' of 1 to {_MOST_DIMENSIONS} sizes, rows first; it has {shape!r}"
    )


def _from_json(data: Any, dtype: np.dtype[Any], where: str) -> Tensor:
    if not isinstance(data, list):
        raise BadRequest(f"{where} needs a 'data' list, or the parameter binary_data_size")
    try:
        if dtype.kind == "O":
            texts = np.array(data, dtype=object).ravel()
            if not set(map(type, texts)) & {list, dict}:
                return texts
            raise ValueError("its lists differ in length, or it holds an object")
        # Whole numbers stay whole, since they may be a category's codes.
        if dtype.kind != "f" and (whole := np.array(data)).dtype.kind in "biu":
            return whole
        # JSON has only one kind of float, and rounding it to the datatype would help nobody.
        return np.array(data, dtype=np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise BadRequest(f"the data of {where} does not fit its datatype: {error}") from None


def _from_bytes(raw: memoryview, dtype: np.dtype[Any], count: int, where: str) -> Tensor:
    if dtype.kind != "O":
        if len(raw) != count * dtype.itemsize:
            raise BadRequest(
                f"{where} has {len(raw)} bytes, and its shape and datatype need "
                f"{count * dtype.itemsize}"
            )
        return np.frombuffer(raw, "u1") != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
    items: list[bytes] = []
    end = 0
    while len(items) < count and end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        items.append(bytes(raw[start:end]))
    if end != len(raw):
        raise BadRequest(f"the {len(raw)} bytes of {where} are not {count} length-prefixed strings")
    return np.array(items, dtype=object)


def write_output(name: str, tensor: Tensor, binary: bool) -> tuple[dict[str, Any], bytes]:
    """The tensor's JSON, and its binary data if any. It holds float32 or text."""
    text = tensor.dtype.kind == "O"
    described = {"name": name, "datatype": "BYTES" if text else "FP32", "shape": tensor.shape}
    flat = tensor.ravel()
    if not binary:
        described["data"] = flat.tolist() if text else flat
        return described, b""
    if text:
        raw = b"".join([_LENGTH.pack(len(item)) + item for item in map(str.encode, flat)])
    else:
        raw = flat.astype("<f4", copy=False).tobytes()
    described["parameters"] = {"binary_data_size": len(raw)}
    return described, raw
