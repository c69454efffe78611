"""Finding the taught examples that a list, an export or a delete asks for.

Reading taught examples back from the store, a page at a time.

Deleting examples, by id or by filter. Either is one event, and erases them from the disk.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import orjson

from softwood.data.cells import text_of
from softwood.errors import DataError, quoted
from softwood_service.errors import BadRequest, Conflict, NotFound, StoreUnavailable
from softwood_service.store.log import BLOCK_EXAMPLES, DELETE, Block
from softwood_service.teaching.classes import read_labels, retired_labels, shown_labels
from softwood_service.teaching.replay import UNFIT, Reading, Taught, misfit
from softwood_service.teaching.replica import Change, Replica

# Transactions are short, because SQLite cannot finish erasing while an old one is open.
_SCANNED_EXAMPLES, _FETCHED_BLOCKS = 4096, 16


@dataclass(frozen=True)
class Filters:
    """An example must meet all that are given."""

    label: str | None = None
    source: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    search: str | None = None
    suspect: bool | None = None
    unfit: bool | None = None


class Selection:
    def __init__(self, read: Reading, taught: Taught, filters: Filters) -> None:
        self.read, self.taught, self.filters = read, taught, filters
        self.shown = shown_labels(taught.model)
        try:
            given = [] if filters.label is None else [filters.label]
            self._labels = read_labels(taught.model, given)
        except DataError as error:
            message = f"label: {quoted(filters.label)} cannot be a label of this model"
            raise BadRequest(message) from error

    def blocks(
        self, rows: bool = False, beyond: int | None = None, newest: bool = False
    ) -> Iterator[Block]:
        """What matches of each block, in the order taught or its reverse, `beyond` a position."""
        start, stop = 0, self.taught.head.taught
        if beyond is not None:
            start, stop = (0, beyond) if newest else (beyond + 1, stop)
        found = self._matching(self._scan(start, stop, newest), start, stop)
        if rows or self.filters.search:
            found = self.with_rows(found)
        if self.filters.search:
            found = _kept(found, self._searched)
        return (each.take(range(len(each.ids))[::-1]) for each in found) if newest else found

    def with_rows(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The same examples in the same order, less any that have been deleted since."""
        waiting = iter(blocks)
        while some := list(islice(waiting, _FETCHED_BLOCKS)):
            with self.read() as reader:
                full = {each.start: each for each in reader.with_rows([b.start for b in some])}
            for block in some:
                if now := full.get(block.start):
                    places = {id: at for at, id in enumerate(now.ids)}
                    kept = [places[id] for id in block.ids if id in places]
                    yield now if block.ids == now.ids else now.take(kept)

    def _scan(self, start: int, stop: int, newest: bool) -> Iterator[Block]:
        order = -1 if newest else 1
        for first in range(start - BLOCK_EXAMPLES, stop, _SCANNED_EXAMPLES)[::order]:
            with self.read() as reader:
                blocks = reader.blocks(first, min(first + _SCANNED_EXAMPLES, stop))
            yield from filter(self._in_time, blocks[::order])

    def _in_time(self, block: Block) -> bool:
        since, until = self.filters.since, self.filters.until
        at = datetime.fromisoformat(block.taught_at)
        return (since is None or at >= since) and (until is None or at < until)

    def _matching(self, blocks: Iterable[Block], start: int, stop: int) -> Iterator[Block]:
        filters, status = self.filters, self.taught.ledger.status

        def places(block: Block) -> list[int]:
            first, last = start - block.start, stop - block.start
            kept = [at for at, offset in enumerate(block.offsets) if first <= offset < last]
            if filters.source is not None:
                kept = [at for at in kept if block.sources[at] == filters.source]
            for label in self._labels:
                # A class's former name finds what was taught by it, and not the whole merged class.
                labels = block.labels
                kept = [at for at in kept if label in (labels[at], self.shown(labels[at]))]
            if filters.suspect is not None:
                suspects = self.taught.suspects
                kept = [at for at in kept if (block.ids[at] in suspects) == filters.suspect]
            if filters.unfit is not None:
                unfit = status[block.start : block.start + BLOCK_EXAMPLES] == UNFIT
                kept = [at for at in kept if unfit[block.offsets[at]] == filters.unfit]
            return kept

        return _kept(blocks, places)

    def _searched(self, block: Block) -> list[int]:
        wanted = (self.filters.search or "").casefold()
        in_json = orjson.dumps(wanted).decode()[1:-1]

        def found(at: int) -> bool:
            texts = [block.ids[at], block.sources[at], self.shown(block.labels[at])]
            line = b"" if self.taught.model.schema.pictures else block.lines[at]
            if in_json in line.decode().casefold():  # Most rows need no parsing.
                row = orjson.loads(line)
                texts += row.values() if isinstance(row, dict) else row
            return any(wanted in _text(each).casefold() for each in texts)

        return list(filter(found, range(len(block.ids))))


