"""The protocol's messages."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, FailFast, Field, WithJsonSchema, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood_service.api.v1 import PENGUIN
from softwood_service.api.v2.protocol import MOST_OUTPUTS
from softwood_service.api.v2.tensors import DATATYPES

if TYPE_CHECKING:
    Datatype = str
else:
    Datatype = Literal[*DATATYPES]
Size = Annotated[int, Field(ge=0, lt=1 << 31)]
_DATA: dict[str, Any] = {
    "type": ["array", "null"],
    "description": "Row-major, flat or nested; null is a missing value.",
}
Parameters = dict[str, str | int | float | bool]
_PENGUIN: list[Any] = [
    {
        "name": name,
        "shape": [1],
        "datatype": "BYTES" if type(cell) is str else "FP64",
        "data": [cell],
    }
    for name, cell in PENGUIN.items()
]


class Live(BaseModel):
    live: bool


class Ready(Live):
    ready: bool


class ModelReady(BaseModel):
    name: str
    ready: bool


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="Rows first. In metadata, -1 marks a size that varies.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class Tensor(TensorMetadata):
    data: list[Any] | None = Field(None, description="Row-major and flat.")
    parameters: Parameters | None = Field(None, description="`binary_data_size` replaces `data`.")


# The parts of a request are plain dictionaries, which pydantic checks several times as fast.
class InputParameters(TypedDict, total=False):
    binary_data_size: Size
    content_type: Any


class Input(TypedDict):
    name: str
    shape: Annotated[
        list[Size], Field(min_length=1, max_length=4, description="Rows first."), FailFast()
    ]
    datatype: Datatype
    data: NotRequired[Annotated[Any, WithJsonSchema(_DATA)]]
    parameters: NotRequired[InputParameters | None]


class OutputParameters(TypedDict, total=False):
    binary_data: bool
    classification: Size
    content_type: Any


class RequestedOutput(TypedDict):
    name: Annotated[str, Field(examples=["label", "probabilities", "value", "attributions"])]
    parameters: NotRequired[OutputParameters | None]


class RequestParameters(TypedDict, total=False):
    binary_data_output: bool
    min_revision: Annotated[int, Field(ge=0)]
    content_type: Annotated[Any, Field(description="`pd` asks for one cell a row in each output.")]


@with_config(ConfigDict(strict=True, json_schema_extra={"examples": [{"inputs": _PENGUIN}]}))
class InferRequest(TypedDict):
    id: NotRequired[str | None]
    inputs: Annotated[list[Input], Field(min_length=1), FailFast()]
    outputs: NotRequired[Annotated[list[RequestedOutput] | None, Field(max_length=MOST_OUTPUTS)]]
    parameters: NotRequired[RequestParameters | None]


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Parameters = Field(description="`revision`; `classes` and `warnings` as JSON.")
    outputs: list[Tensor]


class IndexRequest(BaseModel):
    ready: bool = Field(False, description="List only the versions that are ready.")


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str


class Order(BaseModel):
    # Any value, or pydantic would list several errors for each of a million.
    parameters: dict[str, Any] | None = Field(
        None, description="`config` and `file:…` are refused."
    )
