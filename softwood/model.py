"""The one interface that a forest and a boundary tree both meet."""

import copy
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, NotRequired, Self, TypedDict

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.counterfactuals import counterfactuals
from softwood.dataset import Dataset
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.inputs.encoding import Encoder
from softwood.inputs.strange import RowWarning
from softwood.labels import Label, Outcome, Task
from softwood.lessons import review, saving
from softwood.lessons.answering import Verdict, renamed, taught
from softwood.lessons.events import Event, Teach
from softwood.lessons.explanations import lessons_of, similar_rows
from softwood.lessons.labels import coded
from softwood.lessons.memory import Memory
from softwood.lessons.names import ClassNames
from softwood.lessons.records import likeliest, record_type, trained_outputs
from softwood.lessons.space import UNIT, row_keys
from softwood.lessons.state import State
from softwood.manifest import Kind
from softwood.runtime.graph import chunks
from softwood.schema import Row
from softwood.scikit_learn import ScikitLearnMixin

Explanation = dict[str, Any]
TOP = 3
"""How many paths, wavelets or nearest nodes an explanation gives unless asked otherwise."""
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


def _only_for(kind: Kind) -> Callable[..., Any]:
    def refuse(model: "Model", *arguments: Any, **named: Any) -> NoReturn:
        raise UnsupportedError(f"a {model.kind} model cannot do that; train with --model {kind}")

    return refuse


