"""Reading taught examples back from the store, in the order taught."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from softwood.errors import DataError, quoted
from softwood_service.errors import BadRequest
from softwood_service.teaching.batch import read_labels
from softwood_service.teaching.embeddings import misfit
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import ERASED, Block
from softwood_service.teaching.taught import Taught

PAGE_BYTES = 32 << 20
"""A page ends early once its rows take this much."""
_SCANNED = 512


@dataclass(frozen=True)
class Query:
    after: str | None
    limit: int
    label: str | None
    source: str | None
    unfit: bool | None


def page(follower: Follower, query: Query) -> dict[str, Any]:
    """The reply to `GET …/examples`."""
    taught = follower.catch_up()
    examples: list[dict[str, Any]] = []
    size = 0
    for block, at, row, label in _matches(follower, taught, query):
        if len(examples) == query.limit or size > PAGE_BYTES:
            return {"examples": examples, "next": examples[-1]["id"]}
        id, packed = block.ids[at], orjson.dumps(row)
        size += len(packed)
        examples.append(
            {
                "id": id,
                "row": orjson.Fragment(packed),
                "label": label,
                "source": block.sources[at],
                "taught_at": block.taught_at,
                "predicted": block.predicted[at],
                "inserted": block.inserted[at],
                "unfit": misfit(taught.model, row) if id in taught.unfit else None,
            }
        )
    return {"examples": examples, "next": None}


def _matches(
    follower: Follower, taught: Taught, query: Query
) -> Iterator[tuple[Block, int, Any, Any]]:
    """Each live example that the query asks for: its block, its place there, its row and label."""
    model, first = taught.model, 0
    if query.after is not None:
        # A deleted example keeps its place, so a delete between two pages loses nothing.
        if query.after not in taught.places:
            raise BadRequest(f"after: {quoted(query.after)} is not the id of a taught example")
        first = taught.places[query.after]
    try:
        label = None if query.label is None else read_labels(model, [query.label])[0]
    except DataError as error:
        raise BadRequest(f"label: {quoted(query.label)} cannot be a label of this model") from error

    def wanted(ids: list[str], labels: list[Any], sources: list[Any]) -> list[int]:
        start = ids.index(query.after) + 1 if query.after in ids else 0
        labels = labels if label is None or not model.classes else read_labels(model, labels)
        return [
            at
            for at in range(start, len(ids))
            if label in (None, labels[at])
            and query.source in (None, sources[at])
            and query.unfit in (None, ids[at] in taught.unfit)
        ]

    for start in range(first, taught.head.blocks, _SCANNED):
        with follower.store.read(follower.subject) as reader:
            tags = reader.tags(start, min(start + _SCANNED, taught.head.blocks))
        numbers = (tag[0] for tag in tags if wanted(*tag[1:]))
        for block in follower.store.fetch(follower.subject, numbers):
            rows = block.rows_for(model.columns)
            places = wanted(block.ids, block.labels, block.sources)
            live = [at for at in places if rows[at] != ERASED]
            labels = read_labels(model, [block.labels[at] for at in live])
            yield from ((block, at, rows[at], each) for at, each in zip(live, labels, strict=True))
