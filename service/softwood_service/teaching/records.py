"""Stored examples as one bundle sees them, so that a restart need neither embed nor search.

fit      1, or 0 if this bundle cannot read the row; the rest is then zeros
errors   float32 for each target: how far this bundle's prediction was off before it learned
         the example. A wrong class is 1, and no prediction of a number is NaN
lesson   the model's own record of the row
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from softwood.arrays import Array
from softwood.errors import DataError
from softwood.lessons.events import Teach
from softwood.model import Model


def record_type(model: Model) -> np.dtype[Any]:
    errors = ("errors", "<f4", (len(model.outcome.targets),))
    return np.dtype([("fit", "u1"), errors, ("lesson", "u1", (model.record_size,))])


def scored(model: Model, lessons: Array, labels: Sequence[Any], predicted: list[Any]) -> Array:
    records = np.zeros(len(lessons), record_type(model))
    records["fit"], records["lesson"] = 1, lessons
    if model.task == "classification":
        shown = lru_cache(None, typed=True)(model.shown_label)
        records["errors"][:, 0] = [shown(a) != b for a, b in zip(labels, predicted, strict=True)]
    elif None in predicted:
        records["errors"] = np.nan
    else:
        errors = np.array(labels, float) - np.array(predicted, float)
        records["errors"] = errors.reshape(records["errors"].shape)
    return records


def made_again(model: Model, rows: list[Any], labels: Sequence[Any]) -> Array:
    """The records of examples that another bundle was taught, and that this one is yet to learn."""
    records = np.zeros(len(rows), record_type(model))
    if not model.teachable:
        return records
    fit, lessons = _readable(model, rows)
    if len(lessons):
        labels = list(compress(labels, fit))
        records[fit] = scored(model, lessons, labels, model.predicted(lessons))
    return records


def misfit(model: Model, row: Any) -> str | None:
    """Why this version cannot learn a stored row, if it cannot."""
    if not model.teachable:
        return "this version cannot be taught"
    try:
        _lessons(model, [row])
    except DataError as error:
        return str(error).removeprefix("row 1").lstrip(":, ")
    return None


def warm(model: Model) -> None:
    """Compile what lessons need, so that neither a request nor the store's lock waits for that."""
    if model.teachable:
        values = model.schema.typical()[None]
        numbers = [0.0] * len(model.outcome.targets)
        label = (*model.classes, "any")[0] if model.task == "classification" else numbers
        teach = Teach([""], np.zeros(1, np.int64), model.records(values), [label])
        taught = model.apply(teach)
        taught.answer(values)
        taught.lesson_warnings(teach, values)


def _readable(model: Model, rows: list[Any]) -> tuple[list[bool], Array]:
    """Which rows the model can read, and its records of those. Halving finds the others."""
    try:
        return [True] * len(rows), _lessons(model, rows)
    except DataError:
        if len(rows) <= 1:
            return [False] * len(rows), np.zeros((0, model.record_size), np.uint8)
    (first, some), (second, more) = (
        _readable(model, half) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])
    )
    return first + second, np.concatenate([some, more])


def _lessons(model: Model, rows: list[Any]) -> Array:
    # The limit on pixels was applied when the row was taught, and may have been higher.
    return model.records(model.schema.parse(rows, max_pixels=1 << 62))
