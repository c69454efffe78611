"""A trained model of either kind: it predicts, explains and takes lessons."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, NotRequired, Self, TypedDict

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle, Kind
from softwood.confidence import Promise
from softwood.data.dataset import Dataset
from softwood.data.encoders import shared
from softwood.data.encoding import Encoder
from softwood.display import Section, as_html
from softwood.errors import DataError, RowWarning, SettingError, UnsupportedError, quoted
from softwood.explain.counterfactuals import counterfactuals
from softwood.explain.examples import Privacy, lessons_of, pinned_lesson, similar_rows
from softwood.explain.explanation import Explanation, model_sections
from softwood.explain.words import words_that_mattered
from softwood.labels import ClassNames, Label, TargetSchema, Task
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
from softwood.recipe import round_of
from softwood.runtime import chunks
from softwood.schema import Row

TOP = 3
"""How many paths, wavelets or nearest nodes an explanation gives unless asked otherwise."""
BREADTH = 1000
_CHUNK = 256  # rows whose layers are held at once


class Observed(NamedTuple):
    """The trained model's answers for some rows, and its inner layers."""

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

    refuse.__doc__ = f"Only a {kind} model has this."
    return refuse


class Model(ABC):
    """A trained model. `rows` is a list of rows, an array or a data frame.

    `learn` changes the model in place, while `apply` gives a new one. Any number of threads may
    read while one learns: each call sees one whole revision.
    """

    attributions = attribute_values = wavelets = to_shap = _only_for("forest")
    transform = _only_for("boundary")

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
    def kind(self) -> Kind:
        """Either "forest" or "boundary"."""
        return self.bundle.kind

    @property
    def target_schema(self) -> TargetSchema:
        return self.state.target_schema

    @property
    def task(self) -> Task:
        """Either "classification" or "regression"."""
        return self.target_schema.task

    @property
    def classes(self) -> tuple[Label, ...]:
        """In the order of the probabilities; empty for regression."""
        return self.target_schema.classes

    @property
    def columns(self) -> list[str]:
        """The columns' names, in the order that an array row gives them."""
        return list(self.schema.names)

    @property
    @abstractmethod
    def nodes(self) -> int:
        """The number of nodes in all trees."""

    @property
    def digest(self) -> str:
        """A hash of the model as it now stands."""
        return self.state.digest(self._trained_digest)

    @property
    def teachable(self) -> bool:
        """False for a monotone forest, whose guarantee a lesson could break."""
        return not self.bundle.settings.get("monotone")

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

    def confident(self, rows: Any) -> Array:
        """(rows,) true or false. Of the true ones, at least the model's precision are right."""
        if self.promise is None:
            raise UnsupportedError(
                "this model has no precision; see softwood threshold --precision"
            )
        return np.asarray(self.answer(self.schema.parse_and_warn(rows)).confident)

    def unusualness(self, rows: Any) -> Floats:
        """(rows,) from 0 to 100: the share of ordinary rows that lie nearer to an example."""
        return self.unusual_values(self.schema.parse(rows))

    def explain(
        self,
        rows: Any,
        target: Label | None = None,
        top: int = TOP,
        change: Sequence[str] = (),
        goal: float | None = None,
    ) -> list[Explanation]:
        """One explanation for each row, with the keys that the `explain` route gives.

        `target` is the class or regression target to explain. `top` is how many paths, wavelets or
        similar rows to give. `change` names the columns that a counterfactual may change, each as
        "COL", "COL:+", "COL:-" or "COL:LOW..HIGH". For regression, `goal` is the value to reach.
        """
        if top < 0:
            raise SettingError(f"top must be 0 or more, not {quoted(top)}")
        values = self.schema.parse_and_warn(rows)
        found = zip(
            self.explain_values(values, target, top, change, goal, rows), values, strict=True
        )
        return [Explanation(keys, self.in_words, row) for keys, row in found]

    def neighbours(self, rows: Any, k: int = 5, breadth: int = BREADTH) -> list[list[Any]]:
        """For each row, the `k` nearest stored examples: their `label`, `distance` and `example`.

        A forest gives comparable training rows, with their most important columns first. A boundary
        model searches its trees with `breadth` nodes of each in view: more is slower and misses
        fewer, and it is exact when that is all of them.
        """
        for name, count in {"k": k, "breadth": breadth}.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise SettingError(f"{name} must be a whole number from 1 up, not {quoted(count)}")
        return self.neighbour_values(self.schema.parse(rows), k, breadth)

    def learn(self, rows: Any, labels: Any) -> list[Learned]:
        """Teach these rows as one batch. Each then predicts its label, and moves the rows near it.

        Each result has the lesson's `id`, what was `predicted` before the batch, whether it was
        `inserted` as a node, and any `warnings`. A new label becomes a new class.
        """
        values = self.schema.parse(rows)
        labels = np.asarray(labels).tolist() if hasattr(labels, "__array__") else labels
        if not isinstance(labels, list | tuple | range) or len(labels) != len(values):
            raise DataError(f"labels must be a list with one for each of the {len(values)} rows")
        codes, target_schema = self.state.coded(labels)
        codes = codes[:, 0].astype(np.int64) if target_schema.classes else codes
        ids = Dataset(self.schema, target_schema, values, codes).example_ids(np.arange(len(values)))
        stored = None
        if self.bundle.settings.get("examples", True):
            # Values cannot give back text, photos or unseen categories.
            lossy = self.schema.encoded or (values[:, self.schema.category_slots] < 0).any()
            stored = self.schema.shown(rows) if lossy else self.schema.rows(values)
        batch = np.full(len(ids), len(self.state))
        lessons = Teach(ids, batch, self.records(values), labels, stored)
        predicted, warnings = self.predicted(lessons.records), self.lesson_warnings(lessons, values)
        self.__dict__ = vars(self.apply(lessons))  # one assignment, so that readers see all or none
        results = [
            Learned(id=each, predicted=answer, inserted=new)
            for each, answer, new in zip(ids, predicted, self.inserted(ids), strict=True)
        ]
        for warning in warnings:
            results[warning["row"]].setdefault("warnings", []).append(warning["message"])
        return results

    def support(self, ids: Sequence[str]) -> Floats:
        """From 0 to 1: how far the model and its neighbours agree with each of these lessons.

        A lesson under 0.1 is suspect. An id that is no lesson's gets NaN.
        """
        return review.supports(self.state, ids)

    def suspects(self) -> list[str]:
        """The ids of the suspect lessons, least supported first."""
        return review.suspects(self.state)

    def save(self, folder: str | os.PathLike[str], *, staged: bool = False) -> Path:
        """Write the model, with anything learned, as the next version in `folder`."""
        return self.snapshot().save(folder, staged=staged)

    def describe(self) -> dict[str, Any]:
        """The description that the service and `softwood inspect` give."""
        target_schema = self.target_schema
        return {
            "name": self.name,
            "version": self.version,
            "kind": self.kind,
            "task": self.task,
            **self.schema.describe(),
            "targets": list(target_schema.targets),
            "classes": list(target_schema.classes) if self.task == "classification" else None,
            "positive": target_schema.classes[target_schema.positive_index]
            if len(target_schema.classes) == 2
            else None,
            "threshold": target_schema.threshold,
            "precision": self.promise and self.promise.precision,
            "nodes": self.nodes,
            "revision": 0,
            "digest": self.digest if self._privacy.public is None else self._public_digest,
            "teachable": self.teachable,
            "public_examples": bool(self._public_privacy.public),
            "renamed": {old: self.shown_label(old) for old in self.names.renamed},
            "retired": [self.shown_label(each) for each in sorted(self.names.retired)],
            "absorbed": len(self.state.pins or ()),
            "retraining": round_of(self.bundle.details, self.version),
            "scores": dict(self.bundle.scores),
            "settings": dict(self.bundle.settings),
        }

    def importance(self) -> dict[str, Any]:
        """What `softwood inspect` adds to the description: `importance`, and what goes with it."""
        return {"importance": None}

    def sample_rows(self, count: int) -> list[Row]:
        """Rows to try the model on: those that the bundle stores, or else the typical row."""
        memory = self.state.memory
        stored = zip(memory.ids, memory.rows or (), strict=False)
        rows = list(islice((row for id, row in stored if self._privacy.shows(id)), count))
        return rows or self.schema.rows(self.schema.typical()[None])[:count]

    def view(self, *, public: bool) -> Self:
        """The same model, showing all its stored rows or only the `public` ones.

        This holds for its explanations, neighbours, nodes, samples and description.
        """
        view = copy.copy(self)
        view._privacy = self._public_privacy if public else Privacy()
        return view

    # What scikit-learn's inspection tools ask of a fitted estimator. Only scikit-learn calls the
    # methods that import it, so the core does not depend on it.

    @property
    def classes_(self) -> Array:
        if not self.classes:
            raise AttributeError("a regression model has no classes_")
        return np.array(self.classes)

    def fit(self, X: Any, y: Any) -> NoReturn:
        """scikit-learn takes nothing for an estimator that lacks this."""
        raise UnsupportedError(
            "a loaded model cannot be fitted: use an estimator of softwood_training, or learn()"
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        metrics = import_module("sklearn.metrics")
        measure = metrics.accuracy_score if self.classes else metrics.r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        utils = import_module("sklearn.utils")
        return utils.Tags(
            estimator_type="classifier" if self.classes else "regressor",
            target_tags=utils.TargetTags(required=True),
            input_tags=utils.InputTags(allow_nan=True, string=True),
            classifier_tags=utils.ClassifierTags() if self.classes else None,
            regressor_tags=None if self.classes else utils.RegressorTags(),
        )

    # The rest takes parsed rows, and is for the service and the commands.

    def answer(self, values: Floats) -> Answers:
        """The answers for parsed rows, of which there may be none."""
        if self.promise is None:
            return self._answer(self.state, values)
        model = copy.copy(self)  # which stays at one revision
        answers = model._answer(model.state, values)
        answers.confident = self.promise.confident(model, answers) | model.was_taught(values)
        return answers

    def unusual_values(self, values: Floats) -> Floats:
        state = self.state
        if not state.memory.ids:
            raise UnsupportedError("this forest keeps no training rows to find a row unusual among")
        chunked = (values[rows] for rows in _row_chunks(values))
        vectors = [self._positions(some, self.observe(some).layers) for some in chunked]
        return review.unusualness(state, np.concatenate(vectors))

    def staged(self, values: Floats) -> Callable[[], Answers]:
        """`answer` in two steps, the second of which needs the GIL as little as the kind allows."""
        return partial(self.answer, values)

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

    @abstractmethod
    def in_words(self, values: Floats, explanation: Any) -> list[Section]:
        """One of this model's explanations in words, given its row's (width,) values."""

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
        corrected = taught(state, trained, fields["vector"], keys, self._lowest, obey)
        if not obey:
            return self._with_unusual(state, corrected, fields["vector"]).answers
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

    def place(self, values: Floats) -> Floats:
        """(rows, dimensions) float32 of length 1: where the rows lie in the lesson space."""
        space = self.state.memory.space
        parts = [space(self.observe(values[rows]).layers) for rows in _row_chunks(values)]
        return np.concatenate(parts, dtype=np.float32) / UNIT

    def snapshot(self) -> Bundle:
        """A bundle of the model as it now stands."""
        return self.state.recorded_in(self.bundle, self._trained_digest)

    def __repr__(self) -> str:
        return f"<{model_sections(self.describe(), None)[0].title}>"

    def _repr_html_(self) -> str:
        return as_html(model_sections(self.describe(), self.importance()["importance"]))

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @abstractmethod
    def observe(self, values: Floats) -> Observed:
        """Run the bundle's own model on a few rows, ignoring all that it was taught since."""

    def __reduce__(self) -> tuple[Any, ...]:
        from softwood import loads  # which imports this module

        names = {"name": self.name, "version": self.version}
        return loads, (self.snapshot().to_bytes(), self.threads), names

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
        answers, layers, _ = self.observe(values)
        vectors, keys = self._positions(values, layers), self._lookup_keys(state, values)
        corrected = taught(state, answers, vectors, keys, self._lowest)
        return self._with_unusual(state, corrected, vectors)

    def _with_unusual(self, state: State, corrected: Corrected, vectors: Ints) -> Corrected:
        if self.promise and state.memory.ids:
            corrected.answers.unusual = review.unusualness(state, vectors, corrected.votes)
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
