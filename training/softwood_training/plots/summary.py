"""A forest's summary tree, and one row's path through it."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from softwood.arrays import Floats
from softwood.display import number, percent
from softwood.errors import UnsupportedError
from softwood.forest.explaining.text import summary_steps, value_of
from softwood.forest.explanations import ForestExplanation
from softwood.forest.model import ForestModel
from softwood.summary.rules import Rules
from softwood_training.plots.attributions import title_of
from softwood_training.plots.style import DOWN, FAINT, INK, MUTED, UP, canvas, short

_INDENT = 0.02


def path(model: ForestModel, explanation: ForestExplanation) -> Figure:
    """The mean answer of the training rows that meet each further condition."""
    Rules(model)  # which says why, if there is no summary tree
    if (summary := explanation["summary"]) is None:
        raise UnsupportedError("the summary tree knows nothing of a class that was only taught")
    conditions, shares, answers = zip(*summary_steps(explanation), strict=True)
    chance = explanation["probability"]
    own, shown = (value_of(explanation), number) if chance is None else (chance, percent)
    figure, axes = canvas(9.5, 2.1 + 0.6 * len(conditions), title_of(explanation))
    places = np.arange(len(conditions))
    for at in places[1:]:
        colour = UP if answers[at] >= answers[at - 1] else DOWN
        axes.plot(answers[at - 1 : at + 1], places[at - 1 : at + 1], color=colour, linewidth=2.2)
    axes.scatter(answers, places, s=30 + 260 * np.array(shares), c="white", ec=INK, zorder=3)
    axes.scatter(own, len(places), s=60, c=INK, marker="D", zorder=3)
    axes.plot([answers[-1], own], [places[-1], len(places)], ":", color=MUTED)
    labels = [*(textwrap.fill(each, 58) for each in conditions), "the model's own answer"]
    axes.set_yticks(range(len(labels)), labels, size=9)
    axes.set_ylim(len(places) + 0.5, -0.5)
    figures = axes.secondary_yaxis("right")
    facts = [f"{shown(a)}  ({percent(s)} of rows)" for a, s in zip(answers, shares, strict=True)]
    figures.set_yticks(range(len(labels)), [*facts, shown(own)], size=9)
    for each in (axes, figures):
        each.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=FAINT, linewidth=0.5)
    axes.margins(x=0.08)
    if chance is not None:
        axes.set_xlim(-0.04, 1.04)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("chance of " * (chance is not None) + short(explanation["target"]))
    figure.supxlabel(textwrap.fill(summary["note"], 125), x=0.01, ha="left", size=9, color=MUTED)
    return figure


def tree(model: ForestModel, row: Floats | None) -> Figure:
    """Every rule, indented by its depth, with a row's path lit up."""
    rules = Rules(model)
    listed = list(rules)
    route = [] if row is None else next(rules.tree.root.routes(row[None]))[0]
    figure, axes = canvas(12, 1.1 + 0.25 * len(listed), f"Summary tree. {rules.note}")
    parents = [-1.0]
    for at, (depth, condition, node, answer) in enumerate(listed):
        taken = any(node is each for each in route)
        left = _INDENT * depth
        parents[depth + 1 :] = [at + 0.35]
        line = {"color": UP, "linewidth": 2, "zorder": 3} if taken else {"color": FAINT}
        axes.plot([left, left, left + 0.008], [parents[depth], at, at], **line)
        style: dict[str, Any] = {"va": "center", "size": 8.5, "color": UP if taken else INK}
        axes.text(left + 0.012, at, short(condition, 138 - 4 * depth), **style)
        if not node.gate:
            axes.text(0.935, at, short(answer, 36), ha="right", weight="bold", **style)
        axes.text(1, at, percent(node.share), ha="right", va="center", size=8.5, color=MUTED)
    axes.text(1, -1, "of rows", ha="right", va="center", size=8.5, color=MUTED)
    axes.set(xlim=(-0.005, 1), ylim=(len(listed), -1.5))
    axes.set_axis_off()
    return figure
