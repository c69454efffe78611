"""An HTTP request as a caller of the data plane, and the sending of its reply."""

import asyncio
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Scope, Send

from softwood_service.caller import Budget, Caller
from softwood_service.dataplane import DataPlane
from softwood_service.errors import TooSlow
from softwood_service.http.connection import CONNECTION, CONTEXT, Connection
from softwood_service.models.served import Served
from softwood_service.service import Service

SERVICE = "softwood.service"  # Where a request's scope keeps the Service.
_SLICE = 1 << 18


class RequestContext(Caller):
    def __init__(self, scope: Scope, send: Send, budget: Budget) -> None:
        super().__init__(budget, dict(scope["headers"]))
        self.route = ""
        self.status = 0
        self.abandoned = False
        self._connection: Connection | None = scope.get(CONNECTION)
        self._task = asyncio.current_task(self._connection.loop) if self._connection else None
        self._scope = scope
        self._send = send

    def abandon(self) -> None:
        """The caller has gone, so stop working for it."""
        if self._task:
            self.abandoned = True
            self._task.cancel()

    def finished(self) -> None:
        """Only an error is left to send, and nothing to stop."""
        self._task = None

    async def reply(self, response: Response) -> None:
        """Send a reply whose body is at hand."""
        connection = self._connection
        if connection and response.status_code == 200 and len(response.body) <= _SLICE:
            headers = [*response.raw_headers, (b"x-request-id", self.id)]
            if connection.reply_at_once(self._scope, headers, bytes(response.body)):
                self.status = 200
                return
        start = {"type": "http.response.start", "status": response.status_code}
        await self.send(start | {"headers": response.raw_headers})
        await self.send({"type": "http.response.body", "body": response.body})

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
        elif len(message.get("body", b"")) > _SLICE:
            return self._send_in_slices(message["body"], message.get("more_body", False))
        return self._send(message)

    async def _send_in_slices(self, body: bytes, more: bool) -> None:
        # Sent whole, a reply would wait in the socket's buffer, uncounted, for a slow reader.
        self.count(len(body))
        try:
            async with asyncio.timeout(self.settings.max_transfer_seconds):
                for start in range(0, len(body), _SLICE):
                    end = start + _SLICE
                    part = {"body": body[start:end], "more_body": more or end < len(body)}
                    await self._send({"type": "http.response.body", **part})
        except TimeoutError:
            self.status = 408  # For the log: the caller already has the real one.
            raise TooSlow("the reply was not read in time") from None
        self.count(-len(body))


def caller_of(request: Request) -> RequestContext:
    context: RequestContext = request.scope[CONTEXT]
    return context


def service_of(request: Request) -> Service:
    service: Service = request.scope[SERVICE]
    return service


def plane_of(request: Request) -> DataPlane:
    plane: DataPlane = request.scope[SERVICE].plane
    return plane


def find_model(request: Request) -> Awaitable[Served]:
    """The version that the request's path names, or else the model's current one."""
    path = request.scope["path_params"]
    return plane_of(request).find(request.scope[CONTEXT], path["name"], path.get("version"))
