"""Taught labels: as they are stored, and as a model now calls them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from softwood.errors import CellError
from softwood.labels import known_label
from softwood.model import Model


def read_labels(model: Model, labels: Sequence[Any]) -> list[Any]:
    """In the type of the model's classes, or as a number or a list of them. Raises CellError."""
    if model.task == "regression":
        numbers = model.outcome.numbers(labels)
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
