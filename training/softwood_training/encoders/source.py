"""A pretrained model's files, in a folder or on Hugging Face. Only data files are ever fetched."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.repocard import metadata_load
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    disable_progress_bars,
    validate_repo_id,
)

from softwood.data.encoders import Origin
from softwood.errors import SettingError, quoted

_CONFIGURATION = ["README.md", "*.json", "*.txt", "*.model"]
_PUBLISHED = ["onnx/model.onnx", "model.onnx"]
_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]
_PICKLED_WEIGHTS = ["pytorch_model*.bin"]


class UnusableError(Exception):
    """Why a model cannot be an encoder, as the end of a sentence that names it."""


@dataclass(frozen=True)
class Source:
    """The configuration is in `folder` from the start. Weights are fetched once they are wanted."""

    name: str
    folder: Path
    listing: tuple[str, ...]
    revision: str | None = None
    """None for the user's own folder."""

    @classmethod
    def find(cls, name: str) -> "Source":
        if (folder := Path(name).expanduser()).is_dir():
            return cls(folder.resolve().name, folder, _listed(folder))
        try:
            validate_repo_id(name)
        except HFValidationError:
            raise SettingError(
                f"the encoder {quoted(name)} is neither a folder nor a name on Hugging Face"
            ) from None
        try:
            found = HfApi().model_info(name, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        except Exception as error:  # the hub's own errors, and those of whichever client it uses
            return cls._cached(name, error)
        listing = tuple(each.rfilename for each in found.siblings or ())
        # By the file, since not every mirror of the hub can list a revision's tree.
        with disable_progress_bars():
            for file in _matching(listing, _CONFIGURATION):
                _download(name, found.sha, file)
        return cls(name, _snapshots(name) / str(found.sha), listing, found.sha)

    @classmethod
    def _cached(cls, name: str, failure: Exception) -> "Source":
        """Without the hub, an earlier download serves."""
        configs = sorted(_snapshots(name).glob("*/config.json"), key=lambda f: f.lstat().st_mtime)
        if not configs:
            raise _download_error(name, failure) from None
        folder = configs[-1].parent
        return cls(name, folder, _listed(folder), folder.name)

    @property
    def origin(self) -> Origin:
        card = self.folder / "README.md"
        facts = (metadata_load(card) if card.exists() else None) or {}
        licence = facts.get("license_name") or facts.get("license")
        licence = ", ".join(licence) if isinstance(licence, list) else licence
        return Origin(name=self.name, revision=self.revision, licence=licence)

    def json(self, file: str) -> Any:
        """A configuration file's content, or `{}` if the model has none."""
        return json.loads((self.folder / file).read_bytes()) if file in self.listing else {}

    def file(self, name: str) -> Path:
        if self.revision and not (self.folder / name).exists():
            _download(self.name, self.revision, name)
        return self.folder / name

    def settings(self, file: str, handled: Collection[str], **defaults: Any) -> dict[str, Any]:
        """A sentence-transformers file, in which no setting that could change a vector is ignored.

        `handled` are those that the caller follows, or that change nothing. Any other must be
        empty, or have its value in `defaults`.
        """
        settings: dict[str, Any] = self.json(file)
        for name, value in settings.items():
            if value and name not in handled and value != defaults.get(name):
                raise UnusableError(f"the setting {name} in its {file} is not supported")
        return settings

    def model_settings(self) -> dict[str, Any]:
        handled = ["prompts", "default_prompt_name", "truncate_dim"]
        handled += ["similarity_fn_name", "__version__"]
        file = "config_sentence_transformers.json"
        return self.settings(file, handled, model_type="SentenceTransformer")

    def modules(self, supported: Collection[str]) -> list[tuple[str, str]]:
        """The type and the folder of each step in `modules.json`, if there is one."""
        steps = []
        for step in self.json("modules.json"):
            kind = step["type"].rpartition(".")[2]
            if kind not in supported or not step["type"].startswith("sentence_transformers."):
                raise UnusableError(f"its {step['type']} module is not supported")
            steps.append((kind, step["path"]))
        return steps

    def published_graph(self) -> Path | None:
        """Its ONNX file, if it has no weights besides and the file holds all of its own.

        Fine-tuning writes new weights and leaves an ONNX file as it was, so the weights come first.
        """
        if "adapter_config.json" in self.listing:
            raise UnusableError("it has an adapter_config.json; merge the adapter into the weights")
        graphs = [name for name in _PUBLISHED if _matching(self.listing, [f"{name}*"]) == [name]]
        if not graphs or _matching(self.listing, _WEIGHTS):
            return None
        if not self.revision and (pickles := _matching(self.listing, _PICKLED_WEIGHTS)):
            raise UnusableError(
                f"its {graphs[0]} may be older than its {pickles[0]}, which is a pickle and never "
                "loaded; save the weights as safetensors, or remove the pickle"
            )
        return self.file(graphs[0])

    def fetch_weights(self) -> None:
        if not (weights := _matching(self.listing, _WEIGHTS)):
            raise UnusableError(
                "it has neither model.safetensors nor a model.onnx that gives vectors, and "
                "weights in a pickle (.bin, .pt) are never loaded"
            )
        for name in weights:
            self.file(name)


def _matching(names: Iterable[str], patterns: list[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _listed(folder: Path) -> tuple[str, ...]:
    found = [*folder.glob("*"), *folder.glob("*/*")]
    return tuple(each.relative_to(folder).as_posix() for each in found)


def _snapshots(name: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}" / "snapshots"


def _download(name: str, revision: str | None, file: str) -> None:
    try:
        hf_hub_download(name, file, revision=revision)
    except Exception as error:
        raise _download_error(name, error) from None


def _download_error(name: str, error: Exception) -> SettingError:
    if isinstance(error, RepositoryNotFoundError):
        reason = "there is no such folder, and no such model that you may read on Hugging Face"
    else:
        reason = first_line(error)
    return SettingError(
        f"cannot download the encoder {quoted(name)}: {reason}. Check the name and the network, "
        "or give --encoder a folder that holds the model"
    )


def first_line(error: Exception) -> str:
    """Libraries explain at length, and a user gets one line."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".: ")
