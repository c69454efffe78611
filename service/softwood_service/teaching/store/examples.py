"""The example store: each model name's examples, in order, in SQLite or PostgreSQL.

migrations.py describes the tables.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from softwood.errors import DataError
from softwood_service.teaching.errors import StoreRefused, StoreUnavailable
from softwood_service.teaching.store.database import Database, Run
from softwood_service.teaching.store.migrations import migrate, refuse_newer
from softwood_service.teaching.store.sqlite import SQLite

# Examples in a block. Showing or erasing one example reads its whole block.
BLOCK_SIZE = 128
ERASED = 0
"""What stands in a block for the row of a deleted example. No real row is a bare number."""
_ERASABLE = ("labels", "predicted", "inserted", "sources", "inputs")


@dataclass(frozen=True)
class Subject:
    """A model's name, and what its examples teach."""

    name: str
    task: str
    targets: tuple[str, ...]


class Head(NamedTuple):
    """How far a subject's history has come."""

    revision: int = 0
    blocks: int = 0
    deletions: int = 0


class Outline(NamedTuple):
    """What a replay needs of a block. `records` is None until the bundle has embedded it."""

    number: int
    revision: int
    ids: list[str]
    labels: list[Any]
    predicted: list[Any]
    records: bytes | None = None


class Block(NamedTuple):
    """Consecutive examples of one batch. Of a deleted example, only the id is left."""

    number: int
    revision: int
    taught_at: str
    ids: list[str]
    labels: list[Any]
    predicted: list[Any]
    inserted: list[bool]
    sources: list[str | None]
    columns: list[str]
    rows: list[Any]

    def rows_for(self, columns: list[str]) -> list[Any]:
        """The rows as they were sent, but with names on arrays that `columns` would misread."""
        if not self.columns or self.columns == columns:
            return self.rows
        return [
            dict(zip(self.columns, row, strict=True)) if isinstance(row, list) else row
            for row in self.rows
        ]


class Reader:
    """One subject's examples, as they stand at one moment."""

    def __init__(self, run: Run, subject: Subject) -> None:
        self._run = run
        self._name = subject.name
        [(version, task, targets, *head)] = run(
            "SELECT version, task, targets, revision, blocks, deletions"
            " FROM softwood_schema LEFT JOIN softwood_models ON name = ?",
            subject.name,
        )
        # Asked every time: another replica may have migrated the store or claimed the name.
        refuse_newer(version)
        if task is not None and (task, tuple(orjson.loads(targets))) != (
            subject.task,
            subject.targets,
        ):
            raise StoreRefused(
                f"the example store holds examples of {subject.name!r} for {task} of {targets},"
                f" but this version does {subject.task} of {_json(subject.targets)}:"
                " serve it under another name, or give it another --state"
            )
        self.head = Head() if task is None else Head(*head)

    def outlines(self, bundle: str, start: int) -> list[Outline]:
        """The blocks from number `start` on, with the embeddings that `bundle` has stored."""
        if start >= self.head.blocks:
            return []
        found = self._run(
            "SELECT b.block, revision, ids, labels, predicted, records FROM softwood_blocks b"
            " LEFT JOIN softwood_embeddings e ON e.name = b.name AND e.bundle = ?"
            " AND e.block = b.block AND e.block >= ?"
            " WHERE b.name = ? AND b.block >= ? ORDER BY b.block",
            *(bundle, start, self._name, start),
        )
        loads = orjson.loads
        return [
            Outline(number, revision, loads(ids), loads(labels), loads(predicted), records)
            for number, revision, ids, labels, predicted, records in found
        ]

    def blocks(self, numbers: Sequence[int]) -> list[Block]:
        """Up to a few thousand blocks, in order."""
        if not numbers:
            return []
        found = self._run(
            "SELECT block, revision, taught_at, ids, labels, predicted, inserted, sources,"
            " columns, inputs FROM softwood_blocks"
            f" WHERE name = ? AND block IN ({', '.join('?' * len(numbers))}) ORDER BY block",
            *(self._name, *numbers),
        )
        return [Block._make((*row[:3], *map(orjson.loads, row[3:]))) for row in found]

    def unembedded(self, bundle: str, numbers: Sequence[int]) -> list[int]:
        """Those of some ascending block numbers for which `bundle` has stored no embeddings."""
        found = self._run(
            "SELECT block FROM softwood_embeddings"
            " WHERE name = ? AND bundle = ? AND block BETWEEN ? AND ?",
            *(self._name, bundle, numbers[0], numbers[-1]),
        )
        return sorted(set(numbers).difference(number for (number,) in found))

    def tags(self, start: int, stop: int) -> list[tuple[int, list[str], list[Any], list[Any]]]:
        """The number, ids, labels and sources of blocks: enough to filter without the rows."""
        found = self._run(
            "SELECT block, ids, labels, sources FROM softwood_blocks"
            " WHERE name = ? AND block >= ? AND block < ? ORDER BY block",
            *(self._name, start, stop),
        )
        loads = orjson.loads
        return [(row[0], loads(row[1]), loads(row[2]), loads(row[3])) for row in found]

    def deletions(self, after: int = 0) -> dict[str, int | None]:
        """The ids deleted after a revision, each with its block."""
        return dict(
            self._run(
                "SELECT id, block FROM softwood_deletions WHERE name = ? AND revision > ?",
                *(self._name, after),
            )
        )


