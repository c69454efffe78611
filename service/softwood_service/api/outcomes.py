"""The /v1 routes that record outcomes, measure a model by them, and erase a reference."""

from contextlib import nullcontext
from datetime import datetime
from typing import Annotated, Any, NotRequired

import orjson
from fastapi import Response
from pydantic import BaseModel, ConfigDict, FailFast, Field, WithJsonSchema, with_config
from typing_extensions import TypedDict

from softwood.data.files.table import numbering
from softwood.errors import CellError
from softwood.references import read_references
from softwood_service.api.examples import Label, Reference, Revision, Row, Undone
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
from softwood_service.api.monitoring import TimeOptions, log_filters, on_log
from softwood_service.api.routing import Reply, Routes
from softwood_service.auth import Level
from softwood_service.dataplane import check_rows
from softwood_service.errors import BadRequest
from softwood_service.monitoring import outcomes
from softwood_service.monitoring.monitor import Monitor
from softwood_service.served import Served
from softwood_service.store import outcomes as stored
from softwood_service.store.database import time_text
from softwood_service.store.predictions import Log, Logged
from softwood_service.teaching import erasing
from softwood_service.teaching.examples import Moment, first_items, moment_of
from softwood_service.teaching.teach import shown_labels

Time = Annotated[Any, WithJsonSchema({"type": "string", "format": "date-time"})]


@with_config(ConfigDict(extra="forbid"))
class Outcome(TypedDict):
    """What happened after one prediction, which is named by its id or by its `reference`.

    A reference with several predictions needs `predicted_before`, and means the latest before then.
    """

    prediction: NotRequired[str | None]
    reference: NotRequired[Reference]
    label: Label
    predicted_before: NotRequired[Time]


@with_config(ConfigDict(extra="forbid"))
class Otherwise(TypedDict):
    """The label of every prediction before that time that still has no outcome."""

    label: Label
    predicted_before: Moment


class OutcomesRequest(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"outcomes": [{"reference": "C17", "label": "Gentoo"}]}]}
    )

    outcomes: Annotated[list[Outcome], FailFast()] = []
    otherwise: Otherwise | None = None


class RecordOptions(Options):
    predicted_before: Moment | None = Field(None, description="For outcomes that give none.")
    otherwise: str | None = Field(
        None, description="With a file: the label of all other predictions before that time."
    )


class Unmatched(Reply):
    row: int = Field(description="Its place in the request's list or file, from 0.")
    prediction: str | None
    reference: str | None
    reason: str = Field(description="It begins with `unknown` or `ambiguous`.")


class Recorded(Reply):
    recorded: int
    otherwise: int | None = Field(None, description="How many of those got that label.")
    unmatched: list[Unmatched]


class CountOptions(Options):
    after: Whole = Field(0, lt=1 << 63, description="Only those whose `number` is higher.")


class ListOptions(CountOptions):
    limit: Positive = Field(100, description="The most on a page, which may end sooner.")


class RecordedOutcome(Reply):
    id: str = Field(description="Its id as an example, in a version that is trained on it.")
    number: int = Field(description="It rises with each outcome that is recorded or changed.")
    prediction: str
    reference: str | None
    row: Row
    label: Label
    predicted_at: Time
    example: str | None = Field(description="The lesson that gave an audit row this label.")


class OutcomePage(Reply):
    outcomes: list[RecordedOutcome]
    next: int | None = Field(description="The next page's `after`; null on the last page.")


class Counts(Revision):
    outcomes: int
    last: int = Field(description="The highest number that an outcome has had.")
    examples: int = Field(description="The lessons that have not been deleted.")
    taught: int = Field(description="All lessons that were ever taught.")


class QualityOptions(TimeOptions):
    by: outcomes.Period = Field("day", description="In UTC. A week starts on Monday.")
    audit: bool = Field(False, description="Count only the audit rows that have an outcome.")
    replay: bool = Field(
        False,
        description="Score what this version, without lessons, answers for the logged rows that "
        "it was not trained on.",
    )


class Figures(Reply):
    """A classifier has the first five figures, and a regression `rmse`. Each may be null."""

    predictions: int = Field(description="Those that the log still holds.")
    labelled: int = Field(description="How many of them have an outcome.")
    accuracy: float | None = None
    auc: float | None = Field(None, description="ROC AUC; for many classes, the mean of each's.")
    log_loss: float | None = None
    calibration_error: float | None = Field(
        None, description="The mean gap between probability and frequency, in ten bins."
    )
    estimated_accuracy: float | None = Field(
        None,
        description="No measurement: what the probabilities of all the predictions imply. It "
        "holds only while the model is calibrated.",
    )
    automated: float | None = Field(None, description="With a precision: the confident share.")
    precision: float | None = Field(None, description="The accuracy of the confident predictions.")
    rmse: float | None = None
    rmse_by_target: dict[str, float] | None = Field(None, description="For several targets.")
    intervals: dict[str, list[float] | None] = Field(description="Each figure's 95% bounds.")


class PeriodFigures(Figures):
    start: Time


class QualityReport(Reply):
    periods: list[PeriodFigures] = Field(description="By when the predictions were made.")
    overall: Figures


class ErasedReference(Undone):
    predictions: int
    outcomes: int
    examples: int


class ErasedSoFar(Reply):
    references: list[int] = Field(description="Their fingerprints, as bundles hold them.")
    examples: list[str] = Field(description="The ids of deleted lessons and outcomes.")


def _seconds(times: list[Any], default: datetime | None) -> list[float | None]:
    """Each distinct time is read once."""
    read = dict.fromkeys([None, ""], default.timestamp() if default else None)
    for at, text in enumerate(times):
        if not isinstance(text, str | None) or text not in read:
            try:
                read[text] = moment_of(text).timestamp()
            except ValueError as error:
                raise CellError(at, None, f"predicted_before: {error}") from None
    return [read[text] for text in times]


