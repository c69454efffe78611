"""The /v1 routes that give a caller's own rows back: as the model reads them, and as written."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from softwood.arrays import Floats
from softwood.errors import LimitError
from softwood.forest.explanations import UNSEEN_TEXT
from softwood.schema import Schema
from softwood_service.api.page import schemas
from softwood_service.api.page.replies import Limit, bounded, reply
from softwood_service.api.v1.reading import read_rows
from softwood_service.api.v1.schemas import PredictRequest
from softwood_service.errors import BadRequest
from softwood_service.http.bodies import is_csv, read_body
from softwood_service.http.context import find_model, plane_of
from softwood_service.http.routing import model_route

router = APIRouter(tags=["models"])


@model_route(router, "POST", "/rows", body=PredictRequest, reply=schemas.Rows, csv=True)
async def rows_as_read(
    request: Request,
    start: Annotated[int, Query(ge=0, description="How many rows to skip.")] = 0,
    limit: Limit = 100,
) -> Response:
    """The rows that were sent, as the model reads them, without any text or photo."""
    plane, served = plane_of(request), await find_model(request)
    schema = served.model.schema
    plain = [codec.column for codec in schema.codecs if not codec.encoded] if schema.encoded else []
    if plain and is_csv(request):
        # Embedding the text would be most of the work, and could not be given back.
        schema, body = schema.with_columns(plain), await read_body(request)
        values = await plane.work.run(_values, body, schema, plane.settings.max_rows)
    else:
        values = (await read_rows(request, served))[0].values
    some = values[start : start + bounded(limit, schema.width)]
    rows = await plane.work.run(schema.rows, some, UNSEEN_TEXT)
    return await reply(request, {"rows": rows, "version": served.version})


@model_route(router, "POST", "/cells", reply=schemas.Cells)
async def cells_as_written(request: Request) -> Response:
    """All columns of a `text/csv` body as text, with one row for each of its predictions."""
    plane, served = plane_of(request), await find_model(request)
    schema = served.model.schema
    if not is_csv(request) or schema.pictures:
        raise BadRequest("send a table model a CSV file, with Content-Type: text/csv")
    body = await read_body(request)
    content = await plane.work.run(_cells, body, schema, plane.settings.max_rows)
    return await reply(request, {**content, "version": served.version})


def _values(body: bytes, schema: Schema, max_rows: int) -> Floats:
    # DuckDB is large, and most servers never need it.
    from softwood.files import requests

    return requests.read_rows(body, schema, max_rows)


def _cells(body: bytes, schema: Schema, max_rows: int) -> dict[str, Any]:
    from softwood.files.formats.opening import naming, read_tables
    from softwood.files.options import FileOptions

    wanted = [column.name for column in schema.columns]
    cells: list[tuple[str | None, ...]] = []
    with naming(body):
        for table in read_tables(body, FileOptions(), wanted, lambda _: None):
            if len(cells) + len(table) > max_rows:
                raise LimitError(f"it has more than {max_rows:,} rows")
            cells += zip(*(column.tolist() for column in table.columns), strict=True)
        positions = [table.find(name, wanted) for name in wanted]
    return {"names": list(table.names), "cells": cells, "positions": positions}
