"""Deleting lessons, predictions and references, so that none of their rows is left or comes back.

Each deletion is an event. It names the lessons and outcomes that went, and the fingerprint of any
reference. So every version hides what its bundle holds of them, and retraining leaves them out.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from typing import Any

import numpy as np
import orjson
from safetensors import SafetensorError, safe_open

from softwood.bundle import ARRAYS
from softwood.errors import CellError, quoted
from softwood.lessons.absorbed import LESSONS, OUTCOMES, among, id_hashes
from softwood.references import REFERENCES, fingerprints, references_in
from softwood.versions import MANIFEST
from softwood_service.errors import BadRequest, Conflict, NotFound
from softwood_service.served import Change, Served
from softwood_service.store import outcomes
from softwood_service.store.appending import unpack
from softwood_service.store.database import StoreUnavailable, add_tombstone, reference_hashes
from softwood_service.store.entries import BATCH_ROWS, ids_in_batch
from softwood_service.store.examples import DELETE
from softwood_service.store.outcomes import Erased
from softwood_service.store.predictions import Log, log_lock
from softwood_service.teaching.examples import Filters, matching
from softwood_service.teaching.replay import Reading, Taught


def delete_one(served: Served, id: str, requeue: bool = False) -> dict[str, Any]:
    """A taught example, or one of the bundle's. Safe to repeat."""

    def check(taught: Taught) -> None:
        if id not in taught.ledger.positions and id not in taught.model.example_ids:
            raise NotFound(f"{served.name!r} has no example {quoted(id)}")

    check(served.catch_up())  # A request that is refused must not create the store.
    with _erasing(served) as change:
        check(taught := change.before)
        if taught.has(id) or id not in taught.ledger.positions:
            _delete(change, [id], requeue=requeue)
    return _undone(served, change.writer.head.revision, [id])


def delete_matching(
    served: Served,
    filters: Filters,
    dry_run: bool = False,
    expect: int | None = None,
    requeue: bool = False,
) -> dict[str, Any]:
    """With `expect`, nothing is deleted unless exactly that many examples match."""

    def matches(read: Reading, taught: Taught) -> list[str]:
        ids = [each.id for each in matching(read, taught, filters)]
        if expect not in (None, len(ids)):
            raise Conflict(f"{len(ids):,} examples match, and not {expect:,}; nothing was deleted")
        return ids

    if all(getattr(filters, name) is None for name in Filters.model_fields):
        raise BadRequest("give at least one filter, such as source, label, since or until")
    taught = served.catch_up()
    if dry_run or not taught.revision:
        ids, revision = matches(served.read, taught), taught.revision
    else:
        with _erasing(served) as change:
            ids = matches(lambda: nullcontext(change.writer), change.before)
            _delete(change, ids, requeue=requeue)
        revision = change.writer.head.revision
    return {"deleted": len(ids), **_undone(served, revision, ids)}


def _undone(served: Served, revision: int, ids: Sequence[str]) -> dict[str, Any]:
    """The reply to deleting lessons. It names any versions that were trained on them."""
    versions = _trained_on(served, ids)
    return {"revision": revision} | ({"versions": versions} if versions else {})


def erase_prediction(served: Served, id: str) -> bool:
    """Gives whether the log has it, erased before or not. A lesson that it gave stays."""
    with _erasing(served) as change:
        erased = _delete(change, [], [id])
    return bool(erased.predictions)


def erase_reference(served: Served, reference: str) -> dict[str, Any]:
    """Safe to repeat."""
    [fingerprint] = fingerprints([reference], served.bundled.target_schema).tolist()
    old_predictions, old_lessons = _named_only_by_a_cell(served, reference)
    with _erasing(served) as change:
        run, database = change.writer.run, served.store.database
        # A worker that is appending has not seen the tombstone, so its rows must land first.
        database.lock(run, log_lock(served.name))
        [hashed] = reference_hashes(run, served.name, [reference])
        assert hashed is not None
        add_tombstone(run, hashed)
        predictions, lessons = outcomes.linked_to(run, hashed)
        lessons.update(filter(change.before.has, old_lessons))
        for position in Log(run, served.name, 0).batches(old_predictions):
            unpack(database, run, served.name, position)
        erased = _delete(change, sorted(lessons), predictions + old_predictions, [fingerprint])
    return {
        "predictions": erased.predictions,
        "outcomes": len(erased.outcomes),
        "examples": len(lessons),
        "versions": _trained_on(served, [*lessons, *erased.outcomes], [fingerprint]),
        "revision": change.writer.head.revision,
    }


