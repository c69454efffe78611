"""One loaded version of a model, warm and ready to answer.

What lies in the models folder. Paths come only from listing it, never from a request.
"""

import asyncio
import math
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np

import softwood
from softwood.answers import Answers
from softwood.arrays import kernels_edition
from softwood.errors import UnsupportedError
from softwood.machine_code import cache_folder
from softwood.model import Model
from softwood.versions import MANIFEST, STAGED, versions
from softwood_service.batching import Batcher, Pipeline
from softwood_service.executors import Work
from softwood_service.rows import Parser
from softwood_service.serialization import to_json
from softwood_service.settings import Settings
from softwood_service.teaching.replay import Taught, warm
from softwood_service.teaching.replica import Teaching
from softwood_service.telemetry.logs import log

Fingerprint = frozenset[tuple[str, int, int]]


def list_models(root: Path) -> dict[str, dict[int, Path]]:
    """Each model's versions, by name. A folder that is itself one model is served as that model."""
    folders = [path for path in sorted(root.iterdir()) if not path.name.startswith(".")]
    if _is_model(root):
        # A version that was trained into the folder by mistake must not hide the models there.
        folders = [root, *filter(_is_model, folders)]
    listed = {folder.name: _versions(folder) for folder in folders if folder.name.isprintable()}
    root.stat()  # Had it vanished meanwhile, every model would look removed.
    return {name: paths for name, paths in listed.items() if paths}


def _is_model(folder: Path) -> bool:
    return any(os.path.lexists(path / MANIFEST) for path in _versions(folder).values())


def _versions(folder: Path) -> dict[int, Path]:
    try:
        # JSON has no larger whole numbers.
        return {number: folder / str(number) for number in versions(folder) if number < 1 << 63}
    except (PermissionError, FileNotFoundError):  # Such as lost+found, or one removed just now.
        return {}


def fingerprint(version: Path) -> Fingerprint:
    """Changes whenever a file of this version does, as while it is being copied into place.

    Promoting a version changes none of its bundle, and so does not load it again.
    """
    try:
        stats = {path.name: path.stat() for path in version.iterdir() if path.name != STAGED}
    except OSError:
        return frozenset()
    # The status time also moves on a chmod, and on a copy that preserves modification times.
    return frozenset((name, stat.st_size, stat.st_ctime_ns) for name, stat in stats.items())


class Served:
    """`model` is as the bundle has it; `current` gives it with all that it has been taught."""

    def __init__(
        self,
        name: str,
        version: int,
        path: Path,
        settings: Settings,
        teaching: Teaching,
        work: Work,
        pipeline: Pipeline,
    ) -> None:
        self.name = name
        self.version = version
        self.model = softwood.load(path, threads=1)
        self.model.name = name
        self.fingerprint: Fingerprint = frozenset()
        self.asked_at = -math.inf  # When a request last named this version.
        self.typical = _warm_up(self.model)
        """The answer for one row, which shows what kinds of output the model has."""
        self._label_sizes: tuple[object, list[int]] = None, []
        self.replica = replica = teaching.replica(name, self.model)
        self._turn: object = None
        self._looked = False
        self.parser = Parser(self.model.schema, settings, work)
        lanes = settings.threads_per_worker
        stage = self.model.staged if self.model.kind == "forest" else None
        # Not through `self`: a cycle would keep a swapped-out model in memory for a long while.
        self.batcher = Batcher(name, lambda: replica.taught, work, pipeline, lanes, stage)

    @property
    def latest(self) -> Taught:
        """What this process knows already, without asking the store."""
        return self.replica.taught

    async def current(self, min_revision: int = 0) -> Taught:
        """With every lesson that was acknowledged before the request arrived.

        That takes a look at the store. Requests that run in the same turn of the event loop had
        all arrived before the first of them looked, so one look serves them all.
        """
        if self._looked and not min_revision:
            return self.replica.taught
        self._turn = turn = object()
        asyncio.get_running_loop().call_soon(self._end_turn)
        taught = await self.replica.current(min_revision)
        self._looked = self._turn is turn  # Not if it had to wait.
        return taught

    def _end_turn(self) -> None:
        self._turn, self._looked = None, False

    def label_sizes(self, model: Model) -> list[int]:
        """The bytes that each class of this version takes as JSON, largest first."""
        if self._label_sizes[0] is not (classes := model.classes):
            self._label_sizes = classes, sorted(map(len, map(to_json, classes)), reverse=True)
        return self._label_sizes[1]

    def close(self) -> None:
        self.replica.close()


def _warm_up(model: Model) -> Answers:
    """The first calls load compiled code, which no request should have to wait for."""
    typical = model.schema.typical()[None]
    try:
        answers = model.answer(typical)
    except UnsupportedError:  # It has yet to be taught anything.
        chosen = np.zeros(1, np.int64) if model.task == "classification" else None
        return Answers(np.zeros((1, 0), np.float32), chosen=chosen)
    if model.kind != "forest":
        compile_once(model)
    return answers


def compile_once(model: Model) -> None:
    """Fill numba's cache for explanations and lessons, unless an earlier process has.

    Loading them from it takes a second and doubles the memory, so that waits until they are needed.
    """
    mark = cache_folder() / f"compiled-{model.task}-{version('numba')}{kernels_edition()}"
    if not os.path.exists(mark):  # noqa: PTH110  # Path.exists raises if a folder is forbidden
        log("info", "compiling, which takes up to a minute", model=model.name)
        model.explain_values(model.schema.typical()[None], None, 1)
        warm(model)
        with suppress(OSError):
            mark.touch()
