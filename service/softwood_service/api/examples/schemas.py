"""The bodies and query strings of the examples routes."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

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

from softwood.inputs.cells import text_of
from softwood_service.teaching.verbs.teach import LONGEST_CLASS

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
