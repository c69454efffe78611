"""The /v1 routes of the prediction log: the review queue, drift and live accuracy."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from softwood.labels import Label
from softwood_service.api.http import find_model, json_reply, service_of
from softwood_service.api.routing import Options, Positive, Reply, model_route
from softwood_service.api.v1 import Prediction
from softwood_service.auth import Level
from softwood_service.monitoring.monitor import DRIFT_ROWS, MOST_ROWS, Monitor
from softwood_service.rows import to_json
from softwood_service.served import Served

_MOST_REVIEWED = 1000


class ReviewOptions(Options):
    limit: Positive = Field(20, description=f"How many to give; at most {_MOST_REVIEWED:,}.")


class DriftOptions(Options):
    limit: Positive = Field(
        DRIFT_ROWS, description=f"How many of the latest rows to use; at most {MOST_ROWS:,}."
    )


class _Row(Reply):
    id: str
    row: Any = Field(description="As it was sent.")
    logged_at: str = Field(json_schema_extra={"format": "date-time"})
    prediction: Prediction
    probability: float | None = Field(description="Of the prediction; null for regression.")


class LoggedPrediction(_Row):
    version: int = Field(description="Its number at the time, which may have been used again.")
    bundle: str = Field(description="The start of the checksum of the bundle that answered.")
    dismissed: bool
    labelled: bool


class Alternative(Reply):
    label: Label
    probability: float


class ReviewItem(_Row):
    """`prediction` and `probability` are the model's now, with all that it has been taught."""

    logged: Prediction = Field(description="What was answered at the time.")
    reason: str
    alternatives: list[Alternative] = Field(description="The likeliest classes, best first.")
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
    rows: int
    columns: dict[str, Moved]
    predictions: Moved
    version: int


class LiveScore(Reply):
    labelled: int = Field(description="The predictions with feedback that the score is over.")
    accuracy: float | None = None
    rmse: float | list[float] | None = None
    version: int


router = APIRouter(tags=["prediction log"])
route = partial(model_route, router, level=Level.TEACH)


@route("GET", "/review", reply=Review)
async def review(request: Request, options: ReviewOptions) -> Response:
    """Logged predictions that have no label yet, those most worth labelling first."""
    monitor, served = await _find(request)
    state = await served.current(options.min_revision)

    def listed() -> bytes:
        queue = monitor.review(served, state.model, min(options.limit, _MOST_REVIEWED))
        return to_json({**queue, "version": served.version, "revision": state.revision})

    body = await monitor.work.run(listed)
    service_of(request).settings.check_reply(len(body))
    return Response(body, media_type="application/json")


@route("DELETE", "/review/{id}", reply=Dismissal)
async def dismiss(request: Request) -> Response:
    """Take a prediction, and every copy of its row, out of the queue without labelling it."""
    return await _set_dismissed(request, True)


@route("PUT", "/review/{id}", reply=Dismissal)
async def undo_dismissal(request: Request) -> Response:
    """Put a dismissed prediction back into the queue."""
    return await _set_dismissed(request, False)


@route("GET", "/predictions/{id}", reply=LoggedPrediction)
async def logged_prediction(request: Request) -> Response:
    """A logged row, with what was answered at the time."""
    monitor, served = await _find(request)
    return json_reply(await monitor.work.run(monitor.prediction, served, request.path_params["id"]))


@route("DELETE", "/predictions/{id}", reply=Erasure)
async def erase_prediction(request: Request) -> Response:
    """Erase a prediction from the log. An example that was taught from it stays."""
    monitor, served = await _find(request)
    id = request.path_params["id"]
    await monitor.work.run(monitor.erase, served.name, id)
    return json_reply({"id": id, "erased": True})


@route("GET", "/drift", reply=DriftReport)
async def drift(request: Request, options: DriftOptions) -> Response:
    """How far the latest logged rows, and their answers, are from those of training."""
    monitor, served = await _find(request)
    await served.current(options.min_revision)
    found = await monitor.work.run(monitor.drift, served, options.limit)
    return json_reply({**found, "version": served.version})


@route("GET", "/accuracy", reply=LiveScore)
async def accuracy(request: Request) -> Response:
    """The accuracy or RMSE of this version's latest predictions that got feedback."""
    monitor, served = await _find(request)
    found = await monitor.work.run(monitor.accuracy, served)
    return json_reply({**found, "version": served.version})


async def _set_dismissed(request: Request, dismissed: bool) -> Response:
    monitor, served = await _find(request)
    id = request.path_params["id"]
    await monitor.work.run(monitor.dismiss, served.name, id, dismissed)
    return json_reply({"id": id, "dismissed": dismissed})


async def _find(request: Request) -> tuple[Monitor, Served]:
    return service_of(request).monitor, await find_model(request)
