"""What the store holds for one model's name: a log of events, and the examples that they taught.

Each entry of the log is chained to the one before it by a hash, so two logs that end in the same
hash have the same history. That is how a server notices that a failover or a restored backup has
put other events under the revisions that it knows. migrations.py describes the tables.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Array
from softwood.data.frames import name_of
from softwood.schema import Schema
from softwood_service.store.database import (
    Execute,
    StoreDamaged,
    StoreRefused,
    insert,
    marks,
    seal,
    unseal,
)

TEACH, DELETE, RENAME = "teach", "delete", "rename"


class Head(NamedTuple):
    """How far a log has come."""

    revision: int = 0
    taught: int = 0
    """The number of examples ever taught, and so the position of the next."""
    chain: str = ""
    """The hash of the last entry."""


class Entry(NamedTuple):
    """An event as it is stored."""

    head: Head
    """Of the log that ends with this entry."""
    kind: str
    at: str
    packed: bytes
    """The body, compressed."""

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
        return _unpacked(self.packed)


def _unpacked(packed: bytes) -> dict[str, Any]:
    body: dict[str, Any] = orjson.loads(zlib.decompress(packed))
    return body


def _chained(before: Head, taught: int, kind: str, at: str, packed: bytes) -> Head:
    content = f"{before.chain} {taught} {kind} {at} ".encode() + packed
    return Head(before.revision + 1, taught, hashlib.sha256(content).hexdigest()[:32])


# Showing or erasing one example reads its whole block, so a block ends at either of these.
BLOCK_EXAMPLES, _BLOCK_BYTES = 128, 1 << 18
_SHARED: Final = 5  # The fields before this one hold for the whole block.


class Block(NamedTuple):
    """The live ones of some consecutive examples.

    An example's *position* is the number of examples that its model was taught before it.
    """

    start: int
    """The position of the first example that it had."""
    revision: int
    taught_at: str
    columns: list[str]
    """The names of the cells, for rows that were sent without them."""
    taught_by: str | None
    """The name of the key that they came with."""
    offsets: list[int]
    """Each example's position, less `start`."""
    ids: list[str]
    labels: list[Any]
    predicted: list[Any]
    inserted: list[bool]
    sources: list[str | None]
    references: list[str | None]
    """Empty if none has one."""
    lines: list[bytes]
    """Each row as it was sent, in JSON. Empty if the block was read without its rows."""

    @classmethod
    def decoded(cls, name: str, start: int, tags: object, inputs: object = b"") -> "Block":
        what = f"the examples of {name!r} from position {start}"
        lines = [] if inputs == b"" else unseal(inputs, what).splitlines()
        fields = orjson.loads(unseal(tags, what))
        if isinstance(fields[_SHARED - 1], list):  # Schema 2 had no `taught_by` or `references`.
            fields = [*fields[: _SHARED - 1], None, *fields[_SHARED - 1 :], []]
        block = cls._make([*fields, lines])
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

    def reference(self, place: int) -> str | None:
        return self.references[place] if self.references else None

    def row(self, place: int, schema: Schema) -> Any:
        return row_for(schema, orjson.loads(self.lines[place]), self.columns)

    def rows(self, schema: Schema) -> list[Any]:
        return [self.row(place, schema) for place in range(len(self.lines))]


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


def row_for(schema: Schema, row: Any, columns: list[str]) -> Any:
    """A stored row, which was sent to a version with these `columns`, as `schema` must get it.

    An array or a bare text gets its names if it would be misread without them. Columns that the
    row lacks are missing values, unless it lacks them all and so is about something else.
    """
    if schema.pictures:
        return row
    wanted = schema.names
    if isinstance(row, str) and len(wanted) > 1:
        texts = [codec.column.name for codec in schema.codecs if codec.encoded]
        # Before schema 3, a bare text's column was not stored.
        names = columns or texts
        row = {names[0]: row} if len(names) == 1 else row
    elif isinstance(row, list) and columns and columns != wanted:
        row = dict(zip(columns, row, strict=True))
    if not isinstance(row, dict) or row.keys() >= set(wanted):
        return row
    present = set(map(name_of, row))
    new = [name for name in wanted if name not in present]
    return row | dict.fromkeys(new) if len(new) < len(wanted) else row


