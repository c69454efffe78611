"""A torch module as an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Sequence

import onnx
import torch

from softwood.errors import SettingError

OPSET = 17


def export(module: torch.nn.Module, features: int, outputs: Sequence[str]) -> bytes:
    """The graph of a module that takes (rows, features) float32, for any number of rows."""
    module = copy.deepcopy(module).cpu().eval()
    file = io.BytesIO()
    # The tracing exporter is deprecated, but takes milliseconds where its successor takes
    # seconds, which a grid search would pay at every fit.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                module,
                (torch.zeros(2, features),),
                file,  # type: ignore[arg-type]
                input_names=["features"],
                output_names=list(outputs),
                dynamic_axes={name: {0: "rows"} for name in ["features", *outputs]},
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise SettingError(f"the module cannot be exported to ONNX: {error}") from None
    onnx.checker.check_model(file.getvalue())
    return file.getvalue()
