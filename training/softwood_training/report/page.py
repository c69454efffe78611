"""The report as a whole, and its sections on the data and the settings."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from softwood.display import percent, plain
from softwood.monitoring.comparison import title
from softwood_training.plots.style import styled
from softwood_training.report import behaviour, scores
from softwood_training.report import scores as probabilities
from softwood_training.report.evidence import Evidence, column_segments
from softwood_training.report.markup import Markup, document, paragraph, table, tag

_DEFAULT_SEGMENTS = 2
_MOST_COLUMNS = 200


def page(evidence: Evidence, costs: tuple[float, float] | None, comparison: str | None) -> str:
    """`comparison` is with another version, as `softwood compare` prints it."""
    ranked = behaviour.importances(evidence)
    leading = [name for name in ranked if name in evidence.plain_columns][:_DEFAULT_SEGMENTS]
    segments = evidence.segments or {name: column_segments(evidence.data, name) for name in leading}
    hint = "These are by the most important columns. " * bool(leading) + "--by COL picks any."
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it shows as a box, plainly enough
        sections = {
            "Data": _data(evidence),
            "Scores": scores.overall(evidence),
            "Calibration": probabilities.calibration(evidence),
            "Cost by threshold": probabilities.costs(evidence, costs),
            "Scores by segment": ([] if evidence.segments else [paragraph(hint)])
            + (scores.by_segment(evidence, segments) if segments else []),
            "Importance": behaviour.importance(evidence, ranked),
            "Partial dependence": behaviour.dependence(evidence, ranked),
            "Summary tree": behaviour.summary_tree(evidence),
            "Constraints": behaviour.constraints(evidence),
            "Comparison": [
                tag("pre", comparison)
                if comparison
                else paragraph("No other version was given; --against MODEL adds one.")
            ],
            "Settings": _settings(evidence),
        }
    return document(f"Model report: {title(evidence.model)}", _lead(evidence), sections)


def _lead(evidence: Evidence) -> list[Markup]:
    model, seen, rows = evidence.model, evidence.seen, len(evidence.data)
    kind = "soft forest" if model.kind == "forest" else "boundary model"
    lead = [
        paragraph(
            f"A {kind} for the {model.task} of {', '.join(model.target_schema.targets)}, "
            "scored on the "
            f"{rows:,} labelled rows of {evidence.path.name}."
        )
    ]
    if seen is None:
        text = "This model keeps no hashes of its training rows. If any are here, they flatter it."
        lead.append(paragraph(text))
    elif seen.mean() > 0.05:
        text = f"The model was trained on or taught {seen.sum():,} of these {rows:,} rows"
        lead.append(paragraph(f"{text}, so it will do worse on new ones than shown.", True))
    return lead


def _data(evidence: Evidence) -> list[Markup]:
    model, path, seen = evidence.model, evidence.path, evidence.seen
    facts: list[tuple[str, object]] = [("file", path.name), ("rows", f"{len(evidence.data):,}")]
    if path.is_file():
        with path.open("rb") as file:
            facts.append(("SHA-256", hashlib.file_digest(file, "sha256").hexdigest()))
    if seen is not None:
        facts.append(("also in training", f"{seen.sum():,} rows"))
    if evidence.data.weights is not None:
        facts.append(("weighted", "yes"))
    if image := model.schema.image:
        facts.append(("pictures", f"{image.height} x {image.width} x {image.channels}"))
    parts = [table(["the data", ""], facts, 2)]
    if columns := list(_columns(evidence)):
        header = ["column", "type", "in training", "missing here", "unlike training"]
        parts.append(table(header, columns[:_MOST_COLUMNS], 3))
    if len(columns) > _MOST_COLUMNS:
        parts.append(paragraph(f"These are the first {_MOST_COLUMNS} of {len(columns):,} columns."))
    return parts


def _columns(evidence: Evidence) -> Iterator[tuple[str, ...]]:
    schema = evidence.model.schema
    for at, described in zip(schema.positions, schema.describe()["columns"], strict=True):
        codec, values = schema.codecs[at], evidence.data.values[:, schema.slots[at].start]
        known = codec.remark()
        if "low" in described:
            known = f"{plain(described['low'])} to {plain(described['high'])}"
        low, high = codec.usual()
        shares = np.isnan(values).mean(), ((values < low) | (values > high)).mean()
        yield (
            described["name"],
            described["type"],
            known,
            *(percent(s) if s else "-" for s in shares),
        )


def _settings(evidence: Evidence) -> list[Markup]:
    model = evidence.model
    described, chosen = model.describe(), model.bundle.details.get("chosen", ())
    facts = {name: described.get(name) for name in ("kind", "trees", "nodes", "digest")}
    facts["report written by"] = f"softwood {version('softwood')}"
    settings = [
        (name, _shown(value) + " (chosen on validation rows)" * (name in chosen))
        for name, value in described["settings"].items()
        if value is not None
    ]
    return [table(["the model", ""], facts.items(), 2), table(["setting", "value"], settings, 2)]


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
