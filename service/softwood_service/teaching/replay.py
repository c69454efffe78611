"""Making a model from its bundle and its log of events, as restarts and new versions do.

Each bundle caches a *record* of every example in the store, so that a restart need neither embed
nor search. Its fields are:

    fit      1, or 0 if this bundle cannot learn the example; the rest is then zeros
    errors   float32 for each target: how far this bundle's prediction was off before it learned
             the example. A wrong class is 1, and no prediction of a number is NaN
    lesson   the model's own record of the row
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.cells import text_of
from softwood.errors import DataError, quoted
from softwood.lessons.state import Delete, Rename, Restore, Retire, Teach
from softwood.model import Model
from softwood.references import ids_by_fingerprint
from softwood.schema import Schema
from softwood_service.store.database import StoreDamaged, StoreRefused
from softwood_service.store.examples import (
    DELETE,
    RENAME,
    TEACH,
    Block,
    Entry,
    Example,
    Head,
    Reader,
    Writer,
)
from softwood_service.telemetry.metrics import SetGauge

Reading = Callable[[], AbstractContextManager[Reader]]
Writing = Callable[[], AbstractContextManager[Writer]]
Lessons = Sequence[tuple[Block, Array]]
"""Blocks with their records."""

KINDS: dict[str, Any] = {RENAME: Rename, "retire": Retire, "restore": Restore}
"""The events that are stored as JSON alone. To add one, name its dataclass here. It must give the
same model before a lesson as after it, since lessons are gathered and applied last."""

DELETED, UNFIT, LEARNED = range(3)
_RECENT = 1000
_ANY_PIXELS = 1 << 62  # The limit was applied when a row was stored, and may have been higher.
_PAGE = 512  # Events that are read in one transaction.
# The most blocks, examples and values in them that are embedded and stored in one step.
_STEP_BLOCKS, _STEP_EXAMPLES, _STEP_VALUES = 64, 2048, 1 << 22


class Ledger:
    """Where each taught example is in the store, and how it fared with this version.

    One thread writes it, and only with what the store has committed. Any may read it. Entering the
    same events again changes nothing, so a replay that failed can start over.
    """

    def __init__(self, targets: int) -> None:
        self.created_at = time.time()
        self.head = Head()
        self.positions: dict[str, int] = {}
        """Of every id that was ever taught or deleted; -1 for one that only a bundle held."""
        self.status: Array = np.zeros(0, np.uint8)
        """By position. An example that was never entered counts as deleted."""
        self.errors: Floats = np.zeros((0, targets), np.float32)

    def enter(self, entry: Entry, lessons: Lessons) -> None:
        if (taught := entry.head.taught) > len(self.status):
            self.errors = np.pad(self.errors, [(0, taught), (0, 0)])
            self.status = np.pad(self.status, (0, taught))
        self.head = max(self.head, entry.head)
        for block, records in lessons:
            positions = [block.start + offset for offset in block.offsets]
            at = np.array(positions, np.int64)
            self.errors[at], self.status[at] = records["errors"], UNFIT + records["fit"]
            self.positions.update(zip(block.ids, positions, strict=True))
        if entry.kind == DELETE:
            body = entry.body
            self.status[[each for each in body["positions"] if each >= 0]] = DELETED
            self.positions.update(zip(body["ids"], body["positions"], strict=True))

    def status_of(self, id: str) -> int | None:
        if (position := self.positions.get(id)) is None:
            return None
        return DELETED if position < 0 else int(self.status[position])


@dataclass(frozen=True)
class Taught:
    """A model at one revision. A request holds one throughout, so it never sees half a batch."""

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
        return int(np.count_nonzero(self._status))

    @cached_property
    def unfit(self) -> int:
        """The number of live examples that this version cannot read, and so has not learned."""
        return int(np.count_nonzero(self._status == UNFIT))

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
        errors = self.ledger.errors[: self.head.taught]
        errors = errors[(self._status == LEARNED) & ~np.isnan(errors[:, 0])]
        squares = np.square(errors, dtype=np.float64)
        score = np.sqrt if self.measure == "rmse" else lambda wrong: 1 - wrong
        return {
            span: score(some.mean(axis=0)).tolist() if len(some) else None
            for span, some in [("running", squares), ("recent", squares[-_RECENT:])]
        }

    @property
    def _status(self) -> Array:
        return self.ledger.status[: self.head.taught]

    def report(self) -> dict[str, Any]:
        """What teaching adds to the model's description."""
        scores = {
            f"{span}_{self.measure}": each[0] if each and len(each) == 1 else each
            for span, each in self.scores.items()
        }
        return {"examples": self.examples, "unfit": self.unfit, **scores}

    def set_gauges(self, gauge: SetGauge) -> None:
        gauge("nodes", self.model.nodes)
        gauge("revision", self.revision)
        gauge("taught_examples", self.examples)
        if "error" in (validation := self.model.bundle.scores):
            gauge("validation_accuracy", 1 - validation["error"])
        if "rmse" in validation:
            gauge("validation_rmse", validation["rmse"])
        for span, scores in self.scores.items():
            self.set_scores(gauge, span, scores)

    def set_scores(self, gauge: SetGauge, span: str, scores: Sequence[float] | None) -> None:
        """`scores` has the `measure` of each target, unless nothing has been scored."""
        for at, target in enumerate(self.model.target_schema.targets):
            labels = {"target": target} if self.measure == "rmse" else {}
            gauge(f"{span}_{self.measure}", scores[at] if scores else np.nan, **labels)


