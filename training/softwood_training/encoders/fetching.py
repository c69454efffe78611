"""An encoder by name or from a folder, ready for a bundle.

A pretrained image model as an encoder's files.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from transformers import AutoImageProcessor

from softwood.bundle import Bundle
from softwood.data.encoders import (
    CONFIG,
    GRAPH,
    EncoderFiles,
    EncoderKind,
    PhotoConfig,
    pixels,
    shared,
)
from softwood.errors import MissingExtraError, SettingError, SoftwoodError, quoted
from softwood.runtime import Graph
from softwood.versions import MANIFEST, versions
from softwood_training.encoders.graphs import Editor, load_network, published, traced
from softwood_training.encoders.source import Source, UnusableError

_OUTPUTS = ("image_embeds", "pooler_output", "last_hidden_state")  # the best first


def photo_files(source: Source, model: Any) -> dict[str, bytes]:
    """`model` is its configuration."""
    if not {"preprocessor_config.json", "processor_config.json"} & set(source.listing):
        raise UnusableError("it takes no pictures: it has no preprocessor_config.json")
    if getattr(model, "is_encoder_decoder", False):
        raise UnusableError("it gives text or boxes for a picture, and not a vector")
    processor = AutoImageProcessor.from_pretrained(
        source.folder, trust_remote_code=False, backend="pil"
    )
    config = PhotoConfig(**source.origin.model_dump(), dimensions=0, **_preprocessing(processor))
    # A processor is code and may do anything, so see that these few settings do the same.
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 402, 3), np.uint8))
    ours, theirs = pixels(probe, config), np.asarray(processor(probe)["pixel_values"][0])
    if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > 0.02 * theirs.std():
        raise UnusableError(f"its preprocessing, {type(processor).__name__}, is not supported")

    content = (_published(source) or _exported(source, torch.tensor(ours))).SerializeToString()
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
    if ranks[name] == 3:
        editor.set_output(editor.token(name, 0))
    else:
        editor.set_output(
            editor.node(
                "Flatten", editor.node("GlobalAveragePool", name) if ranks[name] == 4 else name
            )
        )
    return graph


def _exported(source: Source, probe: torch.Tensor) -> onnx.ModelProto:
    network, pooler_is_trained = load_network(source, "pixel_values")

    def vectors(photos: torch.Tensor) -> Any:
        outputs = getattr(network, "get_image_features", network)(pixel_values=photos)
        if pooler_is_trained and outputs.get("pooler_output") is not None:
            return outputs.pooler_output.flatten(1)
        return outputs.last_hidden_state[:, 0]  # the class token

    return traced(network, vectors, probe[None], probe[None].flip(2))


DEFAULTS: dict[EncoderKind, str] = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "photo": "facebook/dinov2-small",
}


def prepare_encoder(
    name: str | Path | None, kind: EncoderKind, note: Callable[[str], None] = lambda _: None
) -> tuple[EncoderFiles, str, int]:
    """An encoder's files, the name of the one that describes it, and the length of its vectors.

    `name` is a model on Hugging Face, a folder that holds one, or a softwood model whose encoder
    is to be used again. Raises SettingError.
    """
    name = DEFAULTS[kind] if name is None else str(name)
    folder = Path(name).expanduser()
    if (folder / MANIFEST).exists() or versions(folder):
        files = shared(Bundle.read(folder).schema.files)
        if not files or files.config.kind != kind:
            raise SettingError(f"the model in {folder} has no {kind} encoder")
    else:
        note(f"Preparing the encoder {name}.")
        files = shared(convert(name, kind))
    config = files.config
    revision = f"revision {config.revision[:12]}, " if config.revision else ""
    note(
        f"Encoder: {config.name} ({revision}licence {config.licence or 'not stated'}), "
        f"{config.dimensions:,} dimensions."
    )
    return files, CONFIG, config.dimensions


def convert(name: str, kind: EncoderKind, rounding: bool = True) -> Mapping[str, bytes]:
    """A pretrained model's files for a bundle. Without `rounding`, weights stay 32-bit."""
    try:  # transformers takes seconds to import, which training on a plain table need not pay
        from transformers import CONFIG_MAPPING, AutoConfig

        from softwood_training.encoders.source import Source, UnusableError, first_line
        from softwood_training.encoders.text import text_files
    except ModuleNotFoundError:
        raise MissingExtraError("Preparing an encoder", "train") from None

    try:
        with _quiet():
            source = Source.find(name)
            if not (model_type := source.json("config.json").get("model_type")):
                raise UnusableError("it has no config.json that gives a model_type")
            if model_type not in CONFIG_MAPPING or source.json("config.json").get("auto_map"):
                raise UnusableError("it needs code of its own, and such code is never run")
            model = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
            if kind == "photo":
                return photo_files(source, model)
            return text_files(source, model, rounding)
    except SoftwoodError:
        raise
    except Exception as error:  # a stranger's files can fail in any way, in five libraries
        raise SettingError(
            f"{quoted(name)} cannot be used as a {kind} encoder: {first_line(error)}. "
            f"{DEFAULTS[kind]} is one that can"
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """What the libraries would warn of, such as weights that a file lacks, is checked here."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    hook = logging.set_tqdm_hook(lambda bar, args, named: bar(*args, **named | {"disable": True}))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
