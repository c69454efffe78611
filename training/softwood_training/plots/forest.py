"""Pictures of a forest: its trees, its summary tree, its attributions and its wavelets."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from softwood.arrays import Floats
from softwood.data.dataset import Dataset
from softwood.display import SCORE_NAMES, number, percent
from softwood.errors import SettingError, UnsupportedError
from softwood.explain.forest import ForestExplanation
from softwood.explain.routes import Path
from softwood.explain.summary import Rules
from softwood.explain.text import (
    LAST_STEP,
    STARTS,
    amount_text,
    answer_of,
    contributions,
    interval_text,
    output_text,
    scale_text,
    step_answer,
    summary_steps,
)
from softwood.forest.model import ForestModel
from softwood.forest.wavelets import contrast, decompose
from softwood.labels import Label
from softwood_training.forest import pruning
from softwood_training.plots.style import (
    DOWN,
    FAINT,
    INK,
    MUTED,
    SIGNED,
    UP,
    canvas,
    label_answers,
    short,
    tree_layout,
)

_LABELLED_LEAVES = 16
_MOST_BARS = 25
_INDENT = 0.02
_INTERVAL: dict[str, Any] = {"color": FAINT, "alpha": 0.4, "linewidth": 0, "zorder": 0}


def routed_tree(model: ForestModel, row: Floats, target: Label | None, tree: int | None) -> Figure:
    """Edges are as thick as their reach. Without `tree`, it is the one that counts most."""
    trees, count, target_schema = model.trees, len(model.trees.roots), model.bundle.target_schema
    if tree is not None and not 0 <= tree < count:
        raise SettingError(f"there is no tree {tree}: they count from 0 to {count - 1}")
    (explanation,) = model.explainer.explain(row[None], target, 1 if tree is None else count)
    path = next(each for each in explanation["paths"] if tree in (None, each["tree"]))
    routing, share = model.graphs.route(row[None]), model.bundle.arrays["share"][None]
    parts = decompose(trees, routing.gates, model.graphs.leaves(routing.features), share)
    output = target_schema.index(explanation["target"])
    effects = contrast(target_schema, parts.values[0])[:, output]
    effects -= effects[trees.roots[path["tree"]]]

    nodes = np.flatnonzero(trees.tree == path["tree"])
    nodes = nodes[np.argsort(trees.number[nodes])]
    parents = {at: None if at == nodes[0] else trees.parent[at] for at in nodes.tolist()}
    places, width = tree_layout(parents)
    across, down = np.zeros(trees.nodes), -trees.depth
    across[nodes] = [middle / width for middle, _ in places.values()]
    title = f"Tree {path['tree']}, and what its leaves add to {short(scale_text(explanation), 60)}"
    figure, axes = canvas(10.5, 1.9 + 0.72 * -down[nodes].min(), title)
    end = int(nodes[trees.number[nodes] == path["leaf"]][0])
    taken = trees.path(end)
    for node in nodes[trees.parent[nodes] >= 0]:
        ends, reach = [trees.parent[node], node], parts.reach[0, node]
        colour = UP if node in taken else MUTED if reach > 0.02 else FAINT
        line = {"color": colour, "linewidth": 0.5 + 9 * reach, "solid_capstyle": "round"}
        axes.plot(across[ends], down[ends], zorder=1 + reach, **line)

    leaves = nodes[nodes >= trees.gates]
    spread = np.abs(effects[leaves]).max() or 1.0
    size = np.clip(4000 / len(leaves), 6, 170)
    shown = axes.scatter(across[leaves], down[leaves], size, effects[leaves], marker="s", zorder=3)
    shown.set(cmap=SIGNED, clim=(-spread, spread), edgecolor=MUTED, linewidth=0.5)
    labelled = leaves[np.argsort(across[leaves])] if len(leaves) <= _LABELLED_LEAVES else [end]
    for at, leaf in enumerate(labelled):
        below = 0.42 if at % 2 and len(labelled) > 8 else 0.22  # side by side, many would touch
        text = axes.text(across[leaf], down[leaf] - below, amount_text(explanation, effects[leaf]))
        text.set(ha="center", va="top", size=8, weight="bold" if leaf == end else "normal")
    amounts = FuncFormatter(lambda amount, _: amount_text(explanation, amount))
    figure.colorbar(shown, location="left", shrink=0.7, aspect=30, pad=0.01, format=amounts)
    _label_steps(axes, path, across[taken[:-1]])
    axes.set(xlim=(-0.04, 1.75), ylim=(down[nodes].min() - 0.7, 0.55))
    axes.set_axis_off()
    return figure


def _label_steps(axes: Axes, path: Path, across: Floats) -> None:
    for depth, (step, place) in enumerate(zip(path["steps"], across, strict=True)):
        axes.scatter(place, -depth, s=130, color="white", edgecolors=UP, linewidths=2, zorder=4)
        axes.plot([place, 1.04], [-depth, -depth], ":", color=FAINT, zorder=0)
        question = textwrap.fill(step["asks"] or "Go right?", 66, max_lines=2)
        axes.text(1.05, 0.04 - depth, question, va="bottom", size=8.5, color=INK)
        axes.text(1.05, -0.04 - depth, step_answer(step), va="top", size=8.5, color=UP)


def waterfall(model: ForestModel, explanation: ForestExplanation, row: Floats) -> Figure:
    """From the baseline to this row's output, one column at a time."""
    names, listed = zip(*contributions(explanation, model.schema, row, 10), strict=True)
    amounts, baseline = np.array(listed), explanation["baseline"]
    ends = baseline + np.cumsum(amounts)
    figure, axes = canvas(8, 1.6 + 0.36 * len(names), _title(model, explanation))
    places = np.arange(len(names))
    axes.use_sticky_edges = False
    bars = axes.barh(places, amounts, 0.62, ends - amounts, color=np.where(amounts < 0, DOWN, UP))
    axes.bar_label(bars, [amount_text(explanation, at) for at in amounts], padding=4, fontsize=9)
    axes.vlines(ends[:-1], places[:-1], places[1:], color=MUTED, linewidth=0.7)
    start = STARTS[explanation["method"]]
    for text, value, place in [(start, baseline, -1), ("this row", ends[-1], len(names))]:
        axes.plot([value, value], [place, np.clip(place, 0, len(names) - 1)], color=INK, lw=0.9)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        label = f"{text}: {output_text(explanation, value)}"
        axes.text(value, place, label, ha="center", va="center", bbox=backing)
    if (bounds := np.array(explanation.get("interval", []))).any():
        logged = explanation["scale"] == "log"
        axes.axvspan(*(np.log(bounds.clip(bounds[1] / 100)) if logged else bounds), **_INTERVAL)
    axes.set_yticks(places, map(short, names))
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) + 0.7, -1.6)
    axes.margins(x=0.17)
    axes.set_xlabel(short(scale_text(explanation), 80))
    if explanation["scale"] == "log":
        low, high = np.exp(axes.get_xlim())
        ticks = [each for each in MaxNLocator(5).tick_values(low, high) if low <= each <= high]
        axes.set_xticks(np.log(ticks), list(map(number, ticks)))
    return figure


