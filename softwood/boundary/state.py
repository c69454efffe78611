"""One revision of a boundary model's trees, and the revisions that follow from it."""

import hashlib
import json
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.boundary.growth import remove
from softwood.boundary.guard import Memory
from softwood.boundary.lessons import Lessons, Outcomes, coded, decoded
from softwood.boundary.teaching import Course, teach
from softwood.boundary.trees import NONE, STORED_FIELDS, Trees, compact
from softwood.boundary.walk import vote
from softwood.errors import DataError
from softwood.labels import Outcome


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
    memory_ids: list[str]
    keep_all: bool
    # Taken for good by the first successor, which alone may grow into the arrays' spare ends.
    _ends: threading.Lock = field(default_factory=threading.Lock, init=False)

    @cached_property
    def digest(self) -> str:
        parts = [each.digest() for each in self._hashes]
        classes = json.dumps(self.outcome.classes).encode()
        return hashlib.sha256(b"".join([*parts, self.trees.roots.tobytes(), classes])).hexdigest()

    @cached_property
    def _hashes(self) -> list[Any]:
        return _hashed([hashlib.sha256() for _ in range(3)], self.trees, examples=0, size=0)

    def after(self, lessons: Lessons, known_ids: Collection[str]) -> tuple["State", Outcomes]:
        """The state once these are taught. With `keep_all`, all stay but those in `known_ids`."""
        trees, count = self.trees, len(lessons.ids)
        labels, outcome = coded(lessons.labels, self.outcome)
        # The kernels check no bounds.
        shapes = np.shape(lessons.embeddings), np.shape(lessons.batches), len(labels)
        if count and shapes != ((count, trees.vectors.shape[1]), (count,), count):
            raise DataError("each lesson needs an id, a batch, a label and this model's embedding")
        if not count:
            return self, Outcomes([], np.zeros(0, dtype=bool))
        keep = np.zeros(count, dtype=bool)
        if self.keep_all:
            keep[:] = [each not in known_ids for each in lessons.ids]
        course = Course(
            vectors=np.require(lessons.embeddings, np.float32, "CAW"),
            labels=np.require(labels, np.float64, "CAW"),
            ends=np.append(np.flatnonzero(np.diff(lessons.batches)) + 1, count),
            wide=_unremembered(labels, self.memory, len(outcome.classes)),
            keep=keep,
        )
        in_place = self._ends.acquire(blocking=False)
        grown, record = teach(trees, self.memory, course, in_place)

        inserted = np.flatnonzero(record.examples != NONE)
        ids = self.ids if in_place else self.ids[: trees.examples]
        ids.extend(lessons.ids[at] for at in inserted[record.examples[inserted].argsort()].tolist())
        state = replace(self, trees=grown, outcome=outcome, ids=ids)
        vars(state)["_hashes"] = _hashed(self._hashes, grown, trees.examples, trees.size)

        answers = vote(grown, record.nodes, record.distances, len(outcome.classes))
        predicted = decoded(np.nan_to_num(answers), outcome)
        for at in np.flatnonzero(np.isnan(answers[:, 0])):
            predicted[at] = None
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
        )


def _unremembered(labels: Floats, memory: Memory, classes: int) -> Array:
    """(lessons,) whether each is of a class that training never saw."""
    if not classes:
        return np.zeros(len(labels), dtype=bool)
    counts = np.bincount(memory.labels[:, 0].astype(np.int64), minlength=classes)
    return np.asarray(counts[labels[:, 0].astype(np.int64)] == 0)


def _hashed(earlier: list[Any], trees: Trees, examples: int, size: int) -> list[Any]:
    """Running hashes of the arrays, carried on over what follows `examples` and `size`."""
    nodes = trees.nodes[size : trees.size]
    hashes = [each.copy() for each in earlier]
    hashes[0].update(trees.vectors[examples : trees.examples])
    hashes[1].update(trees.labels[examples : trees.examples])
    hashes[2].update(np.stack([nodes[name].view(np.int32) for name in STORED_FIELDS], axis=1))
    return hashes