class WrongModel(StoreRefused):
    """The examples under a name were taught to another model than this version."""

    def __init__(self, name: str, difference: str) -> None:
        super().__init__(
            f"the example store holds examples of {name!r} for {difference}: serve it under"
            f" another name, or erase them with `softwood forget {name}`"
        )


class KnownBundle(NamedTuple):
    """A bundle that has served with a name's examples."""

    checksum: str
    columns: list[str]
    classes: list[str]


_ONE_BLOCK = "WHERE name = ? AND start = ?"
_BLOCKS = "WHERE name = ? AND start >= ? AND start < ?"


class Subject(NamedTuple):
    """A model's name, and what its examples teach."""

    name: str
    task: str
    targets: tuple[str, ...]

    @property
    def purpose(self) -> tuple[str, str]:
        return self.task, orjson.dumps(self.targets).decode()


class Reader:
    """One subject's events and examples, as they stand at one moment."""

    def __init__(self, run: Execute, subject: Subject) -> None:
        self.run, self.subject, self._name = run, subject, subject.name
        self.head, self._deletions = Head(), 0
        for task, targets, *head, deletions in run(
            "SELECT task, targets, revision, taught, chain, deletions"
            " FROM softwood_models WHERE name = ?",
            subject.name,
        ):
            if (task, targets) != (ours := subject.purpose):
                difference = f"{task} of {targets}, but this version does {ours[0]} of {ours[1]}"
                raise WrongModel(subject.name, difference)
            self.head, self._deletions = Head(*head), deletions
        if not all(isinstance(each, int) for each in (*self.head[:2], self._deletions)) or (
            not self.head.revision and self._chain_at(1)
        ):
            raise StoreDamaged(f"the revision of {subject.name!r} cannot be read")

    @property
    def live(self) -> int:
        """The number of taught examples that have not been deleted."""
        return self.head.taught - self._deletions

    def continues(self, head: Head) -> bool:
        """Whether the log that ended in `head` is the start of this one."""
        return head in (Head(), self.head) or self._chain_at(head.revision) == head.chain

    def entries(self, after: Head, limit: int) -> list[Entry]:
        """The next ones of a log that `continues`: at least one, unless there are no more."""
        found = self.run(
            "SELECT revision, taught, chain, kind, at, body FROM softwood_events"
            " WHERE name = ? AND revision > ? AND revision <= ? ORDER BY revision",
            *(self._name, after.revision, min(after.revision + limit, self.head.revision)),
        )
        entries = []
        for stored in found:
            entries.append(Entry.checked(self._name, after, stored))
            after = entries[-1].head
        if len(entries) < limit and after != self.head:
            raise StoreDamaged(f"the events of {self._name!r} break off at {after.revision}")
        return entries

    def blocks(self, start: int, stop: int) -> list[Block]:
        """Those that start in this range of positions, without their rows."""
        found = self.run(
            f"SELECT start, tags FROM softwood_examples {_BLOCKS} ORDER BY start",
            *(self._name, start, stop),
        )
        return [block for each in found if (block := Block.decoded(self._name, *each)).ids]

    def with_rows(self, starts: Sequence[int]) -> list[Block]:
        """A few blocks in full, in the order of their starts."""
        found = self.run(
            "SELECT start, tags, inputs FROM softwood_examples"
            f" WHERE name = ? AND start IN ({marks(starts)}) ORDER BY start",
            *(self._name, *starts),
        )
        return [Block.decoded(self._name, *each) for each in found]

    def holding(self, positions: Collection[int]) -> dict[str, tuple[Block, int]]:
        """The live examples at these positions by id, each with its full block and place there."""
        found: dict[str, tuple[Block, int]] = {}
        block = None
        for position in sorted(positions):
            if block is None or position - block.start not in block.offsets:
                stored = self.run(
                    "SELECT start, tags, inputs FROM softwood_examples"
                    " WHERE name = ? AND start > ? AND start <= ? ORDER BY start DESC LIMIT 1",
                    *(self._name, position - BLOCK_EXAMPLES, position),
                )
                block = Block.decoded(self._name, *stored[0]) if stored else None
            if block and position - block.start in block.offsets:
                place = block.offsets.index(position - block.start)
                found[block.ids[place]] = block, place
        return found

    def records(self, key: str, start: int, stop: int) -> dict[int, bytes]:
        """The records under `key` for the blocks in this range, by each block's start."""
        found = self.run(
            f"SELECT start, records FROM softwood_records {_BLOCKS} AND bundle = ?",
            *(self._name, start, stop, key),
        )
        return {start: self._unsealed(start, records) for start, records in found}

    def bodies(self, kind: str) -> list[dict[str, Any]]:
        """Of all events of one kind."""
        found = self.run(
            "SELECT body FROM softwood_events WHERE name = ? AND kind = ?", self._name, kind
        )
        try:
            return [_unpacked(body) for (body,) in found]
        except (zlib.error, TypeError) as error:
            raise StoreDamaged(f"the events of {self._name!r} cannot be read") from error

    def renames(self) -> list[tuple[str, str]]:
        """Each old and new name that a class was ever given."""
        return [pair for body in self.bodies(RENAME) for pair in body["names"].items()]

    def bundles(self) -> list[KnownBundle]:
        found = self.run("SELECT content FROM softwood_bundles WHERE name = ?", self._name)
        what = f"the bundles of {self._name!r}"
        return [KnownBundle(*orjson.loads(unseal(content, what))) for (content,) in found]

    def _unsealed(self, start: int, records: object) -> bytes:
        return unseal(records, f"the records of {self._name!r} from position {start}")

    def _chain_at(self, revision: int) -> str | None:
        found = self.run(
            "SELECT chain FROM softwood_events WHERE name = ? AND revision = ?",
            *(self._name, revision),
        )
        return found[0][0] if found else None


