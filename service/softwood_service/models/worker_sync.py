"""What the workers of one server tell each other, through files in a folder that they share.

`orders` is an append-only file of JSON lines, `[name, wanted]`: load or unload a model. Each
worker's `PID.done` holds how many bytes of it that worker has carried out.
"""

import os
from pathlib import Path

import orjson

from softwood_service.telemetry import metrics


class WorkerSync:
    def __init__(self, folder: Path, workers: int) -> None:
        self._folder = folder
        self._workers = workers
        self._orders = os.open(folder / "orders", os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._read = 0
        self._reported: int | None = None

    def order(self, name: str, wanted: bool) -> int:
        """Tell every worker to load or unload a model. Returns a mark for `all_reached`."""
        os.write(self._orders, orjson.dumps([name, wanted], option=orjson.OPT_APPEND_NEWLINE))
        return os.fstat(self._orders).st_size

    def new_orders(self) -> list[tuple[str, bool]]:
        text = os.pread(self._orders, os.fstat(self._orders).st_size - self._read, self._read)
        self._read += len(text)
        return [tuple(orjson.loads(line)) for line in text.splitlines()]

    def report(self) -> None:
        """Say that this worker has looked through the models and obeyed the orders read so far."""
        if self._reported != self._read:
            (self._folder / f"{os.getpid()}.done").write_text(str(self._read))
            self._reported = self._read

    def all_reached(self, mark: int) -> bool:
        # A file that is being rewritten reads as empty, which counts as not yet.
        marks = [int(path.read_text() or -1) for path in self._folder.glob("*.done")]
        return sum(reached >= mark for reached in marks) >= self._workers

    def forget_dead_workers(self) -> None:
        """Drop the gauges of workers that were killed and replaced."""
        if self._workers == 1:
            return
        for path in self._folder.glob("gauge_livesum_*.db"):
            pid = int(path.stem.rpartition("_")[2])
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                metrics.forget_worker(pid)

    bury_dead = forget_dead_workers

    def close(self) -> None:
        os.close(self._orders)


Crew = WorkerSync
