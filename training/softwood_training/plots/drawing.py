"""From what a user asked to have drawn to a file."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import read_known, read_values
from softwood.errors import SettingError, UnsupportedError
from softwood.explain.forest import ForestExplanation
from softwood.forest.model import ForestModel
from softwood.model import Model
from softwood_training.forest import pruning
from softwood_training.plots import Picture, boundary, forest
from softwood_training.plots.style import styled, surface
from softwood_training.running.progress import Progress


@dataclass(frozen=True)
class Request:
    picture: Picture
    model: Model
    data: Path | None
    options: FileOptions
    note: Note
    row: int
    """Counts from 1."""
    target: str | None
    tree: int | None

    def values(self) -> Floats:
        """The chosen row, (width,)."""
        before = 0
        for _, values in read_values(self._file(), self.model.schema, self.options, self.note):
            if self.row <= before + len(values):
                return values[self.row - 1 - before]  # type: ignore[no-any-return]
            before += len(values)
        raise SettingError(f"--row is {self.row:,}, but {self.data} has {before:,} rows")

    def labelled(self) -> Dataset:
        model = self.model
        return read_known(self._file(), model.schema, model.target_schema, self.options, self.note)

    def labelled_if_given(self) -> Dataset | None:
        return None if self.data is None else self.labelled()

    def _file(self) -> Path:
        if self.data is None:
            raise SettingError(f"this picture needs rows: softwood plot MODEL {self.picture} DATA")
        return self.data


def draw(request: Request, out: Path) -> None:
    model = request.model
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it shows as a box, plainly enough
        if request.picture == "surface":
            figure = surface(model, request.labelled_if_given(), request.target)
        elif isinstance(model, ForestModel):
            figure = _of_forest(request, model)
        else:
            figure = _of_boundary_model(request)
        try:
            figure.savefig(out)
        except OSError as error:
            raise SettingError(f"cannot write {out}: {error.strerror}") from None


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
