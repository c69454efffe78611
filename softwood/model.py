"""The one interface that a forest and a boundary tree both meet."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.errors import SettingError, UnsupportedError, quoted
from softwood.forest.wavelets import Wavelets
from softwood.inputs.cells import cell_of
from softwood.inputs.encoding import Encoder
from softwood.labels import Label, Outcome, Task
from softwood.manifest import Kind
from softwood.schema import Row

Explanation = Mapping[str, Any]
TOP = 3
"""How many paths, wavelets or nearest nodes an explanation gives unless asked otherwise."""
_NO_EXAMPLES = "a forest stores no examples; train with --model boundary for that"


class Model(ABC):
    """A trained model. `rows` is a list of rows, an array or a data frame."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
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
    def outcome(self) -> Outcome:
        return self.bundle.outcome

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
    @abstractmethod
    def digest(self) -> str:
        """A hash of the trees as they now stand."""

    def predict(self, rows: Any) -> Array:
        """(rows,) labels or numbers, or (rows, targets) where there are several targets."""
        return self.answer(self.schema.parse(rows)).predictions()

    def predict_proba(self, rows: Any) -> Floats:
        """(rows, classes) probabilities."""
        if not self.classes:
            raise UnsupportedError("a regression model has no probabilities")
        return self.answer(self.schema.parse(rows)).outputs

    def explain(self, rows: Any, target: Label | None = None, top: int = TOP) -> list[Explanation]:
        """One explanation for each row, as the `explain` route gives it."""
        if top < 0:
            raise SettingError(f"top must be 0 or more, not {quoted(top)}")
        return list(self.explain_values(self.schema.parse(rows), target, top))

    def attributions(self, rows: Any, target: Label | None = None) -> Floats:
        """Forests: each column's share of the output, (rows, columns) or (rows, H, W)."""
        return self.attribute_values(self.schema.parse(rows), target)

    def wavelets(self, rows: Any, kind: Literal["averaged", "pointwise"] = "averaged") -> Wavelets:
        """Forests: the rows' raw outputs as sums over all nodes."""
        raise UnsupportedError("a boundary model has no wavelets; its examples explain it")

    def to_shap(self, rows: Any, target: Label | None = None) -> Any:
        """Forests: the attributions as a `shap.Explanation`, for shap's plots."""
        raise UnsupportedError("a boundary model has no attributions; its examples explain it")

    def learn(self, rows: Any, labels: Sequence[Any] | Array) -> Any:
        """Boundary models: take these corrections in at once."""
        raise UnsupportedError("a forest cannot be taught; train with --model boundary for that")

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the model, with anything learned, as the next version in `folder`."""
        return self.bundle.save(folder)

    def neighbours(self, rows: Any, k: int = 5, breadth: int = 1000) -> Any:
        """Boundary models: the stored examples nearest to each row."""
        raise UnsupportedError(_NO_EXAMPLES)

    def unusualness(self, rows: Any) -> Floats:
        """Boundary models: how far each row is from the examples, from 0 to 100."""
        raise UnsupportedError(_NO_EXAMPLES)

    def transform(self, rows: Any) -> Floats:
        """Boundary models: the rows' embeddings."""
        raise UnsupportedError("a forest has no embedding; train with --model boundary for that")

    @abstractmethod
    def answer(self, values: Floats) -> Answers:
        """The answers for parsed rows, of which there may be none."""

    @abstractmethod
    def explain_values(self, values: Floats, target: Label | None, top: int) -> Sequence[Any]:
        """Explanations for parsed rows: dictionaries of plain Python values, fit for JSON."""

    @abstractmethod
    def explanation_text(self, explanation: Any, values: Floats) -> str:
        """One of this model's explanations in words, given its row's (width,) values."""

    def attribute_values(self, values: Floats, target: Label | None) -> Floats:
        raise UnsupportedError("a boundary model has no attributions; its examples explain it")

    def importance(self) -> dict[str, Any]:
        """What `softwood inspect` adds to the description: `importance`, and what goes with it."""
        return {"importance": None}

    def sample_rows(self, count: int) -> list[Row]:
        """Rows to try the model on. None is a training row, unless the bundle stores examples."""
        return self.schema.rows(self.schema.typical()[None])[:count]

    def describe(self) -> dict[str, Any]:
        """The description that the service and `softwood inspect` give."""
        image = self.schema.image
        return {
            "name": self.name,
            "version": self.version,
            "kind": self.kind,
            "task": self.task,
            "columns": self._described_columns(),
            "image": image and image.model_dump(exclude={"centre", "scale"}),
            "targets": list(self.outcome.targets),
            "classes": list(self.classes) or None,
            "positive": self.classes[self.outcome.positive_index] if self._binary else None,
            "threshold": self.outcome.threshold,
            "nodes": self.nodes,
            "revision": 0,
            "digest": self.digest,
            "scores": dict(self.bundle.scores),
            "settings": dict(self.bundle.settings),
        }

    @property
    def _binary(self) -> bool:
        return len(self.classes) == 2

    def _described_columns(self) -> list[dict[str, Any]]:
        described = []
        for column in self.schema.columns:
            facts: dict[str, Any] = {"typical": cell_of(column.typical, column)}
            if column.type == "category":
                facts["categories"] = list(column.categories)
            elif column.low is not None and column.high is not None:
                facts |= {"low": cell_of(column.low, column), "high": cell_of(column.high, column)}
            described.append({"name": column.name, "type": column.type, **facts})
        return described
