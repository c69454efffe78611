"""The Open Inference Protocol over HTTP, where binary tensors may follow a message's JSON."""

from functools import partial
from typing import Any

from fastapi import Response
from pydantic import TypeAdapter

from softwood.errors import quoted
from softwood_service.api.http import RETRY, HttpRequest, Json, Options, json_reply, parse_json
from softwood_service.api.routing import BINARY, Routes
from softwood_service.api.v2 import protocol, schemas
from softwood_service.api.v2.protocol import Asked, Inferred
from softwood_service.api.v2.schemas import InferRequest, Input, RequestedOutput
from softwood_service.api.v2.tensors import Reader, Tensor, Wanted, add_input, from_json, from_raw
from softwood_service.auth import Caller, Level
from softwood_service.dataplane import check_rows
from softwood_service.errors import BadRequest
from softwood_service.rows import to_json
from softwood_service.served import Served
from softwood_service.settings import Settings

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
        list(map(_wanted, message.get("outputs") or ())),
        parameters.get("content_type"),
        parameters.get("binary_data_output", False),
        max(min_revision, parameters.get("min_revision", 0)),
    )


def _tensors(inputs: list[Input], binary: memoryview, settings: Settings) -> dict[str, Tensor]:
    """`binary` is what follows the JSON: the binary tensors' bytes, in the order listed."""
    tensors: dict[str, Tensor] = {}
    for given in inputs:
        name, shape, parameters = given["name"], given["shape"], given.get("parameters") or {}
        check_rows(settings, shape[0])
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


routes = Routes("Open Inference Protocol", api="v2")
admin_routes = Routes("Open Inference Protocol", Level.ADMIN, api="v2")


@routes.plain("GET", "/v2", reply=schemas.ServerMetadata)
async def server_metadata(request: HttpRequest) -> Json:
    """The server's name, its version and the protocol's extensions that it has."""
    return protocol.SERVER


@routes.router.get("/v2/", include_in_schema=False)  # As the protocol's OpenAPI file has it.
async def server_metadata_with_slash() -> Response:
    return json_reply(protocol.SERVER)


@routes.plain("GET HEAD", "/v2/health/live", reply=schemas.Live)
async def server_live(request: HttpRequest) -> Json:
    """Answers whenever the process is running."""
    return {"live": True}


@routes.plain("GET HEAD", "/v2/health/ready", reply=schemas.Ready)
async def server_ready(request: HttpRequest) -> Response:
    """Ready when every model that has not been unloaded can answer."""
    if reason := request.service.why_not_all_ready():
        return json_reply({"error": reason, "live": True, "ready": False}, 503, RETRY)
    return json_reply({"live": True, "ready": True})


@routes.model("GET", "", reply=schemas.ModelMetadata)
async def model_metadata(request: HttpRequest, served: Served, options: Options) -> Json:
    """The model's input and output tensors, and its versions."""
    return await protocol.model_metadata(request.plane, served)


@routes.model("GET HEAD", "/ready", reply=schemas.ModelReady)
async def model_ready(request: HttpRequest, served: Served, options: Options) -> Json:
    """A 200 only if the model can answer."""
    return {"name": served.name, "ready": True}


@routes.model("POST", "/infer", body=InferRequest, reply=schemas.InferReply, also_gives=(BINARY,))
async def infer(request: HttpRequest, served: Served, options: Options) -> Response:
    """Tensors are JSON, or binary data after `Inference-Header-Content-Length` bytes of JSON."""
    body = await request.body()
    decoded = partial(decode, body, request, options.min_revision)
    return await protocol.infer(request.plane, request, served, len(body), decoded, encode)


@routes.plain(
    "POST", "/v2/repository/index", body=schemas.IndexRequest, reply=list[schemas.IndexEntry]
)
async def index(request: HttpRequest) -> list[dict[str, str]]:
    """Every version in the models folder, with the reason for each that cannot answer."""
    asked = schemas.IndexRequest.model_validate(await request.json(b"{}"))
    return await protocol.repository_index(request.plane, request, asked.ready)


@admin_routes.plain("POST", "/v2/repository/models/{name}/load", body=schemas.Order, reply=dict)
async def load(request: HttpRequest) -> Json:
    """Load the model's newest version from the models folder, in every worker of this server."""
    order = schemas.Order.model_validate(await request.json(b"{}"))
    protocol.refuse_uploads(order.parameters or {})
    await request.plane.load(request, request.path["name"])
    return {}


@admin_routes.plain("POST", "/v2/repository/models/{name}/unload", body=schemas.Order, reply=dict)
async def unload(request: HttpRequest) -> Json:
    """Stop serving the model, in every worker, until it is loaded or the server restarts."""
    schemas.Order.model_validate(await request.json(b"{}"))
    await request.plane.unload(request, request.path["name"])
    return {}
