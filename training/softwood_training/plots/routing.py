"""One tree of a forest, with a row's way through it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softwood.arrays import Floats, Ints
from softwood.display import number, percent
from softwood.errors import SettingError
from softwood.forest.explaining.text import pushing, scale_text
from softwood.forest.explanations import Path
from softwood.forest.model import ForestModel
from softwood.forest.trees import Trees
from softwood.forest.wavelets import contrast, decompose
from softwood.labels import Label
from softwood.schema import Schema
from softwood_training.plots.style import FAINT, INK, MUTED, SIGNED, UP, canvas, short

_LABELLED_LEAVES = 16


def routed_tree(model: ForestModel, row: Floats, target: Label | None, tree: int | None) -> Figure:
    """Edges are as thick as their reach. Without `tree`, it is the one that counts most."""
    trees, count, outcome = model.trees, len(model.trees.roots), model.bundle.outcome
    if tree is not None and not 0 <= tree < count:
        raise SettingError(f"--tree must be from 0 to {count - 1}")
    (explanation,) = model.explainer.explain(row[None], target, 1 if tree is None else count)
    path = next(each for each in explanation["paths"] if tree in (None, each["tree"]))
    routing, share = model.graphs.route(row[None]), model.bundle.arrays["share"][None]
    parts = decompose(trees, routing.gates, model.graphs.leaves(routing), share)
    says = contrast(outcome, parts.values[0])[:, outcome.index(explanation["target"])]
    says -= says[trees.roots[path["tree"]]]

    nodes = np.flatnonzero(trees.tree == path["tree"])
    across, down = _across(trees, nodes), -trees.depth
    title = f"Tree {path['tree']}, and what its leaves add to {short(scale_text(explanation), 70)}"
    figure, axes = canvas(10.5, 1.9 + 0.72 * -down[nodes].min(), title)
    end = int(nodes[trees.number[nodes] == path["leaf"]][0])
    taken = trees.path(end)
    for node in nodes[trees.parent[nodes] >= 0]:
        ends, reach = [trees.parent[node], node], parts.reach[0, node]
        colour = UP if node in taken else MUTED if reach > 0.02 else FAINT
        line = {"color": colour, "linewidth": 0.5 + 9 * reach, "solid_capstyle": "round"}
        axes.plot(across[ends], down[ends], zorder=1 + reach, **line)

    leaves = nodes[nodes >= trees.gates]
    spread = np.abs(says[leaves]).max() or 1.0
    shown = axes.scatter(
        across[leaves],
        down[leaves],
        s=np.clip(4000 / len(leaves), 6, 170),
        c=says[leaves],
        cmap=SIGNED,
        clim=(-spread, spread),
        marker="s",
        edgecolors=MUTED,
        linewidths=0.5,
        zorder=3,
    )
    for leaf in leaves if len(leaves) <= _LABELLED_LEAVES else [end]:
        weight = "bold" if leaf == end else "normal"
        place = across[leaf], down[leaf] - 0.22
        axes.text(
            *place, number(says[leaf], sign=True), ha="center", va="top", size=8, weight=weight
        )
    figure.colorbar(shown, location="left", shrink=0.7, aspect=30, pad=0.01)
    _label_steps(axes, path, across[taken[:-1]], model.schema)
    axes.set(xlim=(-0.04, 1.62), ylim=(down[nodes].min() - 0.55, 0.4))
    axes.set_axis_off()
    return figure


def _across(trees: Trees, nodes: Ints) -> Floats:
    """(nodes,) positions from 0 to 1: leaves evenly spaced, and a gate between its children."""
    depth = trees.depth[nodes]
    in_full_tree = (trees.number[nodes] + 1.5) / 2.0**depth
    leaves = nodes[np.argsort(in_full_tree)]
    leaves = leaves[leaves >= trees.gates]
    across = np.zeros(trees.nodes)
    across[leaves] = (np.arange(len(leaves)) + 0.5) / len(leaves)
    for gate in nodes[nodes < trees.gates][::-1]:
        across[gate] = (across[trees.left[gate]] + across[trees.right[gate]]) / 2
    return across


def _label_steps(axes: Axes, path: Path, across: Floats, schema: Schema) -> None:
    for depth, (step, place) in enumerate(zip(path["steps"], across, strict=True)):
        reasons = list(map(short, pushing(step, schema))) or ["as is usual here"]
        axes.scatter(place, -depth, s=130, color="white", edgecolors=UP, linewidths=2, zorder=4)
        axes.plot([place, 1.04], [-depth, -depth], ":", color=FAINT, zorder=0)
        heading = f"{step['direction']}, {percent(step['probability'])}"
        axes.text(1.05, -depth, heading, va="center", weight="bold", size=9, color=UP)
        axes.text(1.23, -depth, "\n".join(reasons[:2]), va="center", size=9, color=INK)
