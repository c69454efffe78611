"""The /v1 routes that teach, list, export and delete examples, and change classes."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Annotated, Any, Literal, NotRequired

from fastapi import Response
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
from softwood.data.files.table import numbering
from softwood.errors import CellError
from softwood.lessons.state import Rename, Restore, Retire
from softwood.references import read_references, references_in
from softwood_service.api.http import (
    CSV,
    HttpRequest,
    Options,
    Positive,
    Whole,
    json_reply,
    parse_json,
    refuse_unknown,
)
from softwood_service.api.routing import BINARY, Reply, Routes
from softwood_service.api.v1 import RowWarning
from softwood_service.auth import Level
from softwood_service.dataplane import check_rows
from softwood_service.errors import BadRequest
from softwood_service.served import Served
from softwood_service.store.predictions import Logged
from softwood_service.teaching import erasing
from softwood_service.teaching import examples as stored
from softwood_service.teaching.examples import LONGEST_TEXT, Filters
from softwood_service.teaching.export import Export, export
from softwood_service.teaching.teach import (
    LONGEST_CLASS,
    Batch,
    Lesson,
    describe_classes,
    edit_classes,
)

LONGEST_ID = 256
MOST_NAMED_CLASSES = 10_000


def _addressable(id: str) -> str:
    # It must survive a URL's path and a round trip through a CSV file.
    if not id.isprintable() or id != id.strip() or not {".", ".."}.isdisjoint(id.split("/")):
        raise ValueError(
            "an id has only printable characters, no space at either end, and no part that is"
            " '.' or '..'"
        )
    return id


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


ClassName = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Id = Annotated[str, Field(min_length=1, max_length=LONGEST_ID), AfterValidator(_addressable)]
Source = Annotated[str, Field(max_length=LONGEST_TEXT)]
Reference = Annotated[Any, WithJsonSchema({"type": ["string", "integer", "null"]})]
# The model reads rows and labels, and says more clearly than a schema could what is wrong.
_ROW = {"type": ["object", "array", "string"], "description": "As for `predict`. Stored as sent."}
_LABEL = {
    "type": ["string", "number", "boolean", "array", "object"],
    "description": "A class or a number; for several targets, a number for each.",
}
Row = Annotated[Any, WithJsonSchema(_ROW)]
Label = Annotated[Any, WithJsonSchema(_LABEL)]


class Example(TypedDict):
    """A `row`, or the id of a logged `prediction`, with its right answer.

    An `id` makes retries safe, and is made up if absent. `source` says where it came from.
    `reference` says whom it is about, by default as its prediction or its row does.
    """

    id: NotRequired[Id | None]
    row: NotRequired[Row]
    prediction: NotRequired[Id | None]
    label: Label
    source: NotRequired[Source | None]
    reference: NotRequired[Reference]


class TeachOptions(Options):
    new_classes: bool = Field(True, description="False refuses a label that is not yet a class.")
    source: Source | None = Field(None, description="The source of examples that name none.")


class TeachRequest(TeachOptions):
    model_config = ConfigDict(
        extra="ignore",  # `_read_batch` has refused what is unknown, with one error and not many.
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
        None, description="Classes to stop answering. Their examples stay, but do not vote."
    )
    restore: Annotated[list[ClassName] | None, BeforeValidator(_class_names)] = Field(
        None, description="Retired classes, or the old names of renamed ones."
    )


class DeleteOptions(Options):
    requeue: bool = Field(False, description="Put logged predictions back in the review queue.")


class ListOptions(Filters, Options):
    after: str | None = Field(None, description="The previous page's `next`.")
    limit: Positive = Field(100, description="The most on a page, which also ends past 32 MB.")
    start: Whole | None = Field(None, description="Skip this many, and give the `total`.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Suspects come worst first.")
    shown: bool = Field(False, description="Key rows by column, cut long text, shrink photos.")


class ExportOptions(Filters, Options):
    keep_retired: bool = Field(False, description="Give the examples of retired classes too.")


class BulkDeleteOptions(Filters, DeleteOptions):
    dry_run: bool = Field(False, description="Only count.")
    expect: Whole | None = Field(None, description="Refuse unless exactly this many match.")


class Result(Reply):
    id: str
    predicted: Any = Field(description="The model's answer before it learned this batch.")
    inserted: bool = Field(description="Whether it became a node. Only --no-guard leaves any out.")


class Revision(Reply):
    revision: int = Field(description="Pass it as `min_revision` to read this change back.")


class TeachReply(Revision):
    results: list[Result]
    warnings: list[RowWarning] = Field([])
    """For a lesson that contradicts another on the same row, has no values, is of a retired class,
    or whose label differs from a class only by case or spaces."""


class Undone(Revision):
    versions: list[int] = Field([], description="Any that were trained on it, and so hold some.")


class Deleted(Undone):
    deleted: int = Field(description="How many were deleted, or would be in a dry run.")


class Classes(Revision):
    classes: list[Label]
    renamed: dict[str, Label] = Field(description="Each former name, with the present one.")
    retired: list[Label]


class StoredExample(Reply):
    id: str
    row: Row
    label: Label
    source: str | None = Field(description="As sent. Another key's name gains ` (via KEY)`.")
    taught_by: str | None = Field(description="The name of its key. A caller cannot set it.")
    reference: str | None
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


def _class_event(message: Any, options: Options) -> Rename | Retire | Restore:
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


def _read_batch(
    request: HttpRequest, served: Served, options: TeachOptions, body: bytes
) -> tuple[Batch, list[int]]:
    """The batch, and for a CSV body each example's row number."""
    model, settings = served.latest.model, request.settings
    numbers: list[int] = []
    now, column = time.time(), model.schema.reference
    if request.is_csv:
        # Arrow is large, and often never needed.
        from softwood.data.files.requests import read_examples

        read = read_examples(body, model.schema, model.target_schema, settings.max_rows)
        keys = ("row", "label", "id", "source")
        lines, numbers = zip(*read[: len(keys)], strict=True), read.numbers
        content = {"examples": [dict(zip(keys, line, strict=True)) for line in lines]}
        if any(read.ids) and "reference" not in model.columns:  # An export has them there.
            column = column or "reference"
    else:
        content = parse_json(body, settings)
    if isinstance(content, dict):
        if isinstance(content.get("examples"), list):
            check_rows(settings, len(content["examples"]), model.schema.width)
        options = options.with_body(content, "examples")
    examples = TeachRequest.model_validate(content).examples
    for at, each in enumerate(content["examples"]):
        if not _EXAMPLE_KEYS.issuperset(each):
            unknown = [key for key in each if key not in _EXAMPLE_KEYS]
            refuse_unknown(unknown, Example.__annotations__, f"examples.{at} cannot have the key")
        if ("row" in each) == (each.get("prediction") is not None):
            raise BadRequest(f"examples.{at}: give either a row or a prediction's id")
    wanted = [id for each in examples if (id := each.get("prediction"))]
    known = request.service.monitor.find(served.name, wanted, to_change=True) if wanted else {}
    logged = [known.get(each.get("prediction") or "") for each in examples]
    # Ids made up here share a prefix, because random bytes for each would cost more.
    prefix = f"t{secrets.token_hex(8)}"
    rows = [
        each["row"] if found is None else found.row_for(model.schema)
        for each, found in zip(examples, logged, strict=True)
    ]
    with numbering(numbers) if numbers else nullcontext():
        references = _references(examples, logged, references_in(rows, column))
    signed = cache(partial(request.service.access.signed, request.grant, served.name))
    lessons = [
        Lesson(
            each.get("id") or f"{prefix}-{at}",
            rows[at],
            each["label"],
            signed(each.get("source") or options.source),
            references[at],
            each.get("prediction"),
            found.answer.logged_at if found else now,
        )
        for at, (each, found) in enumerate(zip(examples, logged, strict=True))
    ]
    return Batch(lessons, options.new_classes), numbers


