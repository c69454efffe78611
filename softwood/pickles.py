"""Opening the models and estimators that release 0.1.0 pickled.

A pickle now holds a bundle's bytes and one public name. Those of 0.1.0 hold the objects inside a
bundle, under the names that they had then, and `pickle.load` offers no hook for translating a
name. So importing softwood puts back the names that have gone. These must also stay, and be added
to `_MOVED` if they move:

    softwood.bundle.Bundle
    softwood.schema.Schema(columns, image, files)
    softwood.columns.Column, Encoding and ImageShape
    softwood.forest.model.ForestModel(bundle, threads)
    softwood.boundary.model.BoundaryModel(bundle, threads)

So must `softwood_training.networks.Planes`, which is in an estimator's pickled backbone.
"""

import json
import pkgutil
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from softwood.bundle import Bundle, content_files, hashes_of, with_checksum
from softwood.versions import MANIFEST, manifest_bytes

# For each released module, its names that are gone, and what now stands for each.
_MOVED = {
    "softwood.encoders": {},
    "softwood.encoders.files": {"shared": "builtins:dict"},
    "softwood_training.estimator": {"_Opened": "softwood.loading:open_bundle"},
    "softwood_training.forest.estimators": {
        "SoftForestClassifier": "softwood_training:SoftForestClassifier",
        "SoftForestRegressor": "softwood_training:SoftForestRegressor",
    },
    "softwood_training.boundary.estimators": {
        "BoundaryTreeClassifier": "softwood_training:BoundaryTreeClassifier",
        "BoundaryTreeRegressor": "softwood_training:BoundaryTreeRegressor",
    },
}


def install() -> None:
    for name, members in _MOVED.items():
        module = sys.modules.setdefault(name, ModuleType(name))
        # Looked up on use, since the estimators import torch.
        vars(module)["__getattr__"] = partial(_moved_member, members)
    vars(sys.modules["softwood.labels"])["Outcome"] = SimpleNamespace
    Bundle.__setstate__ = _restore_bundle  # type: ignore[attr-defined]


def upgraded_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's pickled attributes, under today's names."""
    if "_opened" in state:
        state["_model"] = state.pop("_opened")
    return state


def _moved_member(members: dict[str, str], name: str) -> Any:
    if name not in members:
        raise AttributeError(name)
    return pkgutil.resolve_name(members[name])


def _restore_bundle(bundle: Bundle, state: dict[str, Any]) -> None:
    """Make the files that the release would have saved, and read those."""
    schema = state["schema"]
    files = content_files(state["graphs"], schema.files, state["arrays"])
    if "_as_read" in state:
        manifest = json.loads(state["_as_read"][1])
    else:
        content = {
            "format": 2 if "reading" in state else 1,
            "kind": state["kind"],
            **vars(state["outcome"]),
            "columns": [_fields(column) for column in schema.columns],
            "image": _fields(schema.image),
            **{
                key: state[key]
                for key in ("settings", "scores", "details", "reading")
                if key in state
            },
            "files": hashes_of(files),
        }
        content["scores"] = {name: float(score) for name, score in state["scores"].items()}
        manifest = with_checksum(content)
    vars(bundle).update(vars(Bundle.from_files({**files, MANIFEST: manifest_bytes(manifest)})))


def _fields(part: Any) -> Any:
    """The fields that a part of the manifest was pickled with, which may be fewer than today's."""
    if not isinstance(part, BaseModel):
        return part
    return {name: _fields(value) for name, value in vars(part).items()}
