"""A model's answers for a batch, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.labels import Label

MOST_VOTERS = 8


@dataclass(slots=True)  # not frozen, which would slow the making of one for every request
class Answers:
    outputs: Floats
    """(rows, classes) float32 probabilities, or (rows, targets) values."""
    classes: tuple[Label, ...] = ()
    chosen: Ints | None = None
    """(rows,) positions in `classes`; None for regression."""
    unusual: Floats | None = None
    """(rows,) nearest distance, as a percentile. A forest gives it only if it has a precision."""
    intervals: Floats | None = None
    """(rows, 2) lower and upper bounds, or (rows, targets, 2), where the model has them."""
    confident: Array | None = None
    """(rows,) true or false, where the model has a precision."""
    voters: Array | None = None
    """(rows, MOST_VOTERS) the ids of the lessons that moved each answer most, and then None."""
    distances: Floats | None = None
    """(rows, 2) to the nearest example of the chosen class, and of another. For `confident`."""

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        if len(parts) == 1:
            return parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in parts])
            for name in _ARRAYS
            if getattr(parts[0], name) is not None
        }
        return cls(classes=parts[0].classes, **arrays)

    def __getitem__(self, rows: slice | Array) -> "Answers":
        return Answers(
            self.outputs[rows],
            self.classes,
            None if self.chosen is None else self.chosen[rows],
            None if self.unusual is None else self.unusual[rows],
            None if self.intervals is None else self.intervals[rows],
            None if self.confident is None else self.confident[rows],
            None if self.voters is None else self.voters[rows],
            None if self.distances is None else self.distances[rows],
        )

    def predictions(self) -> Array:
        """(rows,) labels or numbers, or (rows, targets) where there are several targets."""
        if self.chosen is None:
            return self.outputs[:, 0] if self.outputs.shape[1] == 1 else self.outputs
        return _as_array(*self.classes)[self.chosen]

    def listed(self) -> list[Any]:
        """The predictions as plain Python values, fit for JSON."""
        if self.chosen is None:
            return list(self.predictions().tolist())
        return [self.classes[each] for each in self.chosen.tolist()]

    def columns(
        self, targets: Sequence[str], probabilities: bool, unusual: bool = False
    ) -> dict[str, Array]:
        """By their names in a file."""
        predictions = self.predictions()
        if len(targets) == 1:
            columns = {"prediction": predictions}
        else:
            columns = {f"prediction_{name}": predictions[:, at] for at, name in enumerate(targets)}
        if (intervals := self.intervals) is not None:
            bounds = intervals.reshape(len(intervals), len(targets), 2)
            for at, name in enumerate(targets):
                suffix = f"_{name}" if len(targets) > 1 else ""
                columns[f"low{suffix}"], columns[f"high{suffix}"] = bounds[:, at].T
        if probabilities:
            for at, label in enumerate(self.classes):
                columns[f"probability_{label}"] = self.outputs[:, at]
        if self.confident is not None:
            columns["confident"] = self.confident
        if unusual and self.unusual is not None:
            columns["unusual"] = self.unusual
        return columns


_ARRAYS = [each.name for each in fields(Answers) if each.name != "classes"]


@lru_cache(maxsize=64, typed=True)
def _as_array(*classes: Label) -> Array:
    alike = len(set(map(type, classes))) == 1 and not isinstance(classes[0], str)
    return np.array(classes, dtype=None if alike else object)
