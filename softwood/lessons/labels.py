"""Lessons' labels as users write them, to and from the numbers that kernels take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.errors import CellError
from softwood.labels import Label, Outcome, known_label
from softwood.lessons.names import ClassNames

RETIRED = -1


def coded(
    labels: Sequence[Any], outcome: Outcome, names: ClassNames, like: Sequence[Label]
) -> tuple[Floats, Outcome]:
    """(lessons, targets) values or class codes, and the outcome with any new classes.

    Labels are read in the type of the classes `like`, or without any, of the first label.
    """
    if outcome.task == "regression":
        return outcome.numbers(labels), outcome
    positions = {label: at for at, label in enumerate(outcome.classes)}
    # Each distinct label is read once. To a dictionary 1 is True, so mixed types go in the keys.
    mixed = len(set(map(type, labels))) > 1
    keys = list(zip(map(type, labels), labels, strict=True)) if mixed else list(labels)
    try:
        codes = dict.fromkeys(keys, 0)
    except TypeError:
        row = next(at for at, label in enumerate(labels) if not np.isscalar(label))
        raise CellError(row, None, "the label must be one value") from None
    for key in codes:
        try:
            given = known_label(key[1] if mixed else key, like)
            label = names.current(given, like := like or [given])
        except ValueError as error:
            raise CellError(keys.index(key), None, str(error)) from None
        retired = names.is_retired(label)
        codes[key] = RETIRED if retired else positions.setdefault(label, len(positions))
    if len(positions) > len(outcome.classes):
        outcome = replace(outcome, classes=tuple(positions))
    return np.fromiter(map(codes.get, keys), np.float64, len(keys))[:, None], outcome


def decoded(labels: Floats, outcome: Outcome) -> list[Any]:
    """Values or class codes, (rows, targets), as users write them."""
    if classes := outcome.classes:
        return [classes[code] for code in labels[:, 0].astype(np.int64).tolist()]
    return list((labels[:, 0] if labels.shape[1] == 1 else labels).tolist())
