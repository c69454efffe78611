"""JSON replies, and the one place where an error becomes an HTTP status."""

from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from softwood.errors import SoftwoodError
from softwood_service import errors
from softwood_service.serialization import to_json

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
