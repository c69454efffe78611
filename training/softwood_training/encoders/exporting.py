"""A pretrained model's ONNX graph: the one that it publishes, or one traced from its weights."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx.external_data_helper import uses_external_data
from transformers import AutoModel

from softwood.runtime.graph import Graph
from softwood_training.encoders.source import Source, UnusableError
from softwood_training.export import OPSET

_MAX_PARAMETERS = 500_000_000  # An ONNX file holds at most 2 GiB.


def published(source: Source) -> onnx.ModelProto | None:
    if (file := source.published_graph()) is None:
        return None
    model = onnx.load_model_from_string(file.read_bytes())
    return None if any(map(uses_external_data, model.graph.initializer)) else model


def load_network(source: Source, takes: str) -> tuple[Any, bool]:
    """The model in torch, and whether its pooler, if it has one, was trained."""
    source.fetch_weights()
    network, report = AutoModel.from_pretrained(
        source.folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if network.main_input_name != takes and not hasattr(network, "get_image_features"):
        raise UnusableError(f"it takes {network.main_input_name}, and not {takes}")
    # transformers fills in what a file lacks with random numbers.
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UnusableError(f"its weights lack {absent[0]}")
    if network.num_parameters() > _MAX_PARAMETERS:
        raise UnusableError(f"it has more than {_MAX_PARAMETERS:,} parameters")
    return network, not report["missing_keys"]


class _Call(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, call: Callable[[torch.Tensor], Any]) -> None:
        super().__init__()
        self.network, self._call = network, call

    def forward(self, inputs: torch.Tensor) -> Any:
        return self._call(inputs)


def traced(
    network: torch.nn.Module,
    call: Callable[[torch.Tensor], torch.Tensor],
    example: torch.Tensor,
    other: torch.Tensor,
) -> onnx.ModelProto:
    """The graph of `call`. The sizes in which `other` differs from `example` may vary."""
    module, file = _Call(network, call).eval(), io.BytesIO()
    varying = {at: f"size{at}" for at, size in enumerate(other.shape) if size != example.shape[at]}
    with torch.no_grad():
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": varying, "output": varying},
            opset_version=OPSET,
            dynamo=False,
        )
        expected = module(other).numpy()
    # Tracing follows one path through the model's code, which may hold for one shape only.
    found = Graph(file.getvalue(), 1)(other.numpy())[0]
    if not np.linalg.norm(found - expected) <= 1e-3 * np.linalg.norm(expected):
        raise UnusableError("it gives other vectors once it is exported to ONNX")
    return onnx.load_model_from_string(file.getvalue())
