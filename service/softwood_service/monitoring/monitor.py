"""One worker's use of the prediction log: reading it, the review queue, drift and gauges."""

import asyncio
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import compress, filterfalse
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.confidence import Labelled
from softwood.errors import UnsupportedError, quoted
from softwood.labels import Label
from softwood.model import Model
from softwood.monitoring.drift import Drift, drift, row_hashes
from softwood.monitoring.review import AUDIT, review_queue
from softwood_service.errors import LogIsOff, NotFound, Unavailable
from softwood_service.executors import Work
from softwood_service.monitoring.writer import Writer, given_at
from softwood_service.repository import Repository
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store import appending, outcomes, predictions
from softwood_service.store.database import time_text
from softwood_service.store.predictions import Answer, Filters, Log, Logged, bundle_of
from softwood_service.store.store import Store
from softwood_service.teaching.replay import readable
from softwood_service.telemetry import logs
from softwood_service.telemetry.metrics import SetGauge

Json = dict[str, Any]

MOST_ROWS = 10_000
DRIFT_ROWS = 2000
_MOST_VALUES, _FEWEST_ROWS = 1 << 23, 100
_SCORED_LABELS = 1000
_ALTERNATIVES = 9
_HOLD_ATTEMPTS = 8
_MEASURE_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 3.0  # How long another worker or replica may take to write a prediction.


class _Recent(NamedTuple):
    """Newest first."""

    ids: list[str]
    values: Floats
    predictions: list[Any]
    """Only those that this bundle made."""
    waiting: Array
    """(rows,): whether each is neither labelled nor dismissed."""

    def take(self, rows: Array) -> "_Recent":
        """For ranking alone, which needs no predictions. `rows` is a mask."""
        return _Recent(list(compress(self.ids, rows)), self.values[rows], [], self.waiting[rows])


def values_of(model: Model, logged: Sequence[Logged]) -> tuple[list[Logged], Floats]:
    """Those whose rows this version can read, and their values. Another may have answered them."""
    bundle, schema = bundle_of(model), model.schema
    own = ((at, each.parsed) for at, each in enumerate(logged) if each.bundle == bundle)
    values = {at: np.frombuffer(parsed, "<f8") for at, parsed in own if parsed}
    if len(values) < len(logged):
        values = readable(schema, dict(enumerate(each.row_for(schema) for each in logged)))
    return [logged[at] for at in values], np.array([*values.values()]).reshape(-1, schema.width)


