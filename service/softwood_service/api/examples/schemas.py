"""The bodies of the examples routes."""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema
from typing_extensions import TypedDict

LONGEST_ID = 256
LONGEST_TEXT = 1000
"""Of a source, or the name of a new class."""


def _addressable(id: str) -> str:
    # It must survive a URL's path and a round trip through a CSV file.
    if not id.isprintable() or id != id.strip() or not {".", ".."}.isdisjoint(id.split("/")):
        raise ValueError(
            "an id has only printable characters, no space at either end, and no part that is"
            " '.' or '..'"
        )
    return id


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
    """A row with its right answer. Give it an `id` to make retries safe."""

    id: NotRequired[Id | None]
    row: Row
    label: Label
    source: NotRequired[Source | None]


class TeachRequest(BaseModel):
    model_config = ConfigDict(
        coerce_numbers_to_str=True,
        json_schema_extra={
            "examples": [{"examples": [{"id": "ticket-17", "row": [0.5, 0.25], "label": 1}]}]
        },
    )

    examples: list[Example]
    new_classes: bool = Field(True, description="False refuses a label that is not yet a class.")


class TeachOptions(BaseModel):
    """The query string, for what a CSV body has no place to say."""

    new_classes: bool = True
    source: Source | None = None


class Result(BaseModel):
    id: str
    predicted: Any = Field(description="The model's answer before it learned this batch.")
    inserted: bool = Field(description="Whether any tree gained a node.")


class Revision(BaseModel):
    revision: int = Field(description="Pass it as `min_revision` to read this change back.")


class TeachReply(Revision):
    results: list[Result]


class StoredExample(BaseModel):
    id: str
    row: Row
    label: Label
    source: str | None
    taught_at: str = Field(json_schema_extra={"format": "date-time"})
    predicted: Any = Field(description="The model's answer before it learned this example.")
    inserted: bool = Field(description="Whether any tree gained a node when it was taught.")
    unfit: str | None = Field(description="Why this version cannot learn it, if it cannot.")


class ExamplePage(BaseModel):
    examples: list[StoredExample]
    next: str | None = Field(description="The next page's `after`; null on the last page.")
