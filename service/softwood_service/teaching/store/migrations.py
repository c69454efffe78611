"""The example store's tables, and the steps that bring an older store up to them.

Examples are packed in blocks of one batch each, or of part of a large batch, so that teaching
writes three rows and a restart reads a hundredth as many rows as there are examples.

softwood_models       one row for each model name: the `task` and `targets` that it was taught
                      for, its `revision`, and how many `blocks` and `deletions` it has.
softwood_blocks       numbered from 0 in the order taught. `ids`, `labels`, `predicted`,
                      `inserted`, `sources` and `inputs` (the rows as they were sent) are JSON
                      arrays with an element for each example. `columns` names the positions of
                      rows that were sent as arrays.
softwood_embeddings   a block as one bundle sees it: `records` has one record of equal size for
                      each example, laid out in embeddings.py.
softwood_deletions    tombstones. `block` is null for an example that only a bundle held.

Deleting an example puts 0 in its place in every array but `ids`, and zeroes its records. Each
value is padded to its old length, and no row is ever removed: SQLite then overwrites the bytes
where they lie, and never rebalances its pages, which could leave a stray copy behind.
"""

from typing import Any

from softwood_service.teaching.errors import StoreRefused
from softwood_service.teaching.store.database import Database, Run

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
# The planner's statistics would keep samples of deleted rows, and compression is slow.
_PRIVATE = [
    f"ALTER TABLE softwood_{table} ALTER {column} SET STATISTICS 0,"
    f" ALTER {column} SET STORAGE EXTERNAL"
    for table, column in [
        ("blocks", "labels"),
        ("blocks", "predicted"),
        ("blocks", "sources"),
        ("blocks", "inputs"),
        ("embeddings", "records"),
    ]
]

# Step n takes a store from schema version n to n + 1. Append steps; never edit a released one.
STEPS: list[dict[str, list[str]]] = [{"sqlite": _FIRST, "postgresql": _FIRST + _PRIVATE}]


def migrate(database: Database[Any]) -> None:
    """Create or update the tables, once however many processes start together."""
    with database.read() as run:
        if _version(database, run) == len(STEPS):
            return
    # No model has an empty name.
    with database.write(lock="") as run:
        for step in STEPS[_version(database, run) :]:
            for statement in step[database.dialect]:
                run(statement)
        run("UPDATE softwood_schema SET version = ?", len(STEPS))


def refuse_newer(version: int) -> None:
    if version > len(STEPS):
        raise StoreRefused(
            f"the example store has schema version {version}, and this softwood knows only up to"
            f" {len(STEPS)}: upgrade softwood, or give it another --state"
        )


def _version(database: Database[Any], run: Run) -> int:
    if not database.has_table(run, "softwood_schema"):
        return 0
    version: int = run("SELECT version FROM softwood_schema")[0][0]
    refuse_newer(version)
    return version