def _references(
    examples: list[Example], logged: list[Logged | None], in_rows: list[str | None] | None
) -> list[str | None]:
    given = [
        found.reference if found and each.get("reference") is None else each.get("reference")
        for each, found in zip(examples, logged, strict=True)
    ]
    if in_rows is None and given.count(None) == len(given):
        return given
    references = read_references(given)
    for at, each in enumerate(examples):
        references[at] = references[at] or (in_rows[at] if in_rows else None)
        if references[at] and references[at] == each.get("id"):
            raise CellError(at, None, "an id is never erased, so it must not be the reference")
    return references


def download(request: HttpRequest, served: Served, name: str, file: Export) -> Response:
    request.affected = file.rows

    async def parts() -> AsyncIterator[bytes]:
        while (part := await served.reading.finish(lambda: next(file.parts, None))) is not None:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="{name}.{file.suffix}"'}
    return StreamingResponse(parts(), 200, headers, file.media_type)


routes = Routes("examples", Level.TEACH)


@routes.model("POST", "/examples", body=TeachRequest, reply=TeachReply, also_takes=(CSV,))
async def teach(request: HttpRequest, served: Served, options: TeachOptions) -> Any:
    """Teach a batch, whole or not at all. The reply comes once it is on the disk.

    A CSV body has the model's columns and its target, and may have `example_id` and `source`.
    """
    body = await request.body()
    batch, numbers = await served.writing.run(_read_batch, request, served, options, body)
    with numbering(numbers) if numbers else nullcontext():
        taught = await request.plane.teach(request, served, batch)
    if served.bundled.promise:  # The lessons may have labelled audit rows.
        await asyncio.to_thread(request.service.monitor.follow_audits, served)
    return taught


