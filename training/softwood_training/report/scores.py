"""The report's sections on how good the answers are: overall, and by segment.

The report's sections on whether answers can be taken at face value, and on the threshold.
"""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from softwood.arrays import Floats, Ints
from softwood.cli.layout import SCORE_NAMES, score_text, share_text, validation_line
from softwood.display import number, percent, plain
from softwood.forest.thresholds import cheapest, cost_curve
from softwood_training.plots.style import DOWN, FAINT, INK, UP, canvas, short
from softwood_training.report.evidence import Evidence, Segments
from softwood_training.report.markup import Markup, paragraph, picture, table, tag

RESAMPLES = 200
FEW_ROWS = 30
_RESAMPLED_CELLS = 20_000  # rows times ranked classes, in each resample
_Z = 1.96
_WIDEST_MATRIX = 12


def overall(evidence: Evidence) -> list[Markup]:
    scores, seen = evidence.scores(), evidence.seen
    names = [name for name in SCORE_NAMES if scores.get(name) is not None]
    bounds = intervals(evidence, np.arange(len(evidence.data)), scores, names)
    header = ["score", f"on {scores['rows']:,} rows", "95% interval"]
    rows = [[SCORE_NAMES[name], _text(name, scores[name]), _span(name, bounds)] for name in names]
    if seen is not None and seen.any() and evidence.weights[~seen].any():
        fresh = evidence.scores(np.flatnonzero(~seen))
        header.append(f"on the {fresh['rows']:,} new rows")
        rows = [[*row, _text(name, fresh[name])] for row, name in zip(rows, names, strict=True)]
    parts = [
        table(header, rows),
        paragraph(
            f"An interval says how far a score would move with another sample of as many rows, "
            f"taken as independent. It is from {RESAMPLES} resamples"
            + (", or for the error, Wilson's." if "error" in names else ".")
        ),
        paragraph(f"At training: {validation_line(evidence.model.bundle.scores)}"),
    ]
    if by_target := scores.get("rmse_by_target"):
        listed = [(name, _text("rmse", rmse)) for name, rmse in by_target.items()]
        parts.append(table(["target", "RMSE"], listed))
    return parts + (_by_class(scores) if "classes" in scores else [])


def by_segment(evidence: Evidence, segmentations: dict[str, Segments]) -> list[Markup]:
    parts = []
    for column, segments in segmentations.items():
        rows = [
            _segment(evidence, name, some)
            for name, some in segments.items()
            if evidence.weights[some].any()
        ]
        parts += [tag("h3", plain(column)), table(list(rows[0]), [list(r.values()) for r in rows])]
    return [*parts, paragraph(f"A segment marked * has under {FEW_ROWS} rows, and says little.")]


def intervals(
    evidence: Evidence, rows: Ints, scores: dict[str, Any], names: list[str]
) -> dict[str, tuple[float, float]]:
    """95% intervals. Of many rows fewer are resampled, and the spread is scaled to match."""
    found = {}
    if "error" in names:
        weights = evidence.weights[rows]
        found["error"] = _wilson(scores["error"], weights.sum() ** 2 / (weights @ weights))
    rows, random = rows[evidence.weights[rows] > 0], np.random.default_rng(0)
    classes = len(evidence.model.classes)
    size = min(len(rows), max(1000, _RESAMPLED_CELLS // (classes if classes > 2 else 1)))
    if others := [name for name in names if name not in found]:
        drawn = [evidence.scores(random.choice(rows, size)) for _ in range(RESAMPLES)]
        for name in others:
            if known := [each[name] for each in drawn if each[name] is not None]:
                bounds = np.quantile(known, [0.025, 0.975])
                if size < len(rows):
                    bounds = scores[name] + (bounds - np.median(known)) * (size / len(rows)) ** 0.5
                found[name] = float(bounds[0]), float(bounds[1])
    return found


def _wilson(share: float, count: float) -> tuple[float, float]:
    pull = _Z**2 / count
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side) / (1 + pull) for side in (-margin, margin))
    return max(low, 0.0), min(high, 1.0)


