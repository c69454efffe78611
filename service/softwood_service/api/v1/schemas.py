"""The /v1 messages, as the OpenAPI document describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from softwood.boundary.explanations import BoundaryExplanation
from softwood.boundary.nodes import Neighbour
from softwood.forest.explanations import ForestExplanation
from softwood.labels import Label, Task
from softwood.manifest import Kind
from softwood.model import TOP

Row = dict[str, Label | None] | list[Any] | str
NEIGHBOURS, BREADTH = 5, 1000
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
    type: str = Field(description="number, flag, category, date, duration, text or photo.")
    typical: Label | None = Field(description="The median, or the commonest category.")
    categories: list[str | bool] | None = None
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
    staged: list[int] = Field(description="Those that answer only when named, until promoted.")
    serving: int | None = Field(description="The version that answers when none is named.")
    log_days: float | None = Field(description="How long predictions are logged for, if at all.")
    errors: dict[str, str] = Field(description="Why a version failed to load, by version.")


class Models(Open):
    models: list[Description]
    unavailable: dict[str, str] = Field(description="Why each other model cannot answer.")


class PredictRequest(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN]}]})

    rows: list[Row] = Field(
        description="Objects keyed by column, or arrays ordered as `columns`; null is missing. "
        "For a model of pictures, base64 PNG or JPEG files, or arrays of pixels."
    )


class Strange(Open):
    row: int = Field(description="Counted from 0.")
    column: str | None
    message: str


class Answered(Open):
    version: int
    revision: int
    warnings: list[Strange] | None = Field(
        None, description="Unseen categories, and values far outside the training range."
    )


class Predictions(Answered):
    model_config = ConfigDict(json_schema_extra={"examples": [_PREDICTED]})

    predictions: list[Prediction]
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = Field(None, description="Rows by classes.")
    unusual: list[float] | None = Field(
        None, description="Boundary models: nearest distance, as a percentile of validation's."
    )
    intervals: list[list[float]] | list[list[list[float]]] | None = Field(
        None, description="Forests trained with --interval: [low, high] for each row and target."
    )
    ids: list[str] | None = Field(None, description="With --log-predictions: one for each row.")


class ExplainRequest(PredictRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [PENGUIN], "top": 2}]})

    target: Label | None = Field(None, description="The class or regression target to explain.")
    top: int = Field(TOP, ge=0, description="How many paths, wavelets or nearest nodes to give.")
    change: list[str] | None = Field(None, description="Columns that a counterfactual may change.")


class Explanations(Answered):
    explanations: list[ForestExplanation | BoundaryExplanation]


class NeighboursRequest(PredictRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [[0.5, 0.25]], "k": 3}]})

    k: int = Field(NEIGHBOURS, ge=1, description="How many examples to give for each row.")
    breadth: int = Field(BREADTH, ge=1, description="More is slower, and misses fewer.")


class Neighbours(Answered):
    neighbours: list[list[Neighbour]]
