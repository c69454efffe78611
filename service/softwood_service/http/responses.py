"""JSON replies, and the one place where an exception becomes a status."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from softwood.errors import LimitError, SoftwoodError, UnsupportedError
from softwood_service.errors import HttpError

EXPECTED = (
    HttpError,
    SoftwoodError,
    ValidationError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
)
NUMBER_BYTES = 13  # About what a float32 takes in JSON.
FEW_NUMBERS = 10_000  # A reply with no more is written in less time than a thread would take.
_JSON_TYPE = (b"content-type", b"application/json")
_LONGEST_MESSAGE = 2000


def to_json(content: Any) -> bytes:
    """NumPy arrays are written as lists, and NaN as null."""
    # orjson hands an array that is not contiguous to `default`.
    return orjson.dumps(content, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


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
    # The frames hold the parsed body, which a cycle through the error would keep for a long time.
    traceback.clear_frames(error.__traceback__)
    match error:
        case HttpError():
            return _error(error.status, str(error), error.headers)
        case LimitError():
            return _error(413, str(error))
        case UnsupportedError():
            return _error(409, str(error))
        case SoftwoodError():
            return _error(400, str(error))
        case ValidationError() | RequestValidationError():
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the body"
            return _error(400, f"{where}: {first['msg']}")
        case HTTPException(status_code=404):
            return _error(404, "there is no such route; /docs lists them")
        case HTTPException():
            return _error(error.status_code, error.detail, error.headers)
        case ClientDisconnect():
            return _error(400, "the caller closed the connection")
    return _error(500, "the server failed; its log has the cause under this reply's X-Request-Id")


def _error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A message may quote the request, which can be huge or not Unicode.
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} … {message[-_LONGEST_MESSAGE // 2 :]}"
    return json_reply({"error": message.encode(errors="replace").decode()}, status, headers)
