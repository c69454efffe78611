"""The training rows that memory does not hold, in a temporary file."""

import tempfile
import threading
import weakref
import zlib

import numpy as np

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.errors import DataError
from softwood.schema import Schema
from softwood_training.data.reading import Plan

SHARD_CELLS = 1 << 21
"""A shard has about this many, and one is in memory for each training loop."""


def records_of(data: Dataset) -> Floats:
    """(rows, slots + targets + 1): each row's values, labels and weight."""
    weights = np.ones(len(data)) if data.weights is None else data.weights
    return np.column_stack([data.values, data.labels, weights])


def dealt(records: Floats, parts: int, before: int) -> list[Floats]:
    """The records split round-robin, going on from where the `before` rows so far ended."""
    return [records[(part - before) % parts :: parts] for part in range(parts)]


class Shards:
    """Each shard gets its share of every block that is added, so it is a fair sample of all the
    rows, however the files were sorted.
    """

    def __init__(self, plan: Plan, expected: int, most: int) -> None:
        """For about `expected` rows, and no more than `most`."""
        self._target_schema, self._weighed = plan.target_schema, bool(plan.side.weight)
        self._width = plan.schema.width + len(plan.target_schema.targets) + 1
        count = max(1, -(-expected * self._width // SHARD_CELLS))
        self.sizes, self.checksum, self._room = [0] * count, 0, -(-most // count)
        # It has no name, so not even a kill leaves it behind.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def add(self, shuffled: Floats) -> None:
        for number, some in enumerate(dealt(shuffled, len(self.sizes), sum(self.sizes))):
            if self.sizes[number] + len(some) > self._room:
                raise DataError("the files have grown since training began to read them")
            self._seek(number, self.sizes[number])
            content = some.tobytes()
            try:
                written = self._file.write(content)
            except OSError:
                written = 0
            if written < len(content):
                folder = tempfile.gettempdir()
                raise DataError(f"{folder} has no room for the rows; set TMPDIR to a larger disk")
            self.sizes[number] += len(some)
            self.checksum = zlib.crc32(content, self.checksum)

    def load(self, number: int, schema: Schema) -> Dataset:
        records = np.empty((self.sizes[number], self._width))
        with self._lock:
            self._seek(number, 0)
            self._file.readinto(records.data)
        values, labels, weights = np.split(records, [schema.width, -1], axis=1)
        labels = labels[:, 0].astype(np.int64) if self._target_schema.classes else labels
        return Dataset(
            schema, self._target_schema, values, labels, weights[:, 0] if self._weighed else None
        )

    def _seek(self, number: int, row: int) -> None:
        self._file.seek((number * self._room + row) * self._width * 8)
