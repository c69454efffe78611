"""Examples to teach, and what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.errors import CellError
from softwood.labels import Outcome, known_label


@dataclass(frozen=True)
class Lessons:
    """Taught examples, in order."""

    ids: Sequence[str]
    batches: Ints
    """(lessons,): equal for neighbours that were taught together."""
    embeddings: Floats
    """(lessons, dimensions) float32, from the `embed` of the same bundle."""
    labels: Sequence[Any]
    """As users write them."""


@dataclass(frozen=True)
class Outcomes:
    predicted: list[Any]
    """Each lesson's answer before its batch was learned; None if the trees held no example."""
    inserted: Array
    """(lessons,): whether any tree gained a node."""


def coded(labels: Sequence[Any], outcome: Outcome) -> tuple[Floats, Outcome]:
    """Labels as the trees hold them, (lessons, targets), and the outcome with any new classes."""
    if not outcome.classes:
        return outcome.numbers(labels), outcome
    positions = {label: at for at, label in enumerate(outcome.classes)}
    # Each distinct label is read once. To a dictionary 1 is True, so mixed types go in the keys.
    mixed = len(set(map(type, labels))) > 1
    keys = list(zip(map(type, labels), labels, strict=True)) if mixed else labels
    try:
        codes = dict.fromkeys(keys, 0)
    except TypeError:
        row = next(at for at, label in enumerate(labels) if not np.isscalar(label))
        raise CellError(row, None, "the label must be one value") from None
    for key in codes:
        label = key[1] if mixed else key
        if not (type(label) is type(outcome.classes[0]) and label in positions):
            try:
                label = known_label(label, outcome.classes)
            except ValueError as error:
                raise CellError(keys.index(key), None, str(error)) from None
        codes[key] = positions.setdefault(label, len(positions))
    if len(positions) > len(outcome.classes):
        outcome = replace(outcome, classes=tuple(positions))
    return np.fromiter(map(codes.get, keys), np.float64, len(keys))[:, None], outcome


def decoded(labels: Floats, outcome: Outcome) -> list[Any]:
    """The trees' labels, (rows, targets), as users write them."""
    if classes := outcome.classes:
        return [classes[code] for code in labels[:, 0].astype(np.int64).tolist()]
    return list((labels[:, 0] if labels.shape[1] == 1 else labels).tolist())
