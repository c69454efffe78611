"""How a boundary model lies in a bundle.

Arrays:

    node_example, node_parent, node_guard, node_is_twin   (nodes,); see `trees.NODE`
    roots                     (trees,)
    labels                    (examples, targets)
    vectors                   (examples, dimensions); absent where they are raw pixels
    rows                      (examples, width) values; absent with `--no-examples`
    memory_vectors, memory_labels   the guard's training rows; empty under the plain rule
    ids                       JSON, as bytes: the examples' ids, then the remembered rows'
    usual                     sorted nearest distances of validation rows

The manifest's `details` are the fields of `Details`.
"""

import json
from dataclasses import replace
from typing import Literal

import numpy as np

from softwood.arrays import Array, Floats
from softwood.boundary.embedding import Embedder, Metric
from softwood.boundary.guard import Memory
from softwood.boundary.state import State
from softwood.boundary.trees import NODE, STORED_FIELDS, Trees, refile
from softwood.bundle import Bundle
from softwood.columns import Record


class Details(Record):
    embedding: Literal["features", "graph"]
    metric: Metric
    max_children: int
    tolerance: tuple[float, ...]
    resolution: float
    temperature: float
    keep_all: bool


def read_state(bundle: Bundle, details: Details, embed: Embedder) -> State:
    arrays = bundle.arrays
    nodes = np.zeros(len(arrays["node_parent"]), NODE)
    for name in STORED_FIELDS:
        nodes[name] = arrays[f"node_{name}"]
    values = arrays.get("rows")
    labels = _for_kernels(arrays["labels"])
    vectors = arrays["vectors"] if "vectors" in arrays else embed(arrays["rows"])
    ids = json.loads(arrays["ids"].tobytes())
    trees = Trees(
        vectors=_for_kernels(vectors),
        labels=labels,
        nodes=nodes,
        roots=_for_kernels(arrays["roots"]),
        examples=len(labels),
        size=len(nodes),
        max_children=details.max_children,
        tolerance=np.array(details.tolerance),
        resolution=details.resolution,
    )
    refile(trees)
    return State(
        trees=trees,
        outcome=bundle.outcome,
        ids=ids[: len(labels)],
        values=values,
        memory=Memory(*(_for_kernels(arrays[f"memory_{name}"]) for name in Memory._fields)),
        memory_ids=ids[len(labels) :],
        keep_all=details.keep_all,
    )


def with_state(bundle: Bundle, state: State, usual: Floats) -> Bundle:
    """The bundle, holding these trees."""
    trees = state.trees
    ids = json.dumps(state.ids[: trees.examples] + state.memory_ids).encode()
    arrays = {
        **{f"node_{name}": trees.nodes[name][: trees.size].copy() for name in STORED_FIELDS},
        **{f"memory_{name}": array for name, array in state.memory._asdict().items()},
        "roots": trees.roots,
        "labels": trees.labels[: trees.examples],
        "ids": np.frombuffer(ids, np.uint8),
        "usual": usual,
    }
    # Raw pixels would be most of a bundle, and scaling them again is exact on any processor.
    if bundle.details["embedding"] == "graph" or not bundle.schema.image:
        arrays["vectors"] = trees.vectors[: trees.examples]
    if state.values is not None:
        arrays["rows"] = _narrowest(state.values)
    return replace(bundle, outcome=state.outcome, arrays=arrays)


def _for_kernels(array: Array) -> Array:
    # A read-only array is another type to numba, which would compile everything again.
    return np.require(array, requirements=("C", "A", "W"))


def _narrowest(values: Floats) -> Array:
    """Values in the smallest type that holds them exactly: most images are bytes."""
    for kind in (np.uint8, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = values.astype(kind)
        if np.array_equal(narrow, values, equal_nan=True):
            return narrow
    return values
