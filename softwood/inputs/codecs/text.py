"""Free text, read by a pretrained encoder."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column
from softwood.encoders.config import TextConfig
from softwood.encoders.files import shared
from softwood.encoders.text import TextEncoder
from softwood.encoders.vectors import content_hash
from softwood.errors import CellError
from softwood.inputs.cells import text_of
from softwood.inputs.codecs.base import UNREADABLE
from softwood.inputs.codecs.vector import Vector

SHOWN_BYTES = 400
"""Of a text in an explanation, which may hold some twenty of them."""


class Text(Vector):
    """There are no gaps: an absent cell is the empty text, which has a vector like any other."""

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        self._files = shared(files)

    @property
    def encoder(self) -> TextEncoder:
        return cast("TextEncoder", self._files.load())

    def read_column(self, cells: Any, max_pixels: int = 0) -> Floats:
        distinct: dict[str, int] = {}
        positions = []
        for row, cell in enumerate(cells):
            try:
                positions.append(distinct.setdefault(self.rewrite(cell), len(distinct)))
            except UNREADABLE as error:
                raise CellError(row, self.column.name, str(error)) from None
        encoder = self.encoder
        tokenised = [encoder.tokens(text) for text in distinct]
        values = np.empty((len(distinct), self.slots))
        values[:, 0] = [
            content_hash(text.encode()) * (-1 if tokens.cut else 1)
            for text, tokens in zip(distinct, tokenised, strict=True)
        ]
        values[:, 1:] = encoder.embed(tokenised)
        return values[positions]

    def rewrite(self, cell: Any) -> str:
        if not isinstance(cell, str | bytes) and text_of(cell) in ("nan", "<NA>", "NaT"):
            return ""  # a data frame's gap
        # The same text from a Windows file is the same text, and half an emoji is no error.
        text = text_of(cell.decode() if isinstance(cell, bytes) else cell).replace("\r\n", "\n")
        return text if text.isascii() else text.encode(errors="replace").decode()

    def shown(self, cell: Any) -> str:
        text = self.rewrite(cell)
        start = text[:SHOWN_BYTES].encode()[:SHOWN_BYTES].decode(errors="ignore")
        return text if start == text else f"{start}…"

    def describe(self) -> dict[str, Any]:
        facts = {"typical": "", "encoder": self._files.origin, "max_tokens": self._max_tokens}
        return super().describe() | facts

    def warning(self, value: float, cell: Any) -> str:
        return f"the text is cut: the encoder reads only its first {self._max_tokens:,} tokens"

    @property
    def _max_tokens(self) -> int:
        return cast("TextConfig", self._files.config).max_tokens
