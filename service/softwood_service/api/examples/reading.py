"""Reading the examples routes' query strings and bodies into plain values."""

import secrets
from dataclasses import fields
from typing import Any

from fastapi import Request
from pydantic import BaseModel

from softwood.errors import quoted
from softwood.lessons.events import Rename, Restore, Retire
from softwood_service.api.examples.schemas import (
    ClassesRequest,
    Example,
    FilterQuery,
    TeachQuery,
    TeachRequest,
)
from softwood_service.errors import BadRequest
from softwood_service.http.bodies import is_csv, parse_json
from softwood_service.http.parameters import known_query
from softwood_service.settings import Settings
from softwood_service.teaching.feedback import Logged
from softwood_service.teaching.replica import Replica
from softwood_service.teaching.verbs.filters import Filters
from softwood_service.teaching.verbs.teach import Batch


def check_query(request: Request, query: type[BaseModel] | None) -> None:
    """A filter that was passed over would list, or delete, more than the caller meant."""
    known_query(request, "min_revision", *(query.model_fields if query else ()))
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            raise BadRequest(f"the query parameter {quoted(name)} is given more than once")


def filters_of(query: FilterQuery) -> Filters:
    return Filters(**{each.name: getattr(query, each.name) for each in fields(Filters)})


def class_event(message: Any) -> Rename | Retire | Restore:
    if isinstance(message, dict) and len(message) == 1:
        sent = ClassesRequest.model_validate(message)
        if sent.rename is not None:
            return Rename(dict(sent.rename.items()))
        if sent.retire is not None:
            return Retire(sent.retire)
        if sent.restore is not None:
            return Restore(sent.restore)
    raise BadRequest(
        'the body must be one of {"rename": {OLD: NEW}}, {"retire": [LABEL]} and'
        ' {"restore": [LABEL]}'
    )


def read_batch(request: Request, body: bytes, replica: Replica, settings: Settings) -> Batch:
    model = replica.taught.model
    if is_csv(request):
        # DuckDB is large, and often never needed.
        from softwood.files.requests import read_examples

        read = read_examples(body, model.schema, model.outcome, settings.max_rows)
        keys = ("row", "label", "id", "source")
        lines = zip(*read, strict=True)
        content = {"examples": [dict(zip(keys, line, strict=True)) for line in lines]}
    else:
        content = parse_json(body, settings)
    if isinstance(content, dict) and isinstance(content.get("examples"), list):
        settings.check_rows(len(content["examples"]), model.schema.width)
    query = TeachQuery.model_validate(dict(request.query_params))
    sent = TeachRequest.model_validate(content)
    examples, logged = sent.examples, _logged(sent.examples, replica)
    # Ids made up here share a prefix, because random bytes for each would cost more.
    prefix = f"t{secrets.token_hex(8)}"
    return Batch(
        ids=[each.get("id") or f"{prefix}-{at}" for at, each in enumerate(examples)],
        rows=[
            each["row"] if found is None else found.row_for(model.columns)
            for each, found in zip(examples, logged, strict=True)
        ],
        labels=[each["label"] for each in examples],
        sources=[each.get("source") or query.source for each in examples],
        logged=logged,
        new_classes=sent.new_classes and query.new_classes,
    )


def _logged(examples: list[Example], replica: Replica) -> list[Logged | None]:
    predictions = [each.get("prediction") for each in examples]
    for at, each in enumerate(examples):
        if ("row" in each) == (predictions[at] is not None):
            raise BadRequest(f"examples.{at}: give either a row or a prediction's id")
    wanted = [each for each in predictions if each is not None]
    found = iter(replica.feedback.find(replica.subject.name, wanted) if wanted else ())
    return [None if each is None else next(found) for each in predictions]
