"""Earlier names of what is now `Caller.may` and `Caller.require`."""

from starlette.requests import Request

from softwood_service.auth import Level
from softwood_service.http.context import caller_of

__all__ = ["Level", "may", "require"]


def may(request: Request, level: Level) -> bool:
    return caller_of(request).may(level)


def require(request: Request, level: Level) -> None:
    caller_of(request).require(level)
