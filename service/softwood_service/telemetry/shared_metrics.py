"""The folder through which several workers add up their metrics.

prometheus_client keeps each worker's values in files there. Cleaners of the temporary folder
remove old files, so each worker makes its own anew when they go. Its counts then start again
from 0, which Prometheus takes as a restart.
"""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, multiprocess, values

VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class SharedMetrics:
    """Make this before any metric, and only where `VARIABLE` is set."""

    def __init__(self) -> None:
        self._folder = Path(os.environ[VARIABLE])
        self._own: set[Path] = set()
        self._generation = 0
        self._name = f"{os.getpid()}-0"
        self._make_folder()
        # A value moves to a new file as soon as this name changes.
        values.ValueClass = values.MultiProcessValue(lambda: self._name)  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]

    def repair(self) -> None:
        """Replace this worker's files if any has gone, and drop the gauges of dead workers."""
        own = set(self._folder.glob(f"*_{self._name}.db"))
        if self._own - own or not self._folder.exists():
            self._make_folder()
            self._generation += 1
            self._name = f"{os.getpid()}-{self._generation}"
            for path in own:
                path.unlink(missing_ok=True)
            own = set()
        self._own = own
        for path in self._folder.glob("gauge_live*.db"):
            try:
                os.kill(int(path.stem.rpartition("_")[2].partition("-")[0]), 0)
            except (ProcessLookupError, PermissionError):
                path.unlink(missing_ok=True)

    def _make_folder(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{self._folder} now belongs to another user")


shared = SharedMetrics() if VARIABLE in os.environ else None