def _segment(evidence: Evidence, name: str, rows: Ints) -> dict[str, str]:
    scores, target_schema = evidence.scores(rows), evidence.model.target_schema
    headline = "error" if target_schema.classes else "rmse"
    cells = {
        "segment": name + " *" * (len(rows) < FEW_ROWS),
        "rows": f"{len(rows):,}",
        SCORE_NAMES[headline]: _text(headline, scores[headline]),
        "95% interval": _span(headline, intervals(evidence, rows, scores, [headline])),
    }
    weights, labels = evidence.weights[rows], evidence.data.labels[rows]
    if len(target_schema.classes) == 2:
        at, said = target_schema.positive_index, np.asarray(evidence.answers.chosen)[rows]
        positive, wrong = plain(target_schema.classes[at]), weights * (said != labels)
        cells["ROC AUC"] = _text("roc_auc", scores["roc_auc"])
        cells[f"are {positive}"] = percent(np.average(labels == at, weights=weights))
        cells[f"called {positive}"] = percent(np.average(said == at, weights=weights))
        for title, among in [("false positives", labels != at), ("false negatives", labels == at)]:
            mass = weights @ among
            cells[f"{title[:-1]} rate"] = share_text(wrong @ among / mass if mass else None)
    elif target_schema.classes:
        cells["log loss"] = _text("log_loss", scores["log_loss"])
    elif target_schema.width == 1:
        for title, of in [("mean", labels), ("mean answer", evidence.answers.outputs[rows])]:
            cells[title] = number(np.average(of[:, 0], weights=weights))
    return cells


def _by_class(scores: dict[str, Any]) -> list[Markup]:
    classes = scores["classes"]
    rows = [
        (each["class"], _count(each["rows"]), *map(share_text, (each["precision"], each["recall"])))
        for each in scores["per_class"]
    ]
    header = ["class", "rows", "precision", "recall"]
    if len(classes) <= _WIDEST_MATRIX:
        header += [f"called {plain(each)}" for each in classes]
        counts = scores["confusion_matrix"]
        rows = [(*row, *map(_count, own)) for row, own in zip(rows, counts, strict=True)]
    return [table(header, rows)]


def _count(weight: float) -> str:
    return f"{weight:,}" if isinstance(weight, int) else number(weight)


def _text(name: str, score: float | None) -> str:
    return "-" if score is None else score_text(name, score)


def _span(name: str, bounds: dict[str, tuple[float, float]]) -> str:
    return " to ".join(_text(name, each) for each in bounds[name]) if name in bounds else "-"


COSTS = ((1.0, 1.0), (1.0, 5.0), (5.0, 1.0))
"""Of a false positive and a false negative, where the user gives none."""
_GROUPS = 10
_MOST_TARGETS = 4


def calibration(evidence: Evidence) -> list[Markup]:
    target_schema, answers, labels = (
        evidence.model.target_schema,
        evidence.answers,
        evidence.data.labels,
    )
    if len(target_schema.classes) == 2:
        at = target_schema.positive_index
        subject = f"chance of {short(target_schema.classes[at])}"
        return _reliability(evidence, subject, answers.outputs[:, at], (labels == at) * 1.0)
    if target_schema.classes:
        own = answers.outputs[np.arange(len(labels)), answers.chosen]
        return _reliability(
            evidence, "chance of being right", own, (labels == answers.chosen) * 1.0
        )
    parts = []
    for at, target in enumerate(target_schema.targets[:_MOST_TARGETS]):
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
    target_schema, weights = evidence.model.target_schema, evidence.weights
    if len(target_schema.classes) != 2:
        return [paragraph("Only a model of two classes has a threshold.")]
    at, now = (
        target_schema.positive_index,
        0.5 if target_schema.threshold is None else target_schema.threshold,
    )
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
    axes.set(xlim=(0, 1), xlabel=f"threshold on the chance of {short(target_schema.classes[at])}")
    axes.set_ylim(bottom=0)
    axes.legend()
    header = ["costs of a false positive and negative", "cost now", "cheapest threshold"]
    return [
        picture(figure, "The mean cost of a row against the threshold"),
        table([*header, "its cost", "its precision", "its recall"], rows),
        paragraph(
            f"Positive means {plain(target_schema.classes[at])}. The cheapest threshold was "
            "chosen on these same rows, so its cost is a little low. softwood threshold sets it on "
            "a forest."
        ),
    ]


def _reliability(evidence: Evidence, subject: str, said: Floats, found: Floats) -> list[Markup]:
    """Rows in groups of rising answers: each group's mean answer against its mean label."""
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
