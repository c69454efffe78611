"""A model's quality by period: of what it answered, or of what a version would have answered."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.lessons.absorbed import OUTCOMES, among, id_hashes
from softwood.model import Model
from softwood.monitoring.drift import trained_on
from softwood.monitoring.quality import Quality
from softwood_service.errors import TooLarge
from softwood_service.monitoring.answers import AnswerReader
from softwood_service.monitoring.monitor import Monitor, values_of
from softwood_service.served import Served
from softwood_service.store.outcomes import outcome_id
from softwood_service.store.predictions import Answer, Filters

Period = Literal["day", "week", "month"]
Parts = Iterator[tuple[list[Answer], Answers]]

_STEP_ROWS, _STEP_OUTPUTS = 20_000, 1 << 21
_A_MONDAY = np.datetime64("1970-01-05")


def quality(
    monitor: Monitor, served: Served, filters: Filters, by: Period, replay: bool
) -> dict[str, Any]:
    monitor.flush()
    model = served.latest.model
    with monitor.log(served.name) as log:
        reader = AnswerReader(model, log.class_lists())
    overall = Quality(reader.target_schema)
    periods: dict[Any, Quality] = defaultdict(partial(Quality, reader.target_schema))
    deadline = time.thread_time() + monitor.settings.max_work_seconds
    for found, answers in (_replayed if replay else _as_logged)(monitor, served, filters, reader):
        labelled = np.array([each.outcome is not None for each in found], bool)
        labels = reader.labels(found)
        overall.add(answers, labelled, labels)
        starts = _starts(np.array([each.logged_at for each in found]), by)
        for start in np.unique(starts):
            within = starts == start
            periods[start].add(answers[within], labelled[within], labels[within[labelled]])
        if time.thread_time() > deadline:
            raise TooLarge(
                f"this takes over {monitor.settings.max_work_seconds:g} s of work"
                " (--max-work-seconds); ask for a shorter time with since and until"
            )
    listed = [{"start": f"{at}T00:00:00Z", **periods[at].figures()} for at in sorted(periods)]
    return {"periods": listed, "overall": overall.figures()}


def _as_logged(monitor: Monitor, served: Served, filters: Filters, reader: AnswerReader) -> Parts:
    step = min(_STEP_ROWS, _STEP_OUTPUTS // reader.target_schema.width)
    after = None
    while True:
        with monitor.log(served.name) as log:
            found = log.answers(filters, after, step)
            part = reader.read(log, found)
        yield part
        if len(found) < step:
            return
        after = found[-1].position


def _replayed(monitor: Monitor, served: Served, filters: Filters, reader: AnswerReader) -> Parts:
    """The version answers as it was trained, since a lesson would give its own row's label away."""
    model: Model = served.bundled
    for page in monitor.pages(served, filters):
        readable = [
            each for each in zip(page, values_of(model, page), strict=True) if each[1] is not None
        ]
        values = np.array([row for _, row in readable]).reshape(-1, model.schema.width)
        ids = id_hashes([outcome_id(each.id) for each, _ in readable])
        seen = among(model.bundle.arrays.get(OUTCOMES), ids)
        copies = trained_on(model.bundle, values)
        new = np.flatnonzero(~seen if copies is None else ~seen & ~copies)
        answers = model.answer(values[new])
        if answers.chosen is not None:
            outputs, chosen = reader.folded(answers.outputs, answers.chosen, answers.classes)
            classes, confident = reader.target_schema.classes, answers.confident
            answers = Answers(outputs, classes, chosen, confident=confident)
        yield [readable[at][0].answer for at in new], answers


def _starts(seconds: Floats, by: Period) -> Array:
    """The first day of each time's period, in UTC. A week starts on Monday."""
    days = seconds.astype("datetime64[s]").astype("datetime64[D]")
    if by == "week":
        return np.asarray(days - (days - _A_MONDAY) % np.timedelta64(7, "D"))
    return days.astype("datetime64[M]").astype("datetime64[D]") if by == "month" else days
