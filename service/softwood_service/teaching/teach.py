"""Teaching a served model: a batch of examples, whole or not at all, or a change of classes."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.arrays import Array, Floats
from softwood.data.cells import text_of
from softwood.errors import CellError, DataError, choices, quoted
from softwood.labels import known_label
from softwood.lessons.state import Rename, Restore, Retire, Teach
from softwood.model import Model
from softwood.monitoring.review import is_audit
from softwood_service.errors import BadRequest, Conflict
from softwood_service.served import Change, Served
from softwood_service.store import history, outcomes
from softwood_service.store.database import (
    Execute,
    erased_times,
    insert,
    reference_hashes,
    time_text,
)
from softwood_service.store.examples import TEACH, Block, Example, add_block
from softwood_service.store.predictions import Log
from softwood_service.teaching.replay import Taught, encoded, scored

LONGEST_CLASS = 1000

Results = dict[str, dict[str, Any]]
"""What the reply says of each example, by its id."""


class Lesson(NamedTuple):
    """An example as it was sent."""

    id: str
    row: Any
    label: Any
    source: str | None = None
    reference: str | None = None
    prediction: str | None = None
    """The id of the logged prediction that gave the row."""
    known_at: float = 0.0
    """When the row reached the server, which erasing its reference later makes void."""


class Batch(NamedTuple):
    lessons: list[Lesson]
    new_classes: bool = True
    """Whether a label may be one that is not yet a class."""
    taught_by: str | None = None


def teach(served: Served, batch: Batch, values: Floats, max_classes: int) -> dict[str, Any]:
    """`values` are the batch's rows, parsed."""
    model, sent = served.latest.model, batch.lessons
    if not model.teachable:
        raise Conflict(
            f"this version of {served.name!r} cannot be taught, since lessons could break"
            " its guarantees"
        )
    if not sent:
        return {"revision": served.catch_up().revision, "results": []}
    written = [each.label for each in sent]
    if not served.latest.revision:  # A batch that is refused must not create the store.
        _check_classes(model, read_labels(model, written), batch.new_classes, max_classes)
    records, lines, warnings = model.records(values), _lines(sent), []
    with served.changing() as change:
        model, head = change.before.model, change.writer.head
        labels = read_labels(model, written)
        places, results = _new_and_repeated(change, sent, labels)
        if places:
            new, records = [sent[at] for at in places], records[places]
            unnamed = not model.schema.pictures and {type(each.row) for each in new} != {dict}
            references = [each.reference for each in new]
            block = Block(
                start=head.taught,
                revision=head.revision + 1,
                taught_at=time_text(time.time()),
                columns=model.columns if unnamed else [],
                taught_by=batch.taught_by,
                offsets=list(range(len(new))),
                ids=[each.id for each in new],
                labels=[labels[at] for at in places],
                predicted=model.predicted(records),
                inserted=[],
                sources=[each.source for each in new],
                references=references if any(references) else [],
                lines=[lines[at] for at in places],
            )
            _check_classes(model, block.labels, batch.new_classes, max_classes)
            revisions = np.full(len(new), block.revision)
            as_written = Teach(block.ids, revisions, records, [each.label for each in new])
            warnings = model.lesson_warnings(as_written, values[places])
            results |= _append(change, block, records)
            if any(each.reference or each.prediction for each in new):
                _link(change.writer.run, served.name, new, block.labels)
    reply = {"revision": change.writer.head.revision, "results": [results[e.id] for e in sent]}
    if warnings:
        reply["warnings"] = [{**each, "row": places[each["row"]]} for each in warnings]
    return reply


def _lines(lessons: list[Lesson]) -> list[bytes]:
    lines: list[bytes] = []
    try:
        lines.extend(orjson.dumps(each.row) for each in lessons)
    except orjson.JSONEncodeError as error:
        raise CellError(len(lines), None, f"it cannot be stored: {error}") from None
    return lines


def _append(change: Change, whole: Block, lessons: Array) -> Results:
    """Apply new examples as one event, and write them with the model's answers to them."""
    model, writer = change.before.model, change.writer
    records = scored(model, lessons, whole.labels, whole.predicted)
    change.append(TEACH, {}, [(whole, records)])
    whole = whole._replace(inserted=change.model.inserted(whole.ids))
    for block in whole.split():
        add_block(writer.run, writer.name, block)
        own, records = records[: len(block.ids)], records[len(block.ids) :]
        writer.add_records(block.start, model.record_key, own)
    done = whole.taught_by, writer.name, "teach", len(whole.ids)
    history.add(writer.run, [history.event(*done, revision=whole.revision)])
    return _results(whole.examples())


def _results(examples: Iterable[Example]) -> Results:
    return {e.id: {"id": e.id, "predicted": e.predicted, "inserted": e.inserted} for e in examples}


def _link(run: Execute, name: str, new: list[Lesson], labels: list[Any]) -> None:
    """Note where the examples came from. A label on an audit row is also its outcome."""
    hashes = reference_hashes(run, name, [each.reference for each in new])
    erased = erased_times(run, hashes)
    positions = Log(run, name, 0).positions([each.prediction for each in new if each.prediction])
    links, audited = [], {}
    for at, (each, hashed, label) in enumerate(zip(new, hashes, labels, strict=True)):
        id = each.prediction
        if erased.get(hashed, 0) > each.known_at or (id and id not in positions):
            raise Conflict(f"examples.{at}: its reference or prediction was erased meanwhile")
        if id or hashed:
            links.append((name, each.id, id, hashed))
        if id and is_audit(id):
            audited[positions[id]] = outcomes.Outcome(id, orjson.dumps(label).decode(), each.id)
    insert(run, "softwood_links (name, example, prediction, reference)", links)
    outcomes.record(run, name, audited)


