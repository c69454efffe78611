"""One HTTP request: its caller, reading its body within the limits, and its reply or error."""

import asyncio
import zlib
from collections.abc import Awaitable, Mapping
from contextlib import nullcontext
from typing import Any

import orjson
import pydantic_core
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from softwood.errors import SoftwoodError
from softwood_service import errors
from softwood_service.api.guard import GUARD, Guard
from softwood_service.auth import Budget, Caller
from softwood_service.dataplane import DataPlane
from softwood_service.errors import BadRequest, TooLarge, TooSlow, UnsupportedEncoding
from softwood_service.rows import SMALL, to_json
from softwood_service.served import Served
from softwood_service.service import Service
from softwood_service.settings import Settings

SERVICE, CALLER = "softwood.service", "softwood.caller"  # Keys of a request's ASGI scope.
_SLICE = 1 << 18


class HttpCaller(Caller):
    """Sends the reply, and cancels the request's task if the caller hangs up before that."""

    def __init__(self, scope: Scope, send: Send, budget: Budget) -> None:
        super().__init__(budget, dict(scope["headers"]))
        self.status = 0
        self.hung_up = False
        self.guard: Guard | None = scope.get("state", {}).get(GUARD)
        self._task = asyncio.current_task()
        self._reader: asyncio.Future[Message] | None = None
        self._send = send
        if self.guard:
            self.guard.request_started(self._hang_up)

    def _hang_up(self) -> None:
        if self._task:
            self.hung_up = True
            self._task.cancel()

    def keep_reading(self, receive: Receive) -> None:
        """uvicorn stops reading after a large body, and only a socket that is read shows EOF."""
        self._reader = asyncio.ensure_future(receive())

    def stop_watching(self) -> None:
        """Only an error is left to send, so there is no work to cancel."""
        self._task = None

    def release(self) -> None:
        super().release()
        if self.guard:
            self.guard.request_ended(self._hang_up)
        if self._reader:
            self._reader.cancel()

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


def caller_of(request: Request) -> HttpCaller:
    caller: HttpCaller = request.scope[CALLER]
    return caller


def service_of(request: Request) -> Service:
    service: Service = request.scope[SERVICE]
    return service


def plane_of(request: Request) -> DataPlane:
    plane: DataPlane = request.scope[SERVICE].plane
    return plane


def find_model(request: Request) -> Awaitable[Served]:
    """The version that the request's path names, or else the model's current one."""
    path = request.scope["path_params"]
    return plane_of(request).find(request.scope[CALLER], path["name"], path.get("version"))


EXPECTED = errors.ServiceError, SoftwoodError, ValidationError, HTTPException, ClientDisconnect
RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: RETRY}
_JSON_TYPE = (b"content-type", b"application/json")


class _Json(Response):
    """A 200 reply, without the cost of Starlette's general way of making headers."""

    background = None
    status_code = 200

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [_JSON_TYPE, (b"content-length", b"%d" % len(body))]


