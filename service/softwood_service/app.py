"""The ASGI application of one worker: the routes, and its start and end."""

import asyncio
import gc
import os
import signal
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from types import FrameType

from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from softwood_service.api import examples, health, monitoring, routing, v1
from softwood_service.api.http import EXPECTED, error_reply
from softwood_service.api.middleware import FastPaths, RequestMiddleware
from softwood_service.api.page import routes as page
from softwood_service.api.v2 import routes as v2
from softwood_service.service import Service
from softwood_service.settings import Settings
from softwood_service.telemetry import logs
from softwood_service.worker_sync import SharedFile

ROUTERS = [each.router for each in (health, v1, examples, monitoring, page, v2, routing)]
FAST_PATHS: FastPaths = {
    ("v1", "predict"): v1.predict,
    ("v1", "examples"): examples.teach,
    ("v2", "infer"): v2.infer,
}


class App(FastAPI):
    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._outermost(scope, receive, send)

    @cached_property
    def _outermost(self) -> RequestMiddleware:
        # Middleware that somebody has added must see every request, as must OpenTelemetry.
        watched = self.user_middleware or any(name.startswith("OTEL_") for name in os.environ)
        return RequestMiddleware(super().__call__, self.service, {} if watched else FAST_PATHS)


def create_app(settings: Settings, shared: SharedFile) -> App:
    logs.start(alone=settings.workers == 1)
    service = Service(settings, shared)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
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

    app = App(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([*EXPECTED, Exception], _on_error),
        **routing.ABOUT,
    )
    app.service = service
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static/docs", routing.swagger_files)
    return app


def _grpc(service: Service) -> AbstractAsyncContextManager[None]:
    if service.settings.grpc_port is None:
        return nullcontext()
    from softwood_service.api.grpc.server import serving

    return serving(service)


async def _on_error(_: Request, error: Exception) -> Response:
    return error_reply(error)


def _drain_on_signal(service: Service) -> None:
    """uvicorn tells the application of a shutdown only after the last request, so listen too."""
    uvicorns = signal.getsignal(signal.SIGTERM)
    assert callable(uvicorns)

    def drain(number: int, frame: FrameType | None) -> None:
        service.draining = True
        uvicorns(number, frame)

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, drain)
