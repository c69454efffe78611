"""Labelled rows, ready to train or to score on."""

import hashlib
import json
from dataclasses import dataclass, replace

from softwood.arrays import Array, Floats, Ints
from softwood.labels import Outcome
from softwood.schema import Schema

ID_COLUMN = "example_id"
"""The column, or `.npz` key, in which an export keeps its examples' ids."""


@dataclass(frozen=True)
class Dataset:
    """Values with their labels."""

    schema: Schema
    outcome: Outcome
    values: Floats
    """(rows, columns), or (rows, H * W * C); see `Schema`."""
    labels: Array
    """(rows,) int64 positions in `outcome.classes`, or (rows, targets) float64."""
    weights: Floats | None = None
    """(rows,), none of them negative."""
    ids: Array | None = None
    """(rows,) text: the id that came with an export, or "" for any other row."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints | slice) -> "Dataset":
        return replace(
            self,
            values=self.values[rows],
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            ids=None if self.ids is None else self.ids[rows],
        )

    def example_ids(self, rows: Ints) -> list[str]:
        """These rows' ids: the ones they came with, or else hashes that survive retraining."""
        some = self.take(rows)
        given = [""] * len(some) if some.ids is None else some.ids.tolist()
        classes = self.outcome.classes
        labels = [str(classes[each]) if classes else each for each in some.labels.tolist()]
        return [
            known or hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]
            for known, *content in zip(given, self.schema.rows(some.values), labels, strict=True)
        ]
