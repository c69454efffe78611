"""Pictures of models and of their explanations. Each function returns a matplotlib Figure."""

from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, UnsupportedError, choices, quoted
from softwood.explain.forest import ForestExplanation
from softwood.forest.model import ForestModel
from softwood.labels import Label
from softwood.model import Model
from softwood_training import PICTURES
from softwood_training.plots import boundary, forest
from softwood_training.plots.style import styled, surface


def plot(
    model: Any,
    picture: str,
    rows: Any = None,
    labels: Any = None,
    *,
    target: Label | None = None,
    tree: int | None = None,
) -> Figure:
    """One of the pictures of `softwood plot`, of a model or a fitted estimator.

    For a picture of one row, `rows` holds just that row. The others take `labels` with theirs.
    """
    if picture not in PICTURES:
        raise SettingError(f"there is no picture {quoted(picture)}; {choices(picture, PICTURES)}")
    model = model if isinstance(model, Model) else model.model_
    data: Floats | Dataset | None = None
    if rows is not None and (takes := PICTURES[picture]):
        data = _one_row(model, rows) if takes == "row" else _labelled(model, rows, labels)
    with styled():
        figure = drawn(model, picture, data, target, tree)
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    return figure


def drawn(model: Model, picture: str, data: Any, target: Label | None, tree: int | None) -> Figure:
    """`data` is what `PICTURES` says that this one takes, or None. Call it inside `styled`."""

    def given() -> Any:
        if data is None:
            raise SettingError(f"the picture '{picture}' needs rows of data")
        return data

    match model, picture:
        case _, "surface":
            return surface(model, data, target)
        case ForestModel() as trees, "path" | "waterfall" | "pixels":
            [explanation] = trees.explain_values(given()[None], target, 0)
            draw = {"path": forest.path, "waterfall": forest.waterfall, "pixels": forest.pixel_map}
            return draw[picture](trees, cast(ForestExplanation, explanation), data)
        case ForestModel() as trees, "tree" if trees.summary and tree is None:
            return forest.tree(trees, data)
        case ForestModel() as trees, "tree":
            return forest.routed_tree(trees, given(), target, tree)
        case ForestModel() as trees, "importance":
            return forest.importance(trees)
        case ForestModel() as trees, "wavelets":
            return forest.approximation(trees, data)
        case _, "tree":
            return boundary.tree(model, data, tree or 0)
        case _, "path":
            return boundary.path(model, given())
        case _, "embedding":
            return boundary.embedding(model, data)
        case _, "learning":
            return boundary.learning(model, given())
    raise UnsupportedError(f"the picture '{picture}' is of a forest, not a boundary model")


def _one_row(model: Model, rows: Any) -> Floats:
    if len(values := model.schema.parse_and_warn(rows)) != 1:
        raise DataError(f"this picture is of one row, as in rows[:1], not of {len(values):,}")
    return np.asarray(values[0])


def _labelled(model: Model, rows: Any, labels: Any) -> Dataset:
    values, known = model.schema.parse(rows), model.target_schema
    labels = np.asarray(labels).tolist()
    if not isinstance(labels, list) or len(labels) != len(values):
        raise DataError(f"this picture needs a label for each of the {len(values):,} rows")
    coded = np.array(list(map(known.index, labels))) if known.classes else known.numbers(labels)
    return Dataset(model.schema, known, values, coded)
