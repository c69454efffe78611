"""Finding and listing the taught examples that match some filters."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, groupby, islice
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, BeforeValidator, Field

from softwood.errors import DataError, quoted
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.errors import BadRequest
from softwood_service.served import Served
from softwood_service.store.examples import BLOCK_EXAMPLES, Block, Example
from softwood_service.teaching.replay import UNFIT, Reading, Taught, why_unfit
from softwood_service.teaching.teach import read_labels, retired_labels, shown_labels

LONGEST_TEXT = 1000
"""Of a source, or of what is searched for."""
# Transactions are short, because SQLite cannot finish erasing while an old one is open.
_SCANNED_EXAMPLES, _FETCHED_BLOCKS = 4096, 16
_PAGE_BYTES = 32 << 20  # A page ends early once its rows take this much.
_SUMMARISED = 1000


def moment_of(text: Any) -> datetime:
    # pydantic would take "2026" for a number of seconds, and a delete would then match everything.
    try:
        moment = datetime.fromisoformat(text)
    except (ValueError, TypeError):
        raise ValueError(
            f"{quoted(text)} is not a time; write it as 2026-01-31 or 2026-01-31T09:30:00Z. "
            "In an address, the + of an offset is %2B"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, BeforeValidator(moment_of)]


class Filters(BaseModel, use_attribute_docstrings=True):
    """An example must meet all that are given."""

    label: str | None = None
    """Only this class. A former name keeps what was taught by that name."""
    source: str | None = None
    """Only those from this source."""
    taught_by: str | None = None
    """Only those taught with this key, by name."""
    since: Moment | None = None
    """Only those taught from then on: 2026-01-31 or 2026-01-31T09:30:00Z."""
    until: Moment | None = None
    """Only those taught before then. With no offset, a time is in UTC."""
    search: str | None = Field(default=None, min_length=1, max_length=LONGEST_TEXT)
    """Only those with this text, in any case, in their id, label, source or cells."""
    suspect: bool | None = None
    """Only the doubtful ones, or only the others."""
    unfit: bool | None = None
    """Only those this version cannot read."""

    def allow(self, block: Block) -> bool:
        """Whether it meets those that hold for a whole batch."""
        at = datetime.fromisoformat(block.taught_at)
        in_time = (not self.since or at >= self.since) and (not self.until or at < self.until)
        return in_time and self.taught_by in (None, block.taught_by)


def matching(
    read: Reading, taught: Taught, filters: Filters, beyond: int | None = None, newest: bool = False
) -> Iterator[Example]:
    """In the order taught or its reverse, `beyond` a position. They may come without their rows."""
    start, stop, order = 0, taught.head.taught, -1 if newest else 1
    if beyond is not None:
        start, stop = (0, beyond) if newest else (beyond + 1, stop)

    def scanned() -> Iterator[Example]:
        for first in range(start - BLOCK_EXAMPLES, stop, _SCANNED_EXAMPLES)[::order]:
            with read() as reader:
                blocks = reader.blocks(first, min(first + _SCANNED_EXAMPLES, stop))
            for block in filter(filters.allow, blocks[::order]):
                yield from list(block.examples())[::order]

    found: Iterator[Example] = (each for each in scanned() if start <= each.position < stop)
    shown, status = shown_labels(taught.model), taught.ledger.status
    if filters.source is not None:
        found = (each for each in found if each.source == filters.source)
    if filters.label is not None:
        try:
            [label] = read_labels(taught.model, [filters.label])
        except DataError as error:
            message = f"label: {quoted(filters.label)} cannot be a label of this model"
            raise BadRequest(message) from error
        # A class's former name finds what was taught by it, and not the whole merged class.
        found = (each for each in found if label in (each.label, shown(each.label)))
    if filters.suspect is not None:
        found = (each for each in found if (each.id in taught.suspects) == filters.suspect)
    if filters.unfit is not None:
        found = (each for each in found if (status[each.position] == UNFIT) == filters.unfit)
    if filters.search:
        found = _searched(with_rows(read, found), taught.model, _folded(filters.search))
    return found


def with_rows(read: Reading, examples: Iterable[Example]) -> Iterator[Example]:
    """The same examples in the same order, less any that have been deleted since."""
    by_block = (list(some) for _, some in groupby(examples, lambda each: each.block.start))
    while step := list(chain.from_iterable(islice(by_block, _FETCHED_BLOCKS))):
        with read() as reader:
            blocks = reader.with_rows({each.block.start for each in step})
        full = {each.id: each for block in blocks for each in block.examples()}
        yield from (full[each.id] for each in step if each.id in full)


def _searched(examples: Iterable[Example], model: Model, wanted: str) -> Iterator[Example]:
    shown, in_json = shown_labels(model), orjson.dumps(wanted).decode()[1:-1]
    for each in examples:
        cells = [each.id, each.source, each.reference, each.label, shown(each.label)]
        if in_json in _folded(each.line.decode()):  # Most rows need no parsing.
            cells.append(_searched_cells(model.schema, each.line))
        if any(wanted in _folded(text) for text in _texts(cells)):
            yield each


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


def page(
    served: Served,
    filters: Filters,
    limit: int,
    after: str | None = None,
    start: int | None = None,
    newest: bool = False,
    shortened: bool = False,
) -> dict[str, Any]:
    """`start` skips that many, and counts all. `shortened` gives rows as `Schema.shown` does."""
    taught, beyond = served.catch_up(), None
    # A deleted example keeps its position, so a delete between two pages loses nothing.
    if after and (beyond := taught.ledger.positions.get(after, -1)) < 0:
        raise BadRequest(f"after: {quoted(after)} is not the id of a taught example")
    if filters.suspect:
        # After one that is suspect no longer, the list starts again: better to repeat than skip.
        ranks, passed = taught.suspects, taught.suspects.get(after or "", -1)
        later = (each for each in matching(served.read, taught, filters) if ranks[each.id] > passed)
        found = iter(sorted(later, key=lambda each: ranks[each.id]))
    else:
        found = matching(served.read, taught, filters, beyond, newest)
    skipped = sum(1 for _ in islice(found, min(start or 0, taught.head.taught)))
    chosen = list(islice(found, limit))
    rest = sum(1 for _ in (islice(found, 1) if start is None else found))
    examples, last = first_items(_described(served.read, taught, chosen, shortened), limit)
    reply = {"examples": examples, "next": last or (chosen[-1].id if rest else None)}
    return reply if start is None else reply | {"total": skipped + len(chosen) + rest}


def first_items(
    items: Iterable[tuple[Any, dict[str, Any]]], limit: int
) -> tuple[list[dict[str, Any]], Any]:
    """A page of the items, which come with their keys, and the last one's key if more follow."""
    taken: list[dict[str, Any]] = []
    size, last = 0, None
    for key, item in items:
        if len(taken) == limit or size > _PAGE_BYTES:
            return taken, last
        taken.append(item | {"row": orjson.Fragment(text := orjson.dumps(item["row"]))})
        size, last = size + len(text), key
    return taken, None


