"""Pictures of a boundary model: a tree, a row's path down it, and the embedding."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from sklearn.manifold import TSNE

from softwood.arrays import Array, Floats
from softwood.boundary.model import BoundaryModel
from softwood.boundary.trees import NONE
from softwood.data.dataset import Dataset
from softwood.display import number, percent
from softwood.errors import DataError, SettingError, UnsupportedError
from softwood.explain.boundary import ListedNode
from softwood.explain.text import label_text
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.schema import UNSEEN_TEXT
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.plots.style import (
    DOWN,
    FAINT,
    INK,
    MUTED,
    Drawing,
    add_key,
    canvas,
    class_colours,
    draw_surface,
    short,
    tree_layout,
)

_MOST_IMAGES, _MOST_ROWS, _MOST_STEPS = 150, 60, 10
_MOST_POINTS = 2000
_MOST_NODES = 300

_Layout = tuple[dict[int, tuple[float, float]], tuple[float, float], int]
"""Each node's place, the figure's inches, and how many of a row's cells there is room for."""


def tree(model: Model, values: Floats | None = None, index: int = 0) -> Figure:
    """Tree `index`, or the top of it if it is large. It highlights the path of `values`."""
    model = _checked(model)
    trees = model.examples.trees
    if not 0 <= index < len(trees.roots) or trees.roots[index] == NONE:
        raise SettingError(f"there is no tree {index}: they count from 0 to {len(trees.roots) - 1}")
    own = model.tree_nodes(index)
    route: list[int] = []
    if values is not None:
        paths = model.explain_values(values[None], None, len(trees.roots))[0]["paths"]
        route = [step["node"] for each in paths if each["tree"] == index for step in each["steps"]]
    most = _MOST_IMAGES if model.schema.image else _MOST_ROWS
    wanted = {*own[:most].tolist(), *route[:most]}
    nodes: dict[int, ListedNode] = {}
    # A lesson that ends the path may hang from a node that is off it.
    while wanted - nodes.keys():
        nodes = {node["node"]: node for node in model.describe_nodes(sorted(wanted))}
        wanted |= {node["parent"] for node in nodes.values() if node["parent"] is not None}
    title = f"{len(own):,} examples" if len(nodes) == len(own) else f"{len(nodes)} of {len(own):,}"
    parents = {at: node["parent"] for at, node in nodes.items()}
    lay_out = _in_rings if model.schema.image else _from_the_left
    places, inches, cells = lay_out(parents)
    figure, axes = canvas(*inches, f"Tree {index}: {title}")
    for at, node in nodes.items():
        _draw_example(axes, model, node, *places[at], cells)
        if (parent := node["parent"]) is not None:
            style, colour = ("-", FAINT) if node["radius"] is None else (":", MUTED)
            colour, width = (DOWN, 3.0) if (parent, at) in pairwise(route) else (colour, 1.2)
            axes.plot(*np.transpose([places[parent], places[at]]), style, c=colour, lw=width)
    if route and route[-1] in places:
        axes.scatter(*places[route[-1]], s=3000, color=DOWN, alpha=0.18, lw=0, zorder=1)
    (xs, ys), edge = np.transpose(list(places.values())), 1 if model.schema.image else 0.5
    axes.set(xlim=(xs.min() - edge, xs.max() + edge), ylim=(ys.min() - edge, ys.max() + edge))
    axes.set_axis_off()
    return figure


def _in_rings(parents: Mapping[int, int | None]) -> _Layout:
    # A picture takes less of the circle the further out its ring is.
    spans, total = tree_layout(parents, lambda depth: 1 / max(depth, 1))
    ring, turn = max(2.2, 1.5 * total / (2 * np.pi)), 2 * np.pi / total
    places = {
        at: (ring * depth * np.sin(turn * middle), ring * depth * np.cos(turn * middle))
        for at, (middle, depth) in spans.items()
    }
    inches = np.clip(0.5 * (np.ptp(list(places.values()), axis=0).max() + 2), 4.5, 16)
    return places, (inches, inches + 0.3), 0


