"""The routes that teach, list, export and delete examples, and change classes.

Reading the examples routes' query strings and bodies into plain values.

The bodies and query strings of the examples routes.
"""

import secrets
from collections.abc import AsyncIterator
from dataclasses import fields
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    WithJsonSchema,
)
from typing_extensions import TypedDict

from softwood.data.cells import text_of
from softwood.errors import quoted
from softwood.lessons.events import Rename, Restore, Retire
from softwood_service.api.http import (
    caller_of,
    find_model,
    is_csv,
    json_reply,
    known_query,
    min_revision,
    parse_json,
    plane_of,
    read_body,
    read_json,
    service_of,
)
from softwood_service.api.routing import MIN_REVISION, model_route, parameter
from softwood_service.auth import Level
from softwood_service.errors import BadRequest
from softwood_service.monitoring.monitor import Monitor
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store.predictions import Logged
from softwood_service.teaching import classes
from softwood_service.teaching import examples as delete
from softwood_service.teaching import examples as listing
from softwood_service.teaching.examples import Filters
from softwood_service.teaching.export import export
from softwood_service.teaching.teach import LONGEST_CLASS, Batch

LONGEST_ID = 256
LONGEST_TEXT = 1000
"""Of a source, or of what is searched for."""
MOST_NAMED_CLASSES = 10_000


def _addressable(id: str) -> str:
    # It must survive a URL's path and a round trip through a CSV file.
    if not id.isprintable() or id != id.strip() or not {".", ".."}.isdisjoint(id.split("/")):
        raise ValueError(
            "an id has only printable characters, no space at either end, and no part that is"
            " '.' or '..'"
        )
    return id


