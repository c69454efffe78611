"""The one interface that a forest and a boundary tree both meet.

What scikit-learn asks of a fitted estimator, so that its inspection tools take a model.
"""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.bundle import Bundle, Kind
from softwood.data.encoders import shared
from softwood.data.encoding import Encoder
from softwood.errors import SettingError, UnsupportedError, quoted
from softwood.explain.counterfactuals import counterfactuals
from softwood.explain.lessons import lessons_of, similar_rows
from softwood.explain.words import words_that_mattered
from softwood.labels import Label, TargetSchema, Task
from softwood.lessons.answering import Verdict, renamed
from softwood.lessons.index import UNIT
from softwood.lessons.learner import Learner, row_chunks
from softwood.schema import Row


class ScikitLearnMixin(ABC):
    """Only scikit-learn calls what imports scikit-learn, so the core does not depend on it."""

    @property
    @abstractmethod
    def classes(self) -> tuple[Label, ...]: ...

    @abstractmethod
    def predict(self, rows: Any) -> Array: ...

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


RECORD_FORMAT = 1
"""Raise this whenever parsing, hashing or the lesson space changes what `Model.records` gives."""

Explanation = dict[str, Any]
TOP = 3
"""How many paths, wavelets or nearest nodes an explanation gives unless asked otherwise."""


def _only_for(kind: Kind) -> Callable[..., Any]:
    def refuse(model: "Model", *arguments: Any, **named: Any) -> NoReturn:
        raise UnsupportedError(f"a {model.kind} model cannot do that; train with --model {kind}")

    return refuse


class Model(Learner, ScikitLearnMixin):
    """A trained model. `rows` is a list of rows, an array or a data frame."""

    attributions = attribute_values = wavelets = to_shap = _only_for("forest")
    neighbours = neighbour_values = unusualness = transform = _only_for("boundary")

    def __init__(self, bundle: Bundle, threads: int) -> None:
        if bundle.schema.files:
            shared(bundle.schema.files).load(threads)
        self.bundle = bundle
        self.schema = bundle.schema
        self.encoder = Encoder(bundle.schema)
        self.threads = threads
        self.name: str | None = None
        self.version: int | None = None

    @property
    def kind(self) -> Kind:
        return self.bundle.kind

    @property
    def target_schema(self) -> TargetSchema:
        return self.state.target_schema

    @property
    def task(self) -> Task:
        return self.target_schema.task

    @property
    def classes(self) -> tuple[Label, ...]:
        """In the order of the probabilities; empty for regression."""
        return self.target_schema.classes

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

    @property
    def record_key(self) -> str:
        """The cache key of `records`: two models with the same key make the same records."""
        return f"{self.bundle.checksum}-{RECORD_FORMAT}"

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
        return self.explain_values(self.schema.parse_and_warn(rows), target, top, change, rows)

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
        parts = [self._verdict(state, values[rows]).answers for rows in row_chunks(values)]
        return Answers.joined(parts)

    def staged(self, values: Floats) -> Callable[[], Answers]:
        """`answer` in two steps, the second of which needs the GIL as little as the kind allows."""
        return partial(self.answer, values)

    def explain_values(
        self,
        values: Floats,
        target: Label | None,
        top: int,
        change: Sequence[str] = (),
        rows: Any = None,
    ) -> list[Explanation]:
        """Explanations for parsed rows: dictionaries of plain Python values, fit for JSON.

        With the `rows` as they were sent, those of text also give the words that mattered.
        """
        model = copy.copy(self)  # which stays at one revision
        state, explanations = model.state, []
        for some in (values[chunk] for chunk in row_chunks(values)):
            verdict = None if state.as_trained else model._verdict(state, some)
            for row, each in enumerate(model._explain(some, target, top, verdict)):
                lessons = lessons_of(state, verdict.ballots if verdict else None, row)
                explanations.append({**each, "lessons": lessons})
        more: dict[str, Sequence[Any]] = {}
        if state.memory.rows is not None:
            more["similar"] = [similar_rows(state, at, top) for at in model.place(values) * UNIT]
        asked = model.answer, self.schema, state.target_schema
        if rows is not None and (words := words_that_mattered(*asked, rows, values, target)):
            more["words"] = words
        if change:
            more["counterfactual"] = counterfactuals(*asked, values, change, target)
        for key, found in more.items():
            for each, value in zip(explanations, found, strict=True):
                each[key] = value
        return explanations

    @abstractmethod
    def explanation_text(self, explanation: Any, values: Floats) -> str:
        """One of this model's explanations in words, given its row's (width,) values."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither an ONNX Runtime session nor a lock can be pickled.
        names = {"name": self.name, "version": self.version}
        return type(self), (self.snapshot(), self.threads), names

    @abstractmethod
    def _trained_answers(self, values: Floats) -> Answers:
        """Without lessons, and with the classes' trained names."""

    @abstractmethod
    def _explain(
        self, values: Floats, target: Label | None, top: int, verdict: Verdict | None
    ) -> Sequence[Any]:
        """The kind's own keys. `verdict` is None while the model answers as trained."""
