"""A boundary model's trees, with the ids and rows of the examples that they hold."""

import hashlib
import json
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Ints
from softwood.boundary.growth import remove
from softwood.boundary.insertion import insert
from softwood.boundary.trees import STORED_FIELDS, BoundaryTrees, compact, tree_of_each
from softwood.labels import Outcome
from softwood.lessons.labels import coded
from softwood.lessons.names import ClassNames
from softwood.lessons.state import Lessons


@dataclass(frozen=True, eq=False)
class Examples:
    """Never changes, as far as its readers can tell, though its successor shares its arrays."""

    trees: BoundaryTrees
    outcome: Outcome
    """With the classes as they were trained or taught, whatever they are called now."""
    ids: list[str]
    """Like the trees' arrays, it may run on into later revisions."""
    rows: list[Any]
    """Likewise. Each is an array of values, a row fit for JSON, or None if it is not known."""
    # Taken for good by the first successor, which alone may grow into the arrays' spare ends.
    _ends: threading.Lock = field(default_factory=threading.Lock, init=False)

    @cached_property
    def digest(self) -> str:
        trees = self.trees
        nodes = [trees.nodes[name][: trees.size].view(np.int32) for name in STORED_FIELDS]
        arrays = trees.vectors[: trees.examples], trees.labels[: trees.examples], np.stack(nodes, 1)
        parts = [hashlib.sha256(each.tobytes()).digest() for each in arrays]
        classes = json.dumps(self.outcome.classes).encode()
        return hashlib.sha256(b"".join([*parts, trees.roots.tobytes(), classes])).hexdigest()

    @cached_property
    def owners(self) -> Ints:
        """(nodes,) the tree that each belongs to."""
        return tree_of_each(self.trees.nodes[: self.trees.size], self.trees.roots)

    def inserting(self, lessons: Lessons, start: int, keep: Collection[str]) -> "Examples":
        """With the lessons from `start` on, by the published rule. Those in `keep` stay anyway."""
        new_ids, batches, records, given, new_rows = (each.array[start:] for each in lessons)
        if not len(records):
            return self
        labels, outcome = coded(given.tolist(), self.outcome, ClassNames(), self.outcome.classes)
        kept = np.array([each in keep for each in new_ids])
        in_place, count = self._ends.acquire(blocking=False), self.trees.examples
        trees, stayed = insert(self.trees, records["embedding"], labels, batches, kept, in_place)
        ids, rows = (self.ids, self.rows) if in_place else (self.ids[:count], self.rows[:count])
        ids += new_ids[stayed].tolist()
        rows += new_rows[stayed].tolist()
        return Examples(trees, outcome, ids, rows)

    def without(self, ids: Collection[str]) -> "Examples":
        """With these gone, and their descendants inserted again."""
        gone = np.array([each in ids for each in self.ids[: self.trees.examples]], dtype=bool)
        if not gone.any():
            return self
        trees, kept = compact(remove(self.trees, gone))
        ids, rows = ([each[at] for at in kept.tolist()] for each in (self.ids, self.rows))
        return replace(self, trees=trees, ids=ids, rows=rows)
