"""A trained forest as a bundle, and back again."""

from dataclasses import replace

import numpy as np
from torch import nn

from softwood.arrays import Floats
from softwood.bundle import GRAPH, Bundle
from softwood.data.encoding import Encoder
from softwood.errors import UnsupportedError
from softwood.forest.graphs import LEAF_GRAPH, Link
from softwood.forest.wavelets import Trees
from softwood.runtime import Graph, available_threads, chunks
from softwood_training.export.forest import ForestGraph, backbone_in
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.surgery import assembled, is_leaf, parts_of
from softwood_training.networks import export

_PREFIX = "forest."
# The core reads these names as a promise of the closed form, so they are used only where it holds.
_LINEAR_GATES = {"gates.weight": "gate_weights", "gates.bias": "gate_bias"}
_CONSTANT_LEAVES = {"leaves.value": "leaves"}
_FITTED_TO_FOREST = ("lessons", "summary")  # details whose arrays go with the old forest


def with_forest(bundle: Bundle, forest: SoftForest, backbone: nn.Module | None = None) -> Bundle:
    """The bundle with this forest's graphs and arrays, and no statistics yet.

    The forest's outputs are on the scale of the bundle's link; two classes have one logit. Without
    `backbone`, any that the bundle already has stays in front of it.
    """
    monotone = Monotone.of(bundle, forest)
    if monotone and not monotone.holds(forest):
        raise UnsupportedError("this change to the forest would break its monotone constraints")
    trees, parts, link = forest.trees, parts_of(forest), Link.of(bundle)
    classes, width = len(bundle.target_schema.classes), forest.in_features
    front = backbone_in(bundle.graphs.get(GRAPH, b""))
    if front or backbone is not None:
        width = Encoder(bundle.schema).width
        front = front if backbone is None else export(backbone, width)

    # In the graphs and the public leaves, the first of two classes has a logit too, which is 0.
    padded = {
        name: np.insert(part, 0, 0, axis=1) if classes == 2 and is_leaf(name) else part
        for name, part in parts.items()
    }
    graphs = {GRAPH: ForestGraph(padded, width, front, bool(monotone)).answers(trees, link.scale)}
    if forest.leaves.degree:
        graphs[LEAF_GRAPH] = ForestGraph(padded, width, front).leaves()

    public = {} if forest.leaves.degree else dict(_CONSTANT_LEAVES)
    if forest.gate_kind == "linear" and front is None:
        public |= _LINEAR_GATES
    arrays = {
        public.get(name, _PREFIX + name): (padded if name in public else parts)[name]
        for name in parts
    }
    arrays |= {"roots": trees.roots, "left": trees.left, "right": trees.right}
    details = {name: each for name, each in bundle.details.items() if name not in _FITTED_TO_FOREST}
    graphs = {**bundle.graphs, **graphs}
    return link.recorded_in(replace(bundle, graphs=graphs, arrays=arrays, details=details))


def forest_of(bundle: Bundle) -> SoftForest:
    """The forest that `with_forest` was given. It takes what `inputs_of` gives."""
    arrays = bundle.arrays
    parts = {name.removeprefix(_PREFIX): arrays[name] for name in arrays if _PREFIX in name}
    public = _LINEAR_GATES | _CONSTANT_LEAVES
    parts |= {name: arrays[stored] for name, stored in public.items() if stored in arrays}
    if len(bundle.target_schema.classes) == 2:
        parts["leaves.value"] = parts["leaves.value"][:, -1:]
    return assembled(Trees(arrays["roots"], arrays["left"], arrays["right"]), parts)


def inputs_of(bundle: Bundle, values: Floats) -> Floats:
    """What the bundle's trees see of these rows: their features, or the backbone's output."""
    encoder, front = Encoder(bundle.schema), backbone_in(bundle.graphs[GRAPH])
    if front is None:
        return encoder(values)
    graph = Graph(front, available_threads())
    return np.concatenate([graph(encoder(values[rows]))[0] for rows in chunks(len(values), 256)])
