"""The /v1 routes that show what is inside a model: its importance, rows and nodes."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from softwood.arrays import Ints
from softwood.boundary.model import BoundaryModel
from softwood.forest.explanations import UNSEEN_TEXT
from softwood_service.api.page import schemas
from softwood_service.api.v1.reading import read_rows
from softwood_service.api.v1.schemas import PredictRequest
from softwood_service.auth import Level
from softwood_service.errors import Conflict
from softwood_service.http.context import caller_of, find_model, plane_of
from softwood_service.http.parameters import min_revision
from softwood_service.http.responses import json_reply
from softwood_service.http.routing import MIN_REVISION, model_route

router = APIRouter(tags=["models"])

MOST_ITEMS = 10_000
MOST_VALUES = 250_000
"""A reply ends before its rows hold more cells or pixels than this, but never before the first."""

Limit = Annotated[int, Query(ge=1, description="The most to give; a reply may end sooner.")]


@model_route(router, "GET", "/importance", reply=schemas.Importance)
async def importance(request: Request) -> Response:
    """How much each column or pixel matters to a forest."""
    plane, served = plane_of(request), await find_model(request)
    facts = await plane.work.run(served.model.importance)
    return await _reply(request, {**facts, "version": served.version})


@model_route(router, "GET", "/samples", reply=schemas.Rows, parameters=[MIN_REVISION])
async def samples(request: Request, limit: Limit = 20) -> Response:
    """Rows to try: the examples that the bundle stores, or else one typical row."""
    plane, served = plane_of(request), await find_model(request)
    model = (await served.current(min_revision(request))).model
    rows = await plane.work.run(model.sample_rows, _bounded(limit, model.schema.width))
    return await _reply(request, {"rows": rows, "version": served.version})


@model_route(router, "POST", "/rows", body=PredictRequest, reply=schemas.Rows, csv=True)
async def rows_as_read(
    request: Request,
    start: Annotated[int, Query(ge=0, description="How many rows to skip.")] = 0,
    limit: Limit = 100,
) -> Response:
    """The rows that were sent, as the model reads them. Nothing is stored."""
    plane, served = plane_of(request), await find_model(request)
    schema = served.model.schema
    sent, _ = await read_rows(request, served)
    some = sent.values[start : start + _bounded(limit, schema.width)]
    rows = await plane.work.run(schema.rows, some, UNSEEN_TEXT)
    return await _reply(request, {"rows": rows, "version": served.version})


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
    if (replica := served.replica) is None:
        raise Conflict(f"{served.name!r} is a forest, whose nodes hold no examples; use explain")
    taught = await replica.current(min_revision(request))
    model = taught.model
    limit = _bounded(limit, model.schema.width if rows else 1)
    numbers = await plane.work.run(_chosen, model, tree, node, after)
    listed = await plane.work.run(model.describe_nodes, numbers[:limit].tolist(), rows)
    nodes = [{**each, "taught": each["example"]["id"] in taught.places} for each in listed]
    if rows and taught.revision and caller_of(request).may(Level.TEACH):
        await replica.browsing.run(replica.add_rows, nodes)
    following = nodes[-1]["node"] if len(numbers) > limit else None
    return await _reply(
        request,
        {"nodes": nodes, "next": following, "version": served.version, "revision": taught.revision},
    )


def _bounded(limit: int, width: int) -> int:
    return min(limit, MOST_ITEMS, max(1, MOST_VALUES // width))


def _chosen(model: BoundaryModel, tree: int, asked: list[int] | None, after: int | None) -> Ints:
    numbers = model.tree_nodes(tree)
    if asked is not None:
        numbers = numbers[np.isin(numbers, [each for each in asked if 0 <= each < model.nodes])]
    return numbers if after is None else numbers[numbers > min(after, model.nodes)]


async def _reply(request: Request, content: dict[str, Any]) -> Response:
    plane = plane_of(request)
    reply = await plane.work.run(json_reply, content)
    plane.settings.check_reply(len(reply.body))
    return reply
