"""Renaming, merging, retiring and restoring a model's classes."""

from collections.abc import Iterable
from typing import Any

from softwood.errors import choices, quoted
from softwood.inputs.cells import text_of
from softwood.lessons.events import Rename, Restore, Retire
from softwood.model import Model
from softwood_service.errors import BadRequest, Conflict
from softwood_service.teaching import events
from softwood_service.teaching.replica import Replica
from softwood_service.teaching.taught import Taught


def describe(taught: Taught) -> dict[str, Any]:
    model = taught.model
    return {
        "revision": taught.revision,
        "classes": model.classes,
        "renamed": {old: model.shown_label(old) for old in model.names.renamed},
        "retired": [model.shown_label(each) for each in sorted(model.names.retired)],
    }


def change(replica: Replica, event: Rename | Retire | Restore) -> dict[str, Any]:
    """Labels are given as text. Safe to repeat: what changes nothing is no event."""
    if replica.taught.model.task != "classification":
        raise Conflict(f"{replica.subject.name!r} predicts numbers, and so has no classes")
    # A request that is refused must not create the store.
    if _changes(event, replica.catch_up().model):
        with replica.changing() as turn:
            if _changes(event, turn.taught.model):
                turn.append(*events.encoded(event))
    return describe(replica.taught)


def _changes(event: Rename | Retire | Restore, model: Model) -> bool:
    """The model would pass over an unknown name, but a caller who sends one has made a slip."""
    names, classes = model.names, [text_of(each) for each in model.classes]
    if isinstance(event, Rename):
        _check((old for old, _ in event.names.items() - names.renamed.items()), classes)
        for new in event.names.values():
            if names.is_retired(model.shown_label(new)):
                raise Conflict(f"the class {quoted(new)} is retired; restore it first")
        return names.renaming(event.names) != names
    if isinstance(event, Retire):
        _check(set(event.labels) - names.retired, classes)
        if classes and set(event.labels).issuperset(classes):
            raise Conflict("that would retire every class, and leave the model nothing to answer")
        return names.retiring(event.labels) != names
    _check(event.labels, [*classes, *names.retired, *names.renamed])
    return names.restoring(event.labels) != names


def _check(labels: Iterable[Any], known: list[str]) -> None:
    if unknown := min(set(labels).difference(known), default=None):
        raise BadRequest(f"the model has no class {quoted(unknown)}; {choices(unknown, known)}")
