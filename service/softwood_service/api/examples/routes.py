"""The examples routes: teach, list, export and delete."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from softwood.boundary.model import BoundaryModel
from softwood_service.api.examples.schemas import (
    ExamplePage,
    Revision,
    TeachOptions,
    TeachReply,
    TeachRequest,
)
from softwood_service.errors import Conflict
from softwood_service.http.auth import Level, require
from softwood_service.http.bodies import is_csv, parse_json, read_body
from softwood_service.http.parameters import min_revision
from softwood_service.http.responses import json_reply
from softwood_service.http.routing import MIN_REVISION, model_route, parameter
from softwood_service.service import service_of
from softwood_service.settings import Settings
from softwood_service.teaching import changes, export, listing
from softwood_service.teaching.batch import Batch
from softwood_service.teaching.replica import Follower

router = APIRouter(tags=["examples"])

_BINARY = {"schema": {"type": "string", "format": "binary"}}


@model_route(
    router,
    "POST",
    "/examples",
    body=TeachRequest,
    reply=TeachReply,
    csv=True,
    parameters=[
        parameter("new_classes", "query", "As in the JSON body, for CSV.", type="boolean"),
        parameter("source", "query", "For examples that name none.", type="string"),
    ],
)
async def teach(request: Request) -> Response:
    """Teach a batch, whole or not at all. The reply comes once it is on the disk.

    A CSV body has the model's columns and its target, and may have `example_id` and `source`.
    """
    follower, settings = await _follower(request), service_of(request).settings
    body = await read_body(request)

    def learn() -> Response:
        batch = _batch(request, body, follower.taught.model, settings)
        results, revision = changes.teach(follower, batch, settings.max_classes)
        return json_reply({"revision": revision, "results": results})

    return await follower.writing.run(learn)


@model_route(router, "GET", "/examples", reply=ExamplePage, parameters=[MIN_REVISION])
async def list_examples(
    request: Request,
    after: Annotated[str | None, Query(description="The previous page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, description="The most examples on a page.")] = 100,
    label: Annotated[str | None, Query(description="Only those with this label.")] = None,
    source: Annotated[str | None, Query(description="Only those from this source.")] = None,
    unfit: Annotated[bool | None, Query(description="Only those this version cannot read.")] = None,
) -> Response:
    """The taught examples that have not been deleted, oldest first."""
    follower = await _follower(request)
    limit = min(limit, service_of(request).settings.max_rows)
    query = listing.Query(after or None, limit, label, source, unfit)
    return await follower.browsing.run(lambda: json_reply(listing.page(follower, query)))


@model_route(
    router,
    "GET",
    "/examples/export",
    parameters=[MIN_REVISION],
    response_class=Response,
    responses={200: {"content": {"text/csv": _BINARY, "application/octet-stream": _BINARY}}},
)
async def export_examples(request: Request) -> Response:
    """All taught examples with their ids, for `softwood train`: CSV, or `.npz` for images."""
    follower = await _follower(request)
    write, suffix, kind = (
        (export.export_images, "npz", "application/octet-stream")
        if follower.taught.model.schema.image
        else (export.export_table, "csv", "text/csv")
    )
    headers = {"Content-Disposition": f'attachment; filename="examples.{suffix}"'}
    return Response(await follower.browsing.run(write, follower), 200, headers, kind)


@model_route(router, "DELETE", "/examples/{id:path}", reply=Revision)
async def delete_example(request: Request, id: str) -> Response:
    """Erase an example, so that the trees are as if it had never been taught."""
    follower = await _follower(request)
    return json_reply({"revision": await follower.writing.run(changes.delete, follower, id)})


async def _follower(request: Request) -> Follower:
    require(request, Level.TEACH)
    served = await service_of(request).find_model(request)
    if served.follower is None:
        raise Conflict(
            f"{served.name!r} is a forest, which takes no examples; train it with --model boundary"
        )
    if revision := min_revision(request):
        await served.follower.current(revision)
    return served.follower


def _batch(request: Request, body: bytes, model: BoundaryModel, settings: Settings) -> Batch:
    if is_csv(request):
        # DuckDB is large, and often never needed.
        from softwood.files.requests import read_examples

        read = read_examples(body, model.schema, model.outcome, settings.max_rows)
        lines = zip(*read, strict=True)
        keys = ("row", "label", "id", "source")
        content = {"examples": [dict(zip(keys, line, strict=True)) for line in lines]}
    else:
        content = parse_json(body, settings)
    options = TeachOptions.model_validate(dict(request.query_params))
    return Batch.prepare(TeachRequest.model_validate(content), options, model, settings)
