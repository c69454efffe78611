"""The Prometheus metrics of teaching."""

import math

from prometheus_client import Counter, Gauge

from softwood_service.teaching.taught import Taught


def _gauge(name: str, text: str, *labels: str) -> Gauge:
    # Every worker follows the same store, so the one that spoke last is right.
    labels = ("model", *labels)
    return Gauge(f"softwood_{name}", text, labels, multiprocess_mode="livemostrecent")


_EXAMPLES = _gauge("taught_examples", "Taught examples that have not been deleted.")
_UNFIT = _gauge("unfit_examples", "Taught examples that a version cannot read.", "version")
_SCORES = {
    (span, measure): _gauge(
        f"{span}_{measure}", f"{name} on {which} taught examples, before each was learned.", *labels
    )
    for span, which in [("running", "all"), ("recent", "the latest 1,000")]
    for measure, name, labels in [("accuracy", "Accuracy", []), ("rmse", "RMSE", ["target"])]
}
_STORE_UP = Gauge(
    "softwood_store_up",
    "1 while every worker can follow the example store.",
    ["model"],
    multiprocess_mode="livemin",
)
RELOADS = Counter(
    "softwood_store_reloads",
    "Times that the example store lost events, as in a failover, and was read again.",
    ["model"],
)


def show(name: str, taught: Taught, store_up: bool, default: bool) -> None:
    """Only a model's `default` version speaks for it where a metric has no version."""
    _UNFIT.labels(name, taught.model.version).set(taught.unfit)
    if not default:
        return
    RELOADS.labels(name)
    _STORE_UP.labels(name).set(store_up)
    _EXAMPLES.labels(name).set(taught.examples)
    for span, scores in taught.scores.items():
        for at, target in enumerate(taught.model.outcome.targets):
            labels = (name, target) if taught.measure == "rmse" else (name,)
            _SCORES[span, taught.measure].labels(*labels).set(scores[at] if scores else math.nan)
