"""The errors that end a request. Each transport maps these kinds to its own codes, in one table.

What can go wrong between a served model and its example store.
"""

import traceback

from pydantic import ValidationError

from softwood.errors import LimitError, SoftwoodError, UnsupportedError

_LONGEST_MESSAGE = 2000


class ServiceError(Exception):
    """An error whose message is meant for the caller."""


class BadRequest(ServiceError):
    pass


class Unauthorized(ServiceError):
    """The caller has no valid key."""


class Forbidden(ServiceError):
    """The caller's key is too weak."""


class NotFound(ServiceError):
    pass


class TooSlow(ServiceError):
    """The caller took too long to send the request or to read the reply."""


class Conflict(ServiceError):
    """The model or its examples, as they now stand, do not allow this."""


class TooLarge(ServiceError):
    pass


class UnsupportedEncoding(ServiceError):
    pass


class Unavailable(ServiceError):
    """The same request may well succeed in a moment."""


class Internal(ServiceError):
    """Stands for any error that is not the caller's doing."""


def explained(error: Exception) -> tuple[type[ServiceError], str]:
    """Which of the kinds above an error is, and what the caller may be told."""
    # The frames hold the parsed body, which a cycle through the error would keep for a long time.
    traceback.clear_frames(error.__traceback__)
    kind: type[ServiceError]
    match error:
        case ServiceError():
            kind = next(each for each in type(error).__mro__ if each.__module__ == __name__)
        case LimitError():
            kind = TooLarge
        case UnsupportedError():
            kind = Conflict
        case SoftwoodError():
            kind = BadRequest
        case ValidationError():
            first = error.errors(include_url=False, include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "the body"
            return BadRequest, _printable(f"{where}: {first['msg']}")
        case _:
            return Internal, "the server failed; its log has the cause under this X-Request-Id"
    return kind, _printable(str(error))


def _printable(message: str) -> str:
    # A message may quote the request, which can be huge or not Unicode.
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} … {message[-_LONGEST_MESSAGE // 2 :]}"
    return message.encode(errors="replace").decode()


class StoreUnavailable(Unavailable):
    """The store cannot be reached, read or written just now."""


class StoreRefused(StoreUnavailable):
    """The store works, but holds something that this process must not touch."""


class StoreDamaged(StoreUnavailable):
    """Something in the store is not as it was written."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the example store is damaged (--state): {what}; restore a backup of it")
