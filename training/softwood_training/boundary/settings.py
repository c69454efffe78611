"""How a boundary model is trained."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from softwood_training.settings import Settings


@dataclass(kw_only=True, eq=False, repr=False)
class BoundarySettings(Settings):
    embedding: str | Any = "mlp"
    """Boundary: one of mlp, cnn, none (the raw input) or a frozen encoder.onnx. Python also takes a
    torch module, of which a copy is trained."""
    trees: Annotated[int, Field(ge=1, le=1000)] = 1
    """Boundary: more than one makes a boundary forest."""
    metric: Literal["euclidean", "cosine"] = "euclidean"
    """Boundary: how vectors are compared."""
    standardise: bool | None = None
    """Boundary: centre and scale the input. On, except for ready-made vectors (--embedding none
    --metric cosine); for an encoder.onnx, chosen on validation rows."""
    dimensions: Annotated[int, Field(ge=1, le=4096)] = 32
    """Boundary: the length of a learned embedding."""
    width: Annotated[int, Field(ge=1, le=16384)] = 400
    """Boundary: units in the network's hidden layers."""
    epochs: Annotated[int | None, Field(ge=1)] = None
    """Boundary: passes over the rows; by default set by their number."""
    loss: Literal["compared", "published"] = "compared"
    """Boundary: the loss that trains a classifier's embedding."""
    growth: Literal["selective", "plain"] | None = None
    """Boundary: if plain, keep every row that is answered wrongly. Selective, the default for an
    embedding trained here, keeps those that lower the error."""
    keep_all: bool = False
    """Boundary: store every row, to look up nearest examples."""
    max_children: Annotated[int | None, Field(ge=2, lt=2**31)] = None
    """Boundary: the most children of a node; 50, or more with many classes."""
    tolerance: Annotated[float | None, Field(ge=0, allow_inf_nan=False)] = None
    """Boundary regression: an error this small, in the target's units, counts as right. By default
    chosen on validation rows."""
    guard: bool | None = None
    """Boundary: let lessons vote, so that a wrong one does little harm. Off, they are inserted by
    the published rule. [default: on]"""

    @property
    def trains_embedding(self) -> bool:
        """Whether it is a network's name or a torch module."""
        return self.embedding in ("mlp", "cnn") or hasattr(self.embedding, "state_dict")

    @property
    def frozen_embedding(self) -> bool:
        named = isinstance(self.embedding, str | os.PathLike)
        return named and Path(self.embedding).suffix.casefold() == ".onnx"

    @property
    def needs_all_rows(self) -> bool:
        """Whether memory must hold the rows, as it must for trees that grow from all of them."""
        return self.keep_all or self.growth == "plain" or not self.trains_embedding
