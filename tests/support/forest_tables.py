"""Small made-up datasets and quick settings for the tests of forest training."""

import numpy as np

from softwood.columns import Column
from softwood.data.dataset import Dataset
from softwood.data.images import shape_of
from softwood.labels import TargetSchema
from softwood.schema import Schema
from softwood_training.data.reading import with_ranges
from softwood_training.forest.losses import Objective, fitted_loss
from softwood_training.forest.settings import ForestSettings

QUICK = {"trees": 8, "depth": 3, "epochs": 10, "sparsity": 0.5, "bins": False}


def quick(**changes):
    return ForestSettings(**QUICK | changes)


def labelled(values, labels, weights=None, categories=None):
    """Integer labels are classes. `categories` maps a column's number to how many it has."""
    values, labels = np.asarray(values, dtype=float), np.asarray(labels)
    if labels.dtype.kind in "bi":
        labels = labels.astype(np.int64)
        target_schema = TargetSchema("classification", ("y",), tuple(range(labels.max() + 1)))
    else:
        labels = labels.reshape(len(labels), -1)
        target_schema = TargetSchema("regression", tuple(f"y{at}" for at in range(labels.shape[1])))
    if values.ndim > 2:
        schema = Schema(image=shape_of(values))
        return Dataset(schema, target_schema, schema.parse(values), labels, weights)
    columns = [
        Column(name=f"x{at}", type="category", categories=tuple(map(str, range(categories[at]))))
        if at in (categories or {})
        else Column(name=f"x{at}", type="number")
        for at in range(values.shape[1])
    ]
    return with_ranges(Dataset(Schema(tuple(columns)), target_schema, values, labels, weights))


def curved(task, rows=400, seed=0):
    """Four columns, of which the last is noise. No linear model fits the labels."""
    values = np.random.default_rng(seed).normal(size=(rows, 4))
    curve = values[:, 0] * values[:, 1] + values[:, 2]
    labels = {
        "two": curve > 0,
        "three": np.digitize(curve, [-0.6, 0.6]),
        "value": 50 + 10 * curve,
        "values": np.stack([curve, 1000 * np.abs(values[:, 0])], axis=1),
    }
    return labelled(values, labels[task])


def bars(rows=200, seed=0):
    """8 x 8 images with one bright row or one bright column."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 60, size=(rows, 8, 8)), np.arange(rows) % 2
    images[np.arange(rows), random.integers(1, 7, rows)] = 255
    return labelled(np.where(labels[:, None, None], images, images.transpose(0, 2, 1)), labels)


def objective_of(data, **settings):
    return Objective.of(fitted_loss(data, quick(**settings)), data)
