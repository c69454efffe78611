"""The /v1 routes that list, describe, predict and explain."""

from typing import Any

from fastapi import APIRouter, Request, Response

from softwood.model import TOP
from softwood_service.api.v1 import schemas
from softwood_service.api.v1.reading import read_rows
from softwood_service.dataplane import Predicted
from softwood_service.http.bodies import SMALL
from softwood_service.http.context import caller_of, find_model, plane_of
from softwood_service.http.parameters import min_revision, whole_number
from softwood_service.http.responses import json_reply
from softwood_service.http.routing import ERRORS, MIN_REVISION, model_route, parameter
from softwood_service.serialization import FEW_NUMBERS

router = APIRouter(tags=["models"], responses=ERRORS)

_TARGET = parameter("target", "query", "As in the body; for CSV.", type="string")
_TOP = parameter("top", "query", "As in the body; for CSV.", type="integer", minimum=0)


@router.get("/v1/models", response_model=schemas.Models)
async def list_models(request: Request) -> Response:
    """Describe the current version of every model."""
    models, unavailable = await plane_of(request).describe_all()
    return json_reply({"models": models, "unavailable": unavailable})


@model_route(router, "GET", "", reply=schemas.Description, parameters=[MIN_REVISION])
async def describe(request: Request) -> Response:
    """A model's columns, classes, scores and state."""
    served = await find_model(request)
    return json_reply(await plane_of(request).describe(served, min_revision(request)))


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
    plane, served = plane_of(request), await find_model(request)
    rows, _ = await read_rows(request, served)
    predicted = await plane.predict(caller_of(request), served, rows, min_revision(request))
    if predicted.answers.outputs.size > FEW_NUMBERS:
        return await plane.work.finish(_predictions, predicted, served.version)
    return _predictions(predicted, served.version)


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
    plane, served = plane_of(request), await find_model(request)
    rows, options = await read_rows(request, served, "target", "top")
    target, top = options.get("target"), whole_number(options.get("top", TOP), "top")
    items, size, revision = await plane.explain(
        caller_of(request), served, rows, target, top, min_revision(request)
    )
    reply = {"explanations": items, "version": served.version, "revision": revision}
    return await plane.work.finish(json_reply, reply) if size > SMALL else json_reply(reply)


async def read_values(request: Request, *_: Any) -> tuple[Any, dict[str, Any]]:
    rows, options = await read_rows(request, await find_model(request))
    return rows.values, options


def _predictions(predicted: Predicted, version: int) -> Response:
    answers, revision, ids = predicted
    reply: dict[str, Any] = {"predictions": answers.listed()}
    if answers.classes:
        reply["classes"], reply["probabilities"] = answers.classes, answers.outputs
    if answers.unusual is not None:
        reply["unusual"] = answers.unusual
    if ids is not None:
        reply["ids"] = ids
    reply["version"], reply["revision"] = version, revision
    return json_reply(reply)
