"""The /v1 routes that show what is inside a model: its importance, examples and nodes."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from softwood.arrays import Ints
from softwood.boundary.model import BoundaryModel
from softwood_service.api.page import schemas
from softwood_service.api.page.replies import Limit, bounded, reply
from softwood_service.auth import Level
from softwood_service.errors import Conflict
from softwood_service.http.context import caller_of, find_model, plane_of
from softwood_service.http.parameters import min_revision
from softwood_service.http.routing import MIN_REVISION, model_route

router = APIRouter(tags=["models"])


@model_route(router, "GET", "/importance", reply=schemas.Importance)
async def importance(request: Request) -> Response:
    """How much each column or pixel matters to a forest."""
    plane, served = plane_of(request), await find_model(request)
    facts = await plane.work.run(served.model.importance)
    return await reply(request, {**facts, "version": served.version})


@model_route(router, "GET", "/samples", reply=schemas.Rows, parameters=[MIN_REVISION])
async def samples(request: Request, limit: Limit = 20) -> Response:
    """Rows to try: the examples that the bundle stores, or else one typical row."""
    plane, served = plane_of(request), await find_model(request)
    model = (await served.current(min_revision(request))).model
    rows = await plane.work.run(model.sample_rows, bounded(limit, model.schema.width))
    return await reply(request, {"rows": rows, "version": served.version})


@model_route(router, "GET", "/nodes", reply=schemas.NodePage, parameters=[MIN_REVISION])
async def list_nodes(
    request: Request,
    tree: Annotated[int, Query(ge=0, description="Which tree of a boundary forest.")] = 0,
    node: Annotated[list[int] | None, Query(description="Only these nodes of it.")] = None,
    after: Annotated[int | None, Query(ge=0, description="The previous page's `next`.")] = None,
    limit: Limit = 1000,
    rows: Annotated[bool, Query(description="Give each example's `row` too.")] = False,
) -> Response:
    """One boundary tree's nodes. Taught rows go only to callers who may list examples."""
    plane, served = plane_of(request), await find_model(request)
    taught = await served.current(min_revision(request))
    if not isinstance(model := taught.model, BoundaryModel):
        raise Conflict(f"{served.name!r} is a forest, whose nodes hold no examples; use explain")
    limit = bounded(limit, model.schema.width if rows else 1)
    numbers = await plane.work.run(_chosen, model, tree, node, after)
    listed = await plane.work.run(model.describe_nodes, numbers[:limit].tolist(), rows)
    nodes = [{**each, "taught": taught.has(each["example"]["id"])} for each in listed]
    if rows and taught.revision and caller_of(request).may(Level.TEACH):
        await served.replica.fill_rows(each["example"] for each in nodes)
    following = nodes[-1]["node"] if len(numbers) > limit else None
    return await reply(
        request,
        {"nodes": nodes, "next": following, "version": served.version, "revision": taught.revision},
    )


def _chosen(model: BoundaryModel, tree: int, asked: list[int] | None, after: int | None) -> Ints:
    numbers = model.tree_nodes(tree)
    if asked is not None:
        numbers = numbers[np.isin(numbers, [each for each in asked if 0 <= each < model.nodes])]
    return numbers if after is None else numbers[numbers > min(after, model.nodes)]
