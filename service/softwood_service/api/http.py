"""One HTTP request: reading its body and options within the limits, and sending its reply."""

import asyncio
import io
import re
import zlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import MappingProxyType
from typing import Annotated, Any, Self, get_origin

import orjson
import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from softwood.errors import choices, quoted
from softwood.sending import ARROW, JSON
from softwood_service.api.guard import GUARD, Guard
from softwood_service.auth import Caller, Level
from softwood_service.errors import (
    BadRequest,
    NotFound,
    TooLarge,
    TooSlow,
    UnsupportedEncoding,
    status_and_message,
)
from softwood_service.rows import SMALL, to_json
from softwood_service.service import Service
from softwood_service.settings import Settings

Json = dict[str, Any]

REQUEST = "softwood.request"  # Where an ASGI scope keeps its HttpRequest.
CSV, PARQUET = "text/csv", "application/vnd.apache.parquet"
TABLES = CSV, ARROW, PARQUET
"""The media types, other than JSON, that rows and answers can have."""
RETRY = {"Retry-After": "1"}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: RETRY}
_JSON_TYPE = (b"content-type", b"application/json")
_QUALITY = re.compile(r";\s*q=([01](\.\d*)?)")
_SLICE = 1 << 18
_WINDOWS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_PLAIN_FILTERS = {
    "source",
    "taught_by",
    "label",
    "since",
    "until",
    "suspect",
    "unfit",
    "labelled",
    "requeue",
    "reviewer",
}
_NOT_FILTERS = {"min_revision", "after", "start", "limit", "order", "shown", "dry_run", "expect"}


