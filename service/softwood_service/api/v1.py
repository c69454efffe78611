"""The /v1 routes that list and describe models, predict, explain and find neighbours."""

from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Response
from pydantic import BaseModel, ConfigDict, FailFast, Field

from softwood.bundle import Kind
from softwood.explain.boundary import BoundaryExplanation, Neighbour
from softwood.explain.examples import Comparable
from softwood.explain.forest import ForestExplanation
from softwood.labels import Label, Task
from softwood.model import TOP
from softwood.schema import Schema
from softwood.sending import JSON
from softwood_service.api.http import (
    CSV,
    TABLES,
    HttpRequest,
    Json,
    Options,
    Positive,
    Whole,
    json_reply,
    parse_json,
)
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v2.tensors import booster_scores
from softwood_service.dataplane import DataPlane, Predicted, Reported, check_rows
from softwood_service.errors import BadRequest
from softwood_service.rows import SMALL, Rows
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
    categories: list[str | bool] | None = Field(None, description="Those seen in training.")
    ordered: bool | None = Field(None, description="True if `categories` go from low to high.")
    low: Label | None = Field(None, description="The low end of the training range.")
    high: Label | None = Field(None, description="The high end of the training range.")


class Description(Reply):
    name: str
    version: int
    ready: bool = Field(description="Always true, for clients of KServe's first protocol.")
    kind: Kind
    task: Task
    columns: list[Column] = Field(description="In the order of an array row; none for images.")
    image: dict[str, Any] | None = Field(description="An image model's size and pixel range.")
    reference: str | None = Field(description="The column that names the rows, if it has one.")
    targets: list[str]
    classes: list[Label] | None = Field(description="Null for regression.")
    positive: Label | None = Field(description="Of two classes, the one that `threshold` is for.")
    threshold: float | None = Field(description="The probability from which it is the answer.")
    precision: float | None = Field(description="The share of `confident` answers that are right.")
    public_examples: bool = Field(description="Whether a read key may see its training rows.")
    settings: dict[str, Any] = Field(description="Those that it was trained with.")
    nodes: int = Field(description="All nodes of all trees.")
    revision: int = Field(description="The number of batches taught and of deletes.")
    digest: str = Field(
        description="A hash of the model as it now stands, which replicas agree on. For a caller "
        "who may not list examples, it covers the lessons' ids in place of their rows."
    )
    scores: dict[str, float | None] = Field(description="Measured on validation rows.")
    examples: int | None = Field(None, description="How many are taught and not deleted.")
    unfit: int | None = Field(None, description="Of those, how many this version cannot read.")
    absorbed: int = Field(description="Of those, how many retraining has taken in: none votes.")
    retraining: dict[str, Any] | None = Field(
        description="The round that wrote this version: `at`, the version it was judged `against`, "
        "whether it was `promoted`, and the `reason`; its `rows`, `outcomes`, `lessons` and "
        "`half_life`; and on the `held_out` rows, the `measure` `before` and `after`, with the "
        "95% `interval` of the change."
    )
    running_accuracy: float | None = Field(
        None, description="On all examples, before each was learned."
    )
    recent_accuracy: float | None = Field(None, description="The same, on the latest 1,000.")
    running_rmse: float | list[float] | None = Field(None, description="For regression.")
    recent_rmse: float | list[float] | None = Field(None, description="On the latest 1,000.")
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
    probabilities: bool = Field(True, description="False leaves them out of the reply.")
    unusual: bool = Field(False, description="True asks a forest without a precision for it.")
    references: list[Any] = Field(
        [],
        description="Your own id for what each row is about, such as a customer number. The rows "
        "are then logged before they are answered.",
    )


class PredictRequest(PredictOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN]}]})


class InstancesBody(BaseModel):
    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"instances": [PENGUIN]}]}
    )

    instances: list[Row] = Field(
        description="Rows, as `predict` takes them. An object of lists is several rows, and "
        '`{"b64": ...}` is a picture file. The key may also be `inputs`.'
    )


class Instances(InstancesBody, PredictOptions):
    pass


