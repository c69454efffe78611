"""The methods of inference.GRPCInferenceService. Each takes a message's bytes and gives a reply.

Inputs may be raw or typed. Outputs are raw, except where MLServer's clients expect otherwise.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from open_inference.grpc import protocol as pb
from open_inference.grpc.protocol import InferParameter, ModelInferRequest, ModelInferResponse

from softwood.errors import choices, quoted
from softwood_service.api.v2 import protocol
from softwood_service.api.v2.protocol import MOST_OUTPUTS, Asked, Inferred
from softwood_service.api.v2.tensors import (
    DATATYPES,
    SCIKIT_LEARN,
    Tensor,
    Wanted,
    add_input,
    from_raw,
)
from softwood_service.auth import Caller, Level
from softwood_service.dataplane import check_rows
from softwood_service.errors import BadRequest, NotFound, TooLarge, Unavailable
from softwood_service.rows import SMALL
from softwood_service.service import Service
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
_PARAMETERS = {str: "string_param", int: "int64_param", bool: "bool_param"}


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
        check_rows(settings, shape[0])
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
        binary=bool(request.raw_input_contents),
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
    )
    # MLServer answers typed contents in kind.
    typed = not inferred.asked.binary and all(each.name in SCIKIT_LEARN for each in tensors)
    for name, value in inferred.parameters.items():
        setattr(reply.parameters[name], _PARAMETERS[type(value)], value)
    for tensor in tensors:
        output = reply.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        if typed:
            data = tensor.flat()
            cells = map(str.encode, data) if isinstance(data, list) else data.tolist()
            getattr(output.contents, _FIELDS[tensor.datatype][0]).extend(cells)
        else:
            reply.raw_output_contents.append(tensor.raw())
        if tensor.content_type:
            output.parameters["content_type"].string_param = tensor.content_type
    encoded: bytes = reply.SerializeToString()
    return encoded


Message = TypeVar("Message")

MOST_FIELDS = 100_000
"""At the top level of a message. Two bytes can make one, which takes a hundred when parsed."""

# The protocol's package lacks these. Fields that the server does not read are left out.
_REPOSITORY = """
name: "repository.proto" syntax: "proto3"
message_type { name: "IndexRequest" field { name: "ready" number: 2 type: TYPE_BOOL } }
message_type {
  name: "IndexEntry"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "state" number: 3 type: TYPE_STRING }
  field { name: "reason" number: 4 type: TYPE_STRING }
}
message_type {
  name: "IndexResponse"
  field { name: "models" number: 1 label: LABEL_REPEATED type_name: ".IndexEntry" }
}
message_type { name: "Parameter" field { name: "key" number: 1 type: TYPE_STRING } }
message_type {
  name: "Order"
  field { name: "repository_name" number: 1 type: TYPE_STRING }
  field { name: "model_name" number: 2 type: TYPE_STRING }
  field { name: "parameters" number: 3 label: LABEL_REPEATED type_name: ".Parameter" }
}
message_type {
  name: "Obeyed"
  field { name: "model_name" number: 1 type: TYPE_STRING }
  field { name: "done" number: 2 type: TYPE_BOOL }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_REPOSITORY, descriptor_pb2.FileDescriptorProto()))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


IndexRequest, IndexResponse = _message("IndexRequest"), _message("IndexResponse")
Order, Obeyed = _message("Order"), _message("Obeyed")


def parse(kind: type[Message], data: bytes) -> Message:
    if len(data) > 2 * MOST_FIELDS and _has_too_many_fields(data):
        raise TooLarge(f"the message has more than {MOST_FIELDS:,} inputs, outputs and parameters")
    try:
        message: Message = kind.FromString(data)  # type: ignore[attr-defined]
    except DecodeError:
        raise BadRequest(f"the message is not a valid {kind.__name__}") from None
    return message


def _has_too_many_fields(data: bytes) -> bool:
    """Walk the wire format, which builds nothing. What is malformed is left to the parser."""
    at = 0
    for _ in range(MOST_FIELDS + 1):
        if at >= len(data):
            return False
        key, at = _varint(data, at)
        match key & 7:
            case 0:
                _, at = _varint(data, at)
            case 1 | 5 as fixed:
                at += 8 if fixed == 1 else 4
            case 2:
                length, at = _varint(data, at)
                at += length
    return True


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    return 0, len(data)


Method = Callable[[Service, Caller, bytes], Awaitable[Any]]


async def _parse(service: Service, kind: type[Message], data: bytes) -> Message:
    if len(data) > SMALL:
        return await service.work.run(parse, kind, data)
    return parse(kind, data)


async def server_live(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerLiveResponse(live=True)


async def server_ready(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerReadyResponse(ready=service.why_not_all_ready() is None)


async def server_metadata(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerMetadataResponse(**protocol.SERVER)


async def model_ready(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, pb.ModelReadyRequest, data)
    try:
        await service.plane.find(caller, request.name, request.version or None)
    except (NotFound, Unavailable):  # Clients expect a no, as they get over HTTP.
        return pb.ModelReadyResponse(ready=False)
    return pb.ModelReadyResponse(ready=True)


async def model_metadata(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, pb.ModelMetadataRequest, data)
    served = await service.plane.find(caller, request.name, request.version or None)
    return pb.ModelMetadataResponse(**await protocol.model_metadata(service.plane, served))


async def model_infer(service: Service, caller: Caller, data: bytes) -> Any:
    request, plane = await _parse(service, pb.ModelInferRequest, data), service.plane
    served = await plane.find(caller, request.model_name, request.model_version or None)
    decoded = partial(decode, request, plane.settings)
    return await protocol.infer(plane, caller, served, len(data), decoded, encode)


async def repository_index(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, IndexRequest, data)
    listed = await protocol.repository_index(service.plane, caller, request.ready)
    return IndexResponse(models=listed)


async def load(service: Service, caller: Caller, data: bytes) -> Any:
    caller.require(Level.ADMIN)
    order = await _parse(service, Order, data)
    protocol.refuse_uploads(each.key for each in order.parameters)
    await service.plane.load(caller, name := _model_of(order))
    return Obeyed(model_name=name, done=True)


async def unload(service: Service, caller: Caller, data: bytes) -> Any:
    caller.require(Level.ADMIN)
    order = await _parse(service, Order, data)
    await service.plane.unload(caller, name := _model_of(order))
    return Obeyed(model_name=name, done=True)


def _model_of(order: Any) -> str:
    # kserve has the model's name in the field where Triton has the repository's.
    return str(order.model_name or order.repository_name)


METHODS: dict[str, Method] = {
    "ServerLive": server_live,
    "ServerReady": server_ready,
    "ServerMetadata": server_metadata,
    "ModelReady": model_ready,
    "ModelMetadata": model_metadata,
    "ModelInfer": model_infer,
    "RepositoryIndex": repository_index,
    "RepositoryModelLoad": load,
    "RepositoryModelUnload": unload,
}
