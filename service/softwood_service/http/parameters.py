"""The options of a request, from its query or its body."""

from starlette.requests import Request

from softwood.errors import choices, quoted
from softwood_service.errors import BadRequest


def whole_number(given: object, name: str) -> int:
    if isinstance(given, str) and given.isdecimal() and len(given) < 20:
        return int(given)
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if type(given) is not int or given < 0:
        raise BadRequest(f"{name} must be a whole number, 0 or more")
    return given


def known_query(request: Request, *names: str) -> None:
    """Refuse any query parameter but these, where ignoring a misspelt one would do harm."""
    for name in request.query_params:
        if name not in names:
            hint = choices(name, names) if names else "it takes none"
            raise BadRequest(f"this route has no query parameter {quoted(name)}; {hint}")


def min_revision(request: Request) -> int:
    if not request.scope["query_string"]:
        return 0
    return whole_number(request.query_params.get("min_revision", 0), "min_revision")
