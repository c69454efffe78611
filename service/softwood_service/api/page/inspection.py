"""The /v1 routes that the web page needs: what is inside a model, and how it reads a file."""

from typing import Annotated, Any

import numpy as np
from fastapi import Response
from pydantic import Field

from softwood.arrays import Floats, Ints
from softwood.boundary.model import BoundaryModel
from softwood.explain.boundary import ListedNode
from softwood.explain.forest import UNSEEN_TEXT
from softwood.schema import Schema
from softwood_service.api.http import HttpRequest, Options, Positive, Whole, json_reply
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import Row, RowsBody, read_rows
from softwood_service.errors import BadRequest, Conflict
from softwood_service.served import Served

MOST_ITEMS = 10_000
MOST_VALUES = 250_000
"""A reply ends before its rows hold more cells or pixels than this, but never before the first."""

Limit = Annotated[Positive, Field(description="The most to give; a reply may end sooner.")]


class SamplesOptions(Options):
    limit: Limit = 20


class NodesOptions(Options):
    tree: Whole = Field(0, description="Which tree of a boundary forest.")
    node: list[int] = Field([], description="Only these nodes of it. Repeat it for each.")
    after: Whole | None = Field(None, description="The previous page's `next`.")
    limit: Limit = 1000
    rows: bool = Field(False, description="Give each example's `row` too.")


class RowsOptions(Options):
    start: Whole = Field(0, description="How many rows to skip.")
    limit: Limit = 100


def _bounded(limit: int, width: int) -> int:
    return min(limit, MOST_ITEMS, max(1, MOST_VALUES // width))


async def _reply(request: HttpRequest, content: dict[str, Any]) -> Response:
    plane = request.plane
    response = await plane.work.run(json_reply, content)
    plane.check_reply(len(response.body))
    return response


class Importance(Reply):
    importance: dict[str, float] | list[list[float]] | None = Field(
        description="By column, or H x W for images; null for a boundary model."
    )
    version: int


class Rows(Reply):
    rows: list[Row]
    version: int


class Cells(Reply):
    names: list[str] = Field(description="The file's header.")
    cells: list[list[str | None]] = Field(description="Its rows, without the empty ones.")
    positions: list[int | None] = Field(description="Where each of the model's columns is.")
    version: int


class Node(ListedNode):
    taught: bool
    """Whether it is a lesson in the server's store."""


class NodePage(Reply):
    nodes: list[Node] = Field(description="By number, so each comes after its parent.")
    next: int | None = Field(description="The next page's `after`; null on the last page.")
    version: int
    revision: int = Field(description="A delete renumbers the nodes: start again if this changes.")


routes = Routes("models")


@routes.model("GET", "/importance", reply=Importance)
async def importance(request: HttpRequest, served: Served, options: Options) -> Response:
    """How much each column or pixel matters to a forest."""
    plane = request.plane
    facts = await plane.work.run(served.bundled.importance)
    return await _reply(request, {**facts, "version": served.version})


@routes.model("GET", "/samples", reply=Rows)
async def samples(request: HttpRequest, served: Served, options: SamplesOptions) -> Response:
    """Rows to try: the stored training rows that the caller may see, or else one typical row."""
    plane = request.plane
    model = (await plane.visible(request, served, options.min_revision)).model
    rows = await plane.work.run(model.sample_rows, _bounded(options.limit, model.schema.width))
    return await _reply(request, {"rows": rows, "version": served.version})


@routes.model("GET", "/nodes", reply=NodePage)
async def list_nodes(request: HttpRequest, served: Served, options: NodesOptions) -> Response:
    """One boundary tree's nodes. A row that is not public needs a key that may list examples."""
    plane = request.plane
    taught, model, fill_rows = await plane.visible(request, served, options.min_revision)
    if not isinstance(model, BoundaryModel):
        raise Conflict(f"{served.name!r} is a forest, whose nodes hold no examples; use explain")
    rows = options.rows
    limit = _bounded(options.limit, model.schema.width if rows else 1)
    numbers = await plane.work.run(_chosen, model, options)
    listed = await plane.work.run(model.describe_nodes, numbers[:limit].tolist(), rows)
    nodes = [{**each, "taught": taught.has(each["example"]["id"])} for each in listed]
    if rows and fill_rows:
        await fill_rows(each["example"] for each in nodes)
    following = nodes[-1]["node"] if len(numbers) > limit else None
    return await _reply(
        request,
        {"nodes": nodes, "next": following, "version": served.version, "revision": taught.revision},
    )


def _chosen(model: BoundaryModel, options: NodesOptions) -> Ints:
    numbers = model.tree_nodes(options.tree)
    if options.node:
        asked = [each for each in options.node if 0 <= each < model.nodes]
        numbers = numbers[np.isin(numbers, asked)]
    return numbers if options.after is None else numbers[numbers > min(options.after, model.nodes)]


@routes.model("POST", "/rows", body=RowsBody, reply=Rows, csv=True)
async def rows_as_read(request: HttpRequest, served: Served, options: RowsOptions) -> Response:
    """The rows that were sent, as the model reads them, without any text or photo."""
    plane = request.plane
    schema = served.bundled.schema
    plain = [codec.column for codec in schema.codecs if not codec.encoded] if schema.encoded else []
    if plain and request.is_csv:
        # Embedding the text would be most of the work, and could not be given back.
        schema, body = schema.with_columns(plain), await request.body()
        values = await plane.work.run(_values, body, schema, plane.settings.max_rows)
    else:
        read, options = await read_rows(request, served, options)
        values = read.values
    some = values[options.start :][: _bounded(options.limit, schema.width)]
    rows = await plane.work.run(schema.rows, some, UNSEEN_TEXT)
    return await _reply(request, {"rows": rows, "version": served.version})


@routes.model("POST", "/cells", reply=Cells)
async def cells_as_written(request: HttpRequest, served: Served, options: Options) -> Response:
    """All columns of a `text/csv` body as text, with one row for each of its predictions."""
    plane = request.plane
    schema = served.bundled.schema
    if not request.is_csv or schema.pictures:
        raise BadRequest("send a table model a CSV file, with Content-Type: text/csv")
    body = await request.body()
    content = await plane.work.run(_cells, body, schema, plane.settings.max_rows)
    return await _reply(request, {**content, "version": served.version})


def _values(body: bytes, schema: Schema, max_rows: int) -> Floats:
    # Arrow is large, and most servers never need it.
    from softwood.data.files import requests

    return requests.read_rows(body, schema, max_rows)


def _cells(body: bytes, schema: Schema, max_rows: int) -> dict[str, Any]:
    from softwood.data.files import requests

    return requests.read_sheet(body, schema, max_rows)
