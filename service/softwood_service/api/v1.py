"""The /v1 routes that list and describe models, predict, explain and find neighbours."""

from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, FailFast, Field

from softwood.bundle import Kind
from softwood.explain.boundary import BoundaryExplanation, Neighbour
from softwood.explain.schemas import ForestExplanation
from softwood.labels import Label, Task
from softwood.model import TOP
from softwood.schema import Schema
from softwood_service.api.http import (
    caller_of,
    find_model,
    is_csv,
    json_reply,
    parse_json,
    plane_of,
    read_body,
)
from softwood_service.api.routing import (
    ERRORS,
    Options,
    Positive,
    Reply,
    Whole,
    model_route,
    refuse_body,
)
from softwood_service.dataplane import DataPlane, Predicted, Reported
from softwood_service.errors import BadRequest
from softwood_service.rows import FEW_NUMBERS, SMALL, Rows
from softwood_service.served import Served
from softwood_service.settings import Settings

Row = dict[str, Label | None] | list[Any] | str
Prediction = Label | list[float]
Given = TypeVar("Given", bound=Options)
PENGUIN: dict[str, Any] = {
    "island": "Biscoe",
    "bill_length_mm": 46.1,
    "bill_depth_mm": 13.2,
    "flipper_length_mm": 211,
    "body_mass_g": 4500,
    "sex": "female",
    "year": 2007,
}
_PREDICTED: dict[str, Any] = {
    "predictions": ["Gentoo"],
    "classes": ["Adelie", "Chinstrap", "Gentoo"],
    "probabilities": [[0.01, 0.01, 0.98]],
    "version": 1,
    "revision": 0,
}


class Column(Reply):
    name: str
    type: str = Field(description="number, flag, category, date, duration, text or photo.")
    typical: Label | None = Field(description="The median, or the commonest category.")
    categories: list[str | bool] | None = None
    low: Label | None = None
    high: Label | None = None


class Description(Reply):
    name: str
    version: int
    kind: Kind
    task: Task
    columns: list[Column] = Field(description="In the order of an array row; none for images.")
    image: dict[str, Any] | None = Field(description="An image model's size and pixel range.")
    targets: list[str]
    classes: list[Label] | None
    nodes: int = Field(description="All nodes of all trees.")
    revision: int = Field(description="The number of batches taught and of deletes.")
    digest: str = Field(
        description="A hash of the model as it now stands, which replicas agree on. For a caller "
        "who may not list examples, it covers the lessons' ids in place of their rows."
    )
    scores: dict[str, float | None] = Field(description="Measured on validation rows.")
    examples: int | None = Field(None, description="Boundary models: taught and not deleted.")
    unfit: int | None = Field(None, description="Of those, how many this version cannot read.")
    running_accuracy: float | None = Field(None, description="On examples, before learning them.")
    recent_accuracy: float | None = None
    running_rmse: float | list[float] | None = None
    recent_rmse: float | list[float] | None = None
    versions: list[int] = Field(description="The versions in the models folder.")
    staged: list[int] = Field(description="Those that answer only when named, until promoted.")
    serving: int | None = Field(description="The version that answers when none is named.")
    log_days: float | None = Field(description="How long predictions are logged for, if at all.")
    errors: dict[str, str] = Field(description="Why a version failed to load, by version.")


class Models(Reply):
    models: list[Description]
    unavailable: dict[str, str] = Field(description="Why each other model cannot answer.")


class RowsBody(BaseModel):
    rows: list[Row] = Field(
        description="Objects keyed by column, or arrays ordered as `columns`; null is missing. "
        "For a model of pictures, base64 PNG or JPEG files, or arrays of pixels. "
        "Extra keys in a row are ignored."
    )


class PredictOptions(Options):
    log: bool = Field(True, description="False keeps these rows out of the prediction log.")


class PredictRequest(PredictOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN]}]})


class Strange(Reply):
    row: int = Field(description="Counted from 0.")
    column: str | None
    message: str


class Answered(Reply):
    version: int
    revision: int
    warnings: list[Strange] | None = Field(
        None, description="Unseen categories, and values far outside the training range."
    )


class Predictions(Answered):
    model_config = ConfigDict(json_schema_extra={"examples": [_PREDICTED]})

    predictions: list[Prediction]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = Field(None, description="Rows by classes.")
    unusual: list[float] | None = Field(
        None, description="Boundary models: nearest distance, as a percentile of validation's."
    )
    intervals: list[list[float]] | list[list[list[float]]] | None = Field(
        None, description="Forests trained with --interval: [low, high] for each row and target."
    )
    ids: list[str] | None = Field(None, description="With --log-predictions: one for each row.")


