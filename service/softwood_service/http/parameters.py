"""The options of a request, from its query or its body."""

from starlette.requests import Request

from softwood.errors import choices, quoted
from softwood_service.errors import BadRequest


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
