"""The errors that end a request, each with its HTTP status."""

from typing import ClassVar


class HttpError(Exception):
    """An error whose message is meant for the caller."""

    status: ClassVar[int]
    headers: ClassVar[dict[str, str]] = {}


class BadRequest(HttpError):
    status = 400


class Unauthorized(HttpError):
    status = 401
    headers: ClassVar[dict[str, str]] = {"WWW-Authenticate": "Bearer"}


class Forbidden(HttpError):
    status = 403


class NotFound(HttpError):
    status = 404


class TooSlow(HttpError):
    status = 408
    headers: ClassVar[dict[str, str]] = {"Connection": "close"}


class Conflict(HttpError):
    status = 409


class TooLarge(HttpError):
    status = 413


class UnsupportedEncoding(HttpError):
    status = 415


class Unavailable(HttpError):
    """The same request may well succeed in a moment."""

    status = 503
    headers: ClassVar[dict[str, str]] = {"Retry-After": "1"}
