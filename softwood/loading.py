"""Loading a bundle as the model of its kind."""

import copy
import os
from pathlib import Path

import numpy as np

from softwood.bundle import Bundle
from softwood.errors import SettingError
from softwood.lessons.state import Teach
from softwood.model import Model
from softwood.runtime import available_threads
from softwood.versions import open_version


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Load `NAME/VERSION`, or the version of `NAME` that serves: its newest that is not staged.

    `threads` is how many one call may use; by default, all that the process is allowed.
    """
    return open_version(Path(path), lambda folder: _load_version(folder, threads))


def loads(archive: bytes, threads: int | None = None) -> Model:
    """Load a model from a ZIP archive of one version's files, which is what a pickle holds."""
    return open_bundle(Bundle.from_bytes(archive), threads)


loads.__module__ = "softwood"  # Pickles hold this name, and so outlive any move of this module.


def _load_version(folder: Path, threads: int | None) -> Model:
    model = open_bundle(Bundle.read(folder), threads)
    folder = folder.absolute()
    numbered = folder.name.isdecimal()
    model.name = folder.parent.name if numbered else folder.name
    model.version = int(folder.name) if numbered else None
    return model


def open_bundle(bundle: Bundle, threads: int | None = None) -> Model:
    if threads is not None and threads < 1:
        raise SettingError(f"threads must be 1 or more, not {threads}")
    threads = threads or available_threads()
    if bundle.kind == "forest":
        from softwood.forest.model import ForestModel

        return ForestModel(bundle, threads)
    from softwood.boundary.model import BoundaryModel

    return BoundaryModel(bundle, threads)


def warm_up(model: Model) -> None:
    """Have numba compile, or load from its cache, what answers, explanations and lessons need.

    That takes seconds the first time, which no request should wait for. The model is not changed.
    """
    values = model.schema.typical()[None]
    if model.teachable:
        numbers = [0.0] * len(model.target_schema.targets)
        label = (*model.classes, "any")[0] if model.task == "classification" else numbers
        lesson = Teach([""], np.zeros(1, np.int64), model.records(values), [label])
        # One remembered row reaches every kernel. An index of them all would cost time and memory.
        model = copy.copy(model)
        model.state = model.state.without(model.state.memory.ids[1:])
        model = model.apply(lesson)
        model.predicted(lesson.records)
        model.lesson_warnings(lesson, values)
    model.explain_values(values, None, 1)
