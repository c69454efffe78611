"""Adding rows to the prediction log: new predictions, and those of a batch that is unpacked."""

from collections.abc import Iterable, Sequence
from itertools import groupby, repeat
from typing import Any, NamedTuple

import orjson

from softwood.labels import Label
from softwood.lessons.records import RECORD_FORMAT
from softwood.references import keyed_hashes
from softwood_service.store.database import (
    Database,
    Execute,
    erased_at,
    erased_times,
    insert,
    reference_hashes,
)
from softwood_service.store.entries import Entry
from softwood_service.store.predictions import (
    PRIVATE,
    ROW_BYTES,
    SIZE,
    State,
    batch_at,
    settle_references,
)

_UNSETTLED_ROWS = 20_000
_SHARED = "name, state, parsed_format, classes, version, bundle, revision, logged_at"
_COLUMNS = f"{_SHARED}, settled, {', '.join(Entry._fields)}"
# PostgreSQL's sequence goes up by BATCH_ROWS.
_FREE_POSITION = {
    "sqlite": "SELECT COALESCE(MAX(position), 0) + 1 FROM softwood_predictions",
    "postgresql": "SELECT nextval(pg_get_serial_sequence('softwood_predictions', 'position'))",
}
_MANY_UNSETTLED = (
    "SELECT (SELECT MAX(position) FROM softwood_predictions) - MIN(position)"
    f" > {_UNSETTLED_ROWS} FROM softwood_predictions WHERE settled = 0"
)


class Origin(NamedTuple):
    """What the predictions of one request have in common."""

    version: int
    bundle: str
    revision: int
    logged_at: float
    columns: Sequence[str]
    classes: Sequence[Label]
    indexed: bool = False
    """Whether every row that has a reference in its cells is logged under that one."""


def append(
    database: Database,
    run: Execute,
    name: str,
    requests: Sequence[tuple[Origin, Sequence[Entry]]],
) -> int:
    """Under a share of `log_lock`. Gives the bytes that the model's log now takes.

    What was answered before its reference or its model's name was erased is dropped. An entry that
    is there already, from a commit that seemed to fail, stays.
    """
    references = [each.reference for _, entries in requests for each in entries]
    found = reference_hashes(run, name, references) if any(references) else []
    erased, hashes = erased_times(run, found), iter(found) if found else repeat(None)
    forgotten, rows, size = erased_at(run, name), [], 0
    lists = _add_layouts(run, name, [origin for origin, _ in requests])
    settled = int(database.dialect != "sqlite")
    for (origin, entries), classes in zip(requests, lists, strict=True):
        shared = name, State.OPEN.value, RECORD_FORMAT, classes, *origin[:4]
        for each, hashed in zip(entries, hashes, strict=False):
            if forgotten <= origin.logged_at >= erased.get(hashed, 0):
                size += ROW_BYTES + each.size
                rows.append((*shared, None if hashed is None else settled, hashed, *each[1:]))
    for are_batches, some in groupby(rows, lambda row: row[-1] is not None):
        if are_batches:
            _append_batches(database, run, some)
        else:
            insert(run, f"softwood_predictions ({_COLUMNS})", list(some), "ON CONFLICT DO NOTHING")
    if found and not settled and run(_MANY_UNSETTLED)[0][0]:
        settle_references(run)
    # Last, because from here on other replicas wait for this one's commit.
    adding = "ON CONFLICT (name) DO UPDATE SET bytes = softwood_logs.bytes + excluded.bytes"
    insert(run, "softwood_logs (name, bytes)", [(name, size)], adding)
    if not all(origin.indexed for origin, _ in requests):
        last = "SELECT COALESCE(MAX(position), 0) FROM softwood_predictions"
        run(f"UPDATE softwood_logs SET unindexed = ({last}) WHERE name = ?", name)
    return int(run("SELECT bytes FROM softwood_logs WHERE name = ?", name)[0][0])


def _append_batches(database: Database, run: Execute, rows: Iterable[Sequence[Any]]) -> None:
    """Each takes a position for every one of its predictions."""
    for *shared, id, content, parsed, outputs, chosen, confident, count in rows:
        if run("SELECT 1 FROM softwood_predictions WHERE id = ?", id):
            continue
        [(position,)] = run(_FREE_POSITION[database.dialect])
        row = position + count - 1, *shared, id, b"", parsed, outputs, chosen, confident, count
        insert(run, f"softwood_predictions (position, {_COLUMNS})", [row])
        insert(run, "softwood_batches (position, content)", [(row[0], content)])


def _add_layouts(run: Execute, name: str, origins: list[Origin]) -> list[int | None]:
    """Store their columns and classes, and give the hash of each one's classes."""
    lists = [orjson.dumps(each.classes).decode() if each.classes else None for each in origins]
    hashes = keyed_hashes(name, lists)
    # Sorted, so that two replicas cannot each wait for a row of the other's.
    classes = sorted({(name, *each) for each in zip(hashes, lists, strict=True) if each[1]})
    columns = sorted({(each.bundle, orjson.dumps(each.columns).decode()) for each in origins})
    insert(run, "softwood_prediction_columns (bundle, columns)", columns, "ON CONFLICT DO NOTHING")
    insert(run, "softwood_class_lists (name, hash, classes)", classes, "ON CONFLICT DO NOTHING")
    return hashes


def unpack(database: Database, run: Execute, name: str, position: int) -> None:
    """Under the name's lock: give each prediction of the batch at this position its own row."""
    query = f"SELECT id, batch_rows, {SIZE}, {_SHARED} FROM softwood_predictions p"
    found = run(f"{query} WHERE position = ? AND batch_rows IS NOT NULL", position)
    if not found:  # It has been unpacked or has expired meanwhile.
        return
    [(id, count, size, *shared)] = found
    entries = batch_at(run, position).entries(id, range(count))

    def rows(entries: Iterable[Entry]) -> list[tuple[Any, ...]]:
        return [(at, *shared, None, *each) for at, each in enumerate(entries, position - count + 1)]

    # They go among other rows, and are moved as those are: blank, and then filled in.
    into, own = f"softwood_predictions (position, {_COLUMNS})", ("position = ?", position)
    with database.moving(run, "softwood_predictions", PRIVATE, *own):
        run("DELETE FROM softwood_predictions WHERE position = ?", position)
        insert(run, into, rows(each._replace(content=bytes(len(each.content))) for each in entries))
    filled = "ON CONFLICT (position) DO UPDATE SET content = excluded.content"
    insert(run, into, rows(entries), filled)
    database.delete(run, "softwood_batches", ["content"], *own)
    grown = sum(ROW_BYTES + each.size for each in entries) - size
    run("UPDATE softwood_logs SET bytes = bytes + ? WHERE name = ?", grown, name)
