"""The example store's tables, and the steps that bring an older store up to them.

softwood_models    one row for each model name: the `task` and `targets` that it was taught for, the
                   head of its log (`revision`, `taught`, `chain`), and how many of its examples
                   were deleted (`deletions`).
softwood_events    the log, laid out in log.py. `body` is JSON, compressed with zlib. A teach's is
                   empty: it taught the positions from the last event's `taught` up to its own. A
                   delete's has the `ids`, and their `positions` (-1 for a bundle's example).
softwood_examples  the live examples, in blocks (blocks.py), so that a batch writes few rows and a
                   restart reads few. `inputs` has the rows as they were sent, a line of JSON each,
                   and `tags` is a JSON array of the block's other fields.
softwood_records   a block as one bundle sees it: a record of equal size for each example, laid
                   out in records.py. Together they are that version's snapshot.

`tags`, `inputs` and `records` carry a checksum (checksums.py). Deleting an example takes it out of
all three, and pads each to its old length. SQLite then overwrites the bytes where they lie, and
does not rebalance its pages, which could leave a stray copy behind. Only compaction shortens them.

The other tables are the prediction log's, which monitoring/log.py describes.

Turning the first release's numbered blocks and tombstones into an event log.

A row of its softwood_blocks has JSON arrays with an element for each example. A deleted example
kept its id, and has a row in softwood_deletions. Embeddings are not copied: each version makes its
records again from the rows.
"""

from collections.abc import Callable, Iterator
from itertools import count, groupby
from typing import Any

import orjson

from softwood_service.errors import StoreDamaged, StoreRefused
from softwood_service.store.database import Database, Execute, seal
from softwood_service.store.log import DELETE, TEACH, Block, Entry, Head

_AT_A_TIME = 16


def copy_examples(run: Execute) -> None:
    for name, revision in run("SELECT name, revision FROM softwood_models"):
        try:
            _copy(run, name, revision)
        except (ValueError, TypeError, LookupError) as error:
            raise StoreDamaged(f"the examples of {name!r} cannot be read") from error


def _copy(run: Execute, name: str, last: int) -> None:
    deletions = dict(run("SELECT revision, id FROM softwood_deletions WHERE name = ?", name))
    positions = dict.fromkeys(deletions.values(), -1)
    batches = groupby(_old_blocks(run, name), key=lambda stored: stored[0])
    head = Head()
    for revision in range(1, last + 1):
        if (id := deletions.get(revision)) is not None:
            entry = Entry.after(head, DELETE, {"ids": [id], "positions": [positions[id]]})
        else:
            taught_in, blocks = next(batches, (None, iter(())))
            if taught_in != revision:
                raise LookupError(revision)
            start = head.taught
            for stored in blocks:
                start += _copy_block(run, name, start, stored, positions)
            entry = Entry.after(head, TEACH, {}, start - head.taught)
        head = entry.head
        run("INSERT INTO softwood_events VALUES (?, ?, ?, ?, ?, ?, ?)", name, *head, *entry[1:])
    run(
        "UPDATE softwood_models SET taught = ?, chain = ?, deletions = ?, blocks = 0"
        " WHERE name = ?",
        *(head.taught, head.chain, sum(each >= 0 for each in positions.values()), name),
    )


def _copy_block(
    run: Execute, name: str, start: int, stored: tuple[Any, ...], deleted: dict[str, int]
) -> int:
    """Gives the number of examples that the block had, and notes the positions of the `deleted`."""
    columns, ids, *tags, rows = map(orjson.loads, stored[2:])
    offsets = list(range(len(ids)))
    lines = list(map(orjson.dumps, rows))
    block = Block._make([start, *stored[:2], columns, offsets, ids, *tags, lines])
    deleted.update({id: start + at for at, id in enumerate(ids) if id in deleted})
    if (live := block.take([at for at in offsets if ids[at] not in deleted])).ids:
        run(
            "INSERT INTO softwood_examples VALUES (?, ?, ?, ?)",
            *(name, start, seal(live.tags).decode(), seal(live.inputs).decode()),
        )
    return len(ids)


def _old_blocks(run: Execute, name: str) -> Iterator[tuple[Any, ...]]:
    for first in count(0, _AT_A_TIME):
        found = run(
            "SELECT revision, taught_at, columns, ids, labels, predicted, inserted, sources, inputs"
            " FROM softwood_blocks WHERE name = ? AND block >= ? AND block < ? ORDER BY block",
            *(name, first, first + _AT_A_TIME),
        )
        if not found:
            return
        yield from found


