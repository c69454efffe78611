"""Train soft forests and boundary trees with torch, and export them as bundles."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from softwood.errors import MissingExtraError

if TYPE_CHECKING:
    from softwood_training.boundary.estimators import BoundaryTreeClassifier, BoundaryTreeRegressor
    from softwood_training.forest.estimators import SoftForestClassifier, SoftForestRegressor
    from softwood_training.forest.module import SoftForest

__all__ = [
    "BoundaryTreeClassifier",
    "BoundaryTreeRegressor",
    "SoftForest",
    "SoftForestClassifier",
    "SoftForestRegressor",
]

# Imported on first use, so that `softwood --help` is quick and works without torch.
_MODULES = {
    "BoundaryTreeClassifier": "boundary.estimators",
    "BoundaryTreeRegressor": "boundary.estimators",
    "SoftForest": "forest.module",
    "SoftForestClassifier": "forest.estimators",
    "SoftForestRegressor": "forest.estimators",
}


def require_extra(purpose: str) -> None:
    if not all(map(find_spec, ["torch", "onnx", "sklearn", "matplotlib"])):
        raise MissingExtraError(purpose, "train")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