@routes.model("GET", "/examples", reply=ExamplePage, action="list")
async def list_examples(request: HttpRequest, served: Served, options: ListOptions) -> Response:
    """The taught examples that have not been deleted, each with its support."""
    limit = min(options.limit, request.settings.max_rows)
    paging = limit, options.after, options.start, options.order == "newest", options.shown
    page = await served.reading.run(stored.page, served, options, *paging)
    request.affected = len(page["examples"])
    return await served.reading.finish(json_reply, page)


@routes.model("GET", "/examples/summary", reply=ExampleSummary)
async def summarise_examples(request: HttpRequest, served: Served, options: Options) -> Any:
    """The commonest sources and labels, each with its number of examples."""
    return await served.reading.run(stored.summary, served)


@routes.model("GET", "/examples/export", action="export", also_gives=("text/csv", BINARY))
async def export_examples(request: HttpRequest, served: Served, options: ExportOptions) -> Response:
    """The taught examples with their ids, for `softwood train`: CSV, or `.npz` for pixels."""
    file = await served.reading.run(export, served, options, options.keep_retired)
    return download(request, served, "examples", file)


@routes.model("DELETE", "/examples", reply=Deleted, action="delete")
async def delete_examples(request: HttpRequest, served: Served, options: BulkDeleteOptions) -> Any:
    """Erase all the taught examples that match, as one revision. It needs at least one filter."""
    arguments = options, options.dry_run, options.expect, options.requeue
    threads = served.reading if options.dry_run else served.writing
    reply = await threads.run(erasing.delete_matching, served, *arguments)
    request.affected = 0 if options.dry_run else reply["deleted"]
    return reply


@routes.model("DELETE", "/examples/{id:path}", reply=Undone, action="delete")
async def delete_example(request: HttpRequest, served: Served, options: DeleteOptions) -> Any:
    """Erase an example, so that the model is as if it had never been taught it."""
    request.details = {"id": request.path["id"]}
    return await served.writing.run(erasing.delete_one, served, request.path["id"], options.requeue)


@routes.model("GET", "/classes", reply=Classes)
async def list_classes(request: HttpRequest, served: Served, options: Options) -> Any:
    """The classes as they are called now, and those that were renamed or retired."""
    return describe_classes(await served.current())


@routes.model("POST", "/classes", body=ClassesRequest, reply=Classes, action="classes")
async def change_classes(request: HttpRequest, served: Served, options: Options) -> Any:
    """Rename, merge, retire or restore classes, for every version of the model."""
    event = _class_event(await request.json(), options)
    named = event.names if isinstance(event, Rename) else event.labels
    request.affected = len(named)
    request.details = {"action": type(event).__name__.lower()}
    return await served.writing.run(edit_classes, served, event)
