"""A boundary tree with each node's image or row, and one query's path down it."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.boundary.model import BoundaryModel
from softwood.boundary.nodes import ListedNode
from softwood.boundary.trees import NONE
from softwood.display import number, percent
from softwood.errors import SettingError
from softwood.model import Model
from softwood_training.boundary.plots.cards import boundary, caption, cells, colour_of, draw_image
from softwood_training.plots.style import DOWN, FAINT, INK, MUTED, canvas

_MOST_IMAGES, _MOST_ROWS, _MOST_STEPS = 150, 60, 10

Places = dict[int, tuple[float, float]]


def tree(model: Model, values: Floats | None = None, index: int = 0) -> Figure:
    """Tree `index`, or the top of it if it is large. The path of `values`, (width,), is lit up."""
    model = boundary(model)
    trees = model.examples.trees
    if not 0 <= index < len(trees.roots) or trees.roots[index] == NONE:
        raise SettingError(f"there is no tree {index}: they count from 0 to {len(trees.roots) - 1}")
    own = model.tree_nodes(index)
    lit: list[int] = []
    if values is not None:
        paths = model.explain_values(values[None], None, len(trees.roots))[0]["paths"]
        lit = [step["node"] for each in paths if each["tree"] == index for step in each["steps"]]
    most = _MOST_IMAGES if model.schema.image else _MOST_ROWS
    shown = sorted({*own[:most].tolist(), *lit[:most]})
    nodes = {node["node"]: node for node in model.describe_nodes(shown)}
    # A lesson that ends the path may hang from a node that is off it.
    while missing := {node["parent"] for node in nodes.values()} - {None, *nodes}:
        shown = sorted({*shown, *filter(None, missing)})
        nodes = {node["node"]: node for node in model.describe_nodes(shown)}
    title = f"{len(own):,} examples" if len(shown) == len(own) else f"{len(shown)} of {len(own):,}"
    draw = _around if model.schema.image else _across
    return draw(model, nodes, lit, f"Tree {index}: {title}")


def path(model: Model, values: Floats) -> Figure:
    """The row `values`, (width,), and the examples by which it came to its answer."""
    model = boundary(model)
    explanation = model.explain_values(values[None], None, 1)[0]
    steps = explanation["paths"][0]["steps"][-_MOST_STEPS:]
    hidden = len(explanation["paths"][0]["steps"]) - len(steps)
    image = model.schema.image
    chance = explanation["probability"]
    title = f"Predicted {caption(explanation['prediction'])}"
    title += "" if chance is None else f" ({percent(chance)})"
    title += f", after {hidden:,} earlier steps" if hidden else ""
    width = (1.6 if image else 2.5) * (len(steps) + 1)
    figure, axes = canvas(width, 2.2 if image else 2.8, title)
    query = {"id": "", "row": model.schema.rows(values[None])[0]}
    cards = [(query, INK, "the query", "")] + [
        (
            dict(step["example"]),
            colour_of(model, step["label"]),
            caption(step["label"]),
            f"distance {number(step['distance'])}\nstep {percent(step['probability'])}",
        )
        for step in steps
    ]
    for at, (example, colour, name, note) in enumerate(cards):
        x = 1.6 * at
        if image:
            draw_image(axes, image, example.get("row"), x, 0, colour, line=2.5)
        else:
            box = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": colour, "lw": 2}
            text = "\n".join(cells(example, 8))
            axes.text(x, 0, text, ha="center", va="center", ma="left", size=8, bbox=box)
        axes.text(x, 0.58, name, ha="center", va="bottom", weight="bold")
        axes.text(x, -0.58, note, ha="center", va="top", size=8, color=MUTED)
        if at > 1:
            arrow = {"arrowstyle": "->", "color": MUTED}
            axes.annotate("", (x - 0.62, 0), (x - 0.98, 0), arrowprops=arrow)
    axes.set(xlim=(-0.8, 1.6 * len(steps) + 0.8), ylim=(-0.9, 0.8))
    axes.set_axis_off()
    return figure


def _around(
    model: BoundaryModel, nodes: Mapping[int, ListedNode], lit: list[int], title: str
) -> Figure:
    """Images in rings around the root."""
    depths = _depths(nodes)
    # A picture takes less of the circle the further out its ring is.
    middles, total = _spans(nodes, {node: 1 / max(depth, 1) for node, depth in depths.items()})
    ring = max(2.2, 1.5 * total / (2 * np.pi))
    places: Places = {}
    for at, depth in depths.items():
        angle = 2 * np.pi * middles[at] / total
        places[at] = ring * depth * np.sin(angle), ring * depth * np.cos(angle)
    xs, ys = np.array(list(places.values())).T
    inches = np.clip(0.5 * (max(np.ptp(xs), np.ptp(ys)) + 2), 4.5, 16)
    figure, axes = canvas(inches, inches + 0.3, title)
    _edges(axes, nodes, places, lit)
    for at, node in nodes.items():
        (x, y), colour = places[at], colour_of(model, node["label"])
        assert model.schema.image
        draw_image(axes, model.schema.image, node["example"].get("row"), x, y, colour, line=2)
        tag = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": colour}
        axes.text(x + 0.4, y - 0.62, caption(node["label"], 12), size=7, bbox=tag, zorder=5)
    axes.set(xlim=(xs.min() - 1, xs.max() + 1), ylim=(ys.min() - 1, ys.max() + 1), aspect="equal")
    axes.set_axis_off()
    return figure


def _across(
    model: BoundaryModel, nodes: Mapping[int, ListedNode], lit: list[int], title: str
) -> Figure:
    """Rows in boxes, from the root on the left."""
    depths = _depths(nodes)
    middles, total = _spans(nodes, dict.fromkeys(nodes, 1.0))
    places: Places = {node: (depth, -middles[node]) for node, depth in depths.items()}
    levels, lines = max(depths.values()) + 1, 4 if total <= 16 else 2
    figure, axes = canvas(min(2.3 * levels + 0.6, 60), (0.14 * lines + 0.45) * total + 0.6, title)
    _edges(axes, nodes, places, lit)
    for at, node in nodes.items():
        colour = colour_of(model, node["label"])
        box = {"boxstyle": "round,pad=0.4", "fc": "white", "ec": colour, "lw": 1.5}
        text = "\n".join([caption(node["label"]), *cells(node["example"], lines)])
        axes.text(*places[at], text, ha="center", va="center", ma="left", size=7.5, bbox=box)
    axes.set(xlim=(-0.5, levels - 0.5), ylim=(-total, 0))
    axes.set_axis_off()
    return figure


def _depths(nodes: Mapping[int, ListedNode]) -> dict[int, int]:
    depths: dict[int, int] = {}
    for at, node in nodes.items():
        depths[at] = 0 if node["parent"] is None else depths[node["parent"]] + 1
    return depths


def _spans(
    nodes: Mapping[int, ListedNode], needs: Mapping[int, float]
) -> tuple[dict[int, float], float]:
    """Lay subtrees side by side along a line: each node's middle, and the line's length."""
    below = dict.fromkeys(nodes, 0.0)
    widths = {}
    for at, node in reversed(list(nodes.items())):
        widths[at] = max(needs[at], below[at])
        if node["parent"] is not None:
            below[node["parent"]] += widths[at]
    free: dict[int, float] = {}
    middles = {}
    for at, node in nodes.items():
        start = 0.0
        if (parent := node["parent"]) is not None:
            start, free[parent] = free[parent], free[parent] + widths[at]
        middles[at] = start + widths[at] / 2
        free[at] = middles[at] - below[at] / 2
    return middles, max(widths.values())


def _edges(axes: Axes, nodes: Mapping[int, ListedNode], places: Places, lit: list[int]) -> None:
    walked = set(pairwise(lit))
    for at, node in nodes.items():
        if (parent := node["parent"]) is not None:
            style, colour = ("-", FAINT) if node["radius"] is None else (":", MUTED)
            colour, width = (DOWN, 3.0) if (parent, at) in walked else (colour, 1.2)
            axes.plot(*np.transpose([places[parent], places[at]]), style, c=colour, lw=width)
    if lit and lit[-1] in places:
        axes.scatter(*places[lit[-1]], s=3000, color=DOWN, alpha=0.18, lw=0, zorder=1)