class Writer(Reader):
    """A reader that holds the subject's lock. Its changes are kept together or not at all."""

    def __init__(self, run: Run, subject: Subject) -> None:
        super().__init__(run, subject)
        self._subject = subject

    def append(self, blocks: Sequence[Block]) -> None:
        """Add one batch, whose numbers and revision continue from `head`."""
        for block in blocks:
            self._run(
                "INSERT INTO softwood_blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(self._name, *block[:3], *map(_json, block[3:])),
            )
        self._advance(blocks=len(blocks))

    def add_records(self, bundle: str, block: int, records: bytes) -> None:
        """Store a block's embeddings, unless another process was first."""
        self._run(
            "INSERT INTO softwood_embeddings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(self._name, bundle, block, records),
        )

    def delete(self, example: str, block: int | None) -> None:
        """Leave a tombstone, and erase the example from its block and from every bundle's."""
        self._advance(deletions=1)
        self._run(
            "INSERT INTO softwood_deletions VALUES (?, ?, ?, ?)",
            *(self._name, example, self.head.revision, block),
        )
        if block is None:
            return
        where = "WHERE name = ? AND block = ?"
        [(ids, *arrays)] = self._run(
            f"SELECT ids, {', '.join(_ERASABLE)} FROM softwood_blocks {where}", self._name, block
        )
        ids = orjson.loads(ids)
        place = ids.index(example)
        self._run(
            f"UPDATE softwood_blocks SET {' = ?, '.join(_ERASABLE)} = ? {where}",
            *(*(_blank(array, place) for array in arrays), self._name, block),
        )
        for bundle, records in self._run(
            f"SELECT bundle, records FROM softwood_embeddings {where}", self._name, block
        ):
            size = len(records) // len(ids)
            erased = records[: place * size] + bytes(size) + records[(place + 1) * size :]
            self._run(
                f"UPDATE softwood_embeddings SET records = ? {where} AND bundle = ?",
                *(erased, self._name, block, bundle),
            )

    def _advance(self, blocks: int = 0, deletions: int = 0) -> None:
        old, subject = self.head, self._subject
        self.head = Head(old.revision + 1, old.blocks + blocks, old.deletions + deletions)
        self._run(
            "INSERT INTO softwood_models VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET"
            " revision = excluded.revision, blocks = excluded.blocks,"
            " deletions = excluded.deletions",
            *(subject.name, subject.task, _json(subject.targets), *self.head),
        )


class Store:
    """The store at `state`, a file's path or a PostgreSQL URL. It is opened when first used."""

    def __init__(self, state: str) -> None:
        self._state = state
        self._lock = threading.Lock()
        self._database: Database[Any] | None = None
        self._written: dict[str, int] = {}

    @contextmanager
    def read(self, subject: Subject) -> Iterator[Reader]:
        with self._open().read() as run:
            yield Reader(run, subject)

    @contextmanager
    def write(self, subject: Subject) -> Iterator[Writer]:
        with self._open().write(subject.name) as run:
            yield (writer := Writer(run, subject))
        with self._lock:
            known = self._written.get(subject.name, 0)
            self._written[subject.name] = max(known, writer.head.revision)

    def fetch(self, subject: Subject, numbers: Iterable[int]) -> Iterator[Block]:
        """Blocks, in short transactions: SQLite cannot finish erasing while an old one is open."""
        waiting = iter(numbers)
        while some := list(islice(waiting, 16)):
            with self.read(subject) as reader:
                blocks = reader.blocks(some)
            yield from blocks

    def glance(self, subject: Subject) -> int:
        """In microseconds: the subject's revision, or at least the last that this process wrote."""
        found = self._open().glance(
            "SELECT revision FROM softwood_models WHERE name = ?", subject.name
        )
        return int(found[0][0]) if found else self._written.get(subject.name, 0)

    def purge(self) -> None:
        """Finish erasing what has been deleted."""
        self._open().purge()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _open(self) -> Database[Any]:
        if self._database is None:
            with self._lock:
                if self._database is None:
                    database = _database_at(self._state)
                    try:
                        migrate(database)
                    except StoreUnavailable:
                        database.close()
                        raise
                    self._database = database
        return self._database


def _database_at(state: str) -> Database[Any]:
    if not state.startswith(("postgresql://", "postgres://")):
        if "://" in state:
            raise StoreRefused("--state must be the path of a file or a postgresql:// URL")
        return SQLite(Path(state))
    try:
        from softwood_service.teaching.store.postgres import PostgreSQL
    except ImportError as error:
        raise StoreRefused(
            "a PostgreSQL store needs its driver: install softwood with the [postgres] extra"
        ) from error
    return PostgreSQL(state)


def _json(value: object) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError as error:
        raise DataError(f"a row cannot be stored: {error}") from None


def _blank(array: str, place: int) -> str:
    """A JSON array with one element erased, in as many bytes as before."""
    elements = orjson.loads(array)
    elements[place] = ERASED
    return orjson.dumps(elements).ljust(len(array.encode())).decode()
