"""From values to the vectors between which a boundary tree measures distances."""

from typing import Literal

import numpy as np

from softwood.arrays import Floats
from softwood.boundary.distance import unit_length
from softwood.errors import CellError
from softwood.inputs.encoding import Encoder
from softwood.runtime.graph import Graph, chunks

Metric = Literal["euclidean", "cosine"]

# Squared distances are float32, and must stay finite.
_LARGEST = 1e15


class Embedder:
    """Without a graph, the vectors are the features themselves."""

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
        """A few rows' embeddings, and the widest view of them that the graph gives."""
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
