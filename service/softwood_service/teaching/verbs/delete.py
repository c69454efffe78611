"""Deleting examples, by id or by filter. Either is one event, and erases them from the disk."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from softwood.errors import quoted
from softwood_service.errors import BadRequest, Conflict, NotFound
from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.replica import Change, Replica
from softwood_service.teaching.store.log import DELETE
from softwood_service.teaching.taught import Taught
from softwood_service.teaching.verbs.filters import Filters, Selection


def delete_one(replica: Replica, id: str, requeue: bool = False) -> int:
    """A taught example, or one of the bundle's. Safe to repeat. Gives the revision."""

    def check(taught: Taught) -> None:
        if id not in taught.ledger.positions and id not in taught.model.example_ids:
            raise NotFound(f"{replica.subject.name!r} has no example {quoted(id)}")

    check(replica.catch_up())  # A request that is refused must not create the store.
    with replica.changing() as change:
        taught, writer = change.taught, change.writer
        check(taught)
        position = taught.ledger.positions.get(id, -1)
        if taught.has(id):
            for block, _ in writer.holding([position]).values():
                writer.erase(block.start, {id})
        if taught.has(id) or id not in taught.ledger.positions:
            _append(replica, change, [id], [position], requeue)
    _purge(replica)
    return writer.head.revision


def delete_matching(
    replica: Replica,
    filters: Filters,
    dry_run: bool = False,
    expect: int | None = None,
    requeue: bool = False,
) -> dict[str, Any]:
    """With `expect`, nothing is deleted unless exactly that many examples match."""
    if filters == Filters():
        raise BadRequest("give at least one filter, such as source, label, since or until")
    taught = replica.catch_up()
    if dry_run or not taught.revision:
        count = sum(len(block.ids) for block in Selection(replica.read, taught, filters).blocks())
        _check_count(count, expect)
        return {"deleted": count, "revision": taught.revision}
    with replica.changing() as change:
        ids: list[str] = []
        positions: list[int] = []
        writer = change.writer
        for block in Selection(lambda: nullcontext(writer), change.taught, filters).blocks():
            writer.erase(block.start, set(block.ids))
            ids += block.ids
            positions += [block.start + offset for offset in block.offsets]
        _check_count(len(ids), expect)
        if ids:
            _append(replica, change, ids, positions, requeue)
    _purge(replica)
    return {"deleted": len(ids), "revision": writer.head.revision}


def _check_count(count: int, expected: int | None) -> None:
    if expected not in (None, count):
        raise Conflict(f"{count:,} examples match, and not {expected:,}; nothing was deleted")


def _append(
    replica: Replica, change: Change, ids: list[str], positions: Sequence[int], requeue: bool
) -> None:
    replica.feedback.forget(change.writer.run, replica.subject.name, ids, requeue)
    change.append(DELETE, {"ids": ids, "positions": positions})


def _purge(replica: Replica) -> None:
    try:
        replica.store.database().purge()
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"deleted, but not yet erased from the disk: send this again ({error})"
        ) from error
