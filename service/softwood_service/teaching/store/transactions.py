"""Reading and changing what the store holds of one model. migrations.py describes the tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from softwood.arrays import Array
from softwood_service.teaching.errors import StoreDamaged, StoreRefused
from softwood_service.teaching.store.blocks import BLOCK_EXAMPLES, Block
from softwood_service.teaching.store.checksums import seal, unseal
from softwood_service.teaching.store.database import Execute
from softwood_service.teaching.store.log import Entry, Head
from softwood_service.teaching.store.migrations import refuse_newer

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
