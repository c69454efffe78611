"""What the pictures of both kinds of model share: colours, canvas and decision surface."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.display import plain
from softwood.errors import UnsupportedError
from softwood.labels import Label
from softwood.model import Model

UP, DOWN, INK, MUTED, FAINT = "#1f7a5c", "#c2571a", "#1f2933", "#6b7580", "#d5d9de"
SIGNED = LinearSegmentedColormap.from_list("signed", [DOWN, "white", UP])
_STEPS = 300
_MOST_POINTS = 2000


_STYLE: Any = {
    "text.parse_math": False,  # a label with dollar signs is text
    "text.color": INK,
    "font.size": 10,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


@contextmanager
def styled() -> Iterator[None]:
    """The context in which to draw and save."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it shows as a box, plainly enough
        yield


class Drawing(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        with styled():
            self.savefig(file, format="png", dpi=96)
        return file.getvalue()


def canvas(width: float, height: float, title: str) -> tuple[Figure, Axes]:
    figure = Drawing((width, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=11)
    return figure, figure.subplots()


def label_answers(axis: Axis, model: Model) -> None:
    """Probabilities in per cent, and values in full."""
    axis.set_major_formatter(PercentFormatter(1) if model.classes else "{x:,.12g}")


def tree_layout(
    parents: Mapping[int, int | None], need: Callable[[int], float] = lambda depth: 1.0
) -> tuple[dict[int, tuple[float, int]], float]:
    """Subtrees side by side along a line: each node's middle and depth, and the line's length.

    Parents come before their children. `need` is the room that a node takes at a depth.
    """
    depths: dict[int | None, int] = {None: -1}
    for node, parent in parents.items():
        depths[node] = depths[parent] + 1
    below, widths = dict.fromkeys(depths, 0.0), {}
    for node, parent in reversed(list(parents.items())):
        widths[node] = max(need(depths[node]), below[node])
        below[parent] += widths[node]
    free: dict[int | None, float] = {None: 0.0}
    places = {}
    for node, parent in parents.items():
        middle = free[parent] + widths[node] / 2
        places[node], free[node] = (middle, depths[node]), middle - below[node] / 2
        free[parent] += widths[node]
    return places, below[None]


def short(text: object, most: int = 44) -> str:
    shown = plain(text)
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."


def surface(model: Model, data: Dataset | None, target: Label | None = None) -> Figure:
    name = target or model.target_schema.targets[0]
    figure, axes = canvas(6.8, 4.8, f"Predicted {short(name)}")
    draw_surface(axes, model, data, target)
    add_key(figure, model, axes.images[0], name)
    return figure


def add_key(figure: Figure, model: Model, drawn: Any, target: Label) -> None:
    """The colours of the classes, or else of the values of `target` in what was `drawn`."""
    if model.classes:
        keys = [Patch(color=colour) for colour in class_colours(len(model.classes))[:20]]
        figure.legend(keys, map(short, model.classes[:20]), loc="outside right center")
    else:
        figure.colorbar(drawn, label=short(target))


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
        at = 0 if target is None else model.target_schema.index(target)
        shown = axes.imshow(answers.outputs[:, at].reshape(_STEPS, _STEPS), **place)
        if data:
            dots |= {"c": data.labels[:, at], "norm": shown.norm}
            axes.scatter(data.values[:, 0], data.values[:, 1], **dots)
    else:
        colours = class_colours(max(len(model.classes), data.target_schema.width if data else 0))
        confidence = answers.outputs.max(axis=1, keepdims=True) ** 2
        pixels = 1 - 0.42 * confidence * (1 - colours[answers.chosen])
        axes.imshow(pixels.reshape(_STEPS, _STEPS, 3), **place)
        if data:
            axes.scatter(data.values[:, 0], data.values[:, 1], c=colours[data.labels], **dots)
    across, up = (short(column.name) for column in columns)
    axes.set(xlim=spans[0], ylim=spans[1], xlabel=across, ylabel=up)


def class_colours(count: int) -> Floats:
    """(count, 3)."""
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return np.asarray(palette(np.arange(count) % palette.N))[:, :3]
