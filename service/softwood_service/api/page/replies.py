"""Keeping the replies of the page's routes within bounds."""

from typing import Annotated, Any

from fastapi import Query, Request, Response

from softwood_service.http.context import plane_of
from softwood_service.http.responses import json_reply

MOST_ITEMS = 10_000
MOST_VALUES = 250_000
"""A reply ends before its rows hold more cells or pixels than this, but never before the first."""

Limit = Annotated[int, Query(ge=1, description="The most to give; a reply may end sooner.")]


def bounded(limit: int, width: int) -> int:
    return min(limit, MOST_ITEMS, max(1, MOST_VALUES // width))


async def reply(request: Request, content: dict[str, Any]) -> Response:
    plane = plane_of(request)
    response = await plane.work.run(json_reply, content)
    plane.settings.check_reply(len(response.body))
    return response
