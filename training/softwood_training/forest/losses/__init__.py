"""The losses that a forest can minimise. To add one, write its module and list it here.

They are listed by name and imported on use, so that `softwood --help` needs no torch.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from softwood.errors import SettingError
from softwood.labels import TargetSchema

if TYPE_CHECKING:
    from softwood_training.forest.losses.base import Loss

LOSSES = {
    "squared": "regression:SquaredError",
    "poisson": "regression:Poisson",
    "gamma": "regression:Gamma",
    "tweedie": "regression:Tweedie",
}
"""The choices of `--loss`, which is for regression."""

if TYPE_CHECKING:
    LossName = str
else:
    LossName = Literal[*LOSSES]


def loss_type(target_schema: TargetSchema, name: str | None) -> "type[Loss]":
    """The loss of this name, or else the usual one for the task."""
    if not target_schema.classes:
        place = LOSSES[name or "squared"]
    elif name is None:
        place = "log_loss:Logistic" if len(target_schema.classes) == 2 else "log_loss:Softmax"
    else:
        raise SettingError(f"--loss {name} is for numbers, not classes: add --task regression")
    found: type[Loss] = resolve_name(f"{__name__}.{place}")
    return found