def _record(request: HttpRequest, served: Served, options: RecordOptions, body: bytes) -> Response:
    model, settings, otherwise = served.latest.model, request.settings, None
    if (kind := request.body_type) in TABLES:
        # Arrow is large, and often never needed.
        from softwood.data.files.requests import read_outcomes
        from softwood_service.api.tables import read_file

        needed = {*Outcome.__annotations__, *model.target_schema.targets, model.schema.reference}
        file = body if kind == CSV else read_file(body, kind, settings, needed)
        columns, numbers = read_outcomes(file, model.schema, model.target_schema, settings.max_rows)
    else:
        content = parse_json(body, settings)
        if not isinstance(content, dict) or not content.keys() & {"outcomes", "otherwise"}:
            raise BadRequest('the body must be {"outcomes": [{"reference": …, "label": …}, …]}')
        if isinstance(content.get("outcomes"), list):
            check_rows(settings, len(content["outcomes"]))
        sent = OutcomesRequest.model_validate(content)
        content.pop("otherwise", None)
        options, otherwise = options.with_body(content, "outcomes"), sent.otherwise
        columns = {
            key: [each.get(key) for each in sent.outcomes] for key in Outcome.__annotations__
        }
        numbers = []
    if options.otherwise is not None:
        if otherwise or not options.predicted_before:
            raise BadRequest("give otherwise once, and with predicted_before")
        otherwise = Otherwise(label=options.otherwise, predicted_before=options.predicted_before)
    with numbering(numbers) if numbers else nullcontext():
        given = outcomes.Sent(
            columns["prediction"],
            read_references(columns["reference"]),
            columns["label"],
            _seconds(columns["predicted_before"], options.predicted_before),
        )
        rest = otherwise and (otherwise["label"], otherwise["predicted_before"].timestamp())
        reply = outcomes.record(request.service.monitor, served, given, rest or None)
    request.affected = reply["recorded"]
    return json_reply(reply)


routes = Routes("outcomes", Level.TEACH)


@routes.model(
    "POST",
    "/outcomes",
    body=OutcomesRequest,
    reply=Recorded,
    also_takes=TABLES,
    action="record_outcomes",
)
async def record_outcomes(request: HttpRequest, served: Served, options: RecordOptions) -> Response:
    """Record what later happened. It changes no answer, and is on the disk before the reply.

    An outcome that is sent again replaces the earlier one. A CSV, Arrow or Parquet body has the
    same keys as columns, or the model's own reference and target columns. One bad label refuses
    them all.
    """
    body = await request.body()
    await served.current()
    return await request.service.monitor.work.run(_record, request, served, options, body)


@routes.model("GET", "/outcomes", reply=OutcomePage, action="list_outcomes")
async def list_outcomes(request: HttpRequest, served: Served, options: ListOptions) -> Json:
    """Outcomes with their rows, in the order that they came. `softwood retrain` reads these."""
    model = (await served.current()).model
    shown, limit = shown_labels(model), min(options.limit, Monitor.step(served))

    def described(each: Logged) -> Json:
        return {
            "id": stored.outcome_id(each.id),
            "number": each.outcome_number,
            "prediction": each.id,
            "reference": each.reference,
            "row": each.row_for(model.schema),
            "label": shown(orjson.loads(each.answer.outcome or "")),
            "predicted_at": time_text(each.answer.logged_at),
            "example": each.outcome_example,
        }

    def page() -> Json:
        with served.store.looking() as run:
            found = Log(run, served.name, 0).outcomes(options.after, limit + 1)
        items, last = first_items(((each.outcome_number, described(each)) for each in found), limit)
        request.affected = len(items)
        return {"outcomes": items, "next": last}

    return await served.reading.run(page)


@routes.model("GET", "/outcomes/count", reply=Counts)
async def count_outcomes(request: HttpRequest, served: Served, options: CountOptions) -> Json:
    """How much there is to retrain on. Any change to that changes `last` or `revision`."""

    def counts() -> Json:
        taught, name = served.catch_up(), served.name
        lessons = {"examples": taught.examples, "taught": taught.head.taught}
        with served.store.looking() as run:
            count, last = stored.count(run, name, options.after), stored.last_number(run, name)
        return {"outcomes": count, "last": last, **lessons, "revision": taught.revision}

    return await served.reading.run(counts)


@routes.model("GET", "/quality", reply=QualityReport)
@on_log
def measure_quality(request: HttpRequest, served: Served, options: QualityOptions) -> Json:
    """How good the answers were, by their outcomes: those of all versions, or of the one named."""
    filters = log_filters(request, served, options, of_all_versions=options.replay)
    return outcomes.quality(request.service.monitor, served, filters, options.by, options.replay)


@routes.model(
    "DELETE", "/references/{reference:path}", reply=ErasedReference, action="erase_reference"
)
async def erase_reference(request: HttpRequest, served: Served, options: Options) -> Json:
    """Erase a reference's predictions, outcomes and lessons, and hide its rows in every version."""
    [reference] = read_references([request.path["reference"]])
    if reference is None:
        raise BadRequest("name the reference to erase")
    if (monitor := request.service.monitor).writer:
        await monitor.work.run(monitor.flush)
    erased = await served.writing.run(erasing.erase_reference, served, reference)
    request.affected = max(1, erased["predictions"] + erased["examples"])
    return erased


@routes.model("GET", "/erased", reply=ErasedSoFar)
async def list_erased(request: HttpRequest, served: Served, options: Options) -> Json:
    """What must not be trained on again. `softwood retrain` drops it from the original files."""
    return await served.reading.run(erasing.erased_so_far, served)
