"""The ASGI application of one worker: its routes, what every request passes, its start and end."""

import asyncio
import gc
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import cached_property
from types import FrameType
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from softwood.errors import SoftwoodError
from softwood_service.api import (
    examples,
    health,
    monitoring,
    outcomes,
    routing,
    v1,
)
from softwood_service.api.http import REQUEST, HttpRequest, error_reply
from softwood_service.api.page import inspection
from softwood_service.api.page import routes as page
from softwood_service.api.v2 import routes as v2
from softwood_service.errors import ServiceError
from softwood_service.service import Service
from softwood_service.settings import Settings
from softwood_service.telemetry import logs
from softwood_service.telemetry.logs import CALLER_LEFT, PROBES
from softwood_service.worker_sync import SharedFile

_ROUTES = [
    health.routes,
    health.admin_routes,
    v1.routes,
    examples.routes,
    monitoring.routes,
    outcomes.routes,
    inspection.routes,
    v2.routes,
    v2.admin_routes,
]
_EXPECTED = ServiceError, SoftwoodError, ValidationError, HTTPException
FAST_PATHS = ("/infer", "/predict", ":predict", "/examples")
"""POST routes with these endings skip FastAPI's layers, which cost more than a prediction does.

benchmarks/service/tricks.py measures that.
"""
_PUBLIC = frozenset({"/", "/docs", "/openapi.json"})  # These say nothing of any model.


class App(FastAPI):
    """Gives every request its id, access check, share of memory, metrics and log line."""

    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        started, path, service = time.perf_counter(), scope["path"], self.service
        scope[REQUEST] = request = HttpRequest(scope, receive, send, service)
        try:
            if path not in PROBES:
                # All else needs a key unless listed here, so no route is left open by mistake.
                if not (path in _PUBLIC or path.startswith("/static/")):
                    request.grant = service.access.grant(request.headers)
                request.admit()
            app = self._post_router if scope["method"] == "POST" else super().__call__
            await app(scope, receive, request.send)
        except asyncio.CancelledError:
            if not request.hung_up:
                raise
        except Exception as error:
            reply = error_reply(error)
            if reply.status_code == 500:
                logs.log("error", "request failed", id=request.id.decode(), **logs.trace(error))
            if not request.status:
                with suppress(asyncio.CancelledError):  # The caller may hang up even now.
                    await reply(scope, receive, request.send)
        finally:
            request.release()
            route = getattr(scope.get("route"), "path", "other")
            kind = scope["method"], route, request.model, request.status or CALLER_LEFT
            service.access_log.note(kind, started, request, scope["client"])
            del scope[REQUEST]  # A cycle would leave the request to the garbage collector.

    @cached_property
    def _post_router(self) -> ASGIApp:
        # Middleware that somebody has added must see every request.
        if self.user_middleware:
            return super().__call__
        routes = [
            Route(path, endpoint)
            for path, endpoint in routing.POST_ENDPOINTS.items()
            if path.endswith(FAST_PATHS)
        ]
        routes.sort(key=lambda route: len(route.path))  # Those without a version are busier.
        return Router(routes, redirect_slashes=False, default=super().__call__)


def create_app(
    settings: Settings, orders: SharedFile, metric_files: Sequence[SharedFile] = ()
) -> App:
    logs.start(alone=settings.workers == 1)
    app = _routed_app()
    app.service = Service(settings, orders, metric_files)
    return app


def openapi_document() -> dict[str, Any]:
    """What `/openapi.json` serves. It needs no models and no store."""
    return routing.document(_routed_app())


def _routed_app() -> App:
    app = App(
        lifespan=_lifespan,
        openapi_url=None,
        # FastAPI's own spans hold the path and query, and so ids and references. See tracing.py.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([*_EXPECTED, Exception], _on_error),
        **routing.ABOUT,
    )
    for routes in _ROUTES:
        app.include_router(routes.router)
    app.include_router(page.router)
    app.mount("/static/docs", page.swagger_files)
    return app


async def _on_error(_: Request, error: Exception) -> Response:
    return error_reply(error)


@asynccontextmanager
async def _lifespan(app: App) -> AsyncIterator[None]:
    service = app.service
    _drain_on_signal(service)
    # What is imported stays for good, so full collections need not pause requests to scan it.
    gc.freeze()
    # Parsing a large body makes millions of lists, and no cycles to look for among them.
    gc.set_threshold(50_000)
    background = asyncio.create_task(service.run())
    async with _grpc(service):
        yield
    background.cancel()
    service.access_log.flush()
    await asyncio.to_thread(service.close)
    logs.flush()


def _grpc(service: Service) -> AbstractAsyncContextManager[None]:
    if service.settings.grpc_port is None:
        return nullcontext()
    from softwood_service.api.grpc.server import serving

    return serving(service)


def _drain_on_signal(service: Service) -> None:
    """uvicorn tells the application of a shutdown only after the last request, so listen too."""
    uvicorn_handler = signal.getsignal(signal.SIGTERM)
    assert callable(uvicorn_handler)

    def drain(number: int, frame: FrameType | None) -> None:
        service.draining = True
        uvicorn_handler(number, frame)

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, drain)
