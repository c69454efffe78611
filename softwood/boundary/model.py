"""A trained boundary tree or forest.

How a boundary bundle of format 1 takes lessons.

It has no lesson space. Its `memory_vectors` and `memory_labels` are the embeddings of up to 2,000
training rows, whose ids follow the examples' in `ids`, so here the embedding has to serve.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.boundary.growth import Examples
from softwood.boundary.storage import Details, Embedder, read_examples, with_examples
from softwood.boundary.walk import find, probabilities, unusualness, vote
from softwood.bundle import GRAPH, Bundle
from softwood.errors import SettingError, UnsupportedError, quoted
from softwood.explain.boundary import BoundaryExplanation, ListedNode, Neighbour, Nodes, explain
from softwood.explain.text import boundary_in_words
from softwood.labels import Label
from softwood.lessons import review
from softwood.lessons.answering import Corrected, renamed, taught
from softwood.lessons.events import Event, Teach
from softwood.lessons.labels import decoded
from softwood.lessons.memory import Memory, cautious_rule, unpacked
from softwood.lessons.records import Space
from softwood.lessons.state import State
from softwood.model import Model, Observed
from softwood.runtime import Graph
from softwood.schema import Row

# A saved lesson whose guard covers this many training rows of other labels is a collapsed class.
_CROWD = 2


def details_of(bundle: Bundle) -> Details:
    details = Details.model_validate(bundle.details)
    # On raw input the published rule was the default. Anywhere else it was asked for.
    asked = details.embedding == "graph" and not bundle.settings["guard"]
    return details.model_copy(update={"teaching": "insert"}) if asked else details


def memory_of(bundle: Bundle, examples: Examples) -> Memory:
    trees, arrays = examples.trees, bundle.arrays
    ids, vectors, labels = examples.ids, trees.vectors, trees.labels
    if len(arrays["memory_labels"]):
        ids = unpacked(arrays["ids"])[trees.examples :]
        vectors, labels = arrays["memory_vectors"], arrays["memory_labels"]
    centre = vectors.mean(axis=0, dtype=np.float64)
    if bundle.details["metric"] == "cosine":
        centre[:] = 0
    length = float(np.sqrt(np.square(vectors - centre).sum(axis=1).mean())) or 1.0
    space = Space.unfitted(centre, np.full(len(centre), 1 / length), anchor=0.5)
    spread = labels.std(axis=0) / 2
    rule = cautious_rule(bundle.schema.width, spread.tolist())._replace(reach=2.0)
    return Memory(space, rule, list(ids), space([vectors]), labels)


def collapsed(bundle: Bundle, examples: Examples) -> list[int]:
    """The saved lessons that answer for a whole class, which training had squeezed to a point."""
    trees, arrays, found = examples.trees, bundle.arrays, set()
    for node in trees.nodes[trees.nodes["guard"] < np.inf]:
        at = int(node["example"])
        covered = (
            np.square(arrays["memory_vectors"] - trees.vectors[at]).sum(axis=1) <= node["guard"]
        )
        misses = np.abs(arrays["memory_labels"][covered] - trees.labels[at]) > trees.tolerance
        if misses.any(axis=1).sum() >= _CROWD:
            found.add(at)
    return sorted(found)


class BoundaryModel(Model):
    """Lessons vote, as on a forest, unless the bundle asks for the published rule of insertion."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        super().__init__(bundle, threads)
        memory = Memory.read(bundle)
        self.details = Details.model_validate(bundle.details) if memory else details_of(bundle)
        graph = Graph(bundle.graphs[GRAPH], threads) if self.details.embedding == "graph" else None
        self.embed = Embedder(self.encoder, graph, self.details.metric)
        self.examples = self._bundled = held = read_examples(bundle, self.details, self.embed)
        self._inserts = self.details.teaching == "insert"
        self._open_lessons(memory or memory_of(bundle, held), held.ids, self.embed.dimensions)
        if memory is None and (lost := collapsed(bundle, held)):
            self._teach_anew(lost)
        self._kept = self.examples  # the bundle's, less those that are deleted

    @property
    def nodes(self) -> int:
        return len(self._nodes)

    def transform(self, rows: Any) -> Floats:
        """The rows' embeddings, (rows, dimensions)."""
        return self.embed(self.schema.parse(rows))

    def unusualness(self, rows: Any) -> Floats:
        """(rows,) from 0 to 100: the share of ordinary rows that lie nearer to an example."""
        return np.asarray(self.answer(self.schema.parse(rows)).unusual)

    def neighbours(self, rows: Any, k: int = 5, breadth: int = 1000) -> list[list[Neighbour]]:
        """For each row, the `k` nearest stored examples that a search finds, nearest first.

        The search keeps `breadth` nodes of each tree in view: more is slower and misses fewer, and
        it is exact when that is all of them.
        """
        return self.neighbour_values(self.schema.parse(rows), k, breadth)

    def neighbour_values(self, values: Floats, k: int, breadth: int) -> list[list[Neighbour]]:
        for name, count in {"k": k, "breadth": breadth}.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise SettingError(f"{name} must be a whole number from 1 up, not {quoted(count)}")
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
            "guarded": not self._inserts,
            "tolerance": list(self.details.tolerance) if self.task == "regression" else None,
        }

    def explanation_text(self, explanation: Any, values: Floats) -> str:
        return boundary_in_words(explanation, self.schema, values)

    def answer(self, values: Floats) -> Answers:
        model = copy.copy(self)  # which stays at one revision
        if self._inserts or model.state.examples is None:
            return renamed(model.state, model._trained_answers(values)).answers
        return Model.answer(model, values)

    def answer_records(self, records: Array) -> Answers:
        if not self._inserts:
            return super().answer_records(records)
        trained = self._recalled(np.ascontiguousarray(records).view(self._record)[:, 0])
        return renamed(self.state, trained).answers

    def apply(self, event: Event) -> Self:
        other = super().apply(event)
        state, start = other.state, len(self.state)
        if state.gone != self.state.gone:
            other._kept = self._bundled.without(state.gone)
        if not (self._inserts and isinstance(event, Teach)):
            other.examples, start = other._kept, 0
        if self._inserts:
            new = state.lessons.ids.array[start:] if self.details.keep_all else ()
            other.examples = other.examples.inserting(
                state.lessons, start, set(new) - state.bundled
            )
        return other

    def inserted(self, ids: Sequence[str]) -> list[bool]:
        if not self._inserts:
            return super().inserted(ids)
        end = self.examples.trees.examples
        held = set(self.examples.ids[max(self._kept.trees.examples, end - len(ids)) : end])
        return [each in held for each in ids]

    def snapshot(self) -> Bundle:
        if self.state.as_trained and not self.state.gone:
            return self.bundle
        details = {**self.bundle.details, "teaching": self.details.teaching}
        bundle = with_examples(replace(self.bundle, details=details), self.examples)
        if self._inserts:
            return self.state.memory.recorded_in(bundle)
        return self.state.recorded_in(bundle, self._trained_digest)

    @property
    def digest(self) -> str:
        plain = self._inserts and not self.state.names
        return self.examples.digest if plain else super().digest

    def observe(self, values: Floats) -> Observed:
        queries, layers = self.embed.with_layers(values)
        return Observed(self._walk(self._bundled, queries), layers, queries)

    def _trained_answers(self, values: Floats) -> Answers:
        return self._standing(self.embed(values))

    def _recalled(self, records: Array) -> Answers:
        return self._standing(np.array(records["embedding"], order="C"))

    def _corrected(self, state: State, values: Floats) -> Corrected:
        queries, layers = self.embed.with_layers(values)
        trained = self._standing(queries)
        if self._inserts:
            return renamed(state, trained)
        vectors = self._positions(values, layers)
        corrected = taught(state, trained, vectors, self._keys(values), self._lowest)
        if corrected.votes is None:
            return corrected
        unusual = review.unusualness(state, corrected.votes, np.asarray(trained.unusual))
        return replace(corrected, answers=replace(corrected.answers, unusual=unusual))

    def _explain(
        self, values: Floats, target: Label | None, top: int, corrected: Corrected | None
    ) -> list[BoundaryExplanation]:
        queries = self.embed(values)
        corrected = corrected or renamed(self.state, self._standing(queries))
        return explain(self._nodes, queries, corrected, target, top)

    @property
    def _trained_digest(self) -> str:
        return self.examples.digest

    @property
    def _nodes(self) -> Nodes:
        model = copy.copy(self)
        return Nodes(model.examples, model.state, model.details, model.schema, model._privacy)

    def _standing(self, queries: Floats) -> Answers:
        """The answers of the trees as they now stand."""
        if (
            len(queries)
            and not self.examples.trees.size
            and (self._inserts or not self.state.examples)
        ):
            if self.state.gone:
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
        outputs = probabilities(found.gaps, chosen, self.details.temperature)
        return Answers(outputs, classes, chosen, unusual)

    def _teach_anew(self, saved: list[int]) -> None:
        """Take these of the bundle's examples out of the trees, and let them vote instead."""
        held = self.examples
        self.examples = self._bundled = held.without({held.ids[at] for at in saved})
        if known := [at for at in saved if held.rows[at] is not None]:
            values = np.array([held.rows[at] for at in known], np.float64)
            ids, labels = [held.ids[at] for at in known], held.trees.labels[known]
            given, rows = decoded(labels, held.target_schema), self.schema.rows(values)
            lessons = Teach(ids, np.zeros(len(ids), np.int64), self.records(values), given, rows)
            self.state = lessons.applied_to(self.state)
