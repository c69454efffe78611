"""Stored examples as one bundle sees them.

An example's record is 1 + d little-endian float32: a 1 and then its embedding. It is all zeros
when the example has been deleted, or does not fit the bundle's columns.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.boundary.model import BoundaryModel
from softwood.errors import DataError
from softwood_service.teaching.store.examples import ERASED, Block


def embed(model: BoundaryModel, values: Floats) -> Floats:
    """Records, (rows, 1 + d), from values. Raises CellError for a row that cannot be placed."""
    embeddings = model.embed(values)
    records = np.ones((len(values), 1 + embeddings.shape[1]), "<f4")
    records[:, 1:] = embeddings
    return records


def misfit(model: BoundaryModel, row: Any) -> str | None:
    """Why this version cannot learn a stored row, if it cannot."""
    try:
        embed(model, model.schema.parse([row]))
    except DataError as error:
        return str(error).removeprefix("row 1").lstrip(":, ")
    return None


def embed_blocks(model: BoundaryModel, blocks: Sequence[Block]) -> dict[int, bytes]:
    """The records of each block, by its number."""
    rows = [row for block in blocks for row in block.rows_for(model.columns)]
    live = [at for at, row in enumerate(rows) if row != ERASED]
    try:
        embedded = embed(model, model.schema.parse([rows[at] for at in live]))
    except DataError:
        live = [at for at in live if misfit(model, rows[at]) is None]
        embedded = embed(model, model.schema.parse([rows[at] for at in live]))
    records = np.zeros((len(rows), embedded.shape[1]), "<f4")
    records[live] = embedded
    bounds = pairwise(accumulate((len(block.ids) for block in blocks), initial=0))
    return {
        block.number: records[start:stop].tobytes()
        for block, (start, stop) in zip(blocks, bounds, strict=True)
    }


def unpack(records: Sequence[bytes], examples: int) -> Floats:
    """Several blocks' records as one (examples, 1 + d) array."""
    return np.frombuffer(b"".join(records), "<f4").reshape(examples, -1)
