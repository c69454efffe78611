"""How a boundary model is trained."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from softwood_training.settings import Settings


@dataclass(kw_only=True, eq=False, repr=False)
class BoundarySettings(Settings):
    embedding: Annotated[
        str | Any,
        Field(
            description="Boundary: one of mlp, cnn, none (the raw input) or a frozen encoder.onnx."
            " Python also takes a torch module, of which a copy is trained."
        ),
    ] = "mlp"
    trees: Annotated[
        int, Field(ge=1, le=1000, description="Boundary: more than one makes a boundary forest.")
    ] = 1
    metric: Annotated[
        Literal["euclidean", "cosine"], Field(description="Boundary: how vectors are compared.")
    ] = "euclidean"
    standardise: Annotated[
        bool | None,
        Field(
            description="Boundary: centre and scale the input. On, except for ready-made vectors "
            "(--embedding none --metric cosine); for an encoder.onnx, chosen on validation rows."
        ),
    ] = None
    dimensions: Annotated[
        int, Field(ge=1, le=4096, description="Boundary: the length of a learned embedding.")
    ] = 32
    width: Annotated[
        int, Field(ge=1, le=16384, description="Boundary: units in the network's hidden layers.")
    ] = 400
    epochs: Annotated[
        int | None,
        Field(ge=1, description="Boundary: passes over the rows; by default set by their number."),
    ] = None
    loss: Annotated[
        Literal["compared", "published"],
        Field(description="Boundary: the loss that trains a classifier's embedding."),
    ] = "compared"
    growth: Annotated[
        Literal["selective", "plain"] | None,
        Field(
            description="Boundary: if plain, keep every row that is answered wrongly. Selective, "
            "the default for an embedding trained here, keeps those that lower the error."
        ),
    ] = None
    keep_all: Annotated[
        bool, Field(description="Boundary: store every row, to look up nearest examples.")
    ] = False
    max_children: Annotated[
        int | None,
        Field(
            ge=2,
            lt=2**31,
            description="Boundary: the most children of a node; 50, or more with many classes.",
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        Field(
            ge=0,
            allow_inf_nan=False,
            description="Boundary regression: an error this small, in the target's units, counts "
            "as right. By default chosen on validation rows.",
        ),
    ] = None
    guard: Annotated[
        bool | None,
        Field(
            description="Boundary: let lessons vote, so that a wrong one does little harm. Off, "
            "they are inserted by the published rule. [default: on]"
        ),
    ] = None
