"""Declaring routes: both addresses of a model's route, and its schemas for OpenAPI.

Endpoints read their own bodies, because FastAPI's reading knows nothing of our limits and costs
more than a prediction. The pydantic classes given here only describe those bodies.

The OpenAPI document, and the page at /docs that shows it with no outside request.
"""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, TypeAdapter

from softwood_service.api.http import json_reply

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
Json = dict[str, Any]

REFERENCE = "#/components/schemas/{model}"
BODIES: dict[str, type] = {}  # The request bodies that routes refer to, by name.


class Error(BaseModel):
    error: str = Field(description="What is wrong, and where.")


ERRORS: dict[int | str, Json] = {
    "4XX": {"model": Error, "description": "The request is at fault."},
    503: {"model": Error, "description": "Overloaded or not ready; see `Retry-After`."},
}
PUBLIC: Json = {"security": [{}]}  # For `openapi_extra`: the route needs no key.


def parameter(name: str, place: str, description: str, **schema: Any) -> Json:
    """An OpenAPI parameter that the endpoint reads for itself."""
    facts = {"name": name, "in": place, "description": description, "required": place == "path"}
    return facts | {"schema": schema}


NAME = parameter("name", "path", "The model's folder.", type="string") | {"example": "penguins"}
VERSION = parameter("version", "path", "A version.", type="integer", minimum=1) | {"example": 1}
MIN_REVISION = parameter(
    "min_revision",
    "query",
    "Answer from this revision or a later one, or else with a 503.",
    type="integer",
    minimum=0,
)


def request_body(body: type, *, csv: bool = False, required: bool = True) -> Json:
    BODIES[body.__name__] = body
    content: Json = {
        "application/json": {"schema": {"$ref": REFERENCE.format(model=body.__name__)}}
    }
    if csv:
        content["text/csv"] = {"schema": {"type": "string"}}
    return {"requestBody": {"required": required, "content": content}}


def model_route(
    router: APIRouter,
    method: str,
    suffix: str,
    *,
    body: type | None = None,
    reply: type[BaseModel] | None = None,
    csv: bool = False,
    parameters: Sequence[Json] = (),
    api: str = "v1",
    **options: Any,
) -> Callable[[Endpoint], Endpoint]:
    """Register an endpoint at `/v1/models/{name}SUFFIX`, with and without a version.

    `options` go to FastAPI's `add_api_route`.
    """
    responses = ERRORS | ({200: {"model": reply}} if reply else {}) | options.pop("responses", {})

    def register(endpoint: Endpoint) -> Endpoint:
        for infix, named in (("", [NAME]), ("/versions/{version}", [NAME, VERSION])):
            router.add_api_route(
                f"/{api}/models/{{name}}{infix}{suffix}",
                endpoint,
                methods=[method],
                response_model=None,
                responses=responses,
                operation_id=f"{api}_{endpoint.__name__}{'_version' if infix else ''}",
                openapi_extra={"parameters": [*named, *parameters]}
                | (request_body(body, csv=csv) if body else {}),
                **options,
            )
        return endpoint

    return register


ABOUT: dict[str, Any] = {
    "title": "softwood",
    "version": version("softwood"),
    "description": "Predict with, explain and teach soft decision forests and boundary trees. "
    'Every error is `{"error": "what is wrong and where"}`.',
}
swagger_files = StaticFiles(packages=[("fastapi_offline", "static")])
router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def docs() -> Response:
    # Relative addresses, so that the page also works under a proxy's prefix.
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="softwood API",
        swagger_js_url="static/docs/swagger-ui-bundle.js",
        swagger_css_url="static/docs/swagger-ui.css",
        swagger_favicon_url="static/docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/openapi.json")
def openapi(request: Request) -> Response:
    return json_reply(_document(request.app))


def _document(app: FastAPI) -> dict[str, Any]:
    """FastAPI's document, with the bodies and the key that our own layers read."""
    document = app.openapi()
    _, bodies = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(body)) for name, body in BODIES.items()],
        ref_template=REFERENCE,
    )
    components = {
        "schemas": bodies["$defs"] | document["components"]["schemas"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    # Relative to the document, so that requests from the page keep a proxy's prefix.
    servers = [{"url": "."}]
    return document | {"components": components, "security": [{"key": []}, {}], "servers": servers}
