"""The /v1 routes that teach, list, export and delete examples, and change classes."""

import secrets
from collections.abc import AsyncIterator
from dataclasses import fields
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, NotRequired

from fastapi import APIRouter, Request, Response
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
from softwood.lessons.events import Rename, Restore, Retire
from softwood_service.api.http import (
    caller_of,
    find_model,
    is_csv,
    json_reply,
    parse_json,
    plane_of,
    read_body,
    read_json,
    service_of,
)
from softwood_service.api.routing import (
    Options,
    Positive,
    Reply,
    Whole,
    model_route,
    refuse_unknown,
)
from softwood_service.auth import Level
from softwood_service.errors import BadRequest
from softwood_service.monitoring.monitor import Monitor
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store.predictions import Logged
from softwood_service.teaching import examples as delete
from softwood_service.teaching import examples as listing
from softwood_service.teaching.examples import Filters
from softwood_service.teaching.export import export
from softwood_service.teaching.teach import LONGEST_CLASS, Batch, describe_classes, edit_classes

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


class TeachOptions(Options):
    new_classes: bool = Field(True, description="False refuses a label that is not yet a class.")
    source: Source | None = Field(None, description="The source of examples that name none.")


class TeachRequest(TeachOptions):
    model_config = ConfigDict(
        extra="ignore",  # `read_batch` has refused what is unknown, with one error and not many.
        coerce_numbers_to_str=True,
        json_schema_extra={
            "examples": [{"examples": [{"id": "ticket-17", "row": [0.5, 0.25], "label": 1}]}]
        },
    )

    examples: Annotated[list[Example], FailFast()]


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


class DeleteOptions(Options):
    requeue: bool = Field(False, description="Put logged predictions back in the review queue.")


class FilterOptions(Options):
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


class ListOptions(FilterOptions):
    after: str | None = Field(None, description="The previous page's `next`.")
    limit: Positive = Field(100, description="The most examples on a page.")
    start: Whole | None = Field(None, description="Skip this many, and give the `total`.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Suspects come worst first.")
    shown: bool = Field(False, description="Key rows by column, cut long text, shrink photos.")


class BulkDeleteOptions(FilterOptions, DeleteOptions):
    dry_run: bool = Field(False, description="Only count.")
    expect: Whole | None = Field(None, description="Refuse unless exactly this many match.")


class Result(Reply):
    id: str
    predicted: Any = Field(description="The model's answer before it learned this batch.")
    inserted: bool = Field(description="Whether it became a node.")


class LessonWarning(Reply):
    row: int = Field(description="The example's place in the batch.")
    column: str | None
    message: str


class Revision(Reply):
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


class StoredExample(Reply):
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


class ExamplePage(Reply):
    examples: list[StoredExample]
    next: str | None = Field(description="The next page's `after`; null on the last page.")
    total: int | None = Field(None, description="The number that match; only with `start`.")


class SourceCount(Reply):
    source: str
    examples: int


class LabelCount(Reply):
    label: Label
    examples: int


class ExampleSummary(Reply):
    sources: list[SourceCount]
    labels: list[LabelCount]


# What the list gives back is no option, so that listed examples can be taught to another server.
_EXAMPLE_KEYS = frozenset({*Example.__annotations__, *StoredExample.model_fields})


def filters_of(options: FilterOptions) -> Filters:
    return Filters(**{each.name: getattr(options, each.name) for each in fields(Filters)})


def class_event(message: Any, options: Options) -> Rename | Retire | Restore:
    verbs = ClassesRequest.model_fields.keys()
    if isinstance(message, dict):
        options.with_body(message, *verbs)
    if isinstance(message, dict) and len(verbs & message.keys()) == 1:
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


