"""The two changes to a model's examples: teaching a batch, and deleting one."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from softwood.boundary.lessons import Lessons

from softwood.errors import DataError, choices, quoted
from softwood.model import Model
from softwood_service.api.examples.schemas import LONGEST_TEXT
from softwood_service.errors import BadRequest, Conflict, NotFound
from softwood_service.teaching.batch import Batch, read_labels
from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.export import cells_of
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import BLOCK_SIZE, Block, Outline, Reader, Writer
from softwood_service.teaching.taught import Taught

Result = dict[str, Any]
Content = tuple[Any, Any, str | None]  # row, label, source


def teach(follower: Follower, batch: Batch, max_classes: int) -> tuple[list[Result], int]:
    """Learn a batch, whole or not at all. Returns a result for each example, and the revision."""

    def write(writer: Writer, taught: Taught) -> tuple[list[Result], Callable[[], Taught]]:
        places, results = _sort_out(batch, writer, taught)
        if not places:
            return [results[id] for id in batch.ids], lambda: taught
        new = batch.take(places)
        _check_classes(new, taught.model, max_classes)
        revision = writer.head.revision + 1
        embeddings = np.ascontiguousarray(new.records[:, 1:])
        lessons = Lessons(new.ids, np.full(len(places), revision), embeddings, new.labels)
        model, outcomes = taught.model.after(lessons)
        predicted, inserted = outcomes.predicted, outcomes.inserted.tolist()

        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        columns = model.columns if list in map(type, new.rows) else []
        blocks, outlines = [], []
        for number, start in enumerate(range(0, len(places), BLOCK_SIZE), writer.head.blocks):
            part = slice(start, start + BLOCK_SIZE)
            block = Block(
                number=number,
                revision=revision,
                taught_at=now,
                ids=new.ids[part],
                labels=new.labels[part],
                predicted=predicted[part],
                inserted=inserted[part],
                sources=new.sources[part],
                columns=columns,
                rows=new.rows[part],
            )
            blocks.append(block)
            outlines.append(Outline(number, revision, block.ids, block.labels, block.predicted))
            writer.add_records(follower.bundle, number, new.records[part].tobytes())
        writer.append(blocks)

        results |= _results(new.ids, predicted, inserted)
        answers = [results[id] for id in batch.ids]
        return answers, lambda: taught.advanced(model, writer.head, outlines)

    return follower.change(write)


def delete(follower: Follower, id: str) -> int:
    """Erase a taught example, or take one of the bundle's out of the trees. Safe to repeat."""

    def write(writer: Writer, taught: Taught) -> tuple[None, None]:
        if id not in taught.deleted:
            if id not in taught.places and id not in taught.model.example_ids:
                raise NotFound(f"{follower.subject.name!r} has no example {quoted(id)}")
            writer.delete(id, taught.places.get(id))
        return None, None

    _, revision = follower.change(write)
    try:
        follower.store.purge()
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"the example is deleted, but not yet erased from the disk: send this again ({error})"
        ) from error
    return revision


def _results(
    ids: Sequence[str], predicted: Sequence[Any], inserted: Sequence[bool]
) -> dict[str, Result]:
    return {
        id: {"id": id, "predicted": answer, "inserted": grew}
        for id, answer, grew in zip(ids, predicted, inserted, strict=True)
    }


def _sort_out(batch: Batch, reader: Reader, taught: Taught) -> tuple[list[int], dict[str, Result]]:
    """The places of the batch's new examples, and the stored results of those sent before."""
    ids, model = set(batch.ids), taught.model
    if gone := taught.deleted.keys() & ids:
        raise Conflict(f"the example {quoted(min(gone))} was deleted; teach it under a new id")
    repeated = taught.places.keys() & ids
    if not repeated and len(ids) == len(batch.ids):
        return list(range(len(ids))), {}

    earlier: dict[str, Content] = {}
    results: dict[str, Result] = {}
    for number in {taught.places[id] for id in repeated}:
        [block] = reader.blocks([number])
        contents = zip(block.rows_for(model.columns), block.labels, block.sources, strict=True)
        earlier |= {id: each for id, each in zip(block.ids, contents, strict=True) if id in ids}
        results |= _results(block.ids, block.predicted, block.inserted)
    places = []
    for at, id in enumerate(batch.ids):
        content = (batch.rows[at], batch.labels[at], batch.sources[at])
        if id not in earlier:
            earlier[id] = content
            places.append(at)
        elif part := _difference(model, earlier[id], content):
            raise Conflict(
                f"the id {quoted(id)} belongs to an example with another {part};"
                " teach a correction under a new id, or with none"
            )
    return places, results


def _difference(model: Model, earlier: Content, later: Content) -> str | None:
    """Which part differs in meaning. JSON and CSV, or "7" and 7, can spell the same example."""
    (row, label, source), (new_row, new_label, new_source) = earlier, later
    if label != new_label and read_labels(model, [label]) != [new_label]:
        return "label"
    if new_source not in (None, source):
        return "source"
    if row == new_row:
        return None
    try:
        values = model.schema.parse([row, new_row])
    except DataError:
        return "row"
    # Values do not tell one unseen category from another.
    same = np.array_equal(values[0], values[1], equal_nan=True) and (
        model.schema.image or cells_of(model, [row]) == cells_of(model, [new_row])
    )
    return None if same else "row"


def _check_classes(batch: Batch, model: Model, most: int) -> None:
    new = set(batch.labels).difference(model.classes) if model.classes else ()
    if not new:
        return
    first = next(label for label in batch.labels if label in new)
    if not batch.new_classes:
        raise BadRequest(
            f"the label {quoted(first)} is not a class, and new_classes is false;"
            f" {choices(str(first), model.classes)}"
        )
    if max(len(str(label)) for label in new) > LONGEST_TEXT:
        raise BadRequest(f"the name of a class can have at most {LONGEST_TEXT:,} characters")
    if len(model.classes) + len(new) > most:
        raise BadRequest(
            f"this batch would give the model {len(model.classes) + len(new):,} classes, and the"
            f" limit is {most:,} (--max-classes)"
        )
