"""The report's sections on what the model does: importance, dependence, rules and constraints."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from softwood.arrays import Floats
from softwood.display import number, percent, plain
from softwood.errors import UnsupportedError
from softwood.explain.summary import Rules
from softwood.forest.model import ForestModel
from softwood.monitoring.scores import headline_scores
from softwood_training.plots import forest
from softwood_training.plots.style import DOWN, UP, class_colours, short
from softwood_training.report.evidence import Evidence
from softwood_training.report.markup import Markup, bar, paragraph, picture, table, tag

DEPENDENCE_COLUMNS = 9
_MOST_BARS = 40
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
    found = [
        (name, loss(model.schema.slots[evidence.position(name)]) - start) for name in model.columns
    ]
    return dict(sorted(found, key=lambda each: -each[1]))


def importance(evidence: Evidence, ranked: dict[str, float]) -> list[Markup]:
    model = evidence.model
    if isinstance(model, ForestModel):
        if model.schema.image:
            return [picture(forest.importance(model), "The importance of each pixel")]
        scale = {"value": "the target's units", "log": "logarithms"}.get(
            model.graphs.link.scale, "log-odds"
        )
        meaning = f"The mean size of each column's attribution on training rows, in {scale}."
    elif not ranked:
        return [paragraph("A boundary model of pictures is explained by its examples.")]
    else:
        loss = "log loss" if model.classes else "RMSE"
        meaning = (
            f"What shuffling a column adds to the {loss} of {len(evidence.sample)} of these rows."
        )
    largest = max(ranked.values()) or 1.0
    rows = [(name, number(each), bar(each / abs(largest))) for name, each in ranked.items()]
    more = f" These are the first {_MOST_BARS} of {len(rows):,}." * (len(rows) > _MOST_BARS)
    return [paragraph(meaning + more), table(["column", "importance", ""], rows[:_MOST_BARS])]


def dependence(evidence: Evidence, ranked: dict[str, float]) -> list[Markup]:
    names = [name for name in ranked if name in evidence.plain_columns][:DEPENDENCE_COLUMNS]
    if not names:
        return [paragraph("Partial dependence needs a column that is neither text nor a picture.")]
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
    subject = f"chance of {subject}" if target_schema.classes else subject
    return [
        paragraph(
            f"The mean {subject} over {len(evidence.sample)} of these rows, when one column is set "
            "to each value and the others are left alone. Where columns go together, that makes "
            "rows which never occur. It describes the model, and not a cause in the world."
        ),
        picture(figure, f"Partial dependence on {', '.join(map(plain, names))}"),
    ]


def summary_tree(evidence: Evidence) -> list[Markup]:
    try:
        rules = Rules(evidence.model)
    except UnsupportedError as error:
        return [paragraph(f"There is none: {error}.")]
    rows = [
        (
            tag("div", condition, style=f"margin-left:{1.3 * depth:.1f}em"),
            answer if node.gate else tag("b", answer),
            percent(node.share),
        )
        for depth, condition, node, answer in rules
    ]
    guide = " Follow the conditions that are true of a row, inwards, to an answer in bold."
    header = ["condition", "mean answer", "training rows"]
    if not rows:
        return [paragraph(rules.note)]
    return [paragraph(rules.note + guide), table(header, rows), paragraph(rules.gaps)]


def constraints(evidence: Evidence) -> list[Markup]:
    model, parts = evidence.model, []
    if monotone := model.bundle.settings.get("monotone"):
        at = model.target_schema.positive_index if model.classes else 0
        subject = f"chance of {plain(model.classes[at])}" if model.classes else "answer"
        rows = []
        for name, sign in monotone.items():
            steps = np.diff(_swept(evidence, name)[1][:, :, at], axis=0) * sign
            way = "never falls" if sign > 0 else "never rises"
            rows.append((name, way, f"{steps.size:,}", f"{int((steps < 0).sum()):,}"))
        parts += [
            paragraph(
                "These hold for every input, by the way the model is built. As a check, each "
                "column was also stepped through its range on some of these rows."
            ),
            table(["as this column rises", f"the {subject}", "steps tried", "violations"], rows, 2),
        ]
    else:
        parts.append(
            paragraph(
                "No monotone constraint was set: an answer may rise and fall with any column."
            )
        )
    details = model.bundle.details
    if details.get("link") == "log":
        parts.append(paragraph("The answer is an exponential, so it is never negative."))
    if exposure := details.get("exposure"):
        parts.append(paragraph(f"The answer is proportional to {exposure}."))
    teaching = "can be taught, and lessons then change its answers" if model.teachable else None
    return [
        *parts,
        paragraph(f"The model {teaching or 'refuses lessons, which could break them'}."),
    ]


def _swept(evidence: Evidence, name: str) -> tuple[Floats, Floats]:
    """Values of one column, and the sample's answers at each: (values, rows, outputs)."""
    model, at = evidence.model, evidence.position(name)
    codec, slot = model.schema.codecs[at], model.schema.slots[at].start
    own = evidence.data.values[:, slot]
    if not codec.ordered:
        grid = np.arange(min(len(codec.column.categories), _CATEGORIES), dtype=float)
    elif len(own := own[~np.isnan(own)]):
        # Quantiles of the rows follow their bulk, and those of the distinct values their tail.
        shares = np.linspace(0.01, 0.99, _POINTS // 2)
        grid = np.unique(
            [np.quantile(of, shares, method="nearest") for of in (own, np.unique(own))]
        )
    else:
        grid = np.array([codec.column.typical])
    values, answers = evidence.data.values[evidence.sample], []
    for value in grid:
        values[:, slot] = value
        answers.append(model.answer(values).outputs)
    return grid, np.reshape(answers, (len(grid), len(values), model.target_schema.width))


def _draw_dependence(axes: Axes, evidence: Evidence, name: str, shown: list[int]) -> None:
    model = evidence.model
    codec, (grid, answers) = model.schema.codecs[evidence.position(name)], _swept(evidence, name)
    colours = class_colours(len(shown)) if len(shown) > 1 else [UP, DOWN]
    marks = "-" if codec.ordered and len(grid) > 2 else "o"
    for at, colour in zip(shown, colours, strict=False):
        axes.plot(grid, answers[:, :, at].mean(axis=1, dtype=float), marks, color=colour)
    if codec.datatype != "FP64" or len(grid) <= 2:
        ticks = grid[:: max(1, len(grid) // 3)] if codec.ordered else grid
        names = [short(codec.write(each), 19) for each in ticks.tolist()]
        axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", size=8)
    else:
        axes.locator_params(axis="x", nbins=4)
    if model.classes:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(short(name, 34))
    axes.grid(axis="y", alpha=0.3)
