"""What the workers of one server tell each other, through a file that they all hold open.

The file has no name, so cleaning the temporary folder cannot take it away. Workers only append to
it, a line of JSON at a time: `["order", name, wanted]` to load or unload a model, and
`["done", pid, mark]` when they have carried out the orders in its first `mark` bytes.
"""

import fcntl
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import Any

import orjson


class SharedFile:
    """An open file that a worker inherits when this is sent to it.

    On Linux it is in memory, so that a full disk cannot stop writes to it.
    """

    def __init__(self, inherited: Any = None) -> None:
        if inherited:
            self.descriptor: int = inherited.detach()
        elif hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("softwood")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (DupFd(self.descriptor),)


class WorkerSync:
    def __init__(self, shared: SharedFile, workers: int) -> None:
        self._file = shared.descriptor
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        self._workers = workers
        self._read = 0
        self._unreported = True

    def order(self, name: str, wanted: bool) -> int:
        """Tell every worker to load or unload a model. Returns a mark for `all_reached`."""
        before = os.fstat(self._file).st_size
        line = self._append("order", name, wanted)
        return before + self._text(before).index(line) + len(line)

    def new_orders(self) -> list[tuple[str, bool]]:
        self._read += len(text := self._text(self._read))
        orders = _entries(text, "order")
        self._unreported |= bool(orders)
        return orders

    def report(self) -> None:
        """Say that this worker has looked through the models and obeyed the orders read so far."""
        if self._unreported:
            self._append("done", os.getpid(), self._read)
            self._unreported = False

    def all_reached(self, mark: int) -> bool:
        reports = _entries(self._text(mark), "done")
        return len({pid for pid, reached in reports if reached >= mark}) >= self._workers

    def _append(self, *entry: object) -> bytes:
        os.write(self._file, line := orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
        return line

    def _text(self, start: int) -> bytes:
        text = os.pread(self._file, os.fstat(self._file).st_size - start, start)
        return text[: text.rfind(b"\n") + 1]  # The last line may be half written.


def _entries(text: bytes, kind: str) -> list[tuple[Any, Any]]:
    return [(a, b) for each, a, b in map(orjson.loads, text.splitlines()) if each == kind]
