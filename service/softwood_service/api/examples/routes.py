"""The routes that teach, list, export and delete examples, and change classes."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from softwood_service.api.examples import schemas
from softwood_service.api.examples.reading import check_query, class_event, filters_of, read_batch
from softwood_service.auth import Level
from softwood_service.http.bodies import read_body, read_json
from softwood_service.http.context import caller_of, find_model, plane_of
from softwood_service.http.parameters import min_revision
from softwood_service.http.responses import json_reply
from softwood_service.http.routing import MIN_REVISION, model_route, parameter
from softwood_service.models.served import Served
from softwood_service.teaching.verbs import classes, delete, listing
from softwood_service.teaching.verbs.export import export

router = APIRouter(tags=["examples"])

_BINARY = {"schema": {"type": "string", "format": "binary"}}


@model_route(
    router,
    "POST",
    "/examples",
    body=schemas.TeachRequest,
    reply=schemas.TeachReply,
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
    served, plane = await _served(request, schemas.TeachQuery), plane_of(request)
    replica, settings, body = served.replica, plane.settings, await read_body(request)
    batch = await replica.writing.run(read_batch, request, body, replica, settings)
    return json_reply(await plane.teach(caller_of(request), served, batch))


@model_route(router, "GET", "/examples", reply=schemas.ExamplePage, parameters=[MIN_REVISION])
async def list_examples(request: Request, query: Annotated[schemas.ListQuery, Query()]) -> Response:
    """The taught examples that have not been deleted, each with its support."""
    replica = (await _served(request, schemas.ListQuery)).replica
    limit, newest = min(query.limit, plane_of(request).settings.max_rows), query.order == "newest"
    paging = listing.Paging(limit, query.after or None, query.start, newest, query.shown)
    return await replica.reading.run(
        lambda: json_reply(listing.page(replica, filters_of(query), paging))
    )


@model_route(
    router, "GET", "/examples/summary", reply=schemas.ExampleSummary, parameters=[MIN_REVISION]
)
async def summarise_examples(request: Request) -> Response:
    """The commonest sources and labels, each with its number of examples."""
    replica = (await _served(request)).replica
    return json_reply(await replica.reading.run(listing.summary, replica))


@model_route(
    router,
    "GET",
    "/examples/export",
    parameters=[MIN_REVISION],
    response_class=Response,
    responses={200: {"content": {"text/csv": _BINARY, "application/octet-stream": _BINARY}}},
)
async def export_examples(
    request: Request, query: Annotated[schemas.FilterQuery, Query()]
) -> Response:
    """The taught examples with their ids, for `softwood train`: CSV, or `.npz` for pixels."""
    replica = (await _served(request, schemas.FilterQuery)).replica
    file = await replica.reading.run(export, replica, filters_of(query))

    async def parts() -> AsyncIterator[bytes]:
        while (part := await replica.reading.finish(lambda: next(file.parts, None))) is not None:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="examples.{file.suffix}"'}
    return StreamingResponse(parts(), 200, headers, file.media_type)


@model_route(router, "DELETE", "/examples", reply=schemas.Deleted)
async def delete_examples(
    request: Request, query: Annotated[schemas.BulkDeleteQuery, Query()]
) -> Response:
    """Erase all the taught examples that match, as one revision. It needs at least one filter."""
    replica = (await _served(request, schemas.BulkDeleteQuery)).replica
    options = filters_of(query), query.dry_run, query.expect, query.requeue
    threads = replica.reading if query.dry_run else replica.writing
    return json_reply(await threads.run(delete.delete_matching, replica, *options))


@model_route(router, "DELETE", "/examples/{id:path}", reply=schemas.Revision)
async def delete_example(
    request: Request, id: str, query: Annotated[schemas.DeleteQuery, Query()]
) -> Response:
    """Erase an example, so that the model is as if it had never been taught it."""
    replica = (await _served(request, schemas.DeleteQuery)).replica
    revision = await replica.writing.run(delete.delete_one, replica, id, query.requeue)
    return json_reply({"revision": revision})


@model_route(router, "GET", "/classes", reply=schemas.Classes, parameters=[MIN_REVISION])
async def list_classes(request: Request) -> Response:
    """The classes as they are called now, and those that were renamed or retired."""
    return json_reply(classes.describe(await (await _served(request)).replica.current()))


@model_route(router, "POST", "/classes", body=schemas.ClassesRequest, reply=schemas.Classes)
async def change_classes(request: Request) -> Response:
    """Rename, merge, retire or restore classes, for every version of the model."""
    replica = (await _served(request)).replica
    event = class_event(await read_json(request))
    return json_reply(await replica.writing.run(classes.change, replica, event))


async def _served(request: Request, query: type[BaseModel] | None = None) -> Served:
    """For a caller with the right to teach, and at the revision that was asked for."""
    caller_of(request).require(Level.TEACH)
    served = await find_model(request)
    await plane_of(request).replica(caller_of(request), served, min_revision(request))
    check_query(request, query)
    return served
