"""Turning a pretrained model, named or in a folder, into the encoder that a bundle carries."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from softwood.bundle import Bundle
from softwood.data.encoders import CONFIG, EncoderFiles, EncoderKind, shared
from softwood.errors import MissingExtraError, SettingError, SoftwoodError, quoted
from softwood.versions import MANIFEST, versions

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

        from softwood_training.encoders.photo import photo_files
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
    except Exception as error:  # a model's files can fail in any way, in five libraries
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