def pixel_map(model: ForestModel, explanation: ForestExplanation, row: Floats) -> Figure:
    """The picture, beside each pixel's attribution."""
    image = model.schema.image
    if image is None:
        raise UnsupportedError("a pixel map needs an image model; try the waterfall")
    figure, axes = canvas(7.4, 3.8, _title(model, explanation))
    axes.remove()
    picture, heat = figure.subplots(1, 2)
    shades = np.clip((row.reshape(image.shape) - image.low) / (image.high - image.low), 0, 1)
    picture.imshow(shades, cmap="gray", vmin=0, vmax=1)
    amounts = np.array(explanation["attributions"])
    largest = np.abs(amounts).max() or 1.0
    shown = heat.imshow(amounts, cmap=SIGNED, vmin=-largest, vmax=largest)
    figure.colorbar(shown, label=f"against or for {short(explanation['target'])}", shrink=0.85)
    for each in (picture, heat):
        each.set(xticks=[], yticks=[])
        each.spines[:].set_visible(True)
    return figure


def importance(model: ForestModel) -> Figure:
    found, label = model.importance()["importance"], "mean size of the attribution"
    if model.schema.image:
        figure, axes = canvas(5, 4.2, "Importance of each pixel")
        figure.colorbar(axes.imshow(found, cmap="Greens", vmin=0), label=label)
        axes.set_axis_off()
        return figure
    names, amounts = zip(*list(found.items())[:_MOST_BARS], strict=True)
    some = f": the first {len(names)} of {len(found):,}" if len(names) < len(found) else ""
    figure, axes = canvas(7, 1.1 + 0.3 * len(names), f"Importance of each column{some}")
    bars = axes.barh(range(len(names)), amounts, 0.66, color=UP, tick_label=list(map(short, names)))
    axes.bar_label(bars, list(map(number, amounts)), padding=4, fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(label)
    return figure


def _title(model: ForestModel, explanation: ForestExplanation) -> str:
    target, probability = short(explanation["target"]), explanation["probability"]
    if probability is None:
        interval = interval_text(explanation, model.bundle.settings)
        return f"Why {target} is {number(answer_of(explanation))}{interval}"
    return f"Why {target} has a probability of {percent(probability)}"


def approximation(model: ForestModel, data: Dataset | None) -> Figure:
    """The error on `data` at each size, or else the distance from the whole forest."""
    details = model.bundle.details
    if data is not None:
        sizes = pruning.sizes(model.bundle, pruning.FRACTIONS, None, data)
        points = [(size.gates, size.loss) for size in sizes]
        title, label = "Error against wavelets kept", SCORE_NAMES[sizes[0].measure]
    elif details.get("smoothness") is not None:
        points = [(kept, error) for kept, error in details["approximation"] if kept]
        title = f"Error against wavelets kept: smoothness {details['smoothness']:.2f}"
        label = "variation lost (RMS)"
    else:
        raise UnsupportedError("this forest keeps no such curve; give a data file to measure one")
    figure, axes = canvas(6.4, 4, title)
    kept, errors = zip(*points, strict=True)
    axes.plot(kept, errors, "o-", color=UP)
    axes.set(xscale="log", xlabel=f"gates kept, of {model.trees.gates:,}", ylabel=label)
    axes.set_xticks(kept, [f"{each:,}" for each in kept])
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    if model.classes or data is None:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return figure


def path(model: ForestModel, explanation: ForestExplanation, row: Floats) -> Figure:
    """The mean answer of the training rows that meet each further condition."""
    Rules(model)  # which says why, if there is no summary tree
    if (summary := explanation["summary"]) is None:
        raise UnsupportedError("the summary tree knows nothing of a class that was only taught")
    conditions, shares, answers = zip(*summary_steps(explanation), strict=True)
    probability = explanation["probability"]
    own, shown = answer_of(explanation), number if probability is None else percent
    figure, axes = canvas(9.5, 2.1 + 0.6 * len(conditions), _title(model, explanation))
    places = np.arange(len(conditions))
    for at in places[1:]:
        colour = UP if answers[at] >= answers[at - 1] else DOWN
        axes.plot(answers[at - 1 : at + 1], places[at - 1 : at + 1], color=colour, linewidth=2.2)
    axes.scatter(answers, places, s=30 + 260 * np.array(shares), c="white", ec=INK, zorder=3)
    axes.scatter(own, len(places), s=60, c=INK, marker="D", zorder=3)
    axes.plot([answers[-1], own], [places[-1], len(places)], ":", color=MUTED)
    if "interval" in explanation:
        axes.axvspan(*explanation["interval"], **_INTERVAL)
    labels = [*(textwrap.fill(each, 58) for each in conditions), LAST_STEP]
    axes.set_yticks(range(len(labels)), labels, size=9)
    axes.set_ylim(len(places) + 0.5, -0.5)
    figures = axes.secondary_yaxis("right")
    facts = [f"{shown(a)}  ({percent(s)} of rows)" for a, s in zip(answers, shares, strict=True)]
    figures.set_yticks(range(len(labels)), [*facts, shown(own)], size=9)
    for each in (axes, figures):
        each.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=FAINT, linewidth=0.5)
    axes.margins(x=0.08)
    if probability is not None:
        axes.set_xlim(-0.04, 1.04)
    label_answers(axes.xaxis, model)
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("probability of " * (probability is not None) + short(explanation["target"]))
    figure.supxlabel(textwrap.fill(summary["note"], 125), x=0.01, ha="left", size=9, color=MUTED)
    return figure


