"""The /v2 routes: health, metadata, inference and the model repository."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter

from softwood.arrays import Floats
from softwood.model import Model
from softwood_service.api.v2 import mapping, schemas
from softwood_service.api.v2.tensors import read_inputs
from softwood_service.auth import Level
from softwood_service.caller import Caller
from softwood_service.dataplane import Predicted
from softwood_service.errors import BadRequest
from softwood_service.http.bodies import SMALL, parse_json, read_body, read_json
from softwood_service.http.context import caller_of, find_model, plane_of, service_of
from softwood_service.http.parameters import min_revision
from softwood_service.http.responses import RETRY, json_reply
from softwood_service.http.routing import (
    ERRORS,
    MIN_REVISION,
    NAME,
    PUBLIC,
    model_route,
    request_body,
)
from softwood_service.models.served import Served
from softwood_service.serialization import FEW_NUMBERS, NUMBER_BYTES, to_json

router = APIRouter(tags=["Open Inference Protocol"], responses=ERRORS)

_JSON_LENGTH = "Inference-Header-Content-Length"
_BINARY = "application/octet-stream"
_SERVER = {
    "name": "softwood",
    "version": version("softwood"),
    "extensions": ["binary_tensor_data", "classification", "model_repository"],
}
_ORDER = {"parameters": [NAME], **request_body(schemas.Order, required=False)}
_validated = TypeAdapter(schemas.InferRequest).validator.validate_python


@router.get("/v2", response_model=schemas.ServerMetadata)
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> Response:
    return json_reply(_SERVER)


@router.get("/v2/health/live", response_model=schemas.Live, openapi_extra=PUBLIC)
async def server_live() -> Response:
    return json_reply({"live": True})


@router.get("/v2/health/ready", response_model=schemas.Ready, openapi_extra=PUBLIC)
async def server_ready(request: Request) -> Response:
    """Ready when every model that has not been unloaded can answer."""
    service = service_of(request)
    reason = service.why_not_ready()
    if any(each.wanted and not each.current for each in service.repository.entries.values()):
        reason = reason or "some models cannot answer; see POST /v2/repository/index"
    if reason:
        return json_reply({"error": reason, "live": True, "ready": False}, 503, RETRY)
    return json_reply({"live": True, "ready": True})


@model_route(router, "GET", "", api="v2", reply=schemas.ModelMetadata)
async def model_metadata(request: Request) -> Response:
    served = await find_model(request)
    entry = await plane_of(request).repository.entry(served.name)
    return json_reply(
        {
            "name": served.name,
            "versions": [str(each) for each in sorted(entry.paths) if not entry.problem(each)],
            "platform": f"softwood_{served.model.kind}",
            "inputs": mapping.input_metadata(served.model.schema),
            "outputs": mapping.output_metadata(served.latest.model),
        }
    )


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
    parameters=[MIN_REVISION],
    responses={200: {"model": schemas.InferReply, "content": {_BINARY: {}}}},
)
async def infer(request: Request) -> Response:
    """Tensors are JSON, or binary data after `Inference-Header-Content-Length` bytes of JSON."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    body = await read_body(request)
    decode = partial(_decode, body, caller, served.model)
    rows, (id, outputs) = await plane.read(caller, served, decode, len(body) > SMALL)
    extra = NUMBER_BYTES * mapping.extra_numbers(outputs, served.model)
    predicted = await plane.predict(caller, served, rows, min_revision(request), extra)
    if extra or predicted.answers.outputs.size > FEW_NUMBERS:
        return await plane.work.finish(_reply, id, rows.values, outputs, predicted, served)
    return _reply(id, rows.values, outputs, predicted, served)


def _decode(
    body: bytes, caller: Caller, model: Model
) -> tuple[Any, tuple[str | None, Sequence[mapping.Wanted]]]:
    """The request's rows, with its id and the outputs that it wants."""
    length = len(body)
    if (given := caller.headers.get(b"inference-header-content-length")) is not None:
        if not (given.isdigit() and len(given) < 20 and int(given) <= length):
            raise BadRequest(f"{_JSON_LENGTH} must be a number from 0 to {length}, the body's size")
        length = int(given)
    message = _validated(parse_json(body[:length], caller.settings))
    inputs = read_inputs(message["inputs"], memoryview(body)[length:], caller.settings)
    options = message.get("id"), mapping.wanted_outputs(message, model)
    return mapping.rows_of(inputs, model.schema), options


def _reply(
    id: str | None,
    values: Floats,
    wanted: Sequence[mapping.Wanted],
    predicted: Predicted,
    served: Served,
) -> Response:
    answers, revision, _ = predicted
    classes, labels = mapping.class_names(to_json(answers.classes))
    outputs, binary = [], []
    for each in wanted:
        described, data = mapping.output(each, answers, labels, values, served.model)
        outputs.append(described)
        if data is not None:
            binary.append(data)
    reply = {
        "model_name": served.name,
        "model_version": str(served.version),
        "parameters": {"revision": revision, "classes": classes}
        if labels
        else {"revision": revision},
        "outputs": outputs,
    }
    if id is not None:
        reply["id"] = id
    if not binary:
        return json_reply(reply)
    text = to_json(reply)
    return Response(b"".join([text, *binary]), 200, {_JSON_LENGTH: str(len(text))}, _BINARY)


@router.post(
    "/v2/repository/index",
    response_model=list[schemas.IndexEntry],
    openapi_extra=request_body(schemas.IndexRequest, required=False),
)
async def index(request: Request) -> Response:
    """Every version in the models folder, with the reason for each that cannot answer."""
    asked = schemas.IndexRequest.model_validate(await read_json(request, b"{}"))
    return json_reply(mapping.index_entries(await plane_of(request).index(asked.ready)))


@router.post("/v2/repository/models/{name}/load", response_model=dict, openapi_extra=_ORDER)
async def load(request: Request) -> Response:
    """Load the model's newest version from the models folder, in every worker."""
    caller_of(request).require(Level.ADMIN)
    order = schemas.Order.model_validate(await read_json(request, b"{}"))
    mapping.refuse_uploads(order.parameters or {})
    await plane_of(request).load(caller_of(request), request.path_params["name"])
    return json_reply({})


@router.post("/v2/repository/models/{name}/unload", response_model=dict, openapi_extra=_ORDER)
async def unload(request: Request) -> Response:
    """Stop serving the model, in every worker, until it is loaded or the server restarts."""
    caller_of(request).require(Level.ADMIN)
    schemas.Order.model_validate(await read_json(request, b"{}"))
    await plane_of(request).unload(caller_of(request), request.path_params["name"])
    return json_reply({})
