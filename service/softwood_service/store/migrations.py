"""The example store's tables, and the steps that bring an older store up to them.

softwood_schema      one row: the schema's `version`, and how many versions before it may still use
                     the store (`older_allowed`), so that servers can be upgraded one at a time. The
                     `secret` is the key of the references' hashes.
softwood_models      one row for each model name: the `task` and `targets` that it was taught for,
                     the head of its log (`revision`, `taught`, `chain`), and how many of its
                     examples were deleted (`deletions`).
softwood_events      the log. `body` is JSON, compressed with zlib. A teach's is empty: it taught
                     the positions from the last event's `taught` up to its own. A delete's has the
                     `ids`, and their `positions` (-1 for a bundle's example), and the
                     fingerprints of any `references` that it erased. One with `folds` stands for
                     all the events between those two heads; see `Writer.fold`.
softwood_examples    the live examples, in blocks, so that a batch writes few rows and a restart
                     reads few. `inputs` has the rows as they were sent, a line of JSON each, and
                     `tags` is a JSON array of the other fields of a `Block`.
softwood_records     a cache of each block as one bundle sees it: a record of equal size for each
                     example, laid out in teaching/replay.py. `bundle` is its `record_key`.
softwood_bundles     the bundles that have served with a name's examples, by checksum. `content` is
                     a `KnownBundle` as a JSON array. A server last had it at `seen_at`.
softwood_tombstones  when a reference or a whole name was erased, by its `hash`, so that nothing
                     older is written back.

`tags`, `inputs`, `records` and `content` are sealed with a checksum. Rows with users' data are
appended, overwritten at the same length, or removed by `Database.delete`. Any other change could
leave a stray copy in SQLite's file.

predictions.py, outcomes.py and history.py describe the other tables.
"""

import secrets
from collections import Counter
from collections.abc import Callable
from functools import partial

import orjson

from softwood_service.store.database import Database, Execute, StoreDamaged, StoreRefused
from softwood_service.store.entries import BATCH_ROWS
from softwood_service.store.examples import DELETE, TEACH, Block, Entry, Head, add_block, add_entry

