"""The outermost ASGI layer. Every request gets its id, access check, metrics and log line here."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from softwood_service import logs, metrics
from softwood_service.access import GRANT
from softwood_service.exchange import EXCHANGE, Exchange
from softwood_service.replies import error_reply
from softwood_service.service import SERVICE, Service

Endpoint = Callable[[Request], Awaitable[Response]]

_PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
_OVERHEAD = 1 << 14  # Roughly what a request costs with no body, so that their number is bounded.
_MODEL_PATH = re.compile(r"/(v\d)/models/([^/]+)(?:/versions/([^/]+))?/(\w+)")


class Gateway:
    """`shortcuts` holds the busiest endpoints by (api, last part of the path). FastAPI has them
    too, but a POST goes straight to them, as its middleware and routing cost more than they do.
    """

    def __init__(
        self, app: ASGIApp, service: Service, shortcuts: Mapping[tuple[str, str], Endpoint]
    ) -> None:
        self._app = app
        self._service = service
        self._shortcuts = shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        scope[SERVICE] = self._service
        scope[EXCHANGE] = exchange = Exchange(scope, send, self._service.budget)
        route = None
        try:
            self._admit(scope, exchange)
            route, endpoint = self._shortcut(scope)
            if endpoint is None:
                await self._app(scope, receive, exchange.send)
            else:
                reply = await endpoint(Request(scope, receive))
                await reply(scope, receive, exchange.send)
        except Exception as error:
            await self._fail(error, scope, receive, exchange)
        finally:
            exchange.release()
            route = route or getattr(scope.get("route"), "path", "other")
            self._record(scope, route, exchange, time.perf_counter() - started)

    def _admit(self, scope: Scope, exchange: Exchange) -> None:
        path = scope["path"]
        if path in _PROBES:
            return
        # All else is closed unless listed here, so that a new route cannot be left open by mistake.
        if not (path == "/" or path.startswith("/static/")):
            scope[GRANT] = self._service.access.grant(exchange.headers)
        exchange.hold(_OVERHEAD)

    def _shortcut(self, scope: Scope) -> tuple[str, Endpoint] | tuple[None, None]:
        if scope["method"] == "POST" and (match := _MODEL_PATH.fullmatch(scope["path"])):
            api, name, version, verb = match.groups()
            if endpoint := self._shortcuts.get((api, verb)):
                scope["path_params"] = {"name": name, "version": version}
                infix = "" if version is None else "/versions/{version}"
                return f"/{api}/models/{{name}}{infix}/{verb}", endpoint
        return None, None

    async def _fail(
        self, error: Exception, scope: Scope, receive: Receive, exchange: Exchange
    ) -> None:
        reply = error_reply(error)
        if reply.status_code == 500:
            logs.log("error", "request failed", id=exchange.id.decode(), **logs.trace(error))
        if not exchange.status:
            await reply(scope, receive, exchange.send)

    def _record(self, scope: Scope, route: str, exchange: Exchange, seconds: float) -> None:
        count, latency = metrics.request_series(route, exchange.model, exchange.status)
        count.inc()
        latency.observe(seconds)
        if self._service.settings.access_log and (route not in _PROBES or exchange.status != 200):
            # The route's template, not the path or query: those can hold ids and labels.
            logs.log(
                "info",
                "request",
                id=exchange.id.decode(),
                method=scope["method"],
                route=route,
                model=exchange.model,
                status=exchange.status,
                ms=round(seconds * 1000, 2),
                client=scope["client"] and scope["client"][0],
            )
