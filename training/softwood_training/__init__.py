"""Train soft forests and boundary trees with torch, and export them as bundles."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from softwood.errors import MissingExtraError

if TYPE_CHECKING:
    from softwood_training.estimators import (
        BoundaryTreeClassifier,
        BoundaryTreeRegressor,
        SoftForestClassifier,
        SoftForestRegressor,
    )
    from softwood_training.forest.pruning import prune
    from softwood_training.layers import BoundaryTreeLoss, SoftForest
    from softwood_training.plots import plot

__all__ = [
    "BoundaryTreeClassifier",
    "BoundaryTreeLoss",
    "BoundaryTreeRegressor",
    "SoftForest",
    "SoftForestClassifier",
    "SoftForestRegressor",
    "plot",
    "prune",
]
_MODULES = {
    "SoftForest": "layers",
    "BoundaryTreeLoss": "layers",
    "plot": "plots",
    "prune": "forest.pruning",
}

# Here, so that `softwood --help` can list them without importing matplotlib or torch.
PICTURES = {
    **dict.fromkeys(["path", "waterfall", "pixels", "tree"], "row"),
    **dict.fromkeys(["wavelets", "embedding", "learning", "surface"], "labelled rows"),
    "importance": None,
}
"""What `plot` can draw, and the data that each picture takes."""


def require_extra(purpose: str) -> None:
    if not all(map(find_spec, ["torch", "onnx", "sklearn", "matplotlib"])):
        raise MissingExtraError(purpose, "train")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `softwood --help` is quick and works without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra(name)
    module = _MODULES.get(name, "estimators")
    return getattr(import_module(f"{__name__}.{module}"), name)
