"""What the store holds for one model's name: a log of events, and the examples that they taught.

Each entry of the log is chained to the one before it by a hash, so two logs that end in the same
hash have the same history. That is how a server notices that a failover or a restored backup has
put other events under the revisions that it knows. migrations.py describes the tables.
"""

import hashlib
import time
import zlib
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby, islice, repeat, zip_longest
from typing import Any, Final, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Array
from softwood.data.frames import name_of
from softwood.schema import Schema
from softwood_service.store.database import (
    Database,
    Execute,
    StoreDamaged,
    StoreRefused,
    among,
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
        return cls(_chained(before, before.taught + examples, kind, at, packed), kind, at, packed)

    @classmethod
    def folding(cls, before: Head, entries: Sequence["Entry"]) -> "Entry":
        """One delete in place of consecutive deletes, and teaches whose examples are all gone."""
        last, bodies = entries[-1], [each.body for each in entries]
        body = {
            key: [item for each in bodies for item in each.get(key, ())]
            for key in ("ids", "positions", "references")
        }
        packed = zlib.compress(orjson.dumps({**body, "folds": [*before, *last.head]}))
        return cls(last.head, DELETE, last.at, packed)

    def follows(self, before: Head) -> bool:
        """Whether this is, undamaged, the entry after `before`. zlib checks a fold's body."""
        with suppress(zlib.error, TypeError):
            chained = _chained(before, self.head.taught, *self[1:]) == self.head
            return chained or self.body.get("folds") == [*before, *self.head]
        return False

    @property
    def body(self) -> dict[str, Any]:
        return dict(orjson.loads(zlib.decompress(self.packed)))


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

    def take(self, places: Sequence[int]) -> "Block":
        taken = ([each[at] for at in places] if each else [] for each in self[_SHARED:])
        return Block._make([*self[:_SHARED], *taken])

    def examples(self) -> Iterator["Example"]:
        return map(Example._make, zip_longest(repeat(self, len(self.ids)), *self[_SHARED:]))

    def split(self) -> Iterator["Block"]:
        """A whole batch of new examples, cut into blocks that are small enough to store."""
        first = size = 0
        for stop, line in enumerate(self.lines, 1):
            size += len(line)
            if stop - first == BLOCK_EXAMPLES or size >= _BLOCK_BYTES or stop == len(self.lines):
                part = self.take(range(first, stop))
                yield part._replace(start=self.start + first, offsets=list(range(stop - first)))
                first, size = stop, 0


class Example(NamedTuple):
    """An item from each of its block's lists."""

    block: Block
    offset: int
    id: str
    label: Any
    predicted: Any
    inserted: bool
    source: str | None
    reference: str | None
    line: bytes

    @property
    def position(self) -> int:
        return self.block.start + self.offset

    def row(self, schema: Schema) -> Any:
        return row_for(schema, orjson.loads(self.line), self.block.columns)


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


_EVENT = "revision, taught, chain, kind, at, body"
_RANGE = "name = ? AND start >= ? AND start < ?"
_BLOCKS = "SELECT start, tags, inputs FROM softwood_examples WHERE name = ?"
_ERASED_BLOCKS = 32  # At a time, since they are held in memory with all their records.
_FOLDED_BYTES = 1 << 14  # A larger entry is not written again for the sake of its neighbours.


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
        self.run, self.name, self._purpose = run, subject.name, subject.purpose
        self.head, self.deletions = Head(), 0
        for task, targets, *head, deletions in run(
            "SELECT task, targets, revision, taught, chain, deletions"
            " FROM softwood_models WHERE name = ?",
            self.name,
        ):
            if (task, targets) != (ours := self._purpose):
                difference = f"{task} of {targets}, but this version does {ours[0]} of {ours[1]}"
                raise WrongModel(self.name, difference)
            self.head, self.deletions = Head(*head), deletions
        if not all(isinstance(each, int) for each in (*self.head[:2], self.deletions)) or (
            not self.head.revision and self._entries("LIMIT 1")
        ):
            raise StoreDamaged(f"the revision of {self.name!r} cannot be read")

    @property
    def live(self) -> int:
        """The number of taught examples that have not been deleted."""
        return self.head.taught - self.deletions

    def continues(self, head: Head) -> bool:
        """Whether the log that ended in `head` is known to be the start of this one."""
        return head in (Head(), self.head) or self._heads_at(head.revision) == [head]

    def has_folded(self, revision: int) -> bool:
        return 0 < revision < self.head.revision and not self._heads_at(revision)

    def entries(self, after: Head, limit: int) -> list[Entry]:
        """The next ones of a log that `continues`: at least one, unless there are no more."""
        condition = "AND revision > ? AND revision <= ? ORDER BY revision LIMIT ?"
        entries = self._entries(condition, after.revision, self.head.revision, limit)
        for entry in entries:
            if not entry.follows(after):
                event = f"event {after.revision + 1} of {self.name!r}"
                raise StoreDamaged(f"{event} does not match its hash")
            after = entry.head
        if len(entries) < limit and after != self.head:
            raise StoreDamaged(f"the events of {self.name!r} break off at {after.revision}")
        return entries

    def bodies(self, kind: str) -> list[dict[str, Any]]:
        """Of all events of one kind."""
        try:
            return [each.body for each in self._entries("AND kind = ?", kind)]
        except (zlib.error, TypeError) as error:
            raise StoreDamaged(f"the events of {self.name!r} cannot be read") from error

    def renames(self) -> list[tuple[str, str]]:
        """Each old and new name that a class was ever given."""
        return [pair for body in self.bodies(RENAME) for pair in body["names"].items()]

    def blocks(self, start: int, stop: int) -> list[Block]:
        """Those that start in this range of positions, without their rows."""
        query = f"SELECT start, tags FROM softwood_examples WHERE {_RANGE} ORDER BY start"
        found = self.run(query, self.name, start, stop)
        return [block for each in found if (block := self._block(*each)).ids]

    def with_rows(self, starts: Iterable[int]) -> list[Block]:
        """A few blocks in full, in the order of their starts."""
        found = among(self.run, f"{_BLOCKS} AND start IN", list(starts), self.name)
        return [self._block(*each) for each in sorted(found)]

    def holding(self, positions: Collection[int]) -> dict[str, Example]:
        """The live examples at these positions, with their rows, by id."""
        examples = (each for block in self._blocks_at(positions) for each in block.examples())
        return {each.id: each for each in examples if each.position in positions}

    def records(self, key: str, start: int, stop: int) -> dict[int, bytes]:
        """The records under `key` for the blocks in this range, by each block's start."""
        query = f"SELECT start, records FROM softwood_records WHERE {_RANGE} AND bundle = ?"
        found = self.run(query, self.name, start, stop, key)
        return {start: self._unsealed(start, records) for start, records in found}

    def bundles(self) -> list[KnownBundle]:
        found = self.run("SELECT content FROM softwood_bundles WHERE name = ?", self.name)
        what = f"the bundles of {self.name!r}"
        return [KnownBundle(*orjson.loads(unseal(content, what))) for (content,) in found]

    def _entries(self, ending: str, *parameters: object) -> list[Entry]:
        query = f"SELECT {_EVENT} FROM softwood_events WHERE name = ? {ending}"
        return [Entry(Head(*row[:3]), *row[3:]) for row in self.run(query, self.name, *parameters)]

    def _heads_at(self, revision: int) -> list[Head]:
        return [each.head for each in self._entries("AND revision = ?", revision)]

    def _blocks_at(self, positions: Iterable[int]) -> Iterator[Block]:
        query = f"{_BLOCKS} AND start > ? AND start <= ? ORDER BY start DESC LIMIT 1"
        done = -1
        for position in sorted(positions):
            for stored in self.run(query, self.name, done, position) if position > done else ():
                block = self._block(*stored)
                done = block.start + max(block.offsets, default=0)
                yield block

    def _block(self, start: int, tags: object, inputs: object = b"") -> Block:
        fields = orjson.loads(self._unsealed(start, tags))
        if isinstance(fields[_SHARED - 1], list):  # Schema 2 had no `taught_by` or `references`.
            fields = [*fields[: _SHARED - 1], None, *fields[_SHARED - 1 :], []]
        if fields[0] != start:
            raise StoreDamaged(f"the examples of {self.name!r} from {start} belong elsewhere")
        lines = [] if inputs == b"" else self._unsealed(start, inputs).splitlines()
        return Block._make([*fields, lines])

    def _unsealed(self, start: int, stored: object) -> bytes:
        return unseal(stored, f"the examples of {self.name!r} from position {start}")


class Writer(Reader):
    """A reader that holds the subject's lock. Its changes are kept together or not at all."""

    def __init__(self, database: Database, run: Execute, subject: Subject) -> None:
        super().__init__(run, subject)
        self.database = database

    def append(self, entry: Entry) -> None:
        """Add the entry that follows `head`, once any examples that it deletes are erased."""
        self.head = entry.head
        add_entry(self.run, self.name, entry)
        self.run(
            "INSERT INTO softwood_models (name, task, targets, revision, taught, chain, deletions,"
            " blocks) VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (name) DO UPDATE SET"
            " revision = excluded.revision, taught = excluded.taught, chain = excluded.chain,"
            " deletions = excluded.deletions",
            *(self.name, *self._purpose, *entry.head, self.deletions),
        )

    def fold(self, after: Head, limit: int) -> Head:
        """Of the next entries, make each run that has no live example into one. Gives their head.

        Only the deleted ids stay, which bundles and retries need. The model is the same.
        """
        entries = self.entries(after, limit)
        ends = [each.head.taught for each in entries]
        query = f"SELECT start FROM softwood_examples WHERE {_RANGE}"
        starts = self.run(query, self.name, after.taught, ends[-1])
        live = {entries[bisect(ends, start)].head for (start,) in starts}

        def is_spent(entry: Entry) -> bool:
            small = len(entry.packed) < _FOLDED_BYTES
            return small and entry.kind in (TEACH, DELETE) and entry.head not in live

        for spent, group in groupby(entries, is_spent):
            if len(some := list(group)) > 1 and spent:
                self.run(
                    "DELETE FROM softwood_events WHERE name = ? AND revision > ? AND revision <= ?",
                    *(self.name, after.revision, some[-1].head.revision),
                )
                add_entry(self.run, self.name, Entry.folding(after, some))
            after = some[-1].head
        return after

    def add_bundle(self, bundle: KnownBundle) -> None:
        row = self.name, bundle.checksum, seal(orjson.dumps(list(bundle))).decode(), time.time()
        ending = "ON CONFLICT (name, bundle) DO UPDATE SET seen_at = excluded.seen_at"
        insert(self.run, "softwood_bundles (name, bundle, content, seen_at)", [row], ending)

    def add_records(self, start: int, key: str, records: Array) -> None:
        """Those of a process that was first stand, since processors may round differently."""
        row = self.name, start, key, seal(records.tobytes())
        into = "softwood_records (name, start, bundle, records)"
        insert(self.run, into, [row], "ON CONFLICT DO NOTHING")

    def erase(self, positions: Collection[int]) -> None:
        """Write the blocks of these examples again without them, and so every bundle's records."""
        found = self._blocks_at(positions)
        while blocks := {each.start: each for each in islice(found, _ERASED_BLOCKS)}:
            where, keys = f"name = ? AND start IN ({marks(list(blocks))})", (self.name, *blocks)
            query = f"SELECT start, bundle, records FROM softwood_records WHERE {where}"
            cached = self.run(query, *keys)
            self.database.delete(self.run, "softwood_examples", ["tags", "inputs"], where, *keys)
            self.database.delete(self.run, "softwood_records", ["records"], where, *keys)
            for start, block in blocks.items():
                kept = [at for at, e in enumerate(block.examples()) if e.position not in positions]
                self.deletions += len(block.ids) - len(kept)
                if kept:
                    add_block(self.run, self.name, block.take(kept))
                    for _, key, stored in (each for each in cached if each[0] == start):
                        records = np.frombuffer(self._unsealed(start, stored), np.uint8)
                        self.add_records(start, key, records.reshape(len(block.ids), -1)[kept])


def add_entry(run: Execute, name: str, entry: Entry) -> None:
    insert(run, f"softwood_events (name, {_EVENT})", [(name, *entry.head, *entry[1:])])


def add_block(run: Execute, name: str, block: Block) -> None:
    tags, inputs = seal(orjson.dumps(block[:-1])), seal(b"\n".join(block.lines))
    row = name, block.start, tags.decode(), inputs.decode()
    insert(run, "softwood_examples (name, start, tags, inputs)", [row])
