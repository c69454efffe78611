"""Bringing a model up to the end of its log. Restarts, new versions and replicas all do this."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import chain, compress

import numpy as np

from softwood.arrays import Array
from softwood.lessons.events import Delete, Teach
from softwood.model import Model
from softwood_service.teaching import events
from softwood_service.teaching.errors import StoreDamaged, StoreUnavailable
from softwood_service.teaching.ledger import LEARNED
from softwood_service.teaching.records import made_again, record_type
from softwood_service.teaching.store.blocks import Block
from softwood_service.teaching.store.log import DELETE, TEACH, Entry, Head
from softwood_service.teaching.store.transactions import Reader, Writer
from softwood_service.teaching.taught import Taught

Reading = Callable[[], AbstractContextManager[Reader]]
Writing = Callable[[], AbstractContextManager[Writer]]
Lessons = Sequence[tuple[Block, Array]]
"""Blocks with their records."""

_PAGE = 512  # Events that are read in one transaction.
# The most blocks, examples and values in them that are embedded and stored in one step.
_STEP_BLOCKS, _STEP_EXAMPLES, _STEP_VALUES = 64, 2048, 1 << 22


class Draft:
    """The next `Taught`. Lessons and deletes are gathered, since the model takes many at once in
    much less time than one by one."""

    def __init__(self, taught: Taught) -> None:
        self.head, self.ledger, self._model = taught.head, taught.ledger, taught.model
        self._deleted: list[str] = []
        self._lessons: list[tuple[Block, Array]] = []

    def add(self, entry: Entry, lessons: Lessons = ()) -> None:
        self.ledger.reach(entry.head)
        if entry.kind == TEACH:
            for block, records in lessons:
                self.ledger.enter(block, records)
            self._lessons += lessons
        elif entry.kind == DELETE:
            body = entry.body
            self.ledger.strike(body["ids"], body["positions"])
            self._deleted += body["ids"]
        else:
            self._model = self._model.apply(events.decoded(entry.kind, entry.body))
        self.head = entry.head

    def model(self) -> Model:
        if self._deleted:
            self._model, self._deleted = self._model.apply(Delete(self._deleted)), []
        if self._lessons:
            teach, self._lessons = self._teach(), []
            self._model = self._model.apply(teach) if teach.ids else self._model
        return self._model

    def _teach(self) -> Teach:
        blocks = [block for block, _ in self._lessons]
        sizes = [len(block.ids) for block in blocks]
        offsets = np.fromiter(chain.from_iterable(block.offsets for block in blocks), np.int64)
        positions = np.repeat([block.start for block in blocks], sizes) + offsets
        learned = self.ledger.status[positions] == LEARNED
        records = np.concatenate([records["lesson"] for _, records in self._lessons])
        kept = learned.tolist()
        return Teach(
            list(compress(chain.from_iterable(block.ids for block in blocks), kept)),
            np.repeat([block.revision for block in blocks], sizes)[learned],
            records if learned.all() else records[learned],
            list(compress(chain.from_iterable(block.labels for block in blocks), kept)),
        )


def replayed(taught: Taught, bundled: Model, read: Reading, write: Writing) -> Taught:
    """What `taught` becomes with the rest of the log. If the log no longer begins with the events
    that `taught` knows, it starts again from `bundled`, with a new ledger."""
    draft, bundle, layout = Draft(taught), bundled.bundle.checksum, record_type(bundled)
    while True:
        with read() as reader:
            if reader.head == taught.head == draft.head:
                return taught
            if not reader.continues(draft.ledger.head):
                draft = Draft(Taught.untaught(bundled))
            entries = reader.entries(draft.head, _PAGE)
            span = draft.head.taught, entries[-1].head.taught if entries else 0
            blocks, stored = reader.blocks(*span), reader.records(bundle, *span)
        records = {start: np.frombuffer(each, layout) for start, each in stored.items()}
        missing = deque(block for block in blocks if block.start not in records)
        batches = defaultdict(list)
        for block in blocks:
            batches[block.revision].append(block)

        whole = True
        for entry in entries:
            while missing and missing[0].revision == entry.head.revision:
                step = _step(missing, bundled)
                whole &= _embed(step, draft.model(), reader.head, read, write, records)
            draft.add(entry, [(each, records[each.start]) for each in batches[entry.head.revision]])
        # An example that was erased meanwhile is missing from a revision that should have it.
        if whole and draft.head == reader.head:
            ended = Taught(draft.model(), draft.head, draft.ledger)
            if ended.examples != reader.live:
                raise StoreDamaged(f"some examples of {reader.subject.name!r} are missing")
            return ended


def _step(missing: deque[Block], model: Model) -> list[Block]:
    """Take the next blocks to embed. Each is predicted without the others, so a step looks ahead
    of its batch by no more than a small share of the examples before it."""
    step = [missing.popleft()]
    first, most = step[0], min(_STEP_EXAMPLES, _STEP_VALUES // model.schema.width)
    while missing and len(step) < _STEP_BLOCKS:
        ahead = missing[0].start - first.start
        if ahead >= most or (missing[0].revision != first.revision and ahead > first.start // 32):
            break
        step.append(missing.popleft())
    return step


def _embed(
    blocks: list[Block],
    model: Model,
    head: Head,
    read: Reading,
    write: Writing,
    records: dict[int, Array],
) -> bool:
    """Add these blocks' `records`, here and in the store. Gives whether all rows were still there.

    The store's lock is held only to write, so the version that is serving goes on being taught.
    """
    with read() as reader:
        _check_same_log(reader, head)
        full = reader.with_rows([block.start for block in blocks])
    rows = [row for block in full for row in block.rows(model.columns)]
    made = made_again(model, rows, [label for block in full for label in block.labels])
    with write() as writer:
        _check_same_log(writer, head)
        records |= {block.start: np.zeros(len(block.ids), made.dtype) for block in blocks}
        offsets = {block.start: block.offsets for block in blocks}
        for block in full:
            some, made = made[: len(block.ids)], made[len(block.ids) :]
            writer.add_records(block, model.bundle.checksum, some)
            records[block.start][np.isin(offsets[block.start], block.offsets)] = some
    return len(rows) == sum(len(block.ids) for block in blocks)


def _check_same_log(reader: Reader, head: Head) -> None:
    if not reader.continues(head):
        raise StoreUnavailable("the example store went back while it was being read")
