"""The outermost ASGI layer. Every request gets its id, access check, metrics and log line here."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from softwood_service.api.connection import CONTEXT
from softwood_service.api.http import SERVICE, RequestContext, error_reply
from softwood_service.service import Service
from softwood_service.telemetry import logs
from softwood_service.telemetry.metrics import CALLER_LEFT, PROBES

Endpoint = Callable[[Request], Awaitable[Response]]
FastPaths = Mapping[tuple[str, str], Endpoint]
"""Endpoints of POST requests to a model, by the first and the last part of their path."""

_MODEL_PATH = re.compile(r"/(v\d)/models/([^/]+)(?:/versions/([^/]+))?/(\w+)")
_PUBLIC = frozenset({"/", "/docs", "/openapi.json"})  # These say nothing of any model.


class _Match(NamedTuple):
    route: str
    parameters: Mapping[str, str | None]
    endpoint: Endpoint


class RequestMiddleware:
    """Calls the endpoints in `fast_paths` itself, and passes every other request to `app`.

    FastAPI's layers and routing cost more than a prediction: see docs/benchmarks/serving.md.
    """

    def __init__(self, app: ASGIApp, service: Service, fast_paths: FastPaths) -> None:
        self._app = app
        self._service = service
        self._fast_paths = fast_paths
        self._match = lru_cache(256)(self._find_match)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, path = time.perf_counter(), scope["path"]
        scope[SERVICE] = service = self._service
        scope[CONTEXT] = context = RequestContext(scope, send, service.budget)
        try:
            match = self._match(path) if scope["method"] == "POST" else None
            if path not in PROBES:
                # All else needs a key unless listed here, so no route is left open by mistake.
                if match or not (path in _PUBLIC or path.startswith("/static/")):
                    context.grant = service.access.grant(context.headers)
                context.admit()
            if match:
                context.route, scope["path_params"], endpoint = match
                await context.reply(await endpoint(Request(scope, receive)))
            else:
                await self._app(scope, receive, context.send)
        except asyncio.CancelledError:
            if not context.abandoned:
                raise
        except Exception as error:
            reply = error_reply(error)
            if reply.status_code == 500:
                logs.log("error", "request failed", id=context.id.decode(), **logs.trace(error))
            if not context.status:
                context.finished()
                await context.reply(reply)
        finally:
            context.release()
            route = context.route or getattr(scope.get("route"), "path", "other")
            kind = scope["method"], route, context.model, context.status or CALLER_LEFT
            service.access_log.note(kind, started, context.id, scope["client"])
            del scope[CONTEXT]  # A cycle would leave the request to the garbage collector.

    def _find_match(self, path: str) -> _Match | None:
        if match := _MODEL_PATH.fullmatch(path):
            api, name, version, verb = match.groups()
            if endpoint := self._fast_paths.get((api, verb)):
                infix = "" if version is None else "/versions/{version}"
                route = f"/{api}/models/{{name}}{infix}/{verb}"
                return _Match(route, {"name": name, "version": version}, endpoint)
        return None