_FIRST = [
    "CREATE TABLE softwood_schema (version INTEGER NOT NULL)",
    "INSERT INTO softwood_schema VALUES (0)",
    """CREATE TABLE softwood_models (
        name TEXT PRIMARY KEY, task TEXT NOT NULL, targets TEXT NOT NULL,
        revision BIGINT NOT NULL, blocks BIGINT NOT NULL, deletions BIGINT NOT NULL)""",
    """CREATE TABLE softwood_blocks (
        name TEXT NOT NULL, block BIGINT NOT NULL, revision BIGINT NOT NULL,
        taught_at TEXT NOT NULL, ids TEXT NOT NULL, labels TEXT NOT NULL,
        predicted TEXT NOT NULL, inserted TEXT NOT NULL, sources TEXT NOT NULL,
        columns TEXT NOT NULL, inputs TEXT NOT NULL, PRIMARY KEY (name, block))""",
    """CREATE TABLE softwood_embeddings (
        name TEXT NOT NULL, bundle TEXT NOT NULL, block BIGINT NOT NULL,
        records BYTEA NOT NULL, PRIMARY KEY (name, bundle, block))""",
    """CREATE TABLE softwood_deletions (
        name TEXT NOT NULL, id TEXT NOT NULL, revision BIGINT NOT NULL, block BIGINT,
        PRIMARY KEY (name, id))""",
]
_SECOND = [
    # `blocks` is unused. Without it, a server of the first release could not say why it is refused.
    "ALTER TABLE softwood_models ADD taught BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE softwood_models ADD chain TEXT NOT NULL DEFAULT ''",
    """CREATE TABLE softwood_events (
        name TEXT NOT NULL, revision BIGINT NOT NULL, taught BIGINT NOT NULL, chain TEXT NOT NULL,
        kind TEXT NOT NULL, at TEXT NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (name, revision))""",
    """CREATE TABLE softwood_examples (
        name TEXT NOT NULL, start BIGINT NOT NULL, tags TEXT NOT NULL, inputs TEXT NOT NULL,
        PRIMARY KEY (name, start))""",
    """CREATE TABLE softwood_records (
        name TEXT NOT NULL, start BIGINT NOT NULL, bundle TEXT NOT NULL, records BYTEA NOT NULL,
        PRIMARY KEY (name, start, bundle))""",
    """CREATE TABLE softwood_predictions (
        position {key} PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        version BIGINT NOT NULL, bundle TEXT NOT NULL, logged_at DOUBLE PRECISION NOT NULL,
        state TEXT NOT NULL, content BYTEA NOT NULL, parsed BYTEA NOT NULL)""",
    "CREATE INDEX softwood_predictions_by_name ON softwood_predictions (name, position)",
    "CREATE TABLE softwood_prediction_columns (bundle TEXT PRIMARY KEY, columns TEXT NOT NULL)",
    """CREATE TABLE softwood_feedback (
        name TEXT NOT NULL, example TEXT NOT NULL, prediction TEXT NOT NULL,
        version BIGINT NOT NULL, given_at DOUBLE PRECISION NOT NULL, losses TEXT NOT NULL,
        PRIMARY KEY (name, example))""",
    "CREATE INDEX softwood_feedback_by_prediction ON softwood_feedback (prediction)",
    "CREATE INDEX softwood_feedback_by_time ON softwood_feedback (name, version, given_at)",
]
_PRIVATE = [
    ("examples", "tags"),
    ("examples", "inputs"),
    ("records", "records"),
    ("predictions", "content"),
    ("predictions", "parsed"),
    ("feedback", "losses"),
]


def _first(run: Execute, dialect: str) -> None:
    for statement in _FIRST:
        run(statement)


def _second(run: Execute, dialect: str) -> None:
    if dialect == "postgresql":
        # Every transaction of the first release reads this table first, so none is under way now.
        run("LOCK TABLE softwood_schema")
    for statement in _SECOND:
        # Only SQLite's INTEGER is the row's own key, which needs no index.
        run(statement.format(key="INTEGER" if dialect == "sqlite" else "BIGINT"))
    for table, column in _PRIVATE if dialect == "postgresql" else ():
        # The planner's statistics would keep samples of deleted rows, and compression is slow.
        run(
            f"ALTER TABLE softwood_{table} ALTER {column} SET STATISTICS 0,"
            f" ALTER {column} SET STORAGE EXTERNAL"
        )
    copy_examples(run)
    for table in ("blocks", "embeddings", "deletions"):
        run(f"DROP TABLE softwood_{table}")


# Step n takes a store from schema version n to n + 1. Append steps; never change what a released
# one leaves for the next.
STEPS: list[Callable[[Execute, str], None]] = [_first, _second]


def migrate(database: Database[Any]) -> None:
    """Create or update the tables, once however many processes start together."""
    with database.read() as run:
        if _version(database, run) == len(STEPS):
            return
    # No model has an empty name.
    with database.write(lock="") as run:
        for step in STEPS[_version(database, run) :]:
            step(run, database.dialect)
        run("UPDATE softwood_schema SET version = ?", len(STEPS))


def refuse_newer(version: object) -> int:
    if not isinstance(version, int):
        raise StoreDamaged("its schema version cannot be read")
    if version > len(STEPS):
        raise StoreRefused(
            f"the example store has schema version {version}, and this softwood knows only up to"
            f" {len(STEPS)}: upgrade softwood, or give it another --state"
        )
    return version


def _version(database: Database[Any], run: Execute) -> int:
    if not database.has_table(run, "softwood_schema"):
        return 0
    return refuse_newer(run("SELECT max(version) FROM softwood_schema")[0][0])
