"""The embedding that the settings ask for, as an ONNX graph: trained here, frozen, or none."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from torch import nn

from softwood.columns import Encoding
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.errors import SettingError
from softwood.runtime import Graph
from softwood.schema import Schema
from softwood_training import networks
from softwood_training.boundary.fitting import EmbeddingJob
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.features import standard_features
from softwood_training.export.builder import Builder, Tensor, typed
from softwood_training.networks import export
from softwood_training.running.devices import seeded
from softwood_training.running.runner import Runner


def make_embedding(
    data: Dataset, held: Dataset, settings: BoundarySettings, runner: Runner
) -> tuple[Schema, bytes]:
    """The features and the graph. `standardise` and `max_children` must have been chosen."""
    schema = standard_features(data) if settings.standardise else _raw_features(data)
    if settings.embedding == "none":
        return schema, _identity(Encoder(schema).width)
    if settings.frozen_embedding:
        return schema, _frozen(Path(settings.embedding), schema)
    with seeded(settings):
        network, data = _build_network(schema, settings), replace(data, schema=schema)
        job = EmbeddingJob(network, data, held, settings, runner.ranks.rows_on_disk)
        runner.train([job], "Training the embedding")
    network.eval()
    # A user's module is the last but one in its network.
    runner.progress.backbone = network if isinstance(settings.embedding, str) else network[-2]
    return schema, _with_hidden_layers(export(network, Encoder(schema).width))


def _build_network(schema: Schema, settings: BoundarySettings) -> nn.Sequential:
    """A fresh network from flat features to (rows, dimensions)."""
    features, image = Encoder(schema).width, schema.image
    if settings.embedding == "mlp":
        return networks.mlp(features, settings.dimensions, settings.width)
    if image and settings.embedding == "cnn":
        return networks.cnn(image, settings.dimensions, settings.width)
    assert isinstance(settings.embedding, nn.Module)
    before = [networks.Planes(image)] if image else []
    network = nn.Sequential(*before, copy.deepcopy(settings.embedding), nn.Flatten()).cpu()
    given = f"{image.channels}, {image.height}, {image.width}" if image else str(features)
    networks.output_width(network, features, given)
    return network


def _raw_features(data: Dataset) -> Schema:
    """The schema that passes numbers and pixels on as they are. A missing number becomes 0."""
    schema = standard_features(data)
    if schema.image:
        return Schema(image=schema.image.model_copy(update={"centre": 0.0, "scale": 1.0}))
    columns = list(schema.columns)
    for at, column in enumerate(columns):
        if column.type == "number":
            encoding = Encoding(verbatim=True, centre=(0.0,), scale=(1.0,))
            columns[at] = column.model_copy(update={"encoding": encoding})
    return schema.with_columns(columns)


def _identity(features: int) -> bytes:
    g = Builder("raw/")
    output = _matrix(g.Identity("features", output="embedding"), features)
    return bytes(g.model([_matrix("features", features)], [output]).SerializeToString())


def _with_hidden_layers(content: bytes) -> bytes:
    """A network's graph, which also gives what its dense layers take in, for the lesson space."""
    model = onnx.load_from_string(content)
    taken = dict.fromkeys(node.input[0] for node in model.graph.node if node.op_type == "Gemm")
    for name in taken:
        if name != model.graph.input[0].name:
            model.graph.output.append(_matrix(name, f"width of {name}"))
    return bytes(model.SerializeToString())


def _frozen(path: Path, schema: Schema) -> bytes:
    """The user's encoder, made to take flat features and to give one flat vector a row."""
    try:
        model = onnx.load(path, format="protobuf")
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no whole ONNX file"
        raise SettingError(f"the encoder {path} cannot be read: {reason}") from None
    graph, width = model.graph, Encoder(schema).width
    constants = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in constants]
    kinds = [each.type.tensor_type.elem_type for each in inputs]
    if kinds != [TensorProto.FLOAT] or not graph.output:
        raise SettingError(
            f"the encoder {path} must have one float32 input; for any other, such as text, "
            "compute the vectors first and train with --embedding none --metric cosine"
        )
    # The file keeps its own opsets and functions, and gains a few operators at either end.
    g = Builder("softwood/")
    g.Identity(_as_declared(g, "softwood_features", inputs[0], schema), output=inputs[0].name)
    g.nodes += graph.node
    g.Flatten(graph.output[0].name, output="softwood_embedding")
    graph.input.remove(inputs[0])
    graph.input.insert(0, _matrix("softwood_features", width))
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(g.nodes)
    graph.initializer.extend(g.constants)
    graph.output.append(_matrix("softwood_embedding", "dimensions"))
    content = bytes(model.SerializeToString())
    try:
        onnx.checker.check_model(content)
        run = Graph(content, threads=1)
        shapes = [run(np.zeros((rows, width), np.float32))[0].shape for rows in (1, 3)]
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        problem = str(error).strip().splitlines()[0]
    else:
        if [rows for rows, _ in shapes] == [1, 3]:
            return content
        problem = "it does not give one vector for each row"
    raise SettingError(
        f"the encoder {path} does not run on any number of rows of {width} features: {problem}"
    )


def _as_declared(g: Builder, flat: Tensor, wanted: onnx.ValueInfoProto, schema: Schema) -> Tensor:
    """Flat features in the shape that the encoder's input declares."""
    sizes = [each.dim_value for each in wanted.type.tensor_type.shape.dim]
    if not (image := schema.image) or len(sizes) <= 2:
        return flat
    images = g.Reshape(flat, [-1, image.height, image.width, image.channels][: len(sizes)])
    channels_first = len(sizes) == 4 and sizes[1] == image.channels
    return g.Transpose(images, perm=[0, 3, 1, 2]) if channels_first else images


def _matrix(name: str, columns: int | str) -> onnx.ValueInfoProto:
    return typed(name, np.float32, ["rows", columns])
