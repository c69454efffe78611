"""The routes for operators and their tools: health, readiness, metrics and the history."""

import asyncio

from fastapi import Response
from pydantic import Field

from softwood_service.api.http import HttpRequest, Json, Options, Positive
from softwood_service.api.routing import Reply, Routes
from softwood_service.auth import Level
from softwood_service.errors import Unavailable
from softwood_service.teaching.examples import Moment

_MOST_LISTED = 10_000

routes = Routes("operations")


class Status(Reply):
    status: str


@routes.plain("GET HEAD", "/healthz", reply=Status)
async def alive(request: HttpRequest) -> Json:
    """Answers whenever the process is running."""
    return {"status": "alive"}


@routes.plain("GET HEAD", "/readyz", reply=Status)
async def ready(request: HttpRequest) -> Json:
    """Ready once loading has ended with a usable model, and until draining starts."""
    if reason := request.service.why_not_ready():
        raise Unavailable(reason)
    return {"status": "ready"}


@routes.plain("GET", "/metrics", also_gives=("text/plain",))
async def read_metrics(request: HttpRequest) -> Response:
    """Prometheus metrics, added up over all workers, of the models that the key allows."""
    request.service.access_log.flush()
    text = await request.service.exporter.exposition(request.grant.allows)
    return Response(text, media_type="text/plain; version=0.0.4")


class HistoryOptions(Options):
    model: str | None = Field(None, pattern=r"^[^\x00]*$", description="Only this model's.")
    key: str | None = Field(None, pattern=r"^[^\x00]*$", description="Only this key's, by name.")
    action: str | None = Field(None, pattern=r"^\w+$", description="Only this action.")
    since: Moment | None = Field(None, description="Only from then on: 2026-01-31T09:30:00Z.")
    limit: Positive = Field(1000, description=f"The most on a page; at most {_MOST_LISTED:,}.")


class Event(Reply):
    at: str = Field(json_schema_extra={"format": "date-time"})
    key: str | None = Field(description="Its name, or its variable's. Null without a key.")
    model: str | None
    action: str = Field(description="Such as teach, delete, rename, export or unload.")
    count: int = Field(description="How many examples, predictions or classes it concerned.")
    filters: Json | None = Field(None, description="Those given. One that may quote a row is null.")


class Events(Reply):
    events: list[Event]
    next: str | None = Field(description="The next page's `since`; null on the last page.")


admin_routes = Routes("operations", Level.ADMIN)


@admin_routes.plain("GET", "/v1/history", reply=Events)
async def history(request: HttpRequest, options: HistoryOptions) -> Json:
    """Every change, and every reading of stored rows, oldest first. It holds no row's content."""
    given = {"name": options.model, "key": options.key, "action": options.action}
    among = {column: [value] for column, value in given.items() if value is not None}
    if (allowed := request.grant.models) is not None:
        among["name"] = [name for name in allowed if options.model in (None, name)] or [""]
    limit = min(options.limit, _MOST_LISTED)
    events = await asyncio.to_thread(request.service.history.read, among, options.since, limit + 1)
    return {"events": events[:limit], "next": events[limit]["at"] if len(events) > limit else None}