def _described(
    read: Reading, taught: Taught, examples: list[Example], shortened: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    model, ids = taught.model, [each.id for each in examples]
    shown, retired = shown_labels(model), retired_labels(model)
    supports = dict(zip(ids, model.support(ids).tolist(), strict=True))
    for each in with_rows(read, examples):
        row, label = each.row(model.schema), shown(each.label)
        is_unfit = taught.ledger.status_of(each.id) == UNFIT
        described = {
            "id": each.id,
            "row": model.schema.shown([row])[0] if shortened else row,
            "label": label,
            "source": each.source,
            "taught_by": each.block.taught_by,
            "reference": each.reference,
            "taught_at": each.block.taught_at,
            "predicted": each.predicted,
            "inserted": each.inserted,
            "unfit": why_unfit(model, row, label) if is_unfit else None,
            "retired": retired(label),
            "support": None if math.isnan(supports[each.id]) else supports[each.id],
        }
        yield each.id, described


def summary(served: Served) -> dict[str, Any]:
    """The commonest sources and classes, each with its number of examples."""
    taught = served.catch_up()
    shown, classified = shown_labels(taught.model), taught.model.task == "classification"
    counts: dict[str, Counter[Any]] = {"source": Counter(), "label": Counter()}
    for each in matching(served.read, taught, Filters()):
        if each.source:
            counts["source"][each.source] += 1
        if classified:
            counts["label"][shown(each.label)] += 1
    return {
        f"{key}s": [{key: name, "examples": count} for name, count in each.most_common(_SUMMARISED)]
        for key, each in counts.items()
    }