def _new_and_repeated(
    change: Change, sent: list[Lesson], labels: list[Any]
) -> tuple[list[int], Results]:
    """The places of the batch's new examples, and the stored results of those sent before."""
    taught, model, positions = change.before, change.before.model, change.before.ledger.positions
    repeated = [each.id for each in sent if each.id in positions]
    for id in filterfalse(taught.has, repeated):
        raise Conflict(f"the example {quoted(id)} was deleted; teach it under a new id")
    stored = change.writer.holding({positions[id] for id in repeated})
    earlier = {id: (each.row(model.schema), each.label, each.source) for id, each in stored.items()}
    places = []
    for at, (each, label) in enumerate(zip(sent, labels, strict=True)):
        if each.id not in earlier:
            earlier[each.id] = each.row, label, each.source
            places.append(at)
        elif part := _difference(model, each._replace(label=label), *earlier[each.id]):
            raise Conflict(
                f"the id {quoted(each.id)} belongs to an example with another {part};"
                " teach a correction under a new id, or with none"
            )
    return places, _results(stored.values())


def _difference(model: Model, again: Lesson, row: Any, label: Any, source: Any) -> str | None:
    """Which part differs in meaning. JSON and CSV, or "7" and 7, can give the same example."""
    if label != again.label and (shown := shown_labels(model))(label) != shown(again.label):
        return "label"
    if again.source not in (None, source):
        return "source"
    return None if row == again.row or _same_row(model, row, again.row) else "row"


def _same_row(model: Model, *rows: Any) -> bool:
    if not model.schema.image:  # Parsing would embed texts and photos.
        first, second = model.schema.rewritten(rows)
        return bool(first == second)
    try:
        return np.array_equal(*model.schema.parse(list(rows)))
    except DataError:
        return False


def _check_classes(model: Model, labels: list[Any], may_add: bool, most: int) -> None:
    if model.task == "regression":
        return
    classes = set(model.classes)
    shown = dict.fromkeys(map(shown_labels(model), dict.fromkeys(labels)))
    if not (new := [label for label in shown if label not in classes]):
        return
    if not may_add:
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


def describe_classes(taught: Taught) -> dict[str, Any]:
    model = taught.model
    return {
        "revision": taught.revision,
        "classes": model.classes,
        "renamed": {old: model.shown_label(old) for old in model.names.renamed},
        "retired": [model.shown_label(each) for each in sorted(model.names.retired)],
    }


def edit_classes(served: Served, event: Rename | Retire | Restore) -> dict[str, Any]:
    """Labels are given as text. Safe to repeat: what changes nothing is no event."""
    if served.latest.model.task != "classification":
        raise Conflict(f"{served.name!r} predicts numbers, and so has no classes")
    # A request that is refused must not create the store.
    if _changes(event, served.catch_up().model):
        with served.changing() as change:
            if _changes(event, change.before.model):
                change.append(*encoded(event))
    return describe_classes(served.latest)


def _changes(event: Rename | Retire | Restore, model: Model) -> bool:
    """The model would pass over an unknown name, but a caller who sends one has made a mistake."""
    names, classes = model.names, [text_of(each) for each in model.classes]
    if isinstance(event, Rename):
        _check_known((old for old, _ in event.names.items() - names.renamed.items()), classes)
        for new in event.names.values():
            if names.is_retired(model.shown_label(new)):
                raise Conflict(f"the class {quoted(new)} is retired; restore it first")
        return names.renaming(event.names) != names
    if isinstance(event, Retire):
        _check_known(set(event.labels) - names.retired, classes)
        if classes and set(event.labels).issuperset(classes):
            raise Conflict("that would retire every class, and leave the model nothing to answer")
        return names.retiring(event.labels) != names
    _check_known(event.labels, [*classes, *names.retired, *names.renamed])
    return names.restoring(event.labels) != names


def _check_known(labels: Iterable[Any], known: list[str]) -> None:
    if unknown := min(set(labels).difference(known), default=None):
        raise BadRequest(f"the model has no class {quoted(unknown)}; {choices(unknown, known)}")


def read_labels(model: Model, labels: Sequence[Any]) -> list[Any]:
    """In the type of the model's classes, or as a number or a list of them. Raises CellError."""
    if model.task == "regression":
        numbers = model.target_schema.numbers(labels)
        return list((numbers[:, 0] if numbers.shape[1] == 1 else numbers).tolist())
    classes = model.classes
    kind, known = type(classes[0]) if classes else None, set(classes)
    typed = list(labels)
    for at, label in enumerate(labels):
        if type(label) is not kind or label not in known:
            try:
                typed[at] = known_label(label, classes)
            except ValueError as error:
                raise CellError(at, None, f"label: {error}") from None
    return typed


def shown_labels(model: Model) -> Callable[[Any], Any]:
    """The function from a stored label to its name after renaming and merging."""
    if model.task == "regression":
        return lambda label: label
    return lru_cache(None, typed=True)(model.shown_label)


def retired_labels(model: Model) -> Callable[[Any], bool]:
    """The function that tells whether a shown label's class is retired."""
    if not model.names.retired:
        return lambda label: False
    return lru_cache(None, typed=True)(model.names.is_retired)
