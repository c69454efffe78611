"""A pretrained model's files, in a folder or on Hugging Face. Only data files are ever fetched."""

import json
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
        wanted = [each for each in listing if any(fnmatch(each, at) for at in _CONFIGURATION)]
        with disable_progress_bars():
            for file in wanted:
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

    def published_graph(self) -> Path | None:
        """Its ONNX file, unless that keeps its weights in a second file."""
        for name in _PUBLISHED:
            if [each for each in self.listing if each.startswith(name)] == [name]:
                return self.file(name)
        return None

    def fetch_weights(self) -> None:
        weights = [name for name in self.listing if any(fnmatch(name, each) for each in _WEIGHTS)]
        if not weights:
            raise UnusableError(
                "it has neither model.safetensors nor a model.onnx that gives vectors, and "
                "weights in a pickle (.bin, .pt) are never loaded"
            )
        for name in weights:
            self.file(name)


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
