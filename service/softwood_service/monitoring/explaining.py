"""Why a logged prediction was answered as it was. Nothing is replayed."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.errors import UnsupportedError
from softwood.forest.model import ForestModel
from softwood.labels import Label
from softwood.lessons.state import Delete
from softwood.model import Model
from softwood.versions import checksum
from softwood_service.errors import Conflict, NotFound
from softwood_service.monitoring.answers import AnswerReader
from softwood_service.monitoring.monitor import Monitor, time_text, values_of
from softwood_service.served import Served
from softwood_service.store.predictions import Logged


def version_of(logged: Logged, paths: Mapping[int, Path]) -> int:
    """The number that the bundle which answered has now. Raises NotFound."""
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
    if (row := values_of(trained, [logged])[0]) is None:
        raise Conflict("this release cannot read the logged row")
    values, top, found = row[None], min(top, model.nodes), {}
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
