"""The report's figures on what the model does: importance, dependence and monotone columns."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softwood.arrays import Floats
from softwood.data.codecs import Codec
from softwood.display import plain
from softwood.monitoring.scores import headline_scores
from softwood_training.plots.style import DOWN, UP, class_colours, label_answers, short
from softwood_training.report.evidence import Evidence, Row

_DEPENDENCE_COLUMNS = 9
_POINTS, _CATEGORIES, _CURVES = 24, 10, 8


def importances(evidence: Evidence) -> dict[str, float]:
    """By column, largest first. A boundary model's is what shuffling it adds to the loss."""
    model = evidence.model
    if model.schema.image:
        return {}
    if known := model.importance()["importance"]:
        return dict(known)
    data = replace(evidence.data.take(evidence.sample), weights=None)
    order = np.random.default_rng(0).permutation(len(data))

    def loss(slots: slice) -> float:
        values = data.values.copy()
        values[:, slots] = data.values[order, slots]
        answers = model.answer(values)
        scores = headline_scores(data, answers.outputs, answers.chosen)
        return scores["log_loss" if model.classes else "rmse"]

    start = loss(slice(0))
    slots = zip(model.schema.part_names, model.schema.slots, strict=True)
    found = [(name, loss(slot) - start) for name, slot in slots]
    return dict(sorted(found, key=lambda each: -each[1]))


def dependence(evidence: Evidence, columns: list[str]) -> tuple[Figure, str]:
    """The partial dependence on the first few columns, and the words for what it shows."""
    names = columns[:_DEPENDENCE_COLUMNS]
    target_schema, across = evidence.model.target_schema, min(3, len(names))
    labels = target_schema.classes or target_schema.targets
    shown = [target_schema.positive_index] if len(target_schema.classes) == 2 else [0]
    if len(target_schema.classes) > 2:
        shown = np.argsort(-evidence.answers.outputs.sum(axis=0))[:_CURVES].tolist()
    down = -(-len(names) // across)
    figure = Figure((3.4 * across + 0.4, 2.7 * down + 0.4), layout="constrained")
    for at, name in enumerate(names):
        axes = figure.add_subplot(down, across, at + 1, sharey=figure.axes[0] if at else None)
        _draw_dependence(axes, evidence, name, shown)
    if len(shown) > 1:
        keys = [short(labels[at], 24) for at in shown]
        figure.legend(figure.axes[0].lines, keys, loc="outside upper center", ncols=across + 1)
    subject = "each class" if len(shown) > 1 else plain(labels[shown[0]])
    return figure, f"chance of {subject}" if target_schema.classes else subject


def monotone_checks(evidence: Evidence) -> list[Row]:
    """For each monotone column, how often the answer moves the wrong way as it rises."""
    model, rows = evidence.model, []
    for name, sign in (model.bundle.settings.get("monotone") or {}).items():
        at = model.target_schema.positive_index if model.classes else 0
        subject = f"the chance of {plain(model.classes[at])}" if model.classes else "the answer"
        steps = np.diff(_swept(evidence, name)[2][:, :, at], axis=0) * sign
        rows.append(
            {
                "as this column rises": name,
                subject: "never falls" if sign > 0 else "never rises",
                "steps tried": f"{steps.size:,}",
                "violations": f"{int((steps < 0).sum()):,}",
            }
        )
    return rows


def _swept(evidence: Evidence, name: str) -> tuple[Codec, Floats, Floats]:
    """A column's codec, values of it, and the sample's answers at each: (values, rows, outputs)."""
    model, at = evidence.model, evidence.model.schema.part_names.index(name)
    codec, slot = model.schema.codecs[at], model.schema.slots[at].start
    own = evidence.data.values[:, slot]
    if not codec.ordered:
        most = _POINTS if codec.has_order else _CATEGORIES
        grid = np.arange(min(len(codec.column.categories), most), dtype=float)
    elif len(own := own[~np.isnan(own)]):
        # Quantiles of the rows follow their bulk, and those of the distinct values their tail.
        shares = np.linspace(0.01, 0.99, _POINTS // 2)
        quantiles = [np.quantile(of, shares, method="nearest") for of in (own, np.unique(own))]
        grid = np.unique(quantiles)
    else:
        grid = np.array([codec.column.typical])
    values, answers = evidence.data.values[evidence.sample], []
    for value in grid:
        values[:, slot] = value
        answers.append(model.answer(values).outputs)
    return codec, grid, np.reshape(answers, (len(grid), len(values), model.target_schema.width))


def _draw_dependence(axes: Axes, evidence: Evidence, name: str, shown: list[int]) -> None:
    model = evidence.model
    codec, grid, answers = _swept(evidence, name)
    colours = class_colours(len(shown)) if len(shown) > 1 else [UP, DOWN]
    marks = "-" if codec.ordered and len(grid) > 2 else "o-" if codec.column.in_order else "o"
    for at, colour in zip(shown, colours, strict=False):
        axes.plot(grid, answers[:, :, at].mean(axis=1, dtype=float), marks, color=colour)
    if codec.datatype != "FP64" or len(grid) <= 2:
        ticks = grid[:: max(1, len(grid) // 3)] if codec.ordered else grid
        names = [short(codec.write(each), 19) for each in ticks.tolist()]
        axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", size=8)
    else:
        axes.locator_params(axis="x", nbins=4)
    label_answers(axes.yaxis, model)
    axes.set_title(short(name, 34))
    axes.grid(axis="y", alpha=0.3)
