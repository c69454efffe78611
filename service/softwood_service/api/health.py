"""The routes for orchestrators and monitors: health, readiness and metrics."""

from fastapi import Response

from softwood_service.api.http import HttpRequest, Json
from softwood_service.api.routing import Reply, Routes
from softwood_service.errors import Unavailable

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
