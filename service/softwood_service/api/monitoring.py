"""The /v1 routes of the prediction log: its rows, the review queue, drift and live accuracy."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from softwood.data.cells import text_of
from softwood.labels import Label
from softwood.model import TOP
from softwood_service.api.examples import download
from softwood_service.api.http import HttpRequest, Json, Options, Positive, Whole, json_reply
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import Prediction
from softwood_service.auth import Level
from softwood_service.monitoring import predictions
from softwood_service.monitoring.monitor import DRIFT_ROWS, MOST_ROWS, unknown_prediction
from softwood_service.served import Served
from softwood_service.store.outcomes import HOLD_SECONDS
from softwood_service.store.predictions import Filters, bundle_of
from softwood_service.teaching import erasing
from softwood_service.teaching.examples import Moment, first_items

_MOST_REVIEWED = 1000


class ReviewOptions(Options):
    limit: Positive = Field(20, description=f"How many to give; at most {_MOST_REVIEWED:,}.")
    reviewer: str | None = Field(
        None,
        min_length=1,
        description=f"Hold the items for this name for {HOLD_SECONDS} seconds, and leave out "
        "those that others hold. Those that it holds already come first, and are renewed.",
    )


class DriftOptions(Options):
    limit: Positive = Field(DRIFT_ROWS, description=f"Of the latest rows; at most {MOST_ROWS:,}.")


class TimeOptions(Options, use_attribute_docstrings=True):
    since: Moment | None = None
    """Only predictions made from then on: 2026-01-31 or 2026-01-31T09:30:00Z."""
    until: Moment | None = None
    """Only those made before then. With no offset, a time is in UTC."""


class FilterOptions(TimeOptions):
    reference: str | None = Field(None, min_length=1, description="Only those of this reference.")
    labelled: bool | None = None
    """Only those with an outcome or a lesson, or only the others."""


class ListOptions(FilterOptions):
    after: Whole | None = Field(None, lt=1 << 63, description="The previous page's `next`.")
    limit: Positive = Field(100, description="The most on a page, which also ends past 32 MB.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")


class ExplanationOptions(Options):
    target: Label | None = Field(None, description="The class or regression target to explain.")
    top: Whole = Field(TOP, description="How many paths, wavelets or nearest nodes to give.")


class _Row(Reply):
    id: str
    reference: str | None
    row: Any = Field(description="As it was sent.")
    logged_at: str = Field(json_schema_extra={"format": "date-time"})
    prediction: Prediction
    probability: float | None = Field(description="Of the prediction; null for regression.")


class LoggedPrediction(_Row):
    version: int = Field(description="Its number at the time, which may have been used again.")
    bundle: str = Field(description="The start of the checksum of the bundle that answered.")
    revision: int | None = Field(description="The model's at the time; null if 0.1.0 logged it.")
    outcome: Prediction | None
    audit: bool = Field(description="Whether it is in the random sample, of one row in twenty.")
    dismissed: bool
    labelled: bool = Field(description="Whether it has an outcome, or gave a lesson.")


class Voter(Reply):
    id: str


class OldExplanation(Reply):
    """It has the keys that `explain` gives for one row, and these."""

    id: str
    logged_at: str = Field(json_schema_extra={"format": "date-time"})
    prediction: Prediction = Field(description="As it was answered.")
    lessons: list[Voter] = Field(description="Up to eight that voted then, deleted since or not.")
    version: int
    revision: int | None


class PredictionPage(Reply):
    predictions: list[LoggedPrediction]
    next: int | None = Field(description="The next page's `after`; null on the last page.")


class Alternative(Reply):
    label: Label
    probability: float


class ReviewItem(_Row):
    """`prediction` and `probability` are the model's now, with all that it has been taught."""

    logged: Prediction = Field(description="What was answered at the time.")
    reason: str = Field(description="Why it is in the queue: a sentence, or `audit`.")
    alternatives: list[Alternative] = Field(description="Up to nine likeliest classes, best first.")
    copies: int = Field(description="How many logged rows are this very row.")


class Review(Reply):
    predictions: list[ReviewItem]
    waiting: int = Field(description="Distinct rows that are neither labelled nor dismissed.")
    version: int
    revision: int


class Dismissal(Reply):
    id: str
    dismissed: bool


class Erasure(Reply):
    id: str
    erased: bool


class Moved(Reply):
    distance: float | None = Field(description="Jensen-Shannon, 0 to 1; null with no rows.")
    drifted: bool


class DriftReport(Reply):
    rows: int = Field(description="How many logged rows were measured.")
    columns: dict[str, Moved]
    predictions: Moved
    version: int


class LiveScore(Reply):
    labelled: int = Field(description="The number of outcomes that the score is over.")
    accuracy: float | None = None
    rmse: float | list[float] | None = None
    version: int


def log_filters(
    request: HttpRequest, served: Served, options: TimeOptions, of_all_versions: bool = False
) -> Filters:
    """An address with a version means the predictions of that version's bundle."""
    given = options.model_dump(include={"reference", "labelled", "audit"})
    if given.get("reference") is not None:
        given["reference"] = text_of(given["reference"])
    since, until = (each.timestamp() if each else None for each in (options.since, options.until))
    pinned = "version" in request.path and not of_all_versions
    bundle = bundle_of(served.bundled) if pinned else None
    return Filters(since=since, until=until, bundle=bundle, **given)


