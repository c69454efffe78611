"""Reading the prediction log: feedback by id, the review queue, drift and live accuracy."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.errors import DataError, UnsupportedError, quoted
from softwood.model import Model
from softwood.monitoring.drift import Drift, drift
from softwood.monitoring.review import review_queue
from softwood_service.errors import Conflict, NotFound, Unavailable
from softwood_service.executors import Work
from softwood_service.monitoring.writer import Writer, given_at
from softwood_service.repository import Repository
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store import predictions as log
from softwood_service.store.store import Store
from softwood_service.telemetry import logs
from softwood_service.telemetry.metrics import gauge

Json = dict[str, Any]

MOST_ROWS = 10_000
DRIFT_ROWS = 2000
_MOST_VALUES, _FEWEST_ROWS = 1 << 23, 100
_STEP = 100  # Rows as they were sent may be photos, so few are held at a time.
_SCORED_LABELS = 1000
_ALTERNATIVES = 9
_MEASURE_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 3.0  # How long another worker or replica may take to write a prediction.

# deploy/alerts.yaml has rules for these.
_DRIFT_ROWS = gauge("drift_rows", "Logged rows that drift was measured on.", "model")
_DISTANCE = gauge("drift_distance", "A column's distance from training, 0 to 1.", "model", "column")
_DRIFTED = gauge("drifted", "1 while a column has drifted.", "model", "column")
_ANSWER_DISTANCE = gauge("prediction_drift_distance", "Answers' distance from training.", "model")
_ANSWER_DRIFTED = gauge("prediction_drifted", "1 while the answers have drifted.", "model")
_LABELLED = gauge("live_labelled", "Predictions with feedback in the live score.", "model")
_ACCURACY = gauge("live_accuracy", "Accuracy of the latest predictions with feedback.", "model")
_RMSE = gauge("live_rmse", "RMSE of the latest predictions with feedback.", "model", "target")


class _Recent(NamedTuple):
    """Newest first."""

    ids: list[str]
    values: Floats
    predictions: list[Any]
    """Only those that this bundle made."""
    waiting: Array
    """(rows,): whether each is neither labelled nor dismissed."""


class _Window:
    """A model's latest logged rows, as one version reads them. Each row is parsed only once."""

    def __init__(self, name: str, model: Model) -> None:
        self._name, self._model, self._bundle = name, model, log.bundle_of(model)
        self._size = min(MOST_ROWS, max(_MOST_VALUES // model.schema.width, _FEWEST_ROWS))
        self._parsed: dict[str, tuple[Floats, Any] | None] = {}

    def read(self, store: Store, since: float, count: int) -> _Recent:
        """The latest `count` rows, less any that this version cannot read."""
        with store.transaction() as run:
            latest = log.latest(run, self._name, since, self._size)
        # Another thread may be reading too, so the dictionary is replaced and never changed.
        before = self._parsed
        parsed = {id: before[id] for id, _ in latest if id in before}
        new = [id for id, _ in latest[:count] if id not in parsed]
        for start in range(0, len(new), _STEP):
            with store.transaction() as run:
                found = log.fetch(run, self._name, since, new[start : start + _STEP])
            logged = [each for each in found.values() if each]
            for each, values in zip(logged, self._values(logged), strict=True):
                said = each.prediction if each.bundle == self._bundle else None
                parsed[each.id] = None if values is None else (values, said)
        self._parsed = parsed
        kept = [(id, waiting, *row) for id, waiting in latest[:count] if (row := parsed.get(id))]
        return _Recent(
            ids=[each[0] for each in kept],
            values=np.array([each[2] for each in kept]).reshape(-1, self._model.schema.width),
            predictions=[each[3] for each in kept if each[3] is not None],
            waiting=np.array([each[1] for each in kept], bool),
        )

    def _values(self, logged: Sequence[log.Logged]) -> list[Floats | None]:
        parsed = [each.parsed for each in logged if each.parsed and each.bundle == self._bundle]
        if len(parsed) == len(logged):
            return [np.frombuffer(each, "<f8") for each in parsed]
        try:
            schema = self._model.schema
            return list(schema.parse([each.row_for(schema) for each in logged]))
        except DataError:  # Another version, with other columns, answered some of them.
            if len(logged) == 1:
                return [None]
            return [values for each in logged for values in self._values([each])]


class Monitor:
    """One worker's use of the log. Methods that are not coroutines may block.

    With the log off it touches neither the store nor a thread, and refuses every request.
    """

    def __init__(self, settings: Settings, store: Store, repository: Repository) -> None:
        self._store, self._repository = store, repository
        self._seconds = (settings.log_predictions or 0) * 86_400
        self.writer = (
            Writer(store, self._seconds, settings.max_log_bytes) if self._seconds else None
        )
        # Reading the log takes none of the threads that predict.
        self.work = Work(3, settings.max_queue_seconds)
        self._windows: WeakKeyDictionary[Served, _Window] = WeakKeyDictionary()
        self._drifts: WeakKeyDictionary[Served, Drift] = WeakKeyDictionary()
        self._scores: WeakKeyDictionary[Served, tuple[int, list[float]]] = WeakKeyDictionary()

    def find(self, name: str, ids: Sequence[str]) -> list[log.Logged]:
        """These predictions, even if they were answered a moment ago. Raises NotFound."""
        found = self._arrived(name, ids)
        logged = [each for id in ids if (each := found.get(id))]
        if len(logged) < len(ids):
            raise _unknown(name, next(id for id in ids if not found.get(id)))
        return logged

    def prediction(self, served: Served, id: str) -> Json:
        [each] = self.find(served.name, [id])
        return {
            **_shown(each, served.bundled),
            "prediction": each.prediction,
            "probability": each.probability,
            "version": each.version,
            "bundle": each.bundle,
            "dismissed": each.dismissed,
            "labelled": each.labelled,
        }

    def dismiss(self, name: str, id: str, dismissed: bool) -> None:
        self.find(name, [id])
        with self._store.transaction(log.LOCK) as run:
            log.dismiss(run, id, dismissed)

    def erase(self, name: str, id: str) -> None:
        """Safe to repeat, until the prediction would have expired."""
        if id not in self._arrived(name, [id]):
            raise _unknown(name, id)
        with self._store.transaction(log.LOCK) as run:
            if not log.erase(run, name, [id]):
                raise _unknown(name, id)
        self._store.database.purge()

    def review(self, served: Served, model: Model, limit: int) -> Json:
        recent = self._recent(served, MOST_ROWS)
        if not recent.waiting.any():
            return {"predictions": [], "waiting": 0}
        picks, answers, waiting = review_queue(model, recent.values, recent.waiting, limit)
        with self._store.transaction() as run:
            found = log.fetch(run, served.name, self._since(), [recent.ids[p.row] for p in picks])
        items = [
            {
                **_shown(each, model),
                **_answer(answers[pick.row : pick.row + 1]),
                "logged": each.prediction,
                "reason": pick.reason,
                "copies": pick.copies,
            }
            for pick in picks
            if (each := found.get(recent.ids[pick.row]))
        ]
        return {"predictions": items, "waiting": waiting}

    def drift(self, served: Served, count: int = DRIFT_ROWS) -> Drift:
        recent = self._recent(served, count)
        found = drift(served.latest.model, recent.values, recent.predictions)
        if count == DRIFT_ROWS:
            self._drifts[served] = found
        return found

    def accuracy(self, served: Served) -> Json:
        """Of the latest predictions with feedback that this version's bundle made."""
        self._flush()
        model, classified = served.bundled, served.bundled.task == "classification"
        with self._store.transaction() as run:
            losses = log.latest_losses(run, served.name, log.bundle_of(model), _SCORED_LABELS)
        mean = np.mean(losses, axis=0) if losses else np.zeros(0)
        scores = (1 - mean if classified else np.sqrt(mean)).tolist()
        self._scores[served] = len(losses), scores
        score = scores[0] if len(scores) == 1 else scores or None
        return {"labelled": len(losses), "accuracy" if classified else "rmse": score}

    async def run(self) -> None:
        """Keep the gauges fresh, so that an alert needs no request to the routes."""
        while self.writer:
            await asyncio.sleep(_MEASURE_SECONDS)
            await asyncio.to_thread(self._measure)

    def set_gauges(self, served: Served) -> None:
        """As last measured, since the event loop must not wait for the store."""
        name, model = served.name, served.bundled
        if found := self._drifts.get(served):
            _DRIFT_ROWS.labels(name).set(found["rows"])
            _ANSWER_DISTANCE.labels(name).set(found["predictions"]["distance"] or 0)
            _ANSWER_DRIFTED.labels(name).set(found["predictions"]["drifted"])
            for column, moved in found["columns"].items():
                _DISTANCE.labels(name, column).set(moved["distance"] or 0)
                _DRIFTED.labels(name, column).set(moved["drifted"])
        if served in self._scores:
            labelled, scores = self._scores[served]
            _LABELLED.labels(name).set(labelled)
            for at, target in enumerate(model.target_schema.targets):
                regression = model.task == "regression"
                score = _RMSE.labels(name, target) if regression else _ACCURACY.labels(name)
                score.set(scores[at] if labelled else math.nan)

    def close(self) -> None:
        self.work.close()
        if self.writer:
            self.writer.close()

    def _measure(self) -> None:
        for name, model in self._repository.models.items():
            try:
                if model.current:
                    with suppress(UnsupportedError, Unavailable):  # The writer logs an outage.
                        self.accuracy(model.current)
                        self.drift(model.current)
            except Exception as error:  # One model must not stop the measuring of the others.
                logs.log("error", "measuring drift failed", model=name, **logs.trace(error))

    def _arrived(self, name: str, ids: Sequence[str]) -> dict[str, log.Logged | None]:
        self._flush()
        stamps = {id: at for id in ids if (at := given_at(id)) is not None}
        found: dict[str, log.Logged | None] = {}
        deadline = time.monotonic() + _IN_FLIGHT_SECONDS
        while True:
            with self._store.transaction() as run:
                found |= log.fetch(run, name, self._since(), [*stamps.keys() - found.keys()])
            oldest = min((stamps[id] for id in stamps.keys() - found.keys()), default=0)
            if oldest < time.time() - _IN_FLIGHT_SECONDS or time.monotonic() > deadline:
                return found
            time.sleep(0.03)

    def _recent(self, served: Served, count: int) -> _Recent:
        self._flush()
        window = self._windows.setdefault(served, _Window(served.name, served.bundled))
        return window.read(self._store, self._since(), count)

    def _flush(self) -> None:
        """Write every prediction that this worker has answered."""
        if self.writer is None:
            raise Conflict(
                "the prediction log is off; start the server with --log-predictions DAYS"
            )
        self.writer.flush()

    def _since(self) -> float:
        return time.time() - self._seconds


def _unknown(name: str, id: str) -> NotFound:
    return NotFound(
        f"the log of {name!r} has no prediction {quoted(id)}: it has expired, was erased, was "
        "dropped under load, or is not from this model"
    )


def _shown(logged: log.Logged, model: Model) -> Json:
    moment = datetime.fromtimestamp(logged.logged_at, UTC).isoformat(timespec="milliseconds")
    row = logged.row_for(model.schema)
    return {"id": logged.id, "row": row, "logged_at": moment.replace("+00:00", "Z")}


def _answer(answers: Answers) -> Json:
    """For one row."""
    outputs = answers.outputs[0]
    likeliest = np.argsort(-outputs, kind="stable")[:_ALTERNATIVES] if answers.classes else ()
    return {
        "prediction": answers.listed()[0],
        "probability": None if answers.chosen is None else outputs[answers.chosen[0]],
        "alternatives": [
            {"label": answers.classes[at], "probability": outputs[at]} for at in likeliest
        ],
    }
