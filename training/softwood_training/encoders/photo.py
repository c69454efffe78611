"""A pretrained image model as an encoder's files."""

from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from transformers import AutoImageProcessor

from softwood.data.encoders import CONFIG, GRAPH, PhotoConfig, pixels
from softwood.runtime import Graph
from softwood_training.encoders.graphs import Editor, load_network, published, traced
from softwood_training.encoders.source import Source, UnusableError

_OUTPUTS = ("image_embeds", "pooler_output", "last_hidden_state")  # the best first


def photo_files(source: Source, model: Any) -> dict[str, bytes]:
    """`model` is its configuration."""
    if not {"preprocessor_config.json", "processor_config.json"} & set(source.listing):
        raise UnusableError("it takes no pictures: it has no preprocessor_config.json")
    if getattr(model, "is_encoder_decoder", False):
        raise UnusableError("it gives text or boxes for a picture, and not a vector")
    source.modules(supported=("Transformer", "CLIPModel", "Normalize"))
    truncate_dim = source.model_settings().get("truncate_dim")
    processor = AutoImageProcessor.from_pretrained(
        source.folder, trust_remote_code=False, backend="pil"
    )
    config = PhotoConfig(**source.origin.model_dump(), dimensions=0, **_preprocessing(processor))
    # A processor is code and may do anything, so see that these few settings do the same.
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 402, 3), np.uint8))
    ours, theirs = pixels(probe, config), np.asarray(processor(probe)["pixel_values"][0])
    if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > 0.02 * theirs.std():
        raise UnusableError(f"its preprocessing, {type(processor).__name__}, is not supported")

    graph = _published(source) or _exported(source, torch.tensor(ours))
    Editor(graph, "output").set_output(graph.graph.output[0].name, truncate_dim)
    content = graph.SerializeToString()
    config = config.model_copy(update={"dimensions": Graph(content, 1)(ours[None])[0].shape[1]})
    return {CONFIG: config.model_dump_json(indent=1).encode(), GRAPH: content}


def _preprocessing(processor: Any) -> dict[str, Any]:
    size = processor.size
    resize = size.get("shortest_edge") or (size["height"], size["width"])
    crop = (resize, resize) if isinstance(resize, int) else resize
    if (share := getattr(processor, "crop_pct", None)) and isinstance(resize, int):
        resize = int(resize / share) if resize < 384 else crop  # ConvNeXt's and ResNet's rule
    elif processor.do_center_crop:
        crop = processor.crop_size["height"], processor.crop_size["width"]
    factor = processor.rescale_factor if processor.do_rescale else 1
    normal = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, deviation = (np.broadcast_to(np.divide(each, factor), 3).tolist() for each in normal)
    geometry = {"resize": resize, "resample": int(processor.resample), "crop": crop}
    return geometry | {"mean": mean, "deviation": deviation}


def _published(source: Source) -> onnx.ModelProto | None:
    graph = published(source)
    if not graph or [each.name for each in graph.graph.input] != ["pixel_values"]:
        return None
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in graph.graph.output}
    if (name := next((each for each in _OUTPUTS if each in ranks), None)) is None:
        return None
    editor = Editor(graph, "pooling")
    if ranks[name] == 4:
        editor.set_output(editor.node("Flatten", editor.node("GlobalAveragePool", name)))
    else:
        editor.set_output(editor.token(name, 0) if ranks[name] == 3 else name)
    return graph


def _exported(source: Source, probe: torch.Tensor) -> onnx.ModelProto:
    network, pooler_is_trained = load_network(source, "pixel_values")

    def vectors(photos: torch.Tensor) -> Any:
        outputs = getattr(network, "get_image_features", network)(pixel_values=photos)
        if pooler_is_trained and outputs.get("pooler_output") is not None:
            return outputs.pooler_output.flatten(1)
        return outputs.last_hidden_state[:, 0]  # the class token

    return traced(network, vectors, probe[None], probe[None].flip(2))
