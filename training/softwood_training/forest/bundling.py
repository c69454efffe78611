"""A trained forest as a bundle, and back again."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import onnx.compose
import onnx.utils
from torch import Tensor, nn

from softwood.arrays import Array, Floats
from softwood.bundle import GRAPH, Bundle
from softwood.data.encoding import Encoder
from softwood.errors import UnsupportedError
from softwood.forest.graphs import LEAF_GRAPH, Link, Scale
from softwood.forest.wavelets import Trees
from softwood.runtime import Graph, available_threads, chunks
from softwood_training.forest.losses import inverse_link, raw_outputs
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.surgery import assembled, parts_of
from softwood_training.networks import export

_EMBEDDING = "embedding"
_BACKBONE = "backbone/"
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
    front = _backbone_of(bundle)
    if backbone is not None:
        graph = export(backbone, Encoder(bundle.schema).width, [_EMBEDDING])
        front = onnx.compose.add_prefix(onnx.load_from_string(graph), _BACKBONE)
    trees, parts = forest.trees, parts_of(forest)
    forest = assembled(trees, parts)
    classes, link = len(bundle.target_schema.classes), Link.of(bundle)

    monotone = Monotone.of(bundle, forest)
    if monotone and not monotone.holds(forest):
        raise UnsupportedError("this change to the forest would break its monotone constraints")

    names = ["probabilities" if classes else "values", "raw", "gates"]
    module = (_PreciseGraph if monotone else _ForestGraph)(forest, link.scale)
    graphs = {GRAPH: export(module, forest.in_features, names)}
    if forest.leaves.degree:
        graphs[LEAF_GRAPH] = export(_LeafGraph(forest, link.scale), forest.in_features, ["leaves"])
    if front is not None:
        graphs = {name: _behind(front, graph) for name, graph in graphs.items()}

    public = {} if forest.leaves.degree else dict(_CONSTANT_LEAVES)
    if forest.gate_kind == "linear" and front is None:
        public |= _LINEAR_GATES
    arrays: dict[str, Array] = {public.get(name, _PREFIX + name): parts[name] for name in parts}
    if classes == 2 and "leaves" in arrays:
        arrays["leaves"] = np.pad(arrays["leaves"], [(0, 0), (1, 0)])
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
    encoder, front = Encoder(bundle.schema), _backbone_of(bundle)
    if front is None:
        return encoder(values)
    graph = Graph(front.SerializeToString(), available_threads())
    return np.concatenate([graph(encoder(values[rows]))[0] for rows in chunks(len(values), 256)])


class _ForestGraph(nn.Module):
    """What `model.onnx` computes after any backbone: the answer, raw outputs and gates."""

    def __init__(self, forest: SoftForest, scale: Scale) -> None:
        super().__init__()
        self.forest, self.scale = forest, scale

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs, gates = self.forest.route(inputs)
        return *inverse_link(outputs, self.scale), gates


class _PreciseGraph(_ForestGraph):
    """In float32, rounding alone would make a flat stretch of a monotone forest go up and down."""

    def __init__(self, forest: SoftForest, scale: Scale) -> None:
        super().__init__(copy.deepcopy(forest).double(), scale)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        answer, raw, gates = super().forward(inputs.double())
        return answer.float(), raw.float(), gates.float()


class _LeafGraph(nn.Module):
    def __init__(self, forest: SoftForest, scale: Scale) -> None:
        super().__init__()
        self.leaves, self.scale = forest.leaves, scale

    def forward(self, inputs: Tensor) -> Tensor:
        return raw_outputs(self.leaves(inputs), self.scale)


def _behind(front: onnx.ModelProto, graph: bytes) -> bytes:
    link = [(_BACKBONE + _EMBEDDING, "features")]
    model = onnx.compose.merge_models(front, onnx.load_from_string(graph), link)
    for node in model.graph.node:
        node.input[:] = ["features" if at == f"{_BACKBONE}features" else at for at in node.input]
    model.graph.input[0].name = "features"
    model.graph.value_info.extend(front.graph.output)  # by which the backbone is found again
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _backbone_of(bundle: Bundle) -> onnx.ModelProto | None:
    model, end = onnx.load_from_string(bundle.graphs.get(GRAPH, b"")), _BACKBONE + _EMBEDDING
    if all(each.name != end for each in model.graph.value_info):
        return None
    return onnx.utils.Extractor(model).extract_model(["features"], [end])
