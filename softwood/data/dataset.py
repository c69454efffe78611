"""Labelled rows, ready to train or to score on."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.errors import SettingError
from softwood.labels import TargetSchema
from softwood.references import id_about
from softwood.schema import Schema

ID_COLUMN = "example_id"
"""The column, or `.npz` key, in which an export keeps its examples' ids."""

EXTRAS = ("weights", "ids", "groups", "times", "exposure", "references")
"""The fields of `Dataset` that have an item for each row, or are None."""


@dataclass(frozen=True)
class Dataset:
    """Values with their labels."""

    schema: Schema
    target_schema: TargetSchema
    values: Floats
    """(rows, schema.width); see `Schema`."""
    labels: Array
    """(rows,) int64 positions in `target_schema.classes`, or (rows, targets) float64."""
    weights: Floats | None = None
    """(rows,), none of them negative."""
    ids: Array | None = None
    """(rows,) text: the id that came with an export, or "" for any other row."""
    groups: Ints | None = None
    """(rows,): rows of one number must not be split between training and validation."""
    times: Floats | None = None
    """(rows,): validation takes the latest rows."""
    exposure: Floats | None = None
    """(rows,), each above 0: how long or how much the target was counted over."""
    cells: Mapping[str, Array] = field(default_factory=dict)
    """By column, (rows,): the text or photos that values cannot give back."""
    references: Ints | None = None
    """(rows,): the fingerprint of each row's reference, or 0."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def weight(self) -> float:
        """Of all the rows."""
        return len(self) if self.weights is None else float(self.weights.sum())

    def take(self, rows: Ints | slice) -> "Dataset":
        extras: dict[str, Any] = {
            name: each[rows] for name in EXTRAS if (each := getattr(self, name)) is not None
        }
        return replace(
            self,
            values=self.values[rows],
            labels=self.labels[rows],
            cells={name: cells[rows] for name, cells in self.cells.items()},
            **extras,
        )

    def with_class_weights(self, class_weight: Any, like: "Dataset") -> "Dataset":
        """`class_weight` is None, a weight by class, or "balanced" for equal totals in `like`."""
        if class_weight is None:
            return self
        if not (classes := self.target_schema.classes):
            raise SettingError("class_weight is for classes, not for a regression")
        if class_weight == "balanced":
            totals = np.bincount(like.labels, like.weights, len(classes))
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            factors = np.ones(len(classes))
            factors[list(map(self.target_schema.index, class_weight))] = [*class_weight.values()]
        if not np.all(factors >= 0):
            raise SettingError("class_weight must give each class a weight of 0 or more")
        weights = 1.0 if self.weights is None else self.weights
        return replace(self, weights=weights * factors[self.labels])

    def shown(self, rows: Ints) -> list[Any]:
        """These rows as JSON, with their text and thumbnails, for a bundle to store."""
        shown: list[Any] = self.schema.rows(self.values[rows])
        for codec in self.schema.codecs:
            if (name := codec.column.name) in self.cells:
                cells = [codec.shown(cell) for cell in self.cells[name][rows]]
                if codec.bare:
                    return cells
                for row, cell in zip(shown, cells, strict=True):
                    row[name] = cell
        return shown

    def example_ids(self, rows: Ints) -> list[str]:
        """These rows' ids: the ones they came with, or else hashes that survive retraining."""
        some = self.take(rows)
        given = [""] * len(some) if some.ids is None else some.ids.tolist()
        if classes := self.target_schema.classes:
            labels = np.array([json.dumps(str(each)) for each in classes], object)[some.labels]
        else:
            labels = np.array(list(map(repr, some.labels.tolist())), object)
        # Bundles store these hashes, of `json.dumps([row, label, *unseen], sort_keys=True)`.
        rows_json = _rows_json(self.schema, some.values)
        texts = [f"{row}, {label}" for row, label in zip(rows_json, labels, strict=True)]
        for slot in self.schema.category_slots:
            codes = some.values[:, slot]
            for row in np.flatnonzero(codes < 0):  # `Schema.rows` cannot write an unseen category
                texts[row] += f", {json.dumps(codes[row])}"
        ids = [hashlib.sha256(f"[{text}]".encode()).hexdigest()[:24] for text in texts]
        if some.references is not None:
            ids = list(map(id_about, some.references.tolist(), ids))
        return [known or made for known, made in zip(given, ids, strict=True)]


def _rows_json(schema: Schema, values: Floats) -> Iterable[str]:
    """Each row as JSON. A table's is put together from its columns' distinct cells, for speed."""
    if schema.encoded or schema.pictures:
        rows = values[:, schema.identity].tolist() if schema.encoded else schema.rows(values)
        return map(json.dumps, rows)
    columns = {}
    for codec, some in schema.by_column(values):
        distinct, positions = np.unique(some, return_inverse=True)
        key = json.dumps(codec.column.name)
        lines = json.dumps(codec.write_column(distinct), separators=("\n", ": "))[1:-1]
        cells = [f"{key}: {line}" for line in lines.split("\n")]
        columns[codec.column.name] = np.array(cells, object)[positions].tolist()
    in_order = zip(*(columns[name] for name in sorted(columns)), strict=True)
    return ("{" + ", ".join(row) + "}" for row in in_order)
