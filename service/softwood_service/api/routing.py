"""Declaring a route once: its addresses, the access it needs, its options and its OpenAPI entry.

Endpoints read their own bodies, because FastAPI's reading knows nothing of our limits and costs
more than a prediction. The classes given as `body` and `reply` describe the messages in OpenAPI.
"""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import cache, partial
from importlib.metadata import version
from typing import Annotated, Any, Self, TypeVar, get_origin

from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationInfo

from softwood.errors import choices, quoted
from softwood_service.api.http import caller_of, read_json
from softwood_service.auth import VARIABLES, Level
from softwood_service.errors import BadRequest

Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Response]])
Handler = Callable[[Request], Awaitable[Response]]
Json = dict[str, Any]

POST_HANDLERS: dict[str, Handler] = {}  # Those of the model routes, by path.
_BODIES: dict[str, type] = {}  # The request bodies that routes refer to, by name.
_REFERENCE = "#/components/schemas/{model}"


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
    def from_query(cls, request: Request) -> Self:
        if not request.scope["query_string"]:
            return _defaults(cls)  # type: ignore[no-any-return]
        query, fields = request.query_params, cls.model_fields
        if cls.model_config["extra"] == "forbid":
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
        if len(body) == 1 and data_keys[0] in body:
            return self
        fields = type(self).model_fields
        refuse_unknown(body, [*data_keys, *fields], "this route has no option")
        added = self.model_validate({k: body[k] for k in fields if body.get(k) is not None})
        given = {name: getattr(added, name) for name in added.model_fields_set}
        for name in self.model_fields_set & given.keys():
            if given[name] != getattr(self, name):
                raise BadRequest(f"{name} has one value in the query and another in the body")
        return self.model_copy(update=given)


@cache
def _defaults(options: type[Options]) -> Any:
    return options.model_validate({})


def refuse_unknown(given: Collection[str], known: Collection[str], problem: str) -> None:
    """An option that was passed over could teach, list or delete more than the caller meant."""
    for name in given:
        if name not in known:
            raise BadRequest(f"{problem} {quoted(name)}; {choices(name, list(known))}")


class Reply(BaseModel):
    """A reply, to which later releases may add keys."""

    model_config = ConfigDict(extra="allow")


class Error(BaseModel):
    error: str = Field(description="What is wrong, and where.")


ERRORS: dict[int | str, Json] = {
    "4XX": {"model": Error, "description": "The request is at fault."},
    503: {"model": Error, "description": "Overloaded or not ready; see `Retry-After`."},
}
PUBLIC: Json = {"security": [{}]}  # For `openapi_extra`: the route needs no key.


def _in_path(name: str, description: str, example: object, **schema: Any) -> Json:
    facts = {"name": name, "in": "path", "required": True, "description": description}
    return facts | {"example": example, "schema": schema}


PATH_PARAMETERS = {
    "name": _in_path("name", "The model's folder.", "penguins", type="string"),
    "version": _in_path("version", "A version of it.", 1, type="integer", minimum=1),
    "id": _in_path("id", "The example's or the prediction's id.", "ticket-17", type="string"),
}


def model_route(
    router: APIRouter,
    method: str,
    suffix: str,
    *,
    level: Level = Level.READ,
    body: type | None = None,
    reply: type[BaseModel] | None = None,
    csv: bool = False,
    api: str = "v1",
    **settings: Any,
) -> Callable[[Endpoint], Endpoint]:
    """Register an endpoint at `/v1/models/{name}SUFFIX`, with and without a version.

    The endpoint takes the request, and also `options` if it has any. The class that `options` is
    annotated with declares them. `settings` go to FastAPI's `add_api_route`.
    """
    responses = ERRORS | ({200: {"model": reply}} if reply else {}) | settings.pop("responses", {})

    def register(endpoint: Endpoint) -> Endpoint:
        declared = inspect.get_annotations(endpoint).get("options")
        options: type[Options] = declared or Options

        async def handler(request: Request) -> Response:
            if level > Level.READ:
                caller_of(request).require(level)
            if method != "POST" and api == "v1":
                await refuse_body(request)
            given = options.from_query(request) if declared or api == "v1" else None
            return await (endpoint(request, given) if declared else endpoint(request))

        needs = f"\n\nNeeds a key from `{VARIABLES[level]}`, or a stronger one."
        for infix in ("", "/versions/{version}"):
            path = f"/{api}/models/{{name}}{infix}{suffix}"
            in_path = [each for name, each in PATH_PARAMETERS.items() if "{" + name in path]
            router.add_api_route(
                path,
                handler,
                methods=[method],
                name=endpoint.__name__,
                description=(inspect.getdoc(endpoint) or "") + needs * (level > Level.READ),
                response_model=None,
                responses=responses,
                operation_id=f"{api}_{endpoint.__name__}{'_version' if infix else ''}",
                openapi_extra={"parameters": in_path + (_in_query(options) if declared else [])}
                | (request_body(body, csv=csv) if body else {}),
                **settings,
            )
            if method == "POST":
                POST_HANDLERS[path] = handler
        return endpoint

    return register


async def refuse_body(request: Request) -> None:
    """Ignoring a body would, for one, carry out a delete that was meant as a dry run."""
    if body := await read_json(request, empty=b"{}"):
        named = quoted(next(iter(body))) if isinstance(body, dict) else "its options"
        raise BadRequest(f"this route takes no body, so {named} would be ignored; use the query")


@cache
def _in_query(options: type[Options]) -> list[Json]:
    return [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in options.model_json_schema()["properties"].items()
    ]


def request_body(body: type, *, csv: bool = False, required: bool = True) -> Json:
    _BODIES[body.__name__] = body
    content: Json = {
        "application/json": {"schema": {"$ref": _REFERENCE.format(model=body.__name__)}}
    }
    if csv:
        content["text/csv"] = {"schema": {"type": "string"}}
    return {"requestBody": {"required": required, "content": content}}


ABOUT: Json = {
    "title": "softwood",
    "version": version("softwood"),
    "description": "Predict with, explain and teach soft decision forests and boundary trees. "
    'Every error is `{"error": "what is wrong and where"}`. On `/v1`, an unknown option is '
    "refused, and `min_revision` is allowed on every route. A route that takes a JSON body takes "
    "its options there or in the query.",
}


def document(app: FastAPI) -> Json:
    """FastAPI's OpenAPI document, with the bodies and the key that our own layers read."""
    generated = app.openapi()
    _, bodies = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(body)) for name, body in _BODIES.items()],
        ref_template=_REFERENCE,
    )
    components = {
        "schemas": bodies["$defs"] | generated["components"]["schemas"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    # Relative to the document, so that requests from the page keep a proxy's prefix.
    servers = [{"url": "."}]
    return generated | {"components": components, "security": [{"key": []}, {}], "servers": servers}