class RowWarning(Reply):
    row: int = Field(description="Its place in the request's list, from 0.")
    column: str | None
    message: str


class Answered(Reply):
    version: int
    revision: int
    warnings: list[RowWarning] | None = Field(
        None,
        description="Up to 100, of unseen categories, unusual gaps and values far out of range.",
    )


class Predictions(Answered):
    model_config = ConfigDict(json_schema_extra={"examples": [_PREDICTED]})

    predictions: list[Prediction]
    classes: list[Label] | None = Field(None, description="The columns of `probabilities`.")
    probabilities: list[list[float]] | None = Field(None, description="Rows by classes.")
    unusual: list[float] | None = Field(
        None, description="From 0 to 100: the share of ordinary rows that lie nearer to an example."
    )
    confident: list[bool] | None = Field(
        None, description="With a precision: of the true ones, at least that share are right."
    )
    intervals: list[list[float]] | list[list[list[float]]] | None = Field(
        None, description="Forests trained with --interval: [low, high] for each row and target."
    )
    ids: list[str] | None = Field(None, description="With --log-predictions: one for each row.")
    logged: bool | None = Field(
        None,
        description="With references, or for a batch that met a full queue: whether it is logged.",
    )


class InstancePredictions(Reply):
    predictions: list[Prediction]
    ids: list[str] | None = Field(None, description="With --log-predictions: one for each row.")
    logged: bool | None = None
    warnings: list[RowWarning] | None = None


class ExplainOptions(Options):
    target: Label | None = Field(None, description="The class or regression target to explain.")
    top: Whole = Field(TOP, description="How many paths, wavelets or nearest nodes to give.")
    change: Annotated[list[str], FailFast()] = Field(
        [],
        description="Columns that a counterfactual may change: COL, COL:+, COL:- or COL:LOW..HIGH. "
        "In a query, repeat it for each.",
    )
    goal: float | None = Field(None, description="Regression: the value that `change` is to reach.")


class ExplainRequest(ExplainOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN], "top": 2}]})


class Explanations(Answered):
    explanations: list[ForestExplanation | BoundaryExplanation]


class InstancesToExplain(InstancesBody, ExplainOptions):
    pass


class InstanceExplanations(Explanations):
    predictions: list[Prediction]


class NeighboursOptions(Options):
    k: Positive = Field(5, description="How many examples to give for each row.")
    breadth: Positive = Field(1000, description="Boundary models: a wider search misses fewer.")


class NeighboursRequest(NeighboursOptions, RowsBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [[0.5, 0.25]], "k": 3}]})


class Neighbours(Answered):
    neighbours: list[list[Neighbour | Comparable]]


routes = Routes("models")


@routes.plain("GET", "/v1/models", reply=Models)
async def list_models(request: HttpRequest) -> Json:
    """Describe the current version of every model."""
    models, unavailable = [], {}
    for name, versions in (await request.plane.models(request)).items():
        if versions.current:
            models.append(await request.plane.describe(request, versions.current))
        else:
            unavailable[name] = versions.problem(max(versions.paths))
    return {"models": models, "unavailable": unavailable}


@routes.model("GET", "", reply=Description)
async def describe(request: HttpRequest, served: Served, options: Options) -> Json:
    """A model's columns, classes, scores and state."""
    return await request.plane.describe(request, served, options.min_revision)


@routes.model(
    "POST", "/predict", body=PredictRequest, reply=Predictions, also_takes=TABLES, also_gives=TABLES
)
async def predict(request: HttpRequest, served: Served, options: PredictOptions) -> Response:
    """One prediction for each row, with probabilities where there are classes.

    By `Accept`, the reply is CSV, an Arrow stream or Parquet, with the columns that `softwood
    predict` writes, and `id` for logged rows.
    """
    rows, options = await read_rows(request, served, options)
    predicted = await _predicted(request, served, rows, options)
    plane, probabilities = request.plane, options.probabilities
    if (kind := request.reply_type) != JSON:
        from softwood_service.api import tables

        return await plane.work.finish(tables.reply, kind, predicted, rows, served, probabilities)

    def reply() -> Response:
        content = predictions_content(predicted, rows, served.version)
        if not probabilities:
            content.pop("probabilities", None)
        return json_reply(content)

    return await plane.work.finish(reply) if predicted.is_large else reply()


