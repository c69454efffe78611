"""An HTTP request as a caller of the data plane, and the sending of its reply.

JSON replies, and the one place where an error becomes an HTTP status.

Reading a request's body within the limits, and parsing it as JSON.

The options of a request, from its query or its body.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Mapping
from contextlib import aclosing
from typing import Any

import orjson
import pydantic_core
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Scope, Send

from softwood.errors import SoftwoodError, choices, quoted
from softwood_service import errors
from softwood_service.api.connection import CONNECTION, CONTEXT, Connection
from softwood_service.auth import Budget, Caller
from softwood_service.dataplane import DataPlane
from softwood_service.errors import BadRequest, TooLarge, TooSlow, UnsupportedEncoding
from softwood_service.serialization import SMALL, to_json
from softwood_service.served import Served
from softwood_service.service import Service
from softwood_service.settings import Settings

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


EXPECTED = (
    errors.ServiceError,
    SoftwoodError,
    ValidationError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
)
RETRY = {"Retry-After": "1"}
_STATUSES: dict[type[errors.ServiceError], int] = {
    errors.BadRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.TooSlow: 408,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.UnsupportedEncoding: 415,
    errors.Internal: 500,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: RETRY}
_JSON_TYPE = (b"content-type", b"application/json")


class _Json(Response):
    """Spares the usual reply Starlette's general way of making headers."""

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
        case RequestValidationError():
            first = error.errors()[0]
            error = errors.BadRequest(f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
        case HTTPException(status_code=404):
            error = errors.NotFound("there is no such route; /docs lists them")
        case HTTPException():
            return json_reply({"error": error.detail}, error.status_code, error.headers)
        case ClientDisconnect():
            error = errors.BadRequest("the caller closed the connection")
    kind, message = errors.explained(error)
    return json_reply({"error": message}, _STATUSES[kind], _HEADERS.get(_STATUSES[kind]))


def whole_number(given: object, name: str, least: int = 0) -> int:
    if isinstance(given, str) and given.isdecimal() and len(given) < 20:
        given = int(given)
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if type(given) is not int or given < least:
        raise BadRequest(f"{name} must be a whole number, {least} or more")
    return given


def known_query(request: Request, *names: str) -> None:
    """Refuse any query parameter but these, where ignoring a misspelt one would do harm."""
    for name in request.query_params:
        if name not in names:
            hint = choices(name, names) if names else "it takes none"
            raise BadRequest(f"this route has no query parameter {quoted(name)}; {hint}")


def switch(request: Request, name: str, default: bool) -> bool:
    """A query parameter that is true or false."""
    if not request.scope["query_string"] or name not in request.query_params:
        return default
    if (given := request.query_params[name].lower()) not in ("true", "false", "1", "0"):
        raise BadRequest(f"{name} must be true or false")
    return given in ("true", "1")


def min_revision(request: Request) -> int:
    if not request.scope["query_string"]:
        return 0
    return whole_number(request.query_params.get("min_revision", 0), "min_revision")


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
    connection: Connection | None = request.scope.get(CONNECTION)
    if connection and (body := connection.take_body(request.receive)) is not None:
        _admit(body, caller)
    else:
        body = await _in_parts(request, caller)
    encoding = caller.headers.get(b"content-encoding")
    if encoding is None or encoding.lower() == b"identity":
        return body
    return await _inflate(body, encoding.lower(), caller)


async def _in_parts(request: Request, caller: Caller) -> bytes:
    body = bytearray()
    seconds = caller.settings.max_transfer_seconds
    try:
        async with asyncio.timeout(seconds), aclosing(request.stream()) as parts:
            async for part in parts:
                _admit(part, caller, so_far=len(body))
                body += part
    except TimeoutError:
        raise TooSlow(
            f"the body did not arrive within {seconds:g} s (--max-transfer-seconds)"
        ) from None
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
