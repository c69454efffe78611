"""One loaded version of a model, kept in step with the example store.

One lock is held by whoever builds the next `Taught`: a writer, the poller, or a request that needs
a later revision. Requests otherwise take no lock, and a change is published only after its commit.
"""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softwood.answers import Answers
from softwood.data.cells import text_of
from softwood.errors import UnsupportedError
from softwood.model import Model
from softwood.versions import checksum, versions
from softwood_service.batching import Batcher
from softwood_service.errors import Unavailable
from softwood_service.executors import Work
from softwood_service.rows import NUMBER_BYTES, Parser, to_json
from softwood_service.settings import Settings
from softwood_service.store.database import StoreUnavailable, erased_at
from softwood_service.store.examples import Entry, KnownBundle, Reader, Subject, Writer, WrongModel
from softwood_service.store.store import Store
from softwood_service.teaching.replay import Draft, Lessons, Taught, replayed
from softwood_service.telemetry.logs import log, trace
from softwood_service.telemetry.metrics import RELOADS


class ReplyBytes(NamedTuple):
    """As JSON."""

    row: int
    """The most for one row of a plain prediction."""
    labels: list[int]
    """For each class, largest first."""


@dataclass
class Change:
    """A turn at the store: `before` is at its head, and one event may be appended."""

    writer: Writer
    before: Taught
    entry: Entry | None = None
    lessons: Lessons = ()

    def append(self, kind: str, body: dict[str, Any], lessons: Lessons = ()) -> None:
        examples = sum(len(block.ids) for block, _ in lessons)
        self.entry, self.lessons = Entry.after(self.writer.head, kind, body, examples), lessons
        self.writer.append(self.entry)

    @cached_property
    def model(self) -> Model:
        """With the event applied. Unless it is asked for sooner, that waits until the commit."""
        assert self.entry is not None
        (draft := Draft(self.before.model)).add(self.entry, self.lessons)
        return draft.model()


