"""Taking out of the store what is no longer needed, so that it does not grow for ever.

Long jobs are generators that pause after each short transaction. So teaching goes on between them,
and a server that is stopping need not wait for the end.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping

from softwood_service.store import history, outcomes, predictions
from softwood_service.store.database import add_tombstone, among, name_hash
from softwood_service.store.examples import Head, KnownBundle, Subject
from softwood_service.store.store import Store

SECONDS = 180.0
"""How often a server does these jobs."""
UNSEEN_SECONDS = 600.0
"""A version is gone when no server has had it for this long. Replicas' folders may differ."""
RECENT_EVENTS = 500
"""These are not folded, so that a replica which is a little behind need not start again."""

_STEP_EVENTS, _STEP_POSITIONS, _STEP_OUTCOMES = 512, 8192, 2000

Steps = Iterator[None]


def drop_gone_versions(
    store: Store, subject: Subject, loaded: list[KnownBundle], checksums: Collection[str | None]
) -> Steps:
    """Note that these versions are still there, and drop the records of any that are gone."""
    name, now = subject.name, time.time()
    with store.write(subject) as writer:
        for bundle in loaded if writer.head.revision else ():  # The name may just be forgotten.
            writer.add_bundle(bundle)
        seen = "UPDATE softwood_bundles SET seen_at = ? WHERE name = ? AND bundle IN"
        among(writer.run, seen, list(filter(None, checksums)), now, name)
        unseen = "FROM softwood_bundles WHERE name = ? AND seen_at < ?"
        found = writer.run(f"SELECT bundle {unseen}", name, now - UNSEEN_SECONDS)
    if gone := tuple(checksum for (checksum,) in found):
        yield from _drop_records(store, name, writer.head, lambda key: not key.startswith(gone))
        with store.transaction(name) as run:
            run(f"DELETE {unseen}", name, now - UNSEEN_SECONDS)


def _drop_records(store: Store, name: str, head: Head, keeps: Callable[[str], bool]) -> Steps:
    where = "name = ? AND start >= ? AND start < ?"
    for start in range(0, head.taught, _STEP_POSITIONS):
        with store.transaction(name) as run:
            span = name, start, start + _STEP_POSITIONS
            for (key,) in run(f"SELECT DISTINCT bundle FROM softwood_records WHERE {where}", *span):
                if not keeps(key):
                    own = f"{where} AND bundle = ?", *span, key
                    store.database.delete(run, "softwood_records", ["records"], *own)
        yield


def fold_events(store: Store, subject: Subject) -> Steps:
    after = Head()
    while True:
        with store.write(subject) as writer:
            left = writer.head.revision - RECENT_EVENTS - after.revision
            if left <= 0 or not writer.continues(after):  # Another server may be folding too.
                return
            after = writer.fold(after, min(left, _STEP_EVENTS))
        yield


def drop_oldest_outcomes(store: Store, name: str, most: int) -> Steps:
    """Keep the newest `most` of those whose predictions have left the log."""
    with store.looking() as run:
        if outcomes.last_number(run, name) <= most:
            return
        newest_to_go = run(
            "SELECT position FROM softwood_outcomes WHERE name = ? AND position <= (SELECT trimmed"
            " FROM softwood_logs WHERE name = ?) ORDER BY position DESC LIMIT 1 OFFSET ?",
            *(name, name, most),
        )
    while newest_to_go:
        with store.transaction(name) as run:
            found = run(
                "SELECT position FROM softwood_predictions WHERE name = ? AND position <= ?"
                " ORDER BY position LIMIT ?",
                *(name, *newest_to_go[0], _STEP_OUTCOMES),
            )
            if not (positions := [position for (position,) in found]):
                return
            among(run, "DELETE FROM softwood_outcomes WHERE position IN", positions)
            predictions.drop(store.database, run, positions)
        yield


def trim_history(store: Store, most: int) -> Steps:
    """`most` is for each key and action, so that a key's lessons cannot push out any delete."""
    with store.looking() as run:
        query = "SELECT key, action FROM softwood_history GROUP BY key, action HAVING count(*) > ?"
        overgrown = run(query, most)
    own = "FROM softwood_history WHERE key = ? AND action = ?"
    for kind in overgrown:
        with store.transaction(history.LOCK) as run:
            newest_to_go = f"SELECT at {own} ORDER BY at DESC LIMIT 1 OFFSET ?"
            run(f"DELETE {own} AND at <= ({newest_to_go})", *kind, *kind, most)
        yield


def compact(store: Store, record_keys: Mapping[str, Collection[str]]) -> None:
    """Drop the records that are not under these keys, and give back all free space.

    A name that is not among them may be served from elsewhere, and keeps all of its records.
    """
    for name, head in store.heads().items():
        if name in record_keys:
            list(_drop_records(store, name, head, record_keys[name].__contains__))
    store.database.vacuum()


def forget(store: Store, name: str) -> tuple[int, int]:
    """Erase all that is held for a name. Gives the numbers of examples and of predictions."""
    with store.transaction(name) as run:
        store.database.lock(run, predictions.log_lock(name))
        store.database.lock(run, history.LOCK)
        add_tombstone(run, name_hash(name))
        live = run("SELECT taught - deletions FROM softwood_models WHERE name = ?", name)
        taught, logged = sum(count for (count,) in live), predictions.forget(run, name)
        for table in ("models", "events", "examples", "records", "bundles", "links", "history"):
            run(f"DELETE FROM softwood_{table} WHERE name = ?", name)
        history.add(run, [history.event(None, None, "forget", taught)])
    if store.database.dialect == "sqlite":
        store.database.vacuum()  # Deleting moves rows between pages, which can leave copies.
    return taught, logged
