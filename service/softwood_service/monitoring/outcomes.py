"""Recording outcomes: finding the one prediction that each belongs to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from softwood.errors import CellError, choices, quoted
from softwood.model import Model
from softwood_service.errors import BadRequest
from softwood_service.monitoring.monitor import Monitor
from softwood_service.monitoring.writer import given_at
from softwood_service.served import Served
from softwood_service.store import outcomes as stored
from softwood_service.store.database import reference_hashes
from softwood_service.store.outcomes import Outcome
from softwood_service.store.predictions import Log
from softwood_service.teaching.teach import read_labels, retired_labels, shown_labels

_STEP = 2000  # Outcomes in one transaction, so that predictions are logged between them.
_UNKNOWN = "unknown: the log has no such prediction. It may have expired, or been erased"
_TOO_EARLY = "unknown: it has no prediction before predicted_before"
_AMBIGUOUS = "ambiguous: it has several predictions, so give predicted_before"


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
    monitor.wait_for(name, list(filter(None, sent.predictions)))
    unmatched: list[dict[str, Any]] = []
    for start in range(0, len(sent.labels), _STEP):
        some = Sent._make(each[start : start + _STEP] for each in sent)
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
            rest = {at: Outcome(id, label) for at, id, hashed in found if hashed not in hashes}
            stored.record(log.run, name, rest)
        count += len(rest)
        if len(found) < _STEP:
            return count
        after = found[-1][0]
