"""The part of a model that takes lessons, whatever its kind.

Records: all that one bundle needs to know of a row, to learn it as a lesson.

A store keeps them, so that a restart runs no graph, and so that replicas agree although their
processors round differently. A record is these fields, packed and little-endian:

    key        uint64, a hash of the row's values
    outputs    the trained model's answer: its likeliest few classes' probabilities, or its values
    codes      int32, which classes those are
    vector     int16, the row's place in the lesson space
    embedding  float32, a boundary model's embedding

Lessons that `learn` taught, as part of a bundle. `memory.py` lists the arrays.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.strange import RowWarning
from softwood.errors import DataError, UnsupportedError
from softwood.labels import Label, TargetSchema
from softwood.lessons import review
from softwood.lessons.answering import Verdict, taught
from softwood.lessons.events import Event, Teach
from softwood.lessons.index import UNIT, row_keys
from softwood.lessons.labels import ClassNames
from softwood.lessons.memory import Memory, packed, unpacked
from softwood.lessons.state import State
from softwood.runtime import chunks
from softwood.schema import Schema

_LIKELIEST = 8


def record_type(target_schema: TargetSchema, dimensions: int, embedded: int) -> np.dtype[Any]:
    classified = target_schema.task == "classification"
    width = (
        min(len(target_schema.classes), _LIKELIEST) if classified else len(target_schema.targets)
    )
    return np.dtype(
        [
            ("key", "<u8"),
            ("outputs", "<f4" if classified else "<f8", (width,)),
            ("codes", "<i4", (width,)),
            ("vector", "<i2", (dimensions,)),
            ("embedding", "<f4", (embedded,)),
        ]
    )


def likeliest(outputs: Floats, width: int) -> tuple[Floats, Ints]:
    """A record's `outputs` and `codes`."""
    if outputs.shape[1] == width:
        return outputs, np.arange(width)
    codes = np.argpartition(outputs, -width, axis=1)[:, -width:]
    return outputs[np.arange(len(outputs))[:, None], codes], codes


def trained_outputs(records: Array, width: int) -> Floats:
    """The reverse, (rows, width). The classes that were left out get nothing."""
    outputs = np.zeros((len(records), width), records["outputs"].dtype)
    outputs[np.arange(len(records))[:, None], records["codes"]] = records["outputs"]
    return outputs


def read_state(bundle: Bundle, memory: Memory, ids: Sequence[str], record: np.dtype[Any]) -> State:
    """`ids` are those of the examples that the bundle holds besides."""
    saved = unpacked(bundle.arrays["lessons"]) if "lessons" in bundle.arrays else None
    bundled = frozenset([*ids, *memory.ids, *(saved["ids"] if saved else ())])
    state = State.untaught(bundle.target_schema, bundled, memory, record)
    if not saved:
        return state
    state = state.with_names(ClassNames(saved["renamed"], frozenset(saved["retired"])))
    batches, records = np.zeros(len(saved["ids"]), np.int64), bundle.arrays["lesson_records"]
    return state.adding(saved["ids"], batches, records, saved["labels"], saved["rows"])


def trained_digest(bundle: Bundle) -> str:
    """The checksum that the bundle had before any lesson was saved in it."""
    return str(bundle.details.get("trained_digest") or bundle.checksum)


def with_state(bundle: Bundle, state: State, digest: str) -> Bundle:
    """The bundle, holding these lessons and class names."""
    if state.as_trained and not state.gone:
        return bundle
    ids, _, records, _, rows = (each.array for each in state.lessons)
    shown = bundle.settings.get("examples", True)
    if shown and any(row is None for row in rows):
        raise UnsupportedError("the rows taught to a served model are in its store")
    lessons = {
        "ids": ids.tolist(),
        "labels": state.plain_labels(),
        "rows": rows.tolist() if shown else None,
        "renamed": dict(state.names.renamed),
        "retired": sorted(state.names.retired),
    }
    bundle = state.memory.recorded_in(bundle)
    arrays = {
        **bundle.arrays,
        "lessons": packed(lessons),
        "lesson_records": records.view(np.uint8).reshape(len(records), records.dtype.itemsize),
    }
    return replace(bundle, arrays=arrays, details={**bundle.details, "trained_digest": digest})


_CHUNK = 256  # rows whose layers are held at once


class Observed(NamedTuple):
    """What the trained model makes of some rows."""

    answers: Answers
    layers: list[Floats]
    """Each (rows, width): what the lesson space is made from."""
    embedding: Floats
    """(rows, dimensions), of which a forest has none."""


class Learned(TypedDict):
    id: str
    predicted: Any
    inserted: bool
    warnings: NotRequired[list[str]]


