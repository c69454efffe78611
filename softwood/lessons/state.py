"""What a model has been taught at one revision, and the events that lead to the next."""

import hashlib
import json
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.errors import DataError, UnsupportedError
from softwood.labels import RETIRED, ClassNames, Label, TargetSchema, coded, decoded, known_label
from softwood.lessons import index
from softwood.lessons.absorbed import Absorbed, Pins
from softwood.lessons.memory import Memory, packed, unpacked
from softwood.lessons.voting import NEAR, ExampleTable, streaks


class _Appendable:
    """An array that successive revisions share, each seeing only its own beginning."""

    def __init__(self, buffer: Array, size: int | None = None) -> None:
        self._buffer = buffer
        self.array = buffer[:size]
        # Taken for good by the first successor, which alone may grow into the spare end.
        self._end = threading.Lock()

    def __len__(self) -> int:
        return len(self.array)

    def appended(self, rows: Array) -> "_Appendable":
        buffer, size = self._buffer, len(self) + len(rows)
        if size > len(buffer) or not self._end.acquire(blocking=False):
            buffer = np.empty((size + len(self), *buffer.shape[1:]), buffer.dtype)
            buffer[: len(self)] = self.array
        buffer[len(self) : size] = rows
        return _Appendable(buffer, size)


class Lessons(NamedTuple):
    """The live lessons in the order taught, with an item for each in every field."""

    ids: _Appendable
    batches: _Appendable
    records: _Appendable
    labels: _Appendable
    rows: _Appendable

    @classmethod
    def none(cls, record: np.dtype[Any]) -> "Lessons":
        kinds: list[Any] = [object, np.int64, record, object, object]
        return cls._make(_Appendable(np.empty(0, kind)) for kind in kinds)


class _Growing(NamedTuple):
    """The arrays of `ExampleTable` that grow with each lesson."""

    labels: _Appendable
    residuals: _Appendable
    residual_classes: _Appendable
    times: _Appendable
    streaks: _Appendable


