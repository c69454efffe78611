"""Opening a boundary bundle of format 1, whose lessons worked in another way.

It has no lesson space, so the embedding serves as one. Its `memory_vectors` and `memory_labels`
are those of up to 2,000 training rows, whose ids follow the examples' in `ids`. A saved lesson is
a node with a finite guard.
"""

import numpy as np

from softwood.boundary.growth import Examples
from softwood.bundle import Bundle
from softwood.labels import decoded
from softwood.lessons.memory import Memory, unpacked, untuned_rule
from softwood.lessons.records import Space
from softwood.lessons.state import Teach
from softwood.model import Model

# A saved lesson whose guard covers this many training rows of other labels answers for them all.
_CROWD = 2


def teaching(bundle: Bundle) -> str:
    """Insertion was the default on raw input, and is kept only where the user asked for it."""
    asked = bundle.details["embedding"] == "graph" and not bundle.settings["guard"]
    return "insert" if asked else "vote"


def memory(bundle: Bundle, examples: Examples) -> Memory:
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
    rule = untuned_rule(labels.std(axis=0).tolist())
    return Memory(space, rule, list(ids), space([vectors]), labels)


def overreaching(bundle: Bundle, examples: Examples) -> list[int]:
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


def as_lessons(model: Model, examples: Examples, saved: list[int]) -> Teach | None:
    """These of the examples, to be taught again. One whose row was not stored cannot be."""
    if not (known := [at for at in saved if examples.rows[at] is not None]):
        return None
    values = np.array([examples.rows[at] for at in known], np.float64)
    return Teach(
        [examples.ids[at] for at in known],
        np.zeros(len(known), np.int64),
        model.records(values),
        decoded(examples.trees.labels[known], examples.target_schema),
        model.schema.rows(values),
    )
