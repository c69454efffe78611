"""The /v2 routes: health, metadata, inference and the model repository."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, TypeAdapter

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.model import Model
from softwood_service.api.v2 import mapping, schemas
from softwood_service.api.v2.tensors import read_inputs
from softwood_service.errors import BadRequest, Unavailable
from softwood_service.http.auth import Level, require
from softwood_service.http.bodies import SMALL, parse_json, read_body, slow_to_parse
from softwood_service.http.context import EXCHANGE, Exchange
from softwood_service.http.responses import FEW_NUMBERS, json_reply, to_json
from softwood_service.http.routing import (
    ERRORS,
    MIN_REVISION,
    NAME,
    PUBLIC,
    model_route,
    request_body,
)
from softwood_service.models.served import Served
from softwood_service.service import service_of

Message = TypeVar("Message", bound=BaseModel)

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
        return json_reply({"error": reason, "live": True, "ready": False}, 503, Unavailable.headers)
    return json_reply({"live": True, "ready": True})


@model_route(router, "GET", "", api="v2", reply=schemas.ModelMetadata)
async def model_metadata(request: Request) -> Response:
    service = service_of(request)
    served = await service.find_model(request)
    entry = await service.repository.entry(served.name)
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
    served = await service_of(request).find_model(request)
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
    service = service_of(request)
    exchange: Exchange = request.scope[EXCHANGE]
    served = await service.find_model(request)
    body = await read_body(request)
    if slow_to_parse(body, served.model.schema):
        id, values, outputs = await service.work.run(_read, body, exchange, served.model)
    else:
        id, values, outputs = _read(body, exchange, served.model)
    extra = mapping.extra_numbers(outputs, served.model)
    answers, revision = await served.answer(request, values, extra)
    if extra or answers.outputs.size > FEW_NUMBERS:
        return await service.work.finish(_reply, id, values, outputs, answers, revision, served)
    return _reply(id, values, outputs, answers, revision, served)


def _read(
    body: bytes, exchange: Exchange, model: Model
) -> tuple[str | None, Floats, Sequence[mapping.Wanted]]:
    """The request's id, its rows as values, and the outputs that it wants."""
    length = len(body)
    if (given := exchange.headers.get(b"inference-header-content-length")) is not None:
        if not (given.isdigit() and len(given) < 20 and int(given) <= length):
            raise BadRequest(f"{_JSON_LENGTH} must be a number from 0 to {length}, the body's size")
        length = int(given)
    message = _validated(parse_json(body[:length], exchange.settings))
    inputs = read_inputs(message["inputs"], memoryview(body)[length:], exchange.settings)
    values = mapping.values_of(inputs, model.schema, exchange.settings)
    return message.get("id"), values, mapping.wanted_outputs(message, model)


def _reply(
    id: str | None,
    values: Floats,
    wanted: Sequence[mapping.Wanted],
    answers: Answers,
    revision: int,
    served: Served,
) -> Response:
    classes, labels = mapping.spelled(to_json(answers.classes))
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
    only_ready = (await _message(request, schemas.IndexRequest)).ready
    repository = service_of(request).repository
    await repository.wait_for_start()
    listed = []
    for name, entry in sorted(repository.entries.items()):
        for number in sorted({*entry.paths, *entry.loaded}):
            reason = entry.problem(number) or ""
            state = "UNAVAILABLE" if reason else "READY"
            if not (reason and only_ready):
                listed.append(
                    {"name": name, "version": str(number), "state": state, "reason": reason}
                )
    return json_reply(listed)


@router.post("/v2/repository/models/{name}/load", response_model=dict, openapi_extra=_ORDER)
async def load(request: Request) -> Response:
    """Load the model's newest version from the models folder, in every worker."""
    require(request, Level.ADMIN)
    parameters = (await _message(request, schemas.Order)).parameters or {}
    if any(key == "config" or key.startswith("file:") for key in parameters):
        raise BadRequest(
            "files and configuration are not accepted; put a bundle in the models folder"
        )
    entry = await service_of(request).repository.order(request.path_params["name"], wanted=True)
    if failure := entry.failures.get(newest := max(entry.paths)):
        refusal = Unavailable if failure.passing else BadRequest
        raise refusal(f"version {newest} cannot be loaded: {failure.reason}")
    return json_reply({})


@router.post("/v2/repository/models/{name}/unload", response_model=dict, openapi_extra=_ORDER)
async def unload(request: Request) -> Response:
    """Stop serving the model, in every worker, until it is loaded or the server restarts."""
    require(request, Level.ADMIN)
    await _message(request, schemas.Order)
    await service_of(request).repository.order(request.path_params["name"], wanted=False)
    return json_reply({})


async def _message(request: Request, kind: type[Message]) -> Message:
    """A repository route's body, which may be empty."""
    service = service_of(request)
    body = await read_body(request) or b"{}"

    def parse() -> Message:
        return kind.model_validate(parse_json(body, service.settings))

    return await service.work.run(parse) if len(body) > SMALL else parse()
