"""Taught examples as they are stored: those of one batch, packed in blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import orjson

from softwood_service.teaching.errors import StoreDamaged
from softwood_service.teaching.store.checksums import unseal

# Showing or erasing one example reads its whole block, so a block ends at either of these.
BLOCK_EXAMPLES, _BLOCK_BYTES = 128, 1 << 18
_SHARED: Final = 4  # The fields before this one hold for the whole block.


class Block(NamedTuple):
    """The live ones of some consecutive examples.

    An example's *position* is the number of examples that its model was taught before it.
    """

    start: int
    """The position of the first example that it had."""
    revision: int
    taught_at: str
    columns: list[str]
    """The names of the cells, for rows that were sent as arrays."""
    offsets: list[int]
    """Each example's position, less `start`."""
    ids: list[str]
    labels: list[Any]
    predicted: list[Any]
    inserted: list[bool]
    sources: list[str | None]
    lines: list[bytes]
    """Each row as it was sent, in JSON. Empty if the block was read without its rows."""

    @classmethod
    def decoded(cls, name: str, start: int, tags: object, inputs: object = b"") -> "Block":
        what = f"the examples of {name!r} from position {start}"
        lines = [] if inputs == b"" else unseal(inputs, what).splitlines()
        block = cls._make([*orjson.loads(unseal(tags, what)), lines])
        if block.start != start:
            raise StoreDamaged(f"{what} belong elsewhere")
        return block

    @property
    def tags(self) -> bytes:
        """All but the rows."""
        return orjson.dumps(self[:-1])

    @property
    def inputs(self) -> bytes:
        return b"\n".join(self.lines)

    @property
    def lists(self) -> tuple[list[Any], ...]:
        """The fields that have an item for each example."""
        return self[_SHARED:]

    def take(self, places: Sequence[int]) -> "Block":
        taken = ([each[at] for at in places] if each else [] for each in self.lists)
        return Block._make([*self[:_SHARED], *taken])

    def row(self, place: int, columns: list[str]) -> Any:
        """A row as it was sent, but with names on an array that `columns` would misread."""
        row = orjson.loads(self.lines[place])
        if isinstance(row, list) and self.columns and self.columns != columns:
            return dict(zip(self.columns, row, strict=True))
        return row

    def rows(self, columns: list[str]) -> list[Any]:
        return [self.row(place, columns) for place in range(len(self.lines))]


def packed(batch: Block) -> Iterator[Block]:
    """A whole batch of new examples, cut into blocks."""
    first = size = 0
    for stop, line in enumerate(batch.lines, 1):
        size += len(line)
        if stop - first == BLOCK_EXAMPLES or size >= _BLOCK_BYTES or stop == len(batch.lines):
            parts = (each[first:stop] for each in batch.lists[1:])
            offsets = list(range(stop - first))
            yield Block._make([batch.start + first, *batch[1:_SHARED], offsets, *parts])
            first, size = stop, 0