class HttpRequest(Caller):
    """A request in flight. Its task is cancelled if the caller hangs up before the reply."""

    path: Mapping[str, str]
    """The route's parameters."""
    affected = 1
    """For the history: how many rows the route changed or gave out. With 0, it is not recorded."""
    details: Mapping[str, Any] = MappingProxyType({})
    """More for the history, such as an `action` that is more exact. Never a cell or a reference."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, service: Service) -> None:
        super().__init__(service.budget, dict(scope["headers"]))
        self.service = service
        self.plane = service.plane
        self.receive = receive
        self.status = 0
        self._scope = scope
        self._send = send
        self._reader: asyncio.Future[Message] | None = None
        self._guard: Guard | None = scope.get("state", {}).get(GUARD)
        self._task = self._guard.request_started() if self._guard else None

    def release(self) -> None:
        super().release()
        if self._guard:
            self._guard.request_ended(self._task)
        if self._reader:
            self._reader.cancel()

    def outlive_caller(self) -> None:
        """Go on to the end even if the caller hangs up."""
        if self._guard:
            self._guard.cancels = False

    @property
    def hung_up(self) -> bool:
        return self._guard is not None and self._guard.lost

    @property
    def body_type(self) -> str:
        """One of `TABLES`, or else JSON: many clients call that something else, or nothing."""
        return _preferred(self.headers.get(b"content-type", b""))

    @property
    def reply_type(self) -> str:
        """The one of `TABLES` and JSON that the caller would like most."""
        return _preferred(self.headers.get(b"accept", b""))

    @property
    def is_csv(self) -> bool:
        return self.body_type == CSV

    async def json(self, empty: bytes = b"") -> Any:
        """The body, parsed. `empty` stands in for a body that is absent."""
        if len(body := await self.body() or empty) > SMALL:
            return await self.plane.work.run(parse_json, body, self.settings)
        return parse_json(body, self.settings)

    async def body(self) -> bytes:
        """The whole body, inflated if it came compressed."""
        # The parser lets any number of leading zeros through, and `int` does not.
        if (declared := int(self.headers.get(b"content-length", b"").lstrip(b"0") or 0)) > SMALL:
            self._check_size(declared)
            self.check_room(declared)
        if self._guard and not self._guard.receiving_body:
            body = await self._receive()  # Most bodies come with their headers, and need no timer.
        else:
            try:
                async with asyncio.timeout(seconds := self.settings.max_transfer_seconds):
                    body = await self._receive()
            except TimeoutError:
                message = f"the body did not arrive within {seconds:g} s (--max-transfer-seconds)"
                raise TooSlow(message) from None
        if len(body) > SMALL:
            # uvicorn stops reading after a large body, and so would not see the caller hang up.
            self._reader = asyncio.ensure_future(self.receive())
        encoding = self.headers.get(b"content-encoding")
        if encoding is None or encoding.lower() == b"identity":
            return body
        return await self._inflate(body, encoding.lower())

    async def _receive(self) -> bytes:
        body, more = io.BytesIO(), True  # Its value is not copied at the end, as a bytearray's is.
        while more:
            if (message := await self.receive())["type"] == "http.disconnect":
                raise BadRequest("the caller closed the connection")
            part: bytes = message.get("body", b"")
            more = message.get("more_body", False)
            self._admit_part(part, so_far := body.tell())
            if not (more or so_far):
                return part
            body.write(part)
        return body.getvalue()

    async def _inflate(self, packed: bytes, encoding: bytes) -> bytes:
        name = encoding.decode("latin-1")
        if encoding not in _WINDOWS:
            raise UnsupportedEncoding(f"Content-Encoding {name!r} is unknown; use gzip or deflate")
        body, stream, taken, pending = bytearray(), zlib.decompressobj(_WINDOWS[encoding]), 0, b""
        while True:
            # In steps, so that the size is checked as it grows and other requests get turns.
            if not pending:
                pending = packed[taken : taken + SMALL]
                taken += len(pending)
            try:
                part = stream.decompress(pending, _SLICE)
            except zlib.error as error:
                raise BadRequest(f"the body is not valid {name} data: {error}") from None
            self._admit_part(part, so_far=len(body))
            body += part
            pending = stream.unconsumed_tail
            if stream.eof:
                pending = stream.unused_data
                if not pending and taken == len(packed):
                    return bytes(body)
                stream = zlib.decompressobj(_WINDOWS[encoding])  # gzip may have several members.
            elif not part and not pending and taken == len(packed):
                raise BadRequest(f"the body's {name} data ends too early")
            await asyncio.sleep(0)

    def _admit_part(self, part: bytes, so_far: int) -> None:
        self._check_size(so_far + len(part))
        self.admit(len(part))

    def _check_size(self, size: int) -> None:
        if size > self.settings.max_body_bytes:
            raise TooLarge(
                f"the body is larger than the limit of {self.settings.max_body_bytes:,} bytes "
                "(--max-body-bytes); send the rows in several requests"
            )

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
            if self._guard and self._scope["method"] == "POST":  # Such a reply's body is at hand.
                self._guard.output.join_next_two = True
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


@lru_cache(16)
def _preferred(header: bytes) -> str:
    listed = header.decode("latin-1").lower().replace("tab-separated-values", "csv")
    qualities = {}
    for each in listed.split(",")[:32]:
        kind, quality = each.partition(";")[0].strip(), _QUALITY.search(each)
        if kind in (JSON, *TABLES):
            qualities[kind] = float(quality[1]) if quality else 1.0
    return max(
        (kind for kind in qualities if qualities[kind]), key=qualities.__getitem__, default=JSON
    )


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


def _whole_number(least: int, given: object, info: ValidationInfo) -> int:
    if isinstance(given, str) and given.isdecimal() and len(given) < 100:
        given = int(given)
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if type(given) is not int or given < least:
        raise BadRequest(f"{info.field_name} must be a whole number, {least} or more")
    return given


Whole = Annotated[int, Field(ge=0), BeforeValidator(partial(_whole_number, 0))]
Positive = Annotated[int, Field(ge=1), BeforeValidator(partial(_whole_number, 1))]


class Options(BaseModel):
    """The options of a route. Each may be given in the query, or beside the data in a JSON body."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    min_revision: Whole = Field(
        0,
        description="Answer from this revision or a later one, or else with a 503. Use it to read "
        "your own teaching from another replica.",
    )

    @classmethod
    def from_query(cls, query: QueryParams, strict: bool) -> Self:
        fields = cls.model_fields
        if strict:
            refuse_unknown(query.keys(), fields, "this route has no query parameter")
        given: Json = {}
        for name in fields.keys() & query.keys():
            values = query.getlist(name)
            is_list = get_origin(fields[name].annotation) is list
            if len(values) > 1 and not is_list:
                raise BadRequest(f"the query parameter {quoted(name)} is given more than once")
            given[name] = values if is_list else values[0]
        return cls.model_validate(given)

    def with_body(self, body: Mapping[str, Any], *data_keys: str) -> Self:
        """These options, and those that a JSON body has beside its `data_keys`."""
        if len(body) == 1 and data_keys[0] in body:  # As in nearly every request.
            return self
        fields = type(self).model_fields
        refuse_unknown(body, [*data_keys, *fields], "this route has no option")
        added = self.model_validate({k: body[k] for k in fields if body.get(k) is not None})
        given = {name: getattr(added, name) for name in added.model_fields_set}
        for name in self.model_fields_set & given.keys():
            if given[name] != getattr(self, name):
                raise BadRequest(f"{name} has one value in the query and another in the body")
        return self.model_copy(update=given)


