"""A request's rows, and the parsing of texts and picture files.

Those can cost far more than their size, so they are decoded and embedded in work threads: many rows
in steps, and the few texts of several requests together.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import orjson

from softwood.arrays import Array, Floats
from softwood.data.frames import is_frame, records
from softwood.data.images import declared_pixels
from softwood.errors import CellError, DataError, RowWarning
from softwood.schema import Schema
from softwood_service.auth import Caller
from softwood_service.batching import Merger, slices_of
from softwood_service.errors import TooLarge
from softwood_service.executors import Work, in_steps
from softwood_service.settings import Settings

SMALL = 1 << 16  # A message of up to this many bytes is parsed in well under two milliseconds.
NUMBER_BYTES = 13  # About what a float32 takes in JSON.

# The most in one step: about a second's work if every one is as large as it may be.
_STEP_TEXTS, _STEP_PICTURES = 64, 8
_FEW_TEXTS = 8

# orjson hands an array that is not contiguous to `default`.
to_json = partial(orjson.dumps, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)
"""NumPy arrays are written as lists, and NaN as null."""


@dataclass(slots=True)
class Rows:
    values: Floats
    sent: Any = None
    """The rows as they came. Kept only where they are needed."""
    size: int = 0
    """The bytes of the message that they came in."""
    warnings: Sequence[RowWarning] = ()
    references: list[str | None] | None = None
    """None unless a row has one. Like `sent`, they are kept only where they are needed."""
    renamed: bool = False
    """Whether a row was given another reference than that of its column."""

    def listed(self) -> list[Any]:
        """The rows that were sent, as JSON has them. Many take a while, so call it in a thread."""
        if isinstance(sent := self.sent, dict):
            return as_list({name: _decoded(cells) for name, cells in sent.items()})
        if isinstance(sent, np.ndarray) and sent.ndim == 1:  # Picture files.
            return [base64.b64encode(row).decode() if type(row) is bytes else row for row in sent]
        return as_list(_decoded(sent) if isinstance(sent, np.ndarray) else sent)


def as_list(sent: Any) -> list[Any]:
    """A list of rows, from that, an array, an Arrow table, or a mapping of names to arrays."""
    if is_frame(sent):
        return records(sent)
    if not isinstance(sent, Mapping):
        return sent if isinstance(sent, list) else list(sent.tolist())
    if len({len(column) for column in sent.values()}) > 1:
        raise DataError("the columns have different numbers of rows")
    cells = zip(*(column.tolist() for column in sent.values()), strict=True)
    return [dict(zip(sent, row, strict=True)) for row in cells]


def _decoded(cells: Array) -> Array:
    """With text in place of bytes."""
    if cells.dtype != object:
        return cells
    texts = (each.decode(errors="replace") if type(each) is bytes else each for each in cells.flat)
    return np.fromiter(texts, object, cells.size).reshape(cells.shape)


class Parser:
    """Parses the texts or picture files of one model's requests."""

    def __init__(self, schema: Schema, settings: Settings, work: Work) -> None:
        self._schema, self._settings, self._work = schema, settings, work
        self._texts = Merger(work, settings.threads_per_worker, _STEP_TEXTS)

    async def parse(self, caller: Caller, rows: list[Any]) -> Floats:
        schema, work = self._schema, self._work
        if schema.pictures:
            await work.run(self._check_pixels, rows)
        # The values are far larger than the rows, so there must be room before they are made.
        caller.check_room(len(rows) * schema.typical().nbytes)
        if len(rows) <= _FEW_TEXTS and not schema.pictures:
            return await self._texts.add(self._parse_merged, rows)
        parts, most = [], _STEP_PICTURES if schema.pictures else _STEP_TEXTS
        async for part in in_steps(
            work, self._settings, lambda some: self._parse(rows[some], some.start), len(rows), most
        ):
            caller.hold(part.nbytes)
            parts.append(part)
        caller.count(-sum(part.nbytes for part in parts))
        return await work.finish(lambda: np.concatenate(parts))

    def _check_pixels(self, rows: list[Any]) -> None:
        """Read only the files' headers, and refuse before any is decoded."""
        total, name = 0, self._schema.codecs[0].column.name
        each_limit, limit = self._settings.max_image_pixels, self._settings.max_request_pixels
        for at, row in enumerate(rows):
            # A photo may also come as a row of one cell.
            cell = row.get(name) if isinstance(row, dict) else row
            cell = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
            if not isinstance(cell, str | bytes):
                continue
            total += (pixels := declared_pixels(cell))
            if pixels > each_limit:
                raise TooLarge(
                    f"row {at + 1}: the picture has more than {each_limit:,} pixels "
                    "(--max-image-pixels)"
                )
            if total > max(limit, each_limit):  # A single picture that is allowed always fits.
                raise TooLarge(
                    f"the pictures have more than {limit:,} pixels in all (--max-request-pixels); "
                    "send them in several requests, or make them smaller"
                )
            if not pixels:
                self._parse([row], at)  # Says what is wrong with it.

    def _parse(self, rows: list[Any], start: int = 0) -> Floats:
        try:
            return self._schema.parse(rows, self._settings.max_image_pixels)
        except CellError as error:
            raise CellError(start + error.row, error.column, error.problem) from None

    def _parse_merged(self, parts: list[list[Any]]) -> list[Floats]:
        values = self._parse([row for rows in parts for row in rows])
        return [values[some] for some in slices_of(parts)]
