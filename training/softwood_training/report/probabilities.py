"""The report's sections on whether answers can be taken at face value, and on the threshold."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from softwood.arrays import Floats
from softwood.cli.layout import share_text
from softwood.display import number, percent, plain
from softwood.thresholds import cheapest, cost_curve
from softwood_training.plots.style import DOWN, FAINT, INK, UP, canvas, short
from softwood_training.report.evidence import Evidence
from softwood_training.report.markup import Markup, paragraph, picture, table

COSTS = ((1.0, 1.0), (1.0, 5.0), (5.0, 1.0))
"""Of a false positive and a false negative, where the user gives none."""
_GROUPS = 10
_MOST_TARGETS = 4


def calibration(evidence: Evidence) -> list[Markup]:
    outcome, answers, labels = evidence.model.outcome, evidence.answers, evidence.data.labels
    if len(outcome.classes) == 2:
        at = outcome.positive_index
        subject = f"chance of {short(outcome.classes[at])}"
        return _reliability(evidence, subject, answers.outputs[:, at], (labels == at) * 1.0)
    if outcome.classes:
        own = answers.outputs[np.arange(len(labels)), answers.chosen]
        return _reliability(
            evidence, "chance of being right", own, (labels == answers.chosen) * 1.0
        )
    parts = []
    for at, target in enumerate(outcome.targets[:_MOST_TARGETS]):
        parts += _reliability(evidence, short(target), answers.outputs[:, at], labels[:, at])
    if answers.intervals is not None:
        low, high = np.moveaxis(answers.intervals.reshape(*labels.shape, 2), 2, 0)
        inside, width = (
            np.average(each.mean(axis=1), weights=evidence.weights)
            for each in ((low <= labels) & (labels <= high), high - low)
        )
        promised = percent(evidence.model.bundle.settings["interval"])
        text = f"The {promised} intervals hold {percent(inside)} of these rows' values"
        parts.append(paragraph(f"{text}, and are {number(width)} wide on average."))
    return parts


def costs(evidence: Evidence, given: tuple[float, float] | None) -> list[Markup]:
    outcome, weights = evidence.model.outcome, evidence.weights
    if len(outcome.classes) != 2:
        return [paragraph("Only a model of two classes has a threshold.")]
    at, now = outcome.positive_index, 0.5 if outcome.threshold is None else outcome.threshold
    chances, truth = evidence.answers.outputs[:, at], evidence.data.labels == at
    figure, axes = canvas(6.6, 3.6, "Mean cost of a row")
    rows = []
    for (fp, fn), colour in zip([given] if given else COSTS, (INK, UP, DOWN), strict=False):
        thresholds, curve = cost_curve(chances, truth, weights, fp, fn)
        best, name = cheapest(thresholds, curve, fp, fn), f"{fp:g} and {fn:g}"
        every = slice(None, None, len(curve) // 1000 + 1)
        axes.plot(thresholds[every], curve[every], color=colour, label=f"costs of {name}")
        axes.scatter(thresholds[best], curve[best], color=colour, zorder=3)
        said = evidence.answers.chosen == at
        cost = np.average(fp * (said & ~truth) + fn * (truth & ~said), weights=weights)
        said = chances >= thresholds[best]
        right, raised, actual = weights @ (said & truth), weights @ said, weights @ truth
        shares = (share_text(right / whole if whole else None) for whole in (raised, actual))
        rows.append((name, number(cost), f"{thresholds[best]:.3g}", number(curve[best]), *shares))
    axes.axvline(now, color=FAINT, zorder=0, label=f"the model's threshold, {now:.3g}")
    axes.set(xlim=(0, 1), xlabel=f"threshold on the chance of {short(outcome.classes[at])}")
    axes.set_ylim(bottom=0)
    axes.legend()
    header = ["costs of a false positive and negative", "cost now", "cheapest threshold"]
    return [
        picture(figure, "The mean cost of a row against the threshold"),
        table([*header, "its cost", "its precision", "its recall"], rows),
        paragraph(
            f"Positive means {plain(outcome.classes[at])}. The cheapest threshold was chosen on "
            "these same rows, so its cost is a little low. softwood threshold sets it on a forest."
        ),
    ]


def _reliability(evidence: Evidence, subject: str, said: Floats, found: Floats) -> list[Markup]:
    """Rows in groups of rising answers: each group's mean answer against its mean outcome."""
    order = np.argsort(said, kind="stable")
    order = order[evidence.weights[order] > 0]
    groups = np.array_split(order, int(np.clip(len(order) // 20, 1, _GROUPS)))
    weights = [evidence.weights[rows] for rows in groups]
    expected, observed = (
        np.array([np.average(of[rows], weights=w) for rows, w in zip(groups, weights, strict=True)])
        for of in (said, found)
    )
    shown = percent if evidence.model.classes else number
    figure, axes = canvas(5, 4, f"Calibration: {subject}")
    ends = [min(*expected, *observed), max(*expected, *observed)]
    axes.plot(ends, ends, color=FAINT)
    axes.plot(expected, observed, "o-", color=UP)
    axes.set(xlabel="the model's mean answer", ylabel="observed")
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis) if evidence.model.classes else ():
        axis.set_major_formatter(PercentFormatter(1))
    gap = np.average(np.abs(expected - observed), weights=list(map(np.sum, weights)))
    rows = zip(groups, expected.tolist(), observed.tolist(), strict=True)
    return [
        paragraph(
            f"Rows are grouped by their answer. A calibrated model's groups lie on the diagonal; "
            f"these are {shown(gap)} from it on average."
        ),
        picture(figure, f"Observed against predicted {subject}"),
        table(
            ["rows", subject, "observed"],
            [(f"{len(g):,}", shown(a), shown(b)) for g, a, b in rows],
            0,
        ),
    ]
