"""Turning callers' rows into values, within the limits. Picture files are decoded in steps."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Floats
from softwood.errors import CellError
from softwood.schema import Schema
from softwood_service.caller import Caller
from softwood_service.models.executors import Work
from softwood_service.settings import Settings


class Rows(NamedTuple):
    values: Floats
    sent: Any = None
    """The rows as they came, where the values do not say all that is needed of them."""


class Unparsed(NamedTuple):
    """Rows that are within the limits, and too slow to parse in one go."""

    sent: Any
    rows: int


class Parser:
    def __init__(self, schema: Schema, settings: Settings, work: Work) -> None:
        self._schema = schema
        self._settings = settings
        self._work = work

    def begin(self, sent: Any, keep: bool) -> Rows | Unparsed:
        """Check the limits, and parse the rows too if that takes no longer than decoding them did.

        `sent` may also be `Rows` already, as those of a CSV body are.
        """
        if isinstance(sent, Rows):
            return sent
        count = len(next(iter(sent.values())) if isinstance(sent, Mapping) else sent)
        self._settings.check_rows(count, self._schema.width)
        if self._schema.image and _has_files(sent):
            return Unparsed(sent, count)
        return Rows(self._schema.parse(sent), sent if keep else None)

    async def finish(self, caller: Caller, unparsed: Unparsed) -> Rows:
        sent, count = unparsed
        parts: list[Floats] = []
        done = 0
        while done < count:
            parts += await self._work.run(self._some, sent, done, count)
            done = len(parts)
        return Rows(np.concatenate(parts), sent)

    def _some(self, sent: Any, start: int, count: int) -> list[Floats]:
        parts: list[Floats] = []
        deadline = time.monotonic() + 0.05
        while start < count and (not parts or time.monotonic() < deadline):
            try:
                row = sent[start : start + 1]
                parts.append(self._schema.parse(row, self._settings.max_image_pixels))
            except CellError as error:
                raise CellError(start + error.row, error.column, error.problem) from None
            start += 1
        return parts


def _has_files(sent: Any) -> bool:
    if isinstance(sent, np.ndarray) and sent.dtype != object:
        return False
    return any(isinstance(row, str | bytes) for row in sent)