@dataclass(frozen=True, eq=False)
class State:
    """Immutable: an event gives a new state, which shares this one's arrays where it can."""

    trained: TargetSchema
    bundled: frozenset[str]
    """The ids of all that the bundle holds of its examples."""
    memory: Memory
    names: ClassNames
    deleted: frozenset[str]
    """The bundle's own examples that were deleted."""
    lessons: Lessons
    target_schema: TargetSchema
    """With the classes as they are called now, and those that lessons brought."""
    absorbed: Absorbed
    pins: Pins | None = None
    """The absorbed lessons, which are not among `lessons`. None if there are none."""
    examples: ExampleTable | None = None
    """None without lessons."""
    radii: Floats | None = None
    """(lessons,): the squared distance within which a row is near each. None for many lessons."""
    _growing: _Growing | None = None
    _rows_hash: Any = None
    _ids_hash: Any = None
    # Taken for good by the first successor, which alone may add to the index in place.
    _end: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def read(
        cls, bundle: Bundle, memory: Memory, ids: Sequence[str], record: np.dtype[Any]
    ) -> "State":
        """With the lessons saved in the bundle. `ids` are those of a boundary model's examples."""
        saved = unpacked(bundle.arrays["lessons"]) if "lessons" in bundle.arrays else None
        bundled = frozenset([*ids, *memory.ids, *(saved["ids"] if saved else ())])
        trained, none = bundle.target_schema, Lessons.none(record)
        absorbed = Absorbed.read(bundle)
        state = cls(trained, bundled, memory, ClassNames(), frozenset(), none, trained, absorbed)
        if not saved:
            return state
        state = state.with_names(ClassNames(saved["renamed"], frozenset(saved["retired"])))
        records = bundle.arrays["lesson_records"]
        batches = np.array(saved.get("batches", [-1] * len(records)), np.int64)
        return state.adding(saved["ids"], batches, records, saved["labels"], saved["rows"])

    def recorded_in(self, bundle: Bundle, trained_digest: str) -> Bundle:
        """The bundle, holding these lessons and class names. `memory.py` lists the arrays."""
        if self.as_trained and not self.deleted:
            return bundle
        ids, _, records, labels, rows = (each.array for each in self.lessons)
        if pins := self.pins:
            keyed = np.zeros(len(pins), records.dtype)
            keyed["key"] = pins.keys
            pairs = (pins.ids, ids), (keyed, records), (pins.labels, labels), (pins.rows, rows)
            ids, records, labels, rows = map(np.concatenate, pairs)
        times = self.examples.times[self.examples.remembered :] if self.examples else np.empty(0)
        keeps_rows = bundle.settings.get("examples", True)
        if keeps_rows and any(row is None for row in rows):
            raise UnsupportedError("the rows taught to a served model are in its store")
        lessons = {
            "ids": ids.tolist(),
            # Under the names that they were taught by, so that a renaming can still be undone.
            "labels": decoded(*coded(labels.tolist(), self.trained, ClassNames(), self._like)),
            "rows": rows.tolist() if keeps_rows else None,
            # Below 0, so that no later batch has the same number.
            "batches": [-1] * len(self.pins or ()) + (-1 - times).tolist(),
            "renamed": dict(self.names.renamed),
            "retired": sorted(self.names.retired),
        }
        bundle = self.memory.recorded_in(bundle)
        arrays = {
            **bundle.arrays,
            "lessons": packed(lessons),
            "lesson_records": records.view(np.uint8).reshape(len(records), records.dtype.itemsize),
        }
        details = {**bundle.details, "trained_digest": trained_digest}
        return replace(bundle, arrays=arrays, details=details)

    def __len__(self) -> int:
        return len(self.lessons.ids)

    @cached_property
    def as_trained(self) -> bool:
        return self.examples is None and self.pins is None and not self.names

    def digest(self, trained: str, public: bool = False) -> str:
        """Of the lessons' rows and labels, which no processor rounds, on top of `trained`.

        That would confirm a guess at a row, so a `public` one is of the lessons' ids instead.
        """
        if self.as_trained and not self.deleted:
            return trained
        running = self._ids_hash if public else self._rows_hash
        facts = [
            trained,
            self.target_schema.classes,
            self.target_schema.threshold,
            len(self.deleted) if public else sorted(self.deleted),
            running and running.hexdigest(),
            sorted(self.names.renamed.items()),
            sorted(self.names.retired),
        ]
        if self.pins:
            facts.append(len(self.pins) if public else self.pins.digest)
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each lesson's place in the order taught, by its id."""
        return {each: at for at, each in enumerate(self.lessons.ids.array.tolist())}

    def called(self, label: Any) -> Label:
        """The present name of a class that was trained or taught. Raises ValueError."""
        return self.names.current(known_label(label, self._like), self._like)

    def coded(self, labels: Sequence[Any]) -> tuple[Floats, TargetSchema]:
        """(labels, targets) values or present class codes, and the schema with any new classes."""
        return coded(labels, self.target_schema, self.names, self._like)

    @cached_property
    def _like(self) -> Sequence[Label]:
        """Classes whose type all labels are read in. Renaming does not change it."""
        if self.trained.classes or self.trained.task == "regression":
            return self.trained.classes
        return [known_label(each, ()) for each in self.lessons.labels.array[:1]]

    @property
    def search_index(self) -> index.Index:
        """Of all the examples, with or without lessons."""
        return self.examples.search_index if self.examples else self.memory.search_index

    @cached_property
    def example_labels(self) -> Floats:
        """(examples, targets) values or present class codes."""
        return (self._growing or self._remembered()).labels.array

    def voting(self) -> Ints:
        """The positions of the lessons that are neither superseded nor of a retired class."""
        if self.examples is None:
            return np.empty(0, np.int64)
        count, superseded = self.examples.search_index.size, self.examples.search_index.superseded
        return np.flatnonzero(superseded[self.examples.remembered : count] >= count)

    def fold(self, classes: tuple[Label, ...]) -> Ints:
        """The code that each of these classes has now, or RETIRED."""
        if classes not in self._folds:
            codes = self.coded(classes)[0]
            self._folds[classes] = codes[:, 0].astype(np.int64)
        return self._folds[classes]

    @cached_property
    def _folds(self) -> dict[tuple[Label, ...], Ints]:
        return {}

    def adding(
        self,
        ids: Sequence[str],
        batches: Ints,
        records: Array,
        labels: Sequence[Any],
        rows: Sequence[Any] | None,
    ) -> "State":
        record, count = self.lessons.records.array.dtype, len(ids)
        # The kernels check no bounds.
        if (records.shape, len(batches), len(labels)) != ((count, record.itemsize), count, count):
            raise DataError("each lesson needs an id, a batch, a label and this model's record")
        fields = [ids, labels, [None] * count if rows is None else rows]
        ids_, labels_, rows_ = (np.fromiter(each, object, count) for each in fields)
        records = np.ascontiguousarray(records).view(record)[:, 0]
        new = [ids_, batches, records, labels_, rows_]
        if not (absorbed := self.absorbed.holds(ids_)).any():
            return self._adding(new)
        state = self._pinning(*(each[absorbed] for each in (ids_, records["key"], labels_, rows_)))
        if state.examples and state.target_schema != self.target_schema:
            state = state._rebuilt(slice(None))
        return state._adding([each[~absorbed] for each in new])

    def without(self, ids: Collection[str]) -> "State":
        ids = frozenset(ids)
        kept = np.fromiter((each not in ids for each in self.lessons.ids.array), bool, len(self))
        deleted = self.deleted | (ids & self.bundled)
        memory = self.memory if deleted == self.deleted else self.memory.without(deleted)
        if pins := self.pins:
            stays = np.fromiter((each not in ids for each in pins.ids), bool, len(pins))
            pins = Pins(*(each[stays] for each in pins.fields))
        return replace(self, memory=memory, deleted=deleted, pins=pins)._rebuilt(kept)

    def with_names(self, names: ClassNames) -> "State":
        return replace(self, names=names)._rebuilt(slice(None))

    def _rebuilt(self, kept: Array | slice) -> "State":
        """The state that teaching only the kept lessons would have led to."""
        target_schema, names, like = self.trained, self.names, self.trained.classes
        if names and like:
            called = [names.current(each, like) for each in like]
            classes = tuple(dict.fromkeys(each for each in called if not names.is_retired(each)))
            target_schema = TargetSchema(target_schema.task, target_schema.targets, classes)
            if len(classes) == len(like) == 2:
                positive = called[self.trained.positive_index]
                target_schema = replace(
                    target_schema, positive=positive, threshold=self.trained.threshold
                )
        none = Lessons.none(self.lessons.records.array.dtype)
        kept_as_is = self.trained, self.bundled, self.memory, names, self.deleted
        start = State(*kept_as_is, none, target_schema, self.absorbed)
        if self.pins:
            start = start._pinning(*self.pins.fields[:-1])
        return start._adding([each.array[kept] for each in self.lessons])

    def _pinning(self, ids: Array, keys: Array, labels: Array, rows: Array) -> "State":
        codes, target_schema = self.coded(labels.tolist())
        if target_schema.task == "classification":
            codes[codes == RETIRED] = np.nan
        pins = Pins(ids, keys, labels, rows, codes)
        pins = self.pins.followed_by(pins) if self.pins else pins
        return replace(self, pins=pins, target_schema=target_schema)

    def _adding(self, new: Sequence[Array]) -> "State":
        ids, batches, records, given, _ = new
        if not len(records):
            return self
        labels, target_schema = self.coded(given.tolist())
        lessons = Lessons._make(
            old.appended(more) for old, more in zip(self.lessons, new, strict=True)
        )
        before = self._growing or self._remembered()
        last_batch, last_time = None, 0
        if self.examples:
            last_batch, last_time = self.lessons.batches.array[-1], self.examples.times[-1]
        begins = np.append(batches[0] != last_batch, batches[1:] != batches[:-1])
        codes = before.labels.appended(labels)
        missed, missed_classes = self._residuals(records, labels)
        residuals = before.residuals.appended(missed)
        residual_classes = before.residual_classes.appended(missed_classes)
        times = before.times.appended(last_time + begins.cumsum())
        runs: Floats = np.zeros(len(labels))
        if target_schema.classes:
            latest = slice(-min(len(lessons.ids), len(labels) + index.NEIGHBOURS), None)
            runs = streaks(codes.array[latest, 0], residuals.array[latest, 0])[-len(labels) :]
        growing = _Growing(codes, residuals, residual_classes, times, before.streaks.appended(runs))
        rows = np.column_stack([records["key"], labels.view(np.uint64)]).tobytes()
        # The id of a lesson that was saved in the bundle is a hash of its row.
        names = "".join("\n" if id in self.bundled else f"{id}\n" for id in ids.tolist())
        return replace(
            self,
            lessons=lessons,
            target_schema=target_schema,
            examples=self._table(lessons.records.array, growing, len(target_schema.classes)),
            radii=self._radii(records, labels),
            _growing=growing,
            _rows_hash=_updated(self._rows_hash, rows),
            _ids_hash=_updated(self._ids_hash, names.encode()),
        )

    def _table(self, records: Array, growing: _Growing, classes: int) -> ExampleTable:
        """For all these lessons, of which this state has the first. Only the rest are read."""
        earlier, new, labels = self.examples, records[len(self) :], growing.labels.array
        fold = self._trained_fold
        trained_classes = int(fold.max(initial=-1)) + 1
        sizes, mistakes = np.zeros(classes, np.int64), earlier.mistakes if earlier else 0
        if classes:
            codes = labels[len(earlier.labels) if earlier else 0 :, 0].astype(np.int64)
            sizes += np.bincount(codes[codes != RETIRED], minlength=classes)
            sizes[: len(self.target_schema.classes)] += earlier.class_sizes if earlier else 0
        if classes and trained_classes:
            taught = labels[-len(new) :, 0]
            predicted = fold[new["codes"][np.arange(len(new)), new["outputs"].argmax(axis=1)]]
            was_trained = (taught != RETIRED) & (taught < trained_classes)
            mistakes += int(np.sum(was_trained & (taught != predicted)))
        return ExampleTable(
            search_index=self._indexed(records, labels),
            remembered=len(self.memory.ids),
            labels=labels,
            residuals=growing.residuals.array,
            residual_classes=growing.residual_classes.array,
            times=growing.times.array,
            streaks=growing.streaks.array,
            class_sizes=sizes,
            trained_classes=trained_classes,
            mistakes=mistakes,
        )

    def _radii(self, records: Array, labels: Floats) -> Floats | None:
        """For this state's lessons and these new ones."""
        # To ask whether a row is near any of more lessons would take as long as its search.
        if len(self) + len(records) > index.COMPARED or not self.memory.ids:
            return None
        radii = index.nearest(self.memory.search_index, records["vector"]).squared[:, NEAR - 1]
        radii = np.where(self._votes(labels), radii, -1)
        return radii if self.radii is None else np.append(self.radii, radii)

    def _votes(self, labels: Floats) -> Array:
        return np.asarray((labels[:, 0] != RETIRED) | (self.trained.task == "regression"))

    @cached_property
    def _trained_fold(self) -> Ints:
        return self.fold(self.trained.classes) if self.trained.classes else np.empty(0, np.int64)

    def _residuals(self, records: Array, labels: Floats) -> tuple[Floats, Ints]:
        """`ExampleTable.residuals`, and their classes."""
        outputs = records["outputs"]
        if self.trained.task == "regression":
            return labels - outputs, np.zeros(labels.shape, np.int32)
        codes = self._trained_fold[records["codes"]]
        own = 1 - np.sum(outputs * (codes == labels), axis=1, keepdims=True, dtype=np.float64)
        others = -outputs * ((codes != labels) & (codes != RETIRED))
        return np.hstack([own, others]), np.hstack([labels, codes]).clip(0).astype(np.int32)

    def _remembered(self) -> _Growing:
        labels: Floats = self.memory.labels.astype(np.float64)
        if self.trained.classes:
            labels[:] = self._trained_fold[labels.astype(np.int64)]
        times = np.zeros(len(labels), np.int64)
        none = self._residuals(self.lessons.records.array[:0], labels[:0])  # for the widths
        residuals = (np.zeros((len(labels), each.shape[1]), each.dtype) for each in none)
        return _Growing(*map(_Appendable, (labels, *residuals, times, times * 0.0)))

    def _indexed(self, records: Array, labels: Floats) -> index.Index:
        new, old = records[len(self) :], self.examples and self.examples.search_index
        if old and index.has_room(old, len(new)) and self._end.acquire(blocking=False):
            return index.extended(old, new["vector"], new["key"], self._votes(labels[old.size :]))
        vectors = np.concatenate([self.memory.vectors, records["vector"]])
        keys = np.concatenate([np.zeros(len(self.memory.ids), np.uint64), records["key"]])
        return index.build(vectors, keys, self._votes(labels))


