"""The /v1 routes that list and describe models, predict, explain and find neighbours."""

from typing import Any

from fastapi import APIRouter, Request, Response

from softwood.model import TOP
from softwood_service.api.v1 import schemas
from softwood_service.api.v1.reading import read_rows
from softwood_service.dataplane import DataPlane, Predicted, Reported
from softwood_service.errors import BadRequest
from softwood_service.http.context import caller_of, find_model, plane_of
from softwood_service.http.parameters import min_revision, switch, whole_number
from softwood_service.http.responses import json_reply
from softwood_service.http.routing import ERRORS, MIN_REVISION, model_route, parameter
from softwood_service.rows import Rows
from softwood_service.serialization import FEW_NUMBERS, SMALL

router = APIRouter(tags=["models"], responses=ERRORS)

_FOR_CSV = "As in the body; for CSV."
_TARGET = parameter("target", "query", _FOR_CSV, type="string")
_TOP = parameter("top", "query", _FOR_CSV, type="integer", minimum=0)
_CHANGE = parameter("change", "query", _FOR_CSV, type="array", items={"type": "string"})
_K = parameter("k", "query", _FOR_CSV, type="integer", minimum=1)
_BREADTH = parameter("breadth", "query", _FOR_CSV, type="integer", minimum=1)
_LOG = parameter("log", "query", "False keeps these rows out of the log.", type="boolean")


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
    parameters=[MIN_REVISION, _LOG],
)
async def predict(request: Request) -> Response:
    """One prediction for each row, with probabilities where there are classes."""
    plane, served = plane_of(request), await find_model(request)
    rows, _ = await read_rows(request, served)
    revision, logged = min_revision(request), switch(request, "log", True)
    predicted = await plane.predict(caller_of(request), served, rows, revision, observed=logged)
    if predicted.answers.outputs.size > FEW_NUMBERS:
        return await plane.work.finish(_predictions, predicted, rows, served.version)
    return _predictions(predicted, rows, served.version)


@model_route(
    router,
    "POST",
    "/explain",
    body=schemas.ExplainRequest,
    reply=schemas.Explanations,
    csv=True,
    parameters=[MIN_REVISION, _TARGET, _TOP, _CHANGE],
)
async def explain(request: Request) -> Response:
    """For each row: a forest's attributions, paths and wavelets, or a boundary tree's walk."""
    plane, served = plane_of(request), await find_model(request)
    rows, options = await read_rows(request, served, "target", "top", "change")
    target, top = options.get("target"), whole_number(options.get("top", TOP), "top")
    change = _columns(request, options.get("change", []))
    reported = await plane.explain(
        caller_of(request), served, rows, target, top, change, min_revision(request)
    )
    return await _reply(plane, "explanations", reported, rows, served.version)


@model_route(
    router,
    "POST",
    "/neighbours",
    body=schemas.NeighboursRequest,
    reply=schemas.Neighbours,
    csv=True,
    parameters=[MIN_REVISION, _K, _BREADTH],
)
async def neighbours(request: Request) -> Response:
    """For each row, the nearest examples that a boundary model stores, nearest first."""
    plane, served = plane_of(request), await find_model(request)
    rows, options = await read_rows(request, served, "k", "breadth")
    k = whole_number(options.get("k", schemas.NEIGHBOURS), "k", least=1)
    breadth = whole_number(options.get("breadth", schemas.BREADTH), "breadth", least=1)
    reported = await plane.neighbours(
        caller_of(request), served, rows, k, breadth, min_revision(request)
    )
    return await _reply(plane, "neighbours", reported, rows, served.version)


def _columns(request: Request, change: Any) -> list[str]:
    if change == request.query_params.get("change"):
        return request.query_params.getlist("change")
    if not (isinstance(change, list) and all(isinstance(each, str) for each in change)):
        raise BadRequest('change must be a list of column names, such as ["amount"]')
    return list(dict.fromkeys(change))


async def _reply(
    plane: DataPlane, key: str, reported: Reported, rows: Rows, version: int
) -> Response:
    reply = {key: reported.items, "version": version, "revision": reported.revision}
    if rows.warnings:
        reply["warnings"] = rows.warnings
    return (
        await plane.work.finish(json_reply, reply) if reported.size > SMALL else json_reply(reply)
    )


def _predictions(predicted: Predicted, rows: Rows, version: int) -> Response:
    answers, ids = predicted.answers, predicted.ids
    reply: dict[str, Any] = {"predictions": answers.listed()}
    if answers.classes:
        reply["classes"], reply["probabilities"] = answers.classes, answers.outputs
    if answers.unusual is not None:
        reply["unusual"] = answers.unusual
    if answers.intervals is not None:
        reply["intervals"] = answers.intervals
    if ids is not None:
        reply["ids"] = ids
    if rows.warnings:
        reply["warnings"] = rows.warnings
    reply["version"], reply["revision"] = version, predicted.revision
    return json_reply(reply)
