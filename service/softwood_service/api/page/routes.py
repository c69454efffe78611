"""Serving the two pages, the web page and /docs, neither of which makes an outside request."""

import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

from softwood_service.api.http import json_reply
from softwood_service.api.routing import document

# Trusted Types make the browser refuse any text that a script tries to use as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # The names never change, so a browser must ask again or it would mix two releases' modules.
    "Cache-Control": "no-cache",
}
# Windows' registry may call these plain text, which browsers refuse to run as modules.
mimetypes.add_type("text/javascript", ".js")
_files = StaticFiles(directory=Path(__file__).with_name("static"))
swagger_files = StaticFiles(packages=[("fastapi_offline", "static")])

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    # KServe's client asks here whether a server is alive, and does not say that it wants JSON.
    stands_in = request.app.service.settings.default_output is not None
    if stands_in and "text/html" not in request.headers.get("accept", ""):
        return json_reply({"status": "alive"}, headers={"Cache-Control": "no-store"})
    return await page_file(request, "index.html")


@router.get("/static/page/{path:path}")
async def page_file(request: Request, path: str) -> Response:
    reply = await _files.get_response(path, request.scope)
    reply.headers.update(_HEADERS)
    return reply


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
    return json_reply(document(request.app))