class Writer(Reader):
    """A reader that holds the subject's lock. Its changes are kept together or not at all."""

    def append(self, entry: Entry) -> None:
        """Add the entry that follows `head`, once its examples have been added or erased."""
        self.head = entry.head
        row = self._name, *entry.head, *entry[1:]
        insert(self.run, "softwood_events (name, revision, taught, chain, kind, at, body)", [row])
        self.run(
            "INSERT INTO softwood_models (name, task, targets, revision, taught, chain, deletions,"
            " blocks) VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (name) DO UPDATE SET"
            " revision = excluded.revision, taught = excluded.taught, chain = excluded.chain,"
            " deletions = excluded.deletions",
            *(self._name, *self.subject.purpose, *entry.head, self._deletions),
        )

    def add_bundle(self, bundle: KnownBundle) -> None:
        self.run(
            "INSERT INTO softwood_bundles (name, bundle, content) VALUES (?, ?, ?)"
            " ON CONFLICT (name, bundle) DO UPDATE SET content = excluded.content",
            *(self._name, bundle.checksum, seal(orjson.dumps(list(bundle))).decode()),
        )

    def add(self, block: Block, key: str, records: Array) -> None:
        """New examples, with the records of the bundle that was taught them."""
        row = self._name, block.start, seal(block.tags).decode(), seal(block.inputs).decode()
        insert(self.run, "softwood_examples (name, start, tags, inputs)", [row])
        self._insert_records(block.start, key, records)

    def add_records(self, block: Block, key: str, records: Array) -> None:
        """Store the records of a block that was read earlier.

        Those of examples that were deleted meanwhile stay out. If another process was first, its
        records are copied into `records`, since another processor may round differently.
        """
        for now in self.blocks(block.start, block.start + 1):
            live = np.isin(block.offsets, now.offsets)
            if theirs := self.records(key, block.start, block.start + 1):
                records[live] = np.frombuffer(theirs[block.start], records.dtype)
            else:
                self._insert_records(block.start, key, records[live])

    def erase(self, start: int, ids: Collection[str]) -> None:
        """Overwrite these examples in their block, and in every bundle's records of it."""
        key = self._name, start
        [(tags, inputs)] = self.run(
            f"SELECT tags, inputs FROM softwood_examples {_ONE_BLOCK}", *key
        )
        block = Block.decoded(*key, tags, inputs)
        kept = [place for place, id in enumerate(block.ids) if id not in ids]
        rest = block.take(kept)
        self._deletions += len(block.ids) - len(kept)
        self.run(
            f"UPDATE softwood_examples SET tags = ?, inputs = ? {_ONE_BLOCK}",
            *(_in_place_of(tags, rest.tags), _in_place_of(inputs, rest.inputs), *key),
        )
        for bundle, stored in self.run(
            f"SELECT bundle, records FROM softwood_records {_ONE_BLOCK}", *key
        ):
            records = np.frombuffer(self._unsealed(start, stored), np.uint8)
            records = records.reshape(len(block.ids), -1)
            self.run(
                f"UPDATE softwood_records SET records = ? {_ONE_BLOCK} AND bundle = ?",
                *(seal(records[kept].tobytes(), len(stored)), *key, bundle),
            )

    def _insert_records(self, start: int, key: str, records: Array) -> None:
        row = self._name, start, key, seal(records.tobytes())
        insert(self.run, "softwood_records (name, start, bundle, records)", [row])


