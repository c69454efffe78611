"""The outermost ASGI layer. Every request gets its id, access check, metrics and log line here."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from softwood_service.http.auth import GRANT
from softwood_service.http.context import EXCHANGE, Exchange
from softwood_service.http.responses import error_reply
from softwood_service.service import SERVICE, Service
from softwood_service.telemetry import logs
from softwood_service.telemetry.access_log import PROBES

Endpoint = Callable[[Request], Awaitable[Response]]

_MODEL_PATH = re.compile(r"/(v\d)/models/([^/]+)(?:/versions/([^/]+))?/(\w+)")


class _Shortcut(NamedTuple):
    route: str
    parameters: Mapping[str, str | None]
    endpoint: Endpoint


class Gateway:
    """`shortcuts` holds the busiest endpoints by (api, last part of the path). FastAPI has them
    too, but a POST goes straight to them, as its middleware and routing cost more than they do.
    """

    def __init__(
        self, app: ASGIApp, service: Service, shortcuts: Mapping[tuple[str, str], Endpoint]
    ) -> None:
        self._app = app
        self._service = service
        self._endpoints = shortcuts
        self._shortcut = lru_cache(256)(self._find_shortcut)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, path = time.perf_counter(), scope["path"]
        scope[SERVICE] = service = self._service
        scope[EXCHANGE] = exchange = Exchange(scope, send, service.budget)
        try:
            shortcut = self._shortcut(path) if scope["method"] == "POST" else None
            if path not in PROBES:
                # All else needs a key unless listed here, so no route is left open by mistake.
                if shortcut or not (path == "/" or path.startswith("/static/")):
                    scope[GRANT] = service.access.grant(exchange.headers)
                exchange.admit()
            if shortcut:
                exchange.route, scope["path_params"], endpoint = shortcut
                await exchange.reply(await endpoint(Request(scope, receive)))
            else:
                await self._app(scope, receive, exchange.send)
        except Exception as error:
            reply = error_reply(error)
            if reply.status_code == 500:
                logs.log("error", "request failed", id=exchange.id.decode(), **logs.trace(error))
            if not exchange.status:
                await exchange.reply(reply)
        finally:
            exchange.release()
            exchange.route = exchange.route or getattr(scope.get("route"), "path", "other")
            service.journal.note(exchange, time.perf_counter() - started)
            del scope[EXCHANGE]  # A cycle would leave the request to the garbage collector.

    def _find_shortcut(self, path: str) -> _Shortcut | None:
        if match := _MODEL_PATH.fullmatch(path):
            api, name, version, verb = match.groups()
            if endpoint := self._endpoints.get((api, verb)):
                infix = "" if version is None else "/versions/{version}"
                route = f"/{api}/models/{{name}}{infix}/{verb}"
                return _Shortcut(route, {"name": name, "version": version}, endpoint)
        return None
