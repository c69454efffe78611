"""The replies of the prediction log's routes."""

from typing import Any

from pydantic import Field

from softwood.labels import Label
from softwood_service.api.v1.schemas import Open, Prediction


class _Row(Open):
    id: str
    row: Any = Field(description="As it was sent.")
    logged_at: str = Field(json_schema_extra={"format": "date-time"})
    prediction: Prediction
    probability: float | None = Field(description="Of the prediction; null for regression.")


class LoggedPrediction(_Row):
    version: int
    dismissed: bool
    labelled: bool


class Alternative(Open):
    label: Label
    probability: float


class ReviewItem(_Row):
    """`prediction` and `probability` are the model's now, with all that it has been taught."""

    logged: Prediction = Field(description="What was answered at the time.")
    reason: str
    alternatives: list[Alternative] = Field(description="The likeliest classes, best first.")
    copies: int = Field(description="How many logged rows are this very row.")


class Review(Open):
    predictions: list[ReviewItem]
    waiting: int = Field(description="Distinct rows that are neither labelled nor dismissed.")
    version: int
    revision: int


class Dismissal(Open):
    id: str
    dismissed: bool


class Erasure(Open):
    id: str
    erased: bool


class Moved(Open):
    distance: float | None = Field(description="Jensen-Shannon, 0 to 1; null with no rows.")
    drifted: bool


class DriftReport(Open):
    rows: int
    columns: dict[str, Moved]
    predictions: Moved
    version: int


class LiveScore(Open):
    labelled: int = Field(description="The predictions with feedback that the score is over.")
    accuracy: float | None = None
    rmse: float | list[float] | None = None
    version: int
