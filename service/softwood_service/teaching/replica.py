"""One version's model in one process, kept in step with the example store.

One lock is held by whoever builds the next `Taught`: a writer, the poller, or a request that needs
a later revision. Requests otherwise take no lock, and a change is published only after its commit.

A process's link to the example store: its replicas, and the thread that polls for them.

The Prometheus metrics of teaching.

Showing the rows of the taught examples that a reply mentions. Only the store has them.

What teaching asks of the prediction log, so that a prediction's id can stand for a row.
"""

import math
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from prometheus_client import Counter, Gauge

from softwood.model import Model
from softwood_service.errors import BadRequest, StoreUnavailable, Unavailable
from softwood_service.executors import Work
from softwood_service.settings import Settings
from softwood_service.store.database import Execute
from softwood_service.store.examples import Reader, Store, Subject, Writer
from softwood_service.store.log import Entry, Head
from softwood_service.teaching.replay import Draft, Lessons, Reading, Taught, replayed, warm
from softwood_service.telemetry.logs import log, trace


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
        for at, target in enumerate(taught.model.target_schema.targets):
            labels = (name, target) if taught.measure == "rmse" else (name,)
            _SCORES[span, taught.measure].labels(*labels).set(scores[at] if scores else math.nan)


def in_explanations(explanations: Iterable[Any]) -> Iterator[Any]:
    """Every object in them that names an example by its `id`."""
    for each in explanations:
        steps = [step for path in each.get("paths", ()) for step in path.get("steps", ())]
        steps += [*each.get("nearest", ()), *each.get("rivals", ())]
        yield from (step["example"] for step in steps if "example" in step)
        yield from each.get("lessons", ())


def fill_rows(read: Reading, taught: Taught, examples: Sequence[Any]) -> None:
    """Rows are as they were sent, but long text is cut and a photo becomes a thumbnail."""
    with read() as reader:
        found = reader.holding({taught.ledger.positions[each["id"]] for each in examples})
    schema, columns = taught.model.schema, taught.model.columns
    rows = [block.row(place, columns) for block, place in found.values()]
    shown = dict(zip(found, schema.shown(rows) if schema.encoded else rows, strict=True))
    for example in examples:
        if example["id"] in shown:
            example["row"] = shown[example["id"]]


class Logged(Protocol):
    def row_for(self, columns: list[str]) -> Any: ...


class Feedback(Protocol):
    def find(self, name: str, predictions: list[str], /) -> Sequence[Logged]:
        """Called outside any transaction. Raises NotFound."""

    def record(
        self,
        run: Execute,
        name: str,
        model: Model,
        examples: list[str],
        logged: list[Any],
        labels: list[Any],
        /,
    ) -> None:
        """These predictions became these examples. Called in the lesson's own transaction."""

    def forget(self, run: Execute, name: str, examples: list[str], requeue: bool, /) -> None:
        """Called in every delete's transaction. With `requeue`, the predictions are kept."""


class NoLog:
    def find(self, name: str, predictions: list[str], /) -> Sequence[Logged]:
        raise BadRequest("no predictions are logged (--log-predictions); send the row itself")

    def record(self, *_: Any) -> None:
        """Nothing was found, so nothing comes here."""

    def forget(self, *_: Any) -> None:
        """Nothing was recorded."""


@dataclass
class Change:
    """A turn at the store: `taught` is at its head, and one event may be appended."""

    writer: Writer
    taught: Taught
    entry: Entry | None = None
    lessons: Lessons = ()
    model: Model | None = None
    """With the event applied, if the writer has had to do that already."""

    def append(self, kind: str, body: dict[str, Any], lessons: Lessons = ()) -> None:
        examples = sum(len(block.ids) for block, _ in lessons)
        self.entry, self.lessons = Entry.after(self.writer.head, kind, body, examples), lessons
        self.writer.append(self.entry)

    def committed(self) -> Taught:
        if self.entry is None:
            return self.taught
        (draft := Draft(self.taught)).add(self.entry, self.lessons)
        return Taught(self.model or draft.model(), draft.head, draft.ledger)