class Event(Protocol):
    """Something that happens to a model after training. `Model.apply` takes any of these."""

    def applied_to(self, state: State) -> State: ...


@dataclass(frozen=True)
class Teach:
    """Lessons, in order. Many batches in one event give the same model as one by one."""

    ids: Sequence[str]
    batches: Ints
    """(lessons,): equal for neighbours that were taught together."""
    records: Array
    """(lessons, record_size) uint8, from the `records` of the same bundle."""
    labels: Sequence[Any]
    """As users write them."""
    rows: Sequence[Any] | None = None
    """To show in explanations and to save. A served model leaves them in its store."""

    def applied_to(self, state: State) -> State:
        return state.adding(self.ids, self.batches, self.records, self.labels, self.rows)


@dataclass(frozen=True)
class Delete:
    """Lessons, or the bundle's own examples. An id that is neither is passed over."""

    ids: Collection[str]

    def applied_to(self, state: State) -> State:
        return state.without(self.ids)


@dataclass(frozen=True)
class Rename:
    """Renaming a class to the name of another merges the two."""

    names: Mapping[Label, Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.renaming(self.names))


@dataclass(frozen=True)
class Retire:
    """These classes are no longer answered. Their lessons are kept, but do not vote."""

    labels: Collection[Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.retiring(self.labels))


@dataclass(frozen=True)
class Restore:
    """Undoes the renaming or retiring of these classes."""

    labels: Collection[Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.restoring(self.labels))


def _updated(running: Any, content: bytes) -> Any:
    running = running.copy() if running else hashlib.sha256()
    running.update(content)
    return running
