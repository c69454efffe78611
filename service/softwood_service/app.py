"""The ASGI application of one worker: the routes, and its start and end."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from types import FrameType

from fastapi import FastAPI, Request, Response

from softwood_service.api import health as probes
from softwood_service.api.examples import routes as teaching
from softwood_service.api.page import routes as page
from softwood_service.api.v1 import routes as v1
from softwood_service.api.v2 import routes as v2
from softwood_service.http import openapi as documentation
from softwood_service.http.middleware import Gateway
from softwood_service.http.responses import EXPECTED, error_reply
from softwood_service.service import Service
from softwood_service.settings import Settings
from softwood_service.telemetry import logs


def create_app(settings: Settings, shared: Path) -> Gateway:
    logs.start()
    service = Service(settings, shared)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        _drain_on_signal(service)
        # What is imported stays for good, so full collections need not pause requests to scan it.
        gc.freeze()
        background = asyncio.create_task(service.run())
        yield
        background.cancel()
        service.journal.flush()
        await asyncio.to_thread(service.close)
        logs.flush()

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([*EXPECTED, Exception], _on_error),
        **documentation.ABOUT,
    )
    for part in (probes, v1, teaching, page, v2, documentation):
        app.include_router(part.router)
    app.mount("/static/docs", documentation.swagger_files)
    shortcuts = {
        ("v1", "predict"): v1.predict,
        ("v1", "examples"): teaching.teach,
        ("v2", "infer"): v2.infer,
    }
    return Gateway(app, service, shortcuts)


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
