"""Inference messages over HTTP: JSON, which binary tensors may follow."""

from typing import Any

from fastapi import Response
from pydantic import TypeAdapter

from softwood.errors import quoted
from softwood_service.api.v2.outputs import Wanted
from softwood_service.api.v2.protocol import Asked, Inferred
from softwood_service.api.v2.schemas import InferRequest, Input, RequestedOutput
from softwood_service.api.v2.tensors import Reader, Tensor, add_input, from_json, from_raw
from softwood_service.caller import Caller
from softwood_service.errors import BadRequest
from softwood_service.http.bodies import parse_json
from softwood_service.http.responses import json_reply
from softwood_service.serialization import to_json
from softwood_service.settings import Settings

BINARY = "application/octet-stream"
_JSON_LENGTH = "Inference-Header-Content-Length"
_validated = TypeAdapter(InferRequest).validator.validate_python


def decode(body: bytes, caller: Caller, min_revision: int) -> tuple[dict[str, Tensor], Asked]:
    length = len(body)
    if (given := caller.headers.get(b"inference-header-content-length")) is not None:
        if not (given.isdigit() and len(given) < 20 and int(given) <= length):
            raise BadRequest(f"{_JSON_LENGTH} must be a number from 0 to {length}, the body's size")
        length = int(given)
    message: InferRequest = _validated(parse_json(body[:length], caller.settings))
    inputs = _tensors(message["inputs"], memoryview(body)[length:], caller.settings)
    parameters = message.get("parameters") or {}
    return inputs, Asked(
        message.get("id"),
        [_wanted(each) for each in message.get("outputs") or ()],
        parameters.get("content_type"),
        parameters.get("binary_data_output", False),
        min_revision,
    )


def _tensors(inputs: list[Input], binary: memoryview, settings: Settings) -> dict[str, Tensor]:
    """`binary` is what follows the JSON: the binary tensors' bytes, in the order listed."""
    tensors: dict[str, Tensor] = {}
    for given in inputs:
        name, shape, parameters = given["name"], given["shape"], given.get("parameters") or {}
        settings.check_rows(shape[0])
        read: Reader = from_json
        data = given.get("data")
        if (size := parameters.get("binary_data_size")) is not None:
            if size > len(binary):
                raise BadRequest(
                    f"input {quoted(name)}: its binary_data_size is {size}, but {len(binary)} "
                    f"bytes follow the JSON, whose length is given by the {_JSON_LENGTH} header"
                )
            read, data, binary = from_raw, binary[:size], binary[size:]
        content_type = parameters.get("content_type")
        add_input(tensors, name, given["datatype"], shape, read, data, content_type)
    if binary:
        raise BadRequest(f"{len(binary)} bytes after the JSON belong to no input")
    return tensors


def _wanted(output: RequestedOutput) -> Wanted:
    given = output.get("parameters") or {}
    top, content_type = given.get("classification", 0), given.get("content_type")
    return Wanted(output["name"], top, given.get("binary_data"), content_type)


def encode(inferred: Inferred) -> Response:
    asked, served = inferred.asked, inferred.served
    outputs, binary = [], []
    for each, tensor in zip(inferred.wanted, inferred.outputs, strict=True):
        described: dict[str, Any] = {
            "name": tensor.name,
            "datatype": tensor.datatype,
            "shape": tensor.shape,
        }
        if asked.binary if each.binary is None else each.binary:
            binary.append(tensor.raw())
            described["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            described["data"] = tensor.flat()
        if tensor.content_type:
            described.setdefault("parameters", {})["content_type"] = tensor.content_type
        outputs.append(described)
    reply = {
        "model_name": served.name,
        "model_version": str(served.version),
        "parameters": inferred.parameters,
        "outputs": outputs,
    }
    if asked.id is not None:
        reply["id"] = asked.id
    if not binary:
        return json_reply(reply)
    text = to_json(reply)
    return Response(b"".join([text, *binary]), 200, {_JSON_LENGTH: str(len(text))}, BINARY)
