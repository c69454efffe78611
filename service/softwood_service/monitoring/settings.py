"""The settings of the prediction log."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MonitoringSettings:
    log_predictions: Annotated[
        float | None,
        Field(
            gt=0,
            allow_inf_nan=False,
            description="Keep predictions for this many days, for feedback, review and drift.",
        ),
    ] = None
    max_log_bytes: Annotated[
        int,
        Field(
            ge=1, lt=1 << 62, description="Most bytes of logged predictions; the oldest go first."
        ),
    ] = 1 << 30
