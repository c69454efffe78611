"""Declaring a route once: its addresses, the access it needs, its options and its OpenAPI entry.

Endpoints read their own bodies, because FastAPI's reading knows nothing of our limits and costs
more than a prediction. The classes given as `body` and `reply` describe the messages in OpenAPI.
"""

import inspect
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from softwood_service.api.http import Endpoint, Json, Options
from softwood_service.auth import Level
from softwood_service.telemetry.logs import PROBES

Function = TypeVar("Function", bound=Callable[..., Any])

BINARY = "application/octet-stream"
POST_ENDPOINTS: dict[str, Endpoint] = {}  # By path.
_BODIES: dict[str, type] = {}  # The request bodies that routes refer to, by name.
_REFERENCE = "#/components/schemas/{model}"
_IN_PATH: dict[str, Json] = {
    "name": {"description": "The model's folder.", "example": "penguins"},
    "version": {"description": "A version of it.", "schema": {"type": "integer", "minimum": 1}},
    "id": {"description": "The example's or the prediction's id."},
    "reference": {"description": "Your own id for what rows are about."},
}


class Reply(BaseModel):
    """A reply, to which later releases may add keys."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class Error(BaseModel):
    error: str = Field(description="What is wrong, and where.")


class Routes:
    """A group of routes under one heading, which all need at least `level`."""

    def __init__(self, heading: str, level: Level = Level.READ, api: str = "v1") -> None:
        errors: dict[int | str, Json] = {
            "4XX": {"model": Error, "description": "The request is at fault."},
            503: {"model": Error, "description": "Overloaded or not ready; see `Retry-After`."},
        }
        self.router = APIRouter(tags=[heading], responses=errors)
        self._level = level
        self._api = api

    def model(self, methods: str, suffix: str, **facts: Any) -> Callable[[Function], Function]:
        """Like `plain`, at `/v1/models/{name}SUFFIX`, with and without a version.

        The function takes the request, the served version, and the route's options. The class
        that `options` is annotated with declares them.
        """
        model = f"/{self._api}/models/{{name}}"
        current = self.plain(methods, model + suffix, **facts)
        pinned = self.plain(methods, model + "/versions/{version}" + suffix, **facts)
        return lambda function: pinned(current(function))

    def plain(
        self,
        methods: str,
        path: str,
        *,
        body: type | None = None,
        reply: Any = None,
        also_takes: tuple[str, ...] = (),
        action: str | None = None,
        also_gives: tuple[str, ...] = (),
    ) -> Callable[[Function], Function]:
        """Serve a function of the request at `path`. It returns a response, or content for JSON.

        Of several `methods`, such as "GET HEAD", OpenAPI lists the first. `also_takes` and
        `also_gives` name the media types, other than JSON, of the body and of the reply.

        A route that changes anything, or gives out stored rows, names its `action` for the history,
        and sets `request.affected`.
        """

        def register(function: Function) -> Function:
            takes = inspect.get_annotations(function)
            options, strict = takes.get("options"), path.startswith("/v1/")
            endpoint = Endpoint(function, self._level, options, "served" in takes, strict, action)

            async def handler(request: Request) -> Response:
                return await endpoint.respond(request.scope, request.receive)

            extra: Json = {"parameters": _parameters(path, options)}
            if body:
                extra["requestBody"] = _request_body(body, also_takes)
            if path in PROBES:
                extra["security"] = [{}]
            description = inspect.getdoc(function) or ""
            if self._level > Level.READ:
                description += f"\n\nNeeds a key with the role `{self._level.name.lower()}`."
            if action:
                description += f"\n\nIf it succeeds, the history calls it `{action}`."
            name = function.__name__
            for at, method in enumerate(methods.split()):
                self.router.add_api_route(
                    path,
                    handler,
                    methods=[method],
                    name=name,
                    description=description,
                    operation_id=f"{self._api}_{name}{'_version' if '{version}' in path else ''}",
                    include_in_schema=at == 0,
                    response_model=reply,
                    responses={200: {"content": {kind: {} for kind in also_gives}}},
                    openapi_extra=extra,
                )
            if methods == "POST":
                POST_ENDPOINTS[path] = endpoint
            return function

        return register


def _parameters(path: str, options: type[Options] | None) -> list[Json]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, **facts}
        for name, facts in _IN_PATH.items()
        if "{" + name in path
    ]
    return in_path + _in_query(options) if options else in_path


@cache
def _in_query(options: type[Options]) -> list[Json]:
    return [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in options.model_json_schema()["properties"].items()
    ]


def _request_body(body: type, others: tuple[str, ...]) -> Json:
    _BODIES[body.__name__] = body
    content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=body.__name__)}}}
    return {"content": content | {kind: {"schema": {"type": "string"}} for kind in others}}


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
