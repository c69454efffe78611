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
from softwood.columns import ImageShape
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
)

_MOST_IMAGES, _MOST_ROWS, _MOST_STEPS = 150, 60, 10
_MOST_POINTS = 2000
_MOST_NODES = 300

Places = dict[int, tuple[float, float]]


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
    shown = sorted({*own[:most].tolist(), *route[:most]})
    nodes = {node["node"]: node for node in model.describe_nodes(shown)}
    # A lesson that ends the path may hang from a node that is off it.
    while missing := {node["parent"] for node in nodes.values()} - {None, *nodes}:
        shown = sorted({*shown, *filter(None, missing)})
        nodes = {node["node"]: node for node in model.describe_nodes(shown)}
    title = f"{len(own):,} examples" if len(shown) == len(own) else f"{len(shown)} of {len(own):,}"
    draw = _radial_tree if model.schema.image else _horizontal_tree
    return draw(model, nodes, route, f"Tree {index}: {title}")


def path(model: Model, values: Floats) -> Figure:
    """The row `values`, (width,), and the examples by which it came to its answer."""
    model = _checked(model)
    explanation = model.explain_values(values[None], None, 1)[0]
    steps = explanation["paths"][0]["steps"][-_MOST_STEPS:]
    hidden = len(explanation["paths"][0]["steps"]) - len(steps)
    image = model.schema.image
    probability = explanation["probability"]
    title = f"Predicted {_caption(explanation['prediction'])}"
    title += "" if probability is None else f" ({percent(probability)})"
    title += f", after {hidden:,} earlier steps" if hidden else ""
    width = (1.6 if image else 2.5) * (len(steps) + 1)
    figure, axes = canvas(width, 2.2 if image else 2.8, title)
    query = {"id": "", "row": model.schema.rows(values[None], UNSEEN_TEXT)[0]}
    cards = [(query, INK, "the query", "")] + [
        (
            dict(step["example"]),
            _colour_of(model, step["label"]),
            _caption(step["label"]),
            f"distance {number(step['distance'])}\nstep {percent(step['probability'])}",
        )
        for step in steps
    ]
    for at, (example, colour, name, note) in enumerate(cards):
        x = 1.6 * at
        if image:
            _draw_image(axes, image, example.get("row"), x, 0, colour, line=2.5)
        else:
            box = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": colour, "lw": 2}
            text = "\n".join(_cells(example, 8))
            axes.text(x, 0, text, ha="center", va="center", ma="left", size=8, bbox=box)
        axes.text(x, 0.58, name, ha="center", va="bottom", weight="bold")
        axes.text(x, -0.58, note, ha="center", va="top", size=8, color=MUTED)
        if at > 1:
            arrow = {"arrowstyle": "->", "color": MUTED}
            axes.annotate("", (x - 0.62, 0), (x - 0.98, 0), arrowprops=arrow)
    axes.set(xlim=(-0.8, 1.6 * len(steps) + 0.8), ylim=(-0.9, 0.8))
    axes.set_axis_off()
    return figure


def _radial_tree(
    model: BoundaryModel, nodes: Mapping[int, ListedNode], route: list[int], title: str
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
    _edges(axes, nodes, places, route)
    for at, node in nodes.items():
        (x, y), colour = places[at], _colour_of(model, node["label"])
        assert model.schema.image
        _draw_image(axes, model.schema.image, node["example"].get("row"), x, y, colour, line=2)
        tag = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": colour}
        axes.text(x + 0.4, y - 0.62, _caption(node["label"], 12), size=7, bbox=tag, zorder=5)
    axes.set(xlim=(xs.min() - 1, xs.max() + 1), ylim=(ys.min() - 1, ys.max() + 1), aspect="equal")
    axes.set_axis_off()
    return figure


def _horizontal_tree(
    model: BoundaryModel, nodes: Mapping[int, ListedNode], route: list[int], title: str
) -> Figure:
    """Rows in boxes, from the root on the left."""
    depths = _depths(nodes)
    middles, total = _spans(nodes, dict.fromkeys(nodes, 1.0))
    places: Places = {node: (depth, -middles[node]) for node, depth in depths.items()}
    levels, lines = max(depths.values()) + 1, 4 if total <= 16 else 2
    figure, axes = canvas(min(2.3 * levels + 0.6, 60), (0.14 * lines + 0.45) * total + 0.6, title)
    _edges(axes, nodes, places, route)
    for at, node in nodes.items():
        colour = _colour_of(model, node["label"])
        box = {"boxstyle": "round,pad=0.4", "fc": "white", "ec": colour, "lw": 1.5}
        text = "\n".join([_caption(node["label"]), *_cells(node["example"], lines)])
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


def _edges(axes: Axes, nodes: Mapping[int, ListedNode], places: Places, route: list[int]) -> None:
    walked = set(pairwise(route))
    for at, node in nodes.items():
        if (parent := node["parent"]) is not None:
            style, colour = ("-", FAINT) if node["radius"] is None else (":", MUTED)
            colour, width = (DOWN, 3.0) if (parent, at) in walked else (colour, 1.2)
            axes.plot(*np.transpose([places[parent], places[at]]), style, c=colour, lw=width)
    if route and route[-1] in places:
        axes.scatter(*places[route[-1]], s=3000, color=DOWN, alpha=0.18, lw=0, zorder=1)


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


def _colour_of(model: Model, label: Any) -> Any:
    if label not in model.classes:  # a number, or a retired class
        return MUTED
    return class_colours(len(model.classes))[model.classes.index(label)]


def _caption(label: Any, most: int = 24) -> str:
    return short(label_text(label), most)


def _cells(example: Any, count: int) -> list[str]:
    """A table row's first cells, or the example's id where the bundle holds no rows."""
    row = example.get("row")
    if not isinstance(row, dict):
        return [f"example {short(example['id'], 24)}"]
    shown = [f"{short(name, 20)} {short(cell, 14)}" for name, cell in list(row.items())[:count]]
    return shown + [f"and {len(row) - count} more"] * (len(row) > count)


def _draw_image(
    axes: Axes, shape: ImageShape, row: Any, x: float, y: float, colour: Any, line: float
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