class Replica:
    def __init__(
        self, store: Store, name: str, bundled: Model, feedback: Feedback, patience: float
    ) -> None:
        """Catches up with the store, or raises StoreUnavailable."""
        self.store, self.feedback = store, feedback
        self.subject = Subject(name, bundled.task, bundled.target_schema.targets)
        self.taught = Taught.untaught(bundled)
        self.trouble: str | None = None
        self.closed = False
        # Waiting for the store takes none of the threads that predict. There are two for writing,
        # so that one batch is embedded while the one before goes to the disk.
        self.writing, self.reading = Work(2, patience), Work(4, patience)
        self._bundled, self._patience = bundled, patience
        self._lock = threading.Lock()
        self._unanswered: int | None = None
        self._warmed = False
        self.catch_up()

    async def current(self, min_revision: int = 0) -> Taught:
        """The model to answer with. It has every answered write of this process or SQLite file."""
        stored = 0 if self.trouble else self.store.glance(self.subject.name)
        wanted = max(min_revision, stored - (stored == self._unanswered))
        if self.taught.revision >= wanted:
            return self.taught
        reason = "the store has no later one"
        try:
            await self.reading.finish(self._reach, wanted)
        except Unavailable as error:
            reason = str(error)
        if (taught := self.taught).revision < min_revision:
            raise Unavailable(
                f"{self.subject.name!r} is at revision {taught.revision}, below min_revision"
                f" {min_revision}: {reason}"
            )
        return taught

    def catch_up(self) -> Taught:
        """Learn all that the store holds."""
        with self._lock:
            return self._advance()

    def poll(self) -> None:
        """Catch up unless another thread is at it, and log when the store fails or is back."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._advance()
        except StoreUnavailable as error:
            self.report(str(error))
        except Exception as error:  # One model's history must not stop the others.
            self.report("the taught examples cannot be replayed", **trace(error))
        else:
            self.report(None)
        finally:
            self._lock.release()

    def report(self, trouble: str | None, **cause: Any) -> None:
        if trouble != self.trouble:
            self.trouble, message = trouble, trouble or "the example store is back"
            self._log("error" if trouble else "info", message, **cause)

    def read(self) -> AbstractContextManager[Reader]:
        return self.store.read(self.subject)

    @contextmanager
    def changing(self) -> Iterator[Change]:
        """On leaving, the change is on the disk and in `taught`."""
        with self._lock:
            # Before the store's lock, which neither compiling nor a long replay should hold. A
            # read also gives up on a silent store much sooner than a write.
            self._advance()
            self._warm()
            try:
                with self._write() as writer:
                    held = nullcontext(writer)
                    taught = replayed(self.taught, self._bundled, lambda: held, lambda: held)
                    yield (change := Change(writer, taught))
                    # Until this is published, it is no reason for a request to wait.
                    self._unanswered = change.entry.head.revision if change.entry else None
                self._publish(change.committed())
            finally:
                self._unanswered = None

    async def add_rows(self, explanations: Iterable[Any]) -> None:
        """Give each taught example that the explanations mention its `row`."""
        await self.fill_rows(in_explanations(explanations))

    async def fill_rows(self, examples: Iterable[Any]) -> None:
        """Give each that has a taught example's `id` its `row`, if the store can be read."""
        taught = self.taught
        wanted = [each for each in examples if taught.has(each["id"])]
        # Explanations go on without the store, and do not wait on one that is known to be down.
        if wanted and not self.trouble:
            with suppress(StoreUnavailable):
                await self.reading.run(fill_rows, self.read, taught, wanted)

    def close(self) -> None:
        """Stop being polled. Requests that hold this replica still finish."""
        self.closed = True

    def _write(self) -> AbstractContextManager[Writer]:
        return self.store.write(self.subject)

    def _reach(self, revision: int) -> None:
        """Catch up, unless the thread that holds the lock gets to `revision` first."""
        deadline = time.monotonic() + self._patience
        while self.taught.revision < revision:
            if time.monotonic() > deadline:
                raise Unavailable("it is still learning an earlier change")
            if self._lock.acquire(timeout=0.002):
                try:
                    self._advance()
                    return
                finally:
                    self._lock.release()

    def _advance(self) -> Taught:
        before = self.taught
        taught = replayed(before, self._bundled, self.read, self._write)
        if taught is not before:
            self._warm()
            self._publish(taught)
            if taught.unfit and not before.unfit:
                message = "some taught examples do not fit this version; see examples?unfit=true"
                self._log("warning", message, unfit=taught.unfit)
        return taught

    def _warm(self) -> None:
        if not self._warmed:
            warm(self._bundled)
            self._warmed = True

    def _publish(self, taught: Taught) -> None:
        before, self.taught = self.taught, taught
        if taught.ledger is not before.ledger:
            RELOADS.labels(self.subject.name).inc()
            message = "the example store lost events that this replica knew, so it was read again"
            self._log("warning", message, revision=taught.revision, was=before.revision)

    def _log(self, level: str, message: str, **facts: Any) -> None:
        log(level, message, model=self.subject.name, version=self._bundled.version, **facts)


POLL_SECONDS = 0.1


class Teaching:
    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.state)
        self.feedback: Feedback = NoLog()
        self._patience = settings.max_queue_seconds
        self._replicas: list[Replica] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="poller", daemon=True)

    def replica(self, name: str, model: Model) -> Replica:
        """One that has caught up, and is kept so until it is closed. Raises StoreUnavailable."""
        started = time.perf_counter()
        replica = Replica(self.store, name, model, self.feedback, self._patience)
        log(
            "info",
            "caught up",
            model=name,
            version=model.version,
            revision=replica.taught.revision,
            examples=replica.taught.examples,
            ms=round(1000 * (time.perf_counter() - started), 1),
        )
        with self._lock:
            self._replicas.append(replica)
            if self._poller.ident is None:
                self._poller.start()
        return replica

    def set_gauges(self, defaults: Container[Replica]) -> None:
        """`defaults` are the replicas of the versions that answer when none is named."""
        for each in [each for each in self._replicas if not each.closed]:
            show(each.subject.name, each.taught, each.trouble is None, each in defaults)

    def close(self) -> None:
        self._closing.set()
        if self._poller.is_alive():
            self._poller.join(timeout=1)
        self.store.close()

    def _poll(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            with self._lock:
                self._replicas = [each for each in self._replicas if not each.closed]
                replicas = self._replicas[::-1]
            try:
                heads = self.store.heads()
            except StoreUnavailable as error:
                for replica in replicas:
                    replica.report(str(error))
                continue
            for replica in replicas:
                head = heads.get(replica.subject.name, Head())
                if replica.trouble or head != replica.taught.head:
                    replica.poll()
