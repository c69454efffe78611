"""Logged predictions and their outcomes as callers see them: in pages, and as one file."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import orjson

from softwood.model import Model
from softwood.monitoring.review import is_audit
from softwood_service.monitoring.monitor import Monitor, time_text
from softwood_service.served import Served
from softwood_service.store import outcomes
from softwood_service.store.predictions import Filters, Logged
from softwood_service.teaching.export import Export, begun
from softwood_service.teaching.teach import shown_labels

Json = dict[str, Any]

_PAGE_BYTES = 32 << 20  # A page ends early once its rows take this much.
_EXPORTED = ("id", "logged_at", "version", "prediction", "probability")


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


def predictions(
    monitor: Monitor, served: Served, filters: Filters, after: int | None, limit: int, newest: bool
) -> Json:
    monitor.flush()
    describe = describer(served.latest.model)
    found = chain.from_iterable(monitor.pages(served, filters, after, newest, limit + 1))
    listed, last = _page(((each.answer.position, describe(each)) for each in found), limit)
    return {"predictions": listed, "next": last}


def recorded(monitor: Monitor, served: Served, after: int, limit: int) -> Json:
    """Outcomes in the order of their numbers, as examples to train on."""
    describe = describer(served.latest.model)

    def found(after: int) -> Iterator[tuple[int, Json]]:
        while served.store.exists():
            with monitor.log(served.name) as log:
                if not (page := log.outcomes(after, min(monitor.step(served), limit + 1))):
                    return
            for each in page:
                after, described = each.outcome_number or 0, describe(each)
                yield (
                    after,
                    {
                        "id": outcomes.outcome_id(each.id),
                        "number": after,
                        "prediction": each.id,
                        "reference": each.reference,
                        "row": described["row"],
                        "label": described["outcome"],
                        "predicted_at": described["logged_at"],
                        "example": each.outcome_example,
                    },
                )

    listed, last = _page(found(after), limit)
    return {"outcomes": listed, "next": last}


def counted(served: Served, after: int) -> Json:
    taught, count, last = served.catch_up(), 0, 0
    if served.store.exists():
        with served.store.transaction() as run:
            count = outcomes.count(run, served.name, after)
            last = outcomes.last_number(run, served.name)
    lessons = {"examples": taught.examples, "taught": taught.head.taught}
    return {"outcomes": count, "last": last, **lessons, "revision": taught.revision}


def _page(
    items: Iterable[tuple[int, Json]], limit: int
) -> tuple[list[orjson.Fragment], int | None]:
    """The first items, and the last one's key if more follow."""
    listed: list[orjson.Fragment] = []
    size, last = 0, None
    for key, item in items:
        if len(listed) == limit or size > _PAGE_BYTES:
            return listed, last
        listed.append(orjson.Fragment(text := orjson.dumps(item)))
        size, last = size + len(text), key
    return listed, None


def export(monitor: Monitor, served: Served, filters: Filters) -> Export:
    """The outcome is in the target's column, so that `evaluate` and `compare` can read the file."""
    monitor.flush()
    with monitor.log(served.name) as log:
        count = log.count(filters)
    return Export("csv", "text/csv", begun(_table(monitor, served, filters)), count)


def _table(monitor: Monitor, served: Served, filters: Filters) -> Iterator[bytes]:
    # Arrow is large, and often never needed.
    from softwood.data.files.delimited import write_csv

    model = served.latest.model
    schema, targets, describe = model.schema, model.target_schema.targets, describer(model)
    own = [*(model.columns or ["image"]), *targets]
    others = [schema.reference or "reference", *_EXPORTED]
    taken = {*own, others[0]}
    names = [f"logged_{n}" if n in (taken if at else own) else n for at, n in enumerate(others)]
    part = write_csv([*names, *own], [])
    for page in monitor.pages(served, filters):
        items = list(map(describe, page))
        rows = [each["row"] for each in items]
        lines = []
        for each, row in zip(
            items, rows if schema.pictures else schema.rewritten(rows), strict=True
        ):
            outcome = each["outcome"] if len(targets) > 1 else [each["outcome"]]
            cells = [each[key] for key in ("reference", *_EXPORTED)]
            cells += [row] if schema.pictures else row.values()
            lines.append([*map(_cell, cells), *(outcome or [None] * len(targets))])
        yield part + write_csv(None, lines)
        part = b""
    yield part


def _cell(value: Any) -> Any:
    return orjson.dumps(value).decode() if isinstance(value, list | dict) else value
