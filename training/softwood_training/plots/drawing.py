"""From a request to a file."""

import warnings
from pathlib import Path
from typing import cast

from matplotlib.figure import Figure

from softwood.errors import SettingError, UnsupportedError
from softwood.forest.explanations import ForestExplanation
from softwood.forest.model import ForestModel
from softwood_training.boundary.plots import space, trees
from softwood_training.forest.pruning import gates as pruning
from softwood_training.plots import attributions, summary
from softwood_training.plots.approximation import approximation
from softwood_training.plots.request import Request
from softwood_training.plots.routing import routed_tree
from softwood_training.plots.style import styled
from softwood_training.plots.surface import surface
from softwood_training.progress import Progress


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
                return summary.path(model, explanation)
            plot = attributions.pixel_map if request.picture == "pixels" else attributions.waterfall
            return plot(model, explanation, row)
        case "tree" if model.summary and request.tree is None:
            return summary.tree(model, request.values() if request.data else None)
        case "tree":
            return routed_tree(model, request.values(), request.target, request.tree)
        case "importance":
            return attributions.importance(model)
        case "wavelets":
            if (data := request.labelled_if_given()) is None:
                return approximation(model, None)
            fractions = list(pruning.FRACTIONS)
            return approximation(
                model, pruning.sizes(model.bundle, fractions, None, data, Progress())
            )
    raise UnsupportedError(f"the picture '{request.picture}' is of a boundary model, not a forest")


def _of_boundary_model(request: Request) -> Figure:
    model = request.model
    match request.picture:
        case "tree":
            return trees.tree(model, request.values() if request.data else None, request.tree or 0)
        case "path":
            return trees.path(model, request.values())
        case "embedding":
            return space.embedding(model, request.labelled_if_given())
        case "learning":
            return space.learning(model, request.labelled())
    raise UnsupportedError(f"the picture '{request.picture}' is of a forest, not a boundary model")
