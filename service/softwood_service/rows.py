"""A request's rows, once they have been read."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.errors import DataError
from softwood.inputs.strange import RowWarning


@dataclass(slots=True)
class Rows:
    values: Floats
    sent: Any = None
    """The rows as they came, or a function that gives them. Kept only where they are needed."""
    size: int = 0
    """The bytes of the message that they came in."""
    warnings: Sequence[RowWarning] = ()

    def listed(self) -> list[Any]:
        """The rows that were sent, as JSON has them. Many take a while, so call it in a thread."""
        sent = self.sent() if callable(self.sent) else self.sent
        if isinstance(sent, list):
            return sent
        if isinstance(sent, np.ndarray) and sent.ndim == 1:  # Picture files.
            return [base64.b64encode(row).decode() if type(row) is bytes else row for row in sent]
        return [_decoded(row) for row in as_list(sent)]


def as_list(sent: Any) -> list[Any]:
    """A list of rows, from that, from an array, or from a mapping of names to arrays."""
    if not isinstance(sent, Mapping):
        return sent if isinstance(sent, list) else list(sent.tolist())
    if len({len(column) for column in sent.values()}) > 1:
        raise DataError("the columns have different numbers of rows")
    cells = zip(*(column.tolist() for column in sent.values()), strict=True)
    return [dict(zip(sent, row, strict=True)) for row in cells]


def _decoded(row: dict[str, Any] | list[Any]) -> dict[str, Any] | list[Any]:
    if isinstance(row, dict):
        return dict(zip(row, _decoded(list(row.values())), strict=True))
    return [cell.decode(errors="replace") if type(cell) is bytes else cell for cell in row]