@routes.model("POST", ":predict", body=Instances, reply=InstancePredictions)
async def predict_instances(
    request: HttpRequest, served: Served, options: PredictOptions
) -> Response:
    """KServe's first protocol. `--default-output` can make it give probabilities or scores."""
    plane = request.plane
    rows, options = await _read_instances(request, served, options)
    predicted = await _predicted(request, served, rows, options)

    def reply() -> Response:
        content = predictions_content(predicted, rows, served.version)
        if plane.settings.default_output in ("predict_proba", "probabilities"):
            content["predictions"] = content.get("probabilities", content["predictions"])
        elif plane.settings.default_output == "scores":
            scores = booster_scores(served, predicted.answers)
            content["predictions"] = scores[:, 0] if scores.shape[1] == 1 else scores
        return json_reply(
            {key: content[key] for key in InstancePredictions.model_fields if key in content}
        )

    return await plane.work.finish(reply) if predicted.is_large else reply()


async def _predicted(
    request: HttpRequest, served: Served, rows: Rows, options: PredictOptions
) -> Predicted:
    plane = request.plane
    if "references" in options.model_fields_set:
        if not options.log:
            raise BadRequest("references are kept in the log, so log cannot be false")
        plane.name_rows(rows, options.references)
    predicted = await plane.predict(
        request, served, rows, options.min_revision, observed=options.log
    )
    if options.unusual:
        await plane.add_unusual(served, rows, predicted.answers)
    return predicted


@routes.model("POST", "/explain", body=ExplainRequest, reply=Explanations, also_takes=TABLES)
async def explain(request: HttpRequest, served: Served, options: ExplainOptions) -> Response:
    """For each row: a forest's attributions, paths and wavelets, or a boundary tree's walk."""
    return await _explained(request, served, *await read_rows(request, served, options))


@routes.model("POST", ":explain", body=InstancesToExplain, reply=InstanceExplanations)
async def explain_instances(
    request: HttpRequest, served: Served, options: ExplainOptions
) -> Response:
    """KServe's first protocol: the explanations of `explain`, beside the predictions."""
    rows, options = await _read_instances(request, served, options)
    found = await request.plane.predict(request, served, rows, options.min_revision, observed=False)
    return await _explained(request, served, rows, options, predictions=found.answers.listed())


async def _explained(
    request: HttpRequest, served: Served, rows: Rows, options: ExplainOptions, **others: Any
) -> Response:
    change = list(dict.fromkeys(options.change))
    asked = options.target, options.top, change, options.goal, options.min_revision
    reported = await request.plane.explain(request, served, rows, *asked)
    return await _reply(request.plane, "explanations", reported, rows, served.version, **others)


@routes.model("POST", "/neighbours", body=NeighboursRequest, reply=Neighbours, also_takes=TABLES)
async def neighbours(request: HttpRequest, served: Served, options: NeighboursOptions) -> Response:
    """For each row, the nearest stored examples, or a forest's comparable training rows."""
    plane = request.plane
    rows, options = await read_rows(request, served, options)
    reported = await plane.neighbours(
        request, served, rows, options.k, options.breadth, options.min_revision
    )
    return await _reply(plane, "neighbours", reported, rows, served.version)


async def read_rows(request: HttpRequest, served: Served, options: Given) -> tuple[Rows, Given]:
    """The rows of a body, and the query's `options` joined with those of the body."""
    return await rows_in(await request.body(), request, served, options)


async def rows_in(
    body: bytes, request: HttpRequest, served: Served, options: Given
) -> tuple[Rows, Given]:
    plane, kind = request.plane, request.body_type
    if kind == JSON:
        decode = partial(_from_json, body, options, plane.settings)
    elif kind == CSV:
        decode = partial(_from_csv, body, options, served.bundled.schema, plane.settings)
    else:
        decode = partial(_from_arrow, body, kind, options, served.bundled.schema, plane.settings)
    return await plane.read(request, served, decode, len(body), slow=kind != JSON)


