"""The embedding that the settings ask for, as a graph: trained here, frozen, or none."""

import copy
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from softwood.boundary.embedding import Embedder
from softwood.dataset import Dataset
from softwood.errors import SettingError
from softwood.inputs.encoding import Encoder
from softwood.runtime.graph import Graph
from softwood.runtime.threads import available_threads
from softwood.schema import Schema
from softwood_training import networks
from softwood_training.boundary.fitting import Schedule, Trainer
from softwood_training.boundary.frozen import frozen, identity, raw_features, with_hidden_layers
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.export import export
from softwood_training.features import standard_features
from softwood_training.progress import Progress
from softwood_training.running.devices import seeded
from softwood_training.running.jobs import Job
from softwood_training.running.loops import Runner


@dataclass(frozen=True)
class Embedding:
    schema: Schema
    graph: bytes
    embed: Embedder


def is_trained(settings: BoundarySettings) -> bool:
    return settings.embedding in ("mlp", "cnn") or isinstance(settings.embedding, nn.Module)


def is_frozen(settings: BoundarySettings) -> bool:
    named = isinstance(settings.embedding, str | os.PathLike)
    return named and Path(settings.embedding).suffix.casefold() == ".onnx"


def make_embedding(
    data: Dataset, held: Dataset, settings: BoundarySettings, progress: Progress, runner: Runner
) -> Embedding:
    """`settings` must have their choices made: `standardise` and `max_children` are not None."""
    schema = standard_features(data) if settings.standardise else raw_features(data)
    encoder = Encoder(schema)
    if settings.embedding == "none":
        return Embedding(schema, identity(encoder.width), Embedder(encoder, None, settings.metric))
    if is_frozen(settings):
        graph = frozen(Path(settings.embedding), schema)
    else:
        with seeded(settings):
            network = build_network(schema, settings)
            schedule = Schedule.of(data, settings, runner.ranks.rows_on_disk)
            start = partial(Trainer, network, schedule, held, settings)
            job = Job("embedding", network, start, replace(data, schema=schema))
            track = partial(progress.track, description="Training the embedding")
            runner.train([job], settings, track)
        graph = with_hidden_layers(export(network, encoder.width, ["embedding"]))
    session = Graph(graph, available_threads())
    return Embedding(schema, graph, Embedder(encoder, session, settings.metric))


def build_network(schema: Schema, settings: BoundarySettings) -> nn.Module:
    """A fresh network from flat features to (rows, dimensions)."""
    features, image = Encoder(schema).width, schema.image
    shape = (image.height, image.width, image.channels) if image else None
    if settings.embedding == "mlp":
        return networks.mlp(features, settings.dimensions, settings.width)
    if shape and settings.embedding == "cnn":
        return networks.cnn(shape, settings.dimensions, settings.width)
    assert isinstance(settings.embedding, nn.Module)
    before = [networks.Planes(shape)] if shape else []
    network = nn.Sequential(*before, copy.deepcopy(settings.embedding), nn.Flatten()).cpu().eval()
    try:
        network(torch.zeros(2, features))
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        given = f"{image.channels}, {image.height}, {image.width}" if image else features
        message = f"the embedding must turn (rows, {given}) float32 into one tensor: {error}"
        raise SettingError(message) from None
    return network
