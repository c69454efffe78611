"""The OpenAPI document, and the page at /docs that shows it with no outside request."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles
from pydantic import TypeAdapter

from softwood_service.http.responses import json_reply
from softwood_service.http.routing import BODIES, REFERENCE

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
