"""The /v1 messages, as the OpenAPI document describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from softwood.boundary.explanations import BoundaryExplanation
from softwood.columns import ColumnType
from softwood.forest.explanations import ForestExplanation
from softwood.labels import Label, Task
from softwood.manifest import Kind
from softwood.model import TOP

Row = dict[str, Label | None] | list[Any] | str
Prediction = Label | list[float]
PENGUIN: dict[str, Any] = {
    "island": "Biscoe",
    "bill_length_mm": 46.1,
    "bill_depth_mm": 13.2,
    "flipper_length_mm": 211,
    "body_mass_g": 4500,
    "sex": "female",
    "year": 2007,
}
_PREDICTED: dict[str, Any] = {
    "predictions": ["Gentoo"],
    "classes": ["Adelie", "Chinstrap", "Gentoo"],
    "probabilities": [[0.01, 0.01, 0.98]],
    "version": 1,
    "revision": 0,
}


class Open(BaseModel):
    """A reply to which later releases may add keys."""

    model_config = ConfigDict(extra="allow")


class Column(Open):
    name: str
    type: ColumnType
    typical: Label | None = Field(description="The median, or the commonest category.")
    categories: list[str] | None = None
    low: Label | None = None
    high: Label | None = None


class Description(Open):
    name: str
    version: int
    kind: Kind
    task: Task
    columns: list[Column] = Field(description="In the order of an array row; none for images.")
    image: dict[str, Any] | None = Field(description="An image model's size and pixel range.")
    targets: list[str]
    classes: list[Label] | None
    nodes: int = Field(description="All nodes of all trees.")
    revision: int = Field(description="The number of batches taught and of deletes.")
    digest: str = Field(description="A hash of the trees as they now stand.")
    scores: dict[str, float | None] = Field(description="Measured on validation rows.")
    examples: int | None = Field(None, description="Boundary models: taught and not deleted.")
    unfit: int | None = Field(None, description="Of those, how many this version cannot read.")
    running_accuracy: float | None = Field(None, description="On examples, before learning them.")
    recent_accuracy: float | None = None
    running_rmse: float | list[float] | None = None
    recent_rmse: float | list[float] | None = None
    versions: list[int] = Field(description="The versions in the models folder.")
    errors: dict[str, str] = Field(description="Why a version failed to load, by version.")


class Models(Open):
    models: list[Description]
    unavailable: dict[str, str] = Field(description="Why each other model cannot answer.")


class PredictRequest(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN]}]})

    rows: list[Row] = Field(
        description="Objects keyed by column, or arrays ordered as `columns`; null is missing. "
        "For an image model, arrays of pixels or base64 PNG or JPEG files."
    )


class Predictions(Open):
    model_config = ConfigDict(json_schema_extra={"examples": [_PREDICTED]})

    predictions: list[Prediction]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = Field(None, description="Rows by classes.")
    unusual: list[float] | None = Field(
        None, description="Boundary models: nearest distance, as a percentile of validation's."
    )
    version: int
    revision: int


class ExplainRequest(PredictRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN], "top": 2}]})

    target: Label | None = Field(None, description="The class or regression target to explain.")
    top: int = Field(TOP, ge=0, description="How many paths, wavelets or nearest nodes to give.")


class Explanations(Open):
    explanations: list[ForestExplanation | BoundaryExplanation]
    version: int
    revision: int
