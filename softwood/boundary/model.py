"""A trained boundary tree or forest, and the two ways in which it can take lessons."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.boundary import format1
from softwood.boundary.growth import Examples
from softwood.boundary.storage import Details, Embedder, read_examples, with_examples
from softwood.boundary.walk import find, probabilities, unusualness, vote
from softwood.bundle import GRAPH, Bundle
from softwood.display import Section
from softwood.engine import Observed
from softwood.errors import UnsupportedError
from softwood.explain.boundary import BoundaryExplanation, ListedNode, Neighbour, Nodes, explain
from softwood.explain.text import boundary_in_words
from softwood.labels import Label
from softwood.lessons import review
from softwood.lessons.answering import Corrected, renamed
from softwood.lessons.memory import Memory
from softwood.lessons.state import Event, State, Teach
from softwood.model import Model
from softwood.runtime import Graph
from softwood.schema import Row


class BoundaryModel(Model):
    """The trees stay as they were trained, and lessons vote, as on a forest.

    A bundle that asks for the published rule of teaching opens as an `InsertingModel`.
    """

    def __new__(cls, bundle: Bundle, threads: int) -> "BoundaryModel":
        inserts = _details(bundle).teaching == "insert"
        return object.__new__(InsertingModel if inserts else BoundaryModel)

    def __init__(self, bundle: Bundle, threads: int) -> None:
        super().__init__(bundle, threads)
        self.details = _details(bundle)
        graph = Graph(bundle.graphs[GRAPH], threads) if self.details.embedding == "graph" else None
        self.embed = Embedder(self.encoder, graph, self.details.metric)
        self.examples = self._bundled = stored = read_examples(bundle, self.details, self.embed)
        memory = Memory.read(bundle)
        self._open_lessons(
            memory or format1.memory(bundle, stored), stored.ids, self.embed.dimensions
        )
        if memory is None and (saved := format1.overreaching(bundle, stored)):
            self.examples = self._bundled = stored.without({stored.ids[at] for at in saved})
            if lessons := format1.as_lessons(self, stored, saved):
                self.state = lessons.applied_to(self.state)
        self._kept = self.examples  # the bundle's, less those that are deleted

    @property
    def nodes(self) -> int:
        return len(self._nodes)

    def transform(self, rows: Any) -> Floats:
        """The rows' embeddings, (rows, dimensions)."""
        return self.embed(self.schema.parse(rows))

    def unusual_values(self, values: Floats) -> Floats:
        return np.asarray(self.answer(values).unusual)

    def neighbour_values(self, values: Floats, k: int, breadth: int) -> list[list[Neighbour]]:
        k, breadth = (min(each, max(1, self.nodes)) for each in (k, breadth))
        return self._nodes.nearest(self.embed(values), k, breadth, self.threads)

    def list_nodes(self, start: int = 0, stop: int | None = None) -> list[ListedNode]:
        """Nodes by number, each after its parent."""
        return self.describe_nodes(range(self.nodes)[start:stop])

    def describe_nodes(self, numbers: Sequence[int], rows: bool = True) -> list[ListedNode]:
        return replace(self._nodes, with_rows=rows).listed(numbers)

    def tree_nodes(self, tree: int) -> Ints:
        """The numbers of one tree's nodes, each after its parent."""
        return self._nodes.of_tree(tree)

    def sample_rows(self, count: int) -> list[Row]:
        kept = self._kept
        shown = (at for at in range(kept.trees.examples) if self._privacy.shows(kept.ids[at]))
        rows = map(self._nodes.row, (kept.rows[at] for at in islice(shown, count)))
        return [row for row in rows if row is not None] or super().sample_rows(count)

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "trees": len(self.examples.trees.roots),
            "guarded": self.details.teaching == "vote",
            "tolerance": list(self.details.tolerance) if self.task == "regression" else None,
        }

    def in_words(self, values: Floats, explanation: Any) -> list[Section]:
        return boundary_in_words(explanation, self.schema, values)

    def answer(self, values: Floats) -> Answers:
        return Model.answer(copy.copy(self), values)  # the copy stays at one revision

    def apply(self, event: Event) -> Self:
        other = super().apply(event)
        if other.state.deleted != self.state.deleted:
            other._kept = self._bundled.without(other.state.deleted)
        other.examples = other._kept
        return other

    def snapshot(self) -> Bundle:
        if self.state.as_trained and not self.state.deleted:
            return self.bundle
        details = {**self.bundle.details, "teaching": self.details.teaching}
        return self._with_state(with_examples(replace(self.bundle, details=details), self.examples))

    def observe(self, values: Floats) -> Observed:
        queries, layers = self.embed.with_layers(values)
        return Observed(self._walk(self._bundled, queries), layers, queries)

    def _trained_answers(self, values: Floats) -> Answers:
        return self._tree_answers(self.embed(values))

    def _recalled(self, records: Array) -> Answers:
        return self._tree_answers(np.array(records["embedding"], order="C"))

    def _explain(
        self, values: Floats, target: Label | None, top: int, corrected: Corrected | None
    ) -> list[BoundaryExplanation]:
        queries = self.embed(values)
        corrected = corrected or renamed(self.state, self._tree_answers(queries))
        return explain(self._nodes, queries, corrected, target, top)

    @property
    def _trained_digest(self) -> str:
        return self.examples.digest

    @property
    def _nodes(self) -> Nodes:
        model = copy.copy(self)
        return Nodes(model.examples, model.state, model.details, model.schema, model._privacy)

    def _tree_answers(self, queries: Floats) -> Answers:
        """The answers of the trees as they now stand."""
        if len(queries) and self._is_empty():
            if self.state.deleted:
                raise UnsupportedError("all of this model's examples were deleted; teach it some")
            raise UnsupportedError("this model has not been taught anything yet; teach it examples")
        return self._walk(self.examples, queries)

    def _walk(self, examples: Examples, queries: Floats) -> Answers:
        trees, target_schema, rows = examples.trees, examples.target_schema, len(queries)
        classes = target_schema.classes
        if not trees.size:
            unusual: Floats = np.full(rows, 100, np.float32)
            if target_schema.task == "regression":
                return Answers(np.zeros((rows, target_schema.width)), unusual=unusual)
            return Answers(
                np.zeros((rows, len(classes))), classes, np.zeros(rows, np.int64), unusual
            )
        found = find(trees, queries, len(classes), self.threads)
        labels = vote(trees, found.nodes, found.distances, len(classes))
        unusual = unusualness(found.distances.min(axis=1), self.bundle.arrays["usual"])
        if not classes:
            return Answers(labels, unusual=unusual)
        chosen = labels[:, 0].astype(np.int64)
        outputs = probabilities(found.to_classes, chosen, self.details.temperature)
        return Answers(outputs, classes, chosen, unusual)

    def _observe_now(self, values: Floats) -> Observed:
        queries, layers = self.embed.with_layers(values)
        return Observed(self._tree_answers(queries), layers, queries)

    def _judged(self, state: State, corrected: Corrected, vectors: Ints) -> Corrected:
        if votes := corrected.votes:
            # A row whose nearest example is a lesson is judged among the examples.
            unusual = review.unusualness(state, votes)
            trained = np.asarray(corrected.answers.unusual)
            if not state.memory.ids:
                unusual = np.minimum(unusual, trained)
            by_lesson = votes.members[:, 0] >= len(state.memory.ids)
            corrected.answers.unusual = np.where(by_lesson, unusual, trained)
        return super()._judged(state, corrected, vectors)

    def _is_empty(self) -> bool:
        """Whether there is nothing to answer from."""
        return not (self.examples.trees.size or self.state.examples)

    def _with_state(self, bundle: Bundle) -> Bundle:
        """The bundle, with whatever of `state` its trees do not hold."""
        return self.state.recorded_in(bundle, self._trained_digest)