def _in_place_of(old: str, content: bytes) -> str:
    return seal(content, len(old.encode())).decode()


def compact(run: Execute, name: str, start: int, stop: int, keys: Collection[str] | None) -> None:
    """Drop the padding of the blocks in a range, and their records under other `keys`."""
    span, what = (name, start, stop), f"the examples of {name!r}"
    for (key,) in run(f"SELECT DISTINCT bundle FROM softwood_records {_BLOCKS}", *span):
        if keys is not None and key not in keys:
            run(f"DELETE FROM softwood_records {_BLOCKS} AND bundle = ?", *span, key)
    # Erasing pads a block's tags too, so the other columns need not be read to find padding.
    for first, tags in run(f"SELECT start, tags FROM softwood_examples {_BLOCKS}", *span):
        block = name, first
        if not Block.decoded(*block, tags).ids:
            run(f"DELETE FROM softwood_examples {_ONE_BLOCK}", *block)
            run(f"DELETE FROM softwood_records {_ONE_BLOCK}", *block)
        elif tags.endswith(" "):
            [(inputs,)] = run(f"SELECT inputs FROM softwood_examples {_ONE_BLOCK}", *block)
            run(
                f"UPDATE softwood_examples SET tags = ?, inputs = ? {_ONE_BLOCK}",
                *(tags.rstrip(), seal(unseal(inputs, what)).decode(), *block),
            )
            stored = run(f"SELECT bundle, records FROM softwood_records {_ONE_BLOCK}", *block)
            for key, records in stored:
                run(
                    f"UPDATE softwood_records SET records = ? {_ONE_BLOCK} AND bundle = ?",
                    *(seal(unseal(records, what)), *block, key),
                )


def forget(run: Execute, name: str) -> int:
    """Delete every row that is written under a name's lock. Gives the number of examples."""
    live = run("SELECT taught - deletions FROM softwood_models WHERE name = ?", name)
    for table in ("models", "events", "examples", "records", "bundles", "links"):
        run(f"DELETE FROM softwood_{table} WHERE name = ?", name)
    return int(live[0][0]) if live else 0
