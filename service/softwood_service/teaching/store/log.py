"""The entries of a model's event log, each chained to the one before it by a hash.

Two logs that end in the same hash have the same history. So a replica notices when a failover or a
restored backup has put other events under the revisions that it knows.
"""

import hashlib
import zlib
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from softwood_service.teaching.errors import StoreDamaged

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
