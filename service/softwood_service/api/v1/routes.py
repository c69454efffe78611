"""The /v1 routes that list, describe, predict and explain."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from orjson import Fragment
from starlette.requests import ClientDisconnect

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.model import TOP
from softwood.schema import Schema
from softwood_service.api.v1 import schemas
from softwood_service.errors import BadRequest
from softwood_service.http.auth import Level, may
from softwood_service.http.bodies import SMALL, is_csv, parse_json, read_body, slow_to_parse
from softwood_service.http.context import EXCHANGE
from softwood_service.http.parameters import min_revision, whole_number
from softwood_service.http.responses import FEW_NUMBERS, json_reply, to_json
from softwood_service.http.routing import ERRORS, MIN_REVISION, model_route, parameter
from softwood_service.models.repository import Entry
from softwood_service.models.served import Served, Untaught
from softwood_service.service import Service, service_of
from softwood_service.settings import Settings
from softwood_service.teaching.taught import Taught

router = APIRouter(tags=["models"], responses=ERRORS)

_EXPLAINED_BYTES = 1 << 20  # Explanations are Python objects, so only so many are held at a time.
_TARGET = parameter("target", "query", "As in the body; for CSV.", type="string")
_TOP = parameter("top", "query", "As in the body; for CSV.", type="integer", minimum=0)


@router.get("/v1/models", response_model=schemas.Models)
async def list_models(request: Request) -> Response:
    """Describe the current version of every model."""
    service = service_of(request)
    await service.repository.wait_for_start()
    models, unavailable = [], {}
    for name, entry in sorted(service.repository.entries.items()):
        if served := entry.current:
            models.append(_description(entry, served, await served.current()))
        else:
            unavailable[name] = entry.problem(max(entry.paths))
    return json_reply({"models": models, "unavailable": unavailable})


@model_route(router, "GET", "", reply=schemas.Description, parameters=[MIN_REVISION])
async def describe(request: Request) -> Response:
    """A model's columns, classes, scores and state."""
    service = service_of(request)
    served = await service.find_model(request)
    standing = await served.current(min_revision(request))
    return json_reply(_description(await service.repository.entry(served.name), served, standing))


@model_route(
    router,
    "POST",
    "/predict",
    body=schemas.PredictRequest,
    reply=schemas.Predictions,
    csv=True,
    parameters=[MIN_REVISION],
)
async def predict(request: Request) -> Response:
    """One prediction for each row, with probabilities where there are classes."""
    service = service_of(request)
    served = await service.find_model(request)
    values, _ = await read_values(request, service, served.model.schema)
    answers, revision = await served.answer(request, values)
    if answers.outputs.size > FEW_NUMBERS:
        return await service.work.finish(_predictions, answers, served.version, revision)
    return _predictions(answers, served.version, revision)


@model_route(
    router,
    "POST",
    "/explain",
    body=schemas.ExplainRequest,
    reply=schemas.Explanations,
    csv=True,
    parameters=[MIN_REVISION, _TARGET, _TOP],
)
async def explain(request: Request) -> Response:
    """For each row: a forest's attributions, paths and wavelets, or a boundary tree's walk."""
    service = service_of(request)
    served = await service.find_model(request)
    values, in_body = await read_values(request, service, served.model.schema)
    request.scope[EXCHANGE].hold(values.nbytes)
    options = {**request.query_params, **{k: v for k, v in in_body.items() if v is not None}}
    target = options.get("target")
    top = min(whole_number(options.get("top", TOP), "top"), served.latest.model.nodes)
    standing = await served.current(min_revision(request))
    follower = served.follower if may(request, Level.TEACH) and standing.revision else None
    parts: list[Fragment] = []
    size, step = 0, 1
    while len(parts) < len(values):
        if await request.is_disconnected():
            raise ClientDisconnect
        some = values[len(parts) : len(parts) + step]
        explanations = await service.work.run(standing.model.explain_values, some, target, top)
        if follower:
            await follower.browsing.run(follower.add_rows, _steps(explanations))
        texts = [to_json(each) for each in explanations]
        parts += map(Fragment, texts)
        size += (added := sum(map(len, texts)))
        # Judged by the rows so far, so that a hopeless request is refused at its start.
        service.settings.check_reply(size * len(values) // len(parts))
        request.scope[EXCHANGE].hold(added)
        step = max(1, _EXPLAINED_BYTES * len(parts) // size)
    reply = {"explanations": parts, "version": served.version, "revision": standing.revision}
    return await service.work.finish(json_reply, reply) if size > SMALL else json_reply(reply)


def _description(entry: Entry, served: Served, standing: Taught | Untaught) -> dict[str, Any]:
    return {
        **standing.model.describe(),
        **standing.report(),
        "name": served.name,
        "version": served.version,
        "revision": standing.revision,
        "versions": sorted(entry.paths),
        "errors": {str(version): each.reason for version, each in entry.failures.items()},
    }


async def read_values(
    request: Request, service: Service, schema: Schema
) -> tuple[Floats, dict[str, Any]]:
    """The body's rows as values, and the options that came with them."""
    body = await read_body(request)
    if is_csv(request):
        return await service.work.run(_from_csv, body, schema, service.settings), {}
    if slow_to_parse(body, schema):
        return await service.work.run(_from_json, body, schema, service.settings)
    return _from_json(body, schema, service.settings)


def _from_json(body: bytes, schema: Schema, settings: Settings) -> tuple[Floats, dict[str, Any]]:
    message = parse_json(body, settings)
    rows = message.get("rows") if isinstance(message, dict) else None
    if not isinstance(rows, list):
        raise BadRequest('the body must be {"rows": [row, ...]}, with a list even for one row')
    settings.check_rows(len(rows), schema.width)
    options = {"target": message.get("target"), "top": message.get("top")}
    return schema.parse(rows, settings.max_image_pixels), options


def _from_csv(body: bytes, schema: Schema, settings: Settings) -> Floats:
    # DuckDB is large, and most servers never need it.
    from softwood.files.requests import read_rows

    return read_rows(body, schema, max_rows=settings.max_rows)


def _predictions(answers: Answers, version: int, revision: int) -> Response:
    reply: dict[str, Any] = {"predictions": answers.listed()}
    if answers.classes:
        reply["classes"], reply["probabilities"] = answers.classes, answers.outputs
    if answers.unusual is not None:
        reply["unusual"] = answers.unusual
    reply["version"], reply["revision"] = version, revision
    return json_reply(reply)


def _steps(explanations: Sequence[Any]) -> list[Any]:
    """Every mention of a node in a boundary model's explanations."""
    paths = [path["steps"] for each in explanations for path in each["paths"]]
    nearest = [each["nearest"] + each["rivals"] for each in explanations]
    return [step for steps in paths + nearest for step in steps]
