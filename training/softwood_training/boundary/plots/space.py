"""Where rows and a tree's examples lie: in the embedding, and in the plane of two columns."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from sklearn.manifold import TSNE

from softwood.arrays import Array, Floats
from softwood.boundary.model import BoundaryModel
from softwood.boundary.trees import NONE
from softwood.dataset import Dataset
from softwood.errors import DataError
from softwood.loading import open_bundle
from softwood.model import Model
from softwood_training.boundary.plots.cards import boundary
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.plots.style import INK, canvas, short
from softwood_training.plots.surface import class_colours, draw_surface

_MOST_POINTS = 2000
_MOST_NODES = 300


def embedding(model: Model, data: Dataset | None = None) -> Figure:
    """t-SNE of the embedded rows with the nodes, or else of the rows that the bundle remembers."""
    model = boundary(model)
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
    _scatter(axes, model, flat, labels, rows)
    if model.classes:
        keys = [Patch(color=colour) for colour in class_colours(len(model.classes))[:20]]
        figure.legend(keys, map(short, model.classes[:20]), loc="outside right center")
    else:
        figure.colorbar(axes.collections[0], label=short(model.outcome.targets[0]))
    return figure


def learning(model: Model, data: Dataset) -> Figure:
    """For two columns: a tree grown on `data` as it is, the model's tree, and its embedding."""
    model = boundary(model)
    figure = Figure((12, 3.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    draw_surface(middle, model, data)
    _draw_nodes(middle, model, "After learning")
    raw = boundary(open_bundle(train_boundary(data, None, BoundarySettings(embedding="none"))))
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


def _scatter(axes: Axes, model: Model, flat: Floats, labels: Array, rows: int) -> None:
    """The first `rows` points are rows, and the rest are the tree's examples."""
    colours = labels
    if model.classes:
        codes = labels.astype(int)
        colours = class_colours(max(len(model.classes), codes.max() + 1))[codes]
    is_example = np.arange(len(flat)) >= rows
    sizes, rims = np.where(is_example, 70, 9), np.where(is_example, 1.5, 0)
    axes.scatter(
        flat[:, 0], flat[:, 1], c=colours, s=sizes, linewidths=rims.tolist(), edgecolors=INK
    )
    axes.set(xticks=[], yticks=[])


def _draw_nodes(axes: Axes, model: BoundaryModel, title: str) -> None:
    axes.set_title(f"{title}: {model.nodes:,} nodes")
    nodes = model.list_nodes(0, _MOST_NODES)
    if not all("row" in node["example"] for node in nodes):
        return
    places = model.schema.parse([node["example"]["row"] for node in nodes])
    parents = np.array([NONE if node["parent"] is None else node["parent"] for node in nodes])
    edges = np.stack([places[parents[parents != NONE]], places[parents != NONE]], axis=1)
    axes.add_collection(LineCollection(list(edges), colors=INK, linewidths=1), autolim=False)
    axes.scatter(
        places[:, 0], places[:, 1], s=45, c="white", edgecolors=INK, linewidths=1.5, zorder=3
    )
