"""The entries of a model's event log, each chained to the one before it by a hash.

Two logs that end in the same hash have the same history. So a replica notices when a failover or a
restored backup has put other events under the revisions that it knows.

Taught examples as they are stored: those of one batch, packed in blocks.
"""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

import orjson

from softwood_service.errors import StoreDamaged
from softwood_service.store.database import unseal

TEACH, DELETE = "teach", "delete"


class Head(NamedTuple):
    """How far a log has come."""

    revision: int = 0
    taught: int = 0
    """The number of examples ever taught, and so the position of the next."""
    chain: str = ""


class Entry(NamedTuple):
    head: Head
    """With this entry."""
    kind: str
    at: str
    packed: bytes

    @classmethod
    def after(cls, before: Head, kind: str, body: dict[str, Any], examples: int = 0) -> "Entry":
        # The hash leaves out the examples, of which nothing may stay once they are erased. The
        # time tells one batch from another.
        at = datetime.now(UTC).isoformat(timespec="microseconds")
        packed = zlib.compress(orjson.dumps(body), 1)
        taught = before.taught + examples
        return cls(_chained(before, taught, kind, at, packed), kind, at, packed)

    @classmethod
    def checked(cls, name: str, before: Head, stored: tuple[Any, ...]) -> "Entry":
        """Raises StoreDamaged unless this row of the table is the entry that follows `before`."""
        *head, kind, at, packed = stored
        if not isinstance(packed, bytes) or _chained(before, head[1], kind, at, packed) != (*head,):
            raise StoreDamaged(f"event {before.revision + 1} of {name!r} does not match its hash")
        return cls(Head(*head), kind, at, packed)

    @property
    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = orjson.loads(zlib.decompress(self.packed))
        return body


def _chained(before: Head, taught: int, kind: str, at: str, packed: bytes) -> Head:
    content = f"{before.chain} {taught} {kind} {at} ".encode() + packed
    return Head(before.revision + 1, taught, hashlib.sha256(content).hexdigest()[:32])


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
