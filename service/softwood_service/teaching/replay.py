"""Bringing a model up to the end of its log. Restarts, new versions and replicas all do this.

A model at one revision: a function of its bundle and of the events, in order.

What a replica knows of each taught example besides the model: where it is, and how it fared.

Stored examples as one bundle sees them, so that a restart need neither embed nor search.

fit      1, or 0 if this bundle cannot read the row; the rest is then zeros
errors   float32 for each target: how far this bundle's prediction was off before it learned
         the example. A wrong class is 1, and no prediction of a number is NaN
lesson   the model's own record of the row

The events that the log holds as JSON, by the name that they are stored under.

To add one, write its dataclass in `softwood.lessons` and name it here. Replicas, restarts and new
versions then apply it. It must give the same model before a lesson as after it, since a replay
saves the lessons up. Teaching and deleting are apart, since they also write and erase examples.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.errors import DataError
from softwood.lessons.events import Delete, Event, Rename, Restore, Retire, Teach
from softwood.model import Model
from softwood_service.errors import StoreDamaged, StoreRefused, StoreUnavailable
from softwood_service.store.examples import Reader, Writer
from softwood_service.store.log import DELETE, TEACH, Block, Entry, Head

RECENT = 1000
DELETED, UNFIT, LEARNED = range(3)


class Ledger:
    """One thread writes it, and only with what the store has committed. Any may read it.

    Entering the same events again changes nothing, so a replay that failed can start over.
    """

    def __init__(self, targets: int) -> None:
        self.head = Head()
        self.positions: dict[str, int] = {}
        """Of every id that was ever taught or deleted; -1 for one that only a bundle held."""
        self.status: Array = np.zeros(0, np.uint8)
        self._errors: Floats = np.zeros((0, targets), np.float32)

    def reach(self, head: Head) -> None:
        """Make room for the examples up to `head`. Those never entered count as deleted."""
        if head.taught > len(self.status):
            self._errors = np.pad(self._errors, [(0, head.taught), (0, 0)])
            self.status = np.pad(self.status, (0, head.taught))
        self.head = max(self.head, head)

    def enter(self, block: Block, records: Array) -> None:
        positions = [block.start + offset for offset in block.offsets]
        places = np.array(positions, np.int64)
        self._errors[places], self.status[places] = records["errors"], UNFIT + records["fit"]
        self.positions.update(zip(block.ids, positions, strict=True))

    def strike(self, ids: Sequence[str], positions: Sequence[int]) -> None:
        self.status[[each for each in positions if each >= 0]] = DELETED
        self.positions.update(zip(ids, positions, strict=True))

    def status_of(self, id: str) -> int | None:
        if (position := self.positions.get(id)) is None:
            return None
        return DELETED if position < 0 else int(self.status[position])

    def mean_squares(self, taught: int) -> dict[str, Any]:
        """Each target's mean squared error over the first `taught` positions, and their latest."""
        errors = self._errors[:taught]
        errors = errors[(self.status[:taught] == LEARNED) & ~np.isnan(errors[:, 0])]
        squares = np.square(errors, dtype=np.float64)
        spans = {"running": squares, "recent": squares[-RECENT:]}
        return {span: each.mean(axis=0) if len(each) else None for span, each in spans.items()}


def record_type(model: Model) -> np.dtype[Any]:
    errors = ("errors", "<f4", (len(model.target_schema.targets),))
    return np.dtype([("fit", "u1"), errors, ("lesson", "u1", (model.record_size,))])


def scored(model: Model, lessons: Array, labels: Sequence[Any], predicted: list[Any]) -> Array:
    records = np.zeros(len(lessons), record_type(model))
    records["fit"], records["lesson"] = 1, lessons
    if model.task == "classification":
        shown = lru_cache(None, typed=True)(model.shown_label)
        records["errors"][:, 0] = [shown(a) != b for a, b in zip(labels, predicted, strict=True)]
    elif None in predicted:
        records["errors"] = np.nan
    else:
        errors = np.array(labels, float) - np.array(predicted, float)
        records["errors"] = errors.reshape(records["errors"].shape)
    return records


