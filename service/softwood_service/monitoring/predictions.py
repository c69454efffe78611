"""Logged predictions as callers see them: one by one, as one file, and explained as they were."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.errors import UnsupportedError
from softwood.forest.model import ForestModel
from softwood.labels import Label
from softwood.lessons.state import Delete
from softwood.model import Model
from softwood.monitoring.review import is_audit
from softwood.versions import checksum
from softwood_service.errors import Conflict, NotFound
from softwood_service.monitoring.monitor import AnswerReader, Monitor, values_of
from softwood_service.served import Served
from softwood_service.store.database import time_text
from softwood_service.store.predictions import Filters, Logged
from softwood_service.teaching.export import Export, csv_cell, csv_file, row_cells
from softwood_service.teaching.teach import shown_labels

Json = dict[str, Any]

_EXPORTED = ("reference", "id", "logged_at", "version", "prediction", "probability")


def describer(model: Model) -> Callable[[Logged], Json]:
    """The prediction is as it was answered, and the outcome under its class's present name."""
    shown = shown_labels(model)

    def described(each: Logged) -> Json:
        outcome = each.answer.outcome
        return {
            "id": each.id,
            "reference": each.reference,
            "row": each.row_for(model.schema),
            "logged_at": time_text(each.answer.logged_at),
            "prediction": each.prediction,
            "probability": each.probability,
            "outcome": None if outcome is None else shown(orjson.loads(outcome)),
            "version": each.version,
            "bundle": each.bundle,
            "revision": each.revision,
            "audit": is_audit(each.id),
            "dismissed": bool(each.dismissed),
            "labelled": bool(each.labelled),
        }

    return described


def export(monitor: Monitor, served: Served, filters: Filters) -> Export:
    """The outcome is in the target's column, so that `evaluate` and `compare` can read the file."""
    with monitor.log(served.name) as log:
        count = log.count(filters)
    model = served.latest.model
    schema, targets, describe = model.schema, model.target_schema.targets, describer(model)
    own = [*(model.columns or ["image"]), *targets]
    others = [schema.reference or "reference", *_EXPORTED[1:]]
    taken = {*own, others[0]}
    names = [f"logged_{n}" if n in (taken if at else own) else n for at, n in enumerate(others)]

    def lines(page: list[Logged]) -> Iterator[list[Any]]:
        items = list(map(describe, page))
        for each, cells in zip(items, row_cells(schema, [e["row"] for e in items]), strict=True):
            outcome = each["outcome"] if len(targets) > 1 else [each["outcome"]]
            facts = (csv_cell(each[key]) for key in _EXPORTED)
            yield [*facts, *cells, *map(csv_cell, outcome or [None] * len(targets))]

    return csv_file([*names, *own], map(lines, monitor.pages(served, filters)), count)


def version_of(served: Served, logged: Logged) -> int:
    """The number that the bundle which answered has now. Raises NotFound."""
    paths = served.versions()
    for version in sorted(paths, key=lambda each: each != logged.version):
        if (checksum(paths[version]) or "").startswith(logged.bundle):
            return version
    raise NotFound(
        f"version {logged.version}, which gave this answer, is gone from the models folder; put it"
        f" back to have the answer explained. Its checksum begins with {logged.bundle}"
    )


def explanation(
    monitor: Monitor, served: Served, trained: Model, logged: Logged, target: Label | None, top: int
) -> dict[str, Any]:
    """The trained model's explanation, with the logged answer and the lessons that voted on it.

    `served` is the version that answered. `trained` is its bundled model as the caller may see it.
    """
    model = served.latest.model
    if model.state.deleted:  # An erased example is not shown, even to explain the past.
        trained = trained.apply(Delete(model.state.deleted))
    if not len(values := values_of(trained, [logged])[1]):
        raise Conflict("this release cannot read the logged row")
    top, found = min(top, model.nodes), {}
    with suppress(UnsupportedError):  # It had nothing but lessons to answer from.
        rows = [logged.row_for(model.schema)]
        [found] = trained.explain_values(values, target, top, rows=rows)
    if isinstance(model, ForestModel):
        answers = _as_answered(monitor, served, logged, values)
        found |= model.explain_answers(values, answers, target, top)[0]
    else:
        found["probability"] = logged.probability
    return found | {
        "prediction": logged.prediction,
        "lessons": [{"id": id} for id in logged.voters or ()],
        "id": logged.id,
        "logged_at": time_text(logged.answer.logged_at),
        "version": served.version,
        "revision": logged.revision,
    }


def _as_answered(monitor: Monitor, served: Served, logged: Logged, values: Floats) -> Answers:
    """Over the classes of that time. One that has been renamed twice gets its present name."""
    model: Model = served.latest.model
    answer = logged.answer
    with monitor.log(served.name) as log:
        if answer.classes is None or answer.outputs is None:
            _, answers = AnswerReader(model, {}).read(log, [answer])
        else:
            trained = model.bundle.target_schema.classes
            then = log.class_lists()[answer.classes]
            classes = tuple(each if each in trained else model.shown_label(each) for each in then)
            outputs = np.frombuffer(answer.outputs, "<f4")[None]
            answers = Answers(outputs, classes, np.array([answer.chosen]))
    if (before := served.bundled.answer(values)).intervals is not None:
        shift = answers.outputs - before.outputs
        answers.intervals = before.intervals + shift.reshape(*before.intervals.shape[:-1], 1)
    return answers
