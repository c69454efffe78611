"""Reading a boundary model's trees and embedding from a bundle, and writing its trees to one.

Arrays:

    node_example, node_parent, node_guard, node_is_twin   (nodes,); see `trees.NODE`
    roots                     (trees,)
    labels                    (examples, targets)
    vectors                   (examples, dimensions); absent where they are raw pixels
    rows                      (examples, width) values; absent with `--no-examples`
    shown                     in place of `rows` for text and photos: JSON, as bytes
    ids                       JSON, as bytes: the examples' ids
    usual                     sorted nearest distances of validation rows

The manifest's `details` have the fields of `Details`. For format 1, see `format1.py`.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from softwood.arrays import Array, Floats
from softwood.boundary.growth import Examples
from softwood.boundary.trees import NODE, STORED_FIELDS, BoundaryTrees, link, unit_length
from softwood.bundle import Bundle
from softwood.data.encoding import Encoder
from softwood.errors import CellError, UnsupportedError
from softwood.lessons.memory import packed, unpacked
from softwood.runtime import Graph, chunks

Metric = Literal["euclidean", "cosine"]

# Squared distances are float32, and must stay finite.
_LARGEST = 1e15


class Embedder:
    """From values to the vectors that distances are measured between.

    Without a graph, the vectors are the features themselves.
    """

    def __init__(self, encoder: Encoder, graph: Graph | None, metric: Metric) -> None:
        self._encoder, self._graph, self._metric = encoder, graph, metric
        self._chunk = int(np.clip(2**18 // encoder.width, 1, 1024))
        self.dimensions = encoder.width
        if graph:
            self.dimensions = graph(np.zeros((1, encoder.width), np.float32))[0].shape[1]

    def __call__(self, values: Floats) -> Floats:
        """(rows, dimensions) float32."""
        vectors = np.empty((len(values), self.dimensions), np.float32)
        for rows in chunks(len(values), self._chunk):
            features = self._encoder(values[rows])
            vectors[rows] = self._checked(
                self._graph(features)[0] if self._graph else features, rows.start
            )
        return vectors

    def with_layers(self, values: Floats) -> tuple[Floats, list[Floats]]:
        """A few rows' embeddings, and the layers that their lesson space is made from."""
        if not (self._graph and len(self._graph.outputs) > 1):
            return (vectors := self(values)), [vectors]
        features = self._encoder(values)
        vectors, *hidden = self._graph(features, *self._graph.outputs)
        return self._checked(vectors, 0), [features, *hidden]

    def _checked(self, vectors: Floats, first: int) -> Floats:
        if not np.abs(vectors).max(initial=0) <= _LARGEST:
            row = first + int((np.abs(vectors) <= _LARGEST).all(axis=1).argmin())
            raise CellError(row, None, f"its embedding is NaN or larger than {_LARGEST:g}")
        vectors = np.ascontiguousarray(vectors, np.float32)
        return unit_length(vectors) if self._metric == "cosine" else vectors


class Details(BaseModel):
    model_config = ConfigDict(frozen=True)

    embedding: Literal["features", "graph"]
    metric: Metric
    max_children: int
    tolerance: tuple[float, ...]
    resolution: float
    temperature: float
    keep_all: bool
    teaching: Literal["vote", "insert"] = "vote"


def read_examples(bundle: Bundle, details: Details, embed: Embedder) -> Examples:
    arrays = bundle.arrays
    nodes = np.zeros(len(arrays["node_parent"]), NODE)
    for name in STORED_FIELDS:
        nodes[name] = arrays[f"node_{name}"]
    link(nodes)
    labels = _for_kernels(arrays["labels"])
    vectors = arrays["vectors"] if "vectors" in arrays else embed(arrays["rows"])
    trees = BoundaryTrees(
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
    rows = (
        unpacked(arrays["shown"]) if "shown" in arrays else arrays.get("rows", [None] * len(labels))
    )
    return Examples(trees, bundle.target_schema, unpacked(arrays["ids"])[: len(labels)], list(rows))


def with_examples(bundle: Bundle, examples: Examples) -> Bundle:
    """The bundle, holding these trees."""
    trees, schema = examples.trees, bundle.schema
    arrays = {
        **bundle.arrays,
        **{f"node_{name}": trees.nodes[name][: trees.size].copy() for name in STORED_FIELDS},
        "roots": trees.roots,
        "labels": trees.labels[: trees.examples],
        "ids": packed(examples.ids[: trees.examples]),
    }
    # Raw pixels would be most of a bundle, and scaling them again is exact on any processor.
    if bundle.details["embedding"] == "graph" or not schema.image:
        arrays["vectors"] = trees.vectors[: trees.examples]
    if bundle.settings["examples"]:
        rows = examples.rows[: trees.examples]
        if any(row is None for row in rows):
            raise UnsupportedError("the rows taught to a served model are in its store")
        if schema.encoded:
            arrays["shown"] = packed(rows)
        else:
            values = [
                row if isinstance(row, np.ndarray) else schema.parse([row])[0] for row in rows
            ]
            arrays["rows"] = _narrowest(np.reshape(values, (len(rows), schema.width)))
    return replace(bundle, target_schema=examples.target_schema, arrays=arrays)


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