class Served:
    """`bundled` is the model as it was loaded. `current()` gives it with all that it was taught."""

    def __init__(
        self, name: str, bundled: Model, folder: Path, store: Store, settings: Settings, work: Work
    ) -> None:
        """Catches up with the store, or raises StoreUnavailable. `folder` has the versions."""
        self.name = bundled.name = name
        self._folder = folder
        self.version = bundled.version or 0
        self.bundled = bundled = bundled.view(public=True)  # see `DataPlane.visible`
        self.store = store
        self.typical = _typical_answer(bundled)
        """The answer for one row, which shows what kinds of output the model has."""
        self.latest = Taught.untaught(bundled)
        """What this process knows already, without asking the store."""
        self.trouble: str | None = None
        """Why the store cannot be followed just now."""
        self.asked_at = -math.inf
        """When a request last named this version."""
        self.parser = Parser(bundled.schema, settings, work)
        self.batcher = Batcher(name, work, settings.threads_per_worker)
        self._timeout = settings.max_queue_seconds
        # Waiting for the store takes none of the threads that predict. There are two for writing,
        # so that one batch is embedded while the one before goes to the disk.
        self.writing, self.reading = Work(2, self._timeout, work), Work(4, self._timeout, work)
        self.subject = Subject(name, bundled.task, bundled.target_schema.targets)
        classes = list(map(text_of, bundled.classes))
        self.known = KnownBundle(bundled.bundle.checksum, bundled.columns, classes)
        self._lock = threading.Lock()
        self._unanswered: int | None = None  # The revision that this process is committing.
        self._reply_bytes: tuple[object, ReplyBytes] = None, ReplyBytes(0, [])
        self._adopt_examples()
        self.catch_up()

    def versions(self) -> dict[int, Path]:
        """All of the model's that are in its folder just now."""
        with suppress(OSError):
            return {each: self._folder / str(each) for each in versions(self._folder)}
        return {}

    async def current(self, min_revision: int = 0) -> Taught:
        """With every write of this process or SQLite file that has been answered."""
        stored = 0 if self.trouble else self.store.known_revision(self.name)
        wanted = max(min_revision, stored - (stored == self._unanswered))
        reason = "the store has no later one"
        if self.latest.head.revision < wanted:
            try:
                await self.reading.finish(self._reach, wanted)
            except Unavailable as error:
                reason = str(error)
        if (taught := self.latest).head.revision < min_revision:
            raise Unavailable(
                f"{self.name!r} is at revision {taught.revision}, below min_revision"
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
        """On leaving, the change is on the disk and in `latest`."""
        with self._lock:
            # Before the store's lock, which a long replay should not hold. A read also gives up
            # on a silent store much sooner than a write.
            self._advance()
            try:
                with self._write() as writer:
                    held = nullcontext(writer)
                    taught = replayed(self.latest, self.bundled, lambda: held, lambda: held)
                    yield (change := Change(writer, taught))
                    if change.entry and not taught.revision:
                        writer.add_bundle(self.known)
                    # Until this is published, it is no reason for a request to wait.
                    self._unanswered = change.entry.head.revision if change.entry else None
                if change.entry:
                    taught.ledger.enter(change.entry, change.lessons)
                    taught = Taught(change.model, change.entry.head, taught.ledger)
                self._publish(taught)
            finally:
                self._unanswered = None

    async def fill_rows(self, examples: Iterable[Any]) -> None:
        """Give each that has a taught example's `id` its `row`, if the store can be read."""
        taught, schema = self.latest, self.bundled.schema
        wanted = [each for each in examples if taught.has(each["id"])]

        def rows() -> dict[str, Any]:
            """As they were sent, but long text is cut and a photo becomes a thumbnail."""
            with self.read() as reader:
                found = reader.holding({taught.ledger.positions[each["id"]] for each in wanted})
            sent = [each.row(schema) for each in found.values()]
            return dict(zip(found, schema.shown(sent) if schema.encoded else sent, strict=True))

        # Explanations go on without the store, and do not wait on one that is known to be down.
        if wanted and not self.trouble:
            with suppress(StoreUnavailable):
                shown = await self.reading.run(rows)
                for example in (each for each in wanted if each["id"] in shown):
                    example["row"] = shown[example["id"]]

    def reply_bytes(self, model: Model) -> ReplyBytes:
        """`model` is this version at any revision."""
        if self._reply_bytes[0] is not (targets := model.state.target_schema):
            labels = sorted(map(len, map(to_json, targets.classes)), reverse=True)
            numbers = targets.width * (1 if self.typical.intervals is None else 3)
            row = (numbers + 1) * NUMBER_BYTES + sum(labels[:1])
            self._reply_bytes = targets, ReplyBytes(row, labels)
        return self._reply_bytes[1]

    def _adopt_examples(self) -> None:
        """Let this bundle take over its name's examples, unless they are another model's.

        A version beside one that has served with them continues the same model. Any other may be
        in a folder that was removed and made again, so it must resemble one that has.
        """
        with self.read() as reader:
            known, own = reader.bundles(), self.known
            if not reader.head.revision or any(each.checksum == own.checksum for each in known):
                return
            renamed_to = {new for _, new in reader.renames()}
        siblings = set(map(checksum, self.versions().values()))
        if known and not any(each.checksum in siblings for each in known):
            if not any(_alike(each, own, renamed_to) for each in known):
                difference = "a model with other columns or classes, of which no version is here"
                raise WrongModel(self.name, difference)
            message = (
                "this version takes over the examples that its name was taught; if it is an"
                f" unrelated model, run `softwood forget {self.name}`"
            )
            self._log("warning", message, examples=reader.live)
        with suppress(StoreUnavailable), self._write() as writer:  # The next start tries again.
            writer.add_bundle(own)

    def _write(self) -> AbstractContextManager[Writer]:
        return self.store.write(self.subject)

    def _reach(self, revision: int) -> None:
        """Catch up, unless the thread that holds the lock gets to `revision` first."""
        deadline = time.monotonic() + self._timeout
        while self.latest.revision < revision:
            if time.monotonic() > deadline:
                raise Unavailable("it is still learning an earlier change")
            if self._lock.acquire(timeout=0.002):
                try:
                    self._advance()
                    return
                finally:
                    self._lock.release()

    def _advance(self) -> Taught:
        before = self.latest
        taught = replayed(before, self.bundled, self.read, self._write)
        if taught is not before:
            self._publish(taught)
            if taught.unfit and not before.unfit:
                message = "some taught examples do not fit this version; see examples?unfit=true"
                self._log("warning", message, unfit=taught.unfit)
        return taught

    def _publish(self, taught: Taught) -> None:
        before, self.latest = self.latest, taught
        if taught.ledger is before.ledger:
            return
        with suppress(StoreUnavailable), self.read() as reader:
            if reader.has_folded(before.revision):  # This server was only far behind.
                return
            if erased_at(reader.run, self.name) > before.ledger.created_at:
                self._log("info", "its examples were erased by `softwood forget`")
                return
        self.store.database.went_back_at = time.time()
        RELOADS.labels(self.name).inc()
        message = "the example store lost events that this server knew, so it was read again"
        self._log("error", message, revision=taught.revision, was=before.revision)

    def _log(self, level: str, message: str, **facts: Any) -> None:
        log(level, message, model=self.name, version=self.version, **facts)


def _alike(earlier: KnownBundle, new: KnownBundle, renamed_to: set[str]) -> bool:
    """Whether the one with fewer columns shares most of them, and likewise for classes."""
    classes = {*earlier.classes, *renamed_to} if earlier.classes else set()
    pairs = (set(earlier.columns), set(new.columns)), (classes, set(new.classes))
    return all(2 * len(a & b) > min(len(a), len(b)) for a, b in pairs if a and b)


def _typical_answer(model: Model) -> Answers:
    typical = model.schema.typical()[None]
    try:
        return model.answer(typical)
    except UnsupportedError:  # It has yet to be taught anything.
        chosen = np.zeros(1, np.int64) if model.task == "classification" else None
        return Answers(np.zeros((1, 0), np.float32), chosen=chosen)