def on_log(route: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Run a route that blocks in one of the log's threads, once what was answered is logged."""

    @wraps(route)
    async def in_thread(request: HttpRequest, served: Served, options: Options) -> Any:
        def respond() -> Any:
            request.service.monitor.flush()
            return route(request, served, options)

        await served.current()
        return await request.service.monitor.work.run(respond)

    return in_thread


routes = Routes("prediction log", Level.TEACH)


@routes.model("GET", "/review", reply=Review, action="review")
@on_log
def review(request: HttpRequest, served: Served, options: ReviewOptions) -> Response:
    """Logged predictions that have no label yet, those most worth labelling first."""
    taught, limit = served.latest, min(options.limit, _MOST_REVIEWED)
    queue = request.service.monitor.review(served, taught.model, limit, options.reviewer)
    request.affected = len(queue["predictions"])
    reply = json_reply({**queue, "version": served.version, "revision": taught.revision})
    request.plane.check_reply(len(reply.body))
    return reply


@routes.model("DELETE", "/review/{id}", reply=Dismissal, action="dismiss")
@on_log
def dismiss(request: HttpRequest, served: Served, options: Options) -> Json:
    """Take a prediction, and every copy of its row, out of the queue without labelling it."""
    return request.service.monitor.dismiss(served.name, request.path["id"], True)


@routes.model("PUT", "/review/{id}", reply=Dismissal, action="requeue")
@on_log
def undo_dismissal(request: HttpRequest, served: Served, options: Options) -> Json:
    """Put a dismissed prediction back into the queue."""
    return request.service.monitor.dismiss(served.name, request.path["id"], False)


@routes.model("GET", "/predictions", reply=PredictionPage, action="list_predictions")
@on_log
def list_predictions(request: HttpRequest, served: Served, options: ListOptions) -> Json:
    """Logged predictions with their outcomes: those of all versions, or of the one named."""
    filters = log_filters(request, served, options)
    limit, newest = min(options.limit, request.settings.max_rows), options.order == "newest"
    pages = request.service.monitor.pages(served, filters, options.after, newest, limit + 1)
    describe = predictions.describer(served.latest.model)
    items, last = first_items(((e.answer.position, describe(e)) for p in pages for e in p), limit)
    request.affected = len(items)
    return {"predictions": items, "next": last}


@routes.model("GET", "/predictions/export", also_gives=("text/csv",), action="export_predictions")
@on_log
def export_predictions(request: HttpRequest, served: Served, options: FilterOptions) -> Response:
    """The same as one CSV file, with the model's columns, and each outcome under the target."""
    monitor, filters = request.service.monitor, log_filters(request, served, options)
    return download(request, served, "predictions", predictions.export(monitor, served, filters))


@routes.model("GET", "/predictions/{id}", reply=LoggedPrediction, action="read_prediction")
@on_log
def logged_prediction(request: HttpRequest, served: Served, options: Options) -> Json:
    """A logged row, with what was answered at the time."""
    [found] = request.service.monitor.find(served.name, [request.path["id"]]).values()
    return predictions.describer(served.latest.model)(found)


@routes.model("GET", "/predictions/{id}/explanation", reply=OldExplanation, action="explain_logged")
async def explain_logged(request: HttpRequest, served: Served, options: ExplanationOptions) -> Json:
    """Why it was answered so, by the version that answered it. A 404 says if that is gone."""
    monitor = request.service.monitor
    [found] = (await monitor.work.run(monitor.find, served.name, [request.path["id"]])).values()
    if found.bundle != bundle_of(served.bundled):
        version = await monitor.work.run(predictions.version_of, served, found)
        served = await request.plane.find(request, served.name, str(version))
    await served.current()
    trained = served.bundled.view(public=not request.may_see_rows())
    arguments = monitor, served, trained, found, options.target, options.top
    return await monitor.work.run(predictions.explanation, *arguments)


@routes.model("DELETE", "/predictions/{id}", reply=Erasure, action="erase_prediction")
async def erase_prediction(request: HttpRequest, served: Served, options: Options) -> Json:
    """Erase a prediction and its outcome from the log. An example that was taught from it stays."""
    monitor, id = request.service.monitor, request.path["id"]
    await monitor.work.run(monitor.unpack, served.name, [id])
    if not (id.isprintable() and await served.writing.run(erasing.erase_prediction, served, id)):
        raise unknown_prediction(served.name, id)
    return {"id": id, "erased": True}


@routes.model("GET", "/drift", reply=DriftReport)
@on_log
def drift(request: HttpRequest, served: Served, options: DriftOptions) -> Json:
    """How far the latest logged rows, and their answers, are from those of training."""
    return {**request.service.monitor.drift(served, options.limit), "version": served.version}


@routes.model("GET", "/accuracy", reply=LiveScore)
@on_log
def accuracy(request: HttpRequest, served: Served, options: Options) -> Json:
    """The accuracy or RMSE, as answered at the time, over this version's latest 1,000 outcomes."""
    return {**request.service.monitor.accuracy(served), "version": served.version}
