"""A trained model in memory and on disk.

A bundle is a folder `NAME/VERSION/` that holds `manifest.json`, `model.onnx` (and any further
graph), the files of any encoder, and `arrays.safetensors`. The manifest lists the SHA-256 of the
other files. Its own `checksum` is the SHA-256 of its other keys as compact JSON with sorted keys,
and so names the whole bundle. A bundle is written under a hidden name and renamed once it is on
the disk.

`manifest.json`: what a bundle holds and how its model was trained.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import JsonValue, ValidationError

from softwood.arrays import Array
from softwood.columns import Column, ImageShape, ManifestPart
from softwood.data.encoders import shared
from softwood.errors import BundleError, quoted
from softwood.labels import Label, TargetSchema, Task
from softwood.schema import ENCODER_FILES, Schema
from softwood.versions import MANIFEST, STAGED, open_version, sync_folder, versions

FORMAT = 3
"""Raised whenever an older release would misread a bundle."""

Kind = Literal["forest", "boundary"]


class Manifest(ManifestPart):
    format: int = FORMAT
    kind: Kind
    task: Task
    targets: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    positive: Label | None = None
    threshold: float | None = None
    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None
    settings: dict[str, JsonValue]
    """The training settings, with the choices that training made."""
    scores: dict[str, float]
    """Scores on validation rows."""
    details: dict[str, JsonValue]
    """What only this kind of model needs."""
    reading: dict[str, JsonValue] | None = None
    """How the training files were read: the file options, and the columns' roles."""
    files: dict[str, str]
    """The SHA-256 of each of the bundle's other files."""


GRAPH = "model.onnx"
ARRAYS = "arrays.safetensors"


@dataclass(frozen=True)
class Bundle:
    """Everything that a model is made of. Derive one from another with `dataclasses.replace`."""

    kind: Kind
    schema: Schema
    target_schema: TargetSchema
    graphs: Mapping[str, bytes]
    """ONNX files by name; `GRAPH` is there unless the model was never trained."""
    arrays: Mapping[str, Array]
    settings: Mapping[str, Any] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    reading: Mapping[str, Any] | None = None
    """How the training files were read, so that training can be repeated."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "outcome" in state:  # the name in released pickles
            state["target_schema"] = state.pop("outcome")
        vars(self).update(state)

    @cached_property
    def checksum(self) -> str:
        """The hash that names this bundle: the same in memory, on disk and on every machine."""
        return str(json.loads(self._files()[MANIFEST])["checksum"])

    def save(self, folder: str | os.PathLike[str], *, staged: bool = False) -> Path:
        """Write the next free version of the model in `folder`, whole or not at all.

        A `staged` version does not serve until it is promoted.
        """
        folder = Path(folder)
        check_destination(folder)
        draft = folder / f".draft-{uuid.uuid4().hex}"
        try:
            draft.mkdir(parents=True)
            for name, content in self._files().items():
                with (draft / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            if staged:
                (draft / STAGED).touch()
            sync_folder(draft)
            saved = _publish(draft)
            sync_folder(folder)
            return saved
        except OSError as error:
            raise BundleError(f"cannot write the model to {folder}: {error.strerror}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Bundle":
        """Read and verify `NAME/VERSION`, or the version of `NAME` that serves."""
        return open_version(Path(path), cls._read_version)

    @classmethod
    def _read_version(cls, folder: Path) -> "Bundle":
        text = _read(folder / MANIFEST)
        manifest, checksum = _parse_manifest(text, folder / MANIFEST)
        files = {name: _read(folder / name) for name in manifest.files}
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != manifest.files[name]:
                raise BundleError(f"{folder / name} is damaged: its SHA-256 is not the manifest's")
        encoders = {name: files.pop(name) for name in [*files] if name.startswith(ENCODER_FILES)}
        bundle = cls(
            kind=manifest.kind,
            schema=Schema(manifest.columns, manifest.image, shared(encoders) if encoders else {}),
            target_schema=TargetSchema(
                **{name: getattr(manifest, name) for name in TargetSchema.__match_args__}
            ),
            arrays=safetensors.numpy.load(files.pop(ARRAYS)),
            graphs=files,
            settings=manifest.settings,
            scores=manifest.scores,
            details=manifest.details,
            reading=manifest.reading,
        )
        # A later release may write the same content differently, and stores key on this name.
        vars(bundle).update(checksum=checksum, _as_read=(manifest.files, text))
        return bundle

    def _files(self) -> dict[str, bytes]:
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        files = {**self.graphs, **self.schema.files, ARRAYS: safetensors.numpy.save(arrays)}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        hashed, written = vars(self).get("_as_read", (None, b""))
        if hashes == hashed:  # a copy of an older format keeps its format, and so its name
            return {**files, MANIFEST: written}
        manifest = Manifest(
            kind=self.kind,
            **vars(self.target_schema),
            columns=self.schema.columns,
            image=self.schema.image,
            settings=dict(self.settings),
            scores=dict(self.scores),
            details=dict(self.details),
            reading=None if self.reading is None else dict(self.reading),
            files=hashes,
        ).model_dump(mode="json")
        text = json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=1)
        return {**files, MANIFEST: f"{text}\n".encode()}


def check_destination(folder: Path) -> None:
    """Refuse a folder that cannot take a new version, so that training can ask before it starts."""
    if (folder / MANIFEST).exists():
        raise BundleError(f"{folder} is one version of a model; write to {folder.parent} instead")
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BundleError(f"cannot write the model to {folder}: {existing} is no writable folder")


def _publish(draft: Path) -> Path:
    version = max(versions(draft.parent), default=0)
    while True:
        version += 1
        saved = draft.parent / str(version)
        try:
            return draft.rename(saved)
        except OSError:
            if not saved.exists():  # otherwise another writer took this number first
                raise


def _checksum(manifest: Mapping[str, Any]) -> str:
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise BundleError(f"{file} cannot be read: {error.strerror}") from None


def _parse_manifest(text: bytes, file: Path) -> tuple[Manifest, str]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{file} is damaged: it is not JSON ({error})") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise BundleError(f"{file} is damaged: it gives no format")
    if content["format"] > FORMAT:
        raise BundleError(
            f"{file} has the newer format {content['format']}, and this softwood reads up to "
            f"{FORMAT}: upgrade softwood"
        )
    checksum = content.pop("checksum", None)
    if checksum != _checksum(content):
        raise BundleError(f"{file} is damaged or was edited: its checksum does not match")
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BundleError(f"{file} is damaged: {where}: {first['msg']}") from None
    needed = {ARRAYS} if manifest.details.get("embedding") == "features" else {GRAPH, ARRAYS}
    for name in needed - set(manifest.files):
        raise BundleError(f"{file} is damaged: it does not list {name}")
    for name in manifest.files:
        if Path(name).name != name:
            raise BundleError(f"{file} is damaged: {quoted(name)} is outside the bundle")
    return manifest, checksum
