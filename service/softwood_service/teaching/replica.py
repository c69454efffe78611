"""One version's trees in one process, kept in step with the example store.

Whoever finds the store ahead builds the next `Taught` and publishes it. Writers do the same under
the store's lock, and publish only after their commit. No lock that a prediction may need is held
while a lesson goes to the disk.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from softwood.boundary.model import BoundaryModel
from softwood_service.errors import Unavailable
from softwood_service.models.executors import Work
from softwood_service.teaching.embeddings import embed_blocks
from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.store.examples import (
    ERASED,
    Head,
    Outline,
    Reader,
    Store,
    Subject,
    Writer,
)
from softwood_service.teaching.taught import Taught
from softwood_service.telemetry.logs import log, trace

T = TypeVar("T")
Change = Callable[[Writer, Taught], tuple[T, Callable[[], Taught] | None]]
"""Writes to the store, and returns its result with a function that gives the state after the
commit. Without that function, the follower reads the new state back from the store."""

# A writer no further behind than this many blocks catches up without giving up the store's lock.
_NEAR = 32
# The most examples, and the most values in them, that are embedded and stored in one step.
_STEP_EXAMPLES, _STEP_VALUES = 2048, 1 << 22


class _News(NamedTuple):
    """What leads from `start` to the store's `head`."""

    start: Taught
    head: Head
    outlines: list[Outline]

    def applied(self) -> Taught:
        return self.start.replay(self.head, self.outlines)


