"""A served model's classes: changing their names, and reading taught labels by them."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from softwood.data.cells import text_of
from softwood.errors import CellError, choices, quoted
from softwood.labels import known_label
from softwood.lessons.events import Rename, Restore, Retire
from softwood.model import Model
from softwood_service.errors import BadRequest, Conflict
from softwood_service.served import Served
from softwood_service.teaching.replay import Taught, encoded


def describe(taught: Taught) -> dict[str, Any]:
    model = taught.model
    return {
        "revision": taught.revision,
        "classes": model.classes,
        "renamed": {old: model.shown_label(old) for old in model.names.renamed},
        "retired": [model.shown_label(each) for each in sorted(model.names.retired)],
    }


def change(served: Served, event: Rename | Retire | Restore) -> dict[str, Any]:
    """Labels are given as text. Safe to repeat: what changes nothing is no event."""
    if served.latest.model.task != "classification":
        raise Conflict(f"{served.name!r} predicts numbers, and so has no classes")
    # A request that is refused must not create the store.
    if _changes(event, served.catch_up().model):
        with served.changing() as turn:
            if _changes(event, turn.before.model):
                turn.append(*encoded(event))
    return describe(served.latest)


def _changes(event: Rename | Retire | Restore, model: Model) -> bool:
    """The model would pass over an unknown name, but a caller who sends one has made a mistake."""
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
