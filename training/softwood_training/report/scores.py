"""The report's sections on how good the answers are: overall, and by segment."""

import math
from typing import Any

import numpy as np

from softwood.arrays import Ints
from softwood.cli.layout import SCORE_NAMES, score_text, share_text, validation_line
from softwood.display import number, percent, plain
from softwood_training.report.evidence import Evidence, Segments
from softwood_training.report.markup import Markup, paragraph, table, tag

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
    scores, outcome = evidence.scores(rows), evidence.model.outcome
    headline = "error" if outcome.classes else "rmse"
    cells = {
        "segment": name + " *" * (len(rows) < FEW_ROWS),
        "rows": f"{len(rows):,}",
        SCORE_NAMES[headline]: _text(headline, scores[headline]),
        "95% interval": _span(headline, intervals(evidence, rows, scores, [headline])),
    }
    weights, labels = evidence.weights[rows], evidence.data.labels[rows]
    if len(outcome.classes) == 2:
        at, said = outcome.positive_index, np.asarray(evidence.answers.chosen)[rows]
        positive, wrong = plain(outcome.classes[at]), weights * (said != labels)
        cells["ROC AUC"] = _text("roc_auc", scores["roc_auc"])
        cells[f"are {positive}"] = percent(np.average(labels == at, weights=weights))
        cells[f"called {positive}"] = percent(np.average(said == at, weights=weights))
        for title, among in [("false positives", labels != at), ("false negatives", labels == at)]:
            mass = weights @ among
            cells[f"{title[:-1]} rate"] = share_text(wrong @ among / mass if mass else None)
    elif outcome.classes:
        cells["log loss"] = _text("log_loss", scores["log_loss"])
    elif outcome.width == 1:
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
