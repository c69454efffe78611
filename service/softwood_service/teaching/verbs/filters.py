"""Finding the taught examples that a list, an export or a delete asks for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import orjson

from softwood.errors import DataError, quoted
from softwood.inputs.cells import text_of
from softwood_service.errors import BadRequest
from softwood_service.teaching.ledger import UNFIT
from softwood_service.teaching.replay import Reading
from softwood_service.teaching.store.blocks import BLOCK_EXAMPLES, Block
from softwood_service.teaching.taught import Taught
from softwood_service.teaching.verbs.labels import read_labels, shown_labels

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
