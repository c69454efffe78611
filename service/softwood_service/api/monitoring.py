"""The /v1 routes of the prediction log: its rows, the review queue, drift and live accuracy."""

from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from softwood.data.cells import text_of
from softwood.labels import Label
from softwood.model import TOP
from softwood_service.api.examples import Moment, download
from softwood_service.api.http import HttpRequest, Json, Options, Positive, Whole, json_reply
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import Prediction
from softwood_service.auth import Level
from softwood_service.monitoring import predictions
from softwood_service.monitoring.monitor import DRIFT_ROWS, MOST_ROWS, unknown_prediction
from softwood_service.served import Served
from softwood_service.store import holds
from softwood_service.store.predictions import Filters, bundle_of
from softwood_service.teaching import erasing

_MOST_REVIEWED = 1000


class ReviewOptions(Options):
    limit: Positive = Field(20, description=f"How many to give; at most {_MOST_REVIEWED:,}.")
    reviewer: str | None = Field(
        None,
        min_length=1,
        description=f"Hold the items for this name for {holds.SECONDS} seconds, and leave out "
        "those that others hold. Those that it holds already come first, and are renewed.",
    )


class DriftOptions(Options):
    limit: Positive = Field(
        DRIFT_ROWS, description=f"How many of the latest rows to use; at most {MOST_ROWS:,}."
    )


class TimeOptions(Options):
    since: Moment | None = Field(
        None, description="Only predictions made from then on: 2026-01-31 or 2026-01-31T09:30:00Z."
    )
    until: Moment | None = Field(
        None, description="Only those made before then. With no offset, a time is in UTC."
    )


class FilterOptions(TimeOptions):
    reference: str | None = Field(None, min_length=1, description="Only those of this reference.")
    labelled: bool | None = Field(
        None, description="Only those with an outcome or a lesson, or only the others."
    )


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


routes = Routes("prediction log", Level.TEACH)


@routes.model("GET", "/review", reply=Review, action="review")
async def review(request: HttpRequest, served: Served, options: ReviewOptions) -> Response:
    """Logged predictions that have no label yet, those most worth labelling first."""
    monitor, taught = request.service.monitor, await served.current()

    def listed() -> Response:
        limit = min(options.limit, _MOST_REVIEWED)
        queue = monitor.review(served, taught.model, limit, options.reviewer)
        request.affected = len(queue["predictions"])
        return json_reply({**queue, "version": served.version, "revision": taught.revision})

    reply = await monitor.work.run(listed)
    request.plane.check_reply(len(reply.body))
    return reply


@routes.model("DELETE", "/review/{id}", reply=Dismissal, action="dismiss")
async def dismiss(request: HttpRequest, served: Served, options: Options) -> Json:
    """Take a prediction, and every copy of its row, out of the queue without labelling it."""
    monitor, id = request.service.monitor, request.path["id"]
    await monitor.work.run(monitor.dismiss, served.name, id, True)
    return {"id": id, "dismissed": True}


@routes.model("PUT", "/review/{id}", reply=Dismissal, action="requeue")
async def undo_dismissal(request: HttpRequest, served: Served, options: Options) -> Json:
    """Put a dismissed prediction back into the queue."""
    monitor, id = request.service.monitor, request.path["id"]
    await monitor.work.run(monitor.dismiss, served.name, id, False)
    return {"id": id, "dismissed": False}


@routes.model("GET", "/predictions", reply=PredictionPage, action="list_predictions")
async def list_predictions(request: HttpRequest, served: Served, options: ListOptions) -> Json:
    """Logged predictions with their outcomes: those of all versions, or of the one named."""
    monitor, limit = request.service.monitor, min(options.limit, request.settings.max_rows)
    paging = options.after, limit, options.order == "newest"
    filters = log_filters(request, served, options)
    await served.current()
    page = await monitor.work.run(predictions.listed, monitor, served, filters, *paging)
    request.affected = len(page["predictions"])
    return page


@routes.model("GET", "/predictions/export", also_gives=("text/csv",), action="export_predictions")
async def export_predictions(request: HttpRequest, served: Served, options: FilterOptions) -> Any:
    """The same as one CSV file, with the model's columns, and each outcome under the target."""
    monitor, filters = request.service.monitor, log_filters(request, served, options)
    await served.current()
    file = await monitor.work.run(predictions.export, monitor, served, filters)
    return download(request, served, "predictions", file)


@routes.model("GET", "/predictions/{id}", reply=LoggedPrediction, action="read_prediction")
async def logged_prediction(request: HttpRequest, served: Served, options: Options) -> Json:
    """A logged row, with what was answered at the time."""
    monitor = request.service.monitor
    [found] = await monitor.work.run(monitor.find, served.name, [request.path["id"]])
    return predictions.describer((await served.current()).model)(found)


@routes.model("GET", "/predictions/{id}/explanation", reply=OldExplanation, action="explain_logged")
async def explain_logged(request: HttpRequest, served: Served, options: ExplanationOptions) -> Json:
    """Why it was answered so, by the version that answered it. A 404 says if that is gone."""
    monitor, plane = request.service.monitor, request.plane
    [found] = await monitor.work.run(monitor.find, served.name, [request.path["id"]])
    paths = (await plane.repository.versions(served.name)).paths
    if found.bundle != bundle_of(served.bundled):
        version = await monitor.work.run(predictions.version_of, found, paths)
        served = await plane.find(request, served.name, str(version))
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
async def drift(request: HttpRequest, served: Served, options: DriftOptions) -> Json:
    """How far the latest logged rows, and their answers, are from those of training."""
    monitor = request.service.monitor
    await served.current()
    found = await monitor.work.run(monitor.drift, served, options.limit)
    return {**found, "version": served.version}


@routes.model("GET", "/accuracy", reply=LiveScore)
async def accuracy(request: HttpRequest, served: Served, options: Options) -> Json:
    """The accuracy or RMSE, as answered at the time, over this version's latest 1,000 outcomes."""
    monitor = request.service.monitor
    return {**await monitor.work.run(monitor.accuracy, served), "version": served.version}