class Draft:
    """A model that entries are being applied to.

    Lessons and deletes are gathered, since a model takes many at once much faster than one by one.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._deleted: set[str] = set()
        self._lessons: list[tuple[Block, Array]] = []

    def add(self, entry: Entry, lessons: Lessons) -> None:
        if entry.kind == TEACH:
            # Somebody who was erased has come back, and the bundle was trained on this lesson.
            if not all(self._deleted.isdisjoint(block.ids) for block, _ in lessons):
                self.model()
            self._lessons += lessons
        elif entry.kind == DELETE:
            body = entry.body
            bundled = (self._bundled.get(each, ()) for each in body.get("references", ()))
            self._deleted.update(body["ids"], *bundled)
        elif entry.kind in KINDS:
            self._model = self._model.apply(KINDS[entry.kind](**entry.body))
        else:
            raise StoreRefused(
                f"the example store holds an unknown event, {entry.kind!r}: upgrade softwood"
            )

    def model(self) -> Model:
        if self._deleted:
            self._model = self._model.apply(Delete(self._deleted))
        if self._lessons and (teach := self._teach()).ids:
            self._model = self._model.apply(teach)
        self._deleted, self._lessons = set(), []
        return self._model

    @cached_property
    def _bundled(self) -> dict[int, list[str]]:
        return ids_by_fingerprint(self._model)

    def _teach(self) -> Teach:
        blocks, parts = zip(*self._lessons, strict=True)
        ids = list(chain.from_iterable(block.ids for block in blocks))
        labels = chain.from_iterable(block.labels for block in blocks)
        batches = np.repeat([each.revision for each in blocks], [len(each.ids) for each in blocks])
        records = np.concatenate([some["lesson"] for some in parts])
        kept = np.concatenate([some["fit"] for some in parts]).astype(bool)
        if self._deleted:
            kept &= np.array([id not in self._deleted for id in ids], bool)
        records = records if kept.all() else records[kept]
        return Teach([*compress(ids, kept)], batches[kept], records, [*compress(labels, kept)])


def encoded(event: Any) -> tuple[str, dict[str, Any]]:
    """The kind and body that one of `KINDS` is stored with."""
    [kind] = [name for name, each in KINDS.items() if each is type(event)]
    return kind, {field.name: getattr(event, field.name) for field in fields(event)}


def replayed(taught: Taught, bundled: Model, read: Reading, write: Writing) -> Taught:
    """What `taught` becomes with the rest of the log.

    If the log no longer begins with the events that `taught` knows, or has folded the last of
    them, it starts again from `bundled`, with a new ledger.
    """
    draft, head, ledger = Draft(taught.model), taught.head, taught.ledger
    while True:
        with read() as reader:
            if reader.head == taught.head == head and ledger is taught.ledger:
                return taught
            if not (reader.continues(head) and reader.continues(ledger.head)):
                draft, head, ledger = Draft(bundled), Head(), Taught.untaught(bundled).ledger
            entries = reader.entries(head, _PAGE)
            span = head.taught, entries[-1].head.taught if entries else 0
            blocks, stored = reader.blocks(*span), reader.records(bundled.record_key, *span)
            missing = deque(block for block in blocks if block.start not in stored)
            renamed = {old for old, _ in reader.renames()} if missing else set()
        batches, layout = defaultdict(list), _record_type(bundled)
        for block in blocks:
            batches[block.revision].append(block)
        for entry in entries:
            while missing and missing[0].revision == entry.head.revision:
                stored |= _embed(_step(missing, bundled), draft.model(), renamed, read, write)
            batch = batches[entry.head.revision]
            if any(block.start not in stored for block in batch):
                break  # One of its examples was erased meanwhile, so the log has gone on.
            lessons = [(block, np.frombuffer(stored[block.start], layout)) for block in batch]
            draft.add(entry, lessons)
            ledger.enter(entry, lessons)
            head = entry.head
        if head == reader.head:
            ended = Taught(draft.model(), head, ledger)
            if ended.examples != reader.live:
                raise StoreDamaged(f"some examples of {reader.name!r} are missing")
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
    blocks: list[Block], model: Model, renamed: Container[str], read: Reading, write: Writing
) -> dict[int, bytes]:
    """Store the records of these blocks, and give them by start, but for any that has changed.

    The store's lock is held only to write, so the version that is serving goes on being taught.
    """
    with read() as reader:
        full = reader.with_rows(block.start for block in blocks)
    made, span = make_records(model, full, renamed), (blocks[0].start, blocks[-1].start + 1)
    with write() as writer:
        unchanged = {block.start for block in writer.blocks(*span) if block in blocks}
        for block in full:
            own, made = made[: len(block.ids)], made[len(block.ids) :]
            if block.start in unchanged:
                writer.add_records(block.start, model.record_key, own)
        stored = writer.records(model.record_key, *span)
    if not unchanged <= stored.keys():
        raise StoreDamaged(f"some examples of {writer.name!r} are missing")
    return {start: stored[start] for start in unchanged}


def _record_type(model: Model) -> np.dtype[Any]:
    errors = ("errors", "<f4", (len(model.target_schema.targets),))
    return np.dtype([("fit", "u1"), errors, ("lesson", "u1", (model.record_size,))])


def scored(model: Model, lessons: Array, labels: Sequence[Any], predicted: list[Any]) -> Array:
    """The records of `lessons`, for which the model `predicted` this before learning them."""
    records = np.zeros(len(lessons), _record_type(model))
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


def make_records(model: Model, blocks: list[Block], renamed: Container[str]) -> Array:
    """For examples that another bundle was taught. `renamed` has every class's former names."""
    examples = [each for block in blocks for each in block.examples()]
    records = np.zeros(len(examples), _record_type(model))
    rows = {
        at: each.row(model.schema)
        for at, each in enumerate(examples if model.teachable else ())
        if not _is_recoded(model, each) or text_of(each.label) in renamed
    }
    if values := readable(model.schema, rows):
        lessons = model.records(np.array(list(values.values())))
        labels = [examples[at].label for at in values]
        records[list(values)] = scored(model, lessons, labels, model.predicted(lessons))
    return records


def why_unfit(model: Model, row: Any, label: Any) -> str:
    """Why this version has not learned a stored example."""
    if not model.teachable:
        return "this version cannot be taught"
    try:
        model.schema.parse([row], _ANY_PIXELS)
    except DataError as error:
        return str(error).removeprefix("row 1").lstrip(":, ")
    return f"the label {quoted(label)} is from a version whose classes were of another type"


def _is_recoded(model: Model, example: Example) -> bool:
    """Whether a label is from classes that were since recoded, as from words to 0 and 1.

    The answer that its row got when it was taught shows which type the classes had then.
    """
    trained, answer = model.bundle.target_schema.classes, example.predicted
    if not trained or answer is None or type(answer) is type(trained[0]):
        return False
    return model.shown_label(example.label) not in model.classes


def readable(schema: Schema, rows: dict[int, Any]) -> dict[int, Floats]:
    """The values of those stored rows that `schema` can read. Halving finds the others."""
    try:
        values = schema.parse(list(rows.values()), _ANY_PIXELS) if rows else ()
        return dict(zip(rows, values, strict=True))
    except DataError:
        if not (half := len(items := list(rows.items())) // 2):
            return {}
    return readable(schema, dict(items[:half])) | readable(schema, dict(items[half:]))
