"""What a long run has done so far, kept on disk so that `--resume` can go on from there.

A run is a sequence of training loops, with choices between them that follow from their results.
A resumed run goes through the same sequence, and finds each loop finished or part done.

The file is `.checkpoint-HASH.pt` in the model's folder, named after its run so that no other run
overwrites it. It holds tensors and plain values only, and is read with `weights_only`.
"""

import copy
import hashlib
import json
import os
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from softwood.cli.options import flag
from softwood.data.dataset import Dataset
from softwood.errors import SettingError
from softwood_training.running.ranks import Ranks
from softwood_training.settings import Settings

State = dict[str, Any]
"""Tensors, numbers and text, in lists and dictionaries."""

_FORMAT = 3
"""Raise this when any loop's state changes. A checkpoint of another format is refused."""
_RELEASE = "the version of softwood"


class Checkpoints:
    """Keeps nothing. The estimators use this."""

    def begin(self, name: str) -> str:
        """Move on to the run's next loop, and give its key."""
        return name

    def saved(self, key: str) -> State:
        """What an earlier attempt kept of this loop."""
        return {}

    def due(self, key: str) -> bool:
        return False

    def keep(self, key: str, state: Callable[[], State]) -> None:
        """Remember a loop's state, and write the checkpoint if one is due. For any thread."""


class SavedCheckpoints(Checkpoints):
    """Writes nothing until the run has lasted `every` seconds."""

    def __init__(
        self,
        folder: Path,
        every: float,
        data: Sequence[Dataset | None],
        settings: Settings,
        ranks: Ranks,
        note: Callable[[str], None],
    ) -> None:
        self._folder, self._every, self._note = folder, every, note
        self._data, self._settings, self._ranks = data, settings, ranks
        self._loops: dict[str, State] = {}
        self._written, self._lock = time.monotonic(), threading.Lock()
        self._kept: dict[str, float] = {}  # when each loop's state was last written

    def open(self, resume: bool) -> None:
        """Take up this run's checkpoint, or else tell the user of those that are there."""
        found = sorted(self._folder.glob(".checkpoint-*.pt"), key=lambda file: file.stat().st_mtime)
        if not resume:
            for file in found:
                self._note(f"Starting afresh. An unfinished run left {file}, for --resume.")
        elif not found:
            self._note(f"There is no checkpoint in {self._folder}: starting from the beginning.")
        else:
            file = self._file if self._file in found else found[-1]
            content = _read(file)
            if differing := self._differences(content["run"]):
                raise SettingError(
                    f"{file} is from a run that differs in {', '.join(differing)}: "
                    "repeat that run's command, or leave out --resume to start afresh"
                )
            self._loops = content["loops"]
            self._note(f"Resuming from {file}.")

    def begin(self, name: str) -> str:
        # On another processor a close choice can go the other way, so the number is not enough.
        key = f"{len(self._kept) + 1}: {name}"
        self._kept[key] = self._written
        return key

    def saved(self, key: str) -> State:
        return self._loops.get(key, {})

    def due(self, key: str) -> bool:
        return time.monotonic() - self._kept[key] >= self._every

    def keep(self, key: str, state: Callable[[], State]) -> None:
        copied = copy.deepcopy(state())  # the loop may go on while another thread writes
        with self._lock:
            self._loops[key] = copied
            if self.due(key):
                self._write()
                self._kept[key] = self._written

    def _write(self) -> None:
        draft = self._file.with_suffix(".draft")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # It holds embeddings of training rows, so only its owner may read it.
            with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
                torch.save({"run": self._run, "loops": self._loops}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
        except (OSError, RuntimeError) as error:  # torch reports a short write as the second
            self._note(f"Training goes on, but the checkpoint could not be written: {error}")
        self._written = time.monotonic()

    def remove(self) -> None:
        if any(self._folder.glob(".checkpoint-*")):  # or else the data need not be hashed
            self._file.unlink(missing_ok=True)
            self._file.with_suffix(".draft").unlink(missing_ok=True)

    def _differences(self, theirs: dict[str, Any]) -> list[str]:
        differing = [name for name, ours in self._run.items() if theirs.get(name) != ours]
        # Either of these makes the other differences meaningless.
        return [name for name in (_RELEASE, "--model") if name in differing][:1] or differing

    @cached_property
    def _run(self) -> dict[str, Any]:
        """All that decides the model, by the names that a user knows."""
        return {
            "--model": type(self._settings).__name__,
            **{flag(name): value for name, value in self._settings.recorded().items()},
            "its data": [*(each and _digest(each) for each in self._data), *self._ranks.checksums],
            "the number of ranks": self._ranks.count,
            _RELEASE: [version("softwood"), _FORMAT],
        }

    @cached_property
    def _file(self) -> Path:
        name = hashlib.sha256(json.dumps(self._run).encode()).hexdigest()[:12]
        return self._folder / f".checkpoint-{name}.pt"


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256(repr((data.schema, data.target_schema)).encode())
    for array in (data.values, data.labels, data.weights, data.groups, data.times):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _read(file: Path) -> State:
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError):
        content = None
    if not isinstance(content, dict) or set(content) != {"run", "loops"}:
        raise SettingError(f"{file} is damaged or cannot be read: delete it to start afresh")
    return content
