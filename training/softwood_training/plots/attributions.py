"""What the columns or pixels contribute: to one row's answer, and to the whole forest."""

import numpy as np
from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.display import number, percent
from softwood.errors import UnsupportedError
from softwood.forest.explaining.text import contributions, scale_text, value_of
from softwood.forest.explanations import ForestExplanation
from softwood.forest.model import ForestModel
from softwood_training.plots.style import DOWN, INK, MUTED, SIGNED, UP, canvas, short

_MOST_BARS = 25


def waterfall(model: ForestModel, explanation: ForestExplanation, row: Floats) -> Figure:
    """From the baseline to this row's output, one column at a time."""
    names, listed = zip(*contributions(explanation, model.schema, row, 10), strict=True)
    amounts, baseline = np.array(listed), explanation["baseline"]
    ends = baseline + np.cumsum(amounts)
    figure, axes = canvas(8, 1.6 + 0.36 * len(names), title_of(explanation))
    places = np.arange(len(names))
    axes.use_sticky_edges = False
    bars = axes.barh(places, amounts, 0.62, ends - amounts, color=np.where(amounts < 0, DOWN, UP))
    axes.bar_label(bars, [number(amount, sign=True) for amount in amounts], padding=4, fontsize=9)
    axes.vlines(ends[:-1], places[:-1], places[1:], color=MUTED, linewidth=0.7)
    start = "average row" if explanation["method"] == "wavelet" else "typical row"
    for text, value, place in [(start, baseline, -1), ("this row", ends[-1], len(names))]:
        axes.plot([value, value], [place, np.clip(place, 0, len(names) - 1)], color=INK, lw=0.9)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        axes.text(value, place, f"{text}: {number(value)}", ha="center", va="center", bbox=backing)
    axes.set_yticks(places, map(short, names))
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) + 0.7, -1.6)
    axes.margins(x=0.17)
    axes.set_xlabel(short(scale_text(explanation), 80))
    return figure


def pixel_map(model: ForestModel, explanation: ForestExplanation, row: Floats) -> Figure:
    """The picture, beside each pixel's attribution."""
    image = model.schema.image
    if image is None:
        raise UnsupportedError("a pixel map needs an image model; try the waterfall")
    figure, axes = canvas(7.4, 3.8, title_of(explanation))
    axes.remove()
    picture, heat = figure.subplots(1, 2)
    shades = np.clip((row.reshape(image.shape) - image.low) / (image.high - image.low), 0, 1)
    picture.imshow(shades, cmap="gray", vmin=0, vmax=1)
    amounts = np.array(explanation["attributions"])
    reach = np.abs(amounts).max() or 1.0
    shown = heat.imshow(amounts, cmap=SIGNED, vmin=-reach, vmax=reach)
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


def title_of(explanation: ForestExplanation) -> str:
    target, probability = short(explanation["target"]), explanation["probability"]
    if probability is None:
        return f"Why {target} is {number(value_of(explanation))}"
    return f"Why {target} has a probability of {percent(probability)}"
