"""The routes for orchestrators and monitors: health, readiness and metrics."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from softwood_service.api.http import json_reply, service_of
from softwood_service.api.routing import ERRORS, PUBLIC
from softwood_service.errors import Unavailable

router = APIRouter(tags=["operations"], responses=ERRORS)


class Status(BaseModel):
    status: str


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", response_model=Status, openapi_extra=PUBLIC)
async def alive() -> Response:
    """Answers whenever the process is running."""
    return json_reply({"status": "alive"})


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", response_model=Status, openapi_extra=PUBLIC)
async def ready(request: Request) -> Response:
    """Ready once loading has ended with a usable model, and until draining starts."""
    if reason := service_of(request).why_not_ready():
        raise Unavailable(reason)
    return json_reply({"status": "ready"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(request: Request) -> Response:
    """Prometheus metrics, added up over all workers."""
    service = service_of(request)
    service.access_log.flush()
    return Response(await service.exporter.exposition(), media_type="text/plain; version=0.0.4")