class Learner(ABC):
    """`learn` changes the model in place; `apply` leaves it alone and gives another.

    Any number of threads may read while one learns: each call sees one whole revision.
    """

    bundle: Bundle
    schema: Schema
    state: State
    _least = -np.inf  # the lowest value that lessons may bring an answer to

    def _open_lessons(self, memory: Memory, ids: Sequence[str] = (), embedded: int = 0) -> None:
        """A kind's last step in loading. `ids` are those of its own examples."""
        self._record = record_type(self.bundle.target_schema, memory.space.dimensions, embedded)
        self.state = read_state(self.bundle, memory, ids, self._record)

    def learn(self, rows: Any, labels: Sequence[Any] | Array) -> list[Learned]:
        """Take these examples in as one batch, after which each row predicts its label."""
        values = self.schema.parse(rows)
        given = np.asarray(labels).tolist() if hasattr(labels, "__array__") else labels
        return self.learn_values(
            values, given, self.schema.shown(rows) if self.schema.encoded else None
        )

    def learn_values(self, values: Floats, labels: Any, shown: Any = None) -> list[Learned]:
        if not isinstance(labels, list | tuple | range) or len(labels) != len(values):
            raise DataError(f"labels must be a list with one for each of the {len(values)} rows")
        codes, target_schema = self.state.coded(labels)
        codes = codes[:, 0].astype(np.int64) if target_schema.classes else codes
        ids = Dataset(self.schema, target_schema, values, codes).example_ids(np.arange(len(values)))
        rows = None
        if self.bundle.settings.get("examples", True):
            rows = self.schema.rows(values) if shown is None else shown
        batch = np.full(len(ids), len(self.state))
        lessons = Teach(ids, batch, self.records(values), labels, rows)
        predicted, warnings = self.predicted(lessons.records), self.lesson_warnings(lessons, values)
        self.__dict__ = vars(self.apply(lessons))  # at one stroke, for the sake of other threads
        results = [
            Learned(id=each, predicted=said, inserted=new)
            for each, said, new in zip(ids, predicted, self.inserted(ids), strict=True)
        ]
        for warning in warnings:
            results[warning["row"]].setdefault("warnings", []).append(warning["message"])
        return results

    @property
    def teachable(self) -> bool:
        """A lesson could break the guarantee of a monotone forest."""
        return not self.bundle.settings.get("monotone")

    @property
    def example_ids(self) -> frozenset[str]:
        """The ids of all that the bundle holds of its training rows and saved lessons."""
        return self.state.bundled

    @property
    def record_size(self) -> int:
        return self._record.itemsize

    @property
    def names(self) -> ClassNames:
        return self.state.names

    def records(self, values: Floats) -> Array:
        """(rows, record_size) uint8, for `Teach`. They depend on the bundle alone."""
        records = np.zeros(len(values), self._record)
        for rows in row_chunks(values):
            answers, layers, embedding = self.observe(values[rows])
            some = records[rows]
            some["outputs"], some["codes"] = likeliest(answers.outputs, some["codes"].shape[1])
            some["key"], some["vector"] = self._keys(values[rows]), self.state.memory.space(layers)
            some["embedding"] = embedding
        return records.view(np.uint8).reshape(len(values), self.record_size)

    def apply(self, event: Event) -> Self:
        """The model after an event. Teaching takes time in proportion to what is taught."""
        if isinstance(event, Teach) and not self.teachable:
            raise UnsupportedError(
                "a lesson could break this forest's --monotone guarantee; train it again instead"
            )
        other = copy.copy(self)
        other.state = event.applied_to(self.state)
        return other

    def predicted(self, records: Array) -> list[Any]:
        """The present answers for these rows, as JSON has them; None if the model has none."""
        try:
            return self.answer_records(records).listed()
        except UnsupportedError:
            return [None] * len(records)

    def answer_records(self, records: Array) -> Answers:
        """`answer` from records, which runs no graph."""
        fields = np.ascontiguousarray(records).view(self._record)[:, 0]
        trained = self._recalled(fields)
        return taught(self.state, trained, fields["vector"], fields["key"], self._least).answers

    def inserted(self, ids: Sequence[str]) -> list[bool]:
        """Whether each lesson of the latest batch became a node, as all do that vote."""
        return [True] * len(ids)

    def lesson_warnings(self, lessons: Teach, values: Floats) -> list[RowWarning]:
        """What a teacher should know about lessons that are yet to be applied."""
        return review.warnings_for(self.state, self._keys(values), lessons.labels, values)

    def shown_label(self, label: Any) -> Label:
        """The present name of a class that was trained or taught."""
        return self.state.called(label)

    def support(self, ids: Sequence[str]) -> Floats:
        """From 0 to 1: how far each lesson's neighbours and the model agree; NaN for no lesson."""
        return review.supports(self.state, ids)

    def suspects(self) -> list[str]:
        """The ids of the doubtful lessons, worst first."""
        return review.suspects(self.state)

    def was_taught(self, values: Floats) -> Array:
        """(rows,): whether a live lesson is on that very row."""
        return review.were_taught(self.state, self._keys(values))

    def place(self, values: Floats) -> Floats:
        """(rows, dimensions) float32 of length 1: where the rows lie in the lesson space."""
        space = self.state.memory.space
        parts = [space(self.observe(values[rows]).layers) for rows in row_chunks(values)]
        return np.concatenate(parts, dtype=np.float32) / UNIT

    def snapshot(self) -> Bundle:
        """A bundle of the model as it now stands."""
        return with_state(self.bundle, self.state, self._trained_digest)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @abstractmethod
    def observe(self, values: Floats) -> Observed:
        """What the bundle's own model makes of a few rows, whatever has happened to it since."""

    @property
    def _trained_digest(self) -> str:
        return trained_digest(self.bundle)

    def _verdict(self, state: State, values: Floats) -> Verdict:
        answers, layers, _ = self.observe(values)
        return taught(state, answers, state.memory.space(layers), self._keys(values), self._least)

    def _recalled(self, records: Array) -> Answers:
        """The trained answers for rows of which only these are left."""
        target_schema = self.bundle.target_schema
        outputs = trained_outputs(records, target_schema.width)
        return Answers(
            outputs,
            target_schema.classes,
            target_schema.choose(outputs) if target_schema.classes else None,
        )

    def _keys(self, values: Floats) -> Array:
        return row_keys(values[:, self.schema.identity] if self.schema.encoded else values)


def row_chunks(values: Floats) -> list[slice]:
    """At least one, so that no rows still get an answer of the right shape."""
    return list(chunks(max(1, len(values)), _CHUNK))
