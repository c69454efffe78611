"""The Prometheus metrics of the prediction log. deploy/alerts.yaml has rules for them."""

import collections
import math
from collections.abc import Sequence

from prometheus_client import Counter, Gauge

from softwood.monitoring.drift import Drift


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    # Every worker measures the same log, so the latest measurement is the best.
    return Gauge(
        f"softwood_{name}", description, ["model", *labels], multiprocess_mode="livemostrecent"
    )


LOGGED = Counter("softwood_logged_predictions", "Rows written to the prediction log.", ["model"])
DROPPED = Counter(
    "softwood_dropped_predictions", "Rows that were answered but could not be logged.", ["model"]
)
DRIFT_ROWS = _gauge("drift_rows", "Logged rows that drift was measured on.")
COLUMN_DISTANCE = _gauge("drift_distance", "A column's distance from training, 0 to 1.", "column")
COLUMN_DRIFTED = _gauge("drifted", "1 while a column has drifted.", "column")
ANSWER_DISTANCE = _gauge("prediction_drift_distance", "The answers' distance from training's.")
ANSWER_DRIFTED = _gauge("prediction_drifted", "1 while the answers have drifted.")
LABELLED = _gauge("live_labelled", "Predictions with feedback that the live score is measured on.")
ACCURACY = _gauge("live_accuracy", "Accuracy of the latest predictions that got feedback.")
RMSE = _gauge("live_rmse", "RMSE of the latest predictions that got feedback.", "target")

_columns: dict[str, set[str]] = {}


def count(written: Sequence[tuple[str, int]], unfit: Sequence[str]) -> None:
    """Count each model's written rows, less those in `unfit`, which names a model for each."""
    totals: collections.Counter[str] = collections.Counter()
    for name, rows in written:
        totals[name] += rows
    dropped = collections.Counter(unfit)
    for name, rows in totals.items():
        LOGGED.labels(name).inc(rows - dropped[name])
        DROPPED.labels(name).inc(dropped[name])


def show_drift(name: str, drift: Drift | None) -> None:
    """None is for a version whose drift cannot be measured."""
    if drift is None and name not in _columns:
        return
    columns = drift["columns"] if drift else {}
    # A column that only an earlier version had must not stay in alarm.
    _columns[name] = _columns.get(name, set()) | columns.keys()
    for column in _columns[name]:
        moved = columns.get(column)
        COLUMN_DISTANCE.labels(name, column).set((moved and moved["distance"]) or 0)
        COLUMN_DRIFTED.labels(name, column).set(bool(moved and moved["drifted"]))
    DRIFT_ROWS.labels(name).set(drift["rows"] if drift else 0)
    ANSWER_DISTANCE.labels(name).set((drift and drift["predictions"]["distance"]) or 0)
    ANSWER_DRIFTED.labels(name).set(bool(drift and drift["predictions"]["drifted"]))


def show_score(name: str, labelled: int, targets: Sequence[str], scores: Sequence[float]) -> None:
    """Accuracy, or the RMSE of each of some `targets`. With no feedback it is NaN."""
    LABELLED.labels(name).set(labelled)
    gauges = [RMSE.labels(name, target) for target in targets] or [ACCURACY.labels(name)]
    for at, gauge in enumerate(gauges):
        gauge.set(scores[at] if labelled else math.nan)