def _kept(blocks: Iterable[Block], places: Callable[[Block], list[int]]) -> Iterator[Block]:
    for block in blocks:
        if kept := places(block):
            yield block if len(kept) == len(block.ids) else block.take(kept)


def _text(cell: Any) -> str:
    return orjson.dumps(cell).decode() if isinstance(cell, list | dict) else text_of(cell)


PAGE_BYTES = 32 << 20
"""A page ends early once its rows take this much."""
SUMMARISED = 1000


@dataclass(frozen=True)
class Paging:
    limit: int
    after: str | None = None
    start: int | None = None
    """Skip this many matches, and count them all."""
    newest: bool = False
    shown: bool = False
    """Give rows as `Schema.shown` does."""


def page(replica: Replica, filters: Filters, paging: Paging) -> dict[str, Any]:
    selection = Selection(replica.read, replica.catch_up(), filters)
    matches = _worst_first(selection, paging) if filters.suspect else _in_order(selection, paging)
    chosen, seen, start = [], 0, paging.start or 0
    for block in matches:
        if places := range(max(start - seen, 0), min(start + paging.limit - seen, len(block.ids))):
            chosen.append(block.take(places))
        seen += len(block.ids)
        if seen > start + paging.limit and paging.start is None:
            break
    last = chosen[-1].ids[-1] if seen > start + paging.limit else None
    examples: list[dict[str, Any]] = []
    size = 0
    for example, length in _described(selection, chosen, paging.shown):
        if size > PAGE_BYTES:
            last = examples[-1]["id"]
            break
        examples.append(example)
        size += length
    supports = selection.taught.model.support([each["id"] for each in examples]).tolist()
    for example, support in zip(examples, supports, strict=True):
        example["support"] = None if math.isnan(support) else support
    return {"examples": examples, "next": last} | ({} if paging.start is None else {"total": seen})


def summary(replica: Replica) -> dict[str, Any]:
    """The commonest sources and classes, each with its number of examples."""
    selection = Selection(replica.read, replica.catch_up(), Filters())
    counts: dict[str, Counter[Any]] = {"source": Counter(), "label": Counter()}
    for block in selection.blocks():
        counts["source"].update(filter(None, block.sources))
        if selection.taught.model.task == "classification":
            counts["label"].update(map(selection.shown, block.labels))
    return {
        f"{key}s": [{key: name, "examples": count} for name, count in each.most_common(SUMMARISED)]
        for key, each in counts.items()
    }


def _in_order(selection: Selection, paging: Paging) -> Iterable[Block]:
    return selection.blocks(beyond=_position(selection, paging.after), newest=paging.newest)


def _worst_first(selection: Selection, paging: Paging) -> Iterable[Block]:
    _position(selection, paging.after)
    ranks = selection.taught.suspects
    # After one that is suspect no longer, the list starts again: to repeat is better than to skip.
    passed = ranks.get(paging.after or "", -1)
    found = [
        (ranks[id], at, block)
        for block in selection.blocks()
        for at, id in enumerate(block.ids)
        if ranks[id] > passed
    ]
    return (block.take([at]) for _, at, block in sorted(found, key=lambda each: each[0]))


def _position(selection: Selection, after: str | None) -> int | None:
    if after is None:
        return None
    # A deleted example keeps its position, so a delete between two pages loses nothing.
    if (position := selection.taught.ledger.positions.get(after, -1)) < 0:
        raise BadRequest(f"after: {quoted(after)} is not the id of a taught example")
    return position


def _described(
    selection: Selection, blocks: list[Block], shown: bool
) -> Iterator[tuple[dict[str, Any], int]]:
    """Each example, and the size of its row."""
    model, ledger = selection.taught.model, selection.taught.ledger
    retired = retired_labels(model)
    for block in selection.with_rows(blocks):
        for at, row in enumerate(block.rows(model.columns)):
            id, label = block.ids[at], selection.shown(block.labels[at])
            packed = orjson.dumps(model.schema.shown([row])[0] if shown else row)
            example = {
                "id": id,
                "row": orjson.Fragment(packed),
                "label": label,
                "source": block.sources[at],
                "taught_at": block.taught_at,
                "predicted": block.predicted[at],
                "inserted": block.inserted[at],
                "unfit": misfit(model, row) if ledger.status_of(id) == UNFIT else None,
                "retired": retired(label),
            }
            yield example, len(packed)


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
