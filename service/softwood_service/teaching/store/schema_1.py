"""Turning the first release's numbered blocks and tombstones into an event log.

A row of its softwood_blocks has JSON arrays with an element for each example. A deleted example
kept its id, and has a row in softwood_deletions. Embeddings are not copied: each version makes its
records again from the rows.
"""

from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

import orjson

from softwood_service.teaching.errors import StoreDamaged
from softwood_service.teaching.store.blocks import Block
from softwood_service.teaching.store.checksums import seal
from softwood_service.teaching.store.database import Execute
from softwood_service.teaching.store.log import DELETE, TEACH, Entry, Head

_AT_A_TIME = 16


def copy_examples(run: Execute) -> None:
    for name, revision in run("SELECT name, revision FROM softwood_models"):
        try:
            _copy(run, name, revision)
        except (ValueError, TypeError, LookupError) as error:
            raise StoreDamaged(f"the examples of {name!r} cannot be read") from error


def _copy(run: Execute, name: str, last: int) -> None:
    deletions = dict(run("SELECT revision, id FROM softwood_deletions WHERE name = ?", name))
    positions = dict.fromkeys(deletions.values(), -1)
    batches = groupby(_old_blocks(run, name), key=lambda stored: stored[0])
    head = Head()
    for revision in range(1, last + 1):
        if (id := deletions.get(revision)) is not None:
            entry = Entry.after(head, DELETE, {"ids": [id], "positions": [positions[id]]})
        else:
            taught_in, blocks = next(batches, (None, iter(())))
            if taught_in != revision:
                raise LookupError(revision)
            start = head.taught
            for stored in blocks:
                start += _copy_block(run, name, start, stored, positions)
            entry = Entry.after(head, TEACH, {}, start - head.taught)
        head = entry.head
        run("INSERT INTO softwood_events VALUES (?, ?, ?, ?, ?, ?, ?)", name, *head, *entry[1:])
    run(
        "UPDATE softwood_models SET taught = ?, chain = ?, deletions = ?, blocks = 0"
        " WHERE name = ?",
        *(head.taught, head.chain, sum(each >= 0 for each in positions.values()), name),
    )


def _copy_block(
    run: Execute, name: str, start: int, stored: tuple[Any, ...], deleted: dict[str, int]
) -> int:
    """Gives the number of examples that the block had, and notes the positions of the `deleted`."""
    columns, ids, *tags, rows = map(orjson.loads, stored[2:])
    offsets = list(range(len(ids)))
    lines = list(map(orjson.dumps, rows))
    block = Block._make([start, *stored[:2], columns, offsets, ids, *tags, lines])
    deleted.update({id: start + at for at, id in enumerate(ids) if id in deleted})
    if (live := block.take([at for at in offsets if ids[at] not in deleted])).ids:
        run(
            "INSERT INTO softwood_examples VALUES (?, ?, ?, ?)",
            *(name, start, seal(live.tags).decode(), seal(live.inputs).decode()),
        )
    return len(ids)


def _old_blocks(run: Execute, name: str) -> Iterator[tuple[Any, ...]]:
    for first in count(0, _AT_A_TIME):
        found = run(
            "SELECT revision, taught_at, columns, ids, labels, predicted, inserted, sources, inputs"
            " FROM softwood_blocks WHERE name = ? AND block >= ? AND block < ? ORDER BY block",
            *(name, first, first + _AT_A_TIME),
        )
        if not found:
            return
        yield from found
