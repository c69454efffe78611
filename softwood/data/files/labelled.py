"""A file's labelled rows as a dataset, by columns and classes that are already decided."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.columns import UNSEEN, Column
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.codecs.category import meaning
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import Note
from softwood.data.files.options import FileOptions
from softwood.data.files.table import Table
from softwood.errors import CellError, DataError, quoted
from softwood.labels import MAX_TARGET, TargetSchema, known_label
from softwood.schema import Schema


@dataclass
class SideColumns:
    """The columns that say how rows count and how they are split. An export may lack them."""

    weight: str | None = None
    group: str | None = None
    time: Column | None = None
    _groups: dict[object, int] = field(default_factory=dict)

    def groups(self, table: Table) -> Ints | None:
        """Numbers that hold across files. A row without a group is a group by itself."""
        if self.group is None:
            return None
        cells = [None] * len(table) if _lacks(table, self.group) else table.pick([self.group])[0]
        keys = (meaning(text) if text else object() for text in map(text_of, cells))
        known = self._groups
        return np.fromiter((known.setdefault(key, len(known)) for key in keys), np.int64)


class LabelledReader:
    """Reads the tables of one file. A label that is no class yet is appended to `target_schema`."""

    def __init__(
        self,
        schema: Schema,
        target_schema: TargetSchema,
        options: FileOptions,
        side: SideColumns | None = None,
    ) -> None:
        self.schema, self.target_schema = schema, target_schema
        self.inputs = Matcher(schema, options)
        kind = "category" if target_schema.task == "classification" else "number"
        categories = tuple(map(text_of, target_schema.classes))
        columns = [
            Column(name=name, type=kind, categories=categories) for name in target_schema.targets
        ]
        self._labels = Matcher(Schema(tuple(columns)), options)
        self._options, self._side = options, side or SideColumns()
        self._kept, self._weighed = 0, False
        self._dropped: Counter[str] = Counter()
        weight = Column(name=self._side.weight or "", type="number")
        self._weights = Matcher(Schema((weight,)), options)
        self._times = self._side.time and Matcher(Schema((self._side.time,)), options)

    def parts(self, tables: Iterable[Table], note: Note) -> Iterator[tuple[Table, Dataset]]:
        """Each table, with its rows that have a target."""
        for table in self.inputs.in_slices(tables):
            part = self._part(table)
            self._kept += len(part)
            self._weighed |= part.weights is None or bool(part.weights.any())
            yield table, part
        if dropped := self.inputs.rows - self._kept:
            note(f"Dropped {dropped:,} {'row' if dropped == 1 else 'rows'} without a target.")
        for word, rows in self._dropped.items():
            note(
                f"In {rows:,} of them the target is {quoted(word)}, which was read as missing. "
                f"If it is a class, give --not-missing {quoted(word)}."
            )

    def require_rows(self) -> None:
        if not self._kept:
            raise DataError("it has no row with a target")
        if not self._weighed:
            raise DataError("every row's weight is 0")

    def labels(self, table: Table) -> Floats:
        """(rows, targets) values or class positions; NaN where a row has none."""
        start = self._labels.rows
        self._labels.mark = self._labels.mark or self.inputs.mark
        labels = self._labels.values(table)
        if self.target_schema.task == "regression":
            for row, at in np.argwhere(np.abs(labels) > MAX_TARGET)[:1].tolist():
                raise CellError(
                    start + row, self.target_schema.targets[at], "the target is beyond 1e30"
                )
            return labels
        [cells] = table.pick(self.target_schema.targets)
        for row in np.flatnonzero(np.isnan(labels[:, 0])):
            if (word := text_of(cells[row])) and word not in self._options.missing:
                if table.typed or table.exported or word in self._options.not_missing:
                    labels[row] = UNSEEN
                elif word.casefold() in MISSING_WORDS:
                    self._dropped[word] += 1
        positions = {label: at for at, label in enumerate(self.target_schema.classes)}
        for row in np.flatnonzero(labels <= UNSEEN):
            label = known_label(cells[row], self.target_schema.classes)
            labels[row] = positions.setdefault(label, len(positions))
        self.target_schema = replace(self.target_schema, classes=tuple(positions))
        return labels

    def _part(self, table: Table) -> Dataset:
        values, labels = self.inputs.values(table), self.labels(table)
        labelled = ~np.isnan(labels.sum(axis=1))
        if self.target_schema.task == "classification":
            labels = np.nan_to_num(labels[:, 0]).astype(np.int64)
        data = Dataset(
            self.schema,
            self.target_schema,
            values,
            labels,
            weights=self._read_weights(table, labelled),
            ids=verbatim(table, ID_COLUMN),
            groups=self._side.groups(table),
            times=self._read_times(table),
            cells=self._encoded_cells(table),
        )
        return data if labelled.all() else data.take(np.flatnonzero(labelled))

    def _read_weights(self, table: Table, labelled: Array) -> Floats | None:
        name = self._side.weight
        if not name or _lacks(table, name):
            return None  # taught examples have no weight, so each counts once
        start = self._weights.rows
        self._weights.mark = self._weights.mark or self.inputs.mark
        weights = self._weights.values(table)[:, 0]
        for row in np.flatnonzero(labelled & ~(weights >= 0))[:1].tolist():
            raise CellError(start + row, name, "a weight must be a number, 0 or more")
        return weights

    def _read_times(self, table: Table) -> Floats | None:
        if not self._times or _lacks(table, self._times.names[0]):
            return None
        return self._times.values(table)[:, 0]

    def _encoded_cells(self, table: Table) -> dict[str, Array]:
        names = [codec.column.name for codec in self.schema.codecs if codec.encoded]
        if names and self.schema.pictures:
            return {names[0]: np.fromiter(self.inputs.pictures(table), object, len(table))}
        return dict(zip(names, table.pick(names), strict=True))


def verbatim(table: Table, name: str) -> Array | None:
    """A column's text just as it was written, as ids need, if the table has the column."""
    if (at := table.find(name)) is None:
        return None
    texts = (cell if type(cell) is str else text_of(cell) for cell in table.columns[at])
    return np.fromiter(texts, object, len(table))


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One dataset, with the classes of the last part, which include those of the others."""
    if len(parts) == 1:
        return parts[0]

    def optional(name: str, default: object, kind: type) -> Any:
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
        groups=optional("groups", 0, int),
        times=optional("times", np.nan, float),
        cells={
            name: np.concatenate([part.cells[name].astype(object) for part in parts])
            for name in parts[-1].cells
        },
    )


def _lacks(table: Table, name: str) -> bool:
    return table.exported and table.find(name) is None
