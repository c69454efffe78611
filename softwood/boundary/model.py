"""A trained boundary tree or forest."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.boundary.calibration import probabilities, unusualness
from softwood.boundary.embedding import Embedder
from softwood.boundary.explanations import (
    Answer,
    BoundaryExplanation,
    ListedNode,
    Narrator,
    Neighbour,
)
from softwood.boundary.lessons import Lessons, Outcomes, coded
from softwood.boundary.neighbours import nearest_nodes
from softwood.boundary.state import State
from softwood.boundary.storage import Details, read_state, with_state
from softwood.boundary.text import in_words
from softwood.boundary.trees import NONE
from softwood.boundary.walk import find, vote
from softwood.bundle import GRAPH, Bundle
from softwood.dataset import Dataset
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.labels import Label, Outcome
from softwood.model import Model
from softwood.runtime.graph import Graph
from softwood.schema import Row


class Learned(TypedDict):
    id: str
    predicted: Answer | None
    inserted: bool


class BoundaryModel(Model):
    """`learn` changes the model in place; `after` and `without` leave it alone and give another.

    Any number of threads may read while one learns: each call sees one whole revision.
    """

    def __init__(self, bundle: Bundle, threads: int) -> None:
        super().__init__(bundle, threads)
        self.details = Details.model_validate(bundle.details)
        graph = Graph(bundle.graphs[GRAPH], threads) if self.details.embedding == "graph" else None
        self.embed = Embedder(self.encoder, graph, self.details.metric)
        self.state = self._trained = read_state(bundle, self.details, self.embed)
        self.example_ids = frozenset(self.state.ids + self.state.memory_ids)
        """The ids of all that the bundle holds of its training rows."""
        self._learned_rows: dict[int, Floats] = {}

    @property
    def outcome(self) -> Outcome:
        return self.state.outcome

    @property
    def nodes(self) -> int:
        return self.state.trees.size

    @property
    def digest(self) -> str:
        return self.state.digest

    def answer(self, values: Floats) -> Answers:
        return self._answers(self.state, self.embed(values))

    def transform(self, rows: Any) -> Floats:
        """The rows' embeddings, (rows, dimensions)."""
        return self.embed(self.schema.parse(rows))

    def unusualness(self, rows: Any) -> Floats:
        """(rows,) from 0 to 100: the share of validation rows that were nearer to an example."""
        return np.asarray(self.answer(self.schema.parse(rows)).unusual)

    def explain_values(
        self, values: Floats, target: Label | None, top: int
    ) -> list[BoundaryExplanation]:
        state, queries = self.state, self.embed(values)
        asked = None if target is None else state.outcome.index(target)
        answers, narrator = self._answers(state, queries), self._narrator(state)
        explanations = []
        for row, prediction in enumerate(answers.listed()):
            chosen = None if answers.chosen is None else int(answers.chosen[row])
            nearest, rivals, paths = narrator.walks(queries, row, chosen, asked, top)
            explanations.append(
                BoundaryExplanation(
                    prediction=prediction,
                    probability=None if chosen is None else float(answers.outputs[row, chosen]),
                    unusual=float(np.asarray(answers.unusual)[row]),
                    nearest=nearest,
                    rivals=rivals,
                    paths=paths,
                )
            )
        return explanations

    def explanation_text(self, explanation: Any, values: Floats) -> str:
        return in_words(explanation, self.schema, values)

    def neighbours(self, rows: Any, k: int = 5, breadth: int = 1000) -> list[list[Neighbour]]:
        """For each row, the `k` nearest stored examples that a search finds, nearest first.

        The search keeps `breadth` nodes of each tree in view: more is slower and misses fewer, and
        it is exact when that is all of them.
        """
        for name, count in {"k": k, "breadth": breadth}.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise SettingError(f"{name} must be a whole number from 1 up, not {quoted(count)}")
        state = self.state
        found = nearest_nodes(state.trees, self.transform(rows), k, breadth, self.threads)
        narrator = self._narrator(state)
        return [
            [narrator.neighbour(*pair) for pair in zip(*pairs, strict=True) if pair[0] != NONE]
            for pairs in zip(*(part.tolist() for part in found), strict=True)
        ]

    def list_nodes(self, start: int = 0, stop: int | None = None) -> list[ListedNode]:
        """Nodes by number, each after its parent. Only a guarded node has a `radius`."""
        return self.describe_nodes(range(self.nodes)[start:stop])

    def describe_nodes(self, numbers: Sequence[int], rows: bool = True) -> list[ListedNode]:
        bare = Narrator(self.state, self.details, lambda _: None)
        return (self._narrator(self.state) if rows else bare).listed(numbers)

    def tree_nodes(self, tree: int) -> Ints:
        """The numbers of one tree's nodes, each after its parent."""
        return np.flatnonzero(self.state.owners == tree)

    def sample_rows(self, count: int) -> list[Row]:
        values = self.state.values
        if values is None or not len(values):
            return super().sample_rows(count)
        return self.schema.rows(values[:count].astype(np.float64))

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "trees": len(self.state.trees.roots),
            "guarded": bool(self.state.memory_ids),
            "tolerance": None if self.classes else list(self.details.tolerance),
        }

    def learn(self, rows: Any, labels: Sequence[Any] | Array) -> list[Learned]:
        """Take these examples in as one batch, after which each row predicts its label."""
        if hasattr(labels, "__array__"):
            labels = np.asarray(labels).tolist()
        return self.learn_values(self.schema.parse(rows), labels)

    def learn_values(self, values: Floats, labels: Any) -> list[Learned]:
        if not isinstance(labels, list | tuple | range) or len(labels) != len(values):
            raise DataError(f"labels must be a list with one for each of the {len(values)} rows")
        state = self.state
        codes, outcome = coded(labels, state.outcome)
        if outcome.classes:
            codes = codes[:, 0].astype(np.int64)
        ids = Dataset(self.schema, outcome, values, codes).example_ids(np.arange(len(values)))
        lessons = Lessons(ids, np.zeros(len(ids), np.int64), self.embed(values), labels)
        grown, outcomes = state.after(lessons, self.example_ids)
        if state.values is not None:
            positions = {each: at for at, each in enumerate(ids)}
            for example in range(state.trees.examples, grown.trees.examples):
                self._learned_rows[example] = values[positions[grown.ids[example]]].copy()
        self.state = grown
        results = zip(ids, outcomes.predicted, outcomes.inserted.tolist(), strict=True)
        return [Learned(id=each, predicted=said, inserted=new) for each, said, new in results]

    def save(self, folder: str | os.PathLike[str]) -> Path:
        return self.snapshot().save(folder)

    def snapshot(self) -> Bundle:
        """A bundle of the trees as they now stand."""
        state = self.state
        if state.values is not None:
            taught = range(len(state.values), state.trees.examples)
            if not all(example in self._learned_rows for example in taught):
                raise UnsupportedError("the rows taught to a served model are in its store")
            rows = [self._learned_rows[example][None] for example in taught]
            state = replace(state, values=np.concatenate([state.values, *rows]))
        return with_state(self.bundle, state, self.bundle.arrays["usual"])

    def after(self, lessons: Lessons) -> tuple[Self, Outcomes]:
        """The model once taught these, in time that grows with them and not with the trees.

        Many batches in one call give the same trees as the same batches one by one.
        """
        state, outcomes = self.state.after(lessons, self.example_ids)
        return self._at(state, self._learned_rows), outcomes

    def without(self, ids: Collection[str]) -> Self:
        """The bundle's trees without these of its examples, and with nothing taught."""
        gone = self.example_ids.intersection(ids)
        return self._at(self._trained.without(gone) if gone else self._trained, {})

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither an ONNX Runtime session nor a lock can be pickled, and estimators hold a model.
        return type(self), (self.snapshot(), self.threads)

    def _at(self, state: State, learned_rows: dict[int, Floats]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), state=state, _learned_rows=dict(learned_rows))
        return other

    def _answers(self, state: State, queries: Floats) -> Answers:
        trees, classes = state.trees, state.outcome.classes
        if not trees.size and len(queries):
            raise UnsupportedError("all of this model's examples were deleted; teach it some")
        found = find(trees, queries, len(classes), self.threads)
        labels = vote(trees, found.nodes, found.distances, len(classes))
        unusual = unusualness(found.distances.min(axis=1), self.bundle.arrays["usual"])
        if not classes:
            return Answers(labels.astype(np.float32), unusual=unusual)
        chosen = labels[:, 0].astype(np.int64)
        outputs = probabilities(found.gaps, chosen, self.details.temperature)
        return Answers(outputs, classes, chosen, unusual)

    def _narrator(self, state: State) -> Narrator:
        def row_of(example: int) -> Row | None:
            values = self._learned_rows.get(example)
            if state.values is not None and example < len(state.values):
                values = state.values[example]
            return None if values is None else self.schema.rows(values[None].astype(np.float64))[0]

        return Narrator(state, self.details, row_of)