class Monitor:
    """Methods that are not coroutines may block. With the log off, `flush` refuses the request."""

    def __init__(self, settings: Settings, store: Store, repository: Repository) -> None:
        self.settings, self._store, self._repository = settings, store, repository
        self.writer = Writer(store, settings) if settings.log_predictions else None
        # Reading the log takes none of the threads that predict.
        self.work = Work(3, settings.max_queue_seconds)
        self._parsed: WeakKeyDictionary[Served, dict[str, Any]] = WeakKeyDictionary()
        self._drifts: WeakKeyDictionary[Served, Drift] = WeakKeyDictionary()
        self._audited: WeakKeyDictionary[Served, tuple[int, int]] = WeakKeyDictionary()
        self._auditing = threading.Lock()
        self._scores: dict[str, tuple[int, list[float]]] = {}  # By name, to outlast a promotion.

    @contextmanager
    def log(self, name: str, write: bool = False) -> Iterator[Log]:
        """A model's log, for one transaction."""
        with self._store.transaction(name if write else None) as run:
            yield Log(run, name, self.settings.log_start())

    def flush(self) -> None:
        """Write every prediction that this worker has answered."""
        if self.writer is None:
            raise LogIsOff
        self.writer.flush()

    def wait_for(self, name: str, ids: Sequence[str]) -> None:
        """Give another worker the time to write those that it answered a moment ago."""
        self.flush()
        missing = {id: at for id in ids if (at := given_at(id)) is not None}
        deadline = time.monotonic() + _IN_FLIGHT_SECONDS
        while time.monotonic() < deadline:
            recent = time.time() - _IN_FLIGHT_SECONDS
            with self.log(name) as log:
                waiting = [id for id, at in missing.items() if at > recent]
                missing = {id: missing[id] for id in set(waiting) - log.arrived(waiting)}
            if not missing:
                return
            time.sleep(0.03)

    def unpack(self, name: str, ids: Sequence[str]) -> None:
        """Wait for these predictions, and take them out of any batches, so that they can change."""
        self.wait_for(name, ids := list(filter(given_at, ids)))
        with self.log(name) as log:
            batches = log.batches(ids)
        for position in batches:
            with self._store.transaction(name) as run:
                appending.unpack(self._store.database, run, name, position)

    def find(self, name: str, ids: Sequence[str], to_change: bool = False) -> dict[str, Logged]:
        """These predictions, even if they were answered a moment ago. Raises NotFound."""
        (self.unpack if to_change else self.wait_for)(name, ids)
        with self.log(name) as log:
            found = log.fetch(list(filter(given_at, set(ids))))
        for id in filterfalse(found.get, ids):
            raise unknown_prediction(name, id)
        return found

    def pages(
        self,
        served: Served,
        filters: Filters,
        after: int | None = None,
        newest: bool = False,
        most: int = MOST_ROWS,
    ) -> Iterator[list[Logged]]:
        """The predictions that match, up to `most` at a time, each time in a short transaction."""
        step = min(self.step(served), most)
        while True:
            with self.log(served.name) as log:
                page = log.page(filters, after, step, newest)
            yield page
            if len(page) < step:
                return
            after = page[-1].answer.position

    @staticmethod
    def step(served: Served) -> int:
        """How many rows to hold at a time. As they were sent, they may be photos."""
        schema = served.bundled.schema
        return 100 if schema.pictures or schema.encoded else 2000

    def dismiss(self, name: str, id: str, dismissed: bool) -> Json:
        self.find(name, [id], to_change=True)
        with self.log(name, write=True) as log:
            predictions.dismiss(log.run, id, dismissed)
        return {"id": id, "dismissed": dismissed}

    def review(self, served: Served, model: Model, limit: int, reviewer: str | None = None) -> Json:
        name, recent = served.name, self._recent(served, MOST_ROWS)
        hashes = row_hashes(model.schema, recent.values)
        waiting = len(np.setdiff1d(hashes[recent.waiting], hashes[~recent.waiting]))
        if reviewer is None or not waiting:
            return {"predictions": self._ranked(name, model, recent, limit), "waiting": waiting}
        # Ranking is too slow to do under the lock, so others may take the same rows meanwhile.
        for _ in range(_HOLD_ATTEMPTS):
            with self._store.transaction() as run:
                holders = outcomes.held(run, name, reviewer)
            # A hold covers every copy of its row.
            own = np.isin(hashes, hashes[[holders.get(id, False) for id in recent.ids]])
            free = ~np.isin(hashes, hashes[[id in holders for id in recent.ids]])
            items = self._ranked(name, model, recent.take(own), limit)
            items.sort(key=lambda each: each["reason"] != AUDIT)  # Or new items would pass it by.
            others = recent._replace(waiting=recent.waiting & free)
            items += self._ranked(name, model, others, limit - len(items))
            with self._store.transaction(outcomes.holds_lock(name)) as run:
                taken = outcomes.hold(run, name, reviewer, [each["id"] for each in items])
            if len(taken) == len(items):
                break
        return {"predictions": [each for each in items if each["id"] in taken], "waiting": waiting}

    def _ranked(self, name: str, model: Model, recent: _Recent, limit: int) -> list[Json]:
        if not (limit and recent.waiting.any()):
            return []
        picks, answers = review_queue(model, recent.values, recent.waiting, limit, recent.ids)
        with self.log(name) as log:
            found = log.fetch([recent.ids[pick.row] for pick in picks])
        return [
            {
                "id": each.id,
                "reference": each.reference,
                "row": each.row_for(model.schema),
                "logged_at": time_text(each.answer.logged_at),
                **_answer(answers[pick.row : pick.row + 1]),
                "logged": each.prediction,
                "reason": pick.reason,
                "copies": pick.copies,
            }
            for pick in picks
            if (each := found.get(recent.ids[pick.row]))
        ]

    def drift(self, served: Served, count: int = DRIFT_ROWS) -> Drift:
        recent = self._recent(served, count)
        found = drift(served.latest.model, recent.values, recent.predictions)
        if count == DRIFT_ROWS:
            self._drifts[served] = found
        return found

    def accuracy(self, served: Served) -> Json:
        """Of the latest predictions with outcomes that this version's bundle made."""
        self._scores[served.name] = self._score(served)
        labelled, scores = self._score(served, bundle_of(served.bundled))
        score = scores[0] if len(scores) == 1 else scores or None
        return {"labelled": labelled, served.latest.measure: score}

    def follow_audits(self, served: Served) -> None:
        """Let the cut-off of `confident` rest on the newest labelled audit rows of this bundle.

        They come from the store, so every replica finds the same cut-off.
        """
        model = served.bundled
        if model.promise is None or self.writer is None:
            return
        with self._auditing, suppress(Unavailable), self.log(served.name) as log:
            # Erasing an outcome is an event, and so changes the revision.
            known = outcomes.last_number(log.run, log.name), served.latest.revision
            if known == self._audited.get(served):
                return
            newest = log.latest_outcomes(_SCORED_LABELS, bundle_of(model), audit=True)
            audits, values = values_of(model, sorted(log.at([each.position for each in newest])))
            labels = [orjson.loads(each.answer.outcome or "") for each in audits]
            model.promise.rest_on(Labelled(model.records(values), labels) if audits else None)
            self._audited[served] = known

    async def run(self) -> None:
        """Keep the gauges fresh, so that an alert needs no request to the routes."""
        while self.writer:
            await asyncio.to_thread(self._measure)
            # With many models, less often: each takes about a millisecond.
            await asyncio.sleep(max(_MEASURE_SECONDS, len(self._repository.models) / 5))

    def set_gauges(self, gauge: SetGauge, served: Served) -> None:
        """As last measured, since the event loop must not wait for the store."""
        if found := self._drifts.get(served):
            gauge("drift_rows", found["rows"])
            gauge("prediction_drift_distance", found["predictions"]["distance"] or 0)
            gauge("prediction_drifted", found["predictions"]["drifted"])
            for column, moved in found["columns"].items():
                gauge("drift_distance", moved["distance"] or 0, column=column)
                gauge("drifted", moved["drifted"], column=column)
        if served.name in self._scores:
            labelled, scores = self._scores[served.name]
            gauge("live_labelled", labelled)
            served.latest.set_scores(gauge, "live", scores)

    def close(self) -> None:
        self.work.close()
        if self.writer:
            self.writer.close()

    def _measure(self) -> None:
        for name, model in self._repository.models.items():
            try:
                if model.current:
                    with suppress(UnsupportedError, Unavailable):  # The writer logs an outage.
                        self.follow_audits(model.current)
                        self._scores[name] = self._score(model.current)
                        self.drift(model.current)
            except Exception as error:  # One model must not stop the measuring of the others.
                logs.log("error", "measuring drift failed", model=name, **logs.trace(error))

    def _score(self, served: Served, bundle: str | None = None) -> tuple[int, list[float]]:
        """The number of outcomes that count, and the accuracy or each target's RMSE on them."""
        with self.log(served.name) as log:
            reader = AnswerReader(served.latest.model, log.class_lists())
            found, answers = reader.read(log, log.latest_outcomes(_SCORED_LABELS, bundle))
        if not found:
            return 0, []
        labels = reader.labels(found)
        if answers.chosen is not None:
            return len(found), [float(np.mean(answers.chosen == labels))]
        return len(found), np.sqrt(np.square(answers.outputs - labels).mean(axis=0)).tolist()

    def _recent(self, served: Served, count: int) -> _Recent:
        """The latest `count` rows, less any that this version cannot read. Each is parsed once."""
        self.flush()
        model, bundle, step = served.bundled, bundle_of(served.bundled), self.step(served)
        with self.log(served.name) as log:
            room = max(_MOST_VALUES // model.schema.width, _FEWEST_ROWS)
            latest = log.latest(min(MOST_ROWS, room))
        # Another thread may be reading too, so the dictionary is replaced and never changed.
        before = self._parsed.get(served, {})
        parsed = {id: before[id] for id, _ in latest if id in before}
        new = [id for id, _ in latest[:count] if id not in parsed]
        for start in range(0, len(new), step):
            with self.log(served.name) as log:
                logged = list(log.fetch(new[start : start + step]).values())
            parsed |= dict.fromkeys(each.id for each in logged)
            for each, row in zip(*values_of(model, logged), strict=True):
                parsed[each.id] = row.copy(), each.prediction if each.bundle == bundle else None
        self._parsed[served] = parsed
        kept = [(id, waiting) for id, waiting in latest[:count] if parsed.get(id)]
        rows = [parsed[id] for id, _ in kept]
        return _Recent(
            ids=[id for id, _ in kept],
            values=np.array([values for values, _ in rows]).reshape(-1, model.schema.width),
            predictions=[said for _, said in rows if said is not None],
            waiting=np.array([waiting for _, waiting in kept], bool),
        )


def unknown_prediction(name: str, id: str) -> NotFound:
    return NotFound(
        f"the log of {name!r} has no prediction {quoted(id)}: it has expired, was erased, was "
        "dropped under load, or is not from this model"
    )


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


class AnswerReader:
    """Reads what any version answered, at any revision, in the terms of one model.

    Its classes are the model's, and then any others that were answered, such as retired ones.
    """

    def __init__(self, model: Model, class_lists: Mapping[int, Sequence[Label]]) -> None:
        self._model, self._class_lists = model, class_lists
        self._classified = model.task == "classification"
        logged = (label for classes in class_lists.values() for label in classes)
        shown = map(model.shown_label, logged) if self._classified else ()
        classes = tuple(dict.fromkeys([*model.classes, *shown]))
        self.target_schema = replace(model.target_schema, classes=classes)
        self._places = {label: at for at, label in enumerate(classes)}

    def read(self, log: Log, found: Sequence[Answer]) -> tuple[list[Answer], Answers]:
        """Those that are answers to this model's task, and their arrays."""
        older = log.at([each.position for each in found if each.outputs is None])
        completed = {each.answer.position: self._completed(each) for each in older}
        found = [completed.get(each.position, each) for each in found] if older else found
        if not self._classified:
            size = 8 * (width := self.target_schema.width)
            kept = [e for e in found if e.chosen is None and len(e.outputs or b"") == size]
            return kept, Answers(_stacked(kept, "<f8").reshape(-1, width))
        # A list of classes may be newer than this reader, which then leaves out its answers.
        known = {None, *self._class_lists} if self._places else ()
        kept = [each for each in found if each.chosen is not None and each.classes in known]
        outputs = np.zeros((len(kept), len(self._places)), np.float32)
        chosen = np.array([each.chosen for each in kept], np.int64)
        keys = np.array([each.classes or 0 for each in kept], np.int64)
        for key in np.unique(keys).tolist():
            rows = np.flatnonzero(keys == key)
            given = _stacked([kept[at] for at in rows], "<f4").reshape(len(rows), -1)
            classes = self._class_lists[key] if key else self.target_schema.classes
            outputs[rows], chosen[rows] = self.folded(given, chosen[rows], classes)
        answers = Answers(outputs, self.target_schema.classes, chosen)
        if any(each.confident is not None for each in kept):
            answers.confident = np.array([bool(each.confident) for each in kept])
        return kept, answers

    def folded(
        self, outputs: Floats, chosen: Ints, classes: Sequence[Label]
    ) -> tuple[Floats, Ints]:
        """Probabilities and choices among these `classes`, as among this reader's."""
        places = np.array(list(map(self._place, classes)))
        folded = np.zeros((len(outputs), len(self._places)), np.float32)
        np.add.at(folded.T, places, outputs.T)
        return folded, places[chosen]

    def labels(self, found: Sequence[Answer]) -> Array:
        """The outcomes of those that have one, as `row_losses` takes them."""
        labels = [each.outcome for each in found if each.outcome is not None]
        if self._classified:
            places = {label: self._place(orjson.loads(label)) for label in set(labels)}
            return np.array([places[label] for label in labels], np.int64)
        return self.target_schema.numbers(list(map(orjson.loads, labels)))

    def _place(self, label: Label) -> int:
        return self._places.get(self._model.shown_label(label), -1)

    def _completed(self, logged: Logged) -> Answer:
        """Schema 2 kept only the predicted class's probability. The others share what is left."""
        if logged.probability is None:
            return logged.answer._replace(outputs=np.array(logged.prediction, "<f8").tobytes())
        if not self._classified or (chosen := self._place(logged.prediction)) < 0:
            return logged.answer
        count = len(self._places)
        outputs = np.full(count, (1 - logged.probability) / max(count - 1, 1), "<f4")
        outputs[chosen] = logged.probability
        return logged.answer._replace(outputs=outputs.tobytes(), chosen=chosen)


def _stacked(found: Sequence[Answer], kind: str) -> Floats:
    return np.frombuffer(b"".join([each.outputs or b"" for each in found]), kind)