def refuse_unknown(given: Collection[str], known: Collection[str], problem: str) -> None:
    """An option that was passed over could teach, list or delete more than the caller meant."""
    for name in given:
        if name not in known:
            raise BadRequest(f"{problem} {quoted(name)}; {choices(name, list(known))}")


@dataclass(eq=False)
class Endpoint:
    """A route's function, with the checks that come before it. It is an ASGI application too.

    `of_model` gives the function the served version. `strict` refuses every option that is not
    declared. `action` is what the history calls a request that succeeds.
    """

    function: Callable[..., Awaitable[Any]]
    level: Level
    options: type[Options] | None
    of_model: bool
    strict: bool
    action: str | None

    @cached_property
    def _defaults(self) -> Options:
        return (self.options or Options).model_validate({})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self.respond(scope, receive)
        await response(scope, receive, send)

    async def respond(self, scope: Scope, receive: Receive) -> Response:
        request: HttpRequest = scope[REQUEST]
        request.receive = receive  # Middleware may have replaced it.
        request.path = path = scope["path_params"]
        request.grant.require(self.level)
        options = self._defaults
        if query := scope["query_string"]:
            options = options.from_query(QueryParams(query), self.strict)
        # Ignoring a body could carry out a delete that was meant as a dry run.
        if self.strict and scope["method"] != "POST" and (body := await request.json(b"{}")):
            named = quoted(next(iter(body))) if isinstance(body, dict) else "it"
            raise BadRequest(
                f"this route takes no body, so {named} would be ignored; use the query"
            )
        # A thread that has begun a change finishes it, so hanging up must not skip the history.
        if self.action and scope["method"] != "GET":
            request.outlive_caller()
        if self.of_model:
            served = await request.plane.find(request, path["name"], path.get("version"))
            if options.min_revision:
                await served.current(options.min_revision)
            content = await self.function(request, served, options)
        elif self.options:
            content = await self.function(request, options)
        else:
            content = await self.function(request)
        if self.action and request.affected and request.may_see_rows():
            details = {"action": self.action, **_filters(options), **request.details}
            await request.service.history.record(request, count=request.affected, **details)
        return content if isinstance(content, Response) else json_reply(content)


def _filters(options: Options) -> Json:
    """For the history. Only options that are known not to quote a row keep their values."""
    given = sorted(options.model_fields_set - _NOT_FILTERS)
    filters = {name: getattr(options, name) if name in _PLAIN_FILTERS else None for name in given}
    return {"filters": filters} if filters else {}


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
            error = NotFound("there is no such route; /docs lists them")
        case HTTPException():
            return json_reply({"error": error.detail}, error.status_code, error.headers)
    status, message = status_and_message(error)
    return json_reply({"error": message}, status, _ERROR_HEADERS.get(status))
