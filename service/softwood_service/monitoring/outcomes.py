"""Recording each outcome on the one prediction that it belongs to, and the quality they show."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.errors import CellError, choices, quoted
from softwood.lessons.absorbed import OUTCOMES, among, id_hashes
from softwood.model import Model
from softwood.monitoring.drift import trained_on
from softwood.monitoring.quality import Quality
from softwood_service.errors import BadRequest, TooLarge
from softwood_service.monitoring.monitor import AnswerReader, Monitor, values_of
from softwood_service.monitoring.writer import given_at
from softwood_service.served import Served
from softwood_service.store import outcomes as stored
from softwood_service.store.database import reference_hashes
from softwood_service.store.outcomes import Outcome, outcome_id
from softwood_service.store.predictions import Answer, Filters, Log
from softwood_service.teaching.teach import read_labels, retired_labels, shown_labels

_STEP = 2000  # Outcomes in one transaction, so that predictions are logged between them.
_UNKNOWN = "unknown: the log has no such prediction. It may have expired, or been erased"
_TOO_EARLY = "unknown: it has no prediction before predicted_before"
_AMBIGUOUS = "ambiguous: it has several predictions, so give predicted_before"
Period = Literal["day", "week", "month"]
Parts = Iterator[tuple[list[Answer], Answers]]

_STEP_ROWS, _STEP_OUTPUTS = 20_000, 1 << 21
_A_MONDAY = np.datetime64("1970-01-05")


class Sent(NamedTuple):
    """Outcomes as they were sent, with an item for each in every field."""

    predictions: Sequence[str | None]
    references: Sequence[str | None]
    """Used where there is no prediction's id."""
    labels: Sequence[Any]
    before: Sequence[float | None]


def record(
    monitor: Monitor, served: Served, sent: Sent, otherwise: tuple[Any, float] | None
) -> dict[str, Any]:
    """`otherwise` is a label, and the time before which every prediction left is to get it.

    A bad label raises CellError, and nothing is recorded. It is safe to send the same again.
    """
    name, model = served.name, served.latest.model
    for at, keys in enumerate(zip(sent.predictions, sent.references, strict=True)):
        if not any(keys):
            raise CellError(at, None, "give a reference, or a prediction's id")
    sent = sent._replace(labels=_as_json(model, sent.labels))
    try:
        others = _as_json(model, otherwise[:1] if otherwise else [])
    except CellError as error:
        raise BadRequest(f"otherwise: {error.problem}") from None
    monitor.flush()
    unmatched: list[dict[str, Any]] = []
    for start in range(0, len(sent.labels), _STEP):
        some = Sent._make(each[start : start + _STEP] for each in sent)
        if ids := list(filter(None, some.predictions)):
            monitor.unpack(name, ids)
        with monitor.log(name, write=True) as log:
            matched = {}
            for at, match in enumerate(_matches(log, some)):
                if isinstance(match, str):
                    named = {"prediction": some.predictions[at], "reference": some.references[at]}
                    unmatched.append({"row": start + at, **named, "reason": match})
                else:
                    matched[match[0]] = Outcome(match[1], some.labels[at])
            stored.record(log.run, name, matched)
    reply = {"recorded": len(sent.labels) - len(unmatched), "unmatched": unmatched}
    if otherwise:
        # These have an outcome, which the caller has yet to place. It is not the other label.
        spared = [each["reference"] for each in unmatched if each["reason"] == _AMBIGUOUS]
        count = _record_the_rest(monitor, name, others[0], otherwise[1], spared)
        reply |= {"recorded": len(sent.labels) - len(unmatched) + count, "otherwise": count}
    monitor.follow_audits(served)
    return reply


def _as_json(model: Model, labels: Sequence[Any]) -> list[str]:
    labels = read_labels(model, labels)
    if model.task == "classification":
        shown, retired, classes = shown_labels(model), retired_labels(model), set(model.classes)
        for label in dict.fromkeys(labels):
            if shown(label) not in classes and not retired(shown(label)):
                problem = f"the label {quoted(label)} is not a class; "
                problem += choices(str(label), model.classes)
                raise CellError(labels.index(label), None, problem)
    return [orjson.dumps(label).decode() for label in labels]


def _matches(log: Log, sent: Sent) -> list[tuple[int, str] | str]:
    """For each outcome, its prediction's position and id, or the reason why it has none."""
    positions = log.positions([id for id in sent.predictions if id and given_at(id)])
    hashes = reference_hashes(log.run, log.name, sent.references)
    candidates: dict[int | None, list[tuple[float, int, str]]] = defaultdict(list)
    for found in log.about(sorted(set(filter(None, hashes)))):
        candidates[found[0]].append(found[1:])

    def match(id: str | None, hashed: int | None, before: float | None) -> tuple[int, str] | str:
        if id:
            return (positions[id], id) if id in positions else _UNKNOWN
        if not (found := candidates.get(hashed)):
            return _UNKNOWN
        if before is None and len(found) > 1:
            return _AMBIGUOUS
        limit = math.inf if before is None else before
        earlier = [each for each in found if each[0] < limit]
        return max(earlier)[1:] if earlier else _TOO_EARLY

    return list(map(match, sent.predictions, hashes, sent.before))


def _record_the_rest(
    monitor: Monitor, name: str, label: str, before: float, spared: list[str]
) -> int:
    with monitor.log(name) as log:
        hashes = set(reference_hashes(log.run, name, spared))
    count = after = 0
    while True:
        with monitor.log(name, write=True) as log:
            found = log.without_outcome(before, after, _STEP)
            single = list(takewhile(lambda each: each[3] is None, found))
            rest = {at: Outcome(id, label) for at, id, hashed, _ in single if hashed not in hashes}
            stored.record(log.run, name, rest)
        count += len(rest)
        if single:
            after = single[-1][0]
        elif found:
            monitor.unpack(name, [found[0][1]])
        else:
            return count


def quality(
    monitor: Monitor, served: Served, filters: Filters, by: Period, replay: bool
) -> dict[str, Any]:
    with monitor.log(served.name) as log:
        reader = AnswerReader(served.latest.model, log.class_lists())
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
        readable, values = values_of(model, page)
        ids = id_hashes([outcome_id(each.id) for each in readable])
        seen = among(model.bundle.arrays.get(OUTCOMES), ids)
        copies = trained_on(model.bundle, values)
        new = np.flatnonzero(~seen if copies is None else ~seen & ~copies)
        answers = model.answer(values[new])
        if answers.chosen is not None:
            outputs, chosen = reader.folded(answers.outputs, answers.chosen, answers.classes)
            classes, confident = reader.target_schema.classes, answers.confident
            answers = Answers(outputs, classes, chosen, confident=confident)
        yield [readable[at].answer for at in new], answers


def _starts(seconds: Floats, by: Period) -> Array:
    """The first day of each time's period, in UTC. A week starts on Monday."""
    days = seconds.astype("datetime64[s]").astype("datetime64[D]")
    if by == "week":
        return np.asarray(days - (days - _A_MONDAY) % np.timedelta64(7, "D"))
    return days.astype("datetime64[M]").astype("datetime64[D]") if by == "month" else days
