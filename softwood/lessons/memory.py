"""What training prepares for lessons, and the format of that and of saved lessons in a bundle.

Arrays:

    space_centre, space_projection   see `Space`; the projection is float16
    remembered_vectors               (rows, dimensions) int16: training rows in that space
    remembered_labels                (rows, targets); a class is its code
    remembered                       JSON, as bytes: their `ids` and, for text and photos, `rows`
    remembered_values                (rows, width): their values, if they are a forest's plain table
    public_examples                  JSON, as bytes: the ids of the rows that any caller may see
    lesson_records                   (lessons, record size) uint8: what `learn` taught before `save`
    lessons                          JSON, as bytes: their `ids`, `labels`, `rows` and `batches`;
                                     the classes that were `renamed` and `retired`

The manifest's `details.lessons` has the fields of `Rule`, and the space's `anchor`. With saved
lessons, `details.trained_digest` is the digest from before them.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.lessons import index
from softwood.lessons.records import Space
from softwood.lessons.voting import Rule
from softwood.schema import UNSEEN_TEXT, Schema


@dataclass(frozen=True)
class Memory:
    """The space and the rule that training chose, and the training rows that it remembers."""

    space: Space
    rule: Rule
    ids: list[str]
    vectors: Ints
    labels: Floats
    rows: list[Any] | None = None
    values: Floats | None = None

    @classmethod
    def blank(cls, space: Space, rule: Rule) -> "Memory":
        """For a model that remembers no rows."""
        vectors = np.empty((0, space.dimensions), np.int16)
        return cls(space, rule, [], vectors, np.empty((0, len(rule.spread))))

    @classmethod
    def read(cls, bundle: Bundle) -> "Memory | None":
        """None for a bundle that was not prepared for lessons, such as one of format 1."""
        arrays = bundle.arrays
        if "space_centre" not in arrays:
            return None
        facts, remembered = bundle.details["lessons"], unpacked(arrays["remembered"])
        projection = arrays["space_projection"].astype(np.float32)
        numbers = (float(facts.get(*each)) for each in Rule._field_defaults.items())
        rule = Rule(np.array(facts["spread"], np.float64), *numbers)
        if facts.get("unseen"):  # Format 2 held back lessons in another way if it kept no rows.
            rule = rule._replace(reach=rule.reach / 2)
        return cls(
            Space(arrays["space_centre"], projection, facts["anchor"]),
            rule,
            remembered["ids"],
            arrays["remembered_vectors"],
            arrays["remembered_labels"],
            remembered["rows"],
            arrays.get("remembered_values"),
        )

    @cached_property
    def search_index(self) -> index.Index:
        """Of the remembered rows alone."""
        count = len(self.vectors)
        return index.build(self.vectors, np.zeros(count, np.uint64), np.ones(count, bool))

    def recorded_in(self, bundle: Bundle) -> Bundle:
        projection = self.space.projection
        narrow = projection.clip(-1e4, 1e4).astype(np.float16)
        arrays = {
            "space_centre": self.space.centre,
            "space_projection": narrow if np.array_equal(narrow, projection) else projection,
            "remembered_vectors": self.vectors,
            "remembered_labels": self.labels,
            "remembered": packed({"ids": self.ids, "rows": self.rows}),
        }
        arrays |= {} if self.values is None else {"remembered_values": self.values}
        facts = self.rule._asdict() | {"spread": self.rule.spread.tolist()}
        details = {**bundle.details, "lessons": {**facts, "anchor": self.space.anchor}}
        return replace(bundle, arrays={**bundle.arrays, **arrays}, details=details)

    def without(self, ids: Collection[str]) -> "Memory":
        kept = [at for at, each in enumerate(self.ids) if each not in ids]
        return replace(
            self,
            ids=[self.ids[at] for at in kept],
            vectors=self.vectors[kept],
            labels=self.labels[kept],
            rows=self.rows and [self.rows[at] for at in kept],
            values=None if self.values is None else self.values[kept],
        )

    def shown(self, positions: Ints, schema: Schema) -> list[Any]:
        """These rows, or None for each if their cells are not kept."""
        if self.values is not None:
            return schema.rows(self.values[positions].astype(np.float64), UNSEEN_TEXT)
        return [self.rows and self.rows[at] for at in positions]


def untuned_rule(spread: Sequence[float]) -> Rule:
    """For a model that had no validation rows."""
    return Rule(np.array(spread, np.float64).clip(1e-30, 1e30))


def public_ids(bundle: Bundle) -> frozenset[str]:
    listed = bundle.arrays.get("public_examples")
    return frozenset(() if listed is None else unpacked(listed))


def with_public_ids(bundle: Bundle, ids: Collection[str]) -> Bundle:
    if not ids:
        return bundle
    return replace(bundle, arrays={**bundle.arrays, "public_examples": packed(sorted(ids))})


def packed(content: Any) -> Array:
    return np.frombuffer(json.dumps(content, separators=(",", ":")).encode(), np.uint8)


def unpacked(array: Array) -> Any:
    return json.loads(array.tobytes())