def _from_json(body: bytes, options: Given, settings: Settings) -> tuple[Any, Given]:
    message = parse_json(body, settings)
    rows = message.get("rows") if isinstance(message, dict) else None
    if not isinstance(rows, list):
        raise BadRequest('the body must be {"rows": [row, ...]}, with a list even for one row')
    return rows, options.with_body(message, "rows")


async def _read_instances(
    request: HttpRequest, served: Served, options: Given
) -> tuple[Rows, Given]:
    body = await request.body()
    decode = partial(_from_instances, body, options, request.settings)
    return await request.plane.read(request, served, decode, len(body))


def _from_instances(body: bytes, options: Given, settings: Settings) -> tuple[list[Any], Given]:
    message = parse_json(body, settings)
    given = message.get("instances", message.get("inputs")) if isinstance(message, dict) else None
    if not isinstance(given, list):
        raise BadRequest('the body must be {"instances": [row, ...]}, with a list even for one row')
    check_rows(settings, len(given))
    rows = [row for instance in given for row in _rows_of_instance(instance, settings)]
    # As KServe does, this passes over the keys that it does not know.
    known = {key: message[key] for key in type(options).model_fields.keys() & message.keys()}
    return rows, options.with_body({"instances": given, **known}, "instances")


def _rows_of_instance(instance: Any, settings: Settings) -> list[Any]:
    """KServe's runtimes make a data frame of an object, so it may be `DataFrame.to_dict()`."""
    if not isinstance(instance, dict):
        return [instance]
    if list(instance) == ["b64"]:
        return [instance["b64"]]
    kinds, columns = set(map(type, instance.values())), list(instance.values())
    if kinds not in ({list}, {dict}):
        return [instance]
    check_rows(settings, len(columns[0]))
    keys = [list(each) if kinds == {dict} else range(len(each)) for each in columns]
    if any(each != keys[0] for each in keys):
        raise BadRequest("the columns of an instance have different rows")
    return [{name: column[key] for name, column in instance.items()} for key in keys[0]]


def _from_csv(body: bytes, options: Given, schema: Schema, settings: Settings) -> tuple[Any, Given]:
    # The file reader is large, and most servers never need it.
    from softwood.data.files import requests

    if schema.encoded or settings.log_predictions:  # The rows are then needed as they were sent.
        return requests.read_cells(body, schema, settings.max_rows), options
    values = requests.read_rows(body, schema, settings.max_rows)
    return Rows(values, warnings=schema.warnings(values)), options


def _from_arrow(
    body: bytes, kind: str, options: Given, schema: Schema, settings: Settings
) -> tuple[Any, Given]:
    from softwood_service.api import tables

    rows, given = tables.read_rows(body, kind, schema, settings)
    return rows, options.with_body({**given, "rows": rows}, "rows")


async def _reply(
    plane: DataPlane, key: str, reported: Reported, rows: Rows, version: int, **others: Any
) -> Response:
    reply = {**others, key: reported.items, "version": version, "revision": reported.revision}
    if rows.warnings:
        reply["warnings"] = rows.warnings
    if reported.size > SMALL:
        return await plane.work.finish(json_reply, reply)
    return json_reply(reply)


def predictions_content(predicted: Predicted, rows: Rows, version: int) -> Json:
    answers = predicted.answers
    reply: dict[str, Any] = {"predictions": answers.listed()}
    if answers.classes:
        reply["classes"], reply["probabilities"] = answers.classes, answers.outputs
    for key in ("unusual", "confident", "intervals"):
        if (array := getattr(answers, key)) is not None:
            reply[key] = array
    if predicted.id_prefix:
        reply["ids"] = predicted.ids()
    if predicted.logged is not None:
        reply["logged"] = predicted.logged
    if rows.warnings:
        reply["warnings"] = rows.warnings
    reply["version"], reply["revision"] = version, predicted.revision
    return reply