class InsertingModel(BoundaryModel):
    """The published rule: a lesson becomes a node of each tree that answers it wrongly."""

    @property
    def digest(self) -> str:
        return super().digest if self.state.names else self.examples.digest

    def answer_records(self, records: Array, obey: bool = True) -> Answers:
        trained = self._recalled(np.ascontiguousarray(records).view(self._record)[:, 0])
        return renamed(self.state, trained).answers

    def apply(self, event: Event) -> Self:
        other = super().apply(event)
        # New lessons go into the present trees. After any other event, all are inserted again.
        adds = isinstance(event, Teach)
        examples, start = (self.examples, len(self.state)) if adds else (other.examples, 0)
        lessons = other.state.lessons
        keep = set(lessons.ids.array[start:] if self.details.keep_all else ()) - other.state.bundled
        other.examples = examples.inserting(lessons, start, keep)
        return other

    def inserted(self, ids: Sequence[str]) -> list[bool]:
        end = self.examples.trees.examples
        held = set(self.examples.ids[max(self._kept.trees.examples, end - len(ids)) : end])
        return [each in held for each in ids]

    def _answer(self, state: State, values: Floats) -> Answers:
        return self._corrected(state, values).answers

    def _corrected(self, state: State, values: Floats) -> Corrected:
        return renamed(state, self._trained_answers(values))

    def _is_empty(self) -> bool:
        return not self.examples.trees.size

    def _with_state(self, bundle: Bundle) -> Bundle:
        if len(self.state):  # Nothing will tell these lessons' nodes from the others.
            recipe = bundle.recipe.changed(unrecorded=sorted({*bundle.recipe.unrecorded, "learn"}))
            bundle = replace(bundle, recipe=recipe)
        return self.state.memory.recorded_in(bundle)


def _details(bundle: Bundle) -> Details:
    teaching = bundle.details.get("teaching") or format1.teaching(bundle)
    return Details.model_validate({**bundle.details, "teaching": teaching})
