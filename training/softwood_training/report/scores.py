"""The report's figures on how good the answers are: scores, misses, calibration and costs."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from softwood.arrays import Array, Floats, Ints
from softwood.display import (
    SCORE_NAMES,
    WIDEST_MATRIX,
    cell_text,
    number,
    percent,
    plain,
    score_text,
    share_text,
)
from softwood.forest.thresholds import cheapest, cost_curve
from softwood.monitoring.quality import wilson
from softwood.monitoring.scores import decision_scores
from softwood_training.plots.style import DOWN, FAINT, INK, UP, canvas, label_answers, short
from softwood_training.report.evidence import Evidence, Row, Segments

RESAMPLES = 200
FEW_ROWS = 30
_RESAMPLED_CELLS = 20_000  # rows times ranked classes, in each resample
_COSTS = ((1.0, 1.0), (1.0, 5.0), (5.0, 1.0))  # of a false positive and a false negative
_GROUPS = 10
_MOST_TARGETS = 4
_MISSES = 10
_MISS_COLUMNS = 3


class Calibration(NamedTuple):
    subject: str
    gap: str
    figure: Figure
    groups: list[Row]


def overall(evidence: Evidence, scores: dict[str, Any]) -> list[Row]:
    names, seen = [name for name in SCORE_NAMES if scores.get(name) is not None], evidence.seen
    intervals = _intervals(evidence, np.arange(len(evidence.data)), scores, names)
    rows = [
        {
            "score": SCORE_NAMES[name],
            f"on {scores['rows']:,} rows": score_text(name, scores[name]),
            "95% interval": intervals[name],
        }
        for name in names
    ]
    if seen is not None and seen.any() and evidence.weights[~seen].any():
        fresh = evidence.scores(np.flatnonzero(~seen))
        for row, name in zip(rows, names, strict=True):
            row[f"on the {fresh['rows']:,} new rows"] = score_text(name, fresh[name])
    return rows


def by_class_or_target(scores: dict[str, Any]) -> list[Row]:
    if "classes" not in scores:
        targets = scores.get("rmse_by_target", {}).items()
        return [{"target": name, "RMSE": score_text("rmse", rmse)} for name, rmse in targets]
    rows = []
    for each, counts in zip(scores["per_class"], scores["confusion_matrix"], strict=True):
        row = {"class": each["class"], "rows": _count(each["rows"])}
        row |= {name: share_text(each[name]) for name in ("precision", "recall")}
        if len(counts) <= WIDEST_MATRIX:
            called = zip(scores["classes"], counts, strict=True)
            row |= {f"called {plain(label)}": _count(count) for label, count in called}
        rows.append(row)
    return rows


def by_segment(evidence: Evidence, segments: Segments) -> list[Row]:
    weighed = {name: rows for name, rows in segments.items() if evidence.weights[rows].any()}
    return [_segment(evidence, name, rows) for name, rows in weighed.items()]


def calibration(evidence: Evidence) -> list[Calibration]:
    target_schema, answers = evidence.model.target_schema, evidence.answers
    labels = evidence.data.labels
    if len(target_schema.classes) == 2:
        at = target_schema.positive_index
        subject = f"chance of {short(target_schema.classes[at])}"
        return [_calibration(evidence, subject, answers.outputs[:, at], labels == at)]
    if target_schema.classes:
        own = answers.outputs[np.arange(len(labels)), answers.chosen]
        return [_calibration(evidence, "chance of being right", own, labels == answers.chosen)]
    return [
        _calibration(evidence, short(target), answers.outputs[:, at], labels[:, at])
        for at, target in enumerate(target_schema.targets[:_MOST_TARGETS])
    ]


def costs(evidence: Evidence, given: tuple[float, float] | None) -> tuple[Figure, list[Row]]:
    """For two classes, the mean cost of a row at each threshold."""
    target_schema, weights = evidence.model.target_schema, evidence.weights
    at, threshold = target_schema.positive_index, target_schema.threshold
    chances, truth = evidence.answers.outputs[:, at], evidence.data.labels == at
    figure, axes = canvas(6.6, 3.6, "Mean cost of a row")
    rows = []
    for (fp, fn), colour in zip([given] if given else _COSTS, (INK, UP, DOWN), strict=False):
        thresholds, curve = cost_curve(chances, truth, weights, fp, fn)
        best, name = cheapest(thresholds, curve, fp, fn), f"{fp:g} and {fn:g}"
        every = slice(None, None, len(curve) // 1000 + 1)
        axes.plot(thresholds[every], curve[every], color=colour, label=f"costs of {name}")
        axes.scatter(thresholds[best], curve[best], color=colour, zorder=3)
        now = decision_scores(np.asarray(evidence.answers.chosen) == at, truth, weights, fp, fn)
        least = decision_scores(chances >= thresholds[best], truth, weights, fp, fn)
        rows.append(
            {
                "costs of a false positive and negative": name,
                "cost now": number(now.cost),
                "cheapest threshold": f"{thresholds[best]:.3g}",
                "its cost": number(least.cost),
                "its precision": share_text(least.precision),
                "its recall": share_text(least.recall),
            }
        )
    threshold = 0.5 if threshold is None else threshold
    axes.axvline(threshold, color=FAINT, zorder=0, label=f"the model's threshold, {threshold:.3g}")
    axes.set(xlim=(0, 1), xlabel=f"threshold on the chance of {short(target_schema.classes[at])}")
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure, rows


def _intervals(
    evidence: Evidence, rows: Ints, scores: dict[str, Any], names: list[str]
) -> dict[str, str]:
    """95% intervals. Of many rows fewer are resampled, and the spread is scaled to match."""
    found = {}
    if "error" in names:
        weights = evidence.weights[rows]
        effective_rows = weights.sum() ** 2 / (weights @ weights)
        found["error"] = wilson(min(scores["error"], 1) * effective_rows, effective_rows)[1:]
    rows, random = rows[evidence.weights[rows] > 0], np.random.default_rng(0)
    classes = len(evidence.model.classes)
    size = min(len(rows), max(1000, _RESAMPLED_CELLS // (classes if classes > 2 else 1)))
    # Resamples of a few rows are too much alike: of one, they would promise certainty.
    if len(rows) >= FEW_ROWS and (others := [name for name in names if name not in found]):
        drawn = [evidence.scores(random.choice(rows, size)) for _ in range(RESAMPLES)]
        for name in others:
            if known := [each[name] for each in drawn if each[name] is not None]:
                bounds = np.quantile(known, [0.025, 0.975])
                if size < len(rows):
                    bounds = scores[name] + (bounds - np.median(known)) * (size / len(rows)) ** 0.5
                found[name] = float(bounds[0]), float(bounds[1])
    texts = {name: " to ".join(score_text(name, at) for at in found[name]) for name in found}
    return dict.fromkeys(names, "-") | texts


def _segment(evidence: Evidence, name: str, rows: Ints) -> Row:
    scores, target_schema = evidence.scores(rows), evidence.model.target_schema
    headline = next(name for name in ("error", "median_error", "rmse") if name in scores)
    cells = {
        "segment": f"{name} *" if len(rows) < FEW_ROWS else name,
        "rows": f"{len(rows):,}",
        SCORE_NAMES[headline]: score_text(headline, scores[headline]),
        "95% interval": _intervals(evidence, rows, scores, [headline])[headline],
    }
    weights, labels = evidence.weights[rows], evidence.data.labels[rows]
    if len(target_schema.classes) == 2:
        at, chosen = target_schema.positive_index, np.asarray(evidence.answers.chosen)[rows]
        positive, wrong = plain(target_schema.classes[at]), weights * (chosen != labels)
        cells["ROC AUC"] = score_text("roc_auc", scores["roc_auc"])
        cells[f"are {positive}"] = percent(np.average(labels == at, weights=weights))
        cells[f"called {positive}"] = percent(np.average(chosen == at, weights=weights))
        for title, among in [("false positive", labels != at), ("false negative", labels == at)]:
            mass = weights @ among
            cells[f"{title} rate"] = share_text(wrong @ among / mass if mass else None)
    elif target_schema.classes:
        cells["log loss"] = score_text("log_loss", scores["log_loss"])
    elif target_schema.width == 1:
        for title, of in [("mean", labels), ("mean answer", evidence.answers.outputs[rows])]:
            cells[title] = number(np.average(of[:, 0], weights=weights))
    if "coverage" in scores:
        cells[SCORE_NAMES["coverage"]] = percent(scores["coverage"])
    return cells


def _count(weight: float) -> str:
    return f"{weight:,}" if isinstance(weight, int) else number(weight)


def _calibration(evidence: Evidence, subject: str, answers: Floats, labels: Array) -> Calibration:
    """Rows in groups of rising answers: each group's mean answer against its mean label."""
    order = np.argsort(answers, kind="stable")
    order = order[evidence.weights[order] > 0]
    groups = np.array_split(order, int(np.clip(len(order) // 20, 1, _GROUPS)))
    weights = [evidence.weights[rows] for rows in groups]
    expected, observed = (
        np.array([np.average(of[rows], weights=w) for rows, w in zip(groups, weights, strict=True)])
        for of in (answers, labels)
    )
    shown = percent if evidence.model.classes else number
    figure, axes = canvas(5, 4, f"Calibration: {subject}")
    ends = [min(*expected, *observed), max(*expected, *observed)]
    axes.plot(ends, ends, color=FAINT)
    axes.plot(expected, observed, "o-", color=UP)
    axes.set(xlabel="the model's mean answer", ylabel="observed")
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        label_answers(axis, evidence.model)
    gap = np.average(np.abs(expected - observed), weights=list(map(np.sum, weights)))
    rows = zip(groups, expected.tolist(), observed.tolist(), strict=True)
    table = [
        {"rows": f"{len(group):,}", "mean answer": shown(answer), "observed": shown(label)}
        for group, answer, label in rows
    ]
    return Calibration(subject, shown(gap), figure, table)


def worst_misses(evidence: Evidence, columns: list[str]) -> list[Row]:
    """With their cells in the first few of these columns. They go by the first target."""
    data, answers = evidence.data, evidence.answers
    if answers.chosen is None:
        said: Array = answers.outputs[:, 0]
        truth = data.labels[:, 0]
        misses = (said - truth) / (truth if evidence.in_per_cent else 1)
    else:
        said, truth = answers.chosen, data.labels
        misses = answers.outputs[np.arange(len(data)), said] * (said != truth)
    sizes = np.abs(misses) * (evidence.weights > 0)
    worst = np.argsort(-sizes, kind="stable")[: min(_MISSES, np.count_nonzero(sizes))]
    shown = {name: data.schema.part_names.index(name) for name in columns[:_MISS_COLUMNS]}
    rows = []
    for at, cells in zip(worst.tolist(), data.schema.part_cells(data.values[worst]), strict=True):
        row, miss = {"row": f"{evidence.numbers[at]:,}"}, misses[at]
        if classes := data.target_schema.classes:
            row |= {"truth": plain(classes[truth[at]]), "answer": plain(classes[said[at]])}
            row["its probability"] = percent(miss)
        else:
            row |= {"truth": number(truth[at]), "answer": number(said[at])}
            row["off by"] = f"{miss:+.0%}" if evidence.in_per_cent else number(miss, sign=True)
        if answers.intervals is not None:
            row["interval"] = " to ".join(map(number, answers.intervals[at].ravel()[:2]))
        # The space keeps a column that is named like one of the other headings apart from it.
        rows.append(row | {f"{name} ": cell_text(cells[part]) for name, part in shown.items()})
    return rows
