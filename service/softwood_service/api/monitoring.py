"""The /v1 routes of the prediction log: the review queue, drift and live accuracy."""

from typing import Any

from fastapi import Response
from pydantic import Field

from softwood.labels import Label
from softwood_service.api.http import HttpRequest, Json, Options, Positive, json_reply
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import Prediction
from softwood_service.auth import Level
from softwood_service.monitoring.monitor import DRIFT_ROWS, MOST_ROWS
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
    reason: str = Field(description="Why it is in the queue.")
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
    labelled: int = Field(description="The predictions with feedback that the score is over.")
    accuracy: float | None = None
    rmse: float | list[float] | None = None
    version: int


routes = Routes("prediction log", Level.TEACH)


@routes.model("GET", "/review", reply=Review, action="review")
async def review(request: HttpRequest, served: Served, options: ReviewOptions) -> Response:
    """Logged predictions that have no label yet, those most worth labelling first."""
    monitor, taught = request.service.monitor, await served.current()

    def listed() -> Response:
        queue = monitor.review(served, taught.model, min(options.limit, _MOST_REVIEWED))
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


@routes.model("GET", "/predictions/{id}", reply=LoggedPrediction, action="read_prediction")
async def logged_prediction(request: HttpRequest, served: Served, options: Options) -> Json:
    """A logged row, with what was answered at the time."""
    monitor = request.service.monitor
    return await monitor.work.run(monitor.prediction, served, request.path["id"])


@routes.model("DELETE", "/predictions/{id}", reply=Erasure, action="erase_prediction")
async def erase_prediction(request: HttpRequest, served: Served, options: Options) -> Json:
    """Erase a prediction from the log. An example that was taught from it stays."""
    monitor, id = request.service.monitor, request.path["id"]
    await monitor.work.run(monitor.erase, served.name, id)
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
    """The accuracy or RMSE, as answered at the time, over this version's latest 1,000 labels."""
    monitor = request.service.monitor
    return {**await monitor.work.run(monitor.accuracy, served), "version": served.version}