def _named_only_by_a_cell(served: Served, reference: str) -> tuple[list[str], list[str]]:
    """The ids of predictions and lessons that have it in the model's column of references.

    No index has those that went to a version without that column, or came with another reference.
    """
    store, schema = served.store, served.bundled.schema
    if not (column := schema.reference or _column_in_any_version(served)):
        return [], []

    def is_about(row: Any) -> bool:
        with suppress(CellError):
            return references_in([row], column) == [reference]
        return False

    with store.looking() as run:
        found = outcomes.unindexed(run, store.database.dialect, served.name, reference)
    ids = (id for at, rows in found for id in (ids_in_batch(at, range(rows)) if rows else [at]))
    predictions = []
    while some := list(islice(ids, 100 if schema.encoded else BATCH_ROWS)):
        with store.looking() as run:
            logged = Log(run, served.name, 0).fetch(some).values()
        predictions += [each.id for each in logged if is_about(each.row)]
    lessons = matching(served.read, served.catch_up(), Filters(search=reference))
    return predictions, [each.id for each in lessons if is_about(each.row(schema))]


def _column_in_any_version(served: Served) -> str | None:
    """Callers go on sending it after a rollback to a version that has none."""
    for path in reversed(served.versions().values()):
        with suppress(OSError, ValueError, AttributeError):  # It may be half copied.
            if column := orjson.loads((path / MANIFEST).read_bytes()).get("reference"):
                return str(column)
    return None


def _trained_on(served: Served, ids: Sequence[str], references: Sequence[int] = ()) -> list[int]:
    """The versions that learned from any of these lessons, outcomes or fingerprints."""
    hashes = id_hashes(ids)
    wanted = {LESSONS: hashes, OUTCOMES: hashes, REFERENCES: np.array(references, np.int64)}
    versions = []
    for version, path in served.versions().items():
        # A version may be half copied, or being removed. Only these arrays are read of it.
        with suppress(OSError, SafetensorError), safe_open(path / ARRAYS, "numpy") as stored:
            listed = wanted.keys() & stored.keys()
            if any(among(stored.get_tensor(name), wanted[name]).any() for name in listed):
                versions.append(version)
    return versions


def erased_so_far(served: Served) -> dict[str, list[Any]]:
    """The fingerprints of all erased references, and the ids of all deleted examples."""
    with served.read() as reader:
        bodies = reader.bodies(DELETE)
    return {
        "references": sorted({each for body in bodies for each in body.get("references", ())}),
        "examples": sorted({id for body in bodies for id in body["ids"]}),
    }


def _delete(
    change: Change,
    examples: Sequence[str],
    predictions: Collection[str] = (),
    references: Sequence[int] = (),
    requeue: bool = False,
) -> Erased:
    """Erase examples and predictions, and the predictions that those examples were taught from.

    With `requeue` the latter stay, and wait for another label.
    """
    writer, name = change.writer, change.writer.name
    positions = [change.before.ledger.positions.get(id, -1) for id in examples]
    writer.erase(set(positions))
    linked = outcomes.unlink(writer.run, name, examples)
    if requeue:
        found = Log(writer.run, name, 0).fetch(linked).values()
        deleted = set(examples)
        given = [each for each in found if each.outcome_example in deleted]
        outcomes.withdraw(writer.run, name, [each.answer.position for each in given])
        erased = Erased(0, [outcomes.outcome_id(each.id) for each in given])
    else:
        erased = outcomes.erase(writer.run, name, list({*linked, *predictions}))
    if examples or erased.outcomes or references:
        positions += [-1] * len(erased.outcomes)
        body = {"ids": [*examples, *erased.outcomes], "positions": positions}
        change.append(DELETE, body | ({"references": references} if references else {}))
    return erased


@contextmanager
def _erasing(served: Served) -> Iterator[Change]:
    """A change, after which what it overwrote is gone from the disk."""
    with served.changing() as change:
        yield change
    try:
        served.store.database.purge()
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"deleted, but not yet erased from the disk: send this again ({error})"
        ) from error