_FIRST = [
    "CREATE TABLE softwood_schema (version INTEGER NOT NULL)",
    "INSERT INTO softwood_schema VALUES (0)",
    """CREATE TABLE softwood_models (
        name TEXT PRIMARY KEY, task TEXT NOT NULL, targets TEXT NOT NULL,
        revision BIGINT NOT NULL, blocks BIGINT NOT NULL, deletions BIGINT NOT NULL)""",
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
# New tables and nullable columns only, so that a large log is not rewritten. A table with a model's
# name also belongs in one of the two `forget` functions.
_THIRD = [
    "ALTER TABLE softwood_schema ADD older_allowed INTEGER",
    """CREATE TABLE softwood_bundles (
        name TEXT NOT NULL, bundle TEXT NOT NULL, content TEXT NOT NULL,
        seen_at DOUBLE PRECISION NOT NULL, PRIMARY KEY (name, bundle))""",
    "ALTER TABLE softwood_schema ADD secret TEXT",
    """CREATE TABLE softwood_tombstones (
        hash BIGINT PRIMARY KEY, erased_at DOUBLE PRECISION NOT NULL)""",
    "ALTER TABLE softwood_predictions ADD parsed_format INTEGER",
    "ALTER TABLE softwood_predictions ADD reference BIGINT",
    "ALTER TABLE softwood_predictions ADD revision BIGINT",
    "ALTER TABLE softwood_predictions ADD classes BIGINT",
    "ALTER TABLE softwood_predictions ADD chosen INTEGER",
    "ALTER TABLE softwood_predictions ADD confident INTEGER",
    "ALTER TABLE softwood_predictions ADD outputs BYTEA",
    "ALTER TABLE softwood_predictions ADD settled INTEGER",
    "ALTER TABLE softwood_predictions ADD batch_rows INTEGER",
    """CREATE INDEX softwood_predictions_by_reference ON softwood_predictions (reference)
        WHERE settled = 1""",
    """CREATE INDEX softwood_predictions_by_new_reference
        ON softwood_predictions (settled, position, reference) WHERE settled = 0""",
    "CREATE TABLE softwood_batches (position {key} PRIMARY KEY, content BYTEA NOT NULL)",
    """CREATE TABLE softwood_class_lists (
        name TEXT NOT NULL, hash BIGINT NOT NULL, classes TEXT NOT NULL,
        PRIMARY KEY (name, hash))""",
    """CREATE TABLE softwood_logs (
        name TEXT PRIMARY KEY, bytes BIGINT NOT NULL, trimmed BIGINT NOT NULL DEFAULT 0,
        outcomes BIGINT NOT NULL DEFAULT 0, unindexed BIGINT NOT NULL DEFAULT 0)""",
    """INSERT INTO softwood_logs (name, unindexed, bytes) SELECT name, MAX(position),
        SUM(200 + length(content) + length(parsed)) FROM softwood_predictions GROUP BY name""",
    """CREATE TABLE softwood_outcomes (
        position {key} PRIMARY KEY, name TEXT NOT NULL, number BIGINT NOT NULL,
        audit INTEGER NOT NULL, label TEXT NOT NULL, example TEXT)""",
    "CREATE INDEX softwood_outcomes_by_name ON softwood_outcomes (name, position)",
    "CREATE INDEX softwood_outcomes_by_number ON softwood_outcomes (name, number)",
    """CREATE TABLE softwood_links (
        name TEXT NOT NULL, example TEXT NOT NULL, prediction TEXT, reference BIGINT,
        PRIMARY KEY (name, example))""",
    "CREATE INDEX softwood_links_by_prediction ON softwood_links (prediction)",
    "CREATE INDEX softwood_links_by_reference ON softwood_links (reference)",
    """INSERT INTO softwood_links (name, example, prediction)
        SELECT name, example, prediction FROM softwood_feedback""",
    "DROP TABLE softwood_feedback",
    """CREATE TABLE softwood_holds (
        name TEXT NOT NULL, prediction TEXT NOT NULL, reviewer TEXT NOT NULL,
        held_until DOUBLE PRECISION NOT NULL, PRIMARY KEY (name, prediction))""",
    """CREATE TABLE softwood_history (
        at TEXT NOT NULL, key TEXT NOT NULL, name TEXT, action TEXT NOT NULL,
        count BIGINT NOT NULL, details TEXT NOT NULL, PRIMARY KEY (at, key, action)) {clustered}""",
]
# The columns that hold users' data.
_PRIVATE = {
    "examples": ["tags", "inputs"],
    "records": ["records"],
    "bundles": ["content"],
    "predictions": ["content", "parsed", "outputs"],
    "batches": ["content"],
    "outcomes": ["label"],
}
_THIRD_POSTGRESQL = [
    # Replicas append side by side, so the server gives out the positions, as SQLite does unasked.
    f"""ALTER TABLE softwood_predictions ALTER position
        ADD GENERATED BY DEFAULT AS IDENTITY (INCREMENT BY {BATCH_ROWS})""",
    """SELECT setval(pg_get_serial_sequence('softwood_predictions', 'position'), MAX(position))
        FROM softwood_predictions""",
    # The planner's statistics would keep samples of deleted rows, and compression is slow.
    *(
        f"ALTER TABLE softwood_{table} ALTER {it} SET STATISTICS 0, ALTER {it} SET STORAGE EXTERNAL"
        for table, columns in _PRIVATE.items()
        for it in columns
    ),
]


def _second(run: Execute, dialect: str) -> None:
    _define(_SECOND, run, dialect)
    for name, revision in run("SELECT name, revision FROM softwood_models"):
        try:
            _copy_examples(run, name, revision)
        except (ValueError, TypeError, LookupError) as error:
            raise StoreDamaged(f"the examples of {name!r} cannot be read") from error
    for table in ("blocks", "embeddings", "deletions"):  # Schema 1's, which a new store never has.
        run(f"DROP TABLE IF EXISTS softwood_{table}")


def _third(run: Execute, dialect: str) -> None:
    _define(_THIRD, run, dialect)
    run("UPDATE softwood_schema SET secret = ?", secrets.token_hex(32))
    if dialect == "postgresql":
        _define(_THIRD_POSTGRESQL, run, dialect)


def _define(statements: list[str], run: Execute, dialect: str) -> None:
    # In SQLite, either makes the primary key the table's own order, so that it needs no index.
    key, clustered = ("INTEGER", "WITHOUT ROWID") if dialect == "sqlite" else ("BIGINT", "")
    for statement in statements:
        run(statement.format(key=key, clustered=clustered))


# Step n takes a store from schema version n to n + 1. Append steps; never change what a released
# one leaves for the next.
STEPS: list[Callable[[Execute, str], None]] = [partial(_define, _FIRST), _second, _third]
_OLDER_ALLOWED = 0


def migrate(database: Database) -> None:
    """Create or update the tables, once however many processes start together."""
    with database.read() as run:
        if database.has_table(run, "softwood_schema") and is_migrated(run):
            return
    with database.write(lock="") as run:  # No model has an empty name.
        version = _version(run) if database.has_table(run, "softwood_schema") else 0
        if version >= len(STEPS):
            return
        if version and database.dialect == "postgresql":
            # Transactions read this table first, so none is under way once it is locked.
            run("LOCK TABLE softwood_schema")
        for step in STEPS[version:]:
            step(run, database.dialect)
        run("UPDATE softwood_schema SET version = ?, older_allowed = ?", len(STEPS), _OLDER_ALLOWED)


def is_migrated(run: Execute) -> bool:
    """Raises StoreRefused for a store that is too new for this release."""
    return _version(run) >= len(STEPS)


def _version(run: Execute) -> int:
    match run("SELECT * FROM softwood_schema"):
        case [(int(version), int(older_allowed), *_)]:
            oldest = version - older_allowed
        case [(int(version), *_)]:
            oldest = version
        case _:
            raise StoreDamaged("its schema version cannot be read")
    if oldest > len(STEPS):
        raise StoreRefused(
            f"the example store has schema version {version}, and this softwood knows only up to"
            f" {len(STEPS)}: upgrade softwood, or give it another --state"
        )
    return version


def _copy_examples(run: Execute, name: str, last: int) -> None:
    """Turn schema 1's numbered blocks and deletions into an event log.

    A row of softwood_blocks has JSON arrays with an element for each example. A deleted example
    kept its id, and has a row in softwood_deletions. Embeddings are a cache, and are not copied.
    """
    deletions = dict(run("SELECT revision, id FROM softwood_deletions WHERE name = ?", name))
    positions = dict.fromkeys(deletions.values(), -1)
    taught: Counter[int] = Counter()  # By revision.
    start = 0
    for (number,) in run("SELECT block FROM softwood_blocks WHERE name = ? ORDER BY block", name):
        [(revision, at, *arrays)] = run(
            "SELECT revision, taught_at, columns, ids, labels, predicted, inserted, sources, inputs"
            " FROM softwood_blocks WHERE name = ? AND block = ?",
            *(name, number),
        )
        columns, ids, *tags, rows = map(orjson.loads, arrays)
        offsets, lines = list(range(len(ids))), list(map(orjson.dumps, rows))
        block = Block._make([start, revision, at, columns, None, offsets, ids, *tags, [], lines])
        positions.update({id: start + at for at, id in enumerate(ids) if id in positions})
        if live := [at for at in offsets if ids[at] not in positions]:
            add_block(run, name, block.take(live))
        taught[revision] += len(ids)
        start += len(ids)
    head = Head()
    for revision in range(1, last + 1):
        if (id := deletions.get(revision)) is not None:
            entry = Entry.after(head, DELETE, {"ids": [id], "positions": [positions[id]]})
        elif taught[revision]:
            entry = Entry.after(head, TEACH, {}, taught[revision])
        else:
            raise LookupError(revision)
        head = entry.head
        add_entry(run, name, entry)
    run(
        "UPDATE softwood_models SET taught = ?, chain = ?, deletions = ?, blocks = 0"
        " WHERE name = ?",
        *(head.taught, head.chain, sum(each >= 0 for each in positions.values()), name),
    )
