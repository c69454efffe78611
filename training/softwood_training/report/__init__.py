"""A model and its scores as one HTML file for a reviewer: `page.html`, filled with figures."""

import base64
import hashlib
import io
import json
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from matplotlib.figure import Figure

from softwood.display import number, percent, plain, validation_line
from softwood.errors import UnsupportedError
from softwood.explain.summary import Rules
from softwood.forest.model import ForestModel
from softwood.model import Model
from softwood.monitoring.comparison import title
from softwood_training.plots import forest
from softwood_training.plots.style import styled
from softwood_training.report import behaviour, scores
from softwood_training.report.evidence import Evidence, Row, column_segments, plain_columns

_DEFAULT_SEGMENTS = 2


def page(evidence: Evidence, costs: tuple[float, float] | None, comparison: str | None) -> str:
    """`comparison` is with another version, as `softwood compare` prints it."""
    model, importance = evidence.model, behaviour.importances(evidence)
    sweepable = set(plain_columns(evidence.data))
    leading = [name for name in importance if name in sweepable]
    segments = evidence.segments or {
        name: column_segments(evidence.data, name) for name in leading[:_DEFAULT_SEGMENTS]
    }
    described, overall, image = model.describe(), evidence.scores(), model.schema.image
    about = {name: described.get(name) for name in ("kind", "trees", "nodes", "digest")}
    with styled():
        return _template().render(
            title=title(model),
            model=model,
            evidence=evidence,
            positive=described["positive"],
            data=_data(evidence),
            columns=list(_columns(evidence)),
            scores=scores.overall(evidence, overall),
            resamples=scores.RESAMPLES,
            validation=validation_line(model.bundle.scores),
            by_class_or_target=scores.by_class_or_target(overall),
            calibration=scores.calibration(evidence),
            overall=overall,
            misses=scores.worst_misses(evidence, leading),
            costs=scores.costs(evidence, costs) if len(model.classes) == 2 else None,
            segments={name: scores.by_segment(evidence, each) for name, each in segments.items()},
            few_rows=scores.FEW_ROWS,
            importance=importance,
            pixel_importance=isinstance(model, ForestModel) and image and forest.importance(model),
            dependence=behaviour.dependence(evidence, leading) if leading else None,
            rules=_rules(model),
            monotone=behaviour.monotone_checks(evidence),
            comparison=comparison,
            about=about | {"report written by": f"softwood {version('softwood')}"},
            settings=dict(_settings(model)),
        )


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves alone the control characters in users' text.
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
    )
    environment.filters.update(number=number, percent=percent, svg=_svg, thousands="{:,}".format)
    return environment.get_template("page.html")


def _svg(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def _data(evidence: Evidence) -> dict[str, object]:
    path, seen, image = evidence.path, evidence.seen, evidence.model.schema.image
    facts: dict[str, object] = {"file": path.name, "rows": f"{len(evidence.data):,}"}
    if path.is_file():
        with path.open("rb") as file:
            facts["SHA-256"] = hashlib.file_digest(file, "sha256").hexdigest()
    return facts | {
        "also in training": None if seen is None else f"{seen.sum():,} rows",
        "weighted": None if evidence.data.weights is None else "yes",
        "pictures": image and f"{image.height} x {image.width} x {image.channels}",
    }


def _columns(evidence: Evidence) -> Iterator[Row]:
    schema = evidence.model.schema
    for at in schema.positions:
        codec, values = schema.codecs[at], evidence.data.values[:, schema.slots[at].start]
        described, known = codec.describe(), codec.remark()
        if "low" in described:
            known = f"{plain(described['low'])} to {plain(described['high'])}"
        low, high = codec.usual()
        missing, unusual = np.isnan(values).mean(), ((values < low) | (values > high)).mean()
        yield {
            "column": described["name"],
            "type": described["type"],
            "in training": known,
            "missing here": percent(missing) if missing else "-",
            "unlike training": percent(unusual) if unusual else "-",
        }


def _rules(model: Model) -> Rules | str:
    """The summary tree, or why there is none."""
    try:
        return Rules(model)
    except UnsupportedError as error:
        return str(error)


def _settings(model: Model) -> Iterator[tuple[str, str]]:
    chosen = model.bundle.details.get("chosen", ())
    for name, value in model.bundle.settings.items():
        if value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield name, f"{text} (chosen on validation rows)" if name in chosen else text
