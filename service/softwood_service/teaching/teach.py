"""Teaching a served model: a batch of examples, whole or not at all, or a change of classes."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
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
from softwood_service.store.database import Execute, erased_times, reference_hashes
from softwood_service.store.examples import TEACH, Block, packed
from softwood_service.store.predictions import Log, Logged
from softwood_service.teaching.replay import Taught, encoded, scored

LONGEST_CLASS = 1000

Content = tuple[Any, Any, str | None]  # row, label, source
Results = dict[str, tuple[Any, bool]]  # By id: predicted, inserted.


class Batch(NamedTuple):
    """Examples as they were sent."""

    ids: list[str]
    rows: list[Any]
    labels: list[Any]
    sources: list[str | None]
    references: list[str | None]
    known_at: list[float]
    """When each row reached the server, which erasing its reference later makes void."""
    logged: list[Logged | None]
    """For an example that was given by a prediction's id."""
    new_classes: bool = True
    """Whether a label may be one that is not yet a class."""
    taught_by: str | None = None

    def take(self, places: Sequence[int]) -> "Batch":
        if len(places) == len(self.ids):
            return self
        return Batch._make(
            [each[at] for at in places] if isinstance(each, list) else each for each in self
        )


def teach(served: Served, batch: Batch, values: Floats, max_classes: int) -> dict[str, Any]:
    """`values` are the batch's rows, parsed."""
    model = served.latest.model
    if not model.teachable:
        raise Conflict(
            f"this version of {served.name!r} cannot be taught, since lessons could break"
            " its guarantees"
        )
    if not served.latest.revision:  # A batch that is refused must not create the store.
        _check_classes(model, batch._replace(labels=read_labels(model, batch.labels)), max_classes)
    lessons, lines = model.records(values), _lines(batch.rows)
    if not batch.ids:
        return {"revision": served.catch_up().revision, "results": []}
    warnings = []
    with served.changing() as change:
        model, written = change.before.model, batch.labels
        batch = batch._replace(labels=read_labels(model, written))
        places, results = _new_and_repeated(batch, change)
        if places:
            new, lessons = batch.take(places), lessons[places]
            _check_classes(model, new, max_classes)
            revisions = np.full(len(places), change.before.revision + 1)
            as_written = Teach(new.ids, revisions, lessons, [written[at] for at in places])
            warnings = model.lesson_warnings(as_written, values[places])
            results |= _append(change, new, lessons, [lines[at] for at in places])
    reply = {
        "revision": change.writer.head.revision,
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


def _append(change: Change, new: Batch, lessons: Array, lines: list[bytes]) -> Results:
    """Apply new examples as one event, and write them with the model's answers to them."""
    model, writer = change.before.model, change.writer
    unnamed = not model.schema.pictures and set(map(type, new.rows)) != {dict}
    whole = Block(
        start=writer.head.taught,
        revision=writer.head.revision + 1,
        taught_at=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        columns=model.columns if unnamed else [],
        taught_by=new.taught_by,
        offsets=list(range(len(new.ids))),
        ids=new.ids,
        labels=new.labels,
        predicted=model.predicted(lessons),
        inserted=[],
        sources=new.sources,
        references=new.references if any(new.references) else [],
        lines=lines,
    )
    records = scored(model, lessons, new.labels, whole.predicted)
    change.append(TEACH, {}, [(whole, records)])
    whole = whole._replace(inserted=change.model.inserted(new.ids))
    for block in packed(whole):
        writer.add(block, model.record_key, records[block.start - whole.start :][: len(block.ids)])
    event = history.Event.now(
        new.taught_by, writer.subject.name, "teach", len(new.ids), revision=whole.revision
    )
    history.add(writer.run, [event])
    if any(new.references) or any(new.logged):
        _link(writer.run, writer.subject.name, new)
    return dict(zip(new.ids, zip(whole.predicted, whole.inserted, strict=True), strict=True))


def _link(run: Execute, name: str, new: Batch) -> None:
    """Note where the examples came from. A label on an audit row is also its outcome."""
    hashes = reference_hashes(run, name, new.references)
    erased = erased_times(run, hashes)
    ids = [each.id if each else None for each in new.logged]
    positions = Log(run, name, 0).positions(list(filter(None, ids)))
    audited = {}
    for at, id in enumerate(ids):
        if erased.get(hashes[at], 0) > new.known_at[at] or (id and id not in positions):
            raise Conflict(f"examples.{at}: its reference or prediction was erased meanwhile")
        if id and is_audit(id):
            label = orjson.dumps(new.labels[at]).decode()
            audited[positions[id]] = outcomes.Outcome(id, label, new.ids[at])
    links = zip(new.ids, ids, hashes, strict=True)
    outcomes.link(run, name, [each for each in links if any(each[1:])])
    outcomes.record(run, name, audited)


def _new_and_repeated(batch: Batch, change: Change) -> tuple[list[int], Results]:
    """The places of the batch's new examples, and the stored results of those sent before."""
    taught, ids = change.before, set(batch.ids)
    repeated = {id: at for id in ids if (at := taught.ledger.positions.get(id)) is not None}
    if gone := [id for id in repeated if not taught.has(id)]:
        raise Conflict(f"the example {quoted(min(gone))} was deleted; teach it under a new id")
    if not repeated and len(ids) == len(batch.ids):
        return list(range(len(ids))), {}

    earlier: dict[str, Content] = {}
    results: Results = {}
    for id, (block, at) in change.writer.holding(repeated.values()).items():
        earlier[id] = block.row(at, taught.model.schema), block.labels[at], block.sources[at]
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
    if not model.schema.image:  # Parsing would embed texts and photos.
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