class Follower:
    def __init__(self, store: Store, name: str, bundled: BoundaryModel, patience: float) -> None:
        """Catches up with the store, or raises StoreUnavailable."""
        self.store = store
        self.subject = Subject(name, bundled.task, bundled.outcome.targets)
        self.bundle = bundled.bundle.checksum
        self.closed = False
        # Waiting for the store takes none of the threads that predict. There are two for writing,
        # so that one batch is parsed and embedded while the one before goes to the disk.
        self.writing, self.browsing = Work(2, patience), Work(4, patience)
        self._following = Work(1, patience)
        self._bundled = bundled
        self._catching_up, self._publishing = threading.Lock(), threading.Lock()
        self._changing = threading.Lock()
        self._unanswered: int | None = None
        self.trouble: str | None = None
        self.taught = Taught.untaught(bundled, {})
        self.catch_up()

    async def current(self, min_revision: int = 0) -> Taught:
        """The model to answer with. It has every answered write of this process or SQLite file."""
        try:
            stored = self.store.glance(self.subject)
        except StoreUnavailable:
            stored = 0
        wanted = max(min_revision, self._answered(stored))
        if self.taught.revision >= wanted:
            return self.taught
        reason = "the store has no later one"
        try:
            await self._following.run(self.catch_up, wanted)
        except Unavailable as error:
            reason = str(error)
        taught = self.taught
        if taught.revision < min_revision:
            raise Unavailable(
                f"{self.subject.name!r} is at revision {taught.revision}, below min_revision"
                f" {min_revision}: {reason}"
            )
        return taught

    def catch_up(self, enough: int | None = None) -> Taught:
        """Learn all that the store holds, unless revision `enough` has been reached already."""
        with self._catching_up:
            origin = self.taught
            if enough is not None and origin.revision >= enough:
                return origin
            with self.store.read(self.subject) as reader:
                stored = reader.head.revision
                wanted = self._answered(stored) if enough is None else stored
                if self.taught.revision in (wanted, stored):
                    return self.taught
                news = self._news(reader, origin)
            if any(outline.records is None for outline in news.outlines):
                self._embed_ahead(news.outlines)
                # The lock makes this the last round, however fast others teach.
                with self.store.write(self.subject) as writer:
                    news = self._embedded(writer, self._news(writer, origin))
            self._publish(origin, news.applied())
            return self.taught

    def poll(self) -> None:
        """Catch up if the store allows, and log when that changes."""
        trouble, cause = None, {}
        try:
            self.catch_up()
        except StoreUnavailable as error:
            trouble = str(error)
        except Exception as error:  # one model's damaged history must not stop the others
            trouble, cause = "the taught examples cannot be replayed", trace(error)
        if trouble != self.trouble:
            self.trouble, message = trouble, trouble or "the example store is back"
            log("error" if trouble else "info", message, model=self.subject.name, **cause)

    def change(self, write: Change[T]) -> tuple[T, int]:
        """Commit a change, and return its result and revision."""
        with self._changing:
            try:
                with self._locked() as (writer, origin):
                    taught = origin
                    if writer.head != origin.head:
                        taught = self._embedded(writer, self._news(writer, origin)).applied()
                    result, afterwards = write(writer, taught)
                    if writer.head != taught.head:
                        self._unanswered = writer.head.revision
                if afterwards is None:
                    # The change stands even if the store fails now; polling will bring it in.
                    with suppress(StoreUnavailable):
                        self.catch_up(writer.head.revision)
                else:
                    self._publish(origin, afterwards())
                return result, writer.head.revision
            finally:
                self._unanswered = None

    def add_rows(self, steps: Sequence[Any]) -> None:
        """Give each step through a taught example its `row`, if the store can be read."""
        taught = self.taught
        examples = [step["example"] for step in steps if step["example"]["id"] in taught.places]
        wanted = {example["id"] for example in examples}
        numbers = sorted({taught.places[id] for id in wanted})
        rows: dict[str, Any] = {}
        with suppress(StoreUnavailable):
            # Explanations go on without the store, and do not wait on one that is known to be down.
            for block in self.store.fetch(self.subject, () if self.trouble else numbers):
                pairs = zip(block.ids, block.rows_for(taught.model.columns), strict=True)
                rows |= {id: row for id, row in pairs if id in wanted and row != ERASED}
        for example in examples:
            example.pop("row", None)
            if example["id"] in rows:
                example["row"] = rows[example["id"]]

    def close(self) -> None:
        """Stop being polled. Requests that hold this follower still finish."""
        self.closed = True

    def _answered(self, stored: int) -> int:
        """Leaves out a revision that this process is writing, and is about to publish itself."""
        return stored - (stored == self._unanswered)

    @contextmanager
    def _locked(self) -> Iterator[tuple[Writer, Taught]]:
        """Take the store's lock, without holding up other writers for a long catching up."""
        if self.trouble:
            self.catch_up()  # a read gives up on a silent store much sooner than a write
        with self.store.write(self.subject) as writer:
            ours, head = self.taught, writer.head
            if head.deletions == ours.head.deletions and head.blocks <= ours.head.blocks + _NEAR:
                yield writer, ours
                return
        self.catch_up()
        with self.store.write(self.subject) as writer:
            yield writer, self.taught

    def _news(self, reader: Reader, start: Taught) -> _News:
        head = reader.head
        if rewound := head.revision < start.revision:
            message = (
                f"the example store went back from revision {start.revision} to {head.revision}"
            )
            log("warning", message, model=self.subject.name)
        if rewound or head.deletions != start.head.deletions:
            start = Taught.untaught(self._bundled, reader.deletions())
        return _News(start, head, reader.outlines(self.bundle, start.head.blocks))

    def _embed_ahead(self, outlines: Sequence[Outline]) -> None:
        """Store missing embeddings in steps, holding the store's lock only to write them."""
        for numbers in self._steps(outlines):
            with self.store.read(self.subject) as reader:
                blocks = reader.blocks(reader.unembedded(self.bundle, numbers))
            embedded = embed_blocks(self._bundled, blocks)
            with self.store.write(self.subject) as writer:
                # What was deleted meanwhile must not come back. The last round does those blocks.
                stale = set(writer.deletions(after=reader.head.revision).values())
                for number in embedded.keys() - stale:
                    writer.add_records(self.bundle, number, embedded[number])

    def _embedded(self, writer: Writer, news: _News) -> _News:
        """Store the embeddings that are missing from news read under the same lock."""
        embedded: dict[int, bytes] = {}
        for numbers in self._steps(news.outlines):
            embedded |= embed_blocks(self._bundled, writer.blocks(numbers))
        for number, records in embedded.items():
            writer.add_records(self.bundle, number, records)
        outlines = [
            each._replace(records=embedded[each.number]) if each.records is None else each
            for each in news.outlines
        ]
        return news._replace(outlines=outlines)

    def _steps(self, outlines: Sequence[Outline]) -> Iterator[list[int]]:
        """The numbers of the blocks that lack embeddings, a bounded amount at a time."""
        most = min(_STEP_EXAMPLES, _STEP_VALUES // self._bundled.schema.width)
        numbers, examples = [], 0
        for outline in outlines:
            if outline.records is None:
                numbers.append(outline.number)
                examples += len(outline.ids)
                if examples >= most:
                    yield numbers
                    numbers, examples = [], 0
        if numbers:
            yield numbers

    def _publish(self, origin: Taught, taught: Taught) -> None:
        with self._publishing:
            before = self.taught
            if before is not origin and before.revision >= taught.revision:
                return
            self.taught = taught
        if taught.unfit and not before.unfit:
            log(
                "warning",
                "some taught examples do not fit this version; GET its examples?unfit=true",
                model=self.subject.name,
                version=taught.model.version,
                unfit=len(taught.unfit),
            )
