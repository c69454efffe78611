"""From what a user asked to have drawn to a figure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import read_known, read_values
from softwood.errors import DataError, SettingError, UnsupportedError, choices, quoted
from softwood.explain.forest import ForestExplanation
from softwood.forest.model import ForestModel
from softwood.labels import Label
from softwood.model import Model
from softwood_training.forest import pruning
from softwood_training.plots import Picture, boundary, forest
from softwood_training.plots.style import styled, surface
from softwood_training.running.progress import Progress


@dataclass(frozen=True)
class FileRows:
    """The rows of a command's file, read only as far as the picture needs."""

    path: Path
    options: FileOptions
    note: Note
    row: int
    """Counts from 1."""

    def chosen(self, model: Model) -> Floats:
        before = 0
        for _, values in read_values(self.path, model.schema, self.options, self.note):
            if self.row <= before + len(values):
                return np.asarray(values[self.row - 1 - before])
            before += len(values)
        raise SettingError(f"--row is {self.row:,}, but {self.path} has {before:,} rows")

    def labelled(self, model: Model) -> Dataset:
        return read_known(self.path, model.schema, model.target_schema, self.options, self.note)


@dataclass(frozen=True)
class _GivenRows:
    rows: Any
    labels: Any

    def chosen(self, model: Model) -> Floats:
        if len(values := model.schema.parse_and_warn(self.rows)) != 1:
            raise DataError(f"this picture is of one row, as in rows[:1], not of {len(values):,}")
        return np.asarray(values[0])

    def labelled(self, model: Model) -> Dataset:
        values, labels = model.schema.parse(self.rows), np.asarray(self.labels).tolist()
        if not isinstance(labels, list) or len(labels) != len(values):
            raise DataError(f"this picture needs a label for each of the {len(values):,} rows")
        if model.classes:
            codes = np.array(list(map(model.target_schema.index, labels)))
            return Dataset(model.schema, model.target_schema, values, codes)
        return Dataset(
            model.schema, model.target_schema, values, model.target_schema.numbers(labels)
        )


@dataclass(frozen=True)
class Request:
    model: Model
    picture: Picture
    data: FileRows | _GivenRows | None
    target: Label | None
    tree: int | None

    def values(self) -> Floats:
        """The chosen row, (width,)."""
        return self._required().chosen(self.model)

    def labelled(self) -> Dataset:
        return self._required().labelled(self.model)

    def labelled_if_given(self) -> Dataset | None:
        return None if self.data is None else self.labelled()

    def _required(self) -> FileRows | _GivenRows:
        if self.data is None:
            raise SettingError(f"the picture '{self.picture}' needs rows of data")
        return self.data


def plot(
    model: Any,
    picture: Picture,
    rows: Any = None,
    labels: Any = None,
    *,
    target: Label | None = None,
    tree: int | None = None,
) -> Figure:
    """One of the pictures of `softwood plot`, of a model or a fitted estimator.

    For a picture of one row, `rows` holds just that row. The others take `labels` with theirs.
    """
    if picture not in (pictures := get_args(Picture)):
        raise SettingError(f"there is no picture {quoted(picture)}; {choices(picture, pictures)}")
    data = None if rows is None else _GivenRows(rows, labels)
    model = model if isinstance(model, Model) else model.model_
    with styled():
        figure = _drawn(Request(model, picture, data, target, tree))
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    return figure


def draw(request: Request, out: Path) -> None:
    with styled():
        figure = _drawn(request)
        try:
            figure.savefig(out)
        except OSError as error:
            raise SettingError(f"cannot write {out}: {error.strerror}") from None


def _drawn(request: Request) -> Figure:
    if request.picture == "surface":
        return surface(request.model, request.labelled_if_given(), request.target)
    if isinstance(request.model, ForestModel):
        return _of_forest(request, request.model)
    return _of_boundary_model(request)


def _of_forest(request: Request, model: ForestModel) -> Figure:
    match request.picture:
        case "path" | "waterfall" | "pixels":
            row = request.values()
            explanation = cast(
                ForestExplanation, model.explain_values(row[None], request.target, 0)[0]
            )
            if request.picture == "path":
                return forest.path(model, explanation)
            plot = forest.pixel_map if request.picture == "pixels" else forest.waterfall
            return plot(model, explanation, row)
        case "tree" if model.summary and request.tree is None:
            return forest.tree(model, request.values() if request.data else None)
        case "tree":
            return forest.routed_tree(model, request.values(), request.target, request.tree)
        case "importance":
            return forest.importance(model)
        case "wavelets":
            if (data := request.labelled_if_given()) is None:
                return forest.approximation(model, None)
            sizes = pruning.sizes(model.bundle, list(pruning.FRACTIONS), None, data, Progress())
            return forest.approximation(model, sizes)
    raise UnsupportedError(f"the picture '{request.picture}' is of a boundary model, not a forest")


def _of_boundary_model(request: Request) -> Figure:
    model = request.model
    match request.picture:
        case "tree":
            row = request.values() if request.data else None
            return boundary.tree(model, row, request.tree or 0)
        case "path":
            return boundary.path(model, request.values())
        case "embedding":
            return boundary.embedding(model, request.labelled_if_given())
        case "learning":
            return boundary.learning(model, request.labelled())
    raise UnsupportedError(f"the picture '{request.picture}' is of a forest, not a boundary model")
