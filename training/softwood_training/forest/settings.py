"""The settings of a soft forest. Those left at None are chosen on validation rows."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from softwood_training.forest.losses import LossName
from softwood_training.settings import Settings

GateKind = Literal["linear", "mlp"]
LeafKind = Literal["constant", "linear", "quadratic"]
Schedule = Literal["joint", "alternating"]

MAX_DEPTH = 16
MAX_GATES = 1 << 19


@dataclass(kw_only=True, eq=False, repr=False)
class ForestSettings(Settings):
    trees: Annotated[
        int | None,
        Field(ge=1, description="Forests: how many trees; by default, as many as predict quickly."),
    ] = None
    depth: Annotated[
        int | None,
        Field(ge=1, le=MAX_DEPTH, description="Forests: gates on a path; chosen if not given."),
    ] = None
    gates: Annotated[
        GateKind, Field(description="Forests: a gate is logistic, or a small network.")
    ] = "linear"
    leaves: Annotated[
        LeafKind, Field(description="Forests: what kind of function of the row a leaf is.")
    ] = "constant"
    embedding: Annotated[
        Literal["none", "mlp", "cnn"] | Any,
        Field(description="Forests: a backbone (none, mlp or cnn) to train in front of the trees."),
    ] = "none"
    """Or a `torch.nn.Module` from (rows, features) to (rows, width). A copy of it is trained."""
    schedule: Annotated[
        Schedule,
        Field(description="Forests: train leaves with the gates, or solve for them each epoch."),
    ] = "joint"
    epochs: Annotated[
        int | None,
        Field(ge=1, description="Forests: passes over the rows; chosen if not given."),
    ] = None
    sparsity: Annotated[
        float | None,
        Field(
            ge=0,
            allow_inf_nan=False,
            description="Forests: how hard gates are pushed to use few columns, from 0 to about 5;"
            " chosen if not given.",
        ),
    ] = None
    bins: Annotated[
        bool | None,
        Field(description="Forests: let gates cut numbers into bins; chosen if not given."),
    ] = None
    loss: Annotated[
        LossName | None,
        Field(description="Forests: what a regression minimises; by default squared error."),
    ] = None
    threshold: Annotated[
        float | None,
        Field(
            ge=0, le=1, description="Forests: predict the positive class from this probability up."
        ),
    ] = None
