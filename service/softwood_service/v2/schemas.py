"""The protocol's messages, for the OpenAPI document and the routes that are not in a hurry."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from softwood_service.v1.schemas import PENGUIN
from softwood_service.v2.tensors import DATATYPES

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
    datatype: str = Field(json_schema_extra={"enum": [*DATATYPES]})
    shape: list[int] = Field(description="Rows first. In metadata, -1 marks a size that varies.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class Tensor(TensorMetadata):
    data: list[Any] | None = Field(None, description="Row-major, flat or nested; null is missing.")
    parameters: Parameters | None = Field(None, description="`binary_data_size` replaces `data`.")


class RequestedOutput(BaseModel):
    name: Literal["label", "probabilities", "value", "attributions", "unusual"]
    parameters: Parameters | None = Field(None, description="`binary_data`, `classification`.")


class InferRequest(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"inputs": _PENGUIN}]})

    id: str | None = None
    inputs: list[Tensor]
    outputs: list[RequestedOutput] | None = None
    parameters: Parameters | None = Field(None, description="`binary_data_output`.")


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Parameters = Field(description="`revision`, and `classes` as a JSON string.")
    outputs: list[Tensor]


class IndexRequest(BaseModel):
    ready: bool = Field(False, description="List only the versions that are ready.")


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str


class Order(BaseModel):
    parameters: Parameters | None = Field(None, description="`config` and `file:…` are refused.")
