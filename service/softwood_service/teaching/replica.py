"""One version's model in one process, kept in step with the example store.

One lock is held by whoever builds the next `Taught`: a writer, the poller, or a request that needs
a later revision. Requests otherwise take no lock, and a change is published only after its commit.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from softwood.model import Model
from softwood_service.errors import Unavailable
from softwood_service.models.executors import Work
from softwood_service.teaching import mentions
from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.feedback import Feedback
from softwood_service.teaching.gauges import RELOADS
from softwood_service.teaching.records import warm
from softwood_service.teaching.replay import Draft, Lessons, replayed
from softwood_service.teaching.store.log import Entry
from softwood_service.teaching.store.store import Store
from softwood_service.teaching.store.transactions import Reader, Subject, Writer
from softwood_service.teaching.taught import Taught
from softwood_service.telemetry.logs import log, trace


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
        self.subject = Subject(name, bundled.task, bundled.outcome.targets)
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
        await self.fill_rows(mentions.in_explanations(explanations))

    async def fill_rows(self, examples: Iterable[Any]) -> None:
        """Give each that has a taught example's `id` its `row`, if the store can be read."""
        taught = self.taught
        wanted = [each for each in examples if taught.has(each["id"])]
        # Explanations go on without the store, and do not wait on one that is known to be down.
        if wanted and not self.trouble:
            with suppress(StoreUnavailable):
                await self.reading.run(mentions.fill_rows, self.read, taught, wanted)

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
