"""One revision of a boundary model's trees, and the revisions that follow from it."""

import hashlib
import json
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.boundary.growth import remove
from softwood.boundary.guard import RECENT, Memory
from softwood.boundary.lessons import Lessons, Outcomes, coded, decoded
from softwood.boundary.teaching import Course, teach
from softwood.boundary.trees import NONE, STORED_FIELDS, Trees, compact, tree_of_each
from softwood.boundary.walk import vote
from softwood.errors import DataError
from softwood.labels import Outcome


class Hashed(NamedTuple):
    """Running hashes of the vectors, labels and nodes, up to so many examples and nodes."""

    streams: list[Any]
    examples: int
    size: int


@dataclass(frozen=True)
class State:
    """Never changes, as far as its readers can tell, though its successor shares its arrays."""

    trees: Trees
    outcome: Outcome
    ids: list[str]
    """Of the trees' examples. Like their arrays, it may run on into later revisions."""
    values: Floats | None
    """The rows of the first examples, where the bundle holds them."""
    memory: Memory
    """Training rows, for the guard."""
    memory_ids: list[str]
    keep_all: bool
    recent: Memory | None = None
    """The latest lessons, for the guard."""
    hashed: Hashed | None = None
    """The hashes of some earlier revision, to carry on from."""
    # Taken for good by the first successor, which alone may grow into the arrays' spare ends.
    _ends: threading.Lock = field(default_factory=threading.Lock, init=False)

    @cached_property
    def digest(self) -> str:
        parts = [each.digest() for each in self._hashed.streams]
        classes = json.dumps(self.outcome.classes).encode()
        return hashlib.sha256(b"".join([*parts, self.trees.roots.tobytes(), classes])).hexdigest()

    @cached_property
    def owners(self) -> Ints:
        """(nodes,) the tree that each belongs to."""
        return tree_of_each(self.trees.nodes[: self.trees.size], self.trees.roots)

    @cached_property
    def _hashed(self) -> Hashed:
        streams, examples, size = self.hashed or Hashed([hashlib.sha256()] * 3, 0, 0)
        streams, trees = [each.copy() for each in streams], self.trees
        nodes = trees.nodes[size : trees.size]
        streams[0].update(trees.vectors[examples : trees.examples])
        streams[1].update(trees.labels[examples : trees.examples])
        streams[2].update(np.stack([nodes[name].view(np.int32) for name in STORED_FIELDS], axis=1))
        return Hashed(streams, trees.examples, trees.size)

    def after(self, lessons: Lessons, known_ids: Collection[str]) -> tuple["State", Outcomes]:
        """The state once these are taught. With `keep_all`, all stay but those in `known_ids`."""
        trees, count = self.trees, len(lessons.ids)
        labels, outcome = coded(lessons.labels, self.outcome)
        if not count:
            return self, Outcomes([], np.zeros(0, dtype=bool))
        # The kernels check no bounds.
        shapes = lessons.embeddings.shape, lessons.batches.shape, len(labels)
        if shapes != ((count, trees.vectors.shape[1]), (count,), count):
            raise DataError("each lesson needs an id, a batch, a label and this model's embedding")
        keep = np.zeros(count, dtype=bool)
        if self.keep_all:
            keep[:] = [each not in known_ids for each in lessons.ids]
        # Copies, because an array that is read-only or strided would be compiled for anew.
        vectors = np.array(lessons.embeddings, np.float32, order="C")
        history = new = Memory(vectors, np.array(labels, np.float64, order="C"))
        if self.recent is not None:
            history = Memory(*map(np.concatenate, zip(self.recent, new, strict=True)))
        course = Course(
            vectors=new.vectors,
            labels=new.labels,
            batches=np.array(lessons.batches, np.int64),
            keep=keep,
            classified=bool(outcome.classes),
            history=history,
        )
        in_place = self._ends.acquire(blocking=False)
        grown, record = teach(trees, self.memory, course, in_place)

        ids = self.ids if in_place else self.ids[: trees.examples]
        stayed = record.lessons[: grown.examples - trees.examples].tolist()
        ids += [lessons.ids[at] for at in stayed]
        hashed = vars(self).get("_hashed", self.hashed)
        recent = history.last(RECENT) if len(self.memory.vectors) else None
        state = replace(self, trees=grown, outcome=outcome, ids=ids, recent=recent, hashed=hashed)

        # Only a model without any example gives no answer, and then only to the first batch.
        unanswered = 0 if trees.size else int((record.nodes[:, 0] == NONE).sum())
        answers = vote(grown, record.nodes, record.distances, len(outcome.classes))
        predicted = [None] * unanswered + decoded(answers[unanswered:], outcome)
        return state, Outcomes(predicted, record.examples != NONE)

    def without(self, ids: Collection[str]) -> "State":
        """A bundle's state with these examples gone, from the trees and the guard's memory."""
        gone = np.array([each in ids for each in self.ids[: self.trees.examples]], dtype=bool)
        trees, kept = compact(remove(self.trees, gone) if gone.any() else self.trees)
        remembered = [at for at, each in enumerate(self.memory_ids) if each not in ids]
        return replace(
            self,
            trees=trees,
            ids=[self.ids[at] for at in kept.tolist()],
            values=None if self.values is None else self.values[kept],
            memory=Memory(*(array[remembered] for array in self.memory)),
            memory_ids=[self.memory_ids[at] for at in remembered],
            hashed=None,
        )
