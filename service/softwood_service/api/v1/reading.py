"""The rows in a request's body, which is JSON or CSV."""

from functools import partial
from typing import Any

from fastapi import Request

from softwood.schema import Schema
from softwood_service.errors import BadRequest
from softwood_service.http.bodies import is_csv, parse_json, read_body
from softwood_service.http.context import caller_of, plane_of
from softwood_service.models.served import Served
from softwood_service.rows import Rows
from softwood_service.settings import Settings

Options = dict[str, Any]


async def read_rows(request: Request, served: Served, *names: str) -> tuple[Rows, Options]:
    """The rows, and those of the options `names` that are in the body or else in the query."""
    plane, body = plane_of(request), await read_body(request)
    if csv := is_csv(request):
        decode = partial(_from_csv, body, served.model.schema, plane.settings)
    else:
        decode = partial(_from_json, body, names, plane.settings)
    rows, options = await plane.read(caller_of(request), served, decode, len(body), slow=csv)
    return rows, {**request.query_params, **options} if names else options


def _from_json(body: bytes, names: tuple[str, ...], settings: Settings) -> tuple[Any, Options]:
    message = parse_json(body, settings)
    rows = message.get("rows") if isinstance(message, dict) else None
    if not isinstance(rows, list):
        raise BadRequest('the body must be {"rows": [row, ...]}, with a list even for one row')
    return rows, {name: message[name] for name in names if message.get(name) is not None}


def _from_csv(body: bytes, schema: Schema, settings: Settings) -> tuple[Any, Options]:
    # DuckDB is large, and most servers never need it.
    from softwood.files import requests

    cells = partial(requests.read_cells, body, schema, settings.max_rows)
    if schema.encoded:
        return cells(), {}
    values = requests.read_rows(body, schema, settings.max_rows)
    return Rows(values, cells, len(body), schema.warnings(values)), {}
