"""The example store: for each model name, an ordered log of events and the examples they taught.

Reading and changing what the store holds of one model. migrations.py describes the tables.

Giving back the space of deleted examples, and of the records of versions that are gone.
"""

import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Array
from softwood_service.errors import StoreDamaged, StoreRefused, StoreUnavailable
from softwood_service.store.database import Database, Execute, seal, unseal
from softwood_service.store.location import database_at
from softwood_service.store.log import BLOCK_EXAMPLES, Block, Entry, Head
from softwood_service.store.migrations import migrate, refuse_newer
from softwood_service.store.sqlite import SQLite

_ONE_BLOCK = "WHERE name = ? AND start = ?"


@dataclass(frozen=True)
class Subject:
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
        found = run(
            "SELECT version, task, targets, revision, taught, chain, deletions"
            " FROM softwood_schema LEFT JOIN softwood_models ON name = ?",
            subject.name,
        )
        # Asked every time: another replica may have migrated the store or claimed the name.
        for version, task, targets, *numbers in found:
            refuse_newer(version)
            if task is not None:
                self._refuse_other_purpose(task, targets)
                self.head, self._deletions = Head(*numbers[:3]), numbers[3]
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
            "SELECT start, tags FROM softwood_examples"
            " WHERE name = ? AND start >= ? AND start < ? ORDER BY start",
            *(self._name, start, stop),
        )
        return [block for each in found if (block := Block.decoded(self._name, *each)).ids]

    def with_rows(self, starts: Sequence[int]) -> list[Block]:
        """A few blocks in full, in the order of their starts."""
        found = self.run(
            "SELECT start, tags, inputs FROM softwood_examples"
            f" WHERE name = ? AND start IN ({', '.join('?' * len(starts))}) ORDER BY start",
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

    def records(self, bundle: str, start: int, stop: int) -> dict[int, bytes]:
        """What `bundle` has stored for the blocks in this range, by each block's start."""
        found = self.run(
            "SELECT start, records FROM softwood_records"
            " WHERE name = ? AND start >= ? AND start < ? AND bundle = ?",
            *(self._name, start, stop, bundle),
        )
        return {start: self._unsealed(start, records) for start, records in found}

    def _unsealed(self, start: int, records: object) -> bytes:
        return unseal(records, f"the records of {self._name!r} from position {start}")

    def _chain_at(self, revision: int) -> str | None:
        found = self.run(
            "SELECT chain FROM softwood_events WHERE name = ? AND revision = ?",
            *(self._name, revision),
        )
        return found[0][0] if found else None

    def _refuse_other_purpose(self, task: str, targets: str) -> None:
        if (task, targets) != (ours := self.subject.purpose):
            raise StoreRefused(
                f"the example store holds examples of {self._name!r} for {task} of {targets},"
                f" but this version does {ours[0]} of {ours[1]}:"
                " serve it under another name, or give it another --state"
            )


class Writer(Reader):
    """A reader that holds the subject's lock. Its changes are kept together or not at all."""

    def append(self, entry: Entry) -> None:
        """Add the entry that follows `head`, once its examples have been added or erased."""
        self.head = entry.head
        self.run(
            "INSERT INTO softwood_events VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(self._name, *entry.head, *entry[1:]),
        )
        self.run(
            "INSERT INTO softwood_models (name, task, targets, revision, taught, chain, deletions,"
            " blocks) VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (name) DO UPDATE SET"
            " revision = excluded.revision, taught = excluded.taught, chain = excluded.chain,"
            " deletions = excluded.deletions",
            *(self._name, *self.subject.purpose, *entry.head, self._deletions),
        )

    def add(self, block: Block, bundle: str, records: Array) -> None:
        """New examples, with the records of the bundle that was taught them."""
        self.run(
            "INSERT INTO softwood_examples VALUES (?, ?, ?, ?)",
            *(self._name, block.start, seal(block.tags).decode(), seal(block.inputs).decode()),
        )
        self._insert_records(block.start, bundle, records)

    def add_records(self, block: Block, bundle: str, records: Array) -> None:
        """Store the records of a block that was read earlier.

        Those of examples that were deleted meanwhile stay out. If another process was first, its
        records are copied into `records`, since another processor may round differently.
        """
        for now in self.blocks(block.start, block.start + 1):
            live = np.isin(block.offsets, now.offsets)
            if theirs := self.records(bundle, block.start, block.start + 1):
                records[live] = np.frombuffer(theirs[block.start], records.dtype)
            else:
                self._insert_records(block.start, bundle, records[live])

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

    def _insert_records(self, start: int, bundle: str, records: Array) -> None:
        self.run(
            "INSERT INTO softwood_records VALUES (?, ?, ?, ?)",
            *(self._name, start, bundle, seal(records.tobytes())),
        )


def nothing(sql: str, /, *parameters: object) -> list[Any]:
    """Stands for the transaction of a store that does not exist."""
    return []


def _in_place_of(old: str, content: bytes) -> str:
    return seal(content, len(old.encode())).decode()


_STEP = 8192  # Positions in one transaction, so that teaching goes on between the steps.
_SPAN = "WHERE name = ? AND start >= ? AND start < ?"
_ONE = "WHERE name = ? AND start = ?"


class Sizes(NamedTuple):
    before: int
    after: int


def compact(database: Database[Any], bundles: Mapping[str, Collection[str]]) -> Sizes:
    """`bundles` has, by model name, the checksums whose records stay. No model's state changes.

    A name that is not among them may be served from elsewhere, and keeps all of its records.
    """
    before = database.size()
    with database.read() as run:
        models = run("SELECT name, taught FROM softwood_models")
    for name, taught in models:
        for start in range(0, taught, _STEP):
            with database.write(name) as run:
                _trim(run, (name, start, start + _STEP), bundles.get(name))
    database.vacuum()
    return Sizes(before, database.size())


def _trim(run: Execute, span: tuple[str, int, int], bundles: Collection[str] | None) -> None:
    name, what = span[0], f"the examples of {span[0]!r}"
    for (bundle,) in run(f"SELECT DISTINCT bundle FROM softwood_records {_SPAN}", *span):
        if bundles is not None and bundle not in bundles:
            run(f"DELETE FROM softwood_records {_SPAN} AND bundle = ?", *span, bundle)
    # Erasing shortens a block's tags too, so the others need not be read to find its padding.
    for start, tags in run(f"SELECT start, tags FROM softwood_examples {_SPAN}", *span):
        block, key = Block.decoded(name, start, tags), (name, start)
        if not block.ids:
            run(f"DELETE FROM softwood_examples {_ONE}", *key)
            run(f"DELETE FROM softwood_records {_ONE}", *key)
        elif tags.endswith(" "):
            [(inputs,)] = run(f"SELECT inputs FROM softwood_examples {_ONE}", *key)
            run(
                f"UPDATE softwood_examples SET tags = ?, inputs = ? {_ONE}",
                *(tags.rstrip(), seal(unseal(inputs, what)).decode(), *key),
            )
            for bundle, records in run(
                f"SELECT bundle, records FROM softwood_records {_ONE}", *key
            ):
                run(
                    f"UPDATE softwood_records SET records = ? {_ONE} AND bundle = ?",
                    *(seal(unseal(records, what)), *key, bundle),
                )


class Store:
    """The store at `state`, a file's path or a PostgreSQL URL. The first write creates it."""

    def __init__(self, state: str) -> None:
        self._state = state
        self._lock = threading.Lock()
        self._database: Database[Any] | None = None
        self._stamp = b""
        self._revisions: dict[str, int] = {}

    def database(self) -> Database[Any]:
        """Its tables are there, and of the present schema."""
        if self._database is None:
            with self._lock:
                if self._database is None:
                    try:
                        migrate(self._unopened)
                    except StoreUnavailable:
                        self._unopened.close()
                        raise
                    self._database = self._unopened
        return self._database

    def existing(self) -> Database[Any] | None:
        return self.database() if self._database or self._unopened.exists() else None

    @contextmanager
    def read(self, subject: Subject) -> Iterator[Reader]:
        if (database := self.existing()) is None:
            yield Reader(nothing, subject)
            return
        known = self._revisions.get(subject.name, 0)
        with database.read() as run:
            reader = Reader(run, subject)
            if reader.head.revision < known:  # The store has gone back.
                self._revisions[subject.name] = reader.head.revision
            yield reader

    @contextmanager
    def write(self, subject: Subject) -> Iterator[Writer]:
        with self.database().write(subject.name) as run:
            yield (writer := Writer(run, subject))
        with self._lock:
            known = self._revisions.get(subject.name, 0)
            self._revisions[subject.name] = max(known, writer.head.revision)

    def heads(self) -> dict[str, Head]:
        """Of every name that has been taught."""
        if (database := self.existing()) is None:
            return {}
        with database.read() as run:
            found = run(
                "SELECT version, name, revision, taught, chain"
                " FROM softwood_schema LEFT JOIN softwood_models ON 1 = 1"
            )
        for version, *_ in found:
            refuse_newer(version)
        return {name: Head(*head) for _, name, *head in found if name is not None}

    def glance(self, name: str) -> int:
        """In microseconds: the last revision written by this process, or to its SQLite file."""
        if (database := self._database) is None:
            # Opening can take long, so a file that has just appeared only counts as news.
            file = self._unopened
            return int(isinstance(file, SQLite) and os.access(file.file, os.F_OK))
        if (stamp := database.stamp()) != self._stamp:
            self._stamp = stamp
            with suppress(StoreUnavailable):
                for each, head in self.heads().items():
                    if isinstance(head.revision, int):
                        self._revisions[each] = head.revision
        return self._revisions.get(name, 0)

    def close(self) -> None:
        with suppress(StoreUnavailable):
            self._unopened.close()

    @cached_property
    def _unopened(self) -> Database[Any]:
        return database_at(self._state)
