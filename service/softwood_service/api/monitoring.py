"""The routes that read the prediction log, dismiss from its queue, and erase from it.

The replies of the prediction log's routes.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from softwood.labels import Label
from softwood_service.api.http import (
    caller_of,
    find_model,
    json_reply,
    known_query,
    min_revision,
    service_of,
)
from softwood_service.api.routing import MIN_REVISION, model_route
from softwood_service.api.v1 import Open, Prediction
from softwood_service.auth import Level
from softwood_service.monitoring.monitor import DRIFT_ROWS, MOST_ROWS, Monitor
from softwood_service.serialization import to_json
from softwood_service.served import Served


class _Row(Open):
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


class Alternative(Open):
    label: Label
    probability: float


class ReviewItem(_Row):
    """`prediction` and `probability` are the model's now, with all that it has been taught."""

    logged: Prediction = Field(description="What was answered at the time.")
    reason: str
    alternatives: list[Alternative] = Field(description="The likeliest classes, best first.")
    copies: int = Field(description="How many logged rows are this very row.")


class Review(Open):
    predictions: list[ReviewItem]
    waiting: int = Field(description="Distinct rows that are neither labelled nor dismissed.")
    version: int
    revision: int


class Dismissal(Open):
    id: str
    dismissed: bool


class Erasure(Open):
    id: str
    erased: bool


class Moved(Open):
    distance: float | None = Field(description="Jensen-Shannon, 0 to 1; null with no rows.")
    drifted: bool


class DriftReport(Open):
    rows: int
    columns: dict[str, Moved]
    predictions: Moved
    version: int


class LiveScore(Open):
    labelled: int = Field(description="The predictions with feedback that the score is over.")
    accuracy: float | None = None
    rmse: float | list[float] | None = None
    version: int


router = APIRouter(tags=["prediction log"])

_MOST_REVIEWED = 1000


@model_route(router, "GET", "/review", reply=Review, parameters=[MIN_REVISION])
async def review(
    request: Request,
    limit: Annotated[int, Query(ge=1, description=f"At most {_MOST_REVIEWED} are given.")] = 20,
) -> Response:
    """Logged predictions that have no label yet, those most worth labelling first."""
    monitor, served = await _find(request, "limit")
    state = await served.current(min_revision(request))

    def listed() -> bytes:
        queue = monitor.review(served, state.model, min(limit, _MOST_REVIEWED))
        return to_json({**queue, "version": served.version, "revision": state.revision})

    body = await monitor.work.run(listed)
    service_of(request).settings.check_reply(len(body))
    return Response(body, media_type="application/json")


@model_route(router, "DELETE", "/review/{id}", reply=Dismissal)
async def dismiss(request: Request, id: str) -> Response:
    """Take a prediction, and every copy of its row, out of the queue without labelling it."""
    return await _set_dismissed(request, id, True)


@model_route(router, "PUT", "/review/{id}", reply=Dismissal)
async def undo_dismissal(request: Request, id: str) -> Response:
    """Put a dismissed prediction back into the queue."""
    return await _set_dismissed(request, id, False)


@model_route(router, "GET", "/predictions/{id}", reply=LoggedPrediction)
async def logged_prediction(request: Request, id: str) -> Response:
    """A logged row, with what was answered at the time."""
    monitor, served = await _find(request)
    return json_reply(await monitor.work.run(monitor.prediction, served, id))


@model_route(router, "DELETE", "/predictions/{id}", reply=Erasure)
async def erase_prediction(request: Request, id: str) -> Response:
    """Erase a prediction from the log. An example that was taught from it stays."""
    monitor, served = await _find(request)
    await monitor.work.run(monitor.erase, served.name, id)
    return json_reply({"id": id, "erased": True})


@model_route(router, "GET", "/drift", reply=DriftReport, parameters=[MIN_REVISION])
async def drift(
    request: Request,
    limit: Annotated[
        int, Query(ge=1, description=f"How many of the latest rows; at most {MOST_ROWS} are used.")
    ] = DRIFT_ROWS,
) -> Response:
    """How far the latest logged rows, and their answers, are from those of training."""
    monitor, served = await _find(request, "limit")
    await served.current(min_revision(request))
    found = await monitor.work.run(monitor.drift, served, limit)
    return json_reply({**found, "version": served.version})


@model_route(router, "GET", "/accuracy", reply=LiveScore)
async def accuracy(request: Request) -> Response:
    """The accuracy or RMSE of this version's latest predictions that got feedback."""
    monitor, served = await _find(request)
    found = await monitor.work.run(monitor.accuracy, served)
    return json_reply({**found, "version": served.version})


async def _set_dismissed(request: Request, id: str, dismissed: bool) -> Response:
    monitor, served = await _find(request)
    await monitor.work.run(monitor.dismiss, served.name, id, dismissed)
    return json_reply({"id": id, "dismissed": dismissed})


async def _find(request: Request, *query: str) -> tuple[Monitor, Served]:
    caller_of(request).require(Level.TEACH)
    known_query(request, "min_revision", *query)
    return service_of(request).monitor, await find_model(request)
