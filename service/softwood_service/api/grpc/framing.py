"""Inference messages over gRPC. Inputs are raw or typed, and outputs are always raw."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from open_inference.grpc.protocol import InferParameter, ModelInferRequest, ModelInferResponse

from softwood.errors import choices, quoted
from softwood_service.api.v2.outputs import Wanted
from softwood_service.api.v2.protocol import MOST_OUTPUTS, Asked, Inferred
from softwood_service.api.v2.tensors import DATATYPES, Tensor, add_input, from_raw
from softwood_service.errors import BadRequest
from softwood_service.settings import Settings

# Which field of InferTensorContents holds each datatype, and as what. FP16 has none.
_FIELDS = {
    "BOOL": ("bool_contents", "?"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "i4")),
    "INT64": ("int64_contents", "i8"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "u4")),
    "UINT64": ("uint64_contents", "u8"),
    "FP32": ("fp32_contents", "f4"),
    "FP64": ("fp64_contents", "f8"),
    "BYTES": ("bytes_contents", "O"),
}


def decode(request: ModelInferRequest, settings: Settings) -> tuple[dict[str, Tensor], Asked]:
    tensors: dict[str, Tensor] = {}
    raw = iter(request.raw_input_contents)
    for given in request.inputs:
        name, datatype, shape = given.name, given.datatype, given.shape[:5]
        if datatype not in DATATYPES:
            hint = choices(datatype, DATATYPES)
            raise BadRequest(f"input {quoted(name)}: no datatype is {quoted(datatype)}; {hint}")
        if not (1 <= len(shape) <= 4 and min(shape) >= 0 and max(shape) < 1 << 31):
            raise BadRequest(f"input {quoted(name)}: a shape has 1 to 4 sizes, each 0 or more")
        settings.check_rows(shape[0])
        content_type = _parameter(given.parameters, "content_type", str)
        # kserve mixes the two kinds, and then only the inputs without contents have raw ones.
        if given.HasField("contents") and given.contents.ListFields():
            add_input(tensors, name, datatype, shape, _from_contents, given, content_type)
        else:
            add_input(tensors, name, datatype, shape, from_raw, next(raw, b""), content_type)
    if next(raw, None) is not None:
        raise BadRequest("raw_input_contents has more entries than there are inputs without data")
    if len(request.outputs) > MOST_OUTPUTS:
        raise BadRequest(f"a request may name at most {MOST_OUTPUTS} outputs")
    parameters = request.parameters
    return tensors, Asked(
        request.id,
        [_wanted(each.name, each.parameters) for each in request.outputs],
        _parameter(parameters, "content_type", str),
        min_revision=_parameter(parameters, "min_revision", int) or 0,
    )


def _from_contents(given: Any, _: np.dtype[Any], count: int) -> Tensor:
    if given.datatype not in _FIELDS:
        raise ValueError(f"{given.datatype} can only be sent in raw_input_contents")
    field, dtype = _FIELDS[given.datatype]
    if len(values := getattr(given.contents, field)) != count:
        raise ValueError(f"its {field} has {len(values)} values, and its shape needs {count}")
    return np.fromiter(values, dtype, count) if dtype == "O" else np.array(values, dtype)


def _wanted(name: str, parameters: Mapping[str, InferParameter]) -> Wanted:
    top = _parameter(parameters, "classification", int) or 0
    return Wanted(name, top, content_type=_parameter(parameters, "content_type", str))


def _parameter(parameters: Mapping[str, InferParameter], name: str, kind: type) -> Any:
    if name not in parameters:
        return None
    chosen = parameters[name].WhichOneof("parameter_choice")
    if type(value := chosen and getattr(parameters[name], chosen)) is not kind:
        raise BadRequest(f"the parameter {name} must be {'text' if kind is str else 'an integer'}")
    return value


def encode(inferred: Inferred) -> bytes:
    served, tensors = inferred.served, inferred.outputs
    reply = ModelInferResponse(
        model_name=served.name,
        model_version=str(served.version),
        id=inferred.asked.id,
        raw_output_contents=[tensor.raw() for tensor in tensors],
    )
    for name, value in inferred.parameters.items():
        if isinstance(value, str):
            reply.parameters[name].string_param = value
        else:
            reply.parameters[name].int64_param = value
    for tensor in tensors:
        output = reply.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        if tensor.content_type:
            output.parameters["content_type"].string_param = tensor.content_type
    encoded: bytes = reply.SerializeToString()
    return encoded
