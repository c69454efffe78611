"""The protocol's tensors, as lists and as raw bytes, to and from NumPy arrays."""

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from softwood.arrays import Floats
from softwood.errors import quoted
from softwood_service.errors import BadRequest

Tensor = NDArray[Any]  # A BYTES tensor has dtype object: bytes if it came raw, else text.
Reader = Callable[[Any, np.dtype[Any], int], Tensor]
"""Makes a tensor of some data, given its dtype and how many values it ought to have."""

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
JSON_CELLS = "pd_json"
"""MLServer's content type for a BYTES tensor whose every element is JSON."""
_LENGTH = struct.Struct("<I")


@dataclass(slots=True)
class Output:
    name: str
    datatype: str
    shape: Sequence[int]
    data: Floats | list[str]
    content_type: str | None = None

    def flat(self) -> Floats | list[str]:
        return self.data if isinstance(self.data, list) else self.data.ravel()

    def raw(self) -> bytes:
        if isinstance(self.data, list):
            return b"".join([_LENGTH.pack(len(item)) + item for item in map(str.encode, self.data)])
        return self.data.astype(DATATYPES[self.datatype], copy=False).tobytes()


def add_input(
    tensors: dict[str, Tensor],
    name: str,
    datatype: str,
    shape: Sequence[int],
    read: Reader,
    data: Any,
    content_type: str | None,
) -> None:
    try:
        if name in tensors:
            raise ValueError("it is given twice")
        tensor = read(data, DATATYPES[datatype], count := math.prod(shape))
        if tensor.size != count:
            raise ValueError(f"its {tensor.size} values do not fill the shape {shape}")
        if content_type == JSON_CELLS:  # How PandasCodec writes objects that are not all text.
            tensor = np.fromiter(map(_json_cell, tensor.ravel()), object, count)
        tensors[name] = tensor.reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise BadRequest(f"input {quoted(name)}: {error}") from None


def from_json(data: Any, dtype: np.dtype[Any], _: int) -> Tensor:
    if not isinstance(data, list):
        raise ValueError("it needs a 'data' list, or the parameter binary_data_size")
    # NumPy is always given a dtype. Left to choose, it pads every value to the longest text.
    if dtype.kind == "f":
        # JSON has only one kind of float, and rounding it to the datatype would help nobody.
        with suppress(struct.error):  # Twice as fast, for a flat list with no gap.
            return np.frombuffer(struct.pack(f"{len(data)}d", *data))
        return np.array(data, np.float64)
    cells = np.array(data, dtype=object).ravel()
    kinds = set(map(type, cells))
    if kinds & {list, dict}:
        raise ValueError("its lists differ in length, or it holds an object")
    if dtype.kind == "O":
        return cells
    # Whole numbers stay whole, since they may be a category's codes.
    if kinds <= {int, bool} and (whole := np.array(cells.tolist())).dtype.kind in "biu":
        return whole
    return cells.astype(np.float64)


def from_raw(raw: bytes | memoryview, dtype: np.dtype[Any], count: int) -> Tensor:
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


def _json_cell(text: Any) -> Any:
    if text in ("NaN", b"NaN"):
        return None
    # Checked first, so that no cell can unfold past the limits on a body's arrays and objects.
    if not isinstance(text, str | bytes) or text.lstrip()[:1] in ("[", "{", b"[", b"{"):
        raise ValueError(f"each element of {JSON_CELLS} must be the JSON of a single value")
    return orjson.loads(text)