def made_again(model: Model, rows: list[Any], labels: Sequence[Any]) -> Array:
    """The records of examples that another bundle was taught, and that this one is yet to learn."""
    records = np.zeros(len(rows), record_type(model))
    if not model.teachable:
        return records
    fit, lessons = _readable(model, rows)
    if len(lessons):
        labels = list(compress(labels, fit))
        records[fit] = scored(model, lessons, labels, model.predicted(lessons))
    return records


def misfit(model: Model, row: Any) -> str | None:
    """Why this version cannot learn a stored row, if it cannot."""
    if not model.teachable:
        return "this version cannot be taught"
    try:
        _lessons(model, [row])
    except DataError as error:
        return str(error).removeprefix("row 1").lstrip(":, ")
    return None


def warm(model: Model) -> None:
    """Compile what lessons need, so that neither a request nor the store's lock waits for that."""
    if model.teachable:
        values = model.schema.typical()[None]
        numbers = [0.0] * len(model.target_schema.targets)
        label = (*model.classes, "any")[0] if model.task == "classification" else numbers
        teach = Teach([""], np.zeros(1, np.int64), model.records(values), [label])
        taught = model.apply(teach)
        taught.answer(values)
        taught.lesson_warnings(teach, values)


def _readable(model: Model, rows: list[Any]) -> tuple[list[bool], Array]:
    """Which rows the model can read, and its records of those. Halving finds the others."""
    try:
        return [True] * len(rows), _lessons(model, rows)
    except DataError:
        if len(rows) <= 1:
            return [False] * len(rows), np.zeros((0, model.record_size), np.uint8)
    (first, some), (second, more) = (
        _readable(model, half) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])
    )
    return first + second, np.concatenate([some, more])


def _lessons(model: Model, rows: list[Any]) -> Array:
    # The limit on pixels was applied when the row was taught, and may have been higher.
    return model.records(model.schema.parse(rows, max_pixels=1 << 62))


KINDS: dict[str, Any] = {"rename": Rename, "retire": Retire, "restore": Restore}


def encoded(event: Any) -> tuple[str, dict[str, Any]]:
    [kind] = [name for name, each in KINDS.items() if each is type(event)]
    return kind, {field.name: getattr(event, field.name) for field in fields(event)}


def decoded(kind: str, body: dict[str, Any]) -> Event:
    if kind not in KINDS:
        raise StoreRefused(f"the example store holds an unknown event, {kind!r}: upgrade softwood")
    event: Event = KINDS[kind](**body)
    return event


@dataclass(frozen=True)
class Taught:
    """Requests hold one of these from start to end, so none of them sees half a batch."""

    model: Model
    head: Head
    ledger: Ledger
    """Later revisions write in the same one."""

    @classmethod
    def untaught(cls, bundled: Model) -> "Taught":
        return cls(bundled, Head(), Ledger(len(bundled.target_schema.targets)))

    @property
    def revision(self) -> int:
        return self.head.revision

    def has(self, id: str) -> bool:
        """Whether this is the id of a taught example that has not been deleted."""
        return bool(self.ledger.status_of(id))

    @cached_property
    def examples(self) -> int:
        return int(np.count_nonzero(self.ledger.status[: self.head.taught]))

    @cached_property
    def unfit(self) -> int:
        """The number of live examples that this version cannot read, and so has not learned."""
        return int(np.count_nonzero(self.ledger.status[: self.head.taught] == UNFIT))

    @cached_property
    def suspects(self) -> dict[str, int]:
        """Each doubtful example's rank, from the worst. It takes a search for every example."""
        return {id: rank for rank, id in enumerate(self.model.suspects())}

    @property
    def measure(self) -> str:
        return "accuracy" if self.model.task == "classification" else "rmse"

    @cached_property
    def scores(self) -> dict[str, list[float] | None]:
        """This version's `measure` for each target, on all its lessons and on the latest."""
        score = np.sqrt if self.measure == "rmse" else lambda wrong: 1 - wrong
        means = self.ledger.mean_squares(self.head.taught)
        return {
            span: None if mean is None else score(mean).tolist() for span, mean in means.items()
        }

    def report(self) -> dict[str, Any]:
        """What teaching adds to the model's description."""
        scores = {
            f"{span}_{self.measure}": each[0] if each and len(each) == 1 else each
            for span, each in self.scores.items()
        }
        return {"examples": self.examples, "unfit": self.unfit, **scores}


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
            self._model = self._model.apply(decoded(entry.kind, entry.body))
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