def read_batch(
    request: Request, body: bytes, options: TeachOptions, served: Served, settings: Settings
) -> Batch:
    model = served.latest.model
    if is_csv(request):
        # Arrow is large, and often never needed.
        from softwood.data.files.requests import read_examples

        read = read_examples(body, model.schema, model.target_schema, settings.max_rows)
        keys = ("row", "label", "id", "source")
        lines = zip(*read, strict=True)
        content = {"examples": [dict(zip(keys, line, strict=True)) for line in lines]}
    else:
        content = parse_json(body, settings)
    if isinstance(content, dict) and isinstance(content.get("examples"), list):
        settings.check_rows(len(content["examples"]), model.schema.width)
    if isinstance(content, dict):
        options = options.with_body(content, "examples")
    examples = TeachRequest.model_validate(content).examples
    for at, each in enumerate(content["examples"]):
        if not _EXAMPLE_KEYS.issuperset(each):
            unknown = [key for key in each if key not in _EXAMPLE_KEYS]
            refuse_unknown(unknown, Example.__annotations__, f"examples.{at} cannot have the key")
    logged = _logged(examples, served, service_of(request).monitor)
    # Ids made up here share a prefix, because random bytes for each would cost more.
    prefix = f"t{secrets.token_hex(8)}"
    return Batch(
        ids=[each.get("id") or f"{prefix}-{at}" for at, each in enumerate(examples)],
        rows=[
            each["row"] if found is None else found.row_for(model.schema)
            for each, found in zip(examples, logged, strict=True)
        ],
        labels=[each["label"] for each in examples],
        sources=[each.get("source") or options.source for each in examples],
        logged=logged,
        new_classes=options.new_classes,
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
route = partial(model_route, router, level=Level.TEACH)

_BINARY = {"schema": {"type": "string", "format": "binary"}}


@route("POST", "/examples", body=TeachRequest, reply=TeachReply, csv=True)
async def teach(request: Request, options: TeachOptions) -> Response:
    """Teach a batch, whole or not at all. The reply comes once it is on the disk.

    A CSV body has the model's columns and its target, and may have `example_id` and `source`.
    """
    served, plane = await _served(request, options), plane_of(request)
    settings, body = plane.settings, await read_body(request)
    batch = await served.writing.run(read_batch, request, body, options, served, settings)
    return json_reply(await plane.teach(caller_of(request), served, batch))


@route("GET", "/examples", reply=ExamplePage)
async def list_examples(request: Request, options: ListOptions) -> Response:
    """The taught examples that have not been deleted, each with its support."""
    served = await _served(request, options)
    limit = min(options.limit, plane_of(request).settings.max_rows)
    newest = options.order == "newest"
    paging = listing.Paging(limit, options.after or None, options.start, newest, options.shown)
    return await served.reading.run(
        lambda: json_reply(listing.page(served, filters_of(options), paging))
    )


@route("GET", "/examples/summary", reply=ExampleSummary)
async def summarise_examples(request: Request, options: Options) -> Response:
    """The commonest sources and labels, each with its number of examples."""
    served = await _served(request, options)
    return json_reply(await served.reading.run(listing.summary, served))


@route(
    "GET",
    "/examples/export",
    response_class=Response,
    responses={200: {"content": {"text/csv": _BINARY, "application/octet-stream": _BINARY}}},
)
async def export_examples(request: Request, options: FilterOptions) -> Response:
    """The taught examples with their ids, for `softwood train`: CSV, or `.npz` for pixels."""
    served = await _served(request, options)
    file = await served.reading.run(export, served, filters_of(options))

    async def parts() -> AsyncIterator[bytes]:
        while (part := await served.reading.finish(lambda: next(file.parts, None))) is not None:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="examples.{file.suffix}"'}
    return StreamingResponse(parts(), 200, headers, file.media_type)


@route("DELETE", "/examples", reply=Deleted)
async def delete_examples(request: Request, options: BulkDeleteOptions) -> Response:
    """Erase all the taught examples that match, as one revision. It needs at least one filter."""
    served = await _served(request, options)
    arguments = filters_of(options), options.dry_run, options.expect, options.requeue
    threads = served.reading if options.dry_run else served.writing
    return json_reply(await threads.run(delete.delete_matching, served, *arguments))


@route("DELETE", "/examples/{id:path}", reply=Revision)
async def delete_example(request: Request, options: DeleteOptions) -> Response:
    """Erase an example, so that the model is as if it had never been taught it."""
    served = await _served(request, options)
    id = request.path_params["id"]
    revision = await served.writing.run(delete.delete_one, served, id, options.requeue)
    return json_reply({"revision": revision})


@route("GET", "/classes", reply=Classes)
async def list_classes(request: Request, options: Options) -> Response:
    """The classes as they are called now, and those that were renamed or retired."""
    return json_reply(describe_classes(await (await _served(request, options)).current()))


@route("POST", "/classes", body=ClassesRequest, reply=Classes)
async def change_classes(request: Request, options: Options) -> Response:
    """Rename, merge, retire or restore classes, for every version of the model."""
    served = await _served(request, options)
    event = class_event(await read_json(request), options)
    return json_reply(await served.writing.run(edit_classes, served, event))


async def _served(request: Request, options: Options) -> Served:
    """The model, once it has reached the revision that was asked for."""
    served = await find_model(request)
    if options.min_revision:
        await served.current(options.min_revision)
    return served
