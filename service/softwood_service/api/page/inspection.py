"""The /v1 routes that the web page needs: what is inside a model, and reading what users give."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from fastapi import Response
from pydantic import Field

from softwood.arrays import Floats, Ints
from softwood.boundary.model import BoundaryModel
from softwood.bundle import Bundle, read_manifest
from softwood.data.numbers import spelled
from softwood.errors import BundleError, quoted
from softwood.explain.boundary import ListedNode
from softwood.recipe import round_of
from softwood.schema import UNSEEN_TEXT, Schema
from softwood_service.api.http import CSV, HttpRequest, Options, Positive, Whole, json_reply
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import (
    Predictions,
    Row,
    RowsBody,
    predictions_content,
    read_rows,
    rows_in,
)
from softwood_service.errors import BadRequest, Conflict
from softwood_service.repository import Versions
from softwood_service.served import Served

if TYPE_CHECKING:
    from softwood.data.files.requests import Sheet

MOST_ITEMS = 10_000
MOST_VALUES = 250_000
"""A reply ends before its rows hold more cells or pixels than this, but never before the first."""
_WARNINGS_FOR_A_ROW = 3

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


class NumberOptions(Options):
    text: str = Field("", description="A number as someone typed it.")


class RoundsOptions(Options):
    limit: Positive = Field(20, description="How many of the newest versions to give.")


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
    numbers: list[int] = Field(description="Each of those rows' number in a spreadsheet.")
    positions: list[int | None] = Field(description="Where each of the model's columns is.")
    version: int


class Scored(Predictions):
    file: str = Field(description="The CSV again, as it was written, with answers and warnings.")


class Readings(Reply):
    readings: list[float] = Field(description="The number, or two if the text may mean either.")


class Round(Reply):
    version: int
    problem: str | None = Field(description="Why it cannot be loaded, if that is known.")
    retraining: dict[str, Any] | None = Field(description="As in that version's description.")


class Rounds(Reply):
    versions: list[Round] = Field(description="Newest first.")
    promote: str | None = Field(
        description="The command for the newest staged version that is whole, and that retraining "
        "did not turn down. Only for a caller who may list examples."
    )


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


@routes.model("GET", "/rounds", reply=Rounds)
async def rounds(request: HttpRequest, served: Served, options: RoundsOptions) -> Any:
    """The newest versions, each with the decision of the round of retraining that wrote it."""
    versions = await request.plane.repository.versions(served.name)
    return await request.plane.work.run(_rounds, versions, options.limit, request.may_see_rows())


def _rounds(versions: Versions, limit: int, advise: bool) -> dict[str, Any]:
    listed, command = [], None
    for version, path in sorted(versions.paths.items(), reverse=True)[:limit]:
        failure, decision = versions.failures.get(version), None
        problem = failure and failure.reason
        try:
            decision = round_of(read_manifest(path).details, version)
            turned_down = decision and not decision["promoted"]
            if advise and version in versions.staged and not (command or problem or turned_down):
                Bundle.read(path)  # A server checks a staged version only when it is named.
                command = shlex.join(["softwood", "promote", str(path.absolute())])
        except BundleError as error:
            problem = problem or str(error)
        listed.append({"version": version, "problem": problem, "retraining": decision})
    return {"versions": listed, "promote": command}


@routes.model("GET", "/samples", reply=Rows, action="samples")
async def samples(request: HttpRequest, served: Served, options: SamplesOptions) -> Response:
    """Rows to try: the stored training rows that the caller may see, or else one typical row."""
    plane = request.plane
    model = (await plane.visible(request, served, options.min_revision)).model
    rows = await plane.work.run(model.sample_rows, _bounded(options.limit, model.schema.width))
    request.affected = len(rows)
    return await _reply(request, {"rows": rows, "version": served.version})


@routes.model("GET", "/nodes", reply=NodePage, action="nodes")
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
    request.affected = len(nodes) if rows else 0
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


@routes.model("POST", "/rows", body=RowsBody, reply=Rows, also_takes=(CSV,))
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
    body = await _table_body(request, served)
    sheet = await request.plane.work.run(_sheet, body, served, request.settings.max_rows)
    content = {key: getattr(sheet, key) for key in ("names", "cells", "numbers", "positions")}
    return await _reply(request, {**content, "version": served.version})


@routes.model("POST", "/scored", reply=Scored)
async def score_file(request: HttpRequest, served: Served, options: Options) -> Response:
    """As `predict` for a `text/csv` body, with warnings for every row, and the scored file.

    Nothing is logged.
    """
    plane, schema = request.plane, served.bundled.schema
    body = await _table_body(request, served)
    rows, _ = await rows_in(body, request, served, options)
    predicted = await plane.predict(request, served, rows, options.min_revision, observed=False)

    def scored() -> dict[str, Any]:
        sheet = _sheet(body, served, request.settings.max_rows)
        warnings, notes = [], [""] * len(sheet.cells)
        for at in np.flatnonzero(schema.bounds.strange(rows.values).any(axis=1)).tolist():
            written = [None if each is None else sheet.cells[at][each] for each in sheet.positions]
            own = schema.warnings(rows.values[at : at + 1], [written])[:_WARNINGS_FOR_A_ROW]
            warnings += [{**each, "row": at} for each in own]
            notes[at] = "; ".join(f"{each['column']}: {each['message']}" for each in own)
        file = sheet.scored(served.bundled.target_schema.targets, predicted.answers, notes)
        content = predictions_content(predicted, rows, served.version)
        return {**content, "warnings": warnings, "file": file.decode()}

    return await _reply(request, await plane.work.run(scored))


@routes.model("GET", "/number", reply=Readings)
async def typed_number(request: HttpRequest, served: Served, options: NumberOptions) -> Any:
    """What a typed number means. 187,500 is as the page prints it, and 187.500 has two readings."""
    text = options.text.strip()
    found = (spelled(text, mark) for mark in ".,")
    readings = list(dict.fromkeys(each for each in found if each is not None and np.isfinite(each)))
    if not readings:
        raise BadRequest(f"{quoted(text)} is not a number")
    return {"readings": readings[:1] if "," in text else readings}


async def _table_body(request: HttpRequest, served: Served) -> bytes:
    if not request.is_csv or served.bundled.schema.pictures:
        raise BadRequest("send a table model a CSV file, with Content-Type: text/csv")
    return await request.body()


def _values(body: bytes, schema: Schema, max_rows: int) -> Floats:
    # Arrow is large, and most servers never need it.
    from softwood.data.files import requests

    return requests.read_rows(body, schema, max_rows)


def _sheet(body: bytes, served: Served, max_rows: int) -> "Sheet":
    from softwood.data.files import requests

    return requests.read_sheet(body, served.bundled.schema, max_rows)
