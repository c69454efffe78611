"""Finding and listing the taught examples that match some filters."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import orjson

from softwood.errors import DataError, quoted
from softwood.schema import Schema
from softwood_service.errors import BadRequest
from softwood_service.served import Served
from softwood_service.store.examples import BLOCK_EXAMPLES, Block
from softwood_service.teaching.replay import UNFIT, Reading, Taught, why_unfit
from softwood_service.teaching.teach import read_labels, retired_labels, shown_labels

# Transactions are short, because SQLite cannot finish erasing while an old one is open.
_SCANNED_EXAMPLES, _FETCHED_BLOCKS = 4096, 16
_PAGE_BYTES = 32 << 20  # A page ends early once its rows take this much.
_SUMMARISED = 1000


@dataclass(frozen=True)
class Filters:
    """An example must meet all that are given."""

    label: str | None = None
    source: str | None = None
    taught_by: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    search: str | None = None
    suspect: bool | None = None
    unfit: bool | None = None


class Selection:
    """The examples that match, read from the store a few blocks at a time."""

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
            yield from filter(self._may_match, blocks[::order])

    def _may_match(self, block: Block) -> bool:
        if self.filters.taught_by not in (None, block.taught_by):
            return False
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
        wanted = _folded(self.filters.search or "")
        in_json = orjson.dumps(wanted).decode()[1:-1]

        def found(at: int) -> bool:
            label = block.labels[at]
            cells = [
                block.ids[at],
                block.sources[at],
                block.reference(at),
                label,
                self.shown(label),
            ]
            if in_json in _folded(block.lines[at].decode()):  # Most rows need no parsing.
                cells.append(_searched_cells(self.taught.model.schema, block.lines[at]))
            return any(wanted in _folded(text) for text in _texts(cells))

        return list(filter(found, range(len(block.ids))))


def _kept(blocks: Iterable[Block], places: Callable[[Block], list[int]]) -> Iterator[Block]:
    for block in blocks:
        if kept := places(block):
            yield block if len(kept) == len(block.ids) else block.take(kept)


def _searched_cells(schema: Schema, line: bytes) -> Any:
    """All of a row but its keys and any picture, whose base64 would match short texts by chance."""
    row = orjson.loads(line)
    if not isinstance(row, dict):
        return None if schema.pictures else row
    pictures = [codec.column.name for codec in schema.codecs if codec.bare]
    return [cell for key, cell in row.items() if key not in pictures]


def _texts(cell: Any) -> Iterator[str]:
    """Every string and number in a JSON value, as a list of examples shows it."""
    if isinstance(cell, dict):
        cell = [*cell, *cell.values()]
    if isinstance(cell, list):
        for each in cell:
            yield from _texts(each)
    elif cell is not None:
        yield cell if isinstance(cell, str) else orjson.dumps(cell).decode()


def _folded(text: str) -> str:
    """The same in any letter case, and however its accents are encoded."""
    return unicodedata.normalize("NFC", text).casefold()


@dataclass(frozen=True)
class Paging:
    limit: int
    after: str | None = None
    start: int | None = None
    """Skip this many matches, and count them all."""
    newest: bool = False
    shown: bool = False
    """Give rows as `Schema.shown` does."""


def page(served: Served, filters: Filters, paging: Paging) -> dict[str, Any]:
    selection = Selection(served.read, served.catch_up(), filters)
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
        if size > _PAGE_BYTES:
            last = examples[-1]["id"]
            break
        examples.append(example)
        size += length
    supports = selection.taught.model.support([each["id"] for each in examples]).tolist()
    for example, support in zip(examples, supports, strict=True):
        example["support"] = None if math.isnan(support) else support
    return {"examples": examples, "next": last} | ({} if paging.start is None else {"total": seen})


def summary(served: Served) -> dict[str, Any]:
    """The commonest sources and classes, each with its number of examples."""
    selection = Selection(served.read, served.catch_up(), Filters())
    counts: dict[str, Counter[Any]] = {"source": Counter(), "label": Counter()}
    for block in selection.blocks():
        counts["source"].update(filter(None, block.sources))
        if selection.taught.model.task == "classification":
            counts["label"].update(map(selection.shown, block.labels))
    return {
        f"{key}s": [{key: name, "examples": count} for name, count in each.most_common(_SUMMARISED)]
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
        for at, row in enumerate(block.rows(model.schema)):
            id, label = block.ids[at], selection.shown(block.labels[at])
            packed = orjson.dumps(model.schema.shown([row])[0] if shown else row)
            example = {
                "id": id,
                "row": orjson.Fragment(packed),
                "label": label,
                "source": block.sources[at],
                "taught_by": block.taught_by,
                "reference": block.reference(at),
                "taught_at": block.taught_at,
                "predicted": block.predicted[at],
                "inserted": block.inserted[at],
                "unfit": why_unfit(model, row, label) if ledger.status_of(id) == UNFIT else None,
                "retired": retired(label),
            }
            yield example, len(packed)
