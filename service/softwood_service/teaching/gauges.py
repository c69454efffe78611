"""The Prometheus metrics of teaching."""

import math

from prometheus_client import Gauge

from softwood_service.teaching.replica import Follower


def _gauge(name: str, text: str, *labels: str) -> Gauge:
    # Every worker follows the same store, so the one that spoke last is right.
    return Gauge(f"softwood_{name}", text, ["model", *labels], multiprocess_mode="livemostrecent")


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


def show(follower: Follower) -> None:
    name, taught = follower.subject.name, follower.taught
    _STORE_UP.labels(name).set(follower.trouble is None)
    _EXAMPLES.labels(name).set(taught.examples)
    _UNFIT.labels(name, taught.model.version).set(len(taught.unfit))
    measure = taught.losses.measure
    for span, scores in taught.losses.scores().items():
        for at, target in enumerate(taught.model.outcome.targets):
            labels = (name, target) if measure == "rmse" else (name,)
            _SCORES[span, measure].labels(*labels).set(scores[at] if scores else math.nan)
