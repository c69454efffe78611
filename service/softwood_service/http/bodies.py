"""Reading a request's body within the limits, and parsing it as JSON."""

import asyncio
import zlib
from contextlib import aclosing
from typing import Any

import orjson
import pydantic_core
from starlette.requests import Request

from softwood_service.caller import Caller
from softwood_service.errors import BadRequest, TooLarge, TooSlow, UnsupportedEncoding
from softwood_service.http.connection import CONNECTION, Connection
from softwood_service.http.context import caller_of, plane_of
from softwood_service.serialization import SMALL
from softwood_service.settings import Settings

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
