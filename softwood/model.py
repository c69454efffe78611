"""A trained model of either kind: it predicts, explains and takes lessons."""

import copy
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, NotRequired, Self, TypedDict

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Kind
from softwood.data.dataset import Dataset
from softwood.display import Section, as_html, as_text, number, plain
from softwood.engine import Engine
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.explain.examples import Privacy
from softwood.labels import Label, TargetSchema, Task
from softwood.lessons import review
from softwood.lessons.state import Teach
from softwood.recipe import round_of
from softwood.schema import Row

TOP = 3
"""How many paths, wavelets or nearest nodes an explanation gives unless asked otherwise."""
BREADTH = 1000
_LISTED_COLUMNS = 12


class Explanation(dict[str, Any]):
    """The keys of the `explain` route. `print` gives it in words, and a notebook as tables.

    A copy or a pickle of it is a plain dictionary.
    """

    def __init__(
        self, keys: dict[str, Any], in_words: Callable[[Floats, Any], list[Section]], row: Floats
    ) -> None:
        super().__init__(keys)
        self._sections = partial(in_words, row, keys)

    def __str__(self) -> str:
        return as_text(self._sections())

    def __repr__(self) -> str:
        title = self._sections()[0].title.rstrip(".")
        return f"<Explanation. {' '.join([f'{title}.', *self.get('reasons', ())[:1]])}>"

    def _repr_html_(self) -> str:
        return as_html(self._sections())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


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


class Model(Engine):
    """A trained model. `rows` is a list of rows, an array or a data frame.

    `learn` changes the model in place, while `apply` gives a new one. Any number of threads may
    read while one learns: each call sees one whole revision.
    """

    attributions = attribute_values = wavelets = to_shap = _only_for("forest")
    transform = _only_for("boundary")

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

    @abstractmethod
    def in_words(self, values: Floats, explanation: Any) -> list[Section]:
        """One of this model's explanations in words, given its row's (width,) values."""

    def __repr__(self) -> str:
        return f"<{_sections(self.describe(), None)[0].title}>"

    def _repr_html_(self) -> str:
        return as_html(_sections(self.describe(), self.importance()["importance"]))

    def __reduce__(self) -> tuple[Any, ...]:
        from softwood import loads  # which imports this module

        names = {"name": self.name, "version": self.version}
        return loads, (self.snapshot().to_bytes(), self.threads), names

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


def _sections(described: Mapping[str, Any], importance: Any) -> list[Section]:
    """From a model's description. The first section's title says most of it in one line."""
    kind = "Soft forest" if described["kind"] == "forest" else "Boundary model"
    if described["name"]:
        kind += f" {plain(described['name'])}, version {described['version']},"
    columns, classes = described["columns"], described["classes"]
    facts = [f"{len(classes):,} classes" if classes is not None else "regression"]
    facts += [
        f"{len(columns):,} columns" if columns else "pictures",
        f"{described['nodes']:,} nodes",
    ]
    title = f"{kind} for {plain(', '.join(described['targets']))}: {', '.join(facts)}"
    scores = [[name.replace("_", " "), number(each)] for name, each in described["scores"].items()]
    sections = [Section(title), Section("On validation rows:", scores, (1,))]
    if isinstance(importance, dict):
        listed = [[plain(name), number(each)] for name, each in importance.items()]
        sections.append(Section("The most important columns:", listed[:_LISTED_COLUMNS], (1,)))
    return [each for each in sections if each.rows or each is sections[0]]