def _moment(text: Any) -> datetime:
    # pydantic would take "2026" for a number of seconds, and a delete would then match everything.
    try:
        moment = datetime.fromisoformat(text)
    except (ValueError, TypeError):
        raise ValueError(
            "write a time as 2026-01-31 or 2026-01-31T09:30:00Z, and the + of an offset as %2B"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _class_names(labels: Any) -> Any:
    """As text. This is one check for all of them, so a long list gives only one error."""
    if isinstance(labels, dict):
        return dict(zip(_class_names([*labels]), _class_names([*labels.values()]), strict=True))
    if not isinstance(labels, list):
        return labels
    if len(labels) > MOST_NAMED_CLASSES:
        raise ValueError(f"name at most {MOST_NAMED_CLASSES:,} classes at a time")
    names = list(map(text_of, labels))
    if not all(0 < len(name) <= LONGEST_CLASS for name in names):
        raise ValueError(f"the name of a class has from 1 to {LONGEST_CLASS:,} characters")
    return names


Moment = Annotated[datetime, BeforeValidator(_moment)]
ClassName = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Id = Annotated[str, Field(min_length=1, max_length=LONGEST_ID), AfterValidator(_addressable)]
Source = Annotated[str, Field(max_length=LONGEST_TEXT)]
# The model reads rows and labels, and says more clearly than a schema could what is wrong.
Row = Annotated[
    Any,
    WithJsonSchema(
        {"type": ["object", "array", "string"], "description": "A row, as `predict` takes it."}
    ),
]
Label = Annotated[
    Any,
    WithJsonSchema(
        {
            "type": ["string", "number", "boolean", "array", "object"],
            "description": "A class or a number; for several targets, a number for each.",
        }
    ),
]


class Example(TypedDict):
    """A `row`, or the id of a logged `prediction`, with its right answer. An `id` makes retries
    safe."""

    id: NotRequired[Id | None]
    row: NotRequired[Row]
    prediction: NotRequired[Id | None]
    label: Label
    source: NotRequired[Source | None]


class TeachRequest(BaseModel):
    model_config = ConfigDict(
        coerce_numbers_to_str=True,
        json_schema_extra={
            "examples": [{"examples": [{"id": "ticket-17", "row": [0.5, 0.25], "label": 1}]}]
        },
    )

    examples: Annotated[list[Example], FailFast()]
    new_classes: bool = Field(True, description="False refuses a label that is not yet a class.")


class ClassesRequest(BaseModel):
    """Exactly one of these."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"rename": {"biling": "billing"}}]})

    rename: Annotated[dict[str, ClassName] | None, BeforeValidator(_class_names)] = Field(
        None, description="Old names to new ones. A new name that is a class merges the two."
    )
    retire: Annotated[list[ClassName] | None, BeforeValidator(_class_names)] = Field(
        None, description="Classes that are no longer to be answered."
    )
    restore: Annotated[list[ClassName] | None, BeforeValidator(_class_names)] = Field(
        None, description="Retired classes, or the old names of renamed ones."
    )


class TeachQuery(BaseModel):
    """For what a CSV body has no place to say."""

    new_classes: bool = True
    source: Source | None = None


class DeleteQuery(BaseModel):
    requeue: bool = Field(False, description="Put logged predictions back in the review queue.")


class FilterQuery(BaseModel):
    label: str | None = Field(None, description="Only those with this label.")
    source: str | None = Field(None, description="Only those from this source.")
    since: Moment | None = Field(
        None, description="Only those taught from then on; UTC by default."
    )
    until: Moment | None = Field(None, description="Only those taught before then.")
    search: str | None = Field(
        None,
        min_length=1,
        max_length=LONGEST_TEXT,
        description="Only those with this text, in any case, in their id, label, source or cells.",
    )
    suspect: bool | None = Field(None, description="Only the doubtful ones, or only the others.")
    unfit: bool | None = Field(None, description="Only those this version cannot read.")


class ListQuery(FilterQuery):
    after: str | None = Field(None, description="The previous page's `next`.")
    limit: int = Field(100, ge=1, description="The most examples on a page.")
    start: int | None = Field(None, ge=0, description="Skip this many, and give the `total`.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Suspects come worst first.")
    shown: bool = Field(False, description="Key rows by column, cut long text, shrink photos.")


class BulkDeleteQuery(FilterQuery, DeleteQuery):
    dry_run: bool = Field(False, description="Only count.")
    expect: int | None = Field(None, ge=0, description="Refuse unless exactly this many match.")


class Result(BaseModel):
    id: str
    predicted: Any = Field(description="The model's answer before it learned this batch.")
    inserted: bool = Field(description="Whether it became a node.")


class LessonWarning(BaseModel):
    row: int = Field(description="The example's place in the batch.")
    column: str | None
    message: str


class Revision(BaseModel):
    revision: int = Field(description="Pass it as `min_revision` to read this change back.")


class TeachReply(Revision):
    results: list[Result]
    warnings: list[LessonWarning] = Field([], description="Absent when there are none.")


class Deleted(Revision):
    deleted: int


class Classes(Revision):
    classes: list[Label]
    renamed: dict[str, Label] = Field(description="Each former name, with the present one.")
    retired: list[Label]


class StoredExample(BaseModel):
    id: str
    row: Row
    label: Label
    source: str | None
    taught_at: str = Field(json_schema_extra={"format": "date-time"})
    predicted: Any = Field(description="The answer that it got when it was taught.")
    inserted: bool = Field(description="Whether it became a node when it was taught.")
    unfit: str | None = Field(description="Why this version cannot learn it, if it cannot.")
    retired: bool = Field(description="Whether its class is retired.")
    support: float | None = Field(description="How far its neighbours and the model agree, 0 to 1.")


class ExamplePage(BaseModel):
    examples: list[StoredExample]
    next: str | None = Field(description="The next page's `after`; null on the last page.")
    total: int | None = Field(None, description="The number that match; only with `start`.")


class SourceCount(BaseModel):
    source: str
    examples: int


class LabelCount(BaseModel):
    label: Label
    examples: int


class ExampleSummary(BaseModel):
    sources: list[SourceCount]
    labels: list[LabelCount]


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


def read_batch(request: Request, body: bytes, served: Served, settings: Settings) -> Batch:
    model = served.latest.model
    if is_csv(request):
        # DuckDB is large, and often never needed.
        from softwood.data.files.requests import read_examples

        read = read_examples(body, model.schema, model.target_schema, settings.max_rows)
        keys = ("row", "label", "id", "source")
        lines = zip(*read, strict=True)
        content = {"examples": [dict(zip(keys, line, strict=True)) for line in lines]}
    else:
        content = parse_json(body, settings)
    if isinstance(content, dict) and isinstance(content.get("examples"), list):
        settings.check_rows(len(content["examples"]), model.schema.width)
    query = TeachQuery.model_validate(dict(request.query_params))
    sent = TeachRequest.model_validate(content)
    examples, logged = sent.examples, _logged(sent.examples, served, service_of(request).monitor)
    # Ids made up here share a prefix, because random bytes for each would cost more.
    prefix = f"t{secrets.token_hex(8)}"
    return Batch(
        ids=[each.get("id") or f"{prefix}-{at}" for at, each in enumerate(examples)],
        rows=[
            each["row"] if found is None else found.row_for(model.schema)
            for each, found in zip(examples, logged, strict=True)
        ],
        labels=[each["label"] for each in examples],
        sources=[each.get("source") or query.source for each in examples],
        logged=logged,
        new_classes=sent.new_classes and query.new_classes,
    )


def _logged(examples: list[Example], served: Served, monitor: Monitor) -> list[Logged | None]:
    predictions = [each.get("prediction") for each in examples]
    for at, each in enumerate(examples):
        if ("row" in each) == (predictions[at] is not None):
            raise BadRequest(f"examples.{at}: give either a row or a prediction's id")
    wanted = [each for each in predictions if each is not None]
    found = iter(monitor.find(served.name, wanted) if wanted else ())
    return [None if each is None else next(found) for each in predictions]


router = APIRouter(tags=["examples"])

_BINARY = {"schema": {"type": "string", "format": "binary"}}


@model_route(
    router,
    "POST",
    "/examples",
    body=TeachRequest,
    reply=TeachReply,
    csv=True,
    parameters=[
        parameter("new_classes", "query", "As in the JSON body, for CSV.", type="boolean"),
        parameter("source", "query", "For examples that name none.", type="string"),
    ],
)
async def teach(request: Request) -> Response:
    """Teach a batch, whole or not at all. The reply comes once it is on the disk.

    A CSV body has the model's columns and its target, and may have `example_id` and `source`.
    """
    served, plane = await _served(request, TeachQuery), plane_of(request)
    settings, body = plane.settings, await read_body(request)
    batch = await served.writing.run(read_batch, request, body, served, settings)
    return json_reply(await plane.teach(caller_of(request), served, batch))


@model_route(router, "GET", "/examples", reply=ExamplePage, parameters=[MIN_REVISION])
async def list_examples(request: Request, query: Annotated[ListQuery, Query()]) -> Response:
    """The taught examples that have not been deleted, each with its support."""
    served = await _served(request, ListQuery)
    limit, newest = min(query.limit, plane_of(request).settings.max_rows), query.order == "newest"
    paging = listing.Paging(limit, query.after or None, query.start, newest, query.shown)
    return await served.reading.run(
        lambda: json_reply(listing.page(served, filters_of(query), paging))
    )


@model_route(router, "GET", "/examples/summary", reply=ExampleSummary, parameters=[MIN_REVISION])
async def summarise_examples(request: Request) -> Response:
    """The commonest sources and labels, each with its number of examples."""
    served = await _served(request)
    return json_reply(await served.reading.run(listing.summary, served))


@model_route(
    router,
    "GET",
    "/examples/export",
    parameters=[MIN_REVISION],
    response_class=Response,
    responses={200: {"content": {"text/csv": _BINARY, "application/octet-stream": _BINARY}}},
)
async def export_examples(request: Request, query: Annotated[FilterQuery, Query()]) -> Response:
    """The taught examples with their ids, for `softwood train`: CSV, or `.npz` for pixels."""
    served = await _served(request, FilterQuery)
    file = await served.reading.run(export, served, filters_of(query))

    async def parts() -> AsyncIterator[bytes]:
        while (part := await served.reading.finish(lambda: next(file.parts, None))) is not None:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="examples.{file.suffix}"'}
    return StreamingResponse(parts(), 200, headers, file.media_type)


@model_route(router, "DELETE", "/examples", reply=Deleted)
async def delete_examples(request: Request, query: Annotated[BulkDeleteQuery, Query()]) -> Response:
    """Erase all the taught examples that match, as one revision. It needs at least one filter."""
    served = await _served(request, BulkDeleteQuery)
    options = filters_of(query), query.dry_run, query.expect, query.requeue
    threads = served.reading if query.dry_run else served.writing
    return json_reply(await threads.run(delete.delete_matching, served, *options))


@model_route(router, "DELETE", "/examples/{id:path}", reply=Revision)
async def delete_example(
    request: Request, id: str, query: Annotated[DeleteQuery, Query()]
) -> Response:
    """Erase an example, so that the model is as if it had never been taught it."""
    served = await _served(request, DeleteQuery)
    revision = await served.writing.run(delete.delete_one, served, id, query.requeue)
    return json_reply({"revision": revision})


@model_route(router, "GET", "/classes", reply=Classes, parameters=[MIN_REVISION])
async def list_classes(request: Request) -> Response:
    """The classes as they are called now, and those that were renamed or retired."""
    return json_reply(classes.describe(await (await _served(request)).current()))


@model_route(router, "POST", "/classes", body=ClassesRequest, reply=Classes)
async def change_classes(request: Request) -> Response:
    """Rename, merge, retire or restore classes, for every version of the model."""
    served = await _served(request)
    event = class_event(await read_json(request))
    return json_reply(await served.writing.run(classes.change, served, event))


async def _served(request: Request, query: type[BaseModel] | None = None) -> Served:
    """For a caller with the right to teach, and at the revision that was asked for."""
    caller_of(request).require(Level.TEACH)
    served = await find_model(request)
    if revision := min_revision(request):
        await served.current(revision)
    check_query(request, query)
    return served