class Model(ScikitLearnMixin):
    """A trained model. `rows` is a list of rows, an array or a data frame.

    `learn` changes the model in place; `apply` leaves it alone and gives another. Any number of
    threads may read while one learns: each call sees one whole revision.
    """

    state: State
    _least = -np.inf  # the lowest value that lessons may bring an answer to
    attributions = wavelets = to_shap = _only_for("forest")
    neighbours = neighbour_values = unusualness = transform = _only_for("boundary")

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.bundle = bundle
        self.schema = bundle.schema
        self.encoder = Encoder(bundle.schema)
        self.threads = threads
        self.name: str | None = None
        self.version: int | None = None

    def _open_lessons(self, memory: Memory, ids: Sequence[str] = (), embedded: int = 0) -> None:
        """A kind's last step in loading. `ids` are those of its own examples."""
        self._record = record_type(self.bundle.outcome, memory.space.dimensions, embedded)
        self.state = saving.read_state(self.bundle, memory, ids, self._record)

    @property
    def kind(self) -> Kind:
        return self.bundle.kind

    @property
    def outcome(self) -> Outcome:
        return self.state.outcome

    @property
    def task(self) -> Task:
        return self.outcome.task

    @property
    def classes(self) -> tuple[Label, ...]:
        """In the order of the probabilities; empty for regression."""
        return self.outcome.classes

    @property
    def columns(self) -> list[str]:
        """The columns' names, in the order that an array row gives them."""
        return [column.name for column in self.schema.columns]

    @property
    @abstractmethod
    def nodes(self) -> int:
        """The number of nodes in all trees."""

    @property
    def digest(self) -> str:
        """A hash of the model as it now stands."""
        return self.state.digest(self._trained_digest)

    def predict(self, rows: Any) -> Array:
        """(rows,) labels or numbers, or (rows, targets) where there are several targets."""
        return self.answer(self.schema.parse_and_warn(rows)).predictions()

    def predict_proba(self, rows: Any) -> Floats:
        """(rows, classes) probabilities."""
        if self.task == "regression":
            raise UnsupportedError("a regression model has no probabilities")
        return self.answer(self.schema.parse_and_warn(rows)).outputs

    def predict_interval(self, rows: Any) -> Floats:
        """(rows, 2) lower and upper bounds, or (rows, targets, 2) for several targets."""
        intervals = self.answer(self.schema.parse_and_warn(rows)).intervals
        if intervals is None:
            raise UnsupportedError(
                "this model has no intervals; train a regression forest with --interval 0.9"
            )
        return intervals

    def explain(
        self, rows: Any, target: Label | None = None, top: int = TOP, change: Sequence[str] = ()
    ) -> list[Explanation]:
        """One explanation for each row, as the `explain` route gives it."""
        if top < 0:
            raise SettingError(f"top must be 0 or more, not {quoted(top)}")
        return self.explain_values(self.schema.parse_and_warn(rows), target, top, change)

    def learn(self, rows: Any, labels: Sequence[Any] | Array) -> list[Learned]:
        """Take these examples in as one batch, after which each row predicts its label."""
        values = self.schema.parse(rows)
        given = np.asarray(labels).tolist() if hasattr(labels, "__array__") else labels
        return self.learn_values(
            values, given, self.schema.shown(rows) if self.schema.encoded else None
        )

    def save(self, folder: str | os.PathLike[str], *, staged: bool = False) -> Path:
        """Write the model, with anything learned, as the next version in `folder`."""
        return self.snapshot().save(folder, staged=staged)

    def describe(self) -> dict[str, Any]:
        """The description that the service and `softwood inspect` give."""
        outcome = self.outcome
        return {
            "name": self.name,
            "version": self.version,
            "kind": self.kind,
            "task": self.task,
            **self.schema.describe(),
            "targets": list(outcome.targets),
            "classes": list(outcome.classes) if self.task == "classification" else None,
            "positive": outcome.classes[outcome.positive_index]
            if len(outcome.classes) == 2
            else None,
            "threshold": outcome.threshold,
            "nodes": self.nodes,
            "revision": 0,
            "digest": self.digest,
            "teachable": self.teachable,
            "renamed": {old: self.shown_label(old) for old in self.names.renamed},
            "retired": [self.shown_label(each) for each in sorted(self.names.retired)],
            "scores": dict(self.bundle.scores),
            "settings": dict(self.bundle.settings),
        }

    def importance(self) -> dict[str, Any]:
        """What `softwood inspect` adds to the description: `importance`, and what goes with it."""
        return {"importance": None}

    def sample_rows(self, count: int) -> list[Row]:
        """Rows to try the model on. None is a training row, unless the bundle stores examples."""
        if shown := self.state.memory.rows:
            return shown[:count]
        return self.schema.rows(self.schema.typical()[None])[:count]

    # The rest takes parsed rows, and is for the service and the commands.

    def answer(self, values: Floats) -> Answers:
        """The answers for parsed rows, of which there may be none."""
        state = self.state
        if state.voters is None:
            answers = self._trained_answers(values)
            return renamed(state, answers).answers if state.names else answers
        parts = [self._verdict(state, values[rows]).answers for rows in _chunks(values)]
        return Answers.joined(parts)

    def staged(self, values: Floats) -> Callable[[], Answers]:
        """`answer` in two steps, the second of which needs the GIL as little as the kind allows."""
        return partial(self.answer, values)

    def explain_values(
        self, values: Floats, target: Label | None, top: int, change: Sequence[str] = ()
    ) -> list[Explanation]:
        """Explanations for parsed rows: dictionaries of plain Python values, fit for JSON."""
        model = copy.copy(self)  # which stays at one revision
        state, explanations = model.state, []
        for rows in _chunks(values):
            verdict = None if state.as_trained else model._verdict(state, values[rows])
            for row, each in enumerate(model._explain(values[rows], target, top, verdict)):
                lessons = lessons_of(state, verdict.ballots if verdict else None, row)
                explanations.append({**each, "lessons": lessons})
        if state.memory.rows is not None:
            for each, vector in zip(explanations, model.place(values) * UNIT, strict=True):
                each["similar"] = similar_rows(state, vector, top)
        if change:
            found = counterfactuals(
                model.answer, self.schema, state.outcome, values, change, target
            )
            for each, counterfactual in zip(explanations, found, strict=True):
                each["counterfactual"] = counterfactual
        return explanations

    @abstractmethod
    def explanation_text(self, explanation: Any, values: Floats) -> str:
        """One of this model's explanations in words, given its row's (width,) values."""

    def learn_values(self, values: Floats, labels: Any, shown: Any = None) -> list[Learned]:
        if not isinstance(labels, list | tuple | range) or len(labels) != len(values):
            raise DataError(f"labels must be a list with one for each of the {len(values)} rows")
        codes, outcome = coded(labels, self.outcome, self.state.names)
        codes = codes[:, 0].astype(np.int64) if outcome.classes else codes
        ids = Dataset(self.schema, outcome, values, codes).example_ids(np.arange(len(values)))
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

    def records(self, values: Floats) -> Array:
        """(rows, record_size) uint8, for `Teach`. They depend on the bundle alone."""
        records = np.zeros(len(values), self._record)
        for rows in _chunks(values):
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

    @property
    def names(self) -> ClassNames:
        return self.state.names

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
        parts = [space(self.observe(values[rows]).layers) for rows in _chunks(values)]
        return np.concatenate(parts, dtype=np.float32) / UNIT

    def snapshot(self) -> Bundle:
        """A bundle of the model as it now stands."""
        return saving.with_state(self.bundle, self.state, self._trained_digest)

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither an ONNX Runtime session nor a lock can be pickled.
        names = {"name": self.name, "version": self.version}
        return type(self), (self.snapshot(), self.threads), names

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @abstractmethod
    def observe(self, values: Floats) -> Observed:
        """What the bundle's own model makes of a few rows, whatever has happened to it since."""

    @abstractmethod
    def _trained_answers(self, values: Floats) -> Answers:
        """Without lessons, and with the classes' trained names."""

    @abstractmethod
    def _explain(
        self, values: Floats, target: Label | None, top: int, verdict: Verdict | None
    ) -> Sequence[Any]:
        """The kind's own keys. `verdict` is None while the model answers as trained."""

    @property
    def _trained_digest(self) -> str:
        return saving.trained_digest(self.bundle)

    def _verdict(self, state: State, values: Floats) -> Verdict:
        answers, layers, _ = self.observe(values)
        return taught(state, answers, state.memory.space(layers), self._keys(values), self._least)

    def _recalled(self, records: Array) -> Answers:
        """The trained answers for rows of which only these are left."""
        outcome = self.bundle.outcome
        outputs = trained_outputs(records, outcome.width)
        return Answers(
            outputs, outcome.classes, outcome.choose(outputs) if outcome.classes else None
        )

    def _keys(self, values: Floats) -> Array:
        return row_keys(values[:, self.schema.identity] if self.schema.encoded else values)


def _chunks(values: Floats) -> list[slice]:
    """At least one, so that no rows still get an answer of the right shape."""
    return list(chunks(max(1, len(values)), _CHUNK))
