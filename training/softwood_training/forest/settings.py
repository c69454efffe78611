"""The settings of a soft forest. Those left at None are chosen on validation rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from softwood.arrays import Floats
from softwood.data.cells import text_of
from softwood.data.dataset import Dataset
from softwood.errors import SettingError, quoted
from softwood_training.settings import Settings

GateKind = Literal["linear", "mlp"]
LeafKind = Literal["constant", "linear", "quadratic"]
LossName = Literal["squared", "poisson", "gamma", "tweedie"]
Schedule = Literal["joint", "alternating"]

# A name may hold commas and colons, so only a colon and a sign end it.
_CONSTRAINT = re.compile(r"\s*(.+?)\s*:\s*([+-])1?\s*(?:,|$)", re.DOTALL)

MAX_DEPTH = 16
MAX_GATES = 1 << 19


@dataclass(kw_only=True, eq=False, repr=False)
class ForestSettings(Settings):
    trees: Annotated[int | None, Field(ge=1)] = None
    """Forests: how many trees; by default, enough for 240 to 960 gates."""
    depth: Annotated[int | None, Field(ge=1, le=MAX_DEPTH)] = None
    """Forests: gates on a path; searched among 3, 4 and 6 if not given."""
    gates: GateKind = "linear"
    """Forests: a gate is logistic, or has four hidden units."""
    leaves: LeafKind = "constant"
    """Forests: what kind of function of the row a leaf is."""
    embedding: Literal["none", "mlp", "cnn"] | Any = "none"
    """Forests: a backbone (none, mlp or cnn) to train in front of the trees. Python also takes a
    torch module, of which a copy is trained."""
    schedule: Schedule = "joint"
    """Forests: train leaves with the gates, or solve for them each epoch."""
    epochs: Annotated[int | None, Field(ge=1)] = None
    """Forests: passes over the rows; chosen if not given."""
    sparsity: Annotated[float | None, Field(ge=0, allow_inf_nan=False)] = None
    """Forests: how hard gates are pushed to use few columns, from 0 to about 7; chosen if not
    given."""
    bins: bool | None = None
    """Forests: let gates cut numbers into bins; chosen if not given."""
    loss: LossName | None = None
    """Forests: what a regression minimises; by default squared error."""
    tweedie_power: Annotated[float | None, Field(gt=1, lt=2)] = None
    """Forests: for --loss tweedie, between 1 (Poisson) and 2 (gamma); 1.5 by default."""
    exposure: str | None = None
    """Forests: the column, such as years insured, that multiplies the rate."""
    interval: Annotated[float | None, Field(gt=0, lt=1)] = None
    """Forests: also give bounds that hold this share of targets."""
    monotone: str | dict[str, Annotated[int, Field(ge=-1, le=1)]] | None = None
    """Forests: COL:+ means that the prediction never falls as COL rises, and COL:- that it never
    rises. For two classes that is the probability of --positive. Separate several with commas."""
    threshold: Annotated[float | None, Field(ge=0, le=1)] = None
    """Forests: predict the --positive class from this probability up."""
    class_weight: Literal["balanced"] | dict[Any, float] | None = None
    """Forests: if balanced, each class has the same total weight. Python also takes a weight for
    each class. It multiplies the rows' own weights."""

    @property
    def parallel_jobs(self) -> bool:
        """Whether members and trials train side by side, each on one thread.

        A GPU or a backbone gains more from one large job, and dropout draws on torch's global
        random state. There, members with the same hyperparameters are one batched module.
        """
        return self.embedding == "none" and self.device == "cpu"

    @property
    def needs_all_rows(self) -> bool:
        """Whether memory must hold the rows, as it must to weigh their classes."""
        return bool(self.class_weight)

    @property
    def directions(self) -> dict[str, int]:
        """`monotone` by column, as 1 or -1. Raises SettingError."""
        if not isinstance(self.monotone, str):
            return {name.strip(): sign for name, sign in (self.monotone or {}).items() if sign}
        directions: dict[str, int] = {}
        rest = self.monotone
        while rest:
            if not (found := _CONSTRAINT.match(rest)):
                raise SettingError(f"--monotone wants COLUMN:+ or COLUMN:-, not {quoted(rest)}")
            if found[1] in directions:
                raise SettingError(f"--monotone names {quoted(found[1])} twice")
            directions[found[1]], rest = int(f"{found[2]}1"), rest[found.end() :]
        return directions

    def recorded(self) -> dict[str, Any]:
        recorded = super().recorded() | {"monotone": self.directions or None}
        if isinstance(weights := self.class_weight, dict):
            recorded["class_weight"] = {text_of(label): weights[label] for label in weights}
        return recorded


class Shortcuts(NamedTuple):
    """The work that a round of retraining spares a forest's training."""

    members: Sequence[Mapping[str, Any]] = ()
    """An earlier forest's `details.members`, which take the place of the search and its folds."""
    held: tuple[Dataset, Floats] | None = None
    """Rows, and the answers of a like forest that had not seen them, to stand in for the folds."""
    finish: bool = True
    """Without it the bundle can predict, but is not fit to explain, teach or save."""


NO_SHORTCUTS = Shortcuts()