def _from_the_left(parents: Mapping[int, int | None]) -> _Layout:
    spans, total = tree_layout(parents)
    levels, cells = max(depth for _, depth in spans.values()) + 1, 4 if total <= 16 else 2
    inches = min(2.3 * levels + 0.6, 60), (0.14 * cells + 0.45) * total + 0.6
    return {at: (depth, -middle) for at, (middle, depth) in spans.items()}, inches, cells


def path(model: Model, values: Floats) -> Figure:
    """The row `values`, (width,), and the examples by which it came to its answer."""
    model = _checked(model)
    explanation = model.explain_values(values[None], None, 1)[0]
    steps = explanation["paths"][0]["steps"][-_MOST_STEPS:]
    hidden = len(explanation["paths"][0]["steps"]) - len(steps)
    image, probability = model.schema.image, explanation["probability"]
    title = f"Predicted {short(label_text(explanation['prediction']))}"
    title += "" if probability is None else f" ({percent(probability)})"
    title += f", after {hidden:,} earlier steps" if hidden else ""
    figure, axes = canvas((1.6 if image else 2.5) * (len(steps) + 1), 2.2 if image else 2.8, title)
    query = {"id": "", "row": model.schema.rows(values[None], UNSEEN_TEXT)[0]}
    _draw_example(axes, model, {"label": "this row", "example": query}, 0, 0, 8)
    for at, step in enumerate(steps, 1):
        x = 1.6 * at
        note = f"distance {number(step['distance'])}\nstep {percent(step['probability'])}"
        _draw_example(axes, model, step, x, 0, 8)
        axes.text(x, -0.68, note, ha="center", va="top", size=8, color=MUTED)
        if at > 1:
            arrow = {"arrowstyle": "->", "color": MUTED}
            axes.annotate("", (x - 0.62, 0), (x - 0.98, 0), arrowprops=arrow)
    axes.set(xlim=(-0.8, 1.6 * len(steps) + 0.8), ylim=(-1, 0.7))
    axes.set_axis_off()
    return figure


def _draw_example(axes: Axes, model: Model, node: Any, x: float, y: float, cells: int) -> None:
    """Around (x, y): its picture, 1 wide and 1 high, or else its label over its first `cells`."""
    label, row, image = node["label"], node["example"].get("row"), model.schema.image
    colour: Any = MUTED  # for a number, or a retired class
    if label in model.classes:
        colour = class_colours(len(model.classes))[model.classes.index(label)]
    box = {
        "boxstyle": f"round,pad={0.25 if image else 0.4}",
        "fc": "white",
        "ec": colour,
        "lw": 1.5,
    }
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": 7.5, "bbox": box, "zorder": 5}
    if image:
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc="white", ec=colour, lw=4, zorder=3))
        if row is not None:
            pixels = ((np.array(row) - image.low) / (image.high - image.low)).clip(0, 1)
            extent = (x - 0.5, x + 0.5, y - 0.5, y + 0.5)
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=extent, zorder=4)
        axes.text(x, y - 0.54, short(label_text(label), 12), **style)
        axes.set_aspect("equal")
        return
    lines = [f"example {short(node['example']['id'], 24)}"]
    if isinstance(row, dict):
        lines = [f"{short(name, 20)} {short(cell, 14)}" for name, cell in row.items()][:cells]
        lines += [f"and {len(row) - cells} more"] * (len(row) > cells)
    axes.text(x, y, "\n".join([short(label_text(label), 24), *lines]), ma="left", **style)


def embedding(model: Model, data: Dataset | None = None) -> Figure:
    """t-SNE of the embedded rows with the nodes, or else of the rows that the bundle remembers."""
    model = _checked(model)
    if data is None:
        (both, labels, rows), space = _remembered(model), "lesson space"
    else:
        (both, labels, rows), space = _embedded(model, data), "embedding"
    if len(both) < 3:
        raise DataError("there are too few rows to draw an embedding; give a data file")
    start = _plane(both)
    start = start * 1e-4 / (start.std() or 1.0)
    perplexity = min(30, (len(both) - 1) / 3)
    flat = TSNE(perplexity=perplexity, init=start, random_state=0).fit_transform(both)
    figure, axes = canvas(7, 5.4, f"The {space} by t-SNE, with the tree's examples ringed")
    add_key(
        figure, model, _scatter(axes, model, flat, labels, rows), model.target_schema.targets[0]
    )
    return figure


