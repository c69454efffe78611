"""A small model of every kind that can be taught, each trained once."""

from functools import cache

from boundaries import blobs, dataset, trained
from softwood.loading import open_bundle
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest

BOUNDARY = {
    "boundary": {},
    "boundary forest": {"trees": 3},
    "learned": {"embedding": "mlp", "epochs": 10, "width": 32},
    "no examples": {"embedding": "mlp", "epochs": 10, "width": 32, "examples": False},
    "boundary regression": {"tolerance": 0.5},
    "inserting": {"guard": False},
    "inserting narrow": {"guard": False, "max_children": 2},
    "inserting all": {"guard": False, "keep_all": True},
    "inserting regression": {"guard": False, "tolerance": 0.5, "trees": 3},
}
KINDS = [*BOUNDARY, "forest", "forest regression"]
CLASSIFIERS = [kind for kind in KINDS if "regression" not in kind]
VOTING = [kind for kind in KINDS if "inserting" not in kind]


def forest(x, y, **settings):
    settings = ForestSettings.checked(**{"trees": 4, "depth": 3, "epochs": 30, **settings})
    return open_bundle(train_forest(dataset(x, y), None, settings), threads=1)


@cache
def _bundle(kind):
    x, y = blobs(300)
    y = y * 1.0 if "regression" in kind else y
    return (trained(x, y, **BOUNDARY[kind]) if kind in BOUNDARY else forest(x, y)).bundle


def learner(kind):
    """Untaught, and the caller's own."""
    return open_bundle(_bundle(kind), threads=1)
