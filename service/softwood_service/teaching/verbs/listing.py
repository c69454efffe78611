"""Reading taught examples back from the store, a page at a time."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from softwood.errors import quoted
from softwood_service.errors import BadRequest
from softwood_service.teaching.ledger import UNFIT
from softwood_service.teaching.records import misfit
from softwood_service.teaching.replica import Replica
from softwood_service.teaching.store.blocks import Block
from softwood_service.teaching.verbs.filters import Filters, Selection
from softwood_service.teaching.verbs.labels import retired_labels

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