def learning(model: Model, data: Dataset) -> Figure:
    """For two columns: a tree grown on `data` as it is, the model's tree, and its embedding."""
    model = _checked(model)
    figure = Drawing((12, 3.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    draw_surface(middle, model, data)
    _draw_nodes(middle, model, "After learning")
    raw = _checked(open_bundle(train_boundary(data, None, BoundarySettings(embedding="none"))))
    draw_surface(left, raw, data)
    _draw_nodes(left, raw, "Before learning")
    vectors, labels, rows = _embedded(model, data)
    _scatter(right, model, _plane(vectors), labels, rows)
    right.set_title("The embedding's two main axes")
    return figure


def _embedded(model: BoundaryModel, data: Dataset) -> tuple[Floats, Array, int]:
    """Rows and then the tree's examples, their classes or first targets, and how many are rows."""
    data = data.take(np.random.default_rng(0).permutation(len(data))[:_MOST_POINTS])
    trees = model.examples.trees
    examples = slice(min(trees.examples, _MOST_NODES))
    vectors = np.concatenate([model.embed(data.values), trees.vectors[examples]])
    labels = np.concatenate([data.labels.reshape(len(data), -1)[:, 0], trees.labels[examples, 0]])
    return vectors, labels, len(data)


def _remembered(model: BoundaryModel) -> tuple[Floats, Array, int]:
    """Likewise, from the bundle alone."""
    memory = model.state.memory
    held = np.isin(memory.ids, model.examples.ids)
    rows, examples = np.flatnonzero(~held)[:_MOST_POINTS], np.flatnonzero(held)[:_MOST_NODES]
    both = np.concatenate([rows, examples])
    return memory.vectors[both].astype(np.float32), memory.labels[both, 0], len(rows)


def _plane(vectors: Floats) -> Floats:
    """The first two principal components."""
    centred = np.pad(vectors - vectors.mean(axis=0), ((0, 0), (0, 1)))
    return np.asarray(centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T)


def _scatter(axes: Axes, model: Model, flat: Floats, labels: Array, rows: int) -> Any:
    """The first `rows` points are rows, and the rest are the tree's examples."""
    colours = labels
    if model.classes:
        codes = labels.astype(int)
        colours = class_colours(max(len(model.classes), codes.max() + 1))[codes]
    is_example = np.arange(len(flat)) >= rows
    sizes, rims = np.where(is_example, 70, 9), np.where(is_example, 1.5, 0)
    axes.set(xticks=[], yticks=[])
    return axes.scatter(flat[:, 0], flat[:, 1], sizes, colours, lw=rims.tolist(), ec=INK)


def _draw_nodes(axes: Axes, model: BoundaryModel, title: str) -> None:
    axes.set_title(f"{title}: {model.nodes:,} nodes")
    nodes = model.list_nodes(0, _MOST_NODES)
    if not all("row" in node["example"] for node in nodes):
        return
    places = model.schema.parse([node["example"]["row"] for node in nodes])
    parents = np.array([NONE if node["parent"] is None else node["parent"] for node in nodes])
    edges = np.stack([places[parents[parents != NONE]], places[parents != NONE]], axis=1)
    axes.add_collection(LineCollection(list(edges), colors=INK, linewidths=1), autolim=False)
    axes.scatter(places[:, 0], places[:, 1], 45, "white", ec=INK, lw=1.5, zorder=3)


def _checked(model: Model) -> BoundaryModel:
    if not isinstance(model, BoundaryModel):
        raise UnsupportedError("this picture is of a boundary model, not a forest")
    if not model.nodes:
        raise UnsupportedError("this model has no examples to draw")
    return model
