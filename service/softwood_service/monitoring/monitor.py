"""What one worker does with the prediction log. Methods that are not coroutines may block."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from softwood.answers import Answers
from softwood.errors import UnsupportedError, quoted
from softwood.model import Model
from softwood.monitoring.drift import Drift, drift
from softwood.monitoring.review import review_queue
from softwood_service.errors import Conflict, NotFound, Unavailable
from softwood_service.models.executors import Work
from softwood_service.models.repository import Repository
from softwood_service.models.served import Served
from softwood_service.monitoring import feedback, log, metrics
from softwood_service.monitoring.window import MOST_ROWS, Recent, Window
from softwood_service.monitoring.writer import Writer, given_at
from softwood_service.settings import Settings
from softwood_service.teaching.store.database import Database
from softwood_service.teaching.store.store import Store
from softwood_service.telemetry import logs

Json = dict[str, Any]

DRIFT_ROWS = 2000
_ALTERNATIVES = 9
_MEASURE_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 3.0  # How long another worker or replica may take to write a prediction.


class Monitor:
    """With the log off it touches neither the store nor a thread, and refuses every request."""

    record = staticmethod(feedback.record)
    forget = staticmethod(feedback.forget)

    def __init__(self, settings: Settings, store: Store, repository: Repository) -> None:
        self._store, self._repository = store, repository
        self._seconds = (settings.log_predictions or 0) * 86_400
        self.writer = (
            Writer(store, self._seconds, settings.max_log_bytes) if self._seconds else None
        )
        # Reading the log takes none of the threads that predict.
        self.work = Work(3, settings.max_queue_seconds)
        self._windows: WeakKeyDictionary[Served, Window] = WeakKeyDictionary()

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
            **_shown(each, served.model),
            **{key: getattr(each, key) for key in ("prediction", "probability", "version")},
            **{key: getattr(each, key) for key in ("dismissed", "labelled")},
        }

    def dismiss(self, name: str, id: str, dismissed: bool) -> None:
        self.find(name, [id])
        with self._store.database().write(log.LOCK) as run:
            log.dismiss(run, id, dismissed)

    def erase(self, name: str, id: str) -> None:
        """Safe to repeat, until the prediction would have expired."""
        if id not in self._arrived(name, [id]):
            raise _unknown(name, id)
        with (database := self._store.database()).write(log.LOCK) as run:
            if not log.erase(run, name, [id]):
                raise _unknown(name, id)
        database.purge()

    def review(self, served: Served, model: Model, limit: int) -> Json:
        recent = self._recent(served, MOST_ROWS)
        if not recent.waiting.any():
            return {"predictions": [], "waiting": 0}
        picks, answers, waiting = review_queue(model, recent.values, recent.waiting, limit)
        with self._store.database().read() as run:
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
        recent, found = self._recent(served, count), None
        try:
            return (found := drift(served.latest.model, recent.values, recent.predictions))
        finally:
            if count == DRIFT_ROWS and self._is_current(served):
                metrics.show_drift(served.name, found)

    def accuracy(self, served: Served) -> Json:
        model = served.model
        with self._flushed().read() as run:
            labelled, scores = feedback.live_score(run, served.name, model, served.version)
        classified = model.task == "classification"
        if self._is_current(served):
            targets = () if classified else model.outcome.targets
            metrics.show_score(served.name, labelled, targets, scores)
        score = scores[0] if len(scores) == 1 else scores or None
        return {"labelled": labelled, "accuracy" if classified else "rmse": score}

    async def run(self) -> None:
        """Keep the gauges fresh, so that an alert needs no request to the routes."""
        while self.writer:
            await asyncio.sleep(_MEASURE_SECONDS)
            await asyncio.to_thread(self._measure)

    def set_gauges(self) -> None:
        """Measuring reads the store, which the event loop must not wait for; see `run`."""

    def close(self) -> None:
        self.work.close()
        if self.writer:
            self.writer.close()

    def _measure(self) -> None:
        for name, entry in self._repository.entries.items():
            try:
                if entry.current:
                    with suppress(UnsupportedError, Unavailable):  # The writer logs an outage.
                        self.accuracy(entry.current)
                        self.drift(entry.current)
            except Exception as error:  # One model must not stop the measuring of the others.
                logs.log("error", "measuring drift failed", model=name, **logs.trace(error))

    def _arrived(self, name: str, ids: Sequence[str]) -> dict[str, log.Logged | None]:
        database = self._flushed()
        stamps = {id: at for id in ids if (at := given_at(id)) is not None}
        found: dict[str, log.Logged | None] = {}
        deadline = time.monotonic() + _IN_FLIGHT_SECONDS
        while True:
            with database.read() as run:
                found |= log.fetch(run, name, self._since(), [*stamps.keys() - found.keys()])
            oldest = min((stamps[id] for id in stamps.keys() - found.keys()), default=0)
            if oldest < time.time() - _IN_FLIGHT_SECONDS or time.monotonic() > deadline:
                return found
            time.sleep(0.03)

    def _recent(self, served: Served, count: int) -> Recent:
        database = self._flushed()
        window = self._windows.setdefault(served, Window(served.name, served.model))
        return window.read(database, self._since(), count)

    def _flushed(self) -> Database[Any]:
        """The database, with every prediction that this worker has answered."""
        if self.writer is None:
            raise Conflict(
                "the prediction log is off; start the server with --log-predictions DAYS"
            )
        self.writer.flush()
        return self._store.database()

    def _since(self) -> float:
        return time.time() - self._seconds

    def _is_current(self, served: Served) -> bool:
        entry = self._repository.entries.get(served.name)
        return entry is not None and entry.current is served


def _unknown(name: str, id: str) -> NotFound:
    return NotFound(
        f"the log of {name!r} has no prediction {quoted(id)}: it has expired, was erased, was "
        "dropped under load, or is not from this model"
    )


def _shown(logged: log.Logged, model: Model) -> Json:
    moment = datetime.fromtimestamp(logged.logged_at, UTC).isoformat(timespec="milliseconds")
    row = logged.row_for(model.columns)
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
