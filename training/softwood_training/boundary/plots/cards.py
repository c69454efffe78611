"""One example as it appears in a picture: its image in a frame, or its row in a box."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from softwood.boundary.model import BoundaryModel
from softwood.columns import ImageShape
from softwood.errors import UnsupportedError
from softwood.lessons.text import label_text
from softwood.model import Model
from softwood_training.plots.style import MUTED, short
from softwood_training.plots.surface import class_colours


def boundary(model: Model) -> BoundaryModel:
    if not isinstance(model, BoundaryModel):
        raise UnsupportedError("this plot is for a boundary model, and that is a forest")
    if not model.nodes:
        raise UnsupportedError("this model has no examples to draw")
    return model


def colour_of(model: Model, label: Any) -> Any:
    if label not in model.classes:  # a number, or a retired class
        return MUTED
    return class_colours(len(model.classes))[model.classes.index(label)]


def caption(label: Any, most: int = 24) -> str:
    return short(label_text(label), most)


def cells(example: Any, count: int) -> list[str]:
    """A table row's first cells, or the example's id where the bundle holds no rows."""
    row = example.get("row")
    if not isinstance(row, dict):
        return [f"example {short(example['id'], 24)}"]
    shown = [f"{short(name, 20)} {short(cell, 14)}" for name, cell in list(row.items())[:count]]
    return shown + [f"and {len(row) - count} more"] * (len(row) > count)


def draw_image(
    axes: Axes, shape: ImageShape, row: Any, x: float, y: float, colour: Any, line: float = 1.5
) -> None:
    """A framed picture, 1 wide and 1 high, around (x, y). Without a row the frame stays empty."""
    frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fc="white", ec=colour, lw=line, zorder=4)
    axes.add_patch(frame)
    if row is None:
        return
    frame.set_fill(False)
    pixels = ((np.array(row) - shape.low) / (shape.high - shape.low)).clip(0, 1)
    extent = (x - 0.5, x + 0.5, y - 0.5, y + 0.5)
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=extent, zorder=3)
