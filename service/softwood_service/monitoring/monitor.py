"""What one worker does with the prediction log. Methods that are not coroutines may block.

A model's latest logged rows, as one of its versions reads them.

Labels for logged predictions: the link between a taught example and where its row came from.

softwood_feedback has a row for each such example: its `prediction`, the `version` that made that
prediction, and its `losses` as a JSON array. A loss is 1 for a wrong class and 0 for the right
one, or each target's squared error. The label itself is only in the example.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.errors import DataError, UnsupportedError, quoted
from softwood.model import Model
from softwood.monitoring.drift import Drift, drift
from softwood.monitoring.review import review_queue
from softwood_service.errors import Conflict, NotFound, Unavailable
from softwood_service.executors import Work
from softwood_service.monitoring import writer as metrics
from softwood_service.monitoring.writer import Writer, given_at
from softwood_service.repository import Repository
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store import predictions as log
from softwood_service.store.database import Database, Execute
from softwood_service.store.examples import Store
from softwood_service.telemetry import logs

MOST_ROWS = 10_000
_MOST_VALUES, _FEWEST_ROWS = 1 << 23, 100
_STEP = 100  # Rows as they were sent may be photos, so few are held at a time.


class Recent(NamedTuple):
    """Newest first."""

    ids: list[str]
    values: Floats
    predictions: list[Any]
    """Less any that a version with another task made."""
    waiting: Array
    """(rows,): whether each is neither labelled nor dismissed."""


class Window:
    """Remembers the rows that it has parsed, so that each look parses only the new ones."""

    def __init__(self, name: str, model: Model) -> None:
        self._name, self._model = name, model
        self._size = min(MOST_ROWS, max(_MOST_VALUES // model.schema.width, _FEWEST_ROWS))
        self._parsed: dict[str, tuple[Floats, Any] | None] = {}

    def read(self, database: Database[Any], since: float, count: int) -> Recent:
        """The latest `count` rows, less any that this version cannot read."""
        with database.read() as run:
            latest = log.latest(run, self._name, since, self._size)
        # Another thread may be reading too, so the dictionary is replaced and never changed.
        before = self._parsed
        parsed = {id: before[id] for id, _ in latest if id in before}
        new = [id for id, _ in latest[:count] if id not in parsed]
        for start in range(0, len(new), _STEP):
            with database.read() as run:
                found = log.fetch(run, self._name, since, new[start : start + _STEP])
            logged = [each for each in found.values() if each]
            for each, values in zip(logged, self._values(logged), strict=True):
                said = each.prediction if each.answers(self._model.target_schema) else None
                parsed[each.id] = None if values is None else (values, said)
        self._parsed = parsed
        kept = [(id, waiting, *row) for id, waiting in latest[:count] if (row := parsed.get(id))]
        return Recent(
            ids=[each[0] for each in kept],
            values=np.array([each[2] for each in kept]).reshape(-1, self._model.schema.width),
            predictions=[each[3] for each in kept if each[3] is not None],
            waiting=np.array([each[1] for each in kept], bool),
        )

    def _values(self, logged: Sequence[log.Logged]) -> list[Floats | None]:
        model = self._model
        if all(each.parsed and model.bundle.checksum.startswith(each.bundle) for each in logged):
            return [np.frombuffer(each.parsed, "<f8") for each in logged]
        try:
            columns = model.columns
            return list(model.schema.parse([each.row_for(columns) for each in logged]))
        except DataError:  # Another version, with other columns, answered some of them.
            if len(logged) == 1:
                return [None]
            return [values for each in logged for values in self._values([each])]


RECENT = 1000


def record(
    run: Execute,
    name: str,
    model: Model,
    examples: Sequence[str],
    logged: Sequence[log.Logged],
    labels: Sequence[Any],
) -> None:
    """In the transaction that teaches these examples."""
    now = time.time()
    # Each is a little later than the one before, so that the last label of a batch is the newest.
    rows = [
        (name, example, each.id, each.version, now + at * 1e-6, _losses(model, each, label))
        for at, (example, each, label) in enumerate(zip(examples, logged, labels, strict=True))
    ]
    for some in log.in_parts(rows):
        places = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(some))
        run(f"INSERT INTO softwood_feedback VALUES {places}", *(x for row in some for x in row))


def forget(run: Execute, name: str, examples: Sequence[str], requeue: bool) -> None:
    """In the transaction that deletes these examples: erase their rows from the log as well.

    With `requeue` the rows stay there, and wait for another label.
    """
    if not run("SELECT 1 FROM softwood_feedback WHERE name = ? LIMIT 1", name):
        return
    for some in log.in_parts(examples):
        where = f"FROM softwood_feedback WHERE name = ? AND example IN ({log.marks(some)})"
        if predictions := [id for (id,) in run(f"SELECT prediction {where}", name, *some)]:
            run(f"DELETE {where}", name, *some)
            if not requeue:
                log.erase(run, name, predictions)


def live_score(run: Execute, name: str, model: Model, version: int) -> tuple[int, list[float]]:
    """How many of a version's latest predictions with feedback, and their accuracy or RMSEs."""
    found = run(
        "SELECT prediction, losses FROM softwood_feedback WHERE name = ? AND version = ?"
        " AND losses <> '[]' ORDER BY given_at DESC LIMIT ?",
        *(name, version, RECENT),
    )
    newest = dict(reversed(found))  # Of several labels for one prediction, the newest counts.
    if not newest:
        return 0, []
    mean = np.mean(list(map(orjson.loads, newest.values())), axis=0)
    return len(newest), (1 - mean if model.task == "classification" else np.sqrt(mean)).tolist()


def _losses(model: Model, logged: log.Logged, label: Any) -> str:
    if not logged.answers(model.target_schema):
        return "[]"
    if model.task == "classification":
        # The class may have been renamed since the prediction.
        said, truth = map(model.shown_label, (logged.prediction, label))
        return f"[{int(said != truth)}]"
    errors = np.ravel(label) - np.ravel(logged.prediction)
    return orjson.dumps((errors**2.0).tolist()).decode()


Json = dict[str, Any]

DRIFT_ROWS = 2000
_ALTERNATIVES = 9
_MEASURE_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 3.0  # How long another worker or replica may take to write a prediction.


class Monitor:
    """With the log off it touches neither the store nor a thread, and refuses every request."""

    record = staticmethod(record)
    forget = staticmethod(forget)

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
            labelled, scores = live_score(run, served.name, model, served.version)
        classified = model.task == "classification"
        if self._is_current(served):
            targets = () if classified else model.target_schema.targets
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
