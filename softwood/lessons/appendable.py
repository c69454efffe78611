"""An array that successive revisions of a model share, each seeing its own beginning."""

import threading

import numpy as np

from softwood.arrays import Array


class Appendable:
    """Never changes, as far as its readers can tell. Appending costs only what is appended."""

    def __init__(self, room: Array, size: int | None = None) -> None:
        self._room = room
        self.array = room[:size]
        # Taken for good by the first successor, which alone may grow into the spare end.
        self._end = threading.Lock()

    def __len__(self) -> int:
        return len(self.array)

    def appended(self, rows: Array) -> "Appendable":
        room, size = self._room, len(self) + len(rows)
        if size > len(room) or not self._end.acquire(blocking=False):
            room = np.empty((size + len(self), *room.shape[1:]), room.dtype)
            room[: len(self)] = self.array
        room[len(self) : size] = rows
        return Appendable(room, size)
