"""Teaching a batch of examples, whole or not at all."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Array, Floats
from softwood.errors import CellError, DataError, choices, quoted
from softwood.lessons.events import Teach
from softwood.model import Model
from softwood_service.errors import BadRequest, Conflict
from softwood_service.store.log import TEACH, Block, packed
from softwood_service.teaching import replay as records
from softwood_service.teaching.classes import read_labels, retired_labels, shown_labels
from softwood_service.teaching.replica import Change, Logged, Replica

LONGEST_CLASS = 1000

Content = tuple[Any, Any, str | None]  # row, label, source
Results = dict[str, tuple[Any, bool]]  # By id: predicted, inserted.


class Batch(NamedTuple):
    """Examples as they were sent."""

    ids: list[str]
    rows: list[Any]
    labels: list[Any]
    sources: list[str | None]
    logged: list[Logged | None]
    """For an example that was given by a prediction's id."""
    new_classes: bool = True
    """Whether a label may be one that is not yet a class."""

    def take(self, places: Sequence[int]) -> "Batch":
        if len(places) == len(self.ids):
            return self
        return Batch._make([*([each[at] for at in places] for each in self[:-1]), self.new_classes])


def teach(replica: Replica, batch: Batch, values: Floats, max_classes: int) -> dict[str, Any]:
    """`values` are the batch's rows, parsed."""
    model = replica.taught.model
    if not model.teachable:
        raise Conflict(
            f"this version of {replica.subject.name!r} cannot be taught, since lessons could break"
            " its guarantees"
        )
    if not replica.taught.revision:  # A batch that is refused must not create the store.
        _check_classes(model, batch._replace(labels=read_labels(model, batch.labels)), max_classes)
    lessons, lines = model.records(values), _lines(batch.rows)
    if not batch.ids:
        return {"revision": replica.catch_up().revision, "results": []}
    warnings, written = [], batch.labels
    with replica.changing() as change:
        model, writer = change.taught.model, change.writer
        batch = batch._replace(labels=read_labels(model, batch.labels))
        places, results = _sort_out(batch, change)
        if places:
            new, lessons = batch.take(places), lessons[places]
            _check_classes(model, new, max_classes)
            event = Teach(
                new.ids, np.full(len(places), writer.head.revision + 1), lessons, new.labels
            )
            predicted = model.predicted(lessons)
            as_written = replace(event, labels=[written[at] for at in places])
            warnings = model.lesson_warnings(as_written, values[places])
            change.model = model.apply(event)
            inserted = change.model.inserted(new.ids)
            results.update(zip(new.ids, zip(predicted, inserted, strict=True), strict=True))
            whole = _block(change, new, predicted, inserted, [lines[at] for at in places])
            _store(change, whole, records.scored(model, lessons, new.labels, predicted))
            if given := [at for at, each in enumerate(new.logged) if each is not None]:
                ids, _, labels, _, logged, _ = new.take(given)
                replica.feedback.record(
                    writer.run, replica.subject.name, model, ids, logged, labels
                )
    reply = {
        "revision": writer.head.revision,
        "results": [
            {"id": id, "predicted": results[id][0], "inserted": results[id][1]} for id in batch.ids
        ],
    }
    if warnings:
        reply["warnings"] = [{**each, "row": places[each["row"]]} for each in warnings]
    return reply


def _lines(rows: list[Any]) -> list[bytes]:
    lines: list[bytes] = []
    try:
        lines.extend(map(orjson.dumps, rows))
    except orjson.JSONEncodeError as error:
        raise CellError(len(lines), None, f"it cannot be stored: {error}") from None
    return lines


def _block(
    change: Change, new: Batch, predicted: list[Any], inserted: list[bool], lines: list[bytes]
) -> Block:
    model, head = change.taught.model, change.writer.head
    has_arrays = not model.schema.pictures and list in map(type, new.rows)
    return Block(
        start=head.taught,
        revision=head.revision + 1,
        taught_at=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        columns=model.columns if has_arrays else [],
        offsets=[],
        ids=new.ids,
        labels=new.labels,
        predicted=predicted,
        inserted=inserted,
        sources=new.sources,
        lines=lines,
    )


def _store(change: Change, whole: Block, scored: Array) -> None:
    lessons = [
        (block, scored[block.start - whole.start :][: len(block.ids)]) for block in packed(whole)
    ]
    for block, some in lessons:
        change.writer.add(block, change.taught.model.bundle.checksum, some)
    change.append(TEACH, {}, lessons)


def _sort_out(batch: Batch, change: Change) -> tuple[list[int], Results]:
    """The places of the batch's new examples, and the stored results of those sent before."""
    taught, ids = change.taught, set(batch.ids)
    repeated = {id: at for id in ids if (at := taught.ledger.positions.get(id)) is not None}
    if gone := [id for id in repeated if not taught.has(id)]:
        raise Conflict(f"the example {quoted(min(gone))} was deleted; teach it under a new id")
    if not repeated and len(ids) == len(batch.ids):
        return list(range(len(ids))), {}

    earlier: dict[str, Content] = {}
    results: Results = {}
    for id, (block, at) in change.writer.holding(repeated.values()).items():
        earlier[id] = block.row(at, taught.model.columns), block.labels[at], block.sources[at]
        results[id] = block.predicted[at], block.inserted[at]
    places = []
    for at, id in enumerate(batch.ids):
        content = (batch.rows[at], batch.labels[at], batch.sources[at])
        if id not in earlier:
            earlier[id] = content
            places.append(at)
        elif part := _difference(taught.model, earlier[id], content):
            raise Conflict(
                f"the id {quoted(id)} belongs to an example with another {part};"
                " teach a correction under a new id, or with none"
            )
    return places, results


def _difference(model: Model, earlier: Content, again: Content) -> str | None:
    """Which part differs in meaning. JSON and CSV, or "7" and 7, can give the same example."""
    (row, label, source), (new_row, new_label, new_source) = earlier, again
    if label != new_label and (shown := shown_labels(model))(label) != shown(new_label):
        return "label"
    if new_source not in (None, source):
        return "source"
    return None if row == new_row or _same_row(model, row, new_row) else "row"


def _same_row(model: Model, *rows: Any) -> bool:
    if not model.schema.image:
        # Not by their values, which do not tell one unseen category from another.
        first, second = model.schema.rewritten(rows)
        return bool(first == second)
    try:
        return np.array_equal(*model.schema.parse(list(rows)))
    except DataError:
        return False


def _check_classes(model: Model, batch: Batch, most: int) -> None:
    if model.task == "regression":
        return
    classes = set(model.classes)
    shown = dict.fromkeys(map(shown_labels(model), dict.fromkeys(batch.labels)))
    if not (new := [label for label in shown if label not in classes]):
        return
    if not batch.new_classes:
        raise BadRequest(
            f"the label {quoted(new[0])} is not a class, and new_classes is false;"
            f" {choices(str(new[0]), model.classes)}"
        )
    new = list(filterfalse(retired_labels(model), new))
    if any(len(str(label)) > LONGEST_CLASS for label in new):
        raise BadRequest(f"the name of a class can have at most {LONGEST_CLASS:,} characters")
    if len(classes) + len(new) > most:
        raise BadRequest(
            f"this batch would give the model {len(classes) + len(new):,} classes, and the"
            f" limit is {most:,} (--max-classes)"
        )
