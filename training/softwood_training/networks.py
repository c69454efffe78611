"""The networks that embed rows or stand in front of a forest, and their export to ONNX.

Each takes a batch of features, (rows, features). Images are flat, in height, width, channel order.
"""

import copy
import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from softwood.columns import ImageShape
from softwood.errors import SettingError
from softwood_training.export.builder import OPSET


class Planes(nn.Module):
    """Turn flat images into (rows, channels, height, width), as convolutions take them."""

    def __init__(self, image: ImageShape) -> None:
        super().__init__()
        self.shape = image.height, image.width, image.channels

    def forward(self, features: Tensor) -> Tensor:
        # This is only a view, in the channels-last layout that is fastest on a CPU.
        return features.reshape(-1, *self.shape).permute(0, 3, 1, 2)


def mlp(features: int, outputs: int, width: int = 400, dropout: float = 0.0) -> nn.Sequential:
    """Two hidden layers of `width` units. A training batch needs two rows or more."""
    return nn.Sequential(
        nn.Linear(features, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(width, outputs),
    )


def cnn(image: ImageShape, outputs: int, width: int = 128, dropout: float = 0.0) -> nn.Sequential:
    """Strided convolutions down to at most 4 x 4 pixels, then one hidden layer of `width` units."""
    height, breadth, channels = image.height, image.width, image.channels
    layers: list[nn.Module] = [Planes(image)]
    halvings = ((max(height, breadth) - 1) // 4).bit_length()
    # Small images get as many layers as others, and keep their size through the first ones.
    strides = [1] * (3 - halvings) + [2] * halvings
    for depth, stride in enumerate(strides):
        kernel, filters = (5, 24) if depth == 0 else (3, min(32 + 16 * depth, 128))
        layers += [
            nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=False),
            nn.BatchNorm2d(filters),
            nn.ReLU(),
        ]
        height, breadth, channels = -(-height // stride), -(-breadth // stride), filters
    layers += [
        nn.Flatten(),
        nn.Linear(height * breadth * channels, width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(width, outputs),
    ]
    network = nn.Sequential(*layers)
    for layer in network:
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return network


def check_images(image: ImageShape | None, embedding: object, shift: int) -> None:
    if not image and (embedding == "cnn" or shift):
        flag = "--embedding cnn" if embedding == "cnn" else "--shift"
        raise SettingError(f"{flag} needs images: an .npz file whose x has 3 or 4 axes")
    if image and shift >= max(image.height, image.width):
        raise SettingError(f"--shift {shift} would move the images out of sight")


@torch.no_grad()
def output_width(module: nn.Module, features: int, shape: str) -> int:
    """Raises SettingError if a user's module cannot take the rows. `shape` is for that message."""
    wanted = f"the embedding must turn (rows, {shape}) features into (rows, width)"
    try:
        embedded = module.eval()(torch.zeros(2, features))
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise SettingError(f"{wanted}, but it failed: {error}") from None
    if not isinstance(embedded, Tensor) or embedded.ndim != 2:
        raise SettingError(f"{wanted}, as one tensor with two axes")
    return embedded.shape[1]


def shifted(
    features: Tensor, image: ImageShape, pixels: int, random: torch.Generator | None = None
) -> Tensor:
    """Move each flat image by its own random offset of up to `pixels`, repeating its edges."""
    height, width, channels = image.height, image.width, image.channels
    rows, device = features.shape[0], features.device
    down, right = torch.randint(-pixels, pixels + 1, (2, rows, 1), generator=random).to(device)
    lines = (torch.arange(height, device=device) - down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) - right).clamp(0, width - 1)
    sources = (lines[:, :, None] * width + columns[:, None, :]).reshape(rows, -1, 1)
    images = features.reshape(rows, -1, channels)
    return images.gather(1, sources.expand(-1, -1, channels)).reshape(rows, -1)


def export(module: nn.Module, features: int) -> bytes:
    """The graph of a module that embeds (rows, features) float32, for any number of rows."""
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
                output_names=["embedding"],
                dynamic_axes={name: {0: "rows"} for name in ("features", "embedding")},
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise SettingError(f"the module cannot be exported to ONNX: {error}") from None
    onnx.checker.check_model(file.getvalue())
    return file.getvalue()
