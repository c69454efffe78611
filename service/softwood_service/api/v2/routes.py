"""The /v2 routes: health, metadata, inference and the model repository."""

from functools import partial

from fastapi import APIRouter, Request, Response

from softwood_service.api.v2 import framing, protocol, schemas
from softwood_service.auth import Level
from softwood_service.http.bodies import read_body, read_json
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

router = APIRouter(tags=["Open Inference Protocol"], responses=ERRORS)

_ORDER = {"parameters": [NAME], **request_body(schemas.Order, required=False)}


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
    parameters=[MIN_REVISION],
    responses={200: {"model": schemas.InferReply, "content": {framing.BINARY: {}}}},
)
async def infer(request: Request) -> Response:
    """Tensors are JSON, or binary data after `Inference-Header-Content-Length` bytes of JSON."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    body = await read_body(request)
    decode = partial(framing.decode, body, caller, min_revision(request))
    return await protocol.infer(plane, caller, served, len(body), decode, framing.encode)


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