def tree(model: ForestModel, row: Floats | None) -> Figure:
    """Every rule, indented by its depth, with a row's path highlighted."""
    rules = Rules(model)
    listed = list(rules)
    route = [] if row is None else rules.taken(row)
    # A long condition takes several lines, since its end may be all that tells it from another.
    texts = [textwrap.wrap(rule.condition, 96 - 3 * rule.depth) for rule in listed]
    places = np.cumsum([0, *map(len, texts)])
    figure, axes = canvas(10, 1.3 + 0.24 * places[-1], rules.note.replace(". ", ".\n"))
    parents = [-1.0]
    for rule, lines, at in zip(listed, texts, places, strict=False):
        taken, left = rule.node in route, _INDENT * rule.depth
        parents[rule.depth + 1 :] = [at + len(lines) - 0.65]
        line = {"color": UP, "linewidth": 2, "zorder": 3} if taken else {"color": FAINT}
        axes.plot([left, left, left + 0.008], [parents[rule.depth], at, at], **line)
        style: dict[str, Any] = {"va": "center", "size": 8.5, "color": UP if taken else INK}
        for below, text in enumerate(lines):
            axes.text(left + 0.012, at + below, text, **style)
        if rule.last:
            axes.text(0.925, at, short(rule.answer, 36), ha="right", weight="bold", **style)
        axes.text(1, at, percent(rule.share), ha="right", va="center", size=8.5, color=MUTED)
    axes.text(1, -1, "of rows", ha="right", va="center", size=8.5, color=MUTED)
    axes.set(xlim=(-0.005, 1), ylim=(places[-1], -1.5))
    axes.set_axis_off()
    return figure
