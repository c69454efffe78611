"""The part of a model that works on parsed rows, for the service and the commands."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.confidence import Promise
from softwood.data.encoders import shared
from softwood.data.encoding import Encoder
from softwood.errors import RowWarning, UnsupportedError
from softwood.explain.counterfactuals import counterfactuals
from softwood.explain.examples import Privacy, lessons_of, pinned_lesson, similar_rows
from softwood.explain.words import words_that_mattered
from softwood.labels import ClassNames, Label
from softwood.lessons import review
from softwood.lessons.answering import Corrected, renamed, taught
from softwood.lessons.index import UNIT
from softwood.lessons.memory import Memory, public_ids
from softwood.lessons.records import (
    RECORD_FORMAT,
    UnseenCategories,
    likeliest,
    record_type,
    row_keys,
    trained_outputs,
)
from softwood.lessons.state import Event, State, Teach
from softwood.runtime import chunks

_CHUNK = 256  # rows whose layers are held at once


class Observed(NamedTuple):
    """The trained model's answers for some rows, and its inner layers."""

    answers: Answers
    layers: list[Floats]
    """Each (rows, width): what the lesson space is made from."""
    embedding: Floats
    """(rows, dimensions), of which a forest has none."""


class Engine(ABC):
    """Answers, explains and takes events. Each kind of model fills in the abstract methods."""

    state: State
    """All that the model has been taught."""
    _lowest = -np.inf  # the lowest value that lessons may bring an answer to

    def __init__(self, bundle: Bundle, threads: int) -> None:
        if bundle.schema.files:
            shared(bundle.schema.files).load(threads)
        self.bundle = bundle
        self.schema = bundle.schema
        self.encoder = Encoder(bundle.schema)
        self.threads = threads
        self.promise = Promise.read(bundle)
        self.name: str | None = None
        self.version: int | None = None

    def _open_lessons(self, memory: Memory, ids: Sequence[str] = (), embedded: int = 0) -> None:
        """A subclass's last step in loading. `ids` are those of its own examples."""
        self._record = record_type(self.bundle.target_schema, memory.space.dimensions, embedded)
        self._unseen = UnseenCategories(self.bundle)
        self.state = State.read(self.bundle, memory, ids, self._record)
        saved = [*self.state.lessons.ids.array, *(self.state.pins.ids if self.state.pins else ())]
        self._privacy = Privacy()
        self._public_privacy = Privacy(public_ids(self.bundle), [*ids, *memory.ids, *saved])

    @property
    def digest(self) -> str:
        """A hash of the model as it now stands."""
        return self.state.digest(self._trained_digest)

    @property
    def teachable(self) -> bool:
        """False for a monotone forest, whose guarantee a lesson could break."""
        return not self.bundle.settings.get("monotone")

    def answer(self, values: Floats) -> Answers:
        """The answers for parsed rows, of which there may be none."""
        if self.promise is None:
            return self._answer(self.state, values)
        model = copy.copy(self)  # which stays at one revision
        answers = model._answer(model.state, values)
        answers.confident = self.promise.confident(model, answers, model.was_taught(values))
        return answers

    def unusual_values(self, values: Floats) -> Floats:
        state = self.state
        if not state.memory.ids:
            raise UnsupportedError("this forest keeps no training rows to find a row unusual among")
        chunked = (values[rows] for rows in _row_chunks(values))
        vectors = [self._positions(some, self.observe(some).layers) for some in chunked]
        return review.unusualness(state, review.near(state, np.concatenate(vectors)))

    def explain_values(
        self,
        values: Floats,
        target: Label | None,
        top: int,
        change: Sequence[str] = (),
        goal: float | None = None,
        rows: Any = None,
    ) -> list[dict[str, Any]]:
        """Explanations for parsed rows: dictionaries of plain Python values, fit for JSON.

        With the `rows` as they were sent, those of text also give the words that mattered.
        """
        model = copy.copy(self)  # which stays at one revision
        state, privacy, explanations = model.state, model._privacy, []
        if target is not None and not len(values):
            state.target_schema.index(target)  # an unknown one is refused even with no rows
        for some in (values[chunk] for chunk in _row_chunks(values)):
            corrected = None if state.as_trained else model._corrected(state, some)
            pinned = np.full(len(some), -1)
            if corrected and state.pins:
                pinned = model._pinned(state, some)
                corrected = replace(corrected, answers=state.pins.obeyed(corrected.answers, pinned))
            for row, each in enumerate(model._explain(some, target, top, corrected)):
                lessons = lessons_of(state, corrected.votes if corrected else None, row, privacy)
                if pinned[row] >= 0:
                    lessons = [pinned_lesson(state, pinned[row], privacy)]
                explanations.append({**each, "lessons": lessons})
        more: dict[str, Sequence[Any]] = {}
        if state.memory.rows is not None:
            more["similar"] = similar_rows(state, self.schema, model.place(values), top, privacy)
        asked = model.answer, self.schema, state.target_schema
        if rows is not None and (words := words_that_mattered(*asked, rows, values, target)):
            more["words"] = words
        if change or goal is not None:
            more["counterfactual"] = counterfactuals(*asked, values, change, target, goal)
        for key, found in more.items():
            for each, value in zip(explanations, found, strict=True):
                each[key] = value
        return explanations

    @abstractmethod
    def neighbour_values(self, values: Floats, k: int, breadth: int) -> list[list[Any]]:
        """`neighbours` for parsed rows."""

    @property
    def example_ids(self) -> frozenset[str]:
        """The ids of all that the bundle holds of its training rows and saved lessons."""
        return self.state.bundled

    @property
    def record_size(self) -> int:
        return self._record.itemsize

    @property
    def record_key(self) -> str:
        """The cache key of `records`: two models with the same key make the same records."""
        return f"{self.bundle.checksum}-{RECORD_FORMAT}"

    @property
    def names(self) -> ClassNames:
        return self.state.names

    def records(self, values: Floats) -> Array:
        """(rows, record_size) uint8, for `Teach`. They depend on the bundle alone."""
        records = np.zeros(len(values), self._record)
        for rows in _row_chunks(values):
            answers, layers, embedding = self.observe(values[rows])
            some = records[rows]
            some["outputs"], some["codes"] = likeliest(answers.outputs, some["codes"].shape[1])
            some["key"] = self._keys(values[rows])
            some["vector"] = self._positions(values[rows], layers)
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

    def answer_records(self, records: Array, obey: bool = True) -> Answers:
        """`answer` from records, which runs no graph.

        Without `obey`, each row is answered as a new one would be: without its own lesson, and with
        `unusual`.
        """
        fields = np.ascontiguousarray(records).view(self._record)[:, 0]
        trained = self._recalled(fields)
        state, keys = self.state, fields["key"]
        corrected = taught(state, trained, fields["vector"], keys, self._lowest, obey, not obey)
        if not obey:
            return self._judged(state, corrected, fields["vector"]).answers
        answers = corrected.answers
        return state.pins.obeyed(answers, review.pinned_by(state, keys)) if state.pins else answers

    def inserted(self, ids: Sequence[str]) -> list[bool]:
        """Whether each lesson of the latest batch became a node. Lessons that vote always do."""
        return [True] * len(ids)

    def lesson_warnings(self, lessons: Teach, values: Floats) -> list[RowWarning]:
        """Check lessons before they are applied. Raises CellError for a label that is refused."""
        return review.warnings_for(self.state, self._keys(values), lessons.labels, values)

    def shown_label(self, label: Any) -> Label:
        """The present name of a class that was trained or taught."""
        return self.state.called(label)

    def was_taught(self, values: Floats) -> Array:
        """(rows,): whether a live lesson is on that very row."""
        return review.were_taught(self.state, self._lookup_keys(self.state, values))

    def has_lessons_on(self, records: Array) -> Array:
        """`was_taught`, from records."""
        keys = np.ascontiguousarray(records).view(self._record)["key"][:, 0]
        return review.were_taught(self.state, np.array(keys))

    def place(self, values: Floats) -> Floats:
        """(rows, dimensions) float32 of length 1: where the rows lie in the lesson space."""
        space = self.state.memory.space
        parts = [space(self.observe(values[rows]).layers) for rows in _row_chunks(values)]
        return np.concatenate(parts, dtype=np.float32) / UNIT

    def snapshot(self) -> Bundle:
        """A bundle of the model as it now stands."""
        return self.state.recorded_in(self.bundle, self._trained_digest)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @abstractmethod
    def observe(self, values: Floats) -> Observed:
        """Run the bundle's own model on a few rows, ignoring all that it was taught since."""

    @abstractmethod
    def _trained_answers(self, values: Floats) -> Answers:
        """Without lessons, and with the classes' trained names."""

    @abstractmethod
    def _explain(
        self, values: Floats, target: Label | None, top: int, corrected: Corrected | None
    ) -> Sequence[Any]:
        """The subclass's own keys. `corrected` is None while the model answers as trained."""

    @property
    def _trained_digest(self) -> str:
        """The checksum that the bundle had before any lesson was saved in it."""
        return str(self.bundle.details.get("trained_digest") or self.bundle.checksum)

    @property
    def _public_digest(self) -> str:
        if self.state.as_trained and not self.state.deleted:
            return self.digest
        trained = self.bundle.details.get("trained_digest") or self.bundle.checksum
        return self.state.digest(trained, public=True)

    def _answer(self, state: State, values: Floats) -> Answers:
        if state.examples or self.promise:
            parts = [self._corrected(state, values[rows]).answers for rows in _row_chunks(values)]
            answers = Answers.joined(parts)
        elif state.as_trained:
            return self._trained_answers(values)
        else:
            answers = renamed(state, self._trained_answers(values)).answers
        return state.pins.obeyed(answers, self._pinned(state, values)) if state.pins else answers

    def _corrected(self, state: State, values: Floats) -> Corrected:
        answers, layers, _ = self._observe_now(values)
        vectors, keys = self._positions(values, layers), self._lookup_keys(state, values)
        everywhere = self.promise is not None
        corrected = taught(state, answers, vectors, keys, self._lowest, everywhere=everywhere)
        return self._judged(state, corrected, vectors)

    def _observe_now(self, values: Floats) -> Observed:
        """As `observe`, but without any of the model's own examples that were deleted."""
        return self.observe(values)

    def _judged(self, state: State, corrected: Corrected, vectors: Ints) -> Corrected:
        """With `unusual` and what else a precision needs, if the model has one."""
        if self.promise and (state.memory.ids or state.examples):
            answers, near = corrected.answers, corrected.votes or review.near(state, vectors)
            answers.distances = review.distances(state, near, np.asarray(answers.chosen))
            if state.memory.ids and answers.unusual is None:
                answers.unusual = review.unusualness(state, near)
        return corrected

    def _pinned(self, state: State, values: Floats) -> Ints:
        return review.pinned_by(state, self._keys(values))

    def _recalled(self, records: Array) -> Answers:
        """The trained answers that these records hold."""
        target_schema = self.bundle.target_schema
        outputs = trained_outputs(records, target_schema.width)
        chosen = target_schema.choose(outputs) if target_schema.classes else None
        return Answers(outputs, target_schema.classes, chosen)

    def _keys(self, values: Floats) -> Array:
        return row_keys(values[:, self.schema.identity] if self.schema.encoded else values)

    def _lookup_keys(self, state: State, values: Floats) -> Array:
        """The keys under which to look for a lesson on each of these very rows."""
        keys, slots = self._keys(values), self.schema.category_slots
        if "lessons" not in self.bundle.arrays or not (values[:, slots] < 0).any():
            return keys
        # Format 2 saved a lesson without the text of its unseen categories, and keyed them as -1.
        values = values.copy()
        values[:, slots] = np.trunc(values[:, slots])
        return np.where(review.were_taught(state, keys), keys, self._keys(values))

    def _positions(self, values: Floats, layers: Sequence[Floats]) -> Ints:
        """(rows, dimensions) int16: where these rows' neighbours are looked for."""
        return self._unseen.moved(values, self.state.memory.space(layers), self._probe)

    def _probe(self, values: Floats) -> tuple[Floats, Ints]:
        answers, layers, _ = self.observe(values)
        return answers.outputs, self.state.memory.space(layers)


def _row_chunks(values: Floats) -> list[slice]:
    """At least one, so that no rows still get an answer of the right shape."""
    return list(chunks(max(1, len(values)), _CHUNK))
