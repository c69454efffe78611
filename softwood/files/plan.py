"""The second pass over training files: parsing them by the columns that the survey decided."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softwood.dataset import ID_COLUMN, Dataset
from softwood.errors import DataError
from softwood.files.formats.opening import Note, naming, read_tables
from softwood.files.inference.guessing import Guess
from softwood.files.inference.targets import check_target
from softwood.files.labelled import LabelledReader, SideColumns, joined
from softwood.files.options import FileOptions
from softwood.inputs.images import shape_of
from softwood.labels import Outcome
from softwood.schema import Schema

_NOTE_EVERY = 5.0  # seconds of embedding


@dataclass(frozen=True)
class Training:
    data: Dataset
    guesses: list[Guess]
    """How each column but the targets and the weight was read, in the file's order."""
    weight: str | None
    reading: dict[str, Any]
    """For `Bundle.reading`: the file options and the roles that were given."""


@dataclass(frozen=True)
class Plan:
    name: Path
    """Of all the files, for messages."""
    rows: int
    """In all the files, with or without a target."""
    schema: Schema
    outcome: Outcome
    side: SideColumns
    options: FileOptions
    expected: list[str]
    guesses: list[Guess]
    reading: dict[str, Any]
    from_files: bool
    """Whether pictures came as files, whose pixels go from 0 to 255."""
    required: Path | None
    """A file that must have labelled rows. An export, or a part of a folder, may have none."""

    def parts(self, paths: Sequence[Path], note: Note) -> Iterator[Dataset]:
        """The labelled rows of some of the files, block by block."""
        parts = self._parts(paths, note)
        return self._noted(parts, note) if self.schema.encoded else parts

    def read(self, paths: Sequence[Path], note: Note) -> Training:
        """With every row in memory."""
        return self.training(list(self.parts(paths, note)), note)

    def training(self, parts: Sequence[Dataset], note: Note) -> Training:
        with naming(self.name):
            data = _once_each(joined(parts), note)
            if not len(data):
                raise DataError("it has no row with a target")
            if data.weights is not None and not data.weights.any():
                raise DataError("every row's weight is 0")
            check_target(data)
            data = with_ranges(data, self.from_files)
        return Training(data, self.guesses, self.side.weight, self.reading)

    def _parts(self, paths: Sequence[Path], note: Note) -> Iterator[Dataset]:
        outcome = self.outcome
        for path in paths:
            with naming(path):
                reader = LabelledReader(self.schema, outcome, self.options, self.side)
                numeric = reader.inputs.numeric
                tables = read_tables(path, self.options, self.expected, lambda _: None, numeric)
                yield from (part for _, part in reader.parts(tables, note))
                if path == self.required:
                    reader.require_rows()
                outcome = reader.outcome

    def _noted(self, parts: Iterator[Dataset], note: Note) -> Iterator[Dataset]:
        note(f"Embedding {self.rows:,} rows.")
        done, noted = 0, time.monotonic()
        for part in parts:
            done += len(part)
            if time.monotonic() > noted + _NOTE_EVERY:
                note(f"Embedded {done:,} of {self.rows:,} rows.")
                noted = time.monotonic()
            yield part


def with_ranges(data: Dataset, from_files: bool = False) -> Dataset:
    """The dataset, with each column's range and typical value, or the pixels', in its schema."""
    if not (image := data.schema.image):
        columns = (codec.summarised(values) for codec, values in data.schema.by_column(data.values))
        return replace(data, schema=data.schema.with_columns(columns))
    # Taught pictures may hold any number, so the others say what black and white are.
    joins = data.ids is not None and 0 < np.count_nonzero(data.ids == "") < len(data)
    originals = data.values[data.ids == ""] if joins else data.values
    found = shape_of(originals.reshape(-1, *image.shape))
    found = image.model_copy(update={"background": found.background}) if from_files else found
    if data.ids is not None:
        span = found.high - found.low
        data = replace(data, values=data.values.clip(found.low - span, found.high + span))
    return replace(data, schema=Schema(image=found))


def _once_each(data: Dataset, note: Note) -> Dataset:
    """Two exports overlap, and an example that is in both must not count twice."""
    if data.ids is None:
        return data
    last = {name: row for row, name in enumerate(data.ids.tolist())}
    kept = np.union1d(np.flatnonzero(data.ids == ""), list(last.values())).astype(int)
    if len(kept) < len(data):
        note(f"Dropped {len(data) - len(kept):,} rows whose {ID_COLUMN} comes again later.")
    return data.take(kept)
