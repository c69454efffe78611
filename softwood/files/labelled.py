"""A file's labelled rows as a dataset, by columns and classes that are already decided."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import UNSEEN, Column
from softwood.dataset import ID_COLUMN, Dataset
from softwood.errors import CellError, DataError
from softwood.files.formats.opening import Note
from softwood.files.matching import Matcher, pick
from softwood.files.options import FileOptions
from softwood.files.table import Table
from softwood.inputs.cells import text_of
from softwood.labels import MAX_TARGET, Outcome, known_label
from softwood.schema import Schema


class LabelledReader:
    """Reads the tables of one file. A label that is no class yet is appended to `outcome`."""

    def __init__(
        self, schema: Schema, outcome: Outcome, options: FileOptions, weight: str | None = None
    ) -> None:
        self.schema, self.outcome = schema, outcome
        self.inputs = Matcher(schema, options)
        kind = "category" if outcome.task == "classification" else "number"
        categories = tuple(map(text_of, outcome.classes))
        columns = [Column(name=name, type=kind, categories=categories) for name in outcome.targets]
        self._labels = Matcher(Schema(tuple(columns)), options)
        self._kept, self._weighed = 0, False
        self._weight = weight
        self._weights = Matcher(Schema((Column(name=weight or "", type="number"),)), options)

    def parts(self, tables: Iterable[Table], note: Note) -> Iterator[tuple[Table, Dataset]]:
        """Each table, with its rows that have a target."""
        for table in tables:
            part = self._part(table)
            self._kept += len(part)
            self._weighed |= part.weights is None or bool(part.weights.any())
            yield table, part
        if dropped := self.inputs.rows - self._kept:
            note(f"Dropped {dropped:,} {'row' if dropped == 1 else 'rows'} without a target.")

    def require_rows(self) -> None:
        if not self._kept:
            raise DataError("it has no row with a target")
        if not self._weighed:
            raise DataError("every row's weight is 0")

    def labels(self, table: Table) -> Floats:
        """(rows, targets) values or class positions; NaN where a row has none."""
        start = self._labels.rows
        cells = pick(table, self.outcome.targets)
        self._labels.mark = self._labels.mark or self.inputs.mark
        names = [*self.outcome.targets, *([ID_COLUMN] if ID_COLUMN in table.names else [])]
        labels = self._labels.values(Table(names, pick(table, names)))
        if self.outcome.task == "regression":
            for row, at in np.argwhere(np.abs(labels) > MAX_TARGET)[:1].tolist():
                raise CellError(start + row, self.outcome.targets[at], "the target is beyond 1e30")
            return labels
        positions = {label: at for at, label in enumerate(self.outcome.classes)}
        for row in np.flatnonzero(labels == UNSEEN):
            label = known_label(cells[0][row], self.outcome.classes)
            labels[row] = positions.setdefault(label, len(positions))
        self.outcome = replace(self.outcome, classes=tuple(positions))
        return labels

    def _part(self, table: Table) -> Dataset:
        values, labels = self.inputs.values(table), self.labels(table)
        labelled = ~np.isnan(labels.sum(axis=1))
        if self.outcome.task == "classification":
            labels = np.nan_to_num(labels[:, 0]).astype(np.int64)
        ids = texts_of(table, ID_COLUMN)
        weights = self._read_weights(table, labelled)
        data = Dataset(self.schema, self.outcome, values, labels, weights, ids)
        return data if labelled.all() else data.take(np.flatnonzero(labelled))

    def _read_weights(self, table: Table, labelled: Array) -> Floats | None:
        # Taught examples have no weight, so each counts once.
        if not self._weight or (table.find(self._weight) is None and ID_COLUMN in table.names):
            return None
        start = self._weights.rows
        weights = self._weights.values(table)[:, 0]
        for row in np.flatnonzero(labelled & ~(weights >= 0))[:1].tolist():
            raise CellError(start + row, self._weight, "a weight must be a number, 0 or more")
        return weights


def texts_of(table: Table, name: str) -> Array | None:
    """A column as text, if the table has it."""
    if (at := table.find(name)) is None:
        return None
    return np.fromiter(map(text_of, table.columns[at]), object, len(table))


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One dataset, with the classes of the last part, which include those of the others."""
    if len(parts) == 1:
        return parts[0]

    def optional(name: str, default: object, kind: type) -> Array | None:
        arrays = [getattr(part, name) for part in parts]
        if all(array is None for array in arrays):
            return None
        return np.concatenate(
            [
                np.full(len(part), default, kind) if array is None else array
                for part, array in zip(parts, arrays, strict=True)
            ]
        )

    return replace(
        parts[-1],
        values=np.concatenate([part.values for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        weights=optional("weights", 1.0, float),
        ids=optional("ids", "", object),
    )