class ExplainOptions(Options):
    target: Label | None = Field(None, description="The class or regression target to explain.")
    top: Whole = Field(TOP, description="How many paths, wavelets or nearest nodes to give.")
    change: Annotated[list[str], FailFast()] = Field(
        [], description="Columns that a counterfactual may change. In a query, repeat it for each."
    )


class ExplainRequest(ExplainOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN], "top": 2}]})


class Explanations(Answered):
    model_config = ConfigDict(use_attribute_docstrings=True)

    explanations: list[ForestExplanation | BoundaryExplanation]


class NeighboursOptions(Options):
    k: Positive = Field(5, description="How many examples to give for each row.")
    breadth: Positive = Field(1000, description="A wider search is slower, and misses fewer.")


class NeighboursRequest(NeighboursOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [[0.5, 0.25]], "k": 3}]})


class Neighbours(Answered):
    model_config = ConfigDict(use_attribute_docstrings=True)

    neighbours: list[list[Neighbour]]


router = APIRouter(tags=["models"], responses=ERRORS)


@router.get("/v1/models", response_model=Models)
async def list_models(request: Request) -> Response:
    """Describe the current version of every model."""
    await refuse_body(request)
    Options.from_query(request)
    models, unavailable = await plane_of(request).describe_all(caller_of(request))
    return json_reply({"models": models, "unavailable": unavailable})


@model_route(router, "GET", "", reply=Description)
async def describe(request: Request, options: Options) -> Response:
    """A model's columns, classes, scores and state."""
    served = await find_model(request)
    described = await plane_of(request).describe(caller_of(request), served, options.min_revision)
    return json_reply(described)


@model_route(router, "POST", "/predict", body=PredictRequest, reply=Predictions, csv=True)
async def predict(request: Request, options: PredictOptions) -> Response:
    """One prediction for each row, with probabilities where there are classes."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    rows, options = await read_rows(request, served, options)
    predicted = await plane.predict(
        caller, served, rows, options.min_revision, observed=options.log
    )
    if predicted.answers.outputs.size > FEW_NUMBERS:
        return await plane.work.finish(_predictions, predicted, rows, served.version)
    return _predictions(predicted, rows, served.version)


@model_route(router, "POST", "/explain", body=ExplainRequest, reply=Explanations, csv=True)
async def explain(request: Request, options: ExplainOptions) -> Response:
    """For each row: a forest's attributions, paths and wavelets, or a boundary tree's walk."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    rows, options = await read_rows(request, served, options)
    change = list(dict.fromkeys(options.change))
    reported = await plane.explain(
        caller, served, rows, options.target, options.top, change, options.min_revision
    )
    return await _reply(plane, "explanations", reported, rows, served.version)


@model_route(router, "POST", "/neighbours", body=NeighboursRequest, reply=Neighbours, csv=True)
async def neighbours(request: Request, options: NeighboursOptions) -> Response:
    """For each row, the nearest examples that a boundary model stores, nearest first."""
    plane, caller, served = plane_of(request), caller_of(request), await find_model(request)
    rows, options = await read_rows(request, served, options)
    reported = await plane.neighbours(
        caller, served, rows, options.k, options.breadth, options.min_revision
    )
    return await _reply(plane, "neighbours", reported, rows, served.version)


async def read_rows(request: Request, served: Served, options: Given) -> tuple[Rows, Given]:
    """The rows of a JSON or CSV body, and the query's `options` joined with those of the body."""
    plane, body = plane_of(request), await read_body(request)
    if csv := is_csv(request):
        decode = partial(_from_csv, body, options, served.bundled.schema, plane.settings)
    else:
        decode = partial(_from_json, body, options, plane.settings)
    return await plane.read(caller_of(request), served, decode, len(body), slow=csv)


def _from_json(body: bytes, options: Given, settings: Settings) -> tuple[Any, Given]:
    message = parse_json(body, settings)
    rows = message.get("rows") if isinstance(message, dict) else None
    if not isinstance(rows, list):
        raise BadRequest('the body must be {"rows": [row, ...]}, with a list even for one row')
    return rows, options.with_body(message, "rows")


def _from_csv(body: bytes, options: Given, schema: Schema, settings: Settings) -> tuple[Any, Given]:
    # The file reader is large, and most servers never need it.
    from softwood.data.files import requests

    cells = partial(requests.read_cells, body, schema, settings.max_rows)
    if schema.encoded:
        return cells(), options
    values = requests.read_rows(body, schema, settings.max_rows)
    return Rows(values, cells, len(body), schema.warnings(values)), options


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
