"""What a model of two numeric columns predicts everywhere in their plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from softwood.arrays import Floats
from softwood.dataset import Dataset
from softwood.errors import UnsupportedError
from softwood.labels import Label
from softwood.model import Model
from softwood_training.plots.style import canvas, short

_STEPS = 300
_MOST_POINTS = 2000


def surface(model: Model, data: Dataset | None, target: Label | None = None) -> Figure:
    figure, axes = canvas(6.8, 4.8, f"Predicted {short(target or model.outcome.targets[0])}")
    draw_surface(axes, model, data, target)
    if model.classes:
        colours = class_colours(len(model.classes))
        keys = [Patch(color=colour) for colour in colours[:20]]
        figure.legend(keys, map(short, model.classes[:20]), loc="outside right center")
    else:
        figure.colorbar(axes.images[0])
    return figure


def draw_surface(
    axes: Axes, model: Model, data: Dataset | None, target: Label | None = None
) -> None:
    """A class's colour is paler where it is less likely. The rows of `data` lie on top."""
    columns = model.schema.columns
    if len(columns) != 2 or any(column.type != "number" for column in columns):
        raise UnsupportedError("a decision surface needs a model of exactly two numeric columns")
    spans = np.array([(column.low or 0, column.high or 0) for column in columns], dtype=float)
    spans += np.maximum(np.diff(spans), 1e-9) * [-0.08, 0.08]
    grid = np.stack(np.meshgrid(*(np.linspace(a, b, _STEPS) for a, b in spans)), axis=-1)
    answers = model.answer(grid.reshape(-1, 2))
    place: dict[str, Any] = {"extent": spans.ravel(), "origin": "lower", "aspect": "auto"}
    dots: dict[str, Any] = {"s": 16, "edgecolors": "white", "linewidths": 0.5}
    data = data and data.take(slice(None, None, max(1, len(data) // _MOST_POINTS)))
    if answers.chosen is None:
        at = 0 if target is None else model.outcome.index(target)
        shown = axes.imshow(answers.outputs[:, at].reshape(_STEPS, _STEPS), **place)
        if data:
            dots |= {"c": data.labels[:, at], "norm": shown.norm}
            axes.scatter(data.values[:, 0], data.values[:, 1], **dots)
    else:
        colours = class_colours(max(len(model.classes), data.outcome.width if data else 0))
        sureness = answers.outputs.max(axis=1, keepdims=True) ** 2
        pixels = 1 - 0.42 * sureness * (1 - colours[answers.chosen])
        axes.imshow(pixels.reshape(_STEPS, _STEPS, 3), **place)
        if data:
            axes.scatter(data.values[:, 0], data.values[:, 1], c=colours[data.labels], **dots)
    axes.set(
        xlim=spans[0], ylim=spans[1], xlabel=short(columns[0].name), ylabel=short(columns[1].name)
    )


def class_colours(count: int) -> Floats:
    """(count, 3)."""
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return np.asarray(palette(np.arange(count) % palette.N))[:, :3]