def json_reply(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    if status == 200 and headers is None:
        return _Json(to_json(content))
    return Response(to_json(content), status, headers, "application/json")


def error_reply(error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404):
            error = errors.NotFound("there is no such route; /docs lists them")
        case HTTPException():
            return json_reply({"error": error.detail}, error.status_code, error.headers)
        case ClientDisconnect():
            error = errors.BadRequest("the caller closed the connection")
    status, message = errors.status_and_message(error)
    return json_reply({"error": message}, status, _HEADERS.get(status))


_STEP = 1 << 18
_WINDOWS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


async def read_body(request: Request) -> bytes:
    """The whole body, inflated if it came compressed."""
    caller = caller_of(request)
    # The parser lets any number of leading zeros through, and `int` does not.
    if (declared := int(caller.headers.get(b"content-length", b"").lstrip(b"0") or 0)) > SMALL:
        _check_size(declared, caller.settings)
        caller.check_room(declared)
    body = await _receive(request.receive, caller)
    encoding = caller.headers.get(b"content-encoding")
    if encoding is None or encoding.lower() == b"identity":
        return body
    return await _inflate(body, encoding.lower(), caller)


async def _receive(receive: Receive, caller: HttpCaller) -> bytes:
    body, more, seconds = bytearray(), True, caller.settings.max_transfer_seconds
    # Most bodies come with their headers, and need no timer.
    arrived = caller.guard is not None and not caller.guard.receiving_body
    try:
        async with nullcontext() if arrived else asyncio.timeout(seconds):
            while more:
                if (message := await receive())["type"] == "http.disconnect":
                    raise ClientDisconnect
                part, more = message.get("body", b""), message.get("more_body", False)
                _admit(part, caller, so_far=len(body))
                body += part
    except TimeoutError:
        raise TooSlow(
            f"the body did not arrive within {seconds:g} s (--max-transfer-seconds)"
        ) from None
    if len(body) > SMALL:
        caller.keep_reading(receive)
    return bytes(body)


async def _inflate(packed: bytes, encoding: bytes, caller: Caller) -> bytes:
    name = encoding.decode("latin-1")
    if encoding not in _WINDOWS:
        raise UnsupportedEncoding(f"Content-Encoding {name!r} is unknown; use gzip or deflate")
    body, stream, taken, pending = bytearray(), zlib.decompressobj(_WINDOWS[encoding]), 0, b""
    while True:
        # Input and output both go in steps: the size is checked as it grows, and others get turns.
        if not pending:
            pending = packed[taken : taken + SMALL]
            taken += len(pending)
        try:
            part = stream.decompress(pending, _STEP)
        except zlib.error as error:
            raise BadRequest(f"the body is not valid {name} data: {error}") from None
        _admit(part, caller, so_far=len(body))
        body += part
        pending = stream.unconsumed_tail
        if stream.eof:
            pending = stream.unused_data
            if not pending and taken == len(packed):
                return bytes(body)
            stream = zlib.decompressobj(_WINDOWS[encoding])  # A gzip file may have several members.
        elif not part and not pending and taken == len(packed):
            raise BadRequest(f"the body's {name} data ends too early")
        await asyncio.sleep(0)


def _admit(part: bytes, caller: Caller, so_far: int = 0) -> None:
    _check_size(so_far + len(part), caller.settings)
    caller.admit(len(part))


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        raise TooLarge(
            f"the body is larger than the limit of {settings.max_body_bytes:,} bytes "
            "(--max-body-bytes); send the rows in several requests"
        )


def is_csv(request: Request) -> bool:
    caller = caller_of(request)
    kind = caller.headers.get(b"content-type", b"").lower()
    return kind.startswith((b"text/csv", b"text/tab-separated-values"))


async def read_json(request: Request, empty: bytes = b"") -> Any:
    """The body, parsed. `empty` stands in for a body that is absent."""
    body, plane = await read_body(request) or empty, plane_of(request)
    if len(body) > SMALL:
        return await plane.work.run(parse_json, body, plane.settings)
    return parse_json(body, plane.settings)


def parse_json(body: bytes, settings: Settings) -> Any:
    # The parser holds the GIL throughout, so what would keep it long is refused beforehand.
    containers, limit = body.count(b"[") + body.count(b"{"), settings.max_nesting
    if containers > settings.max_containers:
        raise TooLarge(
            f"the JSON has more than {settings.max_containers:,} arrays and objects "
            "(--max-containers); send fewer rows, or flat arrays"
        )
    if containers > limit and _too_deep(body, limit):
        raise BadRequest(f"the JSON is nested more than {limit} levels deep (--max-nesting)")
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    # Python's json module and tritonclient write a bare NaN, which only this slower parser reads.
    try:
        return pydantic_core.from_json(body, allow_inf_nan=True)
    except ValueError as error:
        reason = str(error) if body.strip() else "it is empty"
        raise BadRequest(f"the body is not valid JSON: {reason}") from None


def _too_deep(body: bytes, limit: int) -> bool:
    """Measure nesting on the bytes, before any objects are built for it."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if b"[" * (limit + 1) in brackets:
        return True
    for _ in range(limit):
        # Each pass strips the innermost level.
        if b"[]" not in brackets:
            return False
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets
