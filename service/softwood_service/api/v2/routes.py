"""The Open Inference Protocol over HTTP, where binary tensors may follow a message's JSON."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, TypeAdapter

from softwood.errors import quoted
from softwood_service.api.http import (
    RETRY,
    caller_of,
    find_model,
    json_reply,
    parse_json,
    plane_of,
    read_body,
    read_json,
    service_of,
)
from softwood_service.api.routing import (
    ERRORS,
    PATH_PARAMETERS,
    PUBLIC,
    Options,
    model_route,
    request_body,
)
from softwood_service.api.v2 import protocol, schemas
from softwood_service.api.v2.protocol import Asked, Inferred
from softwood_service.api.v2.schemas import InferRequest, Input, RequestedOutput
from softwood_service.api.v2.tensors import Reader, Tensor, Wanted, add_input, from_json, from_raw
from softwood_service.auth import Caller, Level
from softwood_service.errors import BadRequest
from softwood_service.rows import to_json
from softwood_service.settings import Settings

BINARY = "application/octet-stream"
_JSON_LENGTH = "Inference-Header-Content-Length"
_validated = TypeAdapter(InferRequest).validator.validate_python


class InferOptions(Options):
    model_config = ConfigDict(extra="ignore")  # The protocol's clients may add their own.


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


router = APIRouter(tags=["Open Inference Protocol"], responses=ERRORS)

_ORDER = {"parameters": [PATH_PARAMETERS["name"]], **request_body(schemas.Order, required=False)}


@router.get("/v2", response_model=schemas.ServerMetadata)
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> Response:
    return json_reply(protocol.SERVER)


@router.head("/v2/health/live", include_in_schema=False)
@router.get("/v2/health/live", response_model=schemas.Live, openapi_extra=PUBLIC)
async def server_live() -> Response:
    return json_reply({"live": True})


@router.head("/v2/health/ready", include_in_schema=False)
@router.get("/v2/health/ready", response_model=schemas.Ready, openapi_extra=PUBLIC)
async def server_ready(request: Request) -> Response:
    """Ready when every model that has not been unloaded can answer."""
    if reason := service_of(request).why_not_all_ready():
        return json_reply({"error": reason, "live": True, "ready": False}, 503, RETRY)
    return json_reply({"live": True, "ready": True})


@model_route(router, "GET", "", api="v2", reply=schemas.ModelMetadata)
async def model_metadata(request: Request) -> Response:
    served = await find_model(request)
    return json_reply(await protocol.model_metadata(plane_of(request), served))


@model_route(router, "HEAD", "/ready", api="v2", include_in_schema=False)
@model_route(router, "GET", "/ready", api="v2", reply=schemas.ModelReady)
async def model_ready(request: Request) -> Response:
    served = await find_model(request)
    return json_reply({"name": served.name, "ready": True})


@model_route(
    router,
    "POST",
    "/infer",
    api="v2",
    body=schemas.InferRequest,
    reply=schemas.InferReply,
    responses={200: {"model": schemas.InferReply, "content": {BINARY: {}}}},
)
async def infer(request: Request, options: InferOptions) -> Response:
    """Tensors are JSON, or binary data after `Inference-Header-Content-Length` bytes of JSON."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    body = await read_body(request)
    decoded = partial(decode, body, caller, options.min_revision)
    return await protocol.infer(plane, caller, served, len(body), decoded, encode)


@router.post(
    "/v2/repository/index",
    response_model=list[schemas.IndexEntry],
    openapi_extra=request_body(schemas.IndexRequest, required=False),
)
async def index(request: Request) -> Response:
    """Every version in the models folder, with the reason for each that cannot answer."""
    asked = schemas.IndexRequest.model_validate(await read_json(request, b"{}"))
    return json_reply(await protocol.repository_index(plane_of(request), asked.ready))


@router.post("/v2/repository/models/{name}/load", response_model=dict, openapi_extra=_ORDER)
async def load(request: Request) -> Response:
    """Load the model's newest version from the models folder, in every worker."""
    caller_of(request).require(Level.ADMIN)
    order = schemas.Order.model_validate(await read_json(request, b"{}"))
    protocol.refuse_uploads(order.parameters or {})
    await plane_of(request).load(caller_of(request), request.path_params["name"])
    return json_reply({})


@router.post("/v2/repository/models/{name}/unload", response_model=dict, openapi_extra=_ORDER)
async def unload(request: Request) -> Response:
    """Stop serving the model, in every worker, until it is loaded or the server restarts."""
    caller_of(request).require(Level.ADMIN)
    schemas.Order.model_validate(await read_json(request, b"{}"))
    await plane_of(request).unload(caller_of(request), request.path_params["name"])
    return json_reply({})
