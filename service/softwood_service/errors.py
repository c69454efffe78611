"""The errors that end a request, each with its HTTP status. gRPC maps those to its codes."""

import traceback
from typing import ClassVar

from pydantic import ValidationError

from softwood.errors import LimitError, SoftwoodError, UnsupportedError

_LONGEST_MESSAGE = 2000


class ServiceError(Exception):
    """An error whose message is meant for the caller."""

    status: ClassVar[int]


class BadRequest(ServiceError):
    status = 400


class Unauthorized(ServiceError):
    """The caller has no valid key."""

    status = 401


class Forbidden(ServiceError):
    """The caller's key is too weak."""

    status = 403


class NotFound(ServiceError):
    status = 404


class UnknownModel(NotFound):
    """`DataPlane` adds the hint, since it depends on which models the caller may know of."""


class TooSlow(ServiceError):
    """The caller took too long to send the request or to read the reply."""

    status = 408


class Conflict(ServiceError):
    """The model or its examples, as they now stand, do not allow this."""

    status = 409


class LogIsOff(Conflict):
    def __init__(self) -> None:
        super().__init__("the prediction log is off; start the server with --log-predictions DAYS")


class TooLarge(ServiceError):
    status = 413


class UnsupportedEncoding(ServiceError):
    status = 415


class Unavailable(ServiceError):
    """The same request may well succeed in a moment."""

    status = 503


def status_and_message(error: Exception) -> tuple[int, str]:
    """What the caller is told of any error."""
    # The frames hold the parsed body, which a cycle through the error would keep for a long time.
    traceback.clear_frames(error.__traceback__)
    match error:
        case ServiceError():
            status = error.status
        case LimitError():
            status = TooLarge.status
        case UnsupportedError():
            status = Conflict.status
        case SoftwoodError():
            status = BadRequest.status
        case ValidationError():
            first = error.errors(include_url=False, include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "the body"
            return BadRequest.status, _printable(f"{where}: {first['msg']}")
        case _:
            return 500, "the server failed; its log has the cause under this X-Request-Id"
    return status, _printable(str(error))


def _printable(message: str) -> str:
    # A message may quote the request, which can be huge or not Unicode.
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} … {message[-_LONGEST_MESSAGE // 2 :]}"
    return message.encode(errors="replace").decode()
