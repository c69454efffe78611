"""Small boundary models for tests, and the published tree in plain Python to check them against."""

import numpy as np

from softwood.columns import Column
from softwood.data.dataset import Dataset
from softwood.data.images import shape_of
from softwood.labels import TargetSchema
from softwood.lessons.state import Teach
from softwood.loading import open_bundle
from softwood.schema import Schema
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.data.reading import with_ranges


def dataset(x, y):
    """Labels that are floats make a regression."""
    x, y = np.asarray(x, dtype=float), np.asarray(y)
    if x.ndim > 2:
        schema = Schema(image=shape_of(x))
    else:
        schema = Schema(tuple(Column(name=f"x{at}", type="number") for at in range(x.shape[1])))
    if y.dtype.kind == "f":
        labels = y.reshape(len(y), -1)
        target_schema = TargetSchema("regression", tuple(f"y{at}" for at in range(labels.shape[1])))
    else:
        classes, labels = np.unique(y, return_inverse=True)
        target_schema = TargetSchema("classification", ("y",), tuple(classes.tolist()))
    return with_ranges(Dataset(schema, target_schema, schema.parse(x), labels))


def blobs(rows, seed=0, columns=4, classes=3, apart=2.5):
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    return rng.normal(size=(rows, columns)) + apart * np.eye(classes, columns)[y], y


def bars(rows, seed=0, shape=(8, 8)):
    """Noisy byte images of a bright line, lying (0) or standing (1)."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    x = rng.integers(0, 60, (rows, *shape))
    for image, standing in zip(x, y, strict=True):
        image.swapaxes(0, standing)[rng.integers(2, 6)] = 255
    return x, y


def trained(x, y, validation=None, **settings):
    """A model, on the raw input unless `embedding` says otherwise."""
    settings = BoundarySettings.checked(**{"embedding": "none", **settings})
    return open_bundle(train_boundary(dataset(x, y), validation, settings), threads=1)


def lessons(model, x, labels, batch=0, first=0):
    ids, batches = [f"t{first + at}" for at in range(len(x))], np.broadcast_to(batch, len(x))
    return Teach(ids, batches, model.records(model.schema.parse(x)), labels)


class PlainTree:
    """Mathy and others' boundary tree. Nodes are numbered in the order that they were added."""

    def __init__(self, points, labels, most):
        self.points, self.labels, self.parents, self.most = [points[0]], [labels[0]], [None], most
        for point, label in zip(points[1:], labels[1:], strict=True):
            final = self.path(point)[-1]
            if self.labels[final] != label:
                self.points.append(point)
                self.labels.append(label)
                self.parents.append(final)

    def children(self, node):
        return [each for each, parent in enumerate(self.parents) if parent == node]

    def candidates(self, node):
        children = self.children(node)
        return children + [node] * (len(children) < self.most)

    def path(self, query):
        path = [0]
        while True:
            distances = {
                each: np.linalg.norm(self.points[each] - query)
                for each in self.candidates(path[-1])
            }
            if (nearest := min(distances, key=distances.get)) == path[-1]:
                return path
            path.append(nearest)
